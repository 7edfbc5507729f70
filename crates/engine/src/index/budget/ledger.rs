//! What one namespace's policies may cost the controller, the database and a node.
//!
//! A cost is worked out from the policy's text, the size of its own namespace and,
//! for a staged policy, the Admin tier, before anything is compiled. It never depends on another
//! namespace, or one tenant could push another past its budget.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use model::objects::{
    Action, Direction, EndpointKind, Mode, Name, Networks, Operator, Policy, PortRef, PortSet, Problem, Protocol, Rule,
    Selection,
};
use rustc_hash::FxHashSet;

use super::Budget;
use super::overlap::Overlap;
use super::tenant::{PODS_PER_POINT, Tenant};
use crate::compile::{Isolation, count_parts, names_ports_by_peer};

/// OpenFlow has no ranges, so a range of ports becomes about this many flows.
const TERMS_PER_RANGE: usize = 16;
/// A selector costs a term, and one more for each `BYTES_PER_TERM` after the first `FREE_BYTES`.
const FREE_BYTES: usize = 256;
const BYTES_PER_TERM: usize = 16;

/// What a selection adds to the overlap: a new one is stored, and any one costs a node flows.
const NEW_SELECTION: usize = 40;
const REPEATED_NARROW_SELECTION: usize = 4;
const REPEATED_BROAD_SELECTION: usize = 20;

/// Isolating a pod costs far less than giving it rules, so subjects alone may overlap this many times as much.
const SUBJECT_ALLOWANCE: usize = 5;

/// How many shared rules may hold any one pod. Each is one more port group for it to be in, so a
/// large namespace gets as many as keep it within `SHARED_PLACES` places in them.
const SHARED_PER_POD: RangeInclusive<usize> = 8..=64;
const SHARED_PLACES: usize = 16_000;

/// Whether a policy that fits the budget may also share its rules. If not, it keeps its plain rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Granted,
    Refused,
}

/// The limit that a policy would take its namespace past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    Rules,
    Terms,
    Overlap,
    /// Even to find the pods that it isolates would cost too much.
    Subjects,
}

impl Excess {
    pub fn problem(self, budget: &Budget, mode: Mode) -> Problem {
        let (what, name, limit) = match self {
            Self::Rules => ("too many rules", "rules", budget.rules),
            Self::Terms => ("too many ports, CIDRs and selectors", "terms", budget.terms),
            Self::Overlap | Self::Subjects => {
                ("too many selectors that can match the same pod", "overlap", budget.overlap)
            }
        };
        let isolated = if self == Self::Subjects { "every pod of the namespace" } else { "its pods" };
        let effect = match mode {
            Mode::Enforced => format!("isolates {isolated} and allows nothing"),
            Mode::Staged => format!("logs as if it isolated {isolated} and allowed nothing"),
        };
        Problem::over_budget(format!(
            "with this policy the namespace has {what} for its budget (--namespace-budget {name}={limit}), \
             so the policy {effect}"
        ))
    }
}

/// How much of one limit a namespace uses.
pub struct Usage {
    /// As `--namespace-budget` calls it.
    pub name: &'static str,
    pub used: usize,
    pub limit: usize,
}

/// Some rules, and their terms.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    rules: usize,
    terms: usize,
}

impl Cost {
    /// What it takes to repeat these rules in other ACLs.
    pub fn of_copies<'a>(rules: impl Iterator<Item = &'a Rule>) -> Self {
        rules.fold(Self::default(), |cost, rule| Self {
            rules: cost.rules + rule_cost(rule),
            terms: cost.terms + port_terms(rule) + cidr_terms(rule) + rule.selections().count(),
        })
    }
}

/// A selection, and the named port that it is asked for.
type Use<'a> = (&'a Selection, Option<&'a PortRef>);

/// What the policies that were admitted so far have spent.
pub struct Ledger<'a> {
    budget: &'a Budget,
    namespace: &'a Name,
    tenant: &'a Tenant,
    /// Each rule and each term counts this many times, once for each VPC that the namespace has pods in.
    vpcs: usize,
    rules: usize,
    terms: usize,
    /// The Admin tier's rules that staged policies repeat. The first one that fits pays for them.
    unpaid_copies: Cost,
    stored: FxHashSet<&'a Selection>,
    overlap: Overlap,
    /// The `podSelector`s that isolate pods. Those of policies past the budget count too.
    subjects: FxHashSet<&'a Selection>,
    subject_overlap: Overlap,
    /// The parts that rules are split into for sharing, counted as `rules` are.
    shared_rules: usize,
    shared_overlap: Overlap,
}

