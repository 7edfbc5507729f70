//! The fields that several kinds share, and how to read them.
//!
//! What is invalid becomes a `Problem`, and the record fails closed around it.

/// A part of a CRD's spec. Tests install a CRD made from these types.
macro_rules! api_type {
    ($(struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $(pub $field: $type),* }
    )*};
}

mod cluster_policy;
mod cluster_ports;
mod cluster_rules;
mod metadata;
mod problems;
mod selector;
mod status;
mod unknown;

pub use cluster_policy::{ClusterPolicy, ClusterPolicySpec, PolicyRank};
pub use cluster_rules::{ClusterEgressRule, ClusterIngressRule, Dialect, Subject};
pub use metadata::Metadata;
pub use problems::Problems;
pub use selector::{LabelSelector, parse_selector};
pub use status::Conditions;
pub use unknown::{Checked, field_path};

use crate::objects::{PortRef, PortSet};

const NOT_UNDERSTOOD: &str = "not understood: exactly one known field must be set";

/// One item in a rule's list of ports.
pub enum Ports {
    Numbered(PortSet),
    Named(PortRef),
}

impl Ports {
    pub fn split(items: impl IntoIterator<Item = Self>) -> (PortSet, Box<[PortRef]>) {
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
pub fn indexed<'a, T>(field: &'a str, items: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    items.iter().enumerate().map(move |(index, item)| (format!("{field}[{index}]"), item))
}
