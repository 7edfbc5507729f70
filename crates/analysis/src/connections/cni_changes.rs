//! What the CNI's own objects leave in doubt about a change.

use model::objects::{Cluster, Direction, Id, Kind, Object, Pod, Ranges, SubnetAcl, Vpc};

use super::caveats::{doubts_about_pod, unfollowed_routes};
use super::changes::Changes;
use super::subnets::{asks_beyond_names, doubt_about_home, moved_namespaces, named_namespaces};
use super::world::World;
use crate::Gap;

/// `are_files` says that the cluster may have objects which the worlds lack.
pub fn gaps_of_cni(worlds: [&World; 2], changes: &Changes, are_files: bool, opens_nothing: bool) -> Vec<Gap> {
    let (clusters @ [before, after], mut gaps) = (worlds.map(World::cluster), Vec::new());
    if changes.ids.is_empty() {
        return gaps;
    }
    gaps.extend(worlds.iter().flat_map(|world| world.doubts()));
    // What a router drops beyond our sight, it drops before and after a change to anything else.
    let changes_routes = changes.ids.iter().any(|id| matches!(id.kind, Kind::Vpc | Kind::Subnet));
    gaps.extend(clusters.iter().flat_map(|cluster| unfollowed_routes(cluster, |_| changes_routes)));
    for id in &changes.ids {
        gaps.extend(unjudged_change(clusters, id, are_files).map(|why| Gap::UnjudgedChange(id.clone(), why)));
        gaps.extend(of_pod(clusters, id, are_files));
    }
    for namespace in moved_namespaces(clusters) {
        let why = clusters.into_iter().find_map(|cluster| doubt_about_home(cluster, &namespace, &Pod::default()));
        gaps.extend(why.map(|why| Gap::UnknownSubnet(namespace, why)));
    }
    if opens_nothing {
        let kept = before.of_kind(Kind::Namespace).filter(|(id, _)| after.get(id).is_some()).map(|(id, _)| &id.name);
        let moved = kept.filter(|name| worlds[0].address_space_of(name) != worlds[1].address_space_of(name));
        gaps.extend(moved.cloned().map(Gap::ChangedNetwork));
        gaps.extend(clusters.into_iter().flat_map(|cluster| names_in_ranges(cluster, changes)));
    }
    gaps
}

/// A pod that stays as it is needs no known place, since the pods that could exist are judged in every one.
fn of_pod(clusters: [&Cluster; 2], id: &Id, are_files: bool) -> Vec<Gap> {
    let [old, new] = clusters.map(|cluster| cluster.pod(id));
    let asks_for_more = old.and_then(|it| it.placement.as_ref()) != new.and_then(|it| it.placement.as_ref());
    let mut gaps = Vec::new();
    for (cluster, pod) in clusters.into_iter().filter(|_| new.is_some()).filter_map(|it| Some((it, it.pod(id)?))) {
        let subnet = pod.wanted_subnet().map(|name| Id::global(Kind::Subnet, name.clone()));
        let missing = subnet.filter(|subnet| are_files && asks_for_more && cluster.get(subnet).is_none());
        gaps.extend(missing.map(|object| Gap::MissingObject { pod: id.path(), object }));
        gaps.extend(doubts_about_pod(cluster, id, pod, are_files && asks_for_more));
    }
    gaps
}

/// Why the change to an object may do more than its record shows.
fn unjudged_change(clusters: [&Cluster; 2], id: &Id, are_files: bool) -> Option<&'static str> {
    let versions = clusters.map(|cluster| cluster.get(id));
    let [old, new] = versions.map(|version| match version {
        Some(Object::Ranges(subnet)) => subnet.namespaces.iter().filter(|it| asks_beyond_names(it)).collect(),
        Some(Object::UserDefinedNetwork(network)) => Vec::from_iter(&network.namespaces),
        _ => Vec::new(),
    });
    let is_absent = |name| clusters.iter().any(|cluster| cluster.namespace(name).is_none());
    let may_take_others = old.iter().chain(&new).any(|it| asks_beyond_names(it) || named_namespaces(it).any(is_absent));
    if are_files && old != new && may_take_others {
        return Some("it can select namespaces that the files lack");
    }
    match versions {
        [Some(Object::UserDefinedNetwork(old)), Some(Object::UserDefinedNetwork(new))] => {
            (old.subnets != new.subnets).then_some("its pods get other addresses")
        }
        [Some(Object::Ranges(old)), Some(Object::Ranges(new))] => {
            tracks_other_connections(old, new).then_some("one of its ACLs treats replies differently")
        }
        _ => {
            let vpcs = versions.map(|version| if let Some(Object::Vpc(vpc)) = version { Some(&**vpc) } else { None });
            unjudged_routes(clusters, vpcs)
        }
    }
}

fn tracks_other_connections(old: &Ranges, new: &Ranges) -> bool {
    let is_restated = |a: &SubnetAcl, b: &SubnetAcl| {
        a.action != b.action
            && [a, b].iter().all(|acl| acl.action.starts_with("allow"))
            && (&a.direction, &a.r#match) == (&b.direction, &b.r#match)
    };
    old.access.acls.iter().any(|a| !new.access.acls.contains(a) && new.access.acls.iter().any(|b| is_restated(a, b)))
}

fn unjudged_routes(clusters: [&Cluster; 2], versions: [Option<&Vpc>; 2]) -> Option<&'static str> {
    let space = &versions.into_iter().flatten().next()?.space;
    let [old, new] = versions.map(|vpc| {
        let is_to_a_host =
            |hop| !vpc.into_iter().flat_map(|it| &it.peerings).flat_map(|(_, nets)| nets).any(|net| net.contains(hop));
        vpc.into_iter().flat_map(|it| &it.routes).filter(|(_, hop)| is_to_a_host(hop)).collect::<Vec<_>>()
    });
    let takes_over =
        |route: &&(_, _)| !old.contains(route) && (!space.is_separate() || old.iter().any(|it| it.0 == route.0));
    if new.iter().any(takes_over) || (!space.is_separate() && old.len() > new.len()) {
        return Some("a route gets another next hop");
    }
    let has_subnets = clusters.iter().any(|cluster| cluster.subnets().any(|(_, it)| it.address_space == *space));
    let has_routes = versions.into_iter().flatten().any(|vpc| !vpc.routes.is_empty());
    (has_routes && !has_subnets).then_some("its Subnets are not known")
}

/// A name is judged as if no range but the widest had its addresses. That can hide what a change does to those.
fn names_in_ranges(cluster: &Cluster, changes: &Changes) -> Vec<Gap> {
    let has_names = |id: &Id| cluster.firewall_names().any(|(namespace, _)| *namespace == id.namespace);
    let firewalls = cluster.egress_firewalls().filter(|(id, _)| changes.touch(&id.namespace) && has_names(id));
    let in_doubt = firewalls.filter(|(id, firewall)| {
        let policies = || cluster.policies_in(&id.namespace).chain(cluster.cluster_policies());
        let blocks = policies().flat_map(|(_, it)| it.rules(Direction::Egress)).flat_map(|rule| rule.blocks());
        let mut ranges = blocks.flat_map(|block| block.except.iter().chain([&block.cidr])).chain(firewall.ranges());
        let has_changed =
            changes.contains(id) || policies().any(|(id, it)| it.governs(Direction::Egress) && changes.contains(id));
        has_changed && ranges.any(|net| net.prefix_len() > 0)
    });
    in_doubt.map(|(id, _)| Gap::NamesInRanges(id.namespace.clone())).collect()
}
