//! Chooses the possible pods that an answer lists: for a selector, those that barely match it and those that barely fail.
//!
//! They make an answer easy to read. That it misses nothing is the work of `witness`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use model::cni::JOIN_SUBNET;
use model::objects::{
    Cluster, EndpointKind, GroupMembership, Id, Kind, NAMESPACE_LABEL, Name, Network, Networks, Object, PortRef,
    Ranges, Selection, Selector,
};

use super::changes::Changes;
use super::fingerprint::mentions;
use super::mistakes::anywhere;
use super::near_matches::{ANY_VALUE, LabelMap, combinations, fewest_labels, near_matches};
use super::possible::{Sketch, Sketches, known_labels, name_label};
use super::subnets::{moved_namespaces, subnet_at};
use super::world::World;

/// For the selectors that bear on a change. The namespaces in `focus` get their own, whatever selects them.
pub fn for_changes(worlds: [&World; 2], changes: &Changes, focus: &[String]) -> Sketches {
    let clusters = worlds.map(World::cluster);
    let changed = |kind| changes.ids.iter().filter(move |id| id.kind == kind);
    let mut pods = Vec::new();
    for (id, cluster) in changed(Kind::Pod).flat_map(|id| clusters.map(|cluster| (id, cluster))) {
        pods.extend(cluster.namespace(&id.namespace).zip(cluster.get(id).and_then(Object::labels)));
    }
    let relabelled: Vec<_> = changed(Kind::Namespace)
        .filter_map(|id| {
            let [old, new] = clusters.map(|cluster| cluster.get(id).and_then(Object::labels).cloned());
            Some((&id.name, old.unwrap_or_else(|| name_label(&id.name).into()), new?))
        })
        .collect();

    let mut mentioned = BTreeSet::new();
    for (world, (id, policy)) in worlds.iter().flat_map(|world| world.cluster().policies().map(move |it| (world, it))) {
        let mut bears_on_a_change = changes.contains(id);
        for Selection { namespaces, labels, .. } in policy.selections().filter(|it| it.kind.includes_pods()) {
            bears_on_a_change |= pods.iter().any(|(home, own)| labels.matches(own) && namespaces.matches(&home.labels));
            for (name, ..) in
                relabelled.iter().filter(|(_, old, new)| namespaces.matches(old) != namespaces.matches(new))
            {
                mentioned.insert((Selection::pods(Selector::namespace(name), labels.clone()), Vec::new()));
                bears_on_a_change = true;
            }
        }
        if bears_on_a_change {
            mentioned.insert((Selection::pods(policy.subject.namespaces.clone(), Selector::default()), Vec::new()));
            mentioned.extend(mentions(world, policy));
        }
    }
    let mut sketches = Sketches::from_iter((!changes.ids.is_empty()).then(Default::default));
    for (selection, ports) in &mentioned {
        let is_selected = |name: &Name| {
            let mut versions = clusters.iter().filter_map(|cluster| cluster.namespace(name));
            selection.kind.includes_pods() && versions.any(|namespace| selection.namespaces.matches(&namespace.labels))
        };
        let in_focus = focus.iter().map(Name::from).filter(is_selected).map(|name| name_label(&name));
        let namespaces = [near_matches(&selection.namespaces), in_focus.collect()].concat();
        add(&mut sketches, selection, [namespaces, near_matches(&selection.labels)], ports, &worlds);
    }
    // An example needs an address that it could have both before and after.
    let is_lasting = |sketch: &Sketch| {
        sketch
            .address
            .is_none_or(|(address, _)| clusters.iter().all(|it| subnet_at(it, &sketch.network, address).is_some()))
    };
    let governed = changes.ids.iter().flat_map(|id| clusters.into_iter().flat_map(|cluster| governed_by(id, cluster)));
    let moved = moved_namespaces(clusters).into_iter().map(|name| in_namespace(&name));
    governed.filter(is_lasting).chain(moved).for_each(|sketch| _ = sketches.entry(sketch).or_default());
    copy_into_vpcs(&mut sketches, &worlds, |namespace| {
        changes.namespaces.as_ref().is_some_and(|it| it.contains(namespace))
    });
    sketches
}

