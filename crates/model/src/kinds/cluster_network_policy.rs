//! ClusterNetworkPolicy, which has its tier in a field.

use serde::Deserialize;

use super::descriptor::{Decoder, Descriptor, Installation};
use crate::fields::{
    ClusterEgressRule, ClusterIngressRule, ClusterPolicy, ClusterPolicySpec, Dialect, PolicyRank, Problems, Subject,
};
use crate::objects::{Action, Kind, PolicyKind, Scope, Tier};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Policy(ClusterNetworkPolicySpec::KIND),
    api_version: "policy.networking.k8s.io/v1alpha2",
    plural: "clusternetworkpolicies",
    installation: Installation::Crd,
    list_limits: &[("from", 25), ("to", 25), ("protocols", 25), ("ports", 25), ("networks", 25), ("domainNames", 25)],
    decoder: Decoder::of::<ClusterPolicy<ClusterNetworkPolicySpec>>(),
};

api_type! {
    struct ClusterNetworkPolicySpec { tier: String, priority: Option<i32>, subject: Subject, ingress: Vec<ClusterIngressRule>, egress: Vec<ClusterEgressRule> }
}

impl ClusterPolicySpec for ClusterNetworkPolicySpec {
    const KIND: &PolicyKind =
        &PolicyKind { name: "ClusterNetworkPolicy", scope: Scope::Cluster { tag: "cluster" }, rank: 1 };
    const DIALECT: Dialect = Dialect {
        actions: &[("Accept", Action::Allow), ("Deny", Action::Deny), ("Pass", Action::Pass)],
        has_protocols: true,
        has_domain_names: true,
        has_optional_namespace_selector: true,
        max_rules: 25,
    };

    fn place(&self, _name: &str, problems: &mut Problems) -> Option<PolicyRank> {
        let tier = match self.tier.as_str() {
            "Admin" => Some(Tier::Admin),
            "Baseline" => Some(Tier::Baseline),
            other => problems.invalid("spec.tier", format!("{other:?} is neither Admin nor Baseline")),
        };
        let priority = PolicyRank::read_priority(self.priority, problems);
        Some(PolicyRank { tier: tier?, priority: priority? })
    }

    fn parts(&self) -> (&Subject, &[ClusterIngressRule], &[ClusterEgressRule]) {
        (&self.subject, &self.ingress, &self.egress)
    }
}
