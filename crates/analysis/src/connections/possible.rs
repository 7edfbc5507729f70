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
    /// The default stands for the primary network of its namespace.
    pub network: Network,
}

/// Each with the port names that it defines.
pub type Sketches = BTreeMap<Sketch, BTreeSet<PortRef>>;

#[derive(Clone, Debug)]
pub struct PossiblePod {
    pub endpoint: Endpoint,
    /// They count in a world that does not know its namespace.
    namespace_labels: Labels,
    pub description: String,
}

impl PossiblePod {
    /// `ports` must be sorted. `worlds` has the one before a change first.
    pub fn new(sketch: &Sketch, ports: Vec<NamedPort>, usual: &[IpAddr], worlds: &[&World]) -> Self {
        let namespace = sketch.namespace.get(NAMESPACE_LABEL).cloned().unwrap_or_default();
        let mut namespace_labels = sketch.namespace.clone();
        namespace_labels.entry(NAMESPACE_LABEL.into()).or_insert(ANY_VALUE);
        let own = |usual: &IpAddr| sketch.address.map(|it| it.0).filter(|it| Family::of(*it) == Family::of(*usual));
        let addresses: Vec<_> = usual.iter().map(|usual| own(usual).unwrap_or(*usual)).collect();
        let network = match worlds.last() {
            Some(world) if sketch.network == Network::DEFAULT => world.address_space_of(&namespace),
            _ => sketch.network.clone(),
        };
        let kind = if sketch.is_node { EndpointKind::Node } else { EndpointKind::Pod };
        let id = EndpointId { network, ..EndpointId::new(kind, namespace.clone(), "") };
        let endpoint = Endpoint::new(id, sketch.labels.clone().into(), &[], &addresses);
        Self {
            endpoint: Endpoint { named_ports: ports.into(), ..endpoint },
            namespace_labels: known_labels(worlds, &namespace).unwrap_or_else(|| namespace_labels.into()),
            description: sketch.describe(worlds),
        }
    }

    pub fn ends<'a>(&'a self, world: &'a World) -> impl Iterator<Item = End<'a>> {
        let namespace = labels_in(world, &self.endpoint.id.namespace).unwrap_or(&self.namespace_labels);
        self.endpoint.addresses().map(move |address| {
            let holder = Holder { endpoint: &self.endpoint, address, namespace };
            let pod = (self.endpoint.id.kind == EndpointKind::Pod).then_some(holder);
            End { is_assumed: true, pod, holders: vec![holder], ..End::outside(address) }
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
    let real = || worlds.iter().flat_map(|world| world.cluster().pods()).flat_map(|(_, pod)| &pod.addresses).copied();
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
        let address = self.address.map(|(_, cidr)| format!(" at an address in {cidr}")).unwrap_or_default();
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
