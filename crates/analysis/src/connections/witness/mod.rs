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
use end::{PossibleAddress, SearchSpace, UnknownEnd};
use engine::compile::{Expr, Feed, Side, Sink};
use model::acls::{Ends, MatchExpr};
use model::objects::{Direction, Family, Kind, Labels, Name, Network, Networks, is_private};
use unknowns::UnknownPort;

use super::changes::Changes;
use super::end::End;
use super::evaluate::Judge;
use super::governing::OurAcl;
use super::parties::{Class, Parties, PartyKind};
use super::possible::{Sketch, Sketches, known_labels, labels_in, usual_addresses};
use super::subnets::{knows_subnets_of, subnet_at};
use super::world::World;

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
        spaces.extend(self.vpcs().map(|vpc| (vpc.clone(), everyone.clone())));
        // Unless a peer has changed, a verdict can change only where policies have.
        let is_gaining_peer = |class: &Class| class.has_changed() && class.fingerprints[gainer].is_some();
        let peers_are_same =
            !self.parties.classes.iter().any(is_gaining_peer) && namespaces.values().all(|[a, b]| a == b);
        let changed = self.changes.namespaces.as_ref().filter(|_| peers_are_same);

        usual_addresses(worlds).into_iter().find_map(|usual| {
            let choices: Vec<_> = spaces
                .iter()
                .map(|(space, in_space)| self.search_space(space, (usual, gainer), &namespaces, in_space))
                .collect();
            let linked = || choices.iter().filter(|it| worlds[gainer].index.routing().linked().contains(&it.space));
            let across =
                linked().flat_map(|from| linked().filter(|to| to.space != from.space).map(move |to| [from, to]));
            let is_routed = |[from, to]: &[&SearchSpace; 2]| {
                to.addresses.iter().any(|it| worlds[gainer].index.routing().reaches(&from.space, &to.space, it.address))
            };
            choices.iter().map(|it| [it, it]).chain(across.filter(is_routed)).find_map(|choices| {
                if let Some(changed) = changed {
                    let in_space = choices[0].namespaces_in_space.iter();
                    let changed: Vec<_> = in_space.filter(|name| changed.contains(*name)).cloned().collect();
                    if changed.is_empty() || self.solve(choices, gainer, Some(&changed)).is_none() {
                        return None;
                    }
                }
                self.solve(choices, gainer, None)
            })
        })
    }

    /// Those that have a router or a pod in either world.
    fn vpcs(&self) -> impl Iterator<Item = &Network> {
        let routed = self.worlds.iter().flat_map(|world| world.index.routing().routers()).map(|router| &router.space);
        let of_pods =
            self.parties.classes.iter().filter(|class| class.kind == PartyKind::Pods).filter_map(Class::address_space);
        routed.chain(of_pods).filter(|_| self.worlds[1].has_vpcs())
    }

    fn search_space<'a>(
        &'a self,
        space: &Network,
        (usual, gainer): (IpAddr, usize),
        namespaces: &'a BTreeMap<Name, [Labels; 2]>,
        namespaces_in_space: &'a [Name],
    ) -> SearchSpace<'a> {
        let (family, mut classes, mut addresses) = (Family::of(usual), Vec::new(), BTreeMap::new());
        let is_in_subnet =
            |address| self.worlds.iter().any(|world| subnet_at(world.cluster(), space, address).is_some());
        for class in self.parties.classes.iter().filter(|class| class.address_space().is_none_or(|it| it == space)) {
            let prints = class.fingerprints.iter().flatten().flat_map(|fingerprint| &fingerprint.addresses);
            let Some(print) = prints.into_iter().find(|print| print.family == family) else { continue };
            let cidr = print.cidr.unwrap_or(family.every_address());
            let is_known = !class.kind.is_pod() || (class.kind == PartyKind::Pods && class.has_changed());
            if !is_known && addresses.contains_key(&cidr) {
                continue;
            }
            let ends = self.worlds.map(|world| class.end(world, family));
            let could_be_a_pod = |end: &&End| {
                class.kind.is_pod()
                    || (class.kind == PartyKind::Network && (is_private(end.address) || is_in_subnet(end.address)))
            };
            addresses.extend(ends.iter().flatten().find(could_be_a_pod).map(|end| (cidr, end.address)));
            let is_vacant = |end: &End| {
                end.holders.is_empty() && self.worlds.iter().any(|it| it.is_for_pods_only(space, end.address))
            };
            let is_known = is_known && !ends.iter().flatten().any(is_vacant);
            classes.extend(is_known.then_some((class, ends)));
        }
        // A Subnet that no ACL names lies within a wider CIDR, whose own example may be outside it.
        let subnets = self.worlds.iter().flat_map(|world| world.cluster().subnets());
        let of_subnets = subnets.flat_map(|(_, it)| &it.nets).map(|net| (net.broadcast(), *net));
        let of_subnets = of_subnets.filter(|(address, _)| Family::of(*address) == family && is_in_subnet(*address));
        let others = addresses.into_iter().map(|(cidr, address)| (address, cidr));
        let first = (usual, self.parties.criteria.smallest_cidr(usual).unwrap_or(family.every_address()));
        let knows_subnets = self.worlds.iter().all(|world| knows_subnets_of(world.cluster(), space));
        let possible = |(address, cidr)| PossibleAddress {
            address,
            cidr,
            is_for_pods: subnet_at(self.worlds[gainer].cluster(), space, address).is_some()
                || !(knows_subnets || is_in_subnet(address)),
            is_for_nodes: !self.worlds.iter().any(|world| world.is_for_pods_only(space, address)),
        };
        let mut addresses: Vec<_> = [first].into_iter().chain(of_subnets).chain(others).map(possible).collect();
        addresses.sort_by_key(|it| !it.is_for_pods);
        let subjects = self.worlds.iter().flat_map(|world| world.policies()).map(|(_, policy)| &policy.subject);
        let attachments =
            subjects.filter_map(|it| if let Networks::Only(only) = &it.networks { Some(only.iter()) } else { None });
        let networks = attachments.flatten().map(|network| network.moved_to(space)).chain([space.clone()]);
        SearchSpace {
            space: space.clone(),
            family,
            classes,
            addresses,
            has_usual_address: self.worlds.iter().all(|world| world.cluster().subnets().next().is_none()),
            networks: networks.collect(),
            takes_any_namespace: !space.is_separate() || self.worlds[1].has_vpcs(),
            namespaces,
            namespaces_in_space,
        }
    }

    /// The choices are those of the source and of the destination.
    ///
    /// With `only`, one end is a pod of those namespaces, and the policies of the others are taken to allow all.
    /// That problem is cheap, and if it has no solution, the full one has none either.
    fn solve(&self, choices: [&SearchSpace; 2], gainer: usize, only: Option<&[Name]>) -> Option<Sketches> {
        let circuit = &Circuit::new();
        let (ends, port) = (&choices.map(|choices| UnknownEnd::new(circuit, choices)), &UnknownPort::new(circuit));
        let is_judged = ends.each_ref().map(|end| end.is_pod_in(only.unwrap_or_default()));
        let allowed_in = |world: usize| {
            let verdict = |direction| {
                let side = Side::of_subject(direction) as usize;
                let SearchSpace { space, family, namespaces_in_space, .. } = choices[side];
                let mut acls = self.worlds[world].acls_in(only.unwrap_or(namespaces_in_space), space, direction);
                acls.retain(|acl| !acl.is_exemption());
                let allowed = Formulas { circuit, ends, port, family: *family, world }.allowed(&acls);
                circuit.any([allowed, !is_judged[side]])
            };
            let is_reached = |side: usize| {
                let (routing, [home, viewer]) =
                    (self.worlds[world].index.routing(), [side, 1 - side].map(|it| &choices[it].space));
                if home == viewer {
                    return !ends[side].is_known_and(|_, versions| versions[world].is_none());
                }
                circuit.all([
                    ends[side].is_pod_in(&[]),
                    ends[side].has_address_that(world, |it| routing.reaches(viewer, home, it)),
                ])
            };
            circuit.all(Direction::BOTH.map(verdict).into_iter().chain([0, 1].map(is_reached)))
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

    fn test(&self, test: &Expr<Feed>, acl: OurAcl) -> Lit {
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

    fn test_foreign(&self, test: &MatchExpr<Ends>) -> Lit {
        match test {
            MatchExpr::Among(side, ends) => self.ends[*side as usize].is_among_foreign(ends, self.world),
            MatchExpr::Nets(side, nets) => self.ends[*side as usize].is_within(nets, self.world),
            MatchExpr::Traffic(ports) => self.port.is_in(ports),
            test => self.circuit.constant(*test == MatchExpr::Family(self.family)),
        }
    }
}
