//! Finds the rules that decide no connection, because other rules take all that they match.

use std::collections::{BTreeMap, BTreeSet};

use engine::compile::Purpose;
use model::objects::{Action, Direction, Id, Name, Network, Tier};
use rayon::prelude::*;

use super::Search;
use super::circuit::{Circuit, Lit};
use super::connection::UnknownConnection;
use super::end::{PossibleAddress, SearchSpace};
use crate::connections::evaluate::Judge;
use crate::connections::governing::{GoverningAcl, OurAcl};
use crate::connections::possible::usual_addresses;

/// A policy, and the index of a rule in one direction.
pub type RuleId = (Id, usize);

pub struct IdleRule {
    pub rule: RuleId,
    pub direction: Direction,
    /// The rules that take its traffic. `None` is the default deny of isolated pods.
    pub takers: BTreeSet<Option<RuleId>>,
    /// Whether they are all in its tier, and do what it does.
    pub is_repeat: bool,
}

/// One ACL, with a formula in each address family.
struct AclFormulas {
    rule: Option<RuleId>,
    tier: Tier,
    action: Action,
    matches: Vec<Lit>,
    /// What it matches, and no earlier ACL of its tier passes on.
    decides: Vec<Lit>,
}

impl Search<'_> {
    /// Those of these namespaces' policies. The empty name stands for the cluster policies.
    /// All of them can go at once: of two rules that are the same, only the later is listed.
    pub fn find_idle_rules<'s>(&'s self, homes: &[Name]) -> Vec<IdleRule> {
        let (world, usual) = (self.worlds[0], usual_addresses(&self.worlds));
        let in_each_family = |space| usual.iter().map(|usual| self.search_space(space, (*usual, 0), &[])).collect();
        let spaces: BTreeSet<_> = homes.iter().map(|home| world.address_space_of(home)).collect();
        let spaces: BTreeMap<_, Vec<_>> = spaces.iter().map(|space| (space, in_each_family(space))).collect();
        let of_home = |home: &Name| {
            let space = world.address_space_of(home);
            // Any other namespace may have any labels. That keeps the problem small, and the answer true for longer.
            let selections = world.cluster().policies_in(home).flat_map(|(_, policy)| policy.selections());
            let names: BTreeSet<_> = selections.filter_map(|it| it.namespaces.only_namespace()).cloned().collect();
            let known = names.iter().filter_map(|name| Some((name.clone(), self.namespaces.get(name)?.clone())));
            let (namespaces, names) = (&known.collect(), &Vec::from_iter(names.clone()));
            // A rule must be of no use in any VPC and on any node, so a pod or a node may have any of the addresses.
            let for_anyone = |it: &PossibleAddress| PossibleAddress { is_for_pods: true, is_for_nodes: true, ..*it };
            let narrow = |all: &SearchSpace<'s>| SearchSpace {
                namespaces,
                namespaces_in_space: names,
                takes_any_namespace: true,
                addresses: all.addresses.iter().map(for_anyone).collect(),
                ..all.clone()
            };
            let choices: Vec<_> = spaces[&space].iter().map(narrow).collect();
            let subjects = if home.is_empty() { names } else { std::slice::from_ref(home) };
            Direction::BOTH.map(|direction| self.idle_rules_of(home, subjects, (&space, &choices), direction))
        };
        homes.par_iter().flat_map_iter(|home| of_home(home).into_iter().flatten()).collect()
    }

    /// `subjects` are the namespaces whose own policies count.
    fn idle_rules_of(
        &self,
        home: &Name,
        subjects: &[Name],
        (space, choices): (&Network, &[SearchSpace]),
        direction: Direction,
    ) -> Vec<IdleRule> {
        let acls = self.worlds[0].acls_in(subjects, space, direction).into_iter().filter_map(GoverningAcl::ours);
        let is_of_policy = |it: &OurAcl| matches!(it.acl.purpose, Purpose::Rule | Purpose::DefaultDeny);
        let acls: Vec<_> = acls.filter(is_of_policy).collect();
        let circuits: Vec<_> = choices.iter().map(|_| Circuit::new()).collect();
        let connections = circuits.iter().zip(choices).map(|(circuit, it)| UnknownConnection::new(circuit, [it; 2]));
        let steps = steps(&acls, &connections.collect::<Vec<_>>());

        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for (at, step) in steps.iter().enumerate() {
            let own = step.rule.iter().filter(|(policy, _)| policy.namespace == *home);
            own.for_each(|rule| rules.entry(rule).or_default().push(at));
        }
        let (mut idle, mut is_gone) = (Vec::new(), vec![false; steps.len()]);
        for (rule, own) in rules.into_iter().rev() {
            let first = &steps[own[0]];
            // The rules of NetworkPolicies have no order among themselves.
            let goes_first = |(at, other): &(usize, &AclFormulas)| {
                let is_beside =
                    first.tier == Tier::Namespace && (other.tier, other.action) == (first.tier, first.action);
                (*at < own[0] || is_beside) && !is_gone[*at] && other.rule.as_ref() != Some(rule)
            };
            let rivals: Vec<_> = steps.iter().enumerate().filter(goes_first).map(|(_, step)| step).collect();
            let takers = circuits.iter().enumerate().map(|(family, circuit)| {
                let taken_by =
                    |it: &AclFormulas| if it.tier == first.tier { it.matches[family] } else { it.decides[family] };
                cover(circuit, circuit.any(own.iter().map(|at| steps[*at].matches[family])), &rivals, taken_by)
            });
            let takers = takers.collect::<Option<Vec<_>>>().unwrap_or_default().concat();
            // A rule that matches nothing at all has no takers, and is another finding.
            if !takers.is_empty() {
                own.iter().for_each(|at| is_gone[*at] = true);
                let is_repeat = takers.iter().all(|it| (it.tier, it.action) == (first.tier, first.action));
                let takers = takers.iter().map(|step| step.rule.clone()).collect();
                idle.push(IdleRule { rule: rule.clone(), direction, takers, is_repeat });
            }
        }
        idle
    }
}

