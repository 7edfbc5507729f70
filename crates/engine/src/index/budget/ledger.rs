//! What one namespace's policies may cost the controller, the database and a node.
//!
//! A cost is worked out from the policy's text and, for a staged policy, the Admin tier, before anything is
//! compiled. It never depends on pods, or an autoscaler could cause an outage. Nor does it depend on another
//! namespace, or one tenant could push another past its budget.

use std::sync::LazyLock;

use model::objects::{
    Action, Direction, EndpointKind, Mode, Name, Networks, Operator, Peer, Policy, PortRef, PortSet, Problem, Rule,
    Selection, Selector,
};
use rustc_hash::FxHashSet;

use super::Budget;
use super::costs::{
    cidr_terms, conjunctions, has_no_list_of_ports, literal_terms, port_terms, rule_cost, selection_terms,
    terms_of_repeat,
};
use super::overlap::Overlap;
use super::seen::{Novelty, Seen};
use crate::compile::{Isolation, count_parts, count_shared_rules, names_ports_by_peer};

/// What a new selection adds to the overlap, for the pods that it selects.
const FIRST_FOR_ITS_LABEL: usize = 2;
const NEW_IN_NAMESPACE: usize = 20;
const NEW_ACROSS_NAMESPACES: usize = 40;
/// What a repeated one adds, for the pods that its policy governs. A subject has a port group, and a peer only flows.
const REPEATED_SUBJECT: usize = 4;
const REPEATED_NARROW: usize = 4;
const REPEATED_WHOLE_NAMESPACE: usize = 8;
const REPEATED_BROAD: usize = 20;

/// Isolating a pod costs far less than giving it rules, so subjects alone may overlap this many times as much.
const SUBJECT_ALLOWANCE: usize = 5;

/// How many shared rules may hold any one pod. Each is one more port group for it to be in.
const SHARED_PER_POD: usize = 128;

/// A rule that is shared with an earlier one costs OVN nothing more. Logging can keep it from being shared, and so
/// only small ones go nearly free, and only a few for any one pod.
const MAX_TERMS_OF_REPEAT: usize = 128;
const REPEATS_PER_POD: usize = 8;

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

/// All that tells one shared rule from another.
type RuleKey<'a> = (Direction, &'a [Peer], &'a PortSet, &'a [PortRef]);

/// An upper bound on the rules that share one OpenFlow flow.
#[derive(Default)]
struct RulesOnOneFlow {
    /// Those that can share a flow with any other.
    with_lists: usize,
    /// The others, and how many of them have one pod or one peer in common.
    without_lists: usize,
    by_subject: Overlap,
    by_peer: Overlap,
}

impl RulesOnOneFlow {
    fn total(&self) -> usize {
        self.with_lists + self.without_lists.min(self.by_subject.total().max(self.by_peer.total()))
    }

    /// What changes with these rules of one subject, and with `more` that are taken to have lists.
    fn with(&self, subject: &Selection, rules: &[(Direction, &Rule)], more: usize) -> Self {
        let (without, with): (Vec<_>, Vec<_>) = rules.iter().map(|it| it.1).partition(|it| has_no_list_of_ports(it));
        let peers = without.iter().flat_map(|rule| rule.selections()).map(|peer| (peer, 1));
        Self {
            with_lists: self.with_lists + more + with.into_iter().map(rule_cost).sum::<usize>(),
            without_lists: self.without_lists + without.len(),
            by_subject: self.by_subject.with([(subject, without.len())], usize::MAX),
            by_peer: self.by_peer.with(peers, usize::MAX),
        }
    }

    fn commit(&mut self, changed: Self) {
        (self.with_lists, self.without_lists) = (changed.with_lists, changed.without_lists);
        self.by_subject.commit(changed.by_subject);
        self.by_peer.commit(changed.by_peer);
    }
}

/// What the policies that were admitted so far have spent.
pub struct Ledger<'a> {
    budget: &'a Budget,
    namespace: &'a Name,
    rules: RulesOnOneFlow,
    terms: usize,
    /// The Admin tier's rules that staged policies repeat. The first one that fits pays for them.
    unpaid_copies: Cost,
    stored: Seen<'a>,
    overlap: Overlap,
    /// The `podSelector`s that isolate pods. Those of policies past the budget count too.
    subjects: Seen<'a>,
    subject_overlap: Overlap,
    /// The rules that are paid for and may be repeated, and the repeats for each pod.
    repeatable: FxHashSet<RuleKey<'a>>,
    repeats: Overlap,
    /// The parts that rules are split into for sharing, as many as could be on one flow.
    shared_rules: usize,
    shared_overlap: Overlap,
}

