//! One file for each kind that we read, from the API server and from files alike.
//!
//! To add a kind of policy, write its file and add its descriptor to `POLICIES`.
//! The index, the compiler and the engine never name a kind of policy.

mod address_ranges;
mod admin_network_policy;
mod baseline_admin_network_policy;
mod cluster_network_policy;
mod cni_policies;
mod connectivity_test;
mod descriptor;
mod dns_name_resolver;
mod extended_network_policy;
mod namespace;
mod network_attachment_definition;
mod network_policy;
mod node;
mod pod;
mod reference;
mod security_group;
mod service;
mod staged_network_policy;
#[cfg(test)]
mod tests;
mod user_defined_network;
mod vip;
mod vpc;

pub use connectivity_test::{TEST_API_VERSION, TEST_KIND, decode_test};
pub use descriptor::{Decoded, Descriptor, Installation};
pub use dns_name_resolver::{MANAGED_BY, RESOLVERS};
pub use extended_network_policy::DESCRIPTOR as EXTENDED_NETWORK_POLICY;
pub use namespace::DESCRIPTOR as NAMESPACE;
pub use network_policy::DESCRIPTOR as NETWORK_POLICY;
pub use pod::{DESCRIPTOR as POD, workload_name};
pub use reference::{Reference, api_path, collection_path};
pub use service::{SERVICE_LABEL, SLICES, decode_endpoints, decode_service, decode_slice};
pub use staged_network_policy::DESCRIPTOR as STAGED_NETWORK_POLICY;

use crate::objects::Kind;

pub const POLICIES: &[&Descriptor] = &[
    &network_policy::DESCRIPTOR,
    &cluster_network_policy::DESCRIPTOR,
    &admin_network_policy::DESCRIPTOR,
    &baseline_admin_network_policy::DESCRIPTOR,
    &staged_network_policy::DESCRIPTOR,
    &extended_network_policy::DESCRIPTOR,
];

/// The kinds that are read only under the CNI that has them.
pub const OF_CNIS: [&Descriptor; 9] = [
    &security_group::DESCRIPTOR,
    &user_defined_network::OF_NAMESPACE,
    &user_defined_network::OF_CLUSTER,
    &vpc::DESCRIPTOR,
    &address_ranges::SUBNET,
    &network_attachment_definition::DESCRIPTOR,
    &vip::DESCRIPTOR,
    &cni_policies::EGRESS_FIREWALL,
    &cni_policies::MULTI_NETWORK_POLICY,
];

/// The kinds that policies select from, those of the CNIs, and then the policies.
pub fn all() -> impl Iterator<Item = &'static Descriptor> {
    [&NAMESPACE, &node::DESCRIPTOR, &address_ranges::SERVICE_CIDR, &POD]
        .into_iter()
        .chain(OF_CNIS)
        .chain(POLICIES.iter().copied())
}

/// Finds a kind of policy by its name, its plural or its initials, in any case.
pub fn find_policy_kind(text: &str) -> Result<Kind, String> {
    let is_meant = |descriptor: &&&Descriptor| {
        let name = descriptor.kind.to_string();
        let initials: String = name.chars().filter(char::is_ascii_uppercase).collect();
        [&name, descriptor.plural, &initials].iter().any(|known| known.eq_ignore_ascii_case(text.trim()))
    };
    POLICIES.iter().find(is_meant).map(|descriptor| descriptor.kind).ok_or_else(|| {
        let names: Vec<_> = POLICIES.iter().map(|descriptor| descriptor.kind.to_string()).collect();
        format!("the kinds are {}", names.join(", "))
    })
}

/// `None` for the kinds that only the northbound database holds.
pub fn describe(kind: Kind) -> Option<&'static Descriptor> {
    all().find(|descriptor| descriptor.kind == kind)
}

/// The kinds of policy by name.
pub mod known {
    use super::*;

    pub const NETWORK_POLICY: Kind = network_policy::DESCRIPTOR.kind;
    pub const EXTENDED_NETWORK_POLICY: Kind = extended_network_policy::DESCRIPTOR.kind;
    pub const STAGED_NETWORK_POLICY: Kind = staged_network_policy::DESCRIPTOR.kind;
    pub const CLUSTER_NETWORK_POLICY: Kind = cluster_network_policy::DESCRIPTOR.kind;
    pub const ADMIN_NETWORK_POLICY: Kind = admin_network_policy::DESCRIPTOR.kind;
    pub const BASELINE_ADMIN_NETWORK_POLICY: Kind = baseline_admin_network_policy::DESCRIPTOR.kind;
}
