//! Counts the namespaces that have each shared rule, which decides how many groups the rule gets.

use std::collections::{BTreeMap, BTreeSet};

use model::objects::Name;
use rustc_hash::FxHashMap;

use crate::compile::{Buckets, GroupKey, SharedRule};

/// A rule's policies, by namespace.
type Policies = BTreeMap<Name, BTreeSet<GroupKey>>;

#[derive(Default)]
pub struct Sharers(FxHashMap<SharedRule, Policies>);

impl Sharers {
    /// One for a rule that is not counted.
    pub fn buckets(&self, rule: &SharedRule) -> Buckets {
        Buckets::for_namespaces(self.0.get(rule).map_or(0, Policies::len))
    }

    /// Notes which rules a policy has now. The policies of a rule whose buckets change become stale.
    pub fn set_rules_of(
        &mut self,
        namespace: &Name,
        policy: &GroupKey,
        old: &BTreeSet<SharedRule>,
        new: &BTreeSet<SharedRule>,
        stale: &mut BTreeSet<GroupKey>,
    ) {
        for rule in old.symmetric_difference(new) {
            let policies = self.0.entry(rule.clone()).or_default();
            let before = Buckets::for_namespaces(policies.len());
            let of_namespace = policies.entry(namespace.clone()).or_default();
            if new.contains(rule) {
                of_namespace.insert(policy.clone());
            } else {
                of_namespace.remove(policy);
            }
            if of_namespace.is_empty() {
                policies.remove(namespace);
            }
            if Buckets::for_namespaces(policies.len()) != before {
                stale.extend(policies.values().flatten().cloned());
            }
            if policies.is_empty() {
                self.0.remove(rule);
            }
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.0.len()
    }
}