/// For the selectors that can take pods which the world lacks: those that look beyond one namespace or take nothing.
pub fn for_what_is_absent(world: &World) -> Sketches {
    let (mut sketches, mut peers) = (Sketches::new(), BTreeSet::new());
    let is_absent = |selection: &Selection| {
        let on_any_network = Selection { kind: EndpointKind::HostNetworkPod, ..selection.clone() };
        world
            .index
            .endpoints()
            .select(&anywhere(if selection.kind.includes_pods() { &on_any_network } else { selection }))
            .next()
            .is_none()
    };
    let looks_far =
        |selection: &Selection| selection.kind.includes_pods() && selection.namespaces.only_namespace().is_none();
    let add_example = |sketches: &mut Sketches, (selection, ports): &(Selection, Vec<PortRef>)| {
        add(sketches, selection, [&selection.namespaces, &selection.labels].map(fewest_labels), ports, &[world]);
    };
    for (_, policy) in world.policies() {
        let mut wanted = mentions(world, policy).map(|it| (looks_far(&it.0) || is_absent(&it.0)).then_some(it));
        wanted.next().flatten().inspect(|subject| add_example(&mut sketches, subject));
        peers.extend(wanted.flatten());
    }
    for peer @ (selection, _) in &peers {
        // A peer most likely means the absent pods that a policy of its namespace is for.
        let is_meant = |home: &Name| {
            let first = Sketch { namespace: name_label(home), ..Sketch::default() };
            let mut own =
                sketches.range(&first..).map(|(sketch, _)| sketch).take_while(|it| it.namespace == first.namespace);
            own.any(|sketch| selection.labels.matches(&sketch.labels.clone().into()))
        };
        if !selection.namespaces.only_namespace().is_some_and(is_meant) {
            add_example(&mut sketches, peer);
        }
    }
    copy_into_vpcs(&mut sketches, &[world], |_| true);
    let cluster = world.cluster();
    let objects =
        [Kind::Subnet, Kind::SecurityGroup, Kind::EgressFirewall].into_iter().flat_map(|kind| cluster.of_kind(kind));
    // A block that is within a Subnet stands for pods, and is listed as no range.
    let blocks = world.blocks().flat_map(|block| {
        let subnets = cluster.subnets().filter(|(_, subnet)| subnet.nets.iter().any(|net| net.contains(&block.cidr)));
        subnets.filter_map(|(_, subnet)| Some(at_address(subnet, block.nets().last()?.broadcast(), block.cidr)))
    });
    objects
        .flat_map(|(id, _)| governed_by(id, cluster))
        .chain(blocks)
        .for_each(|sketch| _ = sketches.entry(sketch).or_default());
    sketches
}

/// A pod that stands for any, and for each peer that leaves some pods out, those that barely match it and barely fail.
/// Without them a summary would say "any pod" where there are exceptions, or hide that any new pod gets in.
pub fn add_for_summary(sketches: &mut Sketches, world: &World) {
    sketches.entry(Sketch::default()).or_default();
    let peers = world.policies().flat_map(|(_, policy)| mentions(world, policy).skip(1));
    let peers: BTreeSet<_> =
        peers.filter(|(it, _)| it.namespaces.refuses_labels() || it.labels.refuses_labels()).collect();
    for (selection, ports) in &peers {
        add(sketches, selection, [&selection.namespaces, &selection.labels].map(near_matches), ports, &[world]);
    }
}

