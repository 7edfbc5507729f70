//! What the commands take the Services and the sending nodes of rules to be.
//!
//! The rows have a Service's backends as addresses. A question is also about pods that have no address or do not exist,
//! so it takes the pods of the Service's selector in their place.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use engine::index::Index;
use engine::northbound::rows::Member;
use model::objects::{
    BackendGroup, Backends, Block, Change, Cluster, EndpointKind, Family, Id, Kind, L4Port, MAX_BACKEND_PORTS, Node,
    Object, Peer, PortRef, PortSet, Protocol, Selection, Selector, Service, ServiceName, ServiceTarget, Services,
    TargetPort,
};

use super::near_matches::fewest_labels;
use super::placeholders::node_placeholders;

/// Where an incomplete answer takes the API server to be, so that it still shows who may call it. No real host has this address.
const ASSUMED_API_SERVER: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 1), 6443);

/// Gives the cluster a record for each Service that its rules name and that is among these.
pub fn add_backends(cluster: &mut Cluster, services: &Services) {
    let old: Vec<_> = cluster.of_kind(Kind::Backends).map(|(id, _)| id.clone()).collect();
    old.into_iter().for_each(|id| drop(cluster.set(id, None)));
    let mut by_service: BTreeMap<_, _> = cluster.named_services().into_iter().map(|name| (name, Vec::new())).collect();
    for slice in &services.slices {
        by_service.entry(slice.service_name()).and_modify(|slices| slices.push(slice));
    }
    for (name, slices) in by_service {
        let service = services.get(name.namespace(), name.name()).filter(|service| service.alias_of.is_none());
        let (pods, of_slices) = (service.and_then(pods_of), Backends::of(slices.iter().copied()));
        let written = slices.iter().filter(|slice| !slice.follows_selector);
        let unselected = written.flat_map(|slice| slice.ready.iter().chain(&slice.unready)).copied().collect();
        let backends = (of_slices.is_some() || pods.is_some()).then(|| {
            let of_slices = of_slices.unwrap_or_default();
            let has_too_many_ports =
                of_slices.has_too_many_ports || service.is_some_and(|it| it.ports.len() > MAX_BACKEND_PORTS);
            Backends { pods, unselected, has_too_many_ports, ..of_slices }
        });
        cluster.set(name.id(), backends.map(|backends| Object::Backends(Arc::new(backends))));
    }
}

fn pods_of(service: &Service) -> Option<ServiceTarget> {
    let pods = Selection::pods(Selector::namespace(&service.namespace), service.selector.clone()?);
    let (mut ports, mut named_ports) = (PortSet::default(), Vec::new());
    for port in &service.ports {
        let protocol = port.l4_port.protocol;
        match &port.target {
            TargetPort::Number(port) => ports = ports.union(&L4Port { protocol, port: *port }.into()),
            TargetPort::Name(name) => named_ports.push(PortRef { name: name.clone(), protocol: Some(protocol) }),
        }
    }
    Some(ServiceTarget { peer: Peer::Selected(pods), ports, named_ports: named_ports.into() })
}

/// The named Services whose backends the cluster does not tell. Those on the host network are known only by their slices.
pub fn unknown_services(cluster: &Cluster) -> Vec<ServiceName> {
    let is_known = |name: &ServiceName| {
        let Some(backends) = cluster.backends(&name.id()) else { return false };
        let Some(pods) = backends.pods.as_ref().and_then(|it| it.peer.selection()) else { return true };
        let is_on_host = |pod: &Object| matches!(pod, Object::HostNetworkPod(it) if pods.labels.matches(&it.labels));
        let has_host_backend = cluster.within(Kind::Pod, &name.namespace().into()).any(|(_, pod)| is_on_host(pod));
        let lacks_slices = has_host_backend && backends.groups.is_empty();
        !(backends.has_too_many_ports || lacks_slices)
    };
    cluster.named_services().into_iter().filter(|name| !is_known(name)).collect()
}

/// The policies that name Services, with their targets, and a record for an API server that is not known.
pub(super) fn policies_with_targets(index: &Index) -> Vec<Change> {
    let (address, port) = ASSUMED_API_SERVER;
    let group =
        BackendGroup { ports: [L4Port { protocol: Protocol::Tcp, port }].into(), addresses: [address.into()].into() };
    let assumed = Arc::new(Backends { groups: [group].into(), ..Backends::default() });
    let cluster = index.cluster();
    let backends_of =
        |name: &ServiceName| cluster.backends(&name.id()).or((*name == ServiceName::API_SERVER).then_some(&assumed));
    let mut changes = Vec::new();
    for (id, policy) in cluster.policies().filter(|(_, policy)| policy.services().next().is_some()) {
        let policy =
            policy.with_targets(|name| backends_of(name).map(|it| targets(name, it, index)).unwrap_or_default());
        changes.extend(policy.services().map(|name| (name.id(), backends_of(name).cloned().map(Object::Backends))));
        changes.push((id.clone(), Some(Object::Policy(Arc::new(policy.into_owned())))));
    }
    changes
}

/// The selector, and each address that the selector does not speak for.
fn targets(service: &ServiceName, backends: &Backends, index: &Index) -> Box<[ServiceTarget]> {
    let is_of_selector = |address: &IpAddr| {
        let mut holders = index.endpoints().holders(Member::Address(*address));
        backends.pods.is_some()
            && !backends.unselected.contains(address)
            && holders.any(|it| it.pod.is_some() && it.id.namespace == service.namespace())
    };
    let by_address = backends.groups.iter().flat_map(|group| {
        let addresses = group.addresses.iter().filter(|address| !is_of_selector(address));
        addresses.map(|address| group.target(Peer::Block(Block::new((*address).into(), Vec::new()))))
    });
    backends.pods.iter().cloned().chain(by_address).collect()
}

/// A node for each ingress peer that takes none, so that the connections which it would allow are seen.
pub(super) fn assumed_senders(index: &Index, families: &BTreeSet<Family>) -> Vec<Change> {
    let selections = index.cluster().policies().flat_map(|(_, policy)| policy.selections());
    let unmet =
        selections.filter(|it| it.kind == EndpointKind::SendingNode && index.endpoints().select(it).next().is_none());
    let selectors: BTreeSet<_> = unmet.map(|selection| &selection.labels).collect();
    let nodes = selectors.into_iter().zip(1..).filter_map(|(selector, number)| {
        let labels = fewest_labels(selector).into_iter().next()?.into();
        let node = Node { labels, internal: node_placeholders(families, number), ..Node::default() };
        Some((Id::global(Kind::Node, format!("{{{selector}}}")), Some(Object::Node(Arc::new(node)))))
    });
    nodes.collect()
}
