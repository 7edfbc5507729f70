//! Keeps the policies of the ordered stages in order, and gives each its OVN priorities.

use std::collections::BTreeMap;

use model::objects::{Direction, Policy, PolicyRef, Stage};
use rustc_hash::FxHashMap;

use crate::compile::{Compiler, allocate};

#[derive(Default)]
pub struct Priorities {
    /// How many priorities each policy needs, in the order of evaluation: by priority, then kind, then name.
    needs: BTreeMap<(Stage, u16, PolicyRef), usize>,
    /// The OVN priority of each policy's first rule. A policy that does not fit its tier has none.
    first: FxHashMap<PolicyRef, u16>,
    is_stale: bool,
}

impl Priorities {
    pub fn first_of(&self, policy: &PolicyRef) -> Option<u16> {
        self.first.get(policy).copied()
    }

    /// The policies of a stage that fit its tier, in the order of evaluation.
    pub fn in_order(&self, stage: Stage) -> impl Iterator<Item = &PolicyRef> {
        let of_stage = self.needs.keys().filter(move |key| key.0 == stage).map(|(.., policy)| policy);
        of_stage.filter(|policy| self.first.contains_key(policy))
    }

    pub fn insert(&mut self, policy: &Policy) {
        let rules = policy.rules(Direction::Ingress).len().max(policy.rules(Direction::Egress).len());
        self.needs.insert((policy.stage, policy.priority, policy.source.clone()), rules);
        self.is_stale = true;
    }

    pub fn remove(&mut self, policy: &Policy) {
        self.needs.remove(&(policy.stage, policy.priority, policy.source.clone()));
        self.is_stale = true;
    }

    /// Returns the policies that have moved.
    pub fn reallocate(&mut self, compiler: &Compiler) -> Vec<PolicyRef> {
        if !std::mem::take(&mut self.is_stale) {
            return Vec::new();
        }
        let (old, mut moved) = (std::mem::take(&mut self.first), Vec::new());
        let policies: Vec<_> = self.needs.iter().collect();
        for stage in policies.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let needs: Vec<_> = stage.iter().map(|((_, priority, _), rules)| (*priority, **rules)).collect();
            for (((.., policy), _), first) in stage.iter().zip(allocate(&needs, compiler.top_of(stage[0].0.0))) {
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