/// The ACLs are in OVN's order. There is a connection for each family.
fn steps(acls: &[OurAcl], connections: &[UnknownConnection]) -> Vec<AclFormulas> {
    let mut steps = Vec::new();
    for tier in acls.chunk_by(|a, b| a.acl.tier == b.acl.tier) {
        let mut passed: Vec<_> = connections.iter().map(|it| it.circuit.constant(false)).collect();
        for ours in tier {
            let matches: Vec<_> =
                connections.iter().map(|it| it.formulas(0).matching(GoverningAcl::Ours(*ours))).collect();
            let decide = |((connection, matches), passed): ((&UnknownConnection, &Lit), &mut Lit)| {
                if ours.acl.action == Action::Pass {
                    *passed = connection.circuit.any([*passed, *matches]);
                }
                connection.circuit.all([*matches, !*passed])
            };
            let decides = connections.iter().zip(&matches).zip(&mut passed).map(decide).collect();
            let rule = ours.rule().map(|rule| (rule.policy.id(), rule.index));
            steps.push(AclFormulas { rule, tier: ours.acl.tier, action: ours.acl.action, matches, decides });
        }
    }
    connections.iter().for_each(UnknownConnection::keep_namespaces_consistent);
    steps
}

/// A few of the rivals that together take all of the traffic. `None` if some of it is taken by none.
fn cover<'a>(
    circuit: &Circuit,
    mut traffic: Lit,
    rivals: &[&'a AclFormulas],
    taken_by: impl Fn(&AclFormulas) -> Lit,
) -> Option<Vec<&'a AclFormulas>> {
    let (whole, mut takers) = (traffic, Vec::new());
    while circuit.allows(traffic) {
        let candidates: Vec<_> = rivals.iter().copied().filter(|step| circuit.holds(taken_by(step))).collect();
        if let Some(alone) = candidates.iter().find(|step| !circuit.allows(circuit.all([whole, !taken_by(step)]))) {
            return Some(vec![alone]);
        }
        let taker = *candidates.first()?;
        traffic = circuit.all([traffic, !taken_by(taker)]);
        takers.push(taker);
    }
    Some(takers)
}
