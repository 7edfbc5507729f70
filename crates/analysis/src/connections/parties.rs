//! Groups pods into parties, as people name them, and parties into classes that policy cannot tell apart.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::net::IpAddr;

use engine::index::EndpointId;
use model::objects::{Block, EndpointKind, Family, Id, Kind, Name, NamedPort, Network, Selector};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::end::End;
use super::fingerprint::{Criteria, Distinctions, Fingerprint};
use super::is_listed;
use super::possible::{PossiblePod, Sketches, possible_pods, usual_addresses};
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PartyKind {
    Pods,
    /// Pods that we do not see, but that the cluster could have.
    Possible,
    /// Nodes that an egress rule names. They appear as destinations only.
    Nodes,
    /// Under ovn-kubernetes: host-network pods that a peer selects, and the nodes as its host-network namespace stands for them.
    /// Under either CNI: the nodes that an ingress rule names.
    Hosts,
    /// A domain name that a rule has. It appears as a destination only.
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
    /// `kind/name`, if it has all the pods of a workload.
    #[serde(skip)]
    pub(super) workload: Option<Name>,
    /// Whether it stands for several pods, which may talk to each other.
    #[serde(skip)]
    pub(super) replicated: bool,
    /// The index of its class.
    #[serde(skip)]
    pub class: usize,
}

impl PartyKind {
    /// Whether policies govern it.
    pub fn is_pod(self) -> bool {
        matches!(self, Self::Pods | Self::Possible)
    }
}

/// Parties of one namespace that every world treats alike.
#[derive(Clone)]
pub struct Class {
    pub kind: PartyKind,
    /// Empty outside the namespaces that we know.
    pub namespace: Name,
    /// By their index, in order.
    pub parties: Vec<usize>,
    /// One for each world. It is `None` in a world that lacks these parties.
    pub(super) fingerprints: Vec<Option<Fingerprint>>,
    sample: Sample,
}

#[derive(Clone)]
enum Sample {
    Endpoint(EndpointId),
    Possible(Box<PossiblePod>),
    Address(IpAddr),
}

impl Sample {
    /// One for each of its addresses, or none if the world lacks it.
    fn ends<'a>(&'a self, world: &'a World) -> Vec<End<'a>> {
        match self {
            Self::Address(address) => vec![End::outside(*address)],
            Self::Possible(pod) => pod.ends(world).collect(),
            Self::Endpoint(id) => {
                let Some(endpoint) = world.usable_endpoint(id) else { return Vec::new() };
                endpoint.addresses().map(|address| world.end(Some(endpoint), address)).collect()
            }
        }
    }

    fn id(&self) -> Option<&EndpointId> {
        match self {
            Self::Endpoint(id) => Some(id),
            Self::Possible(pod) => Some(&pod.endpoint.id),
            Self::Address(_) => None,
        }
    }
}

impl Class {
    fn new(kind: PartyKind, sample: Sample, worlds: &[&World], criteria: &Criteria) -> Self {
        let fingerprint = |ends: Vec<End>, world| (!ends.is_empty()).then(|| criteria.fingerprint(&ends, world));
        Self {
            kind,
            namespace: sample.id().map(|id| id.namespace.clone()).unwrap_or_default(),
            parties: Vec::new(),
            fingerprints: worlds.iter().map(|world| fingerprint(sample.ends(world), world)).collect(),
            sample,
        }
    }

    /// How one of its members looks in a world, once for each of its addresses.
    pub(super) fn ends<'a>(&'a self, world: &'a World) -> Vec<End<'a>> {
        self.sample.ends(world)
    }

    pub(super) fn end<'a>(&'a self, world: &'a World, family: Family) -> Option<End<'a>> {
        self.sample.ends(world).into_iter().find(|end| Family::of(end.address) == family)
    }

    /// What it was made from, if it is a possible pod or node.
    pub(super) fn possible(&self) -> Option<&PossiblePod> {
        if let Sample::Possible(pod) = &self.sample { Some(pod) } else { None }
    }

    /// `None` for a range of addresses.
    pub(super) fn network(&self) -> Option<&Network> {
        self.sample.id().map(|id| &id.network)
    }

    /// Whether the change between two worlds adds it, removes it, or makes other rules take it.
    pub(super) fn has_changed(&self) -> bool {
        self.fingerprints.first() != self.fingerprints.last()
    }

    /// Whether it is a possible pod that only the change makes possible.
    pub(super) fn is_new(&self) -> bool {
        self.possible().is_some_and(|pod| pod.is_new)
    }

    /// Whether the connections that it opens are listed.
    pub(super) fn is_source(&self) -> bool {
        !matches!(self.kind, PartyKind::Nodes | PartyKind::Domain)
    }

