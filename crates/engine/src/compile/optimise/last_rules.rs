//! Shares the last rules of cluster policies that govern different pods.
//!
//! An administrator often gives each tenant a policy that ends by denying everyone else. Such rules are equal but for
//! their priorities. Among neighbouring policies that have no pod in common, the order does not matter. So the last
//! rules of them all can move to one priority below those policies, and be shared there.

use model::objects::{Direction, LogLevels, Name, Operator, Policy, Rule, Selection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sharing::Placement;

/// Whether a label is on the namespace or on the pod, and its key.
type LabelKey<'a> = (usize, &'a Name);

/// The labels of which a subject asks for certain values.
fn required_values(subject: &Selection) -> impl Iterator<Item = (LabelKey<'_>, &[Name])> {
    [&subject.namespaces, &subject.labels].into_iter().enumerate().flat_map(|(side, selector)| {
        selector.requirements().iter().filter_map(move |requirement| match &requirement.operator {
            Operator::In(values) => Some(((side, &requirement.key), &values[..])),
            _ => None,
        })
    })
}

/// How many of these policies, from the first on, are of one kind and ask for different values of one label.
pub fn count_disjoint(policies: &[&Policy]) -> usize {
    let [first, rest @ ..] = policies else { return 0 };
    let mut taken: FxHashMap<_, _> =
        required_values(&first.subject).map(|(key, values)| (key, FxHashSet::from_iter(values))).collect();
    for (count, policy) in (1..).zip(rest) {
        let required: FxHashMap<_, _> = required_values(&policy.subject).collect();
        taken.retain(|key, taken| required.get(key).is_some_and(|values| values.iter().all(|it| taken.insert(it))));
        if policy.source.kind != first.source.kind || taken.is_empty() {
            return count;
        }
    }
    policies.len()
}

/// Where a rule of a cluster policy goes if it is shared. Whether it is depends on that policy alone, so that no
/// other policy's change moves a rule between the policy's own group and a shared one.
pub fn place_last_rule(
    policy: &Policy,
    log: LogLevels,
    priority: u16,
    direction: Direction,
    index: usize,
) -> Option<Placement> {
    let rules = &policy.rules(direction)[index..];
    let action = rules[0].action;
    // Named ports and domain names bring ACLs of their own, which the rule must not move past.
    let can_be_passed_over =
        |rule: &Rule| rule.action == action && rule.named_ports.is_empty() && rule.domain_names().next().is_none();
    let can_have_neighbours = required_values(&policy.subject).next().is_some();
    if !can_have_neighbours || log.of(action).is_some() || !rules.iter().all(can_be_passed_over) {
        return None;
    }
    Some(Placement::Ordered { kind: policy.source.kind, tier: policy.tier, priority })
}
