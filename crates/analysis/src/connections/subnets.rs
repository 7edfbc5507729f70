//! Which of Kube-OVN's Subnets a pod is in, or will be.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use engine::index::{Endpoint, EndpointId, Index};
use engine::northbound::rows::Member;
use ipnet::IpNet;
use model::cni::JOIN_SUBNET;
use model::objects::{
    Cluster, Id, Kind, Labels, NAMESPACE_LABEL, Name, Network, Object, Operator, Pod, Ranges, Routing, Selector,
};
use rustc_hash::FxHashMap;

/// Where Kube-OVN puts a pod.
#[derive(PartialEq)]
pub struct Home<'a> {
    pub space: &'a Network,
    /// It takes any of these that has an address left. We take the first.
    pub subnets: Vec<&'a Name>,
}

impl<'a> Home<'a> {
    /// For those pods of a namespace that ask for nothing.
    pub fn of_namespace(cluster: &'a Cluster, namespace: &Name, labels: &Labels) -> Self {
        let vpc = cluster.vpcs().find(|vpc| vpc.namespaces.contains(namespace));
        let space = vpc.map_or(&Network::DEFAULT, |vpc| &vpc.space);
        Self::among(cluster, |name, _| vpc.is_some_and(|vpc| vpc.default_subnet == *name))
            .or_else(|| Self::among(cluster, |_, subnet| subnet.namespaces.iter().any(|it| it.matches(labels))))
            .or_else(|| Self::among(cluster, |_, subnet| subnet.is_default && subnet.address_space == *space))
            .unwrap_or(Self { space, subnets: Vec::new() })
    }

    /// For a pod that the CNI has yet to place.
    pub fn of_pod(cluster: &'a Cluster, namespace: &Name, pod: &'a Pod) -> Self {
        let unknown = || Self { space: &pod.address_space, subnets: Vec::new() };
        if let Some(wanted) = pod.wanted_subnet() {
            return Self::among(cluster, |name, _| name == wanted).unwrap_or_else(unknown);
        }
        let mut home = Self::of_namespace(cluster, namespace, &known_labels(cluster, namespace));
        let has_its_address = |name: &&Name| {
            cluster.subnet(name).is_some_and(|it| pod.wanted_addresses().iter().any(|own| it.contains(*own)))
        };
        if home.subnets.iter().any(has_its_address) {
            home.subnets.retain(has_its_address);
        }
        if home.subnets.is_empty() && !home.space.is_separate() { unknown() } else { home }
    }

    fn among(cluster: &'a Cluster, is_meant: impl Fn(&Name, &Ranges) -> bool) -> Option<Self> {
        let subnets: Vec<_> = cluster.subnets().filter(|(name, subnet)| is_meant(name, subnet)).collect();
        Some(Self {
            space: &subnets.first()?.1.address_space,
            subnets: subnets.iter().map(|(name, _)| *name).collect(),
        })
    }

    pub fn subnet(&self, cluster: &'a Cluster) -> Option<&'a Ranges> {
        cluster.subnet(self.subnets.first()?)
    }
}

/// A namespace that the cluster lacks still has the label with its name.
fn known_labels(cluster: &Cluster, namespace: &Name) -> Labels {
    let by_name = || Labels::from(BTreeMap::from([(NAMESPACE_LABEL.into(), namespace.clone())]));
    cluster.namespace(namespace).map_or_else(by_name, |it| it.labels.clone())
}

/// Why it is not known which ACLs a pod with no address will meet.
pub fn doubt_about_home(cluster: &Cluster, namespace: &Name, pod: &Pod) -> Option<&'static str> {
    if !pod.addresses.is_empty() || (cluster.subnets().next().is_none() && cluster.vpcs().next().is_none()) {
        return None;
    }
    let home = Home::of_pod(cluster, namespace, pod);
    let lacks_labels = pod.wanted_subnet().is_none() && cluster.namespace(namespace).is_none_or(|it| it.is_assumed);
    if lacks_labels && cluster.subnets().any(|(_, subnet)| subnet.namespaces.iter().any(asks_beyond_names)) {
        Some("a Subnet selects namespaces by their labels, and the files lack this Namespace")
    } else if home.subnets.len() > 1 {
        Some("it has several Subnets")
    } else if home.subnets.is_empty() && home.space.is_separate() {
        Some("the Subnet that its VPC gives it is not known")
    } else {
        pod.placement.as_ref().filter(|it| it.has_pool).map(|_| "some of its pods ask for a pool of addresses")
    }
}

/// Whether a selector of namespaces can take one that it does not name.
pub fn asks_beyond_names(selector: &Selector) -> bool {
    let by_name = selector.requirements().iter().all(|it| it.key == NAMESPACE_LABEL);
    !selector.is_impossible() && (!by_name || named_namespaces(selector).next().is_none())
}

pub fn named_namespaces(selector: &Selector) -> impl Iterator<Item = &Name> {
    let of_name = selector.requirements().iter().filter(|it| it.key == NAMESPACE_LABEL);
    of_name.flat_map(|it| if let Operator::In(names) = &it.operator { &names[..] } else { &[] })
}

