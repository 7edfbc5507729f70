//! Why a rule does not take a connection.

use engine::index::Endpoint;
use model::objects::{L4Port, Labels, Peer, PortRef, PortSet, Protocol, Rule, Selector, ServicePeer};
use serde::Serialize;

use super::locate::Located;
use super::query::Traffic;

#[derive(Serialize)]
pub struct Miss {
    /// `label`, `namespace`, `address`, `port` or `protocol`.
    pub on: &'static str,
    pub detail: String,
}

/// Why the rule's closest peer does not take this one.
pub fn peer_misses(rule: &Rule, peer: &Located, traffic: Traffic) -> Vec<Miss> {
    // A Service of which only the port is wrong is nearer than any other peer that misses.
    let distance =
        |misses: &Vec<Miss>| (misses.iter().filter(|it| !["port", "protocol"].contains(&it.on)).count(), misses.len());
    let misses = rule.peers.iter().map(|wanted| misses(wanted, peer, traffic)).min_by_key(distance);
    misses.unwrap_or_else(|| vec![Miss { on: "address", detail: "has no valid peer".to_owned() }])
}

fn service_miss(ServicePeer { service, targets }: &ServicePeer, peer: &Located, traffic: Traffic) -> Option<Miss> {
    let own: Vec<_> = targets.iter().flatten().filter(|it| misses(&it.peer, peer, traffic).is_empty()).collect();
    if own.is_empty() {
        return Some(Miss { on: "address", detail: format!("wants a backend of {service}") });
    }
    let ports = own.iter().map(|target| target.ports.clone()).collect();
    let named_ports: Vec<_> = own.iter().flat_map(|target| &target.named_ports).cloned().collect();
    let miss = miss_of_ports(&ports, &named_ports, peer, traffic)?;
    Some(Miss { detail: format!("{service} {}", miss.detail), ..miss })
}

fn misses(wanted: &Peer, peer: &Located, traffic: Traffic) -> Vec<Miss> {
    let address = peer.end.address;
    match (wanted, peer.endpoint.filter(|endpoint| !endpoint.id.namespace.is_empty())) {
        (Peer::Any, _) => Vec::new(),
        (Peer::Block(block), _) if block.contains(address) => Vec::new(),
        (Peer::Block(block), _) => {
            let detail = match block.except.iter().find(|hole| hole.contains(&address)) {
                Some(hole) if peer.end.is_assumed => {
                    format!("the pod has no address yet, and is taken to be in {hole}, an exception to {}", block.cidr)
                }
                None if peer.end.is_assumed => format!("wants an address in {}, and the pod has none yet", block.cidr),
                Some(hole) => format!("{address} is in {hole}, an exception to {}", block.cidr),
                None => format!("{address} is not in {}", block.cidr),
            };
            vec![Miss { on: "address", detail }]
        }
        (Peer::Service(service), _) => Vec::from_iter(service_miss(service, peer, traffic)),
        (Peer::Selected(selection), _) if !selection.kind.includes_pods() => {
            let is_taken = peer.end.holders.iter().any(|holder| holder.is_in(selection));
            Vec::from_iter((!is_taken).then(|| Miss { on: "address", detail: format!("wants {selection}") }))
        }
        (Peer::Selected(_), None) => {
            vec![Miss { on: "address", detail: format!("wants pods, and {address} is not a pod's") }]
        }
        (Peer::Selected(selection), Some(pod))
            if !pod.id.network.is_separate() && !selection.networks.contains(&pod.id.network) =>
        {
            let detail = format!("wants pods{}, and this address is on {}", selection.networks, pod.id.network);
            vec![Miss { on: "address", detail }]
        }
        (Peer::Selected(selection), Some(pod)) => {
            let namespace = &pod.id.namespace;
            let labels = peer
                .end
                .holders
                .iter()
                .find(|it| it.endpoint.id == pod.id)
                .map(|it| it.namespace.clone())
                .unwrap_or_default();
            let of_namespace =
                label_miss("namespace", &selection.namespaces, &labels, &format!("namespace {namespace}"));
            of_namespace
                .into_iter()
                .chain(label_miss("label", &selection.labels, &pod.labels, &format!("{namespace}/{}", pod.id.name)))
                .collect()
        }
    }
}

pub fn port_miss(rule: &Rule, to: &Located, traffic: Traffic) -> Option<Miss> {
    miss_of_ports(&rule.ports, &rule.named_ports, to, traffic)
}

fn miss_of_ports(numbered: &PortSet, named_ports: &[PortRef], to: &Located, traffic: Traffic) -> Option<Miss> {
    let defined = to.endpoint.map(Endpoint::named_ports).unwrap_or_default();
    let (mut ports, mut parts) = (numbered.clone(), numbered.parts());
    for port in named_ports {
        let l4_ports: Vec<_> = port.resolve(defined).collect();
        ports = l4_ports.iter().fold(ports, |ports, l4_port| ports.union(&(*l4_port).into()));
        parts.push(l4_ports.first().map_or_else(
            || format!("{port} (which the destination does not define)"),
            |l4_port| format!("{port} ({})", l4_port.port),
        ));
    }
    let miss = |on| {
        (!traffic.is_in(&ports)).then(|| Miss { on, detail: format!("allows {}, not {traffic}", parts.join(", ")) })
    };
    let Traffic::Port(l4_port) = traffic else { return miss("protocol") };
    let has_protocol = ports.ranges(l4_port.protocol).next().is_some()
        || named_ports.iter().any(|port| port.protocol == Some(l4_port.protocol));
    let on_another = Protocol::ALL.into_iter().any(|protocol| ports.contains(L4Port { protocol, ..l4_port }));
    miss(if has_protocol && !on_another { "port" } else { "protocol" })
}

fn label_miss(on: &'static str, selector: &Selector, labels: &Labels, whose: &str) -> Option<Miss> {
    let failed = selector.requirements().iter().find(|requirement| !requirement.matches(labels))?;
    let has = labels
        .get(&failed.key)
        .map_or_else(|| format!("no label {}", failed.key), |value| format!("{}={}", failed.key, value.escape_debug()));
    Some(Miss { on, detail: format!("wants {failed}, and {whose} has {has}") })
}
