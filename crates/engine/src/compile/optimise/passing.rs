//! Writes the rules of NetworkPolicies as `pass`, which costs half the flows of an allow.
//!
//! OVN expands an allow twice, for new and for established connections, and a `pass` once. So a rule only passes its
//! traffic over the default deny. At the top of the next tier, one ACL allows whatever arrives for an isolated pod.
//! Nothing else of such a pod arrives there, since the default deny has dropped it.
//!
//! A rule that logs gets an allow of its own in that tier, which names its pods and ports but no peer. That is exact
//! as long as no other rule passes traffic of the same pods and ports, so only some rules of such a namespace pass.

use std::collections::BTreeSet;

use model::objects::{Action, Direction, IndexedRule, LogLevels, Policy, PolicyRef, Rule};
use rustc_hash::FxHashMap;

use super::sharing::{Placement, count_parts};

/// Bounds the work of comparing the logged rules of one namespace.
const MAX_LOGGED: usize = 64;

/// Which rules of a namespace pass.
#[derive(Clone, Debug, PartialEq)]
pub enum Passing {
    /// Each rule that can.
    Always,
    /// The shared parts of these rules, which log.
    Only(BTreeSet<(PolicyRef, Direction, usize)>),
}

impl Passing {
    pub const NEVER: Self = Self::Only(BTreeSet::new());

    /// For the policies that are in force in a namespace with these log levels.
    pub fn of<'a>(policies: impl Iterator<Item = &'a Policy>, namespace: LogLevels) -> Self {
        let logging: Vec<_> = policies.filter(|it| it.log.or(namespace).of(Action::Allow).is_some()).collect();
        if logging.is_empty() {
            return Self::Always;
        }
        let chosen = Direction::BOTH.into_iter().flat_map(|direction| {
            let rules = apart_from_each_other(&logging, direction).into_iter();
            rules.map(move |(policy, index, _)| (policy.source.clone(), direction, index))
        });
        Self::Only(chosen.collect())
    }

    /// Whether the rule passes where it stays on its policy's own group.
    pub fn includes_own(&self, policy: &Policy, rule: &Rule) -> bool {
        *self == Self::Always && can_pass(policy, rule)
    }

    /// Where the shared parts of a rule go. One that logs must do so under its own name, and so is shared only if it passes.
    pub fn placement(&self, policy: &Policy, log: LogLevels, direction: Direction, index: usize) -> Option<Placement> {
        let passes = match self {
            Self::Always => can_pass(policy, &policy.rules(direction)[index]),
            Self::Only(rules) => rules.contains(&(policy.source.clone(), direction, index)),
        };
        match (passes, log.of(Action::Allow)) {
            (true, _) => Some(Placement::Pass),
            (false, None) => Some(Placement::Allow),
            (false, Some(_)) => None,
        }
    }
}

/// A lax default deny lets other protocols than TCP, UDP and SCTP into the next tier, so the allow there leaves those out.
fn can_pass(policy: &Policy, rule: &Rule) -> bool {
    // Only an allow can label the connections to a domain name.
    policy.is_allow_list()
        && rule.domain_names().next().is_none()
        && !(policy.is_lax() && (rule.ports.has_ping() || rule.ports.has_other_protocols()))
}

/// Rules of which no two have a pod and a port in common. Those with few ports go first, since they keep out fewest.
fn apart_from_each_other<'a>(policies: &[&'a Policy], direction: Direction) -> Vec<IndexedRule<'a>> {
    let mut rules: Vec<_> = policies.iter().flat_map(|policy| policy.indexed_rules(direction)).collect();
    rules.retain(|(policy, _, rule)| {
        can_pass(policy, rule) && rule.named_ports.is_empty() && count_parts(policy, direction, rule) > 0
    });
    rules.sort_by_key(|(.., rule)| rule.ports.size());
    let mut chosen: Vec<IndexedRule> = Vec::new();
    // Selectors can be long, and a policy can have many rules.
    let mut known = FxHashMap::default();
    let mut excludes = |a: &'a Policy, b: &'a Policy| {
        *known.entry((&a.source, &b.source)).or_insert_with(|| a.subject.labels.excludes(&b.subject.labels))
    };
    for (policy, index, rule) in rules {
        let is_apart = chosen
            .iter()
            .all(|(other, _, its_rule)| its_rule.ports.intersection(&rule.ports).is_empty() || excludes(other, policy));
        if is_apart {
            chosen.push((policy, index, rule));
        }
        if chosen.len() == MAX_LOGGED {
            break;
        }
    }
    chosen
}
