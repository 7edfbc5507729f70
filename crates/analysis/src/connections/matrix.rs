//! Who reaches whom.

use model::objects::{Direction, Family};

use super::connection::Connection;
use super::parties::{Parties, PartyKind};
use super::reach::Reach;
use super::world::World;

pub struct Matrix<'a> {
    parties: &'a Parties,
    reach: [Reach<'a>; 2],
    /// For each party, whether the connections with an end there are wanted.
    shown: Vec<bool>,
    /// For each class, whether one of its parties is shown.
    shown_classes: Vec<bool>,
}

impl<'a> Matrix<'a> {
    pub fn new(world: &'a World, parties: &'a Parties, shown: Vec<bool>) -> Self {
        let reach = Family::BOTH.map(|family| Reach::new(world, 0, parties, family));
        let shown_classes =
            parties.classes.iter().map(|class| class.parties.iter().any(|party| shown[*party])).collect();
        Self { parties, reach, shown, shown_classes }
    }

    /// Between parties, in their order. They are worked out as they are read, since there can be billions.
    pub fn connections(&self) -> impl Iterator<Item = Connection> {
        let mut last = None;
        self.parties.list.iter().enumerate().flat_map(move |(from, party)| {
            let key = (party.class, self.shown[from]);
            last.take_if(|(known, _)| *known != key);
            let (_, row) = last.get_or_insert_with(|| {
                (key, self.of_class(party.class, Direction::Egress, self.shown[from]).collect::<Vec<_>>())
            });
            let connections = self.parties.expand(from, row).into_iter();
            connections.filter(|connection| self.shown[connection.from] || self.shown[connection.to])
        })
    }

    /// The indexes of the parties that are shown or have a connection with one that is. A node or
    /// host that nobody reaches is listed too, or it would seem part of the network around it.
    pub fn listed_parties(&self) -> Vec<usize> {
        let mut has_connection = vec![None; self.parties.classes.len()];
        let is_connected = |class| {
            Direction::BOTH.into_iter().any(|direction| self.of_class(class, direction, false).next().is_some())
        };
        let parties = self.parties.list.iter().enumerate().filter(|(index, party)| {
            self.shown[*index]
                || matches!(party.kind, PartyKind::Nodes | PartyKind::Hosts | PartyKind::Domain)
                || *has_connection[party.class].get_or_insert_with(|| is_connected(party.class))
        });
        parties.map(|(index, _)| index).collect()
    }

    /// A class's connections in one direction: with every class, or only with those that are shown.
    fn of_class(&self, class: usize, direction: Direction, with_all: bool) -> impl Iterator<Item = Connection> {
        let mut peers = Vec::new();
        self.reach.iter().for_each(|reach| reach.add_candidates(class, direction, &mut peers));
        peers.retain(|peer| with_all || self.shown_classes[*peer]);
        peers.sort();
        peers.dedup();
        let pairs = peers
            .into_iter()
            .map(move |peer| if direction == Direction::Egress { (class, peer) } else { (peer, class) });
        let classes = &self.parties.classes;
        pairs.filter(|(from, to)| classes[*from].may_call(&classes[*to])).flat_map(|(from, to)| {
            Connection::of_families(from, to, self.reach.each_ref().map(|reach| reach.between(from, to)))
        })
    }
}
