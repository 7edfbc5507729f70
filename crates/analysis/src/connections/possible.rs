//! Pods that the cluster could have. They are judged by its ACLs, but never join it, so no budget or warning counts them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use engine::index::{Endpoint, EndpointId};
use ipnet::IpNet;
use model::objects::{
    EndpointKind, Family, Id, L4Port, Labels, NAMESPACE_LABEL, Name, NamedPort, Network, Policy, PortRef, Protocol,
};

use super::end::{End, Holder};
use super::near_matches::{ANY_VALUE, LabelMap, fewest_labels};
use super::placeholders::ASSUMED_ADDRESSES;
use super::subnets::{Home, assumed_addresses, at_addresses, subnet_at};
use super::world::World;

/// The numbers that stand for port names are above this one.
pub const BELOW_NAMED_PORTS: u16 = 60_000;

/// A pod whose labels take more characters than this is named after the policy that is for it, if there is one.
const LONG_LABELS: usize = 40;

/// What a possible pod must be like.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sketch {
    /// Whether it is a node instead, which has only labels and an address.
    pub is_node: bool,
    /// The labels of its namespace. Without `NAMESPACE_LABEL`, that is any namespace that nothing names.
    pub namespace: LabelMap,
    pub labels: LabelMap,
    /// The number of all its named ports. With none, each has a number that stands for its name.
    pub port: Option<u16>,
    /// Its address and the CIDR that matters about it, unless the usual address will do.
    pub address: Option<(IpAddr, IpNet)>,
    /// Unless an address is given, the default stands for the network that its namespace's pods get.
    pub network: Network,
}

/// Each with the port names that it defines.
pub type Sketches = BTreeMap<Sketch, BTreeSet<PortRef>>;

#[derive(Clone, Debug)]
pub struct PossiblePod {
    pub endpoint: Endpoint,
    /// The same before a change, which may give it another network, address or route.
    earlier: Option<Endpoint>,
    /// They count in a world that does not know its namespace.
    namespace_labels: Labels,
    pub description: String,
    pub sketch: Sketch,
    /// Whether its address is in a Subnet only after a change, so that it has no connection to lose.
    pub is_new: bool,
}

impl PossiblePod {
    /// `ports` must be sorted. `worlds` has one, or those before and after a change.
    pub fn new(sketch: &Sketch, ports: Vec<NamedPort>, usual: &[IpAddr], worlds: &[&World]) -> Self {
        let namespace = sketch.namespace.get(NAMESPACE_LABEL).cloned().unwrap_or_default();
        let mut namespace_labels = sketch.namespace.clone();
        namespace_labels.entry(NAMESPACE_LABEL.into()).or_insert(ANY_VALUE);
        let namespace_labels = known_labels(worlds, &namespace).unwrap_or_else(|| namespace_labels.into());
        let kind = if sketch.is_node { EndpointKind::Node } else { EndpointKind::Pod };
        let endpoint_in = |world: &World| {
            let labels = labels_in(world, &namespace).unwrap_or(&namespace_labels);
            let (network, addresses) = sketch.place(&namespace, labels, usual, world);
            let id = EndpointId { network, ..EndpointId::new(kind, namespace.clone(), "") };
            let endpoint = Endpoint {
                named_ports: ports[..].into(),
                ..Endpoint::new(id, sketch.labels.clone().into(), &[], &addresses)
            };
            if sketch.is_node { endpoint } else { at_addresses(&endpoint, &addresses, world.index.routing()) }
        };
        let endpoint = endpoint_in(worlds[worlds.len() - 1]);
        let earlier = Some(endpoint_in(worlds[0])).filter(|earlier| *earlier != endpoint);
        let has_subnet = |world: &World| {
            sketch
                .address
                .is_some_and(|(it, _)| subnet_at(world.cluster(), sketch.network.address_space(), it).is_some())
        };
        let is_new = !has_subnet(worlds[0]) && has_subnet(worlds[worlds.len() - 1]);
        Self {
            endpoint,
            earlier,
            namespace_labels,
            is_new,
            description: sketch.describe(worlds),
            sketch: sketch.clone(),
        }
    }

    pub fn ends<'a>(&'a self, world: &'a World) -> impl Iterator<Item = End<'a>> {
        let endpoint = self.earlier.as_ref().filter(|_| world.is_before).unwrap_or(&self.endpoint);
        let namespace = labels_in(world, &endpoint.id.namespace).unwrap_or(&self.namespace_labels);
        endpoint.addresses().map(move |address| {
            let holder = Holder { endpoint, address, namespace };
            let pod = (endpoint.id.kind == EndpointKind::Pod).then_some(holder);
            let is_assumed = self.sketch.address.is_none_or(|(given, _)| given != address);
            End { is_assumed, pod, holders: vec![holder], ..End::outside(address) }
        })
    }
}

