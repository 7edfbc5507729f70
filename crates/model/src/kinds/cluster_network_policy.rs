//! ClusterNetworkPolicy, which has its tier in a field.

use serde::Deserialize;

use super::descriptor::{Decoder, Descriptor, Installation};
use crate::fields::{ClusterPolicy, ClusterPolicySpec, Dialect, EgressRule, IngressRule, Place, Problems, Subject};
use crate::objects::{Action, Kind, PolicyKind, Scope, Tier};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Policy(Spec::KIND),
    api_version: "policy.networking.k8s.io/v1alpha2",
    plural: "clusternetworkpolicies",
    installation: Installation::Crd,
    list_limits: &[("from", 25), ("to", 25), ("protocols", 25), ("ports", 25), ("networks", 25), ("domainNames", 25)],
    decoder: Decoder::of::<ClusterPolicy<Spec>>(),
};

api_type! {
    struct Spec { tier: String, priority: Option<i32>, subject: Subject, ingress: Vec<IngressRule>, egress: Vec<EgressRule> }
}

impl ClusterPolicySpec for Spec {
    const KIND: &PolicyKind =
        &PolicyKind { name: "ClusterNetworkPolicy", scope: Scope::Cluster { tag: "cluster" }, rank: 1 };
    const DIALECT: Dialect = Dialect {
        actions: &[("Accept", Action::Allow), ("Deny", Action::Deny), ("Pass", Action::Pass)],
        has_protocols: true,
        has_domain_names: true,
        has_optional_namespace_selector: true,
        max_rules: 25,
    };

    fn place(&self, _name: &str, problems: &mut Problems) -> Option<Place> {
        let tier = match self.tier.as_str() {
            "Admin" => Some(Tier::Admin),
            "Baseline" => Some(Tier::Baseline),
            other => problems.invalid("spec.tier", format!("{other:?} is neither Admin nor Baseline")),
        };
        let priority = Place::read_priority(self.priority, problems);
        Some(Place { tier: tier?, priority: priority? })
    }

    fn parts(&self) -> (&Subject, &[IngressRule], &[EgressRule]) {
        (&self.subject, &self.ingress, &self.egress)
    }
}