    /// What is not a pod is a party only if some policy names it.
    fn is_party(&self, worlds: &[&World]) -> bool {
        let mut addresses = self.fingerprints.iter().flatten().flat_map(|it| &it.addresses);
        let has_namespace = || worlds.iter().any(|world| world.cluster().namespace(&self.namespace).is_some());
        let names_senders = || {
            let mut selections = worlds.iter().flat_map(|it| it.policies()).flat_map(|(_, policy)| policy.selections());
            selections.any(|selection| selection.kind == EndpointKind::SendingNode)
        };
        addresses.any(|address| self.kind.is_pod() || !address.selections.is_empty())
            && (self.kind != PartyKind::Hosts || has_namespace() || (self.namespace.is_empty() && names_senders()))
    }

    /// Whether a connection to the other is one that we list, if policy allows it.
    pub(super) fn may_call(&self, other: &Self) -> bool {
        let spaces = self.address_space().zip(other.address_space());
        let addresses = || other.fingerprints.iter().flatten().flat_map(|it| &it.addresses);
        self.is_source()
            && spaces.is_none_or(|(ours, theirs)| ours == theirs || addresses().any(|it| it.exceptions.contains(ours)))
    }

    /// `None` for what lies outside the pod networks, and so can be reached from each.
    pub(super) fn address_space(&self) -> Option<&Network> {
        let id = self.sample.id()?;
        matches!(id.kind, EndpointKind::Pod | EndpointKind::Host).then(|| id.network.address_space())
    }
}

pub struct Parties {
    /// Sorted by kind and name.
    pub list: Vec<Party>,
    pub(super) classes: Vec<Class>,
    pub(super) criteria: Criteria,
    pub(super) possible_ports: Vec<NamedPort>,
}

/// The number of each class, by what its members have in common.
type ClassNumbers = FxHashMap<(Option<(EndpointKind, Network)>, Name, Vec<Option<Fingerprint>>), usize>;

impl Parties {
    pub(super) fn new(worlds: &[&World], possible: &Sketches, asked: &Distinctions) -> Self {
        let (possible, possible_ports) = possible_pods(possible, worlds);
        let mut parties =
            Self { list: Vec::new(), classes: Vec::new(), criteria: Criteria::of(worlds, asked), possible_ports };
        let endpoints = worlds.iter().flat_map(|world| world.index.endpoints().iter());
        let endpoints: BTreeMap<_, _> = endpoints.map(|endpoint| (&endpoint.id, endpoint)).collect();
        let mut numbers = ClassNumbers::default();
        let mut workloads = BTreeMap::<_, BTreeMap<usize, Vec<&EndpointId>>>::new();
        let classes = endpoints.into_par_iter().filter_map(|(id, endpoint)| {
            let class = Class::new(kind_of(id)?, Sample::Endpoint(id.clone()), worlds, &parties.criteria);
            class.is_party(worlds).then_some((id, endpoint, class))
        });
        for (id, endpoint, class) in classes.collect::<Vec<_>>() {
            let workload = endpoint.pod.as_ref().and_then(|pod| pod.workload.as_ref());
            // Pods that nothing owns count as one workload if their labels are the same. Each name has a label of its own.
            let goes_by_labels = (endpoint.pod.is_some() && workload.is_none()) || id.kind == EndpointKind::DomainName;
            let labels: Vec<_> = endpoint.labels.iter().filter(|_| goes_by_labels).collect();
            let parts = workloads.entry((id.kind, &id.network, &id.namespace, workload, labels)).or_default();
            parts.entry(parties.add_class(class, &mut numbers)).or_default().push(id);
        }
        for ((.., workload, _), parts) in workloads {
            parts.iter().for_each(|(class, members)| parties.add_known(*class, members, workload, parts.len() > 1));
        }
        for pod in possible {
            let name = pod.description.clone();
            let kind = if pod.endpoint.id.kind == EndpointKind::Node { PartyKind::Nodes } else { PartyKind::Possible };
            let class = Class::new(kind, Sample::Possible(pod.into()), worlds, &parties.criteria);
            let class = parties.add_class(class, &mut numbers);
            match parties.classes[class].parties.first() {
                // An earlier party is treated the same, and stands for this pod too.
                Some(party) => parties.list[*party].replicated = true,
                None => _ = parties.add_party(class, name, Vec::new(), true),
            }
        }
        parties.list.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        parties.add_networks(worlds);
        parties.list_members();
        parties
    }

    fn list_members(&mut self) {
        self.classes.iter_mut().for_each(|class| class.parties.clear());
        self.list.iter().enumerate().for_each(|(index, party)| self.classes[party.class].parties.push(index));
    }