static EVERY_POD: LazyLock<Selection> = LazyLock::new(|| Selection::all(EndpointKind::Pod));

fn rules_of(policy: &Policy) -> impl Iterator<Item = (Direction, &Rule)> {
    Direction::BOTH.into_iter().flat_map(|it| policy.rules(it).iter().map(move |rule| (it, rule)))
}

fn key_of(direction: Direction, rule: &Rule) -> RuleKey<'_> {
    (direction, &rule.peers, &rule.ports, &rule.named_ports)
}

impl<'a> Ledger<'a> {
    pub fn new(budget: &'a Budget, namespace: &'a Name, admin_copies: Cost) -> Self {
        Self {
            budget,
            namespace,
            rules: RulesOnOneFlow::default(),
            terms: 0,
            unpaid_copies: admin_copies,
            stored: Seen::default(),
            overlap: Overlap::default(),
            subjects: Seen::default(),
            subject_overlap: Overlap::default(),
            repeatable: FxHashSet::default(),
            repeats: Overlap::default(),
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
        if copies.rules + logged_denies == 0 && policy.all_rules().next().is_none() {
            return Ok(Sharing::Granted);
        }
        let repeatable = repeatable_rules(policy);
        let is_repeat = |(direction, rule): &(Direction, &'a Rule)| {
            let key = key_of(*direction, rule);
            repeatable.contains(&key) && self.repeatable.contains(&key)
        };
        let count = rules_of(policy).filter(is_repeat).count();
        let repeats = self.repeats.with((count > 0).then_some((&policy.subject, count)), REPEATS_PER_POD);
        let has_room = repeats.total() <= REPEATS_PER_POD;
        let (free, paid): (Vec<_>, Vec<_>) = rules_of(policy).partition(|rule| has_room && is_repeat(rule));
        let rules = self.rules.with(&policy.subject, &paid, copies.rules + logged_denies);
        if rules.total() > self.budget.rules {
            return Err(Excess::Rules);
        }
        let of_paid: usize = paid.iter().map(|(_, rule)| literal_terms(rule, policy.mode)).sum();
        let terms = self.terms + copies.terms + of_paid + free.iter().map(|(_, it)| terms_of_repeat(it)).sum::<usize>();
        self.try_charge_selections(policy, terms)?;
        self.rules.commit(rules);
        if policy.is_staged() {
            self.unpaid_copies = Cost::default();
        }
        if has_room {
            self.repeats.commit(repeats);
        }
        self.repeatable.extend(repeatable);
        Ok(self.try_share(policy, &paid))
    }

    pub fn usage(&self) -> [Usage; 3] {
        let Budget { rules, terms, overlap, .. } = *self.budget;
        [("rules", self.rules.total(), rules), ("terms", self.terms, terms), ("overlap", self.overlap.total(), overlap)]
            .map(|(name, used, limit)| Usage { name, used, limit })
    }

    fn try_share(&mut self, policy: &Policy, paid: &[(Direction, &Rule)]) -> Sharing {
        let parts = paid.iter().map(|(direction, rule)| count_parts(policy, *direction, rule) * rule_cost(rule));
        let (rules, count) = (self.shared_rules + parts.sum::<usize>(), count_shared_rules(policy));
        let overlap = self.shared_overlap.with((count > 0).then_some((&policy.subject, count)), SHARED_PER_POD);
        if rules > self.budget.rules || overlap.total() > SHARED_PER_POD {
            return Sharing::Refused;
        }
        self.shared_rules = rules;
        self.shared_overlap.commit(overlap);
        Sharing::Granted
    }

    fn try_charge_subject(&mut self, subject: &'a Selection) -> Result<(), Excess> {
        let is_whole_namespace = subject.labels.requirements().is_empty() && subject.networks == Networks::default();
        let mut seen = Seen::default();
        let novelty = self.subjects.note(subject, &mut seen);
        if is_whole_namespace || novelty == Novelty::Repeated {
            return Ok(());
        }
        let limit = self.budget.overlap.saturating_mul(SUBJECT_ALLOWANCE);
        let overlap = self.subject_overlap.with([(subject, self.weight_of_new(subject, novelty))], limit);
        if overlap.total() > limit {
            return Err(Excess::Subjects);
        }
        self.subject_overlap.commit(overlap);
        self.subjects.commit(seen);
        Ok(())
    }

    /// Charges the policy's subject and peers, if they fit beside these other terms.
    fn try_charge_selections(&mut self, policy: &'a Policy, mut terms: usize) -> Result<(), Excess> {
        let (subject, mut seen) = (&policy.subject, Seen::default());
        let mut charges = vec![match self.stored.note(subject, &mut seen) {
            Novelty::Repeated => (subject, REPEATED_SUBJECT),
            novelty => (subject, self.weight_of_new(subject, novelty)),
        }];
        terms += selection_terms(subject);
        for (selection, port) in self.uses(policy) {
            if terms > self.budget.terms {
                break;
            }
            terms += usize::from(port.is_some());
            match self.stored.note(selection, &mut seen) {
                // Its address set exists already. What it adds is flows, for the pods that this policy governs.
                Novelty::Repeated => charges.push((subject, self.weight_of_repeated(selection, port))),
                novelty => {
                    // One more is for its address set.
                    terms += selection_terms(selection) + 1;
                    charges.push((selection, self.weight_of_new(selection, novelty)));
                }
            }
        }
        if terms > self.budget.terms {
            return Err(Excess::Terms);
        }
        let overlap = self.overlap.with(charges, self.budget.overlap);
        if overlap.total() > self.budget.overlap {
            return Err(Excess::Overlap);
        }
        self.terms = terms;
        self.overlap.commit(overlap);
        self.stored.commit(seen);
        Ok(())
    }

    /// Each address set that the policy's ACLs would name, once for each time that OVN expands it.
    fn uses(&self, policy: &'a Policy) -> impl Iterator<Item = Use<'a>> {
        let every_pod = &*EVERY_POD;
        rules_of(policy).flat_map(move |(direction, rule)| {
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
            let repeats = move |selection: &Selection| match selection.looks_outside(&policy.source.namespace) {
                _ if has_set_for_each => 1,
                true => conjunctions(rule),
                // These pods are the namespace's own, and so are few beside those of the cluster.
                false => (usize::from(!rule.ports.is_empty()) + rule.named_ports.len()).max(1),
            };
            rule.selections().flat_map(move |it| std::iter::repeat_n((it, None), repeats(it))).chain(named)
        })
    }

    fn weight_of_new(&self, selection: &Selection, novelty: Novelty) -> usize {
        match novelty {
            Novelty::FirstForItsLabel => FIRST_FOR_ITS_LABEL,
            _ if selection.looks_outside(self.namespace) => NEW_ACROSS_NAMESPACES,
            _ => NEW_IN_NAMESPACE,
        }
    }

    fn weight_of_repeated(&self, selection: &Selection, port: Option<&PortRef>) -> usize {
        let asks_for_a_value = |selector: &Selector| {
            selector.requirements().iter().any(|requirement| matches!(requirement.operator, Operator::In(_)))
        };
        if port.is_some() || asks_for_a_value(&selection.labels) {
            REPEATED_NARROW
        } else if !selection.looks_outside(self.namespace) {
            REPEATED_WHOLE_NAMESPACE
        } else if asks_for_a_value(&selection.namespaces) {
            REPEATED_NARROW
        } else {
            REPEATED_BROAD
        }
    }
}

/// The rules that are small, and are shared whole and as they stand. The copies of a staged policy are never shared.
fn repeatable_rules(policy: &Policy) -> FxHashSet<RuleKey<'_>> {
    let parts: usize = rules_of(policy).map(|(direction, rule)| count_parts(policy, direction, rule)).sum();
    let merges_blocks = count_shared_rules(policy) < parts;
    let is_repeatable = |(direction, rule): &(Direction, &Rule)| {
        let is_shared = count_parts(policy, *direction, rule) > 0
            && rule.selections().all(|selection| selection.looks_outside(&policy.source.namespace))
            && rule.services().next().is_none()
            && rule.domain_names().next().is_none()
            && !(merges_blocks && rule.blocks().next().is_some());
        let is_small = port_terms(rule) + cidr_terms(rule) + rule.selections().count() <= MAX_TERMS_OF_REPEAT;
        is_shared && is_small && rule.named_ports.is_empty() && !policy.is_staged()
    };
    rules_of(policy).filter(is_repeatable).map(|(direction, rule)| key_of(direction, rule)).collect()
}
