//! Who reaches whom.

use engine::compile::Form;
use model::objects::{Direction, Family, Selector};

use super::caveats::{caveats, doubts_about_pod, unfollowed_routes};
use super::connection::Connection;
use super::names::stand_in_for_answers;
use super::parties::{Class, Parties, PartyKind};
use super::possible::Sketches;
use super::reach::{Reach, candidate_pairs};
use super::unknown_labels::asks_for_labels;
use super::world::World;
use super::{examples, is_listed};
use crate::{Answer, Diagnostic, Extent, Gap, Snapshot};

pub struct Matrix {
    world: World,
    pub parties: Parties,
    /// For each party, whether the connections with an end there are wanted.
    shown: Vec<bool>,
}

/// Works the connections out as they are read, since there can be billions.
pub struct Listing<'a> {
    pub parties: &'a Parties,
    reach: [Reach<'a>; 2],
    shown: &'a [bool],
    /// For each class, whether one of its parties is shown.
    shown_classes: Vec<bool>,
}

impl Matrix {
    /// Of the connections with an end that is in one of `namespaces`, if any are given, and has these labels.
    pub fn of(
        snapshot: &Snapshot,
        namespaces: &[String],
        selector: &Selector,
        enforces_staged: bool,
    ) -> anyhow::Result<Answer<Self>> {
        let mut cluster = snapshot.cluster.clone();
        let staged = snapshot.settle_staged(&mut cluster, enforces_staged)?;
        let mut notes = Diagnostic::of_unknown_namespaces(&cluster, namespaces);
        notes.extend(staged.note(enforces_staged, |id| is_listed(namespaces, &id.namespace)));
        notes.extend(stand_in_for_answers(std::slice::from_mut(&mut cluster), snapshot.names.wildcards));
        let world = World::with_cni_acls(&cluster, snapshot, Form::Plain, &[], Some(&|row| !row.is_ours));
        notes.extend(caveats(&world, |_| true));
        notes.extend(Diagnostic::of_problems(world.index.shortfalls()));

        let possible =
            if snapshot.extent == Extent::Cluster { Sketches::new() } else { examples::for_what_is_absent(&world) };
        let parties = Parties::new(&[&world], &possible);
        let shown: Vec<_> =
            parties.list.iter().map(|party| parties.is_in(party, &world, namespaces, selector)).collect();
        notes.extend((!shown.contains(&true)).then_some(Diagnostic::NothingToShow));
        let unread = snapshot.unread_namespaces();
        let is_in_doubt = !unread.is_empty() && world.policies().any(|(_, it)| it.selections().any(asks_for_labels));
        let mut gaps = Vec::from_iter(is_in_doubt.then_some(Gap::UnknownLabels(unread)));
        gaps.extend(world.doubts().into_iter().chain(unfollowed_routes(&cluster, |_| true)));
        gaps.extend(
            cluster.pods().flat_map(|(id, pod)| doubts_about_pod(&cluster, id, pod, snapshot.extent == Extent::Files)),
        );
        Ok(snapshot.answer(Self { world, parties, shown }, notes, gaps))
    }

    pub fn listing(&self) -> Listing<'_> {
        let Self { world, parties, shown } = self;
        // What holds for every pod is listed once, and not again for each example from a namespace that we lack.
        let is_example =
            |class: &Class| class.kind == PartyKind::Possible && world.cluster().namespace(&class.namespace).is_none();
        let reach = Family::BOTH.map(|family| Reach::new(world, 0, parties, family, is_example));
        let shown_classes =
            parties.classes.iter().map(|class| class.parties.iter().any(|party| shown[*party])).collect();
        Listing { parties, reach, shown, shown_classes }
    }
}

impl Listing<'_> {
    /// Between parties, in their order.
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
        let pairs = candidate_pairs(&self.reach, class, direction, |peer| with_all || self.shown_classes[peer]);
        pairs.into_iter().filter(|(from, to)| self.is_of_interest(*from, *to)).flat_map(|(from, to)| {
            Connection::of_families(from, to, self.reach.each_ref().map(|reach| reach.between(from, to)))
        })
    }

    /// Where no policy governs either end, a possible pod would only repeat what any outside address can do.
    fn is_of_interest(&self, from: usize, to: usize) -> bool {
        let [source, destination] = [from, to].map(|class| &self.parties.classes[class]);
        let is_governed = |class, direction| self.reach.iter().any(|reach| !reach.acls(class, direction).is_empty());
        let are_known = source.kind != PartyKind::Possible && destination.kind != PartyKind::Possible;
        source.may_call(destination)
            && (are_known || is_governed(from, Direction::Egress) || is_governed(to, Direction::Ingress))
    }
}
