//! What one rule or selector costs, by its text alone.

use std::ops::RangeInclusive;

use model::objects::{Name, Operator, Peer, PortSet, Protocol, Rule, Selection};

/// OpenFlow has no ranges, so a range of ports becomes about this many flows.
const TERMS_PER_RANGE: usize = 16;
/// A selector costs a term, and one more for each `BYTES_PER_TERM` after the first `FREE_BYTES`.
const FREE_BYTES: usize = 256;
const BYTES_PER_TERM: usize = 16;

/// Whether the rule shares a flow only with rules that have one of its pods or one of its peers.
/// A list of ports has flows of its own, which all the rules with those ports share.
pub fn has_no_list_of_ports(rule: &Rule) -> bool {
    let is_single = |protocol| {
        let mut ranges = rule.ports.ranges(protocol);
        ranges.next().is_none_or(|first| !is_partial_range(&first)) && ranges.next().is_none()
    };
    let has_only_selectors = rule.peers.iter().all(|peer| matches!(peer, Peer::Selected(_)));
    has_only_selectors && rule.named_ports.len() <= 1 && Protocol::ALL.into_iter().all(is_single)
}

/// How many OpenFlow conjunctions the rule can add to one flow, which other namespaces' rules may share.
pub fn rule_cost(rule: &Rule) -> usize {
    let ranges = Protocol::ALL.into_iter().flat_map(|protocol| rule.ports.ranges(protocol)).filter(is_partial_range);
    (ranges.count() + rule.named_ports.len()).max(1)
}

pub fn port_terms(rule: &Rule) -> usize {
    let ranges = Protocol::ALL.into_iter().filter(|_| !rule.ports.is_all()).flat_map(|p| rule.ports.ranges(p));
    ranges.map(|range| if is_partial_range(&range) { TERMS_PER_RANGE } else { 1 }).sum()
}

/// A hole that changes nothing must be stored and sorted all the same.
pub fn cidr_terms(rule: &Rule) -> usize {
    rule.blocks().map(|block| (block.size as usize).max(block.except.len())).sum()
}

fn is_partial_range(range: &RangeInclusive<u16>) -> bool {
    range.start() != range.end() && *range != PortSet::EVERY_PORT
}

pub fn selection_terms(selection: &Selection) -> usize {
    let bytes = requirements(selection).map(|(key, operator)| match operator {
        Operator::In(values) | Operator::NotIn(values) => {
            key.len() + values.iter().map(|value| value.len() + 1).sum::<usize>()
        }
        Operator::Exists | Operator::Absent => key.len(),
    });
    1 + bytes.sum::<usize>().saturating_sub(FREE_BYTES) / BYTES_PER_TERM
}

pub fn requirements(selection: &Selection) -> impl Iterator<Item = (&Name, &Operator)> {
    let both = selection.namespaces.requirements().iter().chain(selection.labels.requirements());
    both.map(|requirement| (&requirement.key, &requirement.operator))
}
