//! Groups everything that policy treats alike, so that a matrix never goes pod by pod.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::world::{End, World};
use crate::index::{Endpoint, EndpointId};
use crate::northbound::rows::key;
use crate::objects::{Block, EndpointKind, Family, Id, Kind, Name, Network, Selector};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PartyKind {
    Pods,
    /// Nodes that a cluster policy names. They appear as destinations only.
    Nodes,
    /// Under ovn-kubernetes: host-network pods that a peer selects, and the nodes as its host-network namespace stands for them.
    Hosts,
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
    #[serde(skip)]
    sample: Sample,
    /// Whether it stands for several pods, which may talk to each other.
    #[serde(skip)]
    pub(super) replicated: bool,
}

#[derive(Debug)]
enum Sample {
    Endpoint(EndpointId),
    Address(IpAddr),
}

impl Party {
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

    /// Whether no packet can pass between the two, whatever the policies say.
    pub(super) fn is_separated_from(&self, other: &Self) -> bool {
        self.address_space().zip(other.address_space()).is_some_and(|(ours, theirs)| ours != theirs)
    }

    /// `None` for what lies outside the pod networks, and so can be reached from each.
    fn address_space(&self) -> Option<&Network> {
        let Sample::Endpoint(id) = &self.sample else { return None };
        matches!(id.kind, EndpointKind::Pod | EndpointKind::Host).then(|| id.network.address_space())
    }

    /// Whether it is pods of one of these namespaces, if any are given, and some match the selector.
    pub fn is_in(&self, world: &World, namespaces: &[String], selector: &Selector) -> bool {
        let pod = |name: &Name| world.cluster().pod(&Id::new(Kind::Pod, self.namespace.clone(), name.clone()));
        self.kind == PartyKind::Pods
            && (namespaces.is_empty() || namespaces.iter().any(|namespace| self.namespace == namespace))
            && self.members.iter().filter_map(pod).any(|pod| selector.matches(&pod.labels))
    }
}

