//! The connections that one world has and the other lacks. Only the classes that a change touches are looked at.

use std::collections::BTreeSet;

use model::objects::{Direction, Family, PortSet};

use super::changes::Changes;
use super::connection::Connection;
use super::on_two_cores;
use super::parties::{Class, Parties};
use super::reach::{Reach, candidate_pairs};
use super::rule_uses::RuleUses;
use super::summary::{SummaryLine, summarise};
use super::world::World;

/// At one end of a summary's line. A reviewer wants the gist.
const MOST_NAMES: usize = 8;

/// Connections between classes, sorted by their source.
#[derive(Default)]
pub struct ConnectionSet {
    connections: Vec<Connection>,
    /// For each class, whether it counts in the world that has these connections.
    counted: Vec<bool>,
}

impl ConnectionSet {
    /// How many there are between parties.
    pub fn count(&self, parties: &Parties) -> usize {
        self.connections.iter().map(|connection| parties.count(connection)).sum()
    }

    /// Between parties, in their order.
    pub fn each_pair<'a>(&'a self, parties: &'a Parties) -> impl Iterator<Item = Connection> + 'a {
        parties.list.iter().enumerate().flat_map(|(from, party)| {
            let rest = &self.connections[self.connections.partition_point(|it| it.from < party.class)..];
            parties.expand(from, &rest[..rest.partition_point(|it| it.from == party.class)])
        })
    }

    pub fn summary(&self, parties: &Parties) -> Vec<SummaryLine> {
        summarise(
            self.connections.iter().map(|connection| (connection.clone(), true)),
            &self.counted,
            parties,
            MOST_NAMES,
        )
    }

    /// `position` is that of the world which has these connections.
    pub(super) fn rule_uses(&self, world: &World, position: usize, parties: &Parties) -> RuleUses {
        let reach = Family::BOTH.map(|family| Reach::new(world, position, parties, family, |_| false));
        RuleUses::of(&reach, parties.class_count(), self.connections.iter().cloned())
    }

    /// The indexes of the parties that are an end of one, with repeats.
    pub fn ends<'a>(&'a self, parties: &'a Parties) -> impl Iterator<Item = usize> + 'a {
        let real = self.connections.iter().filter(|connection| parties.count(connection) > 0);
        let classes: BTreeSet<_> = real.flat_map(|connection| [connection.from, connection.to]).collect();
        classes.into_iter().flat_map(|class| parties.classes[class].parties.iter().copied())
    }
}

/// The opened and the closed, with an end that is shown.
pub fn differences(
    worlds: [&World; 2],
    parties: &Parties,
    changes: &Changes,
    is_shown: impl Fn(&Class) -> bool,
) -> [ConnectionSet; 2] {
    let classes = &parties.classes;
    let reach =
        on_two_cores([0, 1], |at| Family::BOTH.map(|family| Reach::new(worlds[at], at, parties, family, |_| false)));
    let has_new_acls = |class, direction| {
        let mut families = reach[0].iter().zip(&reach[1]);
        families.any(|(old, new)| {
            let [old, new] = [old, new].map(|reach| reach.acls(class, direction));
            old.len() != new.len() || old.iter().zip(new).any(|(old, new)| !old.acts_like(*new))
        })
    };
    // Whether a verdict of the class may have changed, for each direction.
    let touched = classes.iter().enumerate().map(|(index, class)| {
        Direction::BOTH.map(|it| class.has_changed() || (changes.touch(&class.namespace) && has_new_acls(index, it)))
    });
    let touched: Vec<_> = touched.collect();

    let [mut closed, mut opened] = [0, 1].map(|at| ConnectionSet {
        connections: Vec::new(),
        counted: classes.iter().map(|class| class.fingerprints[at].is_some()).collect(),
    });
    let subjects = (0..classes.len()).flat_map(|class| Direction::BOTH.map(|direction| (class, direction)));
    for (subject, direction) in subjects.filter(|(class, direction)| touched[*class][*direction as usize]) {
        // A pair that is touched at both ends is left to its source.
        let is_ours = |peer: usize| direction == Direction::Egress || !touched[peer][Direction::Egress as usize];
        for (from, to) in candidate_pairs(reach.iter().flatten(), subject, direction, is_ours) {
            if !(is_shown(&classes[from]) || is_shown(&classes[to])) || !classes[from].may_call(&classes[to]) {
                continue;
            }
            let [old, new] = reach.each_ref().map(|reach| reach.each_ref().map(|family| family.between(from, to)));
            // A range that a Subnet takes over or gives up is no connection that opens or closes.
            if old != new && !reach.iter().flatten().any(|reach| reach.has_vacant_end(from, to)) {
                opened.connections.extend(Connection::of_families(from, to, less(&new, &old)));
                if !classes[from].is_new() && !classes[to].is_new() {
                    closed.connections.extend(Connection::of_families(from, to, less(&old, &new)));
                }
            }
        }
    }
    let mut sets = [opened, closed];
    sets.iter_mut().for_each(|set| set.connections.sort_by_key(|connection| connection.from));
    sets
}

/// By family.
fn less(ports: &[Option<PortSet>; 2], others: &[Option<PortSet>; 2]) -> [Option<PortSet>; 2] {
    [0, 1]
        .map(|family| Some(ports[family].as_ref()?.difference(others[family].as_ref().unwrap_or(&PortSet::default()))))
}
