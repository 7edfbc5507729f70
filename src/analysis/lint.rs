//! Mistakes that are valid policy, and so that nothing else reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::evaluate::allowed;
use super::world::{ASSUMPTION, World, is_placeholder};
use crate::index::{Endpoint, EndpointId};
use crate::objects::{
    Cluster, Direction, EndpointKind, Family, Id, Kind, L4Port, Labels, NAMESPACE_LABEL, Name, NamedPort, Namespace,
    Network, Object, Peer, Pod, Policy, Protocol, Selection, first_few,
};

const DNS: L4Port = L4Port { protocol: Protocol::Udp, port: 53 };
const DNS_NAMESPACE: Name = Name::new_inline("kube-system");
const DNS_LABEL: (Name, Name) = (Name::new_inline("k8s-app"), Name::new_inline("kube-dns"));

/// Warnings about the policies that are `applied`, and about pods that lose DNS.
pub fn lint(before: &World, after: &World, applied: impl Fn(&Id) -> bool) -> Vec<String> {
    let lacks_addresses = after.index.endpoints().iter().flat_map(Endpoint::addresses).any(is_placeholder);
    // Files seldom hold the cluster's DNS, and a rule that selects it is not a mistake.
    let with_dns = |world: &World| {
        with_dns(world.cluster())
            .map(|cluster| World::new(cluster, world.index.settings().clone(), world.index.database().clone(), &[]))
    };
    let [old, new] = [before, after].map(with_dns);
    let (before, after) = (old.as_ref().unwrap_or(before), new.as_ref().unwrap_or(after));

    let policies: Vec<_> = after.policies().filter(|(id, _)| applied(id)).collect();
    let mut warnings: Vec<_> = policies
        .iter()
        .flat_map(|(id, policy)| unmatched(after, policy).into_iter().map(move |what| format!("{id}: {what}")))
        .collect();

    let has_block = policies.iter().any(|(_, policy)| policy.blocks().next().is_some());
    warnings.extend((has_block && lacks_addresses).then(|| ASSUMPTION.to_owned()));

    let could_resolve = resolvers(before);
    let governing = policies
        .iter()
        .filter(|(_, policy)| policy.governs(Direction::Egress) && (policy.stage == crate::objects::Stage::Namespace));
    let governed: rustc_hash::FxHashSet<_> =
        governing.flat_map(|(_, policy)| after.index.endpoints().select(&policy.subject)).map(|pod| &pod.id).collect();
    let mut cut_off = BTreeMap::<&Name, BTreeSet<&Name>>::new();
    for (id, _) in resolvers(after)
        .into_iter()
        .filter(|(id, can)| !can && (governed.contains(id) || could_resolve.get(id) != Some(&false)))
    {
        let workload = after.index.endpoints().get(id).and_then(|endpoint| endpoint.pod.as_ref()?.workload.as_ref());
        cut_off.entry(&id.namespace).or_default().insert(workload.unwrap_or(&id.name));
    }
    warnings.extend(cut_off.into_iter().map(|(namespace, pods)| {
        let some = first_few(&Vec::from_iter(pods));
        format!(
            "Namespace {namespace}: egress isolation cuts off DNS for {some}; allow {DNS} to {}={} in {DNS_NAMESPACE}",
            DNS_LABEL.0, DNS_LABEL.1
        )
    }));
    warnings
}

fn unmatched(world: &World, policy: &Policy) -> Vec<String> {
    let endpoints = world.index.endpoints();
    let is_empty = |selection: &Selection| endpoints.select(selection).next().is_none();
    let mut found = Vec::from_iter(
        is_empty(&policy.subject)
            .then(|| format!("the selector of the pods it governs matches nothing: {}", policy.subject)),
    );
    let every_pod = Selection::all(EndpointKind::Pod);
    for direction in Direction::BOTH {
        for (index, rule) in policy.rules(direction).iter().enumerate() {
            let mut destinations = Vec::from_iter((direction == Direction::Ingress).then_some(&policy.subject));
            for peer in &rule.peers {
                let selection = if let Peer::Selected(selection) = peer { selection } else { &every_pod };
                if matches!(peer, Peer::Selected(_)) && is_empty(selection) {
                    found.push(format!("{direction}[{index}] has a selector that matches nothing: {selection}"));
                }
                destinations.extend((direction == Direction::Egress).then_some(selection));
            }
            for port in &rule.named_ports {
                if !destinations
                    .iter()
                    .flat_map(|pods| endpoints.select(pods))
                    .any(|pod| port.resolve(pod.named_ports()).next().is_some())
                {
                    found.push(format!(
                        "{direction}[{index}] has an undefined named port: no destination pod defines {port}"
                    ));
                }
            }
        }
    }
    found
}

fn is_dns(namespace: &Name, labels: &Labels) -> bool {
    *namespace == DNS_NAMESPACE && labels.get(&DNS_LABEL.0) == Some(&DNS_LABEL.1)
}

/// The cluster with a stand-in for its DNS, if it has none.
fn with_dns(cluster: &Cluster) -> Option<Cluster> {
    if cluster.pods().any(|(id, pod)| is_dns(&id.namespace, &pod.labels)) {
        return None;
    }
    let mut cluster = cluster.clone();
    if cluster.namespace(&DNS_NAMESPACE).is_none() {
        let labels = BTreeMap::from([(NAMESPACE_LABEL.into(), DNS_NAMESPACE)]).into();
        cluster.set(
            Id::global(Kind::Namespace, DNS_NAMESPACE),
            Some(Object::Namespace(Arc::new(Namespace { labels, ..Namespace::default() }))),
        );
    }
    let ports = [("dns", DNS), ("dns-tcp", L4Port { protocol: Protocol::Tcp, ..DNS })]
        .map(|(name, l4_port)| NamedPort { name: name.into(), l4_port });
    let pod = Pod { labels: BTreeMap::from([DNS_LABEL]).into(), ports: ports.into(), ..Pod::default() };
    cluster.set(Id::new(Kind::Pod, DNS_NAMESPACE, "(dns)"), Some(Object::Pod(Arc::new(pod))));
    Some(cluster)
}

/// Whether each pod's egress rules let it reach a DNS pod.
fn resolvers(world: &World) -> rustc_hash::FxHashMap<&EndpointId, bool> {
    let pods = || {
        world
            .index
            .endpoints()
            .iter()
            .filter(|endpoint| endpoint.pod.is_some() && endpoint.id.network == Network::DEFAULT)
    };
    let ends = |pod: &Endpoint| pod.addresses().map(|address| world.end(Some(pod), address)).collect::<Vec<_>>();
    let servers: Vec<_> = pods().filter(|pod| is_dns(&pod.id.namespace, &pod.labels)).flat_map(ends).collect();
    let resolves = |pod: &Endpoint| {
        ends(pod).into_iter().any(|from| {
            let (acls, family) = (world.acls(from, Direction::Egress), Family::of(from.address));
            servers.iter().any(|to| {
                Family::of(to.address) == family && allowed(&acls, family, Some(from), Some(*to)).contains(DNS)
            })
        })
    };
    pods().filter(|pod| !is_dns(&pod.id.namespace, &pod.labels)).map(|pod| (&pod.id, resolves(pod))).collect()
}
