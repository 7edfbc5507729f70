//! Adds up OpenFlow's counters for each rule, as flows come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use model::objects::{Action, Cluster, Direction, Id, Labels, Name, Policy};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use smol_str::ToSmolStr;

use super::Cookies;

/// An OpenFlow flow that has matched something.
pub struct FlowCounter {
    pub cookie: u32,
    /// A hash of its table, its priority and its match.
    pub identity: u64,
    pub installed: Timestamp,
    pub packets: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub packets: u64,
    /// When the counters were read that last showed more.
    pub last: Option<Timestamp>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        *self = Self { packets: self.packets + other.packets, last: self.last.max(other.last) };
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Count {
    since: Timestamp,
    own: Tally,
    shared: Tally,
    has_had_pods: bool,
}

/// What one node has counted for one rule.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleUsage {
    /// With the generation, this tells which version of which policy the index is in.
    pub uid: Name,
    pub generation: i64,
    pub direction: Direction,
    pub index: usize,
    pub since: Timestamp,
    /// Of the ACLs that stand for this rule alone, on this node.
    pub own: Tally,
    /// Of those that stand for other rules too, or did so a moment before. Any of these may have been for another rule.
    pub shared: Tally,
}

/// What a rule says, and for which policy. A rule keeps its count when it moves within the policy, and loses it when it is edited.
type Fingerprint = u64;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SavedCounters {
    counts: FxHashMap<Fingerprint, Count>,
    /// `None` before the first.
    last_reading: Option<Reading>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    time: Timestamp,
    /// The cookie and the packets of each flow that has matched something, by its identity.
    flows: FxHashMap<u64, (u32, u64)>,
}

impl Reading {
    /// The packets that a flow has matched since, and those that it may have matched as well.
    fn growth(&self, flow: &FlowCounter) -> [u64; 2] {
        let is_replaced = flow.installed > self.time;
        match self.flows.get(&flow.identity).filter(|(_, packets)| *packets <= flow.packets) {
            Some((_, packets)) if !is_replaced => [flow.packets - packets, 0],
            // To change a cookie, OVN installs the flow over the old one, and it keeps the count. But it may as well
            // have removed the old one first.
            Some((cookie, packets)) if *cookie != flow.cookie => [flow.packets - packets, *packets],
            _ => [flow.packets, 0],
        }
    }
}

pub struct RuleCounters {
    saved: SavedCounters,
    /// Each policy, and the fingerprints of its rules by direction.
    policies: BTreeMap<Id, (Arc<Policy>, [Vec<Fingerprint>; 2])>,
    /// The pods that have been on this node since the last reading, by their namespace.
    local_pods: BTreeMap<Name, FxHashSet<Labels>>,
}

impl RuleCounters {
    pub fn new(saved: SavedCounters) -> Self {
        Self { saved, policies: BTreeMap::new(), local_pods: BTreeMap::new() }
    }

    pub fn save(&self) -> SavedCounters {
        self.saved.clone()
    }

    /// Tells of a pod that is or was on this node, so that a shared rule's packets may be for its policies.
    pub fn note_local_pod(&mut self, namespace: &Name, labels: &Labels) {
        self.local_pods.entry(namespace.clone()).or_default().insert(labels.clone());
    }

    /// A flow may have come and gone in a long pause between readings. No rule can then be said to have been unused.
    pub fn note_pause(&mut self, longest: Duration, now: Timestamp) {
        if self.saved.last_reading.as_ref().is_some_and(|it| now.duration_since(it.time).unsigned_abs() > longest) {
            self.saved.counts.values_mut().for_each(|count| count.since = now);
        }
    }

    /// Takes in a reading of every flow with these cookies. Returns the packets that were allowed and denied since the last.
    pub fn count(&mut self, flows: &[FlowCounter], cookies: &Cookies, cluster: &Cluster, now: Timestamp) -> [u64; 2] {
        self.follow_policies(cluster, now);
        let present = self.policies_with_local_pods(cluster);
        let reading =
            Reading { time: now, flows: flows.iter().map(|it| (it.identity, (it.cookie, it.packets))).collect() };
        // Nothing tells when the packets of the first reading came.
        let Some(last) = self.saved.last_reading.replace(reading) else { return [0; 2] };
        let (mut growth, mut totals) = (BTreeMap::<_, [u64; 2]>::new(), [0; 2]);
        for flow in flows {
            growth
                .entry(&flow.cookie)
                .or_default()
                .iter_mut()
                .zip(last.growth(flow))
                .for_each(|(sum, more)| *sum += more);
        }
        for (cookie, [packets, doubtful]) in growth.into_iter().filter(|(_, growth)| *growth != [0; 2]) {
            let Some(origin) = cookies.get(cookie) else { continue };
            origin.verdict.iter().for_each(|verdict| totals[usize::from(*verdict == Action::Deny)] += packets);
            let has_present = origin.rules.iter().any(|(policy, ..)| present.contains(policy));
            let rules = origin.rules.iter().filter(|(policy, ..)| !has_present || present.contains(policy));
            let fingerprints: BTreeSet<_> = rules
                .filter_map(|(policy, direction, index)| self.policies.get(policy)?.1[*direction as usize].get(*index))
                .collect();
            for fingerprint in &fingerprints {
                let Some(count) = self.saved.counts.get_mut(fingerprint) else { continue };
                let own = if fingerprints.len() == 1 { packets } else { 0 };
                for (tally, packets) in [(&mut count.own, own), (&mut count.shared, packets - own + doubtful)] {
                    tally.add(Tally { packets, last: (packets > 0).then_some(now) });
                }
                count.has_had_pods = true;
            }
        }
        totals
    }

