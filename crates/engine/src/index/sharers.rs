//! Decides which rules are shared.

use std::collections::{BTreeMap, BTreeSet};

use model::cni::Cni;
use model::objects::Name;
use rustc_hash::FxHashMap;

use crate::compile::{GroupKey, SharedRule};

/// A rule's policies, by namespace.
type Policies = BTreeMap<Name, BTreeSet<GroupKey>>;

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
        match cni.profile().layout.sharing_threshold(0) {
            Some(threshold) => Self::CommonRules { threshold, policies_by_rule: FxHashMap::default() },
            None => Self::EveryRule,
        }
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
    pub fn set_threshold(&mut self, new: usize, stale: &mut BTreeSet<GroupKey>) {
        let Self::CommonRules { threshold, policies_by_rule } = self else { return };
        let old = std::mem::replace(threshold, new);
        for policies in policies_by_rule.values() {
            if (policies.len() >= old) != (policies.len() >= *threshold) {
                stale.extend(keys_of(policies));
            }
        }
    }

    /// Notes which shareable rules a policy has now. The policies of a rule that crosses the threshold become stale.
    pub fn set_rules_of(
        &mut self,
        namespace: &Name,
        policy: &GroupKey,
        old: &[SharedRule],
        new: &[SharedRule],
        stale: &mut BTreeSet<GroupKey>,
    ) {
        let Self::CommonRules { threshold, policies_by_rule } = self else { return };
        for rule in old.iter().chain(new) {
            let policies = policies_by_rule.entry(rule.clone()).or_default();
            let was_shared = policies.len() >= *threshold;
            let of_namespace = policies.entry(namespace.clone()).or_default();
            if new.contains(rule) {
                of_namespace.insert(policy.clone());
            } else {
                of_namespace.remove(policy);
            }
            if of_namespace.is_empty() {
                policies.remove(namespace);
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
    policies.values().flatten().cloned()
}
