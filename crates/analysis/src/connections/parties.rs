//! Groups pods into parties, as people name them, and parties into classes that policy cannot tell apart.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use engine::index::{Endpoint, EndpointId};
use engine::northbound::rows::key;
use ipnet::IpNet;
use model::objects::{Block, EndpointKind, Family, Id, Kind, Name, NamedPort, Network, Selector};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::is_listed;
use super::possible::{PossiblePod, PossiblePods};
use super::world::{End, World};

/// The name of a pod that is only there for a warning's sake, and is no party.
pub const HIDDEN_POD: Name = Name::new_inline("(hidden)");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PartyKind {
    Pods,
    /// Pods that the files do not hold, but that the cluster could have.
    Possible,
    /// Nodes that a cluster policy names. They appear as destinations only.
    Nodes,
    /// Under ovn-kubernetes: host-network pods that a peer selects, and the nodes as its host-network namespace stands for them.
    Hosts,
    /// A domain name that a cluster policy has. It appears as a destination only.
    Domain,
    /// Addresses outside the cluster.
    Network,
}

#[derive(Debug, Serialize)]
pub struct Party {
    pub name: String,
    pub kind: PartyKind,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub namespace: Name,
    /// That of pods, unless it is the default network.
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<String>,
    /// Pods, nodes or CIDRs.
    pub members: Vec<Name>,
    /// Whether it stands for several pods, which may talk to each other.
    #[serde(skip)]
    pub(super) replicated: bool,
    /// The index of its class.
    #[serde(skip)]
    pub(super) class: usize,
}

impl Party {
    /// Whether it is pods of one of these namespaces, if any are given, and some match the selector.
    pub fn is_in(&self, world: &World, namespaces: &[String], selector: &Selector) -> bool {
        let pod = |name: &Name| world.cluster().pod(&Id::new(Kind::Pod, self.namespace.clone(), name.clone()));
        self.kind == PartyKind::Pods
            && is_listed(namespaces, &self.namespace)
            && self.members.iter().filter_map(pod).any(|pod| selector.matches(&pod.labels))
    }
}

/// Parties of one namespace that every world treats alike.
pub struct Class {
    pub kind: PartyKind,
    /// Empty outside the namespaces that we know.
    pub namespace: Name,
    /// By their index, in order.
    pub parties: Vec<usize>,
    /// Whether it is a possible pod that combines two selectors.
    pub is_combined: bool,
    sample: Sample,
}

enum Sample {
    Endpoint(EndpointId),
    Address(IpAddr),
}

impl Class {
    /// How one of its members looks in a world, if it exists there with an address of this family.
    pub(super) fn end<'a>(&self, world: &'a World, family: Family) -> Option<End<'a>> {
        match &self.sample {
            Sample::Address(address) => (Family::of(*address) == family).then_some(End {
                address: *address,
                assumed: false,
                groups: &[],
                sets: &[],
                masked_sets: &[],
            }),
            Sample::Endpoint(id) => {
                let endpoint = world.usable_endpoint(id)?;
                Some(world.end(Some(endpoint), endpoint.addresses().find(|address| Family::of(*address) == family)?))
            }
        }
    }

    /// Whether a connection to the other is one that we list, if policy allows it.
    pub(super) fn may_call(&self, other: &Self) -> bool {
        let spaces = self.address_space().zip(other.address_space());
        !matches!(self.kind, PartyKind::Nodes | PartyKind::Domain) && spaces.is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// `None` for what lies outside the pod networks, and so can be reached from each.
    fn address_space(&self) -> Option<&Network> {
        let Sample::Endpoint(id) = &self.sample else { return None };
        matches!(id.kind, EndpointKind::Pod | EndpointKind::Host).then(|| id.network.address_space())
    }
}

pub struct Parties {
    /// Sorted by kind and name.
    pub list: Vec<Party>,
    pub(super) classes: Vec<Class>,
    pub(super) possible_ports: Vec<NamedPort>,
}

