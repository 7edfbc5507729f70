//! Adds up what the nodes have counted for each rule.

use std::collections::BTreeMap;

use jiff::Timestamp;
use model::objects::{Direction, Name, Policy};
use smol_str::ToSmolStr;

use super::{RuleUsage, Tally};

#[derive(Clone, Copy)]
pub struct RuleTotal {
    /// From when on every node that has had the policy's pods has counted.
    pub since: Timestamp,
    pub own: Tally,
    pub shared: Tally,
}

impl RuleTotal {
    /// The rule has matched nothing after this time, as far as was counted.
    pub fn quiet_since(&self) -> Timestamp {
        self.own.last.max(self.shared.last).map_or(self.since, |last| last.max(self.since))
    }
}

/// By a policy's UID and generation, and a rule's direction and index.
#[derive(Default)]
pub struct Usage(BTreeMap<(Name, i64, Direction, usize), RuleTotal>);

impl Usage {
    pub fn add(&mut self, RuleUsage { uid, generation, direction, index, since, own, shared }: RuleUsage) {
        let empty = RuleTotal { since, own: Tally::default(), shared: Tally::default() };
        let total = self.0.entry((uid, generation, direction, index)).or_insert(empty);
        total.since = total.since.max(since);
        total.own.add(own);
        total.shared.add(shared);
    }

    /// `None` if no node counts it: the policy selects no pod, or has changed since the counters were last read.
    pub fn of(&self, policy: &Policy, direction: Direction, index: usize) -> Option<RuleTotal> {
        self.0.get(&(policy.uid.to_smolstr(), policy.generation, direction, index)).copied()
    }
}
