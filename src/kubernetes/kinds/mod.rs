//! Reads Kubernetes objects into records, from the API server and from files alike.
//!
//! The types here list only the fields we use, so the rest of a pod is skipped
//! without being built. What is invalid becomes a `Problem`, and the record
//! fails closed around it.

/// A part of a CRD's spec. Tests install a CRD made from these types.
macro_rules! api_type {
    ($(struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name { $($field: $type),* }
    )*};
}

mod cluster_policy;
mod cluster_ports;
mod core;
mod network_policy;
mod selector;
mod spec;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::cni::{Annotations, Cni};
use crate::objects::{
    Cidr, Created, Id, Kind, LOG_ANNOTATION, LogLevels, Name, Object, PortRef, PortSet, Problem, ProblemKind, Protocol,
    Uid,
};

pub use selector::{is_dns_label, is_dns_subdomain, parse_selector};
pub use spec::field_path;

pub const CLUSTER_POLICY_API: &str = "policy.networking.k8s.io/v1alpha2";

const NOT_UNDERSTOOD: &str = "not understood: exactly one known field must be set";
const MAX_PROBLEMS: usize = 10;

pub struct Decoded {
    pub id: Id,
    pub version: Name,
    /// `None` for an object that plays no part in policy.
    pub object: Option<Object>,
}

#[derive(Clone, Debug)]
pub struct Decoder {
    pub cni: Arc<dyn Cni>,
}

impl Decoder {
    pub fn decode<'de, D: Deserializer<'de>>(&self, kind: Kind, input: D) -> Result<Decoded, D::Error> {
        let (metadata, object) = match kind {
            Kind::Namespace => core::Namespace::deserialize(input)?.convert(),
            Kind::Node => core::Node::deserialize(input)?.convert(&*self.cni),
            Kind::Pod => core::Pod::deserialize(input)?.convert(&*self.cni),
            Kind::NetworkPolicy => network_policy::NetworkPolicy::deserialize(input)?.convert(),
            Kind::ClusterNetworkPolicy => cluster_policy::ClusterNetworkPolicy::deserialize(input)?.convert(),
            _ => return Err(serde::de::Error::custom(format!("{kind} is not a Kubernetes kind"))),
        };
        let namespace =
            if matches!(kind, Kind::Pod | Kind::NetworkPolicy) { metadata.namespace } else { Name::default() };
        Ok(Decoded { id: Id::new(kind, namespace, metadata.name), version: metadata.resource_version, object })
    }
}

type Converted = (Metadata, Option<Object>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Name,
    namespace: Name,
    uid: Name,
    resource_version: Name,
    generation: i64,
    creation_timestamp: Option<Name>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: BTreeMap<Name, Name>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: Name,
    name: Name,
    controller: Option<bool>,
}

impl Metadata {
    fn uid(&self) -> Uid {
        self.uid.as_str().into()
    }

    fn created(&self) -> Created {
        let time = self.creation_timestamp.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        time.and_then(|time| time.as_second().try_into().ok()).map_or(Created::NOT_YET, Created)
    }

    fn log_levels(&self, problems: &mut Problems) -> LogLevels {
        let (levels, fault) = LogLevels::parse(self.annotations.get(LOG_ANNOTATION));
        if let Some(fault) = fault {
            problems.add(ProblemKind::InvalidLogAnnotation, &format!("annotation {LOG_ANNOTATION}"), fault);
        }
        levels
    }
}

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, kind: ProblemKind, field: &str, message: impl Into<String>) {
        self.0.push(Problem { kind, field: field.to_owned(), message: message.into() });
    }

    /// Notes an invalid field, and gives the caller nothing to go on with.
    fn invalid<T>(&mut self, field: &str, message: impl Into<String>) -> Option<T> {
        self.add(ProblemKind::InvalidPolicy, field, message);
        None
    }

    fn cidr(&mut self, field: &str, text: &str) -> Option<Cidr> {
        Cidr::parse(text)
            .or_else(|| self.invalid(field, format!("{text:.60?} is not a CIDR such as 10.0.0.0/8 or fd00::/64")))
    }

    /// Returns whether there are none.
    fn unknown_fields(&mut self, fields: &[String], effect: &str) -> bool {
        for field in fields {
            self.add(ProblemKind::UnknownField, &format!("{field:.200}"), format!("unknown field; {effect}"));
        }
        fields.is_empty()
    }

    /// Each one costs a log line and an Event, so an object keeps only its first few.
    fn into_first_few(mut self) -> Vec<Problem> {
        self.0.truncate(MAX_PROBLEMS);
        self.0.shrink_to_fit();
        self.0
    }

    fn protocol(&mut self, field: &str, text: Option<&str>) -> Option<Protocol> {
        Protocol::from_api(text).or_else(|| self.invalid(field, format!("{:?} is not one of TCP, UDP and SCTP", text?)))
    }

    fn port(&mut self, field: &str, number: i64) -> Option<u16> {
        u16::try_from(number)
            .ok()
            .filter(|port| *port > 0)
            .or_else(|| self.invalid(field, format!("{number} is not a port from 1 to 65535")))
    }
}

/// One item in a rule's list of ports.
enum Ports {
    Numbered(PortSet),
    Named(PortRef),
}

impl Ports {
    fn split(items: impl IntoIterator<Item = Self>) -> (PortSet, Box<[PortRef]>) {
        let (mut numbered, mut named) = (Vec::new(), Vec::new());
        for item in items {
            match item {
                Self::Numbered(ports) => numbered.push(ports),
                Self::Named(port) => named.push(port),
            }
        }
        (numbered.into_iter().collect(), named.into())
    }
}

/// A list's items, each with its path.
fn indexed<'a, T>(field: &'a str, items: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    items.iter().enumerate().map(move |(index, item)| (format!("{field}[{index}]"), item))
}
