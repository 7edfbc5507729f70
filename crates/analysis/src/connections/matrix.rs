//! Who reaches whom.

use model::objects::{Direction, Family, Selector};

use super::connection::Connection;
use super::examples;
use super::fingerprint::Distinctions;
use super::isolation::IsolatedDirections;
use super::parties::{Class, Parties, PartyKind};
use super::pattern::PartyPattern;
use super::possible::Sketches;
use super::present::Present;
use super::reach::{Reach, candidate_pairs};
use super::rule_uses::RuleUses;
use super::summary::{SummaryLine, summarise};
use super::world::World;
use crate::{Answer, Diagnostic, Extent, Snapshot};

/// At one end of a summary's line. A matrix is there to name them, so it has room for more than a difference has.
const MOST_NAMES: usize = 24;

pub struct MatrixQuestion<'a> {
    /// One end must be in one of these, if any are given, and match the selector.
    pub namespaces: &'a [String],
    pub selector: Selector,
    /// For the source and for the destination. An empty list takes everything.
    pub patterns: [&'a [PartyPattern]; 2],
    pub enforces_staged: bool,
    /// Whether the answer is to be summarised, for which it needs more possible pods.
    pub is_summarised: bool,
}

pub struct Matrix {
    world: World,
    pub parties: Parties,
    /// For each class.
    roles: Vec<Role>,
}

/// What a question wants to know of a party.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Role {
    /// Whether it is in the namespaces and has the labels.
    is_shown: bool,
    is_source: bool,
    is_destination: bool,
    /// Whether it is listed even if it has no connection.
    is_asked_for: bool,
}

/// Works the connections out as they are read, since there can be billions.
pub struct Listing<'a> {
    pub parties: &'a Parties,
    matrix: &'a Matrix,
    reach: [Reach<'a>; 2],
}

impl MatrixQuestion<'_> {
    pub fn answer(&self, snapshot: &Snapshot) -> anyhow::Result<Answer<Matrix>> {
        let Present { world, mut notes, gaps } = Present::of(snapshot, self.namespaces, self.enforces_staged, &[])?;
        let mut possible =
            if snapshot.extent == Extent::Cluster { Sketches::new() } else { examples::for_what_is_absent(&world) };
        if self.is_summarised {
            examples::add_for_summary(&mut possible, &world);
        }
        let mut parties = Parties::new(&[&world], &possible, &Distinctions::default());
        let [sources, destinations] = self.patterns.map(|patterns| PartyPattern::choose(patterns, &parties, &world));
        let [has_sources, has_destinations] = self.patterns.map(|patterns| !patterns.is_empty());
        let roles = parties.list.iter().zip(sources?).zip(destinations?).map(|((party, is_source), is_destination)| {
            let is_shown = parties.is_in(party, &world, self.namespaces, &self.selector);
            let is_named = (has_sources && is_source) || (has_destinations && is_destination);
            let is_asked_for = is_named || (is_shown && !has_sources && !has_destinations);
            Role { is_shown, is_source, is_destination, is_asked_for }
        });
        let roles = parties.split_by(&roles.collect::<Vec<_>>());
        notes.extend(roles.iter().all(|role| !role.is_shown).then_some(Diagnostic::NothingToShow));
        Ok(snapshot.answer(Matrix { world, parties, roles }, notes, gaps))
    }
}