    fn follow_policies(&mut self, cluster: &Cluster, now: Timestamp) {
        let (mut known, mut counts) = (std::mem::take(&mut self.policies), FxHashMap::default());
        for (id, policy) in cluster.policies().filter(|(_, policy)| !policy.is_staged()) {
            let entry = known.remove(id).filter(|(old, _)| Arc::ptr_eq(old, policy));
            let entry = entry.unwrap_or_else(|| (policy.clone(), Direction::BOTH.map(|it| fingerprints(policy, it))));
            let new = Count { since: now, own: Tally::default(), shared: Tally::default(), has_had_pods: false };
            counts.extend(entry.1.iter().flatten().map(|it| (*it, self.saved.counts.get(it).copied().unwrap_or(new))));
            self.policies.insert(id.clone(), entry);
        }
        self.saved.counts = counts;
    }

    fn policies_with_local_pods(&mut self, cluster: &Cluster) -> BTreeSet<Id> {
        let (pods, mut present) = (std::mem::take(&mut self.local_pods), BTreeSet::new());
        for (id, (policy, fingerprints)) in &self.policies {
            let selects = |(name, pods): (&Name, &FxHashSet<Labels>)| {
                cluster.namespace(name).is_some_and(|namespace| policy.subject.namespaces.matches(&namespace.labels))
                    && pods.iter().any(|labels| policy.subject.labels.matches(labels))
            };
            let is_present = match policy.source.own_namespace() {
                Some(namespace) => pods.get_key_value(namespace).is_some_and(selects),
                None => pods.iter().any(selects),
            };
            if is_present {
                present.insert(id.clone());
                for fingerprint in fingerprints.iter().flatten() {
                    self.saved.counts.entry(*fingerprint).and_modify(|count| count.has_had_pods = true);
                }
            }
        }
        present
    }

    /// Of the rules whose policies have had a pod on this node. A cluster policy has the empty namespace.
    pub fn usage(&self, is_wanted: impl Fn(&Name) -> bool) -> Vec<RuleUsage> {
        let mut usage = Vec::new();
        for (_, (policy, fingerprints)) in self.policies.iter().filter(|(id, _)| is_wanted(&id.namespace)) {
            let (uid, generation) = (policy.uid.to_smolstr(), policy.generation);
            for direction in Direction::BOTH {
                for (index, fingerprint) in fingerprints[direction as usize].iter().enumerate() {
                    let count = self.saved.counts.get(fingerprint).filter(|count| count.has_had_pods);
                    usage.extend(count.map(|&Count { since, own, shared, .. }| RuleUsage {
                        uid: uid.clone(),
                        generation,
                        direction,
                        index,
                        since,
                        own,
                        shared,
                    }));
                }
            }
        }
        usage
    }
}

/// A release that changes these records starts the counts again, and their `since` says so.
fn fingerprints(policy: &Policy, direction: Direction) -> Vec<Fingerprint> {
    let of_rule = |rule| {
        let digest = Sha256::digest(format!("{:?}", (&policy.uid, &policy.subject, direction, rule)));
        digest.iter().take(8).fold(0, |fingerprint, byte| fingerprint << 8 | u64::from(*byte))
    };
    policy.rules(direction).iter().map(of_rule).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_pause_moves_the_time_since_which_a_rule_is_counted() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let count = Count { since: at(0), own: Tally::default(), shared: Tally::default(), has_had_pods: true };
        let last_reading = Some(Reading { time: at(100), flows: FxHashMap::default() });
        let mut counters =
            RuleCounters::new(SavedCounters { counts: [(1, count)].into_iter().collect(), last_reading });

        for (now, since) in [(160, 0), (161, 161)] {
            counters.note_pause(Duration::from_secs(60), at(now));
            assert_eq!(counters.saved.counts[&1].since, at(since));
        }
    }

    #[test]
    fn a_flow_that_was_installed_again_has_new_packets_even_if_its_count_is_the_same() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let last = Reading { time: at(10), flows: [(1, (7, 4))].into_iter().collect() };
        let growth = |cookie, installed, packets| {
            last.growth(&FlowCounter { cookie, identity: 1, installed: at(installed), packets })
        };

        assert_eq!([growth(7, 5, 4), growth(7, 5, 6)], [[0, 0], [2, 0]]);
        assert_eq!([growth(7, 12, 4), growth(8, 12, 3)], [[4, 0], [3, 0]]);
        assert_eq!([growth(8, 12, 4), growth(8, 12, 6)], [[0, 4], [2, 4]]);
    }
}
