//! AdminNetworkPolicy, which always decides in the admin tier.

use serde::Deserialize;

use super::descriptor::{Decoder, Descriptor, Installation};
use crate::fields::{
    ClusterEgressRule, ClusterIngressRule, ClusterPolicy, ClusterPolicySpec, Dialect, PolicyRank, Problems, Subject,
};
use crate::objects::{Action, Kind, PolicyKind, Scope, Tier};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Policy(AdminPolicySpec::KIND),
    api_version: "policy.networking.k8s.io/v1alpha1",
    plural: "adminnetworkpolicies",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[("from", 100), ("to", 100), ("ports", 100), ("networks", 25), ("domainNames", 25)],
    decoder: Decoder::of::<ClusterPolicy<AdminPolicySpec>>(),
};

api_type! {
    struct AdminPolicySpec { priority: Option<i32>, subject: Subject, ingress: Vec<ClusterIngressRule>, egress: Vec<ClusterEgressRule> }
}

impl ClusterPolicySpec for AdminPolicySpec {
    const KIND: &PolicyKind =
        &PolicyKind { name: "AdminNetworkPolicy", scope: Scope::Cluster { tag: "admin" }, rank: 2 };
    const DIALECT: Dialect = Dialect {
        actions: &[("Allow", Action::Allow), ("Deny", Action::Deny), ("Pass", Action::Pass)],
        has_protocols: false,
        has_domain_names: true,
        has_optional_namespace_selector: false,
        max_rules: 100,
    };

    fn place(&self, _name: &str, problems: &mut Problems) -> Option<PolicyRank> {
        Some(PolicyRank { tier: Tier::Admin, priority: PolicyRank::read_priority(self.priority, problems)? })
    }

    fn parts(&self) -> (&Subject, &[ClusterIngressRule], &[ClusterEgressRule]) {
        (&self.subject, &self.ingress, &self.egress)
    }
}
