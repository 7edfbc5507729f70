//! Decides which rules are shared.
//!
//! With a switch for each node, every part that can be shared is. Where switches span
//! the nodes, one group for the cluster would make every node expand its ACL again
//! whenever a pod joined. So there a shared rule has a group for each node. Sharing then
//! replaces one ACL for each namespace with one for each node, and so it starts only
//! when there are as many namespaces with the rule as there are nodes.

use std::collections::{BTreeMap, BTreeSet};

use model::cni::Cni;
use model::objects::{Name, PolicyRef};
use rustc_hash::FxHashMap;

use crate::compile::{GroupKey, SharedRule};

const MIN_NAMESPACES: usize = 2;

/// A rule's policies, by namespace.
type Policies = BTreeMap<Name, BTreeSet<PolicyRef>>;

pub enum Sharers {
    EveryRule,
    /// A rule is shared while at least `threshold` namespaces have it.
    CommonRules {
        threshold: usize,
        policies_by_rule: FxHashMap<SharedRule, Policies>,
    },
}

impl Sharers {
    pub fn new(cni: &dyn Cni) -> Self {
        if cni.has_switch_per_node() {
            return Self::EveryRule;
        }
        Self::CommonRules { threshold: MIN_NAMESPACES, policies_by_rule: FxHashMap::default() }
    }

    pub fn is_shared(&self, rule: &SharedRule) -> bool {
        match self {
            Self::EveryRule => true,
            Self::CommonRules { threshold, policies_by_rule } => {
                policies_by_rule.get(rule).is_some_and(|policies| policies.len() >= *threshold)
            }
        }
    }

    /// The policies of a rule that crosses the threshold become stale.
    pub fn set_node_count(&mut self, nodes: usize, stale: &mut BTreeSet<GroupKey>) {
        let Self::CommonRules { threshold, policies_by_rule } = self else { return };
        let old = std::mem::replace(threshold, nodes.max(MIN_NAMESPACES));
        for policies in policies_by_rule.values() {
            if (policies.len() >= old) != (policies.len() >= *threshold) {
                stale.extend(keys_of(policies));
            }
        }
    }

    /// Notes which shareable rules a policy has now. The policies of a rule that crosses the threshold become stale.
    pub fn set_rules_of(
        &mut self,
        policy: &PolicyRef,
        old: &[SharedRule],
        new: &[SharedRule],
        stale: &mut BTreeSet<GroupKey>,
    ) {
        let Self::CommonRules { threshold, policies_by_rule } = self else { return };
        for rule in old.iter().chain(new) {
            let policies = policies_by_rule.entry(rule.clone()).or_default();
            let was_shared = policies.len() >= *threshold;
            let of_namespace = policies.entry(policy.namespace.clone()).or_default();
            if new.contains(rule) {
                of_namespace.insert(policy.clone());
            } else {
                of_namespace.remove(policy);
            }
            if of_namespace.is_empty() {
                policies.remove(&policy.namespace);
            }
            if (policies.len() >= *threshold) != was_shared {
                stale.extend(keys_of(policies));
            }
            if policies.is_empty() {
                policies_by_rule.remove(rule);
            }
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        if let Self::CommonRules { policies_by_rule, .. } = self { policies_by_rule.len() } else { 0 }
    }
}

fn keys_of(policies: &Policies) -> impl Iterator<Item = GroupKey> {
    policies.values().flatten().cloned().map(GroupKey::Policy)
}
