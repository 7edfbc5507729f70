//! BaselineAdminNetworkPolicy, of which a cluster has at most one.

use serde::Deserialize;

use super::descriptor::{Decoder, Descriptor, Installation};
use crate::fields::{
    ClusterEgressRule, ClusterIngressRule, ClusterPolicy, ClusterPolicySpec, Dialect, PolicyRank, Problems, Subject,
};
use crate::objects::{Action, Kind, PolicyKind, Scope, Tier};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Policy(BaselinePolicySpec::KIND),
    api_version: "policy.networking.k8s.io/v1alpha1",
    plural: "baselineadminnetworkpolicies",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[("from", 100), ("to", 100), ("ports", 100), ("networks", 25)],
    decoder: Decoder::of::<ClusterPolicy<BaselinePolicySpec>>(),
};

api_type! {
    struct BaselinePolicySpec { subject: Subject, ingress: Vec<ClusterIngressRule>, egress: Vec<ClusterEgressRule> }
}

impl ClusterPolicySpec for BaselinePolicySpec {
    const KIND: &PolicyKind =
        &PolicyKind { name: "BaselineAdminNetworkPolicy", scope: Scope::Cluster { tag: "baseline" }, rank: 3 };
    const DIALECT: Dialect = Dialect {
        actions: &[("Allow", Action::Allow), ("Deny", Action::Deny)],
        has_protocols: false,
        has_domain_names: false,
        has_optional_namespace_selector: false,
        max_rules: 100,
    };

    /// It has no priority, and goes after every policy of its tier that has one.
    fn place(&self, name: &str, problems: &mut Problems) -> Option<PolicyRank> {
        if name != "default" {
            return problems.invalid("metadata.name", "a BaselineAdminNetworkPolicy must be named default");
        }
        Some(PolicyRank { tier: Tier::Baseline, priority: PolicyRank::MAX_PRIORITY + 1 })
    }

    fn parts(&self) -> (&Subject, &[ClusterIngressRule], &[ClusterEgressRule]) {
        (&self.subject, &self.ingress, &self.egress)
    }
}
