//! Judges an assertion on each pair of classes that it is about.

use std::collections::BTreeSet;

use model::objects::{Assertion, Direction, Family, Network, PeerSet, PortSet};

use super::counterexample::Counterexample;
use super::{NO_CONNECTION, Outcome, SIDES, named_families};
use crate::connections::connection::Connection;
use crate::connections::parties::Parties;
use crate::connections::reach::{Reach, candidate_pairs};
use crate::connections::world::{World, families_in_use};

pub struct ClassPairs<'a> {
    pub world: &'a World,
    pub parties: &'a Parties,
    in_use: BTreeSet<Family>,
    /// By family.
    reach: [Reach<'a>; 2],
}

impl<'a> ClassPairs<'a> {
    pub fn new(world: &'a World, parties: &'a Parties) -> Self {
        let reach = Family::BOTH.map(|family| Reach::new(world, 0, parties, family, |_| false));
        Self { world, parties, in_use: families_in_use(world.cluster()), reach }
    }

    /// Those of the cluster, and those that the assertion names. What other assertions name does not count.
    pub fn families(&self, assertion: &Assertion) -> BTreeSet<Family> {
        self.in_use.iter().copied().chain(named_families(assertion)).collect()
    }

    pub fn judge_denied(&self, assertion: &Assertion) -> Outcome {
        let families = self.families(assertion);
        let breach = self.reach.iter().filter(|reach| families.contains(&reach.family)).find_map(|reach| {
            let sides = assertion.sides.each_ref().map(|side| self.classes_in(side, reach));
            let (own, direction) =
                if sides[0].len() < sides[1].len() { (0, Direction::Egress) } else { (1, Direction::Ingress) };
            let peers: BTreeSet<_> = sides[1 - own].iter().copied().collect();
            sides[own].iter().find_map(|subject| {
                let mut pairs = candidate_pairs([reach], *subject, direction, |peer| peers.contains(&peer));
                pairs.sort_by_key(|&(from, to)| (from == to, [from, to].map(|it| self.parties.classes[it].parties[0])));
                pairs.into_iter().find_map(|(from, to)| {
                    let asserted = self.asserted(assertion, reach, from, to)?;
                    let ports = asserted.ports.intersection(&reach.between(from, to)?);
                    let is_open = !ports.is_empty() && self.parties.classes[from].may_call(&self.parties.classes[to]);
                    is_open.then_some(Connection { ports, ..asserted })
                })
            })
        });
        breach.map_or(Outcome::Holds, |connection| Outcome::Broken(Counterexample::of(self, &connection, true).into()))
    }

    /// A pod counts on its primary network only.
    pub fn judge_allowed(&self, assertion: &Assertion) -> Outcome {
        let families = self.families(assertion);
        let (mut has_class, mut has_pair) = ([false; 2], false);
        for reach in self.reach.iter().filter(|reach| families.contains(&reach.family)) {
            let [sources, destinations] = [0, 1].map(|side| {
                let mut classes = self.classes_in(&assertion.sides[side], reach);
                classes.retain(|class| !self.parties.classes[*class].network().is_some_and(Network::is_attachment));
                has_class[side] |= !classes.is_empty();
                classes
            });
            for (from, to) in sources.iter().flat_map(|from| destinations.iter().map(move |to| (*from, *to))) {
                let Some(asserted) = self.asserted(assertion, reach, from, to) else { continue };
                has_pair = true;
                if let Some(name) = assertion.named_ports.iter().find(|it| reach.named_port(to, it).is_empty()) {
                    let party = &self.parties.list[self.parties.classes[to].parties[0]];
                    return Outcome::Empty(format!("{} has no port named {name}", party.name));
                }
                let ports = asserted.ports.difference(&reach.between(from, to).unwrap_or_default());
                if !ports.is_empty() {
                    return Outcome::Broken(Counterexample::of(self, &Connection { ports, ..asserted }, false).into());
                }
            }
        }
        match has_class.iter().position(|has_one| !has_one) {
            Some(side) => Outcome::Empty(format!("its exceptions leave nothing of {}", SIDES[side])),
            None if has_pair => Outcome::Holds,
            None => Outcome::Empty(NO_CONNECTION.to_owned()),
        }
    }

    /// In the order of their parties, which has the known pods first.
    fn classes_in(&self, side: &PeerSet, reach: &Reach) -> Vec<usize> {
        let mut classes: Vec<_> =
            (0..self.parties.class_count()).filter(|it| reach.end(*it).is_some_and(|end| end.is_in(side))).collect();
        classes.sort_by_key(|class| self.parties.classes[*class].parties[0]);
        classes
    }

    /// The traffic that an assertion means between two classes. `None` if policy has no say on them.
    fn asserted(&self, assertion: &Assertion, reach: &Reach, from: usize, to: usize) -> Option<Connection> {
        let named: PortSet = assertion.named_ports.iter().map(|name| reach.named_port(to, name)).collect();
        let connection = Connection { from, to, family: Some(reach.family), ports: assertion.ports.union(&named) };
        let [source, destination] = [from, to].map(|class| &self.parties.classes[class]);
        let counts = source.is_source()
            && (source.kind.is_pod() || destination.kind.is_pod())
            && self.parties.count(&connection) > 0
            && !reach.has_vacant_end(from, to);
        counts.then_some(connection)
    }
}