/// All that the ACLs of one world can tell about an endpoint.
type Fingerprint<'a> = (Vec<&'a Name>, Vec<(Family, &'a [Name], Option<IpNet>)>);
/// What the members of a class have in common. A fingerprint is `None` in a world that lacks them.
type ClassKey<'a> = (EndpointKind, &'a Network, Name, Vec<Option<Fingerprint<'a>>>);

impl Parties {
    pub fn new(worlds: &[&World], possible: &PossiblePods) -> Self {
        let blocks = worlds.iter().flat_map(|world| world.blocks());
        let cidrs: BTreeSet<IpNet> =
            blocks.flat_map(|block| block.except.iter().chain([&block.cidr])).copied().collect();
        let endpoints = worlds.iter().flat_map(|world| world.index.endpoints().iter());
        let endpoints: BTreeMap<_, _> = endpoints.map(|endpoint| (&endpoint.id, endpoint)).collect();
        let pods = endpoints.values().filter(|endpoint| endpoint.pod.is_some());
        let families = pods.flat_map(|pod| pod.addresses()).map(Family::of).collect();

        let mut parties = Self { list: Vec::new(), classes: Vec::new(), possible_ports: possible.ports.clone() };
        let mut classes = FxHashMap::<ClassKey, usize>::default();
        let mut workloads = BTreeMap::<_, BTreeMap<usize, Vec<&EndpointId>>>::new();
        let (could_exist, exist): (Vec<_>, Vec<_>) =
            endpoints.into_iter().partition(|(id, _)| possible.pods.contains_key(&id.pod_id()));
        for (id, endpoint) in exist {
            let Some(key) = class_key(worlds, id, &cidrs) else { continue };
            let class = *classes.entry(key).or_insert_with(|| parties.add_class(kind_of(id), id, id.namespace.clone()));
            let workload = endpoint.pod.as_ref().and_then(|pod| pod.workload.as_ref());
            // Pods that nothing owns count as one workload if their labels are the same. Each name has a label of its own.
            let goes_by_labels = (endpoint.pod.is_some() && workload.is_none()) || id.kind == EndpointKind::DomainName;
            let labels: Vec<_> = endpoint.labels.iter().filter(|_| goes_by_labels).collect();
            let parts = workloads.entry((id.kind, &id.network, &id.namespace, workload, labels)).or_default();
            parts.entry(class).or_default().push(id);
        }
        for ((.., workload, _), parts) in workloads {
            parts.iter().for_each(|(class, members)| parties.add_known(*class, members, workload, parts.len() > 1));
        }
        for (id, _) in could_exist {
            let (Some(mut key), Some(pod)) = (class_key(worlds, id, &cidrs), possible.pods.get(&id.pod_id())) else {
                continue;
            };
            if pod.is_elsewhere {
                key.2 = Name::default();
            }
            match classes.get(&key) {
                // A party that we know is treated the same, and stands for this pod too.
                Some(class) => parties.list[parties.classes[*class].parties[0]].replicated |= !pod.is_combined,
                None => {
                    let class = parties.add_possible(id, key.2.clone(), pod);
                    classes.insert(key, class);
                }
            }
        }
        parties.list.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        parties.add_networks(cidrs, &families);
        parties.classes.iter_mut().for_each(|class| class.parties.clear());
        parties.list.iter().enumerate().for_each(|(index, party)| parties.classes[party.class].parties.push(index));
        parties
    }

    fn add_class(&mut self, kind: PartyKind, id: &EndpointId, namespace: Name) -> usize {
        self.classes.push(Class {
            kind,
            namespace,
            parties: Vec::new(),
            is_combined: false,
            sample: Sample::Endpoint(id.clone()),
        });
        self.classes.len() - 1
    }

    fn add_party(&mut self, class: usize, name: String, members: Vec<Name>, replicated: bool) {
        let Class { kind, namespace, parties, sample, .. } = &mut self.classes[class];
        let network = match sample {
            Sample::Endpoint(id) => id.network.name().map(str::to_owned),
            Sample::Address(_) => None,
        };
        let name = network.iter().fold(name, |name, network| format!("{name} on {network}"));
        parties.push(self.list.len());
        self.list.push(Party { name, kind: *kind, namespace: namespace.clone(), network, members, replicated, class });
    }

    /// `is_split` says that the workload has other pods, in another class.
    fn add_known(&mut self, class: usize, members: &[&EndpointId], workload: Option<&Name>, is_split: bool) {
        let EndpointId { kind, namespace, name: first, .. } = members[0];
        let some = if members.len() == 1 { first.to_string() } else { format!("{first} (+{})", members.len() - 1) };
        let name = match (kind, workload) {
            (EndpointKind::DomainName, _) => first.to_string(),
            (EndpointKind::Node, _) => format!("node {some}"),
            (EndpointKind::Host, _) => format!("{namespace}/node {some}"),
            (EndpointKind::HostNetworkPod, _) => format!("{namespace}/{some} (host network)"),
            (_, None) => format!("{namespace}/{some}"),
            (_, Some(workload)) if is_split => format!("{namespace}/{workload}: {some}"),
            (_, Some(workload)) => format!("{namespace}/{workload}"),
        };
        let replicated = members.len() > 1 || (workload.is_some() && !is_split);
        self.add_party(class, name, members.iter().map(|id| id.name.clone()).collect(), replicated);
    }

    fn add_possible(&mut self, id: &EndpointId, namespace: Name, pod: &PossiblePod) -> usize {
        let class = self.add_class(PartyKind::Possible, id, namespace);
        self.classes[class].is_combined = pod.is_combined;
        self.add_party(class, pod.description.clone(), Vec::new(), true);
        class
    }

    /// CIDRs nest or are disjoint, so each less those directly inside it is a region that no block cuts.
    fn add_networks(&mut self, mut cidrs: BTreeSet<IpNet>, families: &BTreeSet<Family>) {
        cidrs.extend(Family::BOTH.map(Family::every_address));
        let in_use = cidrs.iter().filter(|net| families.contains(&Family::of(net.addr())));
        let mut inside: BTreeMap<_, Vec<_>> = in_use.map(|net| (*net, Vec::new())).collect();
        for net in &cidrs {
            let parent = std::iter::successors(net.supernet(), IpNet::supernet).find(|parent| cidrs.contains(parent));
            if let Some(children) = parent.and_then(|parent| inside.get_mut(&parent)) {
                children.push(*net);
            }
        }
        for (cidr, except) in inside {
            let name = match &except.iter().map(IpNet::to_string).collect::<Vec<_>>()[..] {
                [] => cidr.to_string(),
                holes @ ([_] | [_, _] | [_, _, _]) => format!("{cidr} except {}", holes.join(", ")),
                holes => format!("{cidr} except {} other blocks", holes.len()),
            };
            let nets: Vec<_> = Block::new(cidr, except).nets().collect();
            let Some(first) = nets.first() else { continue };
            let sample = Sample::Address(first.addr());
            let (kind, namespace) = (PartyKind::Network, Name::default());
            self.classes.push(Class { kind, namespace, parties: Vec::new(), is_combined: false, sample });
            self.add_party(
                self.classes.len() - 1,
                name,
                nets.iter().map(|net| net.to_string().into()).collect(),
                false,
            );
        }
    }
}

fn kind_of(id: &EndpointId) -> PartyKind {
    match id.kind {
        EndpointKind::Node => PartyKind::Nodes,
        EndpointKind::DomainName => PartyKind::Domain,
        EndpointKind::Host | EndpointKind::HostNetworkPod => PartyKind::Hosts,
        _ => PartyKind::Pods,
    }
}

/// `None` if the endpoint is no party. What is not a pod is one only if some policy names it.
fn class_key<'a>(worlds: &[&'a World], id: &'a EndpointId, cidrs: &BTreeSet<IpNet>) -> Option<ClassKey<'a>> {
    let fingerprints: Vec<_> =
        worlds.iter().map(|world| Some(fingerprint(world, world.usable_endpoint(id)?, cidrs))).collect();
    let is_named = || fingerprints.iter().flatten().flat_map(|it| &it.1).any(|(_, sets, _)| !sets.is_empty());
    let is_party = match id.kind {
        EndpointKind::Pod => id.name != HIDDEN_POD && fingerprints.iter().any(Option::is_some),
        EndpointKind::HostNetworkPod | EndpointKind::Node | EndpointKind::DomainName => is_named(),
        EndpointKind::Host => {
            is_named() && worlds.iter().any(|world| world.cluster().namespace(&id.namespace).is_some())
        }
        _ => false,
    };
    is_party.then(|| (id.kind, &id.network, id.namespace.clone(), fingerprints))
}

fn fingerprint<'a>(world: &'a World, endpoint: &Endpoint, cidrs: &BTreeSet<IpNet>) -> Fingerprint<'a> {
    let ends: Vec<_> = endpoint.addresses().map(|address| world.end(Some(endpoint), address)).collect();
    let is_by_node = |name: &&Name| world.group(name).is_some_and(|group| group.external_ids.get(key::NODE).is_some());
    let groups = ends.first().into_iter().flat_map(|end| end.groups).filter(|name| !is_by_node(name)).collect();
    let innermost =
        |address| std::iter::successors(Some(IpNet::from(address)), IpNet::supernet).find(|net| cidrs.contains(net));
    (groups, ends.iter().map(|end| (Family::of(end.address), end.sets, innermost(end.address))).collect())
}
