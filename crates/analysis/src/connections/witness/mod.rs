//! Decides exactly whether one world allows a connection that another does not, between any pods that could exist.
//!
//! The two ends and the port are unknowns. The evaluator turns each world's ACLs into a formula over them, and a SAT
//! solver finds values for which the formulas differ, or proves that there are none.

mod circuit;
mod end;
mod unknowns;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use circuit::{Circuit, Lit};
use end::{SearchSpace, UnknownEnd};
use engine::compile::{Expr, Feed, Side, Sink};
use model::objects::{Direction, Family, Kind, Labels, Name, Network, Networks, is_private};
use unknowns::UnknownPort;

use super::changes::Changes;
use super::end::End;
use super::evaluate::Judge;
use super::parties::{Class, Parties, PartyKind};
use super::possible::{Sketch, Sketches, known_labels, labels_in, usual_addresses};
use super::world::{GoverningAcl, World};

pub struct Search<'a> {
    /// Before and after.
    pub worlds: [&'a World; 2],
    pub parties: &'a Parties,
    pub changes: &'a Changes,
    /// A connection counts if it has a pod of one of these at an end. Empty means all.
    pub shown: Vec<Name>,
}

impl Search<'_> {
    /// The possible pods at the ends of a connection that only the world at position `gainer` allows, if there is one.
    pub fn find(&self, gainer: usize) -> Option<Sketches> {
        let worlds = &self.worlds;
        let names = worlds.iter().flat_map(|world| world.cluster().of_kind(Kind::Namespace)).map(|(id, _)| &id.name);
        let (mut namespaces, mut spaces) = (BTreeMap::new(), BTreeMap::from([(Network::DEFAULT, Vec::new())]));
        for name in names.collect::<BTreeSet<_>>() {
            spaces.entry(worlds[1].address_space_of(name)).or_default().push(name.clone());
            if let Some(known) = known_labels(worlds, name) {
                namespaces.insert(name.clone(), worlds.map(|world| labels_in(world, name).unwrap_or(&known).clone()));
            }
        }
        // Any namespace can have pods in any VPC.
        let everyone = spaces[&Network::DEFAULT].clone();
        spaces.extend(self.vpcs_to_search().map(|vpc| (vpc.clone(), everyone.clone())));
        // Unless a peer has changed, a verdict can change only where policies have.
        let is_gaining_peer = |class: &Class| class.has_changed() && class.fingerprints[gainer].is_some();
        let peers_are_same =
            !self.parties.classes.iter().any(is_gaining_peer) && namespaces.values().all(|[a, b]| a == b);
        let changed = self.changes.namespaces.as_ref().filter(|_| peers_are_same);

        let places =
            spaces.iter().flat_map(|space| usual_addresses(worlds).into_iter().map(move |usual| (space, usual)));
        places.into_iter().find_map(|((space, in_space), usual)| {
            let choices = self.search_space(space, usual, &namespaces, in_space);
            if let Some(changed) = changed {
                let changed: Vec<_> = in_space.iter().filter(|name| changed.contains(*name)).cloned().collect();
                if changed.is_empty() || self.solve(&choices, gainer, Some(&changed)).is_none() {
                    return None;
                }
            }
            self.solve(&choices, gainer, None)
        })
    }

    /// A policy means the same in each VPC, so the default one stands for the others. Those are searched as well only
    /// if a pod of theirs has changed, or has an address that a possible pod is not otherwise given.
    fn vpcs_to_search(&self) -> impl Iterator<Item = &Network> {
        let has_public_address = |class: &Class| class.ends(self.worlds[1]).iter().any(|end| !is_private(end.address));
        let classes =
            self.parties.classes.iter().filter(|class| class.kind == PartyKind::Pods && self.worlds[1].has_vpcs());
        classes.filter_map(move |class| {
            class
                .address_space()
                .filter(|space| space.is_separate() && (class.has_changed() || has_public_address(class)))
        })
    }

    fn search_space<'a>(
        &'a self,
        space: &Network,
        usual: IpAddr,
        namespaces: &'a BTreeMap<Name, [Labels; 2]>,
        namespaces_in_space: &'a [Name],
    ) -> SearchSpace<'a> {
        let (family, mut classes, mut addresses) = (Family::of(usual), Vec::new(), BTreeMap::new());
        for class in self.parties.classes.iter().filter(|class| class.address_space().is_none_or(|it| it == space)) {
            let prints = class.fingerprints.iter().flatten().flat_map(|fingerprint| &fingerprint.addresses);
            let Some(print) = prints.into_iter().find(|print| print.family == family) else { continue };
            let cidr = print.cidr.unwrap_or(family.every_address());
            let is_known = !class.kind.is_pod() || (class.kind == PartyKind::Pods && class.has_changed());
            if !is_known && addresses.contains_key(&cidr) {
                continue;
            }
            let ends = self.worlds.map(|world| class.end(world, family));
            let could_be_a_pod =
                |end: &&End| class.kind.is_pod() || (class.kind == PartyKind::Network && is_private(end.address));
            addresses.extend(ends.iter().flatten().find(could_be_a_pod).map(|end| (cidr, end.address)));
            classes.extend(is_known.then_some((class, ends)));
        }
        let others = addresses.into_iter().map(|(cidr, address)| (address, cidr));
        let subjects = self.worlds.iter().flat_map(|world| world.policies()).map(|(_, policy)| &policy.subject);
        let attachments =
            subjects.filter_map(|it| if let Networks::Only(only) = &it.networks { Some(only.iter()) } else { None });
        let networks = attachments.flatten().map(|network| network.moved_to(space)).chain([space.clone()]);
        SearchSpace {
            space: space.clone(),
            family,
            classes,
            addresses: [(usual, usual.into())].into_iter().chain(others).collect(),
            networks: networks.collect(),
            takes_any_namespace: !space.is_separate() || self.worlds[1].has_vpcs(),
            namespaces,
            namespaces_in_space,
        }
    }

    /// With `only`, one end is a pod of those namespaces, and the policies of the others are taken to allow all.
    /// That problem is cheap, and if it has no solution, the full one has none either.
    fn solve(&self, choices: &SearchSpace, gainer: usize, only: Option<&[Name]>) -> Option<Sketches> {
        let circuit = &Circuit::new();
        let (ends, port) = (&[(); 2].map(|()| UnknownEnd::new(circuit, choices)), &UnknownPort::new(circuit));
        let is_judged = ends.each_ref().map(|end| end.is_pod_in(only.unwrap_or_default()));
        let allowed_in = |world: usize| {
            let verdict = |direction| {
                let namespaces = only.unwrap_or(choices.namespaces_in_space);
                let mut acls = self.worlds[world].acls_in(namespaces, &choices.space, direction);
                acls.retain(|acl| !acl.is_exemption());
                let allowed = Formulas { circuit, ends, port, family: choices.family, world }.allowed(&acls);
                circuit.any([allowed, !is_judged[Side::of_subject(direction) as usize]])
            };
            let exists = ends.iter().map(|end| !end.is_known_and(|_, versions| versions[world].is_none()));
            circuit.all(Direction::BOTH.map(verdict).into_iter().chain(exists))
        };
        let [source, destination] = ends;
        let gain = circuit.all([
            allowed_in(gainer),
            !allowed_in(1 - gainer),
            // The pairs of known classes have been judged already.
            circuit.any([source.is_possible, destination.is_possible]),
            !source.is_node,
            !source.is_known_and(|class, _| !class.is_source()),
            circuit.any([source.is_pod_in(&self.shown), destination.is_pod_in(&self.shown)]),
            circuit.any(is_judged),
        ]);
        source.namespace.agree_if_named_alike(&destination.namespace);
        circuit.require([gain]);
        if !circuit.allows(gain) {
            return None;
        }
        port.minimise();
        ends.iter().for_each(UnknownEnd::minimise);
        let (names, port) = port.solution();
        let source = source.solution().map(|sketch| (sketch, BTreeSet::new()));
        let destination = destination.solution().map(|sketch| (Sketch { port, ..sketch }, BTreeSet::from_iter(names)));
        Some(source.into_iter().chain(destination).collect())
    }
}