/// The namespaces whose pods a change gives other Subnets, as far as they are known or named.
pub fn moved_namespaces(clusters: [&Cluster; 2]) -> Vec<Name> {
    let mut names = BTreeSet::new();
    for cluster in clusters.into_iter().filter(|it| it.subnets().next().is_some() || it.vpcs().next().is_some()) {
        names.extend(
            cluster
                .of_kind(Kind::Namespace)
                .map(|(id, _)| &id.name)
                .chain(cluster.vpcs().flat_map(|vpc| &vpc.namespaces)),
        );
        names.extend(cluster.subnets().flat_map(|(_, subnet)| &subnet.namespaces).flat_map(named_namespaces));
    }
    let is_moved = |name: &&Name| {
        let [old, new] = clusters.map(|it| Home::of_namespace(it, name, &known_labels(it, name)));
        old != new
    };
    names.into_iter().filter(is_moved).cloned().collect()
}

/// The Subnet for pods that has this address in an address space.
pub fn subnet_at<'a>(cluster: &'a Cluster, space: &Network, address: IpAddr) -> Option<(&'a Name, &'a Ranges)> {
    cluster.subnets().find(|(name, it)| *name != JOIN_SUBNET && it.address_space == *space && it.contains(address))
}

/// Whether only a pod can have an address, as the pods of an address space see it.
pub fn is_for_pods_only(cluster: &Cluster, routing: &Routing, viewer: &Network, address: IpAddr) -> bool {
    let mut overlays =
        cluster.subnets().filter(|(name, it)| *name != JOIN_SUBNET && !it.is_underlay && it.contains(address));
    overlays.any(|(_, it)| it.address_space == *viewer || routing.reaches(viewer, &it.address_space, address))
}

/// Whether all Subnets of an address space are known. Files often lack the one that the CNI makes itself.
pub fn knows_subnets_of(cluster: &Cluster, space: &Network) -> bool {
    cluster.subnets().any(|(_, subnet)| subnet.address_space == *space && (space.is_separate() || subnet.is_default))
}

/// The addresses that stand for those of a Subnet: the ones that are asked for, or else its very last, which no pod has.
pub fn assumed_addresses(subnet: &Ranges, asked: &[IpAddr]) -> Vec<IpAddr> {
    let own = |net: &IpNet| asked.iter().copied().find(|address| net.contains(address)).unwrap_or(net.broadcast());
    subnet.nets.iter().map(own).collect()
}

/// The endpoint with these addresses, and with the other VPCs in which they mean it.
pub fn at_addresses(endpoint: &Endpoint, addresses: &[IpAddr], routing: &Routing) -> Endpoint {
    let seen_from = |address: &IpAddr| {
        let spaces = routing.spaces_that_see(endpoint.id.network.address_space(), *address);
        spaces.map(|space| (*address, space.clone())).collect::<Vec<_>>()
    };
    let exceptions: BTreeSet<_> = addresses.iter().flat_map(seen_from).collect();
    let members = endpoint.ports().map(Member::Port).chain(addresses.iter().copied().map(Member::Address));
    Endpoint { members: members.collect(), exceptions: exceptions.into_iter().collect(), ..endpoint.clone() }
}

/// The pods that have no address yet, each with the addresses that stand for its Subnet.
pub fn assumed_endpoints(index: &Index) -> FxHashMap<EndpointId, Endpoint> {
    let cluster = index.cluster();
    let assume = |endpoint: &Endpoint| {
        let pod =
            endpoint.pod.as_ref().filter(|pod| pod.addresses.is_empty() && !endpoint.id.network.is_attachment())?;
        let subnet = Home::of_pod(cluster, &endpoint.id.namespace, pod).subnet(cluster)?;
        Some((
            endpoint.id.clone(),
            at_addresses(endpoint, &assumed_addresses(subnet, pod.wanted_addresses()), index.routing()),
        ))
    };
    index.endpoints().iter().filter(|_| cluster.subnets().next().is_some()).filter_map(assume).collect()
}

/// Takes its address and port from each pod that a change gives another Subnet, as its next start will.
pub fn restart_moved_pods(old: &Cluster, new: &mut Cluster) {
    let is_moved = |(id, pod): &(&Id, &Arc<Pod>)| {
        let Some((was, address)) = old.pod(id).and_then(|was| Some((was, *was.addresses.first()?))) else {
            return false;
        };
        let is_at_home = |cluster: &Cluster, pod: &Pod| {
            let own = subnet_at(cluster, &was.address_space, address);
            own.is_some_and(|(name, _)| Home::of_pod(cluster, &id.namespace, pod).subnets.contains(&name))
        };
        let may_move = pod.addresses == was.addresses && (pod.wanted_subnet().is_some() || is_at_home(old, was));
        pod.addresses.is_empty() || (may_move && !is_at_home(new, pod))
    };
    let moved = new.pods().filter(|_| old.subnets().next().is_some()).filter(is_moved);
    for (id, pod) in moved.map(|(id, pod)| (id.clone(), Pod::clone(pod))).collect::<Vec<_>>() {
        new.set(Id::new(Kind::PodSwitchPort, id.namespace.clone(), id.name.clone()), None);
        new.set(
            id,
            Some(Object::Pod(Arc::new(Pod { addresses: Box::default(), address_space: Network::DEFAULT, ..pod }))),
        );
    }
}
