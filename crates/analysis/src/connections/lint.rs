//! Mistakes that are valid policy, and so that nothing else reports.

use std::collections::BTreeSet;

use model::objects::{Direction, EndpointKind, Kind, Object, Peer, Policy, Selection, Selector, first_few};

use super::world::World;

pub struct Linter<'a> {
    pub world: &'a World,
    /// Whether the world has only a part of the cluster.
    pub is_partial: bool,
}

impl Linter<'_> {
    fn selects_any(&self, selection: &Selection) -> bool {
        self.world.index.endpoints().select(selection).next().is_some()
    }

    pub fn governs_nothing(&self, policy: &Policy) -> bool {
        !self.selects_any(&policy.subject)
    }

    /// Whether we know any pod of the namespaces that a selection means, and so can tell what it misses.
    fn knows_namespaces_of(&self, selection: &Selection) -> bool {
        let everything = Selection { labels: Selector::default(), ..selection.clone() };
        !self.is_partial || selection.namespaces.only_namespace().is_some() && self.selects_any(&everything)
    }

    pub fn warnings(&self, policy: &Policy) -> Vec<String> {
        let mut found = Vec::new();
        let on_hosts = self.on_host_network(&policy.subject);
        if self.governs_nothing(policy) && !on_hosts.is_empty() {
            found.push(format!(
                "it selects only workloads on the host network, which no policy governs: {}",
                first_few(&on_hosts)
            ));
        } else if self.governs_nothing(policy) && self.knows_namespaces_of(&policy.subject) {
            found.push(format!("the selector of the pods it governs matches nothing: {}", policy.subject));
        }
        let every_pod = Selection::all(EndpointKind::Pod);
        for direction in Direction::BOTH {
            for (index, rule) in policy.rules(direction).iter().enumerate() {
                let misses = rule.selections().filter_map(|selection| self.describe_miss(selection));
                found.extend(misses.map(|miss| format!("{direction}[{index}] has a selector that matches {miss}")));
                let peers = rule
                    .peers
                    .iter()
                    .map(|peer| if let Peer::Selected(selection) = peer { selection } else { &every_pod });
                let destinations =
                    if direction == Direction::Ingress { vec![&policy.subject] } else { peers.collect() };
                if !destinations.iter().all(|selection| self.knows_namespaces_of(selection)) {
                    continue;
                }
                for port in &rule.named_ports {
                    let mut pods =
                        destinations.iter().flat_map(|selection| self.world.index.endpoints().select(selection));
                    if pods.all(|pod| port.resolve(pod.named_ports()).next().is_none()) {
                        found.push(format!(
                            "{direction}[{index}] has an undefined named port: no destination pod defines {port}"
                        ));
                    }
                }
            }
        }
        found
    }

    fn describe_miss(&self, peer: &Selection) -> Option<String> {
        if self.selects_any(peer) || peer.kind == EndpointKind::DomainName {
            return None;
        }
        match &self.on_host_network(peer)[..] {
            [] => self.knows_namespaces_of(peer).then(|| format!("nothing: {peer}")),
            names => Some(format!(
                "only workloads on the host network, which have their node's address: {}",
                first_few(names)
            )),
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