/// A pod for each Subnet, security group or namespace that one of the CNI's objects is for.
fn governed_by(id: &Id, cluster: &Cluster) -> Vec<Sketch> {
    let in_subnet = |subnet: &Ranges| subnet.nets.first().map(|net| at_address(subnet, net.broadcast(), *net));
    match cluster.get(id) {
        Some(Object::Ranges(subnet)) if id.kind == Kind::Subnet && id.name != JOIN_SUBNET => {
            Vec::from_iter(in_subnet(subnet))
        }
        Some(Object::Vpc(vpc)) => cluster
            .subnets()
            .filter(|(_, it)| it.address_space == vpc.space)
            .filter_map(|(_, it)| in_subnet(it))
            .collect(),
        Some(Object::SecurityGroup(_)) => {
            let label = GroupMembership { group: id.name.clone(), network: Network::DEFAULT }.label();
            vec![Sketch { labels: [(label, ANY_VALUE)].into(), ..Sketch::default() }]
        }
        Some(Object::UserDefinedNetwork(network)) if let Some(selector) = &network.namespaces => {
            let selected =
                cluster.of_kind(Kind::Namespace).filter(|(_, it)| it.labels().is_some_and(|it| selector.matches(it)));
            selected.map(|(id, _)| in_namespace(&id.name)).collect()
        }
        Some(Object::UserDefinedNetwork(_) | Object::EgressFirewall(_)) => vec![in_namespace(&id.namespace)],
        _ => Vec::new(),
    }
}

fn in_namespace(name: &Name) -> Sketch {
    Sketch { namespace: name_label(name), ..Sketch::default() }
}

fn at_address(subnet: &Ranges, address: IpAddr, cidr: IpNet) -> Sketch {
    Sketch { address: Some((address, cidr)), network: subnet.address_space.clone(), ..Sketch::default() }
}

/// The known pods of a custom VPC meet only the possible pods that are in it too. So each VPC with a pod of a namespace
/// that `is_meant` gets a copy of the sketches of that namespace, and of those that name none.
fn copy_into_vpcs(sketches: &mut Sketches, worlds: &[&World], is_meant: impl Fn(&Name) -> bool) {
    let endpoints = worlds.iter().filter(|world| world.has_vpcs()).flat_map(|world| world.index.endpoints().iter());
    let ids = endpoints.map(|it| &it.id).filter(|id| id.kind == EndpointKind::Pod && id.network.is_separate());
    let homes: BTreeSet<_> =
        ids.filter(|id| is_meant(&id.namespace)).map(|id| (&id.namespace, id.network.address_space())).collect();
    let mut copies = Sketches::new();
    for (sketch, ports) in sketches.iter().filter(|(sketch, _)| !sketch.is_node && sketch.address.is_none()) {
        let own =
            homes.iter().filter(|(home, _)| sketch.namespace.get(NAMESPACE_LABEL).is_none_or(|name| name == *home));
        copies.extend(
            own.map(|(_, space)| (Sketch { network: sketch.network.moved_to(space), ..sketch.clone() }, ports.clone())),
        );
    }
    sketches.extend(copies);
}

fn add(
    sketches: &mut Sketches,
    selection: &Selection,
    [namespaces, labels]: [Vec<LabelMap>; 2],
    ports: &[PortRef],
    worlds: &[&World],
) {
    let is_node = selection.kind == EndpointKind::Node;
    if !(is_node || selection.kind.includes_pods()) || selection.is_impossible() {
        return;
    }
    let network = match &selection.networks {
        Networks::Only(networks) => networks.first().cloned().unwrap_or_default(),
        _ => Network::DEFAULT,
    };
    for (namespace, labels) in combinations(&namespaces, &labels) {
        let mut namespace = namespace.clone();
        match namespace.get(NAMESPACE_LABEL) {
            Some(name) if *name == ANY_VALUE => drop(namespace.remove(NAMESPACE_LABEL)),
            Some(name) if known_labels(worlds, name).is_some() => namespace = name_label(name),
            _ => {}
        }
        let sketch =
            Sketch { is_node, namespace, labels: labels.clone(), network: network.clone(), ..Sketch::default() };
        sketches.entry(sketch).or_default().extend(ports.iter().cloned());
    }
}
