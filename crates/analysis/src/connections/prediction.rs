//! What a CNI would make of its own objects, for a snapshot that has no database or cluster to tell.

use std::collections::BTreeMap;
use std::sync::Arc;

use engine::index::Index;
use model::cni::PrimaryNetwork;
use model::objects::{
    Change, Cluster, Id, Kind, Labels, Name, Namespace, Network, NetworkDefinition, NextHop, Object, Pod, Router,
    UserDefinedNetwork, Vpc,
};

/// The routers of Kube-OVN, or the NetworkAttachmentDefinitions of ovn-kubernetes.
pub fn predicted_objects(index: &Index) -> Vec<Change> {
    [routers(index.cluster()), network_definitions(index)].concat()
}

/// A namespace that files only imply is taken to have the label that a network which selects it needs.
pub fn label_namespaces(index: &Index) -> Vec<Change> {
    let (cluster, key) = (index.cluster(), index.settings().cni.profile().own_network_label);
    let label = |(id, object): (&Id, &Object)| {
        let namespace =
            object.as_namespace().filter(|it| it.is_assumed && network_for(cluster, &id.name, &it.labels).is_some())?;
        let labels: BTreeMap<_, _> = namespace.labels.iter().cloned().chain([(key?.into(), Name::default())]).collect();
        Some((id.clone(), Some(Object::Namespace(Arc::new(Namespace { labels: labels.into(), ..namespace.clone() })))))
    };
    cluster.of_kind(Kind::Namespace).filter_map(label).collect()
}

/// With the name of its object.
fn network_for<'a>(
    cluster: &'a Cluster,
    namespace: &'a Name,
    labels: &Labels,
) -> Option<(&'a Name, &'a UserDefinedNetwork)> {
    let mut objects =
        cluster.within(Kind::UserDefinedNetwork, namespace).chain(cluster.of_kind(Kind::ClusterUserDefinedNetwork));
    objects.find_map(|(id, object)| match object {
        Object::UserDefinedNetwork(it) if it.namespaces.as_ref().is_none_or(|it| it.matches(labels)) => {
            Some((&id.name, &**it))
        }
        _ => None,
    })
}

/// A router for each VPC, unless there is only the default one.
fn routers(cluster: &Cluster) -> Vec<Change> {
    let mut routers = BTreeMap::from([(&Network::DEFAULT, Router::default())]);
    for (_, subnet) in cluster.subnets() {
        let router = routers.entry(&subnet.address_space).or_default();
        router.subnets.extend(&subnet.nets);
        router.underlay.extend(subnet.nets.iter().filter(|_| subnet.is_underlay));
    }
    let vpcs: BTreeMap<_, _> = cluster.vpcs().map(|vpc| (&vpc.space, vpc)).collect();
    for Vpc { space, peerings, routes, .. } in vpcs.values() {
        // A peering needs both sides. These are the peers that answer, each with its addresses on the link.
        let far_ends = peerings
            .iter()
            .filter_map(|(peer, _)| Some((peer, &vpcs.get(peer)?.peerings.iter().find(|(back, _)| back == space)?.1)));
        let router = routers.entry(space).or_default();
        router.peers.extend(far_ends.clone().map(|(peer, _)| peer.clone()));
        for (prefix, next_hop) in routes {
            let next = match far_ends.clone().find(|(_, nets)| nets.iter().any(|net| net.addr() == *next_hop)) {
                Some((peer, _)) => NextHop::Vpc(peer.clone()),
                None if peerings.iter().flat_map(|(_, nets)| nets).any(|net| net.contains(next_hop)) => NextHop::Nobody,
                None => NextHop::Host,
            };
            router.routes.insert((*prefix, next));
        }
    }
    if cluster.of_kind(Kind::Router).next().is_some() || routers.len() == 1 {
        return Vec::new();
    }
    let record = |(space, router): (&Network, Router)| {
        let router = Router { space: space.clone(), ..router };
        (Id::global(Kind::Router, space.name().unwrap_or_default()), Some(Object::Router(Arc::new(router))))
    };
    routers.into_iter().map(record).collect()
}

/// One for each namespace that asks for a primary network and has no definition yet.
fn network_definitions(index: &Index) -> Vec<Change> {
    let (cluster, cni) = (index.cluster(), &index.settings().cni);
    let of_namespace = |(Id { name, .. }, namespace): (&Id, &Object)| {
        let PrimaryNetwork::Unknown = cni.primary_network(cluster, name) else { return None };
        let (own_name, UserDefinedNetwork { network, created, .. }) = network_for(cluster, name, namespace.labels()?)?;
        let definition = NetworkDefinition { network: network.clone(), created: *created };
        let id = Id::new(Kind::NetworkAttachmentDefinition, name.clone(), own_name.clone());
        Some((id, Some(Object::NetworkDefinition(Arc::new(definition)))))
    };
    cluster.of_kind(Kind::Namespace).filter_map(of_namespace).collect()
}

pub fn node_ports(index: &Index) -> Vec<Change> {
    let ports = index.settings().cni.missing_node_ports(index.cluster());
    ports.into_iter().map(|(id, port)| (id, Some(Object::Port(Arc::new(port))))).collect()
}

/// The members of security groups, each with a label for each of its groups.
pub fn label_members(cluster: &Cluster) -> Vec<Change> {
    let label = |(id, pod): (&Id, &Arc<Pod>)| {
        let labels = pod.labels.iter().cloned().chain(pod.memberships().iter().map(|it| (it.label(), Name::default())));
        let pod = Pod { labels: labels.collect::<BTreeMap<_, _>>().into(), ..Pod::clone(pod) };
        (id.clone(), Some(Object::Pod(Arc::new(pod))))
    };
    cluster.pods().filter(|(_, pod)| !pod.memberships().is_empty()).map(label).collect()
}
