//! The handlers for DNS answers, and for the ranges that no answer may lead to.

use model::objects::{DnsAnswer, EndpointKind, Id, Kind, Object};

use super::announce;
use crate::index::endpoint::EndpointId;
use crate::index::ranges::ClusterRanges;
use crate::index::state::{Stale, State};

pub fn handle_answer(id: &Id, old: Option<&DnsAnswer>, new: Option<&DnsAnswer>, state: &mut State, stale: &mut Stale) {
    let _span = tracing::debug_span!("dns", object = %id).entered();
    announce(old, new);
    for address in old.iter().flat_map(|old| &old.addresses) {
        state.answered.remove(&(*address, id.name.clone()));
    }
    state.answered.extend(new.iter().flat_map(|new| &new.addresses).map(|address| (*address, id.name.clone())));
    stale.endpoints.push(endpoint_of(id));
}

pub fn handle_ranges(id: &Id, old: Option<&Object>, new: Option<&Object>, stale: &mut Stale) {
    let _span = tracing::debug_span!("dns", object = %id).entered();
    announce(old, new);
    stale.ranges = true;
}

/// Working out the ranges takes a walk over the nodes, so it waits until some name has an address.
pub fn update_ranges(state: &mut State, stale: &mut Stale) {
    if state.answered.is_empty() || !std::mem::take(&mut stale.ranges) {
        return;
    }
    let ranges = ClusterRanges::of(&state.cluster, &state.settings);
    if ranges != state.ranges {
        state.ranges = ranges;
        stale.endpoints.extend(state.cluster.of_kind(Kind::DnsAnswer).map(|(id, _)| endpoint_of(id)));
    }
}

fn endpoint_of(answer: &Id) -> EndpointId {
    EndpointId::new(EndpointKind::DomainName, "", answer.name.clone())
}
