//! What Kube-OVN would make of its Vpc and Subnet objects, for a snapshot that has no database to tell.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::objects::{Change, Cluster, Id, Kind, Name, Network, Object, Pod, Router, Vpc};

/// A router for each VPC, unless there is only the default one.
pub fn routers(cluster: &Cluster) -> Vec<Change> {
    let mut routers = BTreeMap::<_, Router>::new();
    for subnet in cluster.subnets() {
        let router = routers.entry(&subnet.address_space).or_default();
        router.subnets.extend(&subnet.nets);
        router.underlay.extend(subnet.nets.iter().filter(|_| subnet.is_underlay));
    }
    let vpcs =
        cluster.of_kind(Kind::Vpc).filter_map(|(_, it)| if let Object::Vpc(vpc) = it { Some(&**vpc) } else { None });
    let vpcs: BTreeMap<_, _> = vpcs.map(|vpc| (&vpc.space, vpc)).collect();
    for Vpc { space, peerings, routes } in vpcs.values() {
        // A peering needs both sides. These are the peers that answer, each with its addresses on the link.
        let far_ends = peerings
            .iter()
            .filter_map(|(peer, _)| Some((peer, &vpcs.get(peer)?.peerings.iter().find(|(back, _)| back == space)?.1)));
        let router = routers.entry(space).or_default();
        router.peers.extend(far_ends.clone().map(|(peer, _)| peer.clone()));
        for (prefix, next_hop) in routes {
            let next = far_ends.clone().find(|(_, addresses)| addresses.contains(next_hop));
            router.routes.insert((*prefix, next.map(|(peer, _)| peer.clone())));
        }
    }
    if cluster.of_kind(Kind::Switch).next().is_some() || !routers.keys().any(|space| space.is_separate()) {
        return Vec::new();
    }
    let record = |(space, router): (&Network, Router)| {
        let router = Router { space: space.clone(), ..router };
        (Id::global(Kind::Router, space.name().unwrap_or_default()), Some(Object::Router(Arc::new(router))))
    };
    routers.into_iter().map(record).collect()
}

/// The VPC of a pod that the CNI has not placed yet: that of the Subnet it asks for, or of its namespace's.
pub fn future_space<'a>(namespace: &Name, pod: &'a Pod, cluster: &'a Cluster) -> &'a Network {
    let wanted = pod.wanted_subnet.as_deref().and_then(|name| cluster.get(&Id::global(Kind::Subnet, name)));
    if let Some(Object::Ranges(subnet)) = wanted {
        return &subnet.address_space;
    }
    let labels = cluster.namespace(namespace).map(|namespace| &namespace.labels);
    let bound =
        cluster.subnets().find(|it| labels.is_some_and(|labels| it.namespaces.iter().any(|it| it.matches(labels))));
    bound.map_or(&pod.address_space, |subnet| &subnet.address_space)
}