static EVERY_POD: LazyLock<Selection> = LazyLock::new(|| Selection::all(EndpointKind::Pod));

impl<'a> Ledger<'a> {
    pub fn new(budget: &'a Budget, namespace: &'a Name, tenant: &'a Tenant, vpcs: usize, admin_copies: Cost) -> Self {
        Self {
            budget,
            namespace,
            tenant,
            vpcs,
            rules: 0,
            terms: 0,
            unpaid_copies: admin_copies,
            stored: FxHashSet::default(),
            overlap: Overlap::default(),
            subjects: FxHashSet::default(),
            subject_overlap: Overlap::default(),
            shared_rules: 0,
            shared_overlap: Overlap::default(),
        }
    }

    /// Charges a policy if it fits. Otherwise only its `podSelector` is charged, since that still isolates pods.
    pub fn try_charge(&mut self, policy: &'a Policy) -> Result<Sharing, Excess> {
        self.try_charge_subject(&policy.subject)?;
        let copies = if policy.is_staged() { self.unpaid_copies } else { Cost::default() };
        // A policy that logs its default deny has a group and ACLs of its own for that.
        let logged_denies = policy.log.of(Action::Deny).map_or(0, |_| Isolation::by(policy).count());
        let added_rules = copies.rules + logged_denies + policy.all_rules().map(rule_cost).sum::<usize>();
        if added_rules == 0 {
            return Ok(Sharing::Granted);
        }
        let rule_count = self.rules + added_rules;
        if rule_count * self.vpcs > self.budget.rules {
            return Err(Excess::Rules);
        }
        let literals = policy.all_rules().map(|rule| port_terms(rule) + cidr_terms(rule) * self.conjunctions(rule));
        let mut terms = self.terms + copies.terms + literals.sum::<usize>() + selection_terms(&policy.subject);
        let mut uses = Vec::new();
        for used @ (selection, port) in self.uses(policy) {
            terms += selection_terms(selection) + port.map_or(0, |port| self.tenant.numbers_of(&port.name));
            if terms * self.vpcs > self.budget.terms {
                break;
            }
            uses.push(used);
        }
        if terms * self.vpcs > self.budget.terms {
            return Err(Excess::Terms);
        }
        self.try_charge_overlap(&policy.subject, uses)?;
        (self.rules, self.terms) = (rule_count, terms);
        if policy.is_staged() {
            self.unpaid_copies = Cost::default();
        }
        Ok(self.try_share(policy))
    }

    pub fn usage(&self) -> [Usage; 3] {
        let Budget { rules, terms, overlap, .. } = *self.budget;
        [
            ("rules", self.rules * self.vpcs, rules),
            ("terms", self.terms * self.vpcs, terms),
            ("overlap", self.overlap.total(), overlap),
        ]
        .map(|(name, used, limit)| Usage { name, used, limit })
    }

    fn try_share(&mut self, policy: &Policy) -> Sharing {
        let (mut parts, mut rules) = (0, self.shared_rules);
        for direction in Direction::BOTH {
            for rule in policy.rules(direction) {
                let count = count_parts(policy, direction, rule);
                (parts, rules) = (parts + count, rules + count * rule_cost(rule));
            }
        }
        // Costs are worked out again only when the number of pods passes a multiple of `PODS_PER_POINT`.
        let pods = self.tenant.pods / PODS_PER_POINT * PODS_PER_POINT;
        let limit = (SHARED_PLACES / pods.max(1)).clamp(*SHARED_PER_POD.start(), *SHARED_PER_POD.end());
        let charge = (parts > 0).then_some((&policy.subject, parts));
        if rules * self.vpcs > self.budget.rules || self.shared_overlap.try_add(charge, limit).is_none() {
            return Sharing::Refused;
        }
        self.shared_rules = rules;
        Sharing::Granted
    }

    fn try_charge_subject(&mut self, subject: &'a Selection) -> Result<(), Excess> {
        let is_whole_namespace = subject.labels.requirements().is_empty() && subject.networks == Networks::default();
        if is_whole_namespace || self.subjects.contains(subject) {
            return Ok(());
        }
        let charge = (subject, self.discounted(subject, NEW_SELECTION));
        let limit = self.budget.overlap.saturating_mul(SUBJECT_ALLOWANCE);
        self.subject_overlap.try_add([charge], limit).ok_or(Excess::Subjects)?;
        self.subjects.insert(subject);
        Ok(())
    }

