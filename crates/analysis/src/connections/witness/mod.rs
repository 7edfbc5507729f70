//! Decides questions exactly, for any pods that could exist.
//!
//! The two ends of a connection and its port are unknowns. The evaluator turns a world's ACLs into a formula over them,
//! and a SAT solver finds values that answer the question, or proves that there are none.

mod circuit;
mod connection;
mod end;
mod gain;
mod idle_rules;
mod unknowns;
mod violation;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use end::{PossibleAddress, SearchSpace};
pub use idle_rules::{IdleRule, RuleId};
use model::objects::{CLUSTER_NETWORK_PREFIX, Family, Kind, Labels, Name, Network, Networks, Object, is_private};

use super::end::End;
use super::parties::{Class, Parties, PartyKind};
use super::possible::{known_labels, labels_in, usual_addresses};
use super::subnets::{knows_subnets_of, subnet_at};
use super::world::World;

pub struct Search<'a> {
    /// Before and after a change. A question about one world has it twice.
    worlds: [&'a World; 2],
    parties: &'a Parties,
    /// Those whose labels we know, with the labels in each world.
    namespaces: BTreeMap<Name, [Labels; 2]>,
    /// Each address space, with the namespaces that can have pods in it.
    spaces: BTreeMap<Network, Vec<Name>>,
}

impl<'a> Search<'a> {
    pub fn new(worlds: [&'a World; 2], parties: &'a Parties) -> Self {
        let names = worlds.iter().flat_map(|world| world.cluster().of_kind(Kind::Namespace)).map(|(id, _)| &id.name);
        let (mut namespaces, mut spaces) = (BTreeMap::new(), BTreeMap::from([(Network::DEFAULT, Vec::new())]));
        for name in names.collect::<BTreeSet<_>>() {
            spaces.entry(worlds[1].address_space_of(name)).or_default().push(name.clone());
            if let Some(known) = known_labels(&worlds, name) {
                namespaces.insert(name.clone(), worlds.map(|world| labels_in(world, name).unwrap_or(&known).clone()));
            }
        }
        let mut search = Self { worlds, parties, namespaces, spaces };
        // Any namespace can have pods in any VPC.
        let everyone = &search.spaces[&Network::DEFAULT];
        let vpcs: Vec<_> = search.vpcs().map(|vpc| (vpc.clone(), everyone.clone())).collect();
        search.spaces.extend(vpcs);
        search
    }

    /// Tries each family, and each pair of address spaces that the world at this position connects.
    /// `attempt` gets the choices of the source and of the destination.
    fn try_everywhere<T>(&self, position: usize, attempt: impl Fn([&SearchSpace; 2]) -> Option<T>) -> Option<T> {
        let routing = self.worlds[position].index.routing();
        usual_addresses(&self.worlds).into_iter().find_map(|usual| {
            let spaces = self.spaces.iter();
            let choices: Vec<_> = spaces.map(|(it, names)| self.search_space(it, (usual, position), names)).collect();
            let linked = || choices.iter().filter(|it| routing.linked().contains(&it.space));
            let across =
                linked().flat_map(|from| linked().filter(|to| to.space != from.space).map(move |to| [from, to]));
            let is_routed = |[from, to]: &[&SearchSpace; 2]| {
                to.addresses.iter().any(|it| routing.reaches(&from.space, &to.space, it.address))
            };
            choices.iter().map(|it| [it, it]).chain(across.filter(is_routed)).find_map(&attempt)
        })
    }

    /// Whether a namespace that we do not know could be on this user-defined network. A change is judged as if not.
    fn may_be_joined(&self, space: &Network) -> bool {
        let mut networks = self.worlds[0].cluster().of_kind(Kind::ClusterUserDefinedNetwork);
        let lists_its_namespaces = |(_, object): (_, &Object)| matches!(object, Object::UserDefinedNetwork(it) if it.network == *space && !it.selects_by_label());
        std::ptr::eq(self.worlds[0], self.worlds[1])
            && space.name().is_some_and(|name| name.starts_with(CLUSTER_NETWORK_PREFIX))
            && !networks.any(lists_its_namespaces)
    }

    /// Those that have a router or a pod in either world.
    fn vpcs(&self) -> impl Iterator<Item = &Network> {
        let routed = self.worlds.iter().flat_map(|world| world.index.routing().routers()).map(|router| &router.space);
        let of_pods =
            self.parties.classes.iter().filter(|class| class.kind == PartyKind::Pods).filter_map(Class::address_space);
        routed.chain(of_pods).filter(|_| self.worlds[1].has_vpcs())
    }

    fn search_space<'s>(
        &'s self,
        space: &Network,
        (usual, position): (IpAddr, usize),
        namespaces_in_space: &'s [Name],
    ) -> SearchSpace<'s> {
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
            is_for_pods: subnet_at(self.worlds[position].cluster(), space, address).is_some()
                || !(knows_subnets
                    || is_in_subnet(address)
                    || (address != usual && self.parties.criteria.asked_cidrs.contains(&cidr))),
            is_in_pod_range: address == usual || is_in_subnet(address),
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
            takes_any_namespace: !space.is_separate() || self.worlds[1].has_vpcs() || self.may_be_joined(space),
            namespaces: &self.namespaces,
            namespaces_in_space,
        }
    }
}