/// The pods, the simplest first, and the numbers that stand for port names on them.
pub fn possible_pods(sketches: &Sketches, worlds: &[&World]) -> (Vec<PossiblePod>, Vec<NamedPort>) {
    let names: BTreeSet<_> = sketches.values().flatten().collect();
    // No two numbers are neighbours, so each shows by itself in a list of ports.
    let numbers: BTreeMap<_, _> = names.into_iter().zip((1..u16::MAX - 1).rev().step_by(2)).collect();
    let define = |name: &PortRef, port: Option<u16>| {
        let (protocol, port) = (name.protocol.unwrap_or(Protocol::Tcp), port.or(numbers.get(name).copied())?);
        Some(NamedPort { name: name.name.clone(), l4_port: L4Port { protocol, port } })
    };
    let usual = usual_addresses(worlds);
    let mut sketches = Vec::from_iter(sketches);
    sketches.sort_by_key(|(sketch, _)| sketch.labels.len() + sketch.namespace.len());
    let pods = sketches.into_iter().map(|(sketch, names)| {
        let ports: BTreeSet<_> = names.iter().filter_map(|name| define(name, sketch.port)).collect();
        PossiblePod::new(sketch, Vec::from_iter(ports), &usual, worlds)
    });
    (pods.collect(), numbers.keys().filter_map(|name| define(name, None)).collect())
}

/// In each family that is in use, the address of some real pod or else the assumed one.
pub fn usual_addresses(worlds: &[&World]) -> Vec<IpAddr> {
    let families: BTreeSet<_> = worlds.iter().flat_map(|world| &world.families).copied().collect();
    let real = || worlds.iter().flat_map(|world| world.addresses_of_default_network());
    let usual = |family| real().find(|it| Family::of(*it) == family).unwrap_or(ASSUMED_ADDRESSES[family as usize]);
    families.into_iter().map(usual).collect()
}

/// `None` unless the world has read the namespace itself.
pub fn labels_in<'a>(world: &'a World, namespace: &Name) -> Option<&'a Labels> {
    world.cluster().namespace(namespace).filter(|it| !it.is_assumed).map(|it| &it.labels)
}

/// The labels for a world that lacks a namespace which another has. One that is removed keeps its own, and one that
/// is added had none.
pub fn known_labels(worlds: &[&World], namespace: &Name) -> Option<Labels> {
    let (position, labels) = worlds.iter().enumerate().find_map(|(at, it)| Some((at, labels_in(it, namespace)?)))?;
    Some(if position == 0 { labels.clone() } else { name_label(namespace).into() })
}

pub fn name_label(namespace: &Name) -> LabelMap {
    [(NAMESPACE_LABEL.into(), namespace.clone())].into()
}

impl Sketch {
    /// Its network and its addresses in a world.
    fn place(&self, namespace: &Name, labels: &Labels, usual: &[IpAddr], world: &World) -> (Network, Vec<IpAddr>) {
        let (cluster, space) = (world.cluster(), self.network.address_space());
        let home = Home::of_namespace(cluster, namespace, labels);
        let (space, subnet) = match self.address {
            _ if self.is_node => (space, None),
            Some((address, _)) => (space, subnet_at(cluster, space, address).map(|(_, subnet)| subnet)),
            None if !space.is_separate() || home.space == space => (home.space, home.subnet(cluster)),
            None => (space, cluster.subnets().map(|(_, it)| it).find(|it| it.address_space == *space)),
        };
        let is_on_primary = self.network == Network::DEFAULT && !world.has_vpcs();
        let network = if is_on_primary { world.address_space_of(namespace) } else { self.network.moved_to(space) };
        let own = |usual: IpAddr| {
            self.address.map(|it| it.0).filter(|it| Family::of(*it) == Family::of(usual)).unwrap_or(usual)
        };
        (network, subnet.map_or_else(|| usual.to_vec(), |it| assumed_addresses(it, &[])).into_iter().map(own).collect())
    }

    fn describe(&self, worlds: &[&World]) -> String {
        let with = |labels: &LabelMap| {
            let label = |(key, value): (&Name, &Name)| {
                if *value == ANY_VALUE { key.to_string() } else { format!("{key}={value}") }
            };
            let labels: Vec<_> = labels.iter().filter(|(key, _)| *key != NAMESPACE_LABEL).map(label).collect();
            if labels.is_empty() { String::new() } else { format!(" with {}", labels.join(",")) }
        };
        let name = self.namespace.get(NAMESPACE_LABEL);
        let other = if self.labels.is_empty() && name.is_some() && self.namespace.len() == 1 { " other" } else { "" };
        let port = self.port.map(|port| format!(" and its named port on {port}")).unwrap_or_default();
        let where_it_is = |(address, cidr): (IpAddr, IpNet)| {
            let subnet = worlds.iter().find_map(|it| subnet_at(it.cluster(), self.network.address_space(), address));
            match subnet.filter(|(_, subnet)| !self.is_node && subnet.nets.iter().any(|net| cidr.contains(net))) {
                Some((name, _)) => format!(" of Subnet {name}"),
                None if cidr.prefix_len() == 0 => String::new(),
                None => format!(" at an address in {cidr}"),
            }
        };
        let address = self.address.map(where_it_is).unwrap_or_default();
        if self.is_node {
            return format!("any node{}{address}", with(&self.labels));
        }
        let is_its_subject =
            |(_, policy): &(&Id, &Arc<Policy>)| fewest_labels(&policy.subject.labels) == [self.labels.clone()];
        let mut policies =
            name.into_iter().flat_map(|name| worlds.iter().flat_map(|it| it.cluster().policies_in(name)));
        let is_long = with(&self.labels).len() > LONG_LABELS && self.namespace.len() == 1;
        if is_long && let Some((policy, _)) = policies.find(is_its_subject) {
            return format!("any pod of policy {}{port}{address}", policy.path());
        }
        let namespace = name.map_or("any other namespace", Name::as_str);
        format!("any{other} pod{}{port}{address} in {namespace}{}", with(&self.labels), with(&self.namespace))
    }
}
