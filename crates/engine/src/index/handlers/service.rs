//! The handler for the backends of the Services that policies name.

use model::objects::{BackendGroup, Backends, EndpointKind, Id, ServiceName};

use super::announce;
use crate::index::endpoint::EndpointId;
use crate::index::state::{Stale, State};

pub fn handle(id: &Id, old: Option<&Backends>, new: Option<&Backends>, state: &State, stale: &mut Stale) {
    let _span = tracing::debug_span!("service", object = %id).entered();
    announce(old, new);
    let service = ServiceName::of_id(id);
    let [old, new] = [old, new].map(|backends| {
        let endpoint = |group: &BackendGroup| EndpointId::new(EndpointKind::Backends, "", group.name(&service));
        Vec::from_iter(backends.into_iter().flat_map(|it| &it.groups).map(endpoint))
    });
    // Other addresses change only a set. Other ports change the ACLs.
    if old != new {
        for (id, policy) in state.cluster.policies().filter(|(_, it)| it.services().any(|it| *it == service)) {
            stale.outdate_policy(&policy.source, &state.port_counts);
            if state.has_staged_policy(&id.namespace) {
                stale.outdate_staging_in(&id.namespace, &state.port_counts);
            }
        }
    }
    stale.endpoints.extend(old.into_iter().chain(new));
}
