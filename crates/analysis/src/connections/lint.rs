//! Mistakes that are valid policy, and so that nothing else reports.

use std::collections::BTreeSet;

use model::objects::{Direction, EndpointKind, Kind, Networks, Object, Peer, Policy, Selection, Selector};

use super::world::World;
use crate::Mistake;

pub struct Linter<'a> {
    pub world: &'a World,
    /// Whether the world has only a part of the cluster.
    pub is_partial: bool,
}

impl Linter<'_> {
    fn selects_any(&self, selection: &Selection) -> bool {
        self.world.index.endpoints().select(&anywhere(selection)).next().is_some()
    }

    pub fn governs_nothing(&self, policy: &Policy) -> bool {
        !self.selects_any(&policy.subject)
    }

    /// Whether we know any pod of the namespaces that a selection means, and so can tell what it misses.
    fn knows_namespaces_of(&self, selection: &Selection) -> bool {
        let everything = Selection { labels: Selector::default(), ..selection.clone() };
        !self.is_partial || selection.namespaces.only_namespace().is_some() && self.selects_any(&everything)
    }

    pub fn mistakes(&self, policy: &Policy) -> Vec<Mistake> {
        let mut found = Vec::new();
        let on_hosts = self.on_host_network(&policy.subject);
        if self.governs_nothing(policy) && !on_hosts.is_empty() {
            found.push(Mistake::GovernsHostNetwork(on_hosts));
        } else if self.governs_nothing(policy) && self.knows_namespaces_of(&policy.subject) {
            found.push(Mistake::GovernsNothing(policy.subject.clone()));
        }
        let every_pod = Selection::all(EndpointKind::Pod);
        for direction in Direction::BOTH {
            for (index, rule) in policy.rules(direction).iter().enumerate() {
                found.extend(rule.selections().filter_map(|selection| self.miss(direction, index, selection)));
                let peers = rule
                    .peers
                    .iter()
                    .map(|peer| if let Peer::Selected(selection) = peer { selection } else { &every_pod });
                let destinations = if direction == Direction::Ingress {
                    vec![anywhere(&policy.subject)]
                } else {
                    peers.map(anywhere).collect()
                };
                if !destinations.iter().all(|selection| self.knows_namespaces_of(selection)) {
                    continue;
                }
                for port in &rule.named_ports {
                    let mut pods = destinations.iter().flat_map(|it| self.world.index.endpoints().select(it));
                    if pods.all(|pod| port.resolve(pod.named_ports()).next().is_none()) {
                        found.push(Mistake::UndefinedPort(direction, index, port.clone()));
                    }
                }
            }
        }
        found
    }

    fn miss(&self, direction: Direction, index: usize, peer: &Selection) -> Option<Mistake> {
        if self.selects_any(peer) || peer.kind == EndpointKind::DomainName {
            return None;
        }
        match self.on_host_network(peer) {
            names if !names.is_empty() => Some(Mistake::PeerOnHostNetwork(direction, index, names)),
            _ => self.knows_namespaces_of(peer).then(|| Mistake::PeerMatchesNothing(direction, index, peer.clone())),
        }
    }

    /// The names of the host-network workloads that have the labels that a selection asks for.
    fn on_host_network(&self, selection: &Selection) -> Vec<String> {
        let cluster = self.world.cluster();
        let pods: Box<dyn Iterator<Item = _>> = match selection.namespaces.only_namespace() {
            Some(namespace) => Box::new(cluster.within(Kind::Pod, namespace)),
            None => Box::new(cluster.of_kind(Kind::Pod)),
        };
        let names = pods.filter_map(|(id, pod)| {
            let Object::HostNetworkPod(pod) = pod else { return None };
            let is_selected = selection.kind.includes_pods()
                && selection.labels.matches(&pod.labels)
                && selection.namespaces.matches(&cluster.namespace(&id.namespace)?.labels);
            is_selected.then(|| format!("{}/{}", id.namespace, pod.workload.as_ref().unwrap_or(&id.name)))
        });
        Vec::from_iter(names.collect::<BTreeSet<_>>())
    }
}

/// The selection in every address space at once, unless its policy names networks.
pub fn anywhere(selection: &Selection) -> Selection {
    let networks = if let Networks::Within(_) = selection.networks { &Networks::All } else { &selection.networks };
    Selection { networks: networks.clone(), ..selection.clone() }
}
