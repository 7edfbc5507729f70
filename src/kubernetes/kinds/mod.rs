//! One file for each kind that we read, from the API server and from files alike.
//!
//! To add a kind of policy, write its file and add its descriptor to `POLICIES`.
//! Nothing outside this folder names a kind of policy.

mod cluster_network_policy;
mod descriptor;
mod namespace;
mod network_policy;
mod node;
mod pod;
#[cfg(test)]
mod tests;

use crate::objects::Kind;

pub use descriptor::{Decoded, Descriptor, Installation};
pub use namespace::DESCRIPTOR as NAMESPACE;
pub use pod::DESCRIPTOR as POD;

pub const POLICIES: &[&Descriptor] = &[&network_policy::DESCRIPTOR, &cluster_network_policy::DESCRIPTOR];

/// The kinds that policies select from, and then the policies.
pub fn all() -> impl Iterator<Item = &'static Descriptor> {
    [&NAMESPACE, &node::DESCRIPTOR, &POD].into_iter().chain(POLICIES.iter().copied())
}

/// `None` for the kinds that only the northbound database holds.
pub fn describe(kind: Kind) -> Option<&'static Descriptor> {
    all().find(|descriptor| descriptor.kind == kind)
}

/// The kinds of policy by name, for tests.
#[cfg(test)]
pub mod known {
    use super::*;

    pub const NETWORK_POLICY: Kind = network_policy::DESCRIPTOR.kind;
    pub const CLUSTER_NETWORK_POLICY: Kind = cluster_network_policy::DESCRIPTOR.kind;
}
