//! What one rule or selector costs, by its text alone.

use std::ops::RangeInclusive;

use model::objects::{MAX_BACKEND_PORTS, Mode, Name, Operator, Peer, PortSet, Protocol, Rule, Selection};

use crate::compile::MAX_CIDRS;

/// OpenFlow has no ranges, so a range of ports becomes about this many flows.
const TERMS_PER_RANGE: usize = 16;
/// A selector costs a term, and one more for each `BYTES_PER_TERM` after the first `FREE_BYTES`.
const FREE_BYTES: usize = 256;
const BYTES_PER_TERM: usize = 16;

/// A Service's owner decides its ports, so it is charged for all that it may have.
const TERMS_PER_SERVICE: usize = MAX_BACKEND_PORTS;
/// Each controller looks a domain name up for ever, and all namespaces share `--dns-max-names`.
const TERMS_PER_NAME: usize = 500;

/// The pods decide how many numbers a port name has, and a cost must not depend on them.
const ASSUMED_NUMBERS: usize = 4;
/// A repeated rule costs one term for each this many of its own, in case logging keeps it from being shared.
const TERMS_PER_TERM_OF_REPEAT: usize = 16;

/// Those of its ports and CIDRs. Every rule is an ACL, and so costs at least one.
pub fn literal_terms(rule: &Rule, mode: Mode) -> usize {
    let cidrs = cidr_terms(rule) * conjunctions(rule);
    // A staged policy's CIDRs are all in one ACL, which costs `ovn-controller` far more.
    let cidrs = if mode == Mode::Staged { cidrs * 5 / 2 } else { cidrs };
    let of_services = rule.services().count() * TERMS_PER_SERVICE * port_terms(rule).max(1);
    let of_names = rule.domain_names().count() * (TERMS_PER_NAME + port_terms(rule));
    (port_terms(rule) * cidr_lists(rule) + cidrs + of_services + of_names).max(1)
}

pub fn terms_of_repeat(rule: &Rule) -> usize {
    literal_terms(rule, Mode::Enforced).div_ceil(TERMS_PER_TERM_OF_REPEAT)
}

/// How often OVN repeats the rule's peers: once for its port numbers, and once for each number of each named port.
pub fn conjunctions(rule: &Rule) -> usize {
    (usize::from(!rule.ports.is_empty()) + ASSUMED_NUMBERS * rule.named_ports.len()).max(1)
}

/// Into how many ACLs its CIDRs are cut. Each repeats the ports.
fn cidr_lists(rule: &Rule) -> usize {
    cidr_terms(rule).div_ceil(MAX_CIDRS).max(1)
}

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
    (ranges.count() + rule.named_ports.len()).max(1) * cidr_lists(rule) + rule.services().count()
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

fn requirements(selection: &Selection) -> impl Iterator<Item = (&Name, &Operator)> {
    let both = selection.namespaces.requirements().iter().chain(selection.labels.requirements());
    both.map(|requirement| (&requirement.key, &requirement.operator))
}
