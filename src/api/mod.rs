//! Reads Kubernetes objects into records, from the API server and from files alike.
//!
//! The types here list only the fields we use, so the rest of a pod is skipped
//! without being built. What is invalid becomes a `Problem`, and the record
//! fails closed around it.

mod cluster_policy;
mod core;
mod network_policy;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use crate::cluster::{Id, Kind, LOG_ANNOTATION, LogLevels, Name, Object, Problem, ProblemKind, Uid};
use crate::cni::Cni;

pub use selector::{is_dns_label, is_dns_subdomain, parse_selector};

pub const CLUSTER_POLICY_API: &str = "policy.networking.k8s.io/v1alpha2";

pub struct Decoded {
    pub id: Id,
    pub version: Name,
    /// `None` for an object that plays no part in policy.
    pub object: Option<Object>,
}

#[derive(Clone, Debug, Default)]
pub struct Decoder {
    pub cni: Cni,
    /// The type of our condition in a cluster policy's status.
    pub condition: Name,
}

impl Decoder {
    pub fn decode<'de, D: Deserializer<'de>>(&self, kind: Kind, input: D) -> Result<Decoded, D::Error> {
        let (metadata, object) = match kind {
            Kind::Namespace => core::Namespace::deserialize(input)?.convert(),
            Kind::Node => core::Node::deserialize(input)?.convert(),
            Kind::Pod => core::Pod::deserialize(input)?.convert(self.cni),
            Kind::NetworkPolicy => network_policy::NetworkPolicy::deserialize(input)?.convert(),
            Kind::ClusterNetworkPolicy => {
                cluster_policy::ClusterNetworkPolicy::deserialize(input)?.convert(&self.condition)
            }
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
    labels: BTreeMap<Name, Name>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "k8s.ovn.org/acl-logging")]
    logging: String,
    #[serde(rename = "k8s.ovn.org/pod-networks")]
    pod_networks: String,
    #[serde(rename = "k8s.ovn.org/node-subnets")]
    node_subnets: String,
    #[serde(rename = "k8s.ovn.org/node-id")]
    node_id: String,
    #[serde(rename = "k8s.ovn.org/node-gateway-router-lrp-ifaddrs")]
    gateway_router: String,
    #[serde(rename = "ovn.kubernetes.io/ip_address")]
    ip_address: String,
    #[serde(rename = "ovn.kubernetes.io/virtualmachine")]
    machine: Option<Name>,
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

    fn log_levels(&self, problems: &mut Problems) -> LogLevels {
        let (levels, fault) = LogLevels::parse(&self.annotations.logging);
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

    fn cidr(&mut self, field: &str, text: &str) -> Option<ipnet::IpNet> {
        match text.parse::<ipnet::IpNet>() {
            Ok(net) => Some(net.trunc()),
            Err(_) => self.invalid(field, format!("{text:?} is not a CIDR such as 10.0.0.0/8 or fd00::/64")),
        }
    }

    fn port(&mut self, field: &str, number: i64) -> Option<u16> {
        u16::try_from(number)
            .ok()
            .filter(|port| *port > 0)
            .or_else(|| self.invalid(field, format!("{number} is not a port from 1 to 65535")))
    }
}

/// A list's items, each with its path.
fn indexed<'a, T>(field: &'a str, items: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    items.iter().enumerate().map(move |(index, item)| (format!("{field}[{index}]"), item))
}