/// Judges unknown ends in one world.
struct Formulas<'a> {
    circuit: &'a Circuit,
    ends: &'a [UnknownEnd<'a>; 2],
    port: &'a UnknownPort<'a>,
    family: Family,
    world: usize,
}

impl Judge for Formulas<'_> {
    type Set = Lit;

    fn all(&self, sets: impl Iterator<Item = Lit>) -> Lit {
        self.circuit.all(sets)
    }

    fn any(&self, sets: impl Iterator<Item = Lit>) -> Lit {
        self.circuit.any(sets)
    }

    fn not(&self, set: Lit) -> Lit {
        !set
    }

    fn test(&self, test: &Expr<Feed>, acl: GoverningAcl) -> Lit {
        let is_among = |side: &Side, feed: &Feed| self.ends[*side as usize].is_among(feed, self.port, self.world);
        match test {
            Expr::InGroup(side) => {
                is_among(side, &Feed { selection: acl.subject().clone(), sink: Sink::Addresses(None) })
            }
            Expr::Among(side, feed) => is_among(side, feed),
            Expr::Nets(_, family, nets) if nets.iter().any(|net| net.prefix_len() == 0) => {
                self.circuit.constant(*family == self.family)
            }
            Expr::Nets(side, _, nets) => self.ends[*side as usize].is_within(nets, self.world),
            Expr::Ports(_, ports) => self.port.is_in(ports),
            test => self.circuit.constant(!matches!(test, Expr::Special(_))),
        }
    }
}
