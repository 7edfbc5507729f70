//! Mistakes that are valid policy, and so that nothing else reports.

use std::collections::BTreeSet;

use model::objects::{
    Direction, EndpointKind, Kind, Name, Networks, Object, Peer, Policy, Rule, Selection, Selector, Service, Services,
};

use super::near_matches::fewest_labels;
use super::world::World;
use crate::{Extent, Mistake};

/// What we know of the pods that a selection could take.
pub struct Inventory<'a> {
    pub world: &'a World,
    pub extent: &'a Extent,
    pub services: &'a Services,
}

impl Inventory<'_> {
    pub fn has_pod_of(&self, selection: &Selection) -> bool {
        self.world.index.endpoints().select(&anywhere(selection)).next().is_some()
    }

    /// Files lack the pods that an operator makes, but have the Services that select them.
    pub fn implies_pod_of(&self, selection: &Selection) -> bool {
        let cluster = self.world.cluster();
        let is_implied = |Service { namespace, selector, .. }: &Service| {
            let Some(selector) = selector else { return false };
            let mut pods = cluster.within(Kind::Pod, namespace).filter_map(|(_, pod)| pod.labels());
            cluster.namespace(namespace).is_some_and(|it| selection.namespaces.matches(&it.labels))
                && fewest_labels(selector).into_iter().any(|labels| selection.labels.matches(&labels.into()))
                && !pods.any(|labels| selector.matches(labels))
        };
        *self.extent == Extent::Files
            && selection.kind.includes_pods()
            && match selection.namespaces.only_namespace() {
                Some(namespace) => self.services.within(namespace).any(is_implied),
                None => self.services.iter().any(is_implied),
            }
    }

    /// Whether files have nothing in this namespace, and no policy that names it.
    pub fn never_hears_of(&self, namespace: &Name) -> bool {
        let mut selections = self.world.policies().flat_map(|(_, policy)| policy.selections());
        *self.extent == Extent::Files
            && self.world.cluster().namespace(namespace).is_none()
            && selections.all(|it| it.namespaces.only_namespace() != Some(namespace))
    }

    fn selects_any(&self, selection: &Selection) -> bool {
        self.has_pod_of(selection) || self.implies_pod_of(selection)
    }

    pub fn governs_nothing(&self, policy: &Policy) -> bool {
        !self.selects_any(&policy.subject)
    }

    /// Whether we know any pod of the namespaces that a selection means, and so can tell what it misses.
    pub fn knows_namespaces_of(&self, selection: &Selection) -> bool {
        let everything = Selection { labels: Selector::default(), ..selection.clone() };
        *self.extent == Extent::Cluster
            || selection.namespaces.only_namespace().is_some() && self.has_pod_of(&everything)
    }

    pub fn mistakes(&self, policy: &Policy) -> Vec<Mistake> {
        let mut found = Vec::new();
        let on_hosts = self.on_host_network(&policy.subject);
        if self.governs_nothing(policy) && !on_hosts.is_empty() {
            found.push(Mistake::GovernsHostNetwork(on_hosts));
        } else if self.governs_nothing(policy) && self.knows_namespaces_of(&policy.subject) {
            found.push(Mistake::GovernsNothing(policy.subject.clone()));
        }
        for direction in Direction::BOTH {
            for (index, rule) in policy.rules(direction).iter().enumerate() {
                found.extend(rule.selections().filter_map(|selection| self.miss(direction, index, selection)));
                let Some(destinations) = self.known_destinations(policy, direction, rule) else { continue };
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

    /// The selections whose ports a rule means. `None` unless we know all their pods.
    pub fn known_destinations(&self, policy: &Policy, direction: Direction, rule: &Rule) -> Option<Vec<Selection>> {
        let every_pod = Selection::all(EndpointKind::Pod);
        let of_peer = |peer: &Peer| anywhere(peer.selection().unwrap_or(&every_pod));
        let destinations = match direction {
            _ if rule.services().next().is_some() => return None,
            Direction::Ingress => vec![anywhere(&policy.subject)],
            Direction::Egress => rule.peers.iter().map(of_peer).collect(),
        };
        let are_known = destinations.iter().all(|it| self.knows_namespaces_of(it) && !self.implies_pod_of(it));
        are_known.then_some(destinations)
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
    pub fn on_host_network(&self, selection: &Selection) -> Vec<String> {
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
