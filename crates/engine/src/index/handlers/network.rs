//! The handlers for what the CNIs say of their networks.

use model::objects::{EndpointKind, Id, Kind, Name, Object};

use super::announce;
use super::node::outdate_groups_of;
use crate::index::endpoint::EndpointId;
use crate::index::state::{Stale, State};

pub fn handle_definition(id: &Id, old: Option<&Object>, new: Option<&Object>, state: &State, stale: &mut Stale) {
    let _span = tracing::debug_span!("network", object = %id).entered();
    announce(old, new);
    outdate_primary_network(&id.namespace, state, stale);
    // The switches of a network get the admission gate only while the network is defined.
    let networks: Vec<_> =
        old.into_iter().chain(new).filter_map(Object::as_network_definition).map(|it| &it.network).collect();
    for (id, _) in state.cluster.of_kind(Kind::Switch) {
        if state.cluster.switch(id).is_some_and(|switch| networks.contains(&&switch.address_space)) {
            stale.endpoints.push(EndpointId::new(EndpointKind::NonPodPorts, "", id.name.clone()));
        }
    }
}

/// A namespace's pods and policies move with its primary network.
pub fn outdate_primary_network(namespace: &Name, state: &State, stale: &mut Stale) {
    stale.outdate_policies_in(namespace, state);
    stale.endpoints.extend(state.cluster.pods_in(namespace).map(|(id, _)| EndpointId::pod(id)));
}

pub fn handle_router(id: &Id, old: Option<&Object>, new: Option<&Object>, stale: &mut Stale) {
    let _span = tracing::debug_span!("network", object = %id).entered();
    announce(old, new);
    stale.routing = true;
}

/// The routers decide in which VPCs each address means its pod, its node or its domain name.
pub fn update_routing(state: &mut State, stale: &mut Stale) {
    if !std::mem::take(&mut stale.routing) {
        return;
    }
    let old = std::mem::replace(&mut state.routing, state.cluster.routing());
    stale.ranges = true;
    for (kind, endpoint_kind) in [
        (Kind::Node, EndpointKind::Node),
        (Kind::Node, EndpointKind::SendingNode),
        (Kind::DnsAnswer, EndpointKind::DomainName),
    ] {
        stale
            .endpoints
            .extend(state.cluster.of_kind(kind).map(|(id, _)| EndpointId::new(endpoint_kind, "", id.name.clone())));
    }
    for space in old.underlay_vpcs().chain(state.routing.underlay_vpcs()) {
        state.cluster.of_kind(Kind::Node).for_each(|(id, _)| outdate_groups_of(&id.name, space, state, stale));
    }
    if !(old.linked().is_empty() && state.routing.linked().is_empty()) {
        stale.endpoints.extend(state.cluster.pods().map(|(id, _)| EndpointId::pod(id)));
    }
}

pub fn handle_vip(id: &Id, old: Option<&Object>, new: Option<&Object>, stale: &mut Stale) {
    let _span = tracing::debug_span!("network", object = %id).entered();
    announce(old, new);
    stale.endpoints.push(EndpointId::new(EndpointKind::Vip, "", id.name.clone()));
}
