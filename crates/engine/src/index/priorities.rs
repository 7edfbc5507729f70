//! Keeps the ordered policies in order, and gives each its OVN priorities.

use std::collections::BTreeMap;

use model::objects::{Direction, Policy, PolicyRef, Semantics, Tier};
use rustc_hash::FxHashMap;

use crate::compile::{Compiler, allocate};

#[derive(Default)]
pub struct PriorityAllocation {
    /// How many priorities each policy needs, in the order of evaluation: by priority, then kind, then name.
    needs: BTreeMap<(Tier, u16, PolicyRef), usize>,
    /// The OVN priority of each policy's first rule. A policy that does not fit its tier has none.
    first: FxHashMap<PolicyRef, u16>,
    is_stale: bool,
}

impl PriorityAllocation {
    pub fn first_of(&self, policy: &PolicyRef) -> Option<u16> {
        self.first.get(policy).copied()
    }

    /// The policies that fit into a tier, in the order of evaluation.
    pub fn in_order(&self, tier: Tier) -> impl Iterator<Item = &PolicyRef> {
        let of_stage = self.needs.keys().filter(move |key| key.0 == tier).map(|(.., policy)| policy);
        of_stage.filter(|policy| self.first.contains_key(policy))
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

    /// Returns the policies that have moved.
    pub fn reallocate(&mut self, compiler: &Compiler) -> Vec<PolicyRef> {
        if !std::mem::take(&mut self.is_stale) {
            return Vec::new();
        }
        let (old, mut moved) = (std::mem::take(&mut self.first), Vec::new());
        let policies: Vec<_> = self.needs.iter().collect();
        for tier in policies.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let needs: Vec<_> = tier.iter().map(|((_, priority, _), rules)| (*priority, **rules)).collect();
            for (((.., policy), _), first) in tier.iter().zip(allocate(&needs, compiler.top_of(tier[0].0.0))) {
                if old.get(policy) != first.as_ref() {
                    moved.push(policy.clone());
                }
                self.first.extend(first.map(|first| (policy.clone(), first)));
            }
        }
        moved
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.needs.len() + self.first.len()
    }
}
