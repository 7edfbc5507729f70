//! The connections that one world has and the other lacks. Only the classes that a change touches are looked at.

use std::collections::BTreeSet;

use model::objects::{Direction, Family, Name, PortSet};

use super::connection::Connection;
use super::on_two_cores;
use super::parties::{Class, Parties};
use super::reach::Reach;
use super::world::{End, Entry, World};

/// Connections between classes, sorted by their source.
#[derive(Default)]
pub struct ConnectionSet {
    pub(super) connections: Vec<Connection>,
    /// For each class, whether it counts in the world that has these connections.
    pub(super) counted: Vec<bool>,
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

    /// The indexes of the parties that are an end of one, with repeats.
    pub fn ends<'a>(&'a self, parties: &'a Parties) -> impl Iterator<Item = usize> + 'a {
        let real = self.connections.iter().filter(|connection| parties.count(connection) > 0);
        let classes: BTreeSet<_> = real.flat_map(|connection| [connection.from, connection.to]).collect();
        classes.into_iter().flat_map(|class| parties.classes[class].parties.iter().copied())
    }
}

pub struct Difference<'a> {
    classes: &'a [Class],
    /// Before and after, each by family.
    reach: [[Reach<'a>; 2]; 2],
    /// For each class and direction, whether a verdict there may have changed.
    touched: Vec<[bool; 2]>,
}

impl<'a> Difference<'a> {
    pub fn new(worlds: [&'a World; 2], parties: &'a Parties) -> Self {
        let classes = &parties.classes;
        let reach = on_two_cores(worlds, |world| Family::BOTH.map(|family| Reach::new(world, classes, family)));
        // A set that only one world has is named only by ACLs that have changed.
        let identity = |end: End<'a>| {
            let is_lasting = |set: &&Name| worlds.iter().all(|world| world.has_set(set));
            (end.address, end.sets.iter().chain(end.masked_sets).filter(is_lasting).collect::<Vec<_>>())
        };
        let effect = |(group, acl): &Entry<'a>| (&group.id.name, acl.tier, acl.action, &acl.when);
        let is_touched = |class: usize, direction| {
            reach[0].iter().zip(&reach[1]).any(|(old, new)| {
                old.ends[class].map(identity) != new.ends[class].map(identity)
                    || old.acls(class, direction).iter().map(effect).ne(new.acls(class, direction).iter().map(effect))
            })
        };
        let touched =
            (0..classes.len()).map(|class| Direction::BOTH.map(|direction| is_touched(class, direction))).collect();
        Self { classes, reach, touched }
    }

    /// The opened and the closed, between classes that count, and with an end that is shown.
    pub fn connections(
        &self,
        counts: impl Fn(&Class) -> bool,
        is_shown: impl Fn(&Class) -> bool,
    ) -> [ConnectionSet; 2] {
        let [mut closed, mut opened] = self.reach.each_ref().map(|reach| {
            let exists = |index: usize| reach.iter().any(|family| family.ends[index].is_some());
            let counted = self.classes.iter().enumerate().map(|(index, class)| counts(class) && exists(index));
            ConnectionSet { connections: Vec::new(), counted: counted.collect() }
        });
        for subject in (0..self.classes.len()).filter(|index| counts(&self.classes[*index])) {
            for (from, to) in Direction::BOTH.into_iter().flat_map(|direction| self.pairs_to_try(subject, direction)) {
                let ends = [&self.classes[from], &self.classes[to]];
                if !ends.into_iter().all(&counts) || !ends.into_iter().any(&is_shown) || !ends[0].may_call(ends[1]) {
                    continue;
                }
                let [old, new] =
                    self.reach.each_ref().map(|reach| reach.each_ref().map(|family| family.between(from, to)));
                if old != new {
                    opened.connections.extend(Connection::of_families(from, to, less(&new, &old)));
                    closed.connections.extend(Connection::of_families(from, to, less(&old, &new)));
                }
            }
        }
        let mut sets = [opened, closed];
        sets.iter_mut().for_each(|set| set.connections.sort_by_key(|connection| connection.from));
        sets
    }

    /// A pair that is touched at both ends is left to its source.
    fn pairs_to_try(&self, subject: usize, direction: Direction) -> impl Iterator<Item = (usize, usize)> {
        let mut peers = Vec::new();
        if self.touched[subject][direction as usize] {
            self.reach.iter().flatten().for_each(|reach| reach.add_candidates(subject, direction, &mut peers));
        }
        peers.retain(|peer| direction == Direction::Egress || !self.touched[*peer][Direction::Egress as usize]);
        peers.sort();
        peers.dedup();
        peers
            .into_iter()
            .map(move |peer| if direction == Direction::Egress { (subject, peer) } else { (peer, subject) })
    }
}

/// By family.
fn less(ports: &[Option<PortSet>; 2], others: &[Option<PortSet>; 2]) -> [Option<PortSet>; 2] {
    [0, 1]
        .map(|family| Some(ports[family].as_ref()?.difference(others[family].as_ref().unwrap_or(&PortSet::default()))))
}
