//! The handler for nodes, and for the switches and router ports that connect them.

use model::cni::RouterPortRole;
use model::objects::{Direction, EndpointKind, Id, Kind, Mode, Name, Network, Object};

use super::announce;
use crate::compile::{GroupKey, Isolation, Nodes};
use crate::index::endpoint::EndpointId;
use crate::index::state::{Stale, State};

pub fn handle(id: &Id, old: Option<&Object>, new: Option<&Object>, state: &mut State, stale: &mut Stale) {
    let _span = tracing::debug_span!("node", object = %id).entered();
    announce(old, new);
    stale.nodes |= id.kind != Kind::Switch;
    stale.ranges |= id.kind == Kind::Node;
    if id.kind == Kind::NodeSwitchPort && state.settings.omits_empty_groups() {
        choose_placeholder(state, stale);
    }
    let endpoint = |kind| EndpointId::new(kind, "", id.name.clone());
    match id.kind {
        Kind::Switch => stale.endpoints.push(endpoint(EndpointKind::NonPodPorts)),
        Kind::RouterPort => match state.settings.cni.router_port_role(&id.name) {
            RouterPortRole::Gateway => stale.endpoints.push(endpoint(EndpointKind::Gateway)),
            RouterPortRole::Node(node) => outdate_node(&node, state, stale),
            RouterPortRole::None => {}
        },
        Kind::NodeSwitchPort if state.settings.cni.node_of(id) != id.name => {
            // The port is on some separate network, which its name does not tell for sure.
            let node = state.settings.cni.node_of(id).into();
            state
                .port_counts
                .spaces_of(&Name::default())
                .for_each(|network| outdate_groups_of(&node, network, state, stale));
        }
        _ => {
            note_dpu_host(&id.name, state);
            outdate_node(&id.name, state, stale);
        }
    }
}

/// Only the database of one node has one. In a central database a node that left would move every dormant group.
fn choose_placeholder(state: &mut State, stale: &mut Stale) {
    let ports = state.cluster.of_kind(Kind::NodeSwitchPort).filter_map(|(_, object)| object.as_port());
    let mut ports = ports.filter(|port| !port.address_space.is_separate()).map(|port| port.uuid);
    let placeholder = ports.next().filter(|_| ports.next().is_none());
    if std::mem::replace(&mut state.placeholder, placeholder) != placeholder {
        state.cluster.policies().for_each(|(_, policy)| stale.outdate_policy(&policy.source, &state.port_counts));
    }
}

/// A node whose own port is in this database is served by this controller, whatever its labels.
fn note_dpu_host(name: &Name, State { cluster, settings, dpu_hosts_without_controller, .. }: &mut State) {
    let node = cluster.node(&Id::global(Kind::Node, name.clone()));
    let is_here = cluster.port(&Id::global(Kind::NodeSwitchPort, name.clone())).is_some();
    if !is_here && node.is_some_and(|node| settings.cni.profile().lacks_controller_on_dpu(&node.labels)) {
        dpu_hosts_without_controller.insert(name.clone());
    } else {
        dpu_hosts_without_controller.remove(name);
    }
}

/// These are the groups that let the node reach its pods.
pub fn outdate_groups_of(node: &Name, space: &Network, state: &State, stale: &mut Stale) {
    stale.groups.extend([Mode::Enforced, Mode::Staged].map(|mode| GroupKey::Node(node.clone(), space.clone(), mode)));
    for isolation in Isolation::all().filter(|isolation| isolation.direction == Direction::Ingress) {
        let rules = [false, true].map(|logs| state.compiler.shared_default_deny(isolation, space, logs));
        stale.groups.extend(rules.map(|rule| GroupKey::Shared(rule, Nodes::One(node.clone()))));
    }
}

fn outdate_node(node: &Name, state: &State, stale: &mut Stale) {
    for space in state.routing.underlay_vpcs().chain([&Network::DEFAULT]) {
        outdate_groups_of(node, space, state, stale);
    }
    stale.groups.insert(GroupKey::Probes(node.clone()));
    stale
        .endpoints
        .extend([EndpointKind::Node, EndpointKind::SendingNode].map(|kind| EndpointId::new(kind, "", node.clone())));
    for namespace in state.settings.cni.host_network_namespaces() {
        stale.endpoints.push(EndpointId::new(EndpointKind::Host, namespace, node.clone()));
    }
}
