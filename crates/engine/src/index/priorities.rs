//! Keeps the ordered policies in order, and gives each its OVN priorities.

use std::collections::BTreeMap;

use model::objects::{Cluster, Direction, Policy, PolicyRef, Semantics, Tier};
use rustc_hash::FxHashMap;

use crate::compile::{Compiler, LOWEST_OF_RULES, allocate, count_disjoint};

/// The OVN priorities of one policy.
#[derive(Clone, Copy, PartialEq)]
pub struct RulePriorities {
    /// That of its first rule. The others count down from it.
    pub first: u16,
    /// That of its last rules, where they are shared.
    pub shared: u16,
}

#[derive(Default)]
pub struct PriorityAllocation {
    /// How many priorities each policy needs, in the order of evaluation: by priority, then kind, then name.
    needs: BTreeMap<(Tier, u16, PolicyRef), usize>,
    /// A policy that does not fit its tier has none.
    allocated: FxHashMap<PolicyRef, RulePriorities>,
    is_stale: bool,
}

impl PriorityAllocation {
    pub fn of(&self, policy: &PolicyRef) -> Option<RulePriorities> {
        self.allocated.get(policy).copied()
    }

    /// The policies that fit into a tier, in the order of evaluation.
    pub fn in_order(&self, tier: Tier) -> impl Iterator<Item = &PolicyRef> {
        let of_stage = self.needs.keys().filter(move |key| key.0 == tier).map(|(.., policy)| policy);
        of_stage.filter(|policy| self.allocated.contains_key(policy))
    }

    /// Takes in the change of a policy. Only an ordered one needs priorities.
    pub fn replace(&mut self, old: Option<&Policy>, new: Option<&Policy>) {
        let place = |policy: &Policy| match policy.semantics {
            Semantics::Ordered { priority } => Some((policy.tier, priority, policy.source.clone())),
            Semantics::AllowList { .. } => None,
        };
        if let Some(place) = old.and_then(place) {
            self.needs.remove(&place);
            self.is_stale = true;
        }
        if let Some((place, policy)) = new.and_then(place).zip(new) {
            self.needs.insert(place, policy.rules(Direction::Ingress).len().max(policy.rules(Direction::Egress).len()));
            self.is_stale = true;
        }
    }

    /// Returns the policies that have moved. `may_move_last_rules` is true if the last rules of policies are shared,
    /// and we can read every kind of policy that could rank among them.
    pub fn reallocate(&mut self, compiler: &Compiler, cluster: &Cluster, may_move_last_rules: bool) -> Vec<PolicyRef> {
        if !std::mem::take(&mut self.is_stale) {
            return Vec::new();
        }
        let old = std::mem::take(&mut self.allocated);
        let all: Vec<_> = self.needs.iter().collect();
        for tier in all.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let needs: Vec<_> = tier.iter().map(|((_, priority, _), rules)| (*priority, **rules)).collect();
            let firsts: Vec<_> = allocate(&needs, compiler.top_of(tier[0].0.0)).into_iter().flatten().collect();
            let sources = tier[..firsts.len()].iter().map(|((.., source), _)| source);
            let policies: Vec<&Policy> = sources.map_while(|source| Some(&**cluster.policy(&source.id())?)).collect();
            let mut start = 0;
            while start < policies.len() {
                let end = start + if may_move_last_rules { count_disjoint(&policies[start..]) } else { 1 };
                let shared = if end - start == 1 {
                    firsts[start] + 1 - needs[start].1 as u16
                } else {
                    // This is as low as they can go, so one more such policy moves none of them.
                    firsts.get(end).map_or(LOWEST_OF_RULES, |next| next + 1)
                };
                let allocated = |at: usize| (policies[at].source.clone(), RulePriorities { first: firsts[at], shared });
                self.allocated.extend((start..end).map(allocated));
                start = end;
            }
        }
        self.needs
            .keys()
            .map(|(.., policy)| policy)
            .filter(|it| old.get(it) != self.allocated.get(it))
            .cloned()
            .collect()
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.needs.len() + self.allocated.len()
    }
}