    /// Divides each class whose parties differ in their key. Takes a key for each party, and gives one for each class.
    pub(super) fn split_by<K: Copy + Eq + Hash>(&mut self, keys: &[K]) -> Vec<K> {
        let mut of_classes: Vec<_> = self.classes.iter().map(|class| keys[class.parties[0]]).collect();
        let mut copies = FxHashMap::default();
        for (party, key) in self.list.iter_mut().zip(keys) {
            if *key != of_classes[party.class] {
                party.class = *copies.entry((party.class, *key)).or_insert_with(|| {
                    self.classes.push(self.classes[party.class].clone());
                    of_classes.push(*key);
                    self.classes.len() - 1
                });
            }
        }
        self.list_members();
        of_classes
    }

    pub fn class_count(&self) -> usize {
        self.classes.len()
    }

    /// Whether a party is pods of one of these namespaces, if any are given, and some match the selector.
    pub(super) fn is_in(&self, party: &Party, world: &World, namespaces: &[String], selector: &Selector) -> bool {
        let pod = |name: &Name| world.cluster().pod(&Id::new(Kind::Pod, party.namespace.clone(), name.clone()));
        let matches = match &self.classes[party.class].sample {
            Sample::Possible(pod) => !party.namespace.is_empty() && selector.matches(&pod.endpoint.labels),
            _ => party.kind.is_pod() && party.members.iter().filter_map(pod).any(|pod| selector.matches(&pod.labels)),
        };
        matches && is_listed(namespaces, &party.namespace)
    }

    /// Returns its number, or that of the class that is like it.
    fn add_class(&mut self, class: Class, numbers: &mut ClassNumbers) -> usize {
        let place = class.sample.id().map(|id| (id.kind, id.network.clone()));
        *numbers.entry((place, class.namespace.clone(), class.fingerprints.clone())).or_insert_with(|| {
            self.classes.push(class);
            self.classes.len() - 1
        })
    }

    fn add_party(&mut self, class: usize, name: String, members: Vec<Name>, replicated: bool) -> &mut Party {
        let Class { kind, namespace, parties, sample, .. } = &mut self.classes[class];
        let network = sample.id().and_then(|id| id.network.name()).map(str::to_owned);
        let name = network.iter().fold(name, |name, network| format!("{name} on {network}"));
        parties.push(self.list.len());
        let (kind, namespace) = (*kind, namespace.clone());
        self.list.push_mut(Party { name, kind, namespace, network, members, workload: None, replicated, class })
    }

    /// `is_split` says that the workload has other pods, in another class.
    fn add_known(&mut self, class: usize, members: &[&EndpointId], workload: Option<&Name>, is_split: bool) {
        let EndpointId { kind, namespace, name: first, .. } = members[0];
        let some = if members.len() == 1 { first.to_string() } else { format!("{first} (+{})", members.len() - 1) };
        let name = match (kind, workload) {
            (EndpointKind::DomainName, _) => first.to_string(),
            (EndpointKind::Node, _) => format!("node {some}"),
            (EndpointKind::SendingNode, _) => format!("node {some} (as a source)"),
            (EndpointKind::Host, _) => format!("{namespace}/node {some}"),
            (EndpointKind::HostNetworkPod, _) => format!("{namespace}/{some} (host network)"),
            (_, None) => format!("{namespace}/{some}"),
            (_, Some(workload)) if is_split => format!("{namespace}/{workload}: {some}"),
            (_, Some(workload)) => format!("{namespace}/{workload}"),
        };
        let replicated = members.len() > 1 || (workload.is_some() && !is_split);
        self.add_party(class, name, members.iter().map(|id| id.name.clone()).collect(), replicated).workload =
            workload.filter(|_| !is_split).cloned();
    }

    /// One for each region of addresses that no ACL cuts.
    fn add_networks(&mut self, worlds: &[&World]) {
        let families: Vec<_> = usual_addresses(worlds).into_iter().map(Family::of).collect();
        let mut cidrs = self.criteria.cidrs.clone();
        cidrs.extend(Family::BOTH.map(Family::every_address));
        for region in Block::regions(&cidrs).into_iter().filter(|it| families.contains(&Family::of(it.cidr.addr()))) {
            let (name, nets) = (region.describe(), region.nets().collect::<Vec<_>>());
            let Some(first) = nets.first() else { continue };
            self.classes.push(Class::new(PartyKind::Network, Sample::Address(first.addr()), worlds, &self.criteria));
            self.add_party(
                self.classes.len() - 1,
                name,
                nets.iter().map(|net| net.to_string().into()).collect(),
                false,
            );
        }
    }
}

/// `None` for what is never a party.
fn kind_of(id: &EndpointId) -> Option<PartyKind> {
    match id.kind {
        EndpointKind::Pod => Some(PartyKind::Pods),
        EndpointKind::Node => Some(PartyKind::Nodes),
        EndpointKind::DomainName => Some(PartyKind::Domain),
        EndpointKind::Host | EndpointKind::HostNetworkPod | EndpointKind::SendingNode => Some(PartyKind::Hosts),
        EndpointKind::Gateway | EndpointKind::NonPodPorts | EndpointKind::Vip | EndpointKind::Backends => None,
    }
}
