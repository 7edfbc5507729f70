//! A connection that the solver chooses, and the formulas for what the ACLs do with it.

use std::collections::BTreeSet;

use engine::compile::{Expr, Feed, Side, Sink};
use model::acls::{Ends, MatchExpr};
use model::objects::{Direction, Name};

use super::circuit::{Circuit, Lit};
use super::end::{SearchSpace, UnknownEnd};
use super::unknowns::UnknownPort;
use crate::connections::evaluate::Judge;
use crate::connections::governing::OurAcl;
use crate::connections::possible::{Sketch, Sketches};
use crate::connections::world::World;

/// Each pair has the source, then the destination.
pub struct UnknownConnection<'a> {
    pub circuit: &'a Circuit,
    choices: [&'a SearchSpace<'a>; 2],
    pub ends: [UnknownEnd<'a>; 2],
    pub port: UnknownPort<'a>,
}

/// The namespaces whose policies count at one end. `None` is all. Any other end is taken to allow everything, which
/// makes a problem cheaper and loses no solution.
pub type Judged<'a> = Option<&'a [Name]>;

impl<'a> UnknownConnection<'a> {
    pub fn new(circuit: &'a Circuit, choices: [&'a SearchSpace<'a>; 2]) -> Self {
        let ends = choices.map(|choices| UnknownEnd::new(circuit, choices));
        Self { circuit, choices, ends, port: UnknownPort::new(circuit) }
    }

    /// `position` is that of a world in the search.
    pub fn formulas(&self, position: usize) -> Formulas<'_> {
        Formulas { connection: self, world: position }
    }

    /// Whether this end is a pod whose policies count.
    pub fn is_judged(&self, side: usize, judged: Judged) -> Lit {
        match judged {
            Some([]) => self.circuit.constant(false),
            _ => self.ends[side].is_pod_in(judged.unwrap_or_default()),
        }
    }

    pub fn is_allowed(&self, world: &World, position: usize, judged: [Judged; 2]) -> Lit {
        let Self { circuit, choices, ends, .. } = self;
        let verdict = |direction| {
            let side = Side::of_subject(direction) as usize;
            let SearchSpace { space, namespaces_in_space, .. } = choices[side];
            if judged[side].is_some_and(<[Name]>::is_empty) {
                return circuit.constant(true);
            }
            let mut acls = world.acls_in(judged[side].unwrap_or(namespaces_in_space), space, direction);
            acls.retain(|acl| !acl.is_exemption());
            circuit.any([self.formulas(position).allowed(&acls), !self.is_judged(side, judged[side])])
        };
        let is_reached = |side: usize| {
            let (routing, [home, viewer]) = (world.index.routing(), [side, 1 - side].map(|it| &choices[it].space));
            if home == viewer {
                return !ends[side].is_known_and(|_, versions| versions[position].is_none());
            }
            let is_routed = ends[side].has_address_that(position, |it| routing.reaches(viewer, home, it));
            circuit.all([ends[side].is_pod(), is_routed])
        };
        circuit.all(Direction::BOTH.map(verdict).into_iter().chain([0, 1].map(is_reached)))
    }

    /// Call it once every formula is made.
    pub fn keep_namespaces_consistent(&self) {
        self.ends[0].namespace.agree_if_named_alike(&self.ends[1].namespace);
    }

    /// The possible pods at the ends of the most ordinary connection that meets the goal, if there is one.
    /// At least one end is such a pod, since the pairs of known classes are judged without a solver.
    pub fn solve(&self, goal: Lit) -> Option<Sketches> {
        let Self { circuit, ends: [source, destination], port, .. } = self;
        let goal = circuit.all([
            goal,
            circuit.any([source.is_possible, destination.is_possible]),
            !source.is_node,
            !source.is_known_and(|class, _| !class.is_source()),
        ]);
        self.keep_namespaces_consistent();
        circuit.require([goal]);
        if !circuit.allows(goal) {
            return None;
        }
        port.minimise();
        self.ends.iter().for_each(UnknownEnd::minimise);
        let (names, port) = port.solution();
        let source = source.solution().map(|sketch| (sketch, BTreeSet::new()));
        let destination = destination.solution().map(|sketch| (Sketch { port, ..sketch }, BTreeSet::from_iter(names)));
        Some(source.into_iter().chain(destination).collect())
    }
}

/// Judges the connection in one world.
pub struct Formulas<'a> {
    connection: &'a UnknownConnection<'a>,
    world: usize,
}

impl Judge for Formulas<'_> {
    type Set = Lit;

    fn all(&self, sets: impl Iterator<Item = Lit>) -> Lit {
        self.connection.circuit.all(sets)
    }

    fn any(&self, sets: impl Iterator<Item = Lit>) -> Lit {
        self.connection.circuit.any(sets)
    }

    fn not(&self, set: Lit) -> Lit {
        !set
    }

    fn test(&self, test: &Expr<Feed>, acl: OurAcl) -> Lit {
        let is_among = |side: &Side, feed: &Feed| {
            self.connection.ends[*side as usize].is_among(feed, &self.connection.port, self.world)
        };
        match test {
            Expr::InGroup(side) => {
                is_among(side, &Feed { selection: acl.subject().clone(), sink: Sink::Addresses(None) })
            }
            Expr::Among(side, feed) => is_among(side, feed),
            Expr::Nets(_, family, nets) if nets.iter().any(|net| net.prefix_len() == 0) => {
                self.connection.circuit.constant(*family == self.connection.choices[0].family)
            }
            Expr::Nets(side, _, nets) => self.connection.ends[*side as usize].is_within(nets, self.world),
            Expr::Ports(_, ports) => self.connection.port.is_in(ports),
            test => self.connection.circuit.constant(!matches!(test, Expr::Special(_))),
        }
    }

    fn test_foreign(&self, test: &MatchExpr<Ends>) -> Lit {
        match test {
            MatchExpr::Among(side, ends) => self.connection.ends[*side as usize].is_among_foreign(ends, self.world),
            MatchExpr::Nets(side, nets) => self.connection.ends[*side as usize].is_within(nets, self.world),
            MatchExpr::Traffic(ports) => self.connection.port.is_in(ports),
            test => self.connection.circuit.constant(*test == MatchExpr::Family(self.connection.choices[0].family)),
        }
    }
}
