//! Why a rule does not take a connection.

use engine::index::Endpoint;
use model::objects::{L4Port, Labels, Peer, Protocol, Rule, Selector};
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
pub fn peer_misses(rule: &Rule, peer: &Located) -> Vec<Miss> {
    let address = peer.end.address;
    let misses = |wanted: &Peer| match (wanted, peer.endpoint.filter(|endpoint| !endpoint.id.namespace.is_empty())) {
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
    };
    rule.peers
        .iter()
        .map(misses)
        .min_by_key(Vec::len)
        .unwrap_or_else(|| vec![Miss { on: "address", detail: "has no valid peer".to_owned() }])
}

pub fn port_miss(rule: &Rule, to: &Located, traffic: Traffic) -> Option<Miss> {
    let defined = to.endpoint.map(Endpoint::named_ports).unwrap_or_default();
    let (mut ports, mut parts) = (rule.ports.clone(), rule.ports.parts());
    for port in &rule.named_ports {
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
        || rule.named_ports.iter().any(|port| port.protocol == Some(l4_port.protocol));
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
