//! Gives a pod that has no port or no address yet one of each, so that it can be compiled and judged.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use engine::index::{EndpointId, Index};
use engine::northbound::rows::Member;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use model::cni::PrimaryNetwork;
use model::objects::{Change, Family, HostNetworkPod, Id, Kind, Name, Network, Object, Pod, Port, nth_address};
use uuid::Uuid;

use super::subnets::Home;

/// Reserved ranges, from which a pod that has no address yet borrows one.
const PLACEHOLDERS: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(255, 0, 0, 0), 9)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 0), 64)),
];

/// Where such a pod lies among CIDRs: in the private ranges that pod networks are
/// usually cut from, and at their very end, so as to be in no smaller block.
pub const ASSUMED_ADDRESSES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(10, 255, 255, 255)), IpAddr::V6(Ipv6Addr::from_bits(u128::MAX ^ (2 << 120)))];

/// The same for a domain name: public, and in none of the reserved ranges that policies like to deny.
pub const ASSUMED_FOR_NAMES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(44, 255, 255, 255)), IpAddr::V6(Ipv6Addr::new(0x2fff, 0xffff, 0, 0, 0, 0, 0, 1))];
/// Those of pods on the host network start here.
const FIRST_OF_HOSTS: u32 = 1 << 21;
/// Those of nodes that do not exist start here.
const FIRST_OF_NODES: u32 = 3 << 20;
/// The placeholders of names start here, far beyond those of pods.
const FIRST_OF_NAMES: u32 = 1 << 22;

pub fn is_placeholder(address: IpAddr) -> bool {
    PLACEHOLDERS.iter().any(|net| net.contains(&address))
}

/// One in each family.
pub fn name_placeholders(number: u32) -> Vec<IpAddr> {
    PLACEHOLDERS.into_iter().filter_map(|net| nth_address(net, FIRST_OF_NAMES + number)).collect()
}

pub fn node_placeholders(families: &BTreeSet<Family>, number: u32) -> Vec<IpAddr> {
    placeholders(families, FIRST_OF_NODES + number).into()
}

/// A port for each pod on each of its networks, where it lacks a port or an address, and addresses for the pods
/// on the host network.
pub fn placeholder_ports(index: &Index, families: &BTreeSet<Family>) -> Vec<Change> {
    let (cluster, pods) = (index.cluster(), index.cluster().pods());
    let has_subnets = cluster.subnets().next().is_some();
    let subnet_of = |id: &Id, pod| has_subnets.then(|| Home::of_pod(cluster, &id.namespace, pod).subnet(cluster))?;
    let places = pods.flat_map(|(id, pod)| places_of(id, pod, index).into_iter().map(move |place| (id, pod, place)));
    let ports = places.zip(1..).filter_map(|((id, pod, (network, (attachment, annotated))), number)| {
        let address_space = network.address_space().clone();
        let is_free = |address: &IpAddr| {
            index.endpoints().holders(Member::Address(*address)).all(|it| !it.is_meant_in(&address_space, *address))
        };
        let endpoint = index.endpoints().get(&EndpointId { network, ..EndpointId::pod(id) });
        let port = endpoint.and_then(|endpoint| endpoint.ports().next());
        let has_address = endpoint.is_some_and(|endpoint| endpoint.addresses().next().is_some());
        let addresses = match endpoint {
            _ if has_address && port.is_some() => return None,
            // A port with no address leaves the pod those that it has, and no better claim to them.
            _ if has_address => Box::default(),
            None if !annotated.is_empty() && annotated.iter().all(is_free) => annotated.into(),
            _ if attachment.is_none()
                && let Some(subnet) = subnet_of(id, pod) =>
            {
                placeholders(&subnet.nets.iter().map(|net| Family::of(net.addr())).collect(), number)
            }
            _ => placeholders(families, number),
        };
        let uuid = port.unwrap_or(Uuid::from_u128(number.into()));
        let switch = endpoint.and_then(|endpoint| endpoint.switch);
        let port = Port { uuid, addresses, pod: Some(pod.uid.clone()), address_space, switch };
        Some((Id::pod_port(&id.namespace, &id.name, attachment.as_deref()), Some(Object::Port(Arc::new(port)))))
    });
    let on_hosts =
        index.cluster().of_kind(Kind::Pod).zip(FIRST_OF_HOSTS..).filter_map(|((id, pod), number)| match pod {
            Object::HostNetworkPod(pod) if pod.addresses.is_empty() => {
                let pod = HostNetworkPod { addresses: placeholders(families, number), ..HostNetworkPod::clone(pod) };
                Some((id.clone(), Some(Object::HostNetworkPod(Arc::new(pod)))))
            }
            _ => None,
        });
    ports.chain(on_hosts).collect()
}

fn placeholders(families: &BTreeSet<Family>, number: u32) -> Box<[IpAddr]> {
    families.iter().filter_map(|family| nth_address(PLACEHOLDERS[*family as usize], number)).collect()
}

/// The networks on which a pod should have a port, each with its attachment and that attachment's annotated addresses.
fn places_of<'a>(id: &Id, pod: &'a Pod, index: &Index) -> BTreeMap<Network, (Option<Name>, &'a [IpAddr])> {
    let (cluster, cni) = (index.cluster(), &index.settings().cni);
    let mut places = BTreeMap::new();
    if !pod.has_only_attachments {
        places.insert(Network::DEFAULT, (None, &[][..]));
    }
    if let PrimaryNetwork::Separate(network, attachment) = cni.primary_network(cluster, &id.namespace) {
        places.insert(network, (Some(attachment), &[]));
    }
    let has_read_ports = cluster.of_kind(Kind::PodSwitchPort).next().is_some();
    for attachment in if has_read_ports { cni.profile().layout.annotated_attachments(pod) } else { &pod.attachments } {
        let network = cni.network_of(cluster, &id.namespace, &attachment.name);
        places.extend(network.map(|network| (network, (Some(attachment.name.clone()), &attachment.addresses[..]))));
    }
    if !cni.profile().has_vpcs {
        return places;
    }
    let place = |(network, (attachment, addresses)): (Network, (Option<Name>, _))| {
        let mut endpoints = index.endpoints().on_every_network(&EndpointId::pod(id));
        let placed =
            endpoints.find(|it| it.id.network.moved_to(&Network::DEFAULT) == network && !it.members.is_empty());
        let space = match placed {
            Some(endpoint) => endpoint.id.network.address_space(),
            None if attachment.is_none() && pod.addresses.is_empty() => Home::of_pod(cluster, &id.namespace, pod).space,
            None => pod.address_space_of(attachment.as_deref()),
        };
        (network.moved_to(space), (attachment, addresses))
    };
    places.into_iter().map(place).collect()
}
