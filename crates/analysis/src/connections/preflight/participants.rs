//! All that a pod can talk to: the pods, the nodes, the gateways, and the ranges that no ACL cuts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use engine::northbound::rows::Member;
use ipnet::IpNet;
use model::objects::{Block, EndpointKind, Family, Kind, Name, Network, Services};

use crate::connections::end::End;
use crate::connections::fingerprint::{Criteria, Distinctions};
use crate::connections::world::World;

pub struct Participant<'a> {
    pub name: Name,
    /// Empty unless it is a pod.
    pub namespace: Name,
    pub range: IpNet,
    /// `None` for what is outside the pod networks, and so can be reached from each.
    space: Option<&'a Network>,
    /// Now and after the move.
    pub ends: [End<'a>; 2],
}

impl Participant<'_> {
    /// Whether a pod means this one by its address, and has a route to it if it is a pod too.
    pub fn is_seen_by(&self, pod: &End, world: &World) -> bool {
        let (end, Some(viewer)) = (&self.ends[0], pod.pod.map(|pod| pod.endpoint.id.network.address_space())) else {
            return false;
        };
        if end.pod.is_some() {
            return end.is_connected_to(pod, world.index.routing());
        }
        let is_taken_by_a_pod = || {
            let mut holders = world.index.endpoints().holders(Member::Address(end.address));
            self.range == end.address.into()
                && holders.any(|it| it.pod.is_some() && it.is_meant_in(viewer, end.address))
        };
        self.space
            .map_or_else(|| !world.is_for_pods_only(viewer, end.address) && !is_taken_by_a_pod(), |own| own == viewer)
    }
}

/// Those of one family. A pod that has no address yet has no connections to lose.
pub fn participants<'a>(worlds: [&'a World; 2], services: &Services, family: Family) -> Vec<Participant<'a>> {
    let mut everyone = Vec::new();
    for id in worlds[0].index.endpoints().iter().map(|it| &it.id).filter(|id| id.kind == EndpointKind::Pod) {
        let [Some(now), Some(after)] = worlds.map(|world| world.usable_endpoint(id)) else { continue };
        let Some(address) = now.addresses().find(|address| Family::of(*address) == family) else { continue };
        let ends = [worlds[0].end(Some(now), address), worlds[1].end(Some(after), address)];
        let name = id.network.name().iter().fold(id.pod_id().path(), |name, network| format!("{name} on {network}"));
        let (namespace, space) = (id.namespace.clone(), Some(id.network.address_space()));
        everyone.extend((!ends[0].is_assumed).then(|| Participant {
            name: name.into(),
            namespace,
            range: address.into(),
            space,
            ends,
        }));
    }
    if everyone.is_empty() {
        return everyone;
    }
    everyone.sort_by(|a, b| a.name.cmp(&b.name));
    let mut cidrs = Criteria::of(&worlds, &Distinctions::default()).cidrs;
    let mut add = |name: String, range, space, ends| {
        everyone.push(Participant { name: name.into(), namespace: Name::default(), range, space, ends });
    };
    let mut hosts = hosts(worlds[1]);
    hosts.retain(|(address, _), _| Family::of(*address) == family);
    for ((address, space), name) in &hosts {
        let ends = worlds.map(|world| {
            let mut end = world.end(None, *address);
            end.holders.retain(|holder| holder.endpoint.pod.is_none());
            end
        });
        add(format!("{name} ({address})"), (*address).into(), *space, ends);
    }
    cidrs.insert(family.every_address());
    let wide = cidrs.iter().copied().filter(|net| Family::of(net.addr()) == family).collect();
    for region in Block::regions(&wide) {
        // An ACL can name a host without naming it as a range, so the sample is none of those.
        let is_a_host =
            |address: &IpAddr| hosts.range((*address, None)..).next().is_some_and(|((host, _), _)| host == address);
        let samples = region.nets().flat_map(|net| [net.network(), net.broadcast()]);
        let Some(sample) = samples.into_iter().find(|address| !is_a_host(address)) else { continue };
        let service =
            services.iter().find(|it| it.cluster_addresses.iter().any(|own| IpNet::from(*own) == region.cidr));
        let name =
            service.map_or_else(|| region.describe(), |service| format!("Service {} ({sample})", service.path()));
        add(name, region.cidr, None, [(); 2].map(|()| End::outside(sample)));
    }
    everyone
}

/// The addresses of nodes, gateways and domain names, each with its address space, unless it is outside them all.
fn hosts(world: &World) -> BTreeMap<(IpAddr, Option<&Network>), String> {
    let (cluster, cni, mut hosts) = (world.cluster(), &world.index.settings().cni, BTreeMap::new());
    for endpoint in world.index.endpoints().iter() {
        let (name, space) = match endpoint.id.kind {
            EndpointKind::DomainName => (endpoint.id.name.to_string(), None),
            EndpointKind::Gateway => (format!("gateway {}", endpoint.id.name), Some(&endpoint.id.network)),
            EndpointKind::Node => (format!("node {}", endpoint.id.name), None),
            EndpointKind::Host => (format!("node {}", endpoint.id.name), Some(&Network::DEFAULT)),
            _ => continue,
        };
        hosts.extend(endpoint.addresses().map(|address| ((address, space), name.clone())));
    }
    // The row of a node's port does not say which user-defined network it is on.
    let spaces = world.index.endpoints().iter().map(|it| it.id.network.address_space());
    let spaces: BTreeSet<_> = spaces.filter(|space| space.is_separate() && !world.has_vpcs()).collect();
    for (id, port) in cluster.of_kind(Kind::NodeSwitchPort).filter_map(|(id, port)| Some((id, port.as_port()?))) {
        let node = Name::from(cni.node_of(id));
        let is_its_space = |space: &&Network| *cni.probe_addresses(cluster, &node, space) == *port.addresses;
        for space in spaces.iter().copied().filter(is_its_space).chain((node == id.name).then_some(&Network::DEFAULT)) {
            hosts.extend(port.addresses.iter().map(|address| ((*address, Some(space)), format!("node {node}"))));
        }
    }
    let outside: Vec<_> = hosts.keys().filter(|(_, space)| space.is_none()).map(|(address, _)| *address).collect();
    outside.into_iter().for_each(|address| drop(hosts.remove(&(address, Some(&Network::DEFAULT)))));
    hosts
}
