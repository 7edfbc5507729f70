//! What bears on an answer and is not evaluated.

use std::collections::BTreeSet;

use model::cni::PrimaryNetwork;
use model::objects::{Cluster, Id, Kind, Name, Network, Pod};

use super::subnets::doubt_about_home;
use super::world::World;
use crate::{Diagnostic, Gap};

/// The warnings for the pods of the namespaces that are `meant`.
pub fn caveats(world: &World, meant: impl Fn(&Name) -> bool) -> Vec<Diagnostic> {
    let (cluster, cni) = (world.cluster(), &world.index.settings().cni);
    let namespaces = cluster.of_kind(Kind::Namespace).map(|(id, _)| &id.name);
    let undefined = namespaces.filter(|name| matches!(cni.primary_network(cluster, name), PrimaryNetwork::Unknown));
    let caveats: [(BTreeSet<_>, fn(_) -> _); 3] = [
        (undefined.collect(), Diagnostic::UndefinedNetwork),
        (cluster.firewall_names().map(|(namespace, _)| namespace).collect(), Diagnostic::FirewallNames),
        (
            cluster.of_kind(Kind::MultiNetworkPolicy).map(|(id, _)| &id.namespace).collect(),
            Diagnostic::MultiNetworkPolicies,
        ),
    ];
    let warnings = caveats.into_iter().filter_map(|(namespaces, caveat)| {
        let names: Vec<_> = namespaces.into_iter().filter(|name| meant(name)).cloned().collect();
        (!names.is_empty()).then(|| caveat(names))
    });
    warnings.collect()
}

/// What to say where a pod has no address, and one could matter.
pub fn assumed_address(world: &World) -> Diagnostic {
    if world.cluster().subnets().next().is_some() {
        Diagnostic::AssumedSubnetAddress
    } else {
        Diagnostic::AssumedPodAddress
    }
}

/// One for each of the VPCs that are `meant` and that steer packets in a way that we do not follow.
pub fn unfollowed_routes(cluster: &Cluster, meant: impl Fn(&Network) -> bool) -> Vec<Gap> {
    let vpcs = cluster.vpcs().filter(|vpc| meant(&vpc.space));
    vpcs.filter_map(|vpc| Some(Gap::UnfollowedRoutes { vpc: vpc.space.clone(), what: vpc.unfollowed? })).collect()
}

/// What is not known of a pod's Subnet and, if the cluster may have some that we lack, of its security groups.
pub fn doubts_about_pod(cluster: &Cluster, id: &Id, pod: &Pod, may_lack_groups: bool) -> Vec<Gap> {
    let groups = pod.memberships().iter().map(|it| Id::global(Kind::SecurityGroup, it.group.clone()));
    let missing = groups.filter(|group| may_lack_groups && cluster.get(group).is_none());
    let of_home =
        doubt_about_home(cluster, &id.namespace, pod).map(|why| Gap::UnknownSubnet(id.namespace.clone(), why));
    missing.map(|object| Gap::MissingObject { pod: id.path(), object }).chain(of_home).collect()
}