    fn try_charge_overlap(&mut self, subject: &Selection, uses: Vec<Use<'a>>) -> Result<(), Excess> {
        // Every policy has a port group of its own, so its subject is always new.
        let mut charges = vec![(subject, self.discounted(subject, NEW_SELECTION))];
        let mut newly_stored = FxHashSet::default();
        for (selection, port) in uses {
            if !self.stored.contains(selection) && !newly_stored.contains(selection) {
                newly_stored.insert(selection);
                charges.push((selection, self.discounted(selection, NEW_SELECTION)));
                continue;
            }
            // Its address set exists already. What it adds is flows, for the pods that this policy governs.
            let is_narrow =
                port.is_some() || requirements(selection).any(|(_, operator)| matches!(operator, Operator::In(_)));
            let weight = if is_narrow { REPEATED_NARROW_SELECTION } else { REPEATED_BROAD_SELECTION };
            charges.push((subject, self.discounted(selection, weight)));
        }
        self.overlap.try_add(charges, self.budget.overlap).ok_or(Excess::Overlap)?;
        self.stored.extend(newly_stored);
        Ok(())
    }

    /// How often OVN repeats the rule's peers: once for its port numbers, and once for each number of each named port.
    fn conjunctions(&self, rule: &Rule) -> usize {
        let named = rule.named_ports.iter().map(|port| self.tenant.numbers_of(&port.name).max(1));
        (usize::from(!rule.ports.is_empty()) + named.sum::<usize>()).max(1)
    }

    /// Each address set that the policy's ACLs would name, once for each time that OVN expands it.
    fn uses(&self, policy: &'a Policy) -> impl Iterator<Item = Use<'a>> {
        let every_pod = &*EVERY_POD;
        let rules = Direction::BOTH.into_iter().flat_map(|d| policy.rules(d).iter().map(move |rule| (d, rule)));
        rules.flat_map(move |(direction, rule)| {
            let destinations: Vec<_> = match direction {
                _ if rule.named_ports.is_empty() => Vec::new(),
                Direction::Ingress => vec![&policy.subject],
                Direction::Egress if names_ports_by_peer(rule) => {
                    rule.selections().chain(rule.blocks().next().map(|_| every_pod)).collect()
                }
                Direction::Egress => vec![every_pod],
            };
            let named = destinations.into_iter().flat_map(|pods| rule.named_ports.iter().map(move |p| (pods, Some(p))));
            // Where an egress rule has a set for each peer and named port, those sets take the place of the peers.
            let has_set_for_each = direction == Direction::Egress && names_ports_by_peer(rule);
            let repeats = if has_set_for_each { 1 } else { self.conjunctions(rule) };
            rule.selections().flat_map(move |selection| std::iter::repeat_n((selection, None), repeats)).chain(named)
        })
    }

    /// Only in its own namespace is it known how many pods a selection can take.
    fn discounted(&self, selection: &Selection, weight: usize) -> usize {
        if selection.namespaces.only_namespace() == Some(self.namespace) {
            weight.min(self.tenant.pods / PODS_PER_POINT).max(1)
        } else {
            weight
        }
    }
}

/// How many OpenFlow conjunctions the rule can add to one flow, which other namespaces' rules may share.
fn rule_cost(rule: &Rule) -> usize {
    let ranges = Protocol::ALL.into_iter().flat_map(|protocol| rule.ports.ranges(protocol)).filter(is_partial_range);
    (ranges.count() + rule.named_ports.len()).max(1)
}

fn port_terms(rule: &Rule) -> usize {
    let ranges = Protocol::ALL.into_iter().filter(|_| !rule.ports.is_all()).flat_map(|p| rule.ports.ranges(p));
    ranges.map(|range| if is_partial_range(&range) { TERMS_PER_RANGE } else { 1 }).sum()
}

/// A hole that changes nothing must be stored and sorted all the same.
fn cidr_terms(rule: &Rule) -> usize {
    rule.blocks().map(|block| (block.size as usize).max(block.except.len())).sum()
}

fn is_partial_range(range: &RangeInclusive<u16>) -> bool {
    range.start() != range.end() && *range != PortSet::EVERY_PORT
}

fn selection_terms(selection: &Selection) -> usize {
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