/// All that the ACLs of one world can tell about an endpoint.
type Fingerprint<'a> = (Vec<&'a Name>, Vec<(Family, &'a [Name], Option<IpNet>)>);

/// Parties that each of the worlds treats as one, sorted by name.
pub fn parties(worlds: &[&World]) -> Vec<Party> {
    let blocks = worlds.iter().flat_map(|world| world.blocks());
    let cidrs: BTreeSet<IpNet> = blocks.flat_map(|block| block.except.iter().chain([&block.cidr])).copied().collect();

    let mut endpoints = rustc_hash::FxHashMap::<&EndpointId, &Endpoint>::default();
    endpoints.extend(
        worlds.iter().flat_map(|world| world.index.endpoints().iter()).map(|endpoint| (&endpoint.id, endpoint)),
    );
    let mut classes = BTreeMap::<_, BTreeMap<Vec<Option<Fingerprint>>, BTreeSet<&Name>>>::new();
    let mut families = BTreeSet::new();
    let is_party = |id: &EndpointId| match id.kind {
        EndpointKind::Host => worlds.iter().any(|world| world.cluster().namespace(&id.namespace).is_some()),
        endpoint_kind => matches!(endpoint_kind, EndpointKind::Pod | EndpointKind::HostNetworkPod | EndpointKind::Node),
    };
    for (id, endpoint) in endpoints.into_iter().filter(|(id, _)| is_party(id)) {
        let fingerprints: Vec<_> =
            worlds.iter().map(|world| Some(fingerprint(world, world.usable_endpoint(id)?, &cidrs))).collect();
        if fingerprints.iter().all(Option::is_none) {
            continue;
        }
        let is_named =
            fingerprints.iter().flatten().flat_map(|fingerprint| &fingerprint.1).any(|(_, sets, _)| !sets.is_empty());
        let Some(pod) = &endpoint.pod else {
            if is_named {
                classes
                    .entry((id.kind, &id.network, &id.namespace, None, Vec::new()))
                    .or_default()
                    .entry(fingerprints)
                    .or_default()
                    .insert(&id.name);
            }
            continue;
        };
        families.extend(endpoint.addresses().map(Family::of));
        // Pods that nothing owns count as one workload if their labels are the same.
        let labels = endpoint.labels.iter().filter(|_| pod.workload.is_none()).collect();
        classes
            .entry((id.kind, &id.network, &id.namespace, pod.workload.as_ref(), labels))
            .or_default()
            .entry(fingerprints)
            .or_default()
            .insert(&id.name);
    }

    let mut parties = Vec::new();
    for ((endpoint_kind, network, namespace, workload, _), groups) in classes {
        let is_split = groups.len() > 1;
        for members in groups.into_values() {
            let members: Vec<Name> = members.into_iter().cloned().collect();
            let some = if members.len() == 1 {
                members[0].to_string()
            } else {
                format!("{} (+{})", members[0], members.len() - 1)
            };
            let (kind, name) = match (endpoint_kind, workload) {
                (EndpointKind::Node, _) => (PartyKind::Nodes, format!("node {some}")),
                (EndpointKind::Host, _) => (PartyKind::Hosts, format!("{namespace}/node {some}")),
                (EndpointKind::HostNetworkPod, _) => (PartyKind::Hosts, format!("{namespace}/{some} (host network)")),
                (_, None) => (PartyKind::Pods, format!("{namespace}/{some}")),
                (_, Some(workload)) if is_split => (PartyKind::Pods, format!("{namespace}/{workload}: {some}")),
                (_, Some(workload)) => (PartyKind::Pods, format!("{namespace}/{workload}")),
            };
            let sample = Sample::Endpoint(EndpointId {
                kind: endpoint_kind,
                network: network.clone(),
                namespace: namespace.clone(),
                name: members[0].clone(),
            });
            let replicated = members.len() > 1 || (workload.is_some() && !is_split);
            let network = network.name().map(str::to_owned);
            let name = network.iter().fold(name, |name, network| format!("{name} on {network}"));
            parties.push(Party { name, kind, namespace: namespace.clone(), network, members, sample, replicated });
        }
    }
    parties.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    parties.extend(networks(cidrs, &families));
    parties
}

fn fingerprint<'a>(world: &'a World, endpoint: &Endpoint, cidrs: &BTreeSet<IpNet>) -> Fingerprint<'a> {
    let ends: Vec<_> = endpoint.addresses().map(|address| world.end(Some(endpoint), address)).collect();
    let is_by_node = |name: &&Name| world.group(name).is_some_and(|group| group.external_ids.get(key::NODE).is_some());
    let groups = ends.first().into_iter().flat_map(|end| end.groups).filter(|name| !is_by_node(name)).collect();
    let innermost =
        |address| std::iter::successors(Some(IpNet::from(address)), IpNet::supernet).find(|net| cidrs.contains(net));
    (groups, ends.iter().map(|end| (Family::of(end.address), end.sets, innermost(end.address))).collect())
}

/// CIDRs nest or are disjoint, so each less those directly inside it is a region that no block cuts.
fn networks(mut cidrs: BTreeSet<IpNet>, families: &BTreeSet<Family>) -> Vec<Party> {
    cidrs.extend(Family::BOTH.map(Family::every_address));
    let mut inside: BTreeMap<_, Vec<_>> =
        cidrs.iter().filter(|net| families.contains(&Family::of(net.addr()))).map(|net| (*net, Vec::new())).collect();
    for net in &cidrs {
        let parent = std::iter::successors(net.supernet(), IpNet::supernet).find(|parent| cidrs.contains(parent));
        if let Some(children) = parent.and_then(|parent| inside.get_mut(&parent)) {
            children.push(*net);
        }
    }
    let regions = inside.into_iter().filter_map(|(cidr, except)| {
        let name = match &except.iter().map(IpNet::to_string).collect::<Vec<_>>()[..] {
            [] => cidr.to_string(),
            holes @ ([_] | [_, _] | [_, _, _]) => format!("{cidr} except {}", holes.join(", ")),
            holes => format!("{cidr} except {} other blocks", holes.len()),
        };
        let nets: Vec<_> = Block::new(cidr, except).nets().collect();
        let sample = Sample::Address(nets.first()?.addr());
        let members = nets.iter().map(|net| net.to_string().into()).collect();
        Some(Party {
            name,
            kind: PartyKind::Network,
            namespace: Name::default(),
            network: None,
            members,
            sample,
            replicated: false,
        })
    });
    regions.collect()
}
