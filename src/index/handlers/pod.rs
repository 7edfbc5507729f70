//! The pod handler. A pod is described twice: by the API server, and by its port in the database.

use super::announce;
use crate::index::endpoint::EndpointId;
use crate::index::state::{Stale, State};
use crate::objects::{Id, Kind, Name, Object, Pod};

pub fn handle(id: &Id, old: Option<&Pod>, new: Option<&Pod>, state: &mut State, stale: &mut Stale) {
    let _span = tracing::debug_span!("pod", object = %id).entered();
    announce(old, new);
    let machine_port =
        |pod: &Pod| Some((Id::new(Kind::PodPort, id.namespace.clone(), pod.machine.clone()?), id.name.clone()));
    if let Some(port) = old.and_then(machine_port) {
        state.machines.remove(&port);
    }
    state.machines.extend(new.and_then(machine_port));
    state.budgets.replace_pod(id, old, new);
    stale.endpoints.push(EndpointId::pod(id));
}

/// A port is named after its pod, or after the machine that some pods run.
pub fn handle_port(id: &Id, old: Option<&Object>, new: Option<&Object>, state: &State, stale: &mut Stale) {
    let _span = tracing::debug_span!("pod", object = %id).entered();
    announce(old, new);
    let of_machine = state.machines.range((id.clone(), Name::default())..).take_while(|(port, _)| port == id);
    let pods = of_machine.map(|(_, pod)| pod).chain([&id.name]);
    stale.endpoints.extend(pods.map(|name| EndpointId { name: name.clone(), ..EndpointId::pod(id) }));
}