impl Matrix {
    pub fn listing(&self) -> Listing<'_> {
        // What holds for every pod is listed once, and not again for each example from a namespace that we lack.
        self.listing_with(|class| {
            class.kind == PartyKind::Possible && self.world.cluster().namespace(&class.namespace).is_none()
        })
    }

    fn listing_with(&self, singles_out: impl Fn(&Class) -> bool + Copy) -> Listing<'_> {
        let reach = Family::BOTH.map(|family| Reach::new(&self.world, 0, &self.parties, family, singles_out));
        Listing { parties: &self.parties, matrix: self, reach }
    }

    /// For each class.
    pub fn isolation(&self) -> Vec<Option<IsolatedDirections>> {
        IsolatedDirections::of_classes(&self.world, &self.parties)
    }

    pub fn summary(&self) -> Vec<SummaryLine> {
        // "Everything" must be true of the possible pods too, so the summary gets even the connections that are not listed.
        let (listed, whole) = (self.listing(), self.listing_with(|_| false));
        let connections = (0..self.parties.class_count()).flat_map(|class| {
            let wanted = listed.listed_pairs(class, Direction::Egress);
            let connections = whole.between(whole.pairs(class, Direction::Egress));
            connections.map(move |it| {
                let is_wanted = wanted.binary_search(&(it.from, it.to)).is_ok();
                (it, is_wanted)
            })
        });
        summarise(connections, &vec![true; self.parties.class_count()], &self.parties, MOST_NAMES)
    }

    pub fn rule_uses(&self) -> RuleUses {
        let (whole, count) = (self.listing_with(|_| false), self.parties.class_count());
        RuleUses::of(&whole.reach, count, (0..count).flat_map(|it| whole.between(whole.pairs(it, Direction::Egress))))
    }

    /// Whether the question names the party at this index.
    pub fn asks_for(&self, party: usize) -> bool {
        self.roles[self.parties.list[party].class].is_asked_for
    }
}

impl Listing<'_> {
    /// Between parties, in their order.
    pub fn connections(&self) -> impl Iterator<Item = Connection> {
        let mut last = None;
        self.parties.list.iter().enumerate().flat_map(move |(from, party)| {
            last.take_if(|(class, _)| *class != party.class);
            let (_, row) = last.get_or_insert_with(|| {
                (party.class, self.between(self.listed_pairs(party.class, Direction::Egress)).collect::<Vec<_>>())
            });
            self.parties.expand(from, row)
        })
    }

    /// The indexes of the parties that are asked for or have a connection. A node or
    /// host that nobody reaches is listed too, or it would seem part of the network around it.
    pub fn listed_parties(&self) -> Vec<usize> {
        let mut has_connection = vec![false; self.parties.class_count()];
        for class in 0..self.parties.class_count() {
            let mut pairs = self.listed_pairs(class, Direction::Egress);
            pairs.retain(|&(from, to)| !(has_connection[from] && has_connection[to]));
            self.between(pairs).for_each(|it| [has_connection[it.from], has_connection[it.to]] = [true; 2]);
        }
        let parties = self.parties.list.iter().enumerate().filter(|(index, party)| {
            self.matrix.asks_for(*index)
                || matches!(party.kind, PartyKind::Nodes | PartyKind::Hosts | PartyKind::Domain)
                || has_connection[party.class]
        });
        parties.map(|(index, _)| index).collect()
    }

    /// Those that the question is about, that have this class at one end, and that may have a connection. They are sorted.
    fn pairs(&self, class: usize, direction: Direction) -> Vec<(usize, usize)> {
        let (roles, classes) = (&self.matrix.roles, &self.parties.classes);
        let mut pairs =
            candidate_pairs(&self.reach, class, direction, |it| roles[class].is_shown || roles[it].is_shown);
        pairs.retain(|&(from, to)| {
            roles[from].is_source && roles[to].is_destination && classes[from].may_call(&classes[to])
        });
        pairs
    }

    /// Where no policy governs either end, a possible pod would only repeat what any outside address can do.
    fn listed_pairs(&self, class: usize, direction: Direction) -> Vec<(usize, usize)> {
        let is_known = |class: usize| self.parties.classes[class].kind != PartyKind::Possible;
        let is_governed = |class, direction| self.reach.iter().any(|reach| !reach.acls(class, direction).is_empty());
        let mut pairs = self.pairs(class, direction);
        pairs.retain(|&(from, to)| {
            (is_known(from) && is_known(to))
                || is_governed(from, Direction::Egress)
                || is_governed(to, Direction::Ingress)
        });
        pairs
    }

    fn between(&self, pairs: Vec<(usize, usize)>) -> impl Iterator<Item = Connection> {
        pairs.into_iter().flat_map(|(from, to)| {
            Connection::of_families(from, to, self.reach.each_ref().map(|reach| reach.between(from, to)))
        })
    }
}
