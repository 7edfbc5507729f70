//! The pod handler. A pod is described twice: by the API server, and by its port in the database.

use model::objects::{EndpointKind, Id, Kind, Name, Network, Object, Pod};

use super::announce;
use crate::compile::GroupKey;
use crate::index::endpoint::EndpointId;
use crate::index::state::{Stale, State};
use crate::northbound::Step;

pub fn handle(id: &Id, old: Option<&Object>, new: Option<&Object>, state: &mut State, stale: &mut Stale) {
    let _span = tracing::debug_span!("pod", object = %id).entered();
    announce(old, new);
    if old.into_iter().chain(new).any(|object| matches!(object, Object::HostNetworkPod(_))) {
        stale.endpoints.push(EndpointId { kind: EndpointKind::HostNetworkPod, ..EndpointId::pod(id) });
    }
    let [old, new] = [old, new].map(|object| object?.as_pod().map(AsRef::as_ref));
    let vm_port =
        |pod: &Pod| Some((Id::new(Kind::PodSwitchPort, id.namespace.clone(), pod.vm_name.clone()?), id.name.clone()));
    if let Some(port) = old.and_then(vm_port) {
        state.vm_ports.remove(&port);
    }
    state.vm_ports.extend(new.and_then(vm_port));
    state.budgets.replace_pod(id, old, new);
    stale.endpoints.push(EndpointId::pod(id));
}

/// A port is named after its pod, or after the KubeVirt VM that some pods run.
pub fn handle_port(id: &Id, old: Option<&Object>, new: Option<&Object>, state: &mut State, stale: &mut Stale) {
    let _span = tracing::debug_span!("pod", object = %id).entered();
    announce(old, new);
    let [left, joined] = [old, new].map(|port| Some(&port?.as_port()?.address_space));
    if left != joined {
        for namespace in [&id.namespace, &Name::default()] {
            left.into_iter().for_each(|space| count_port(namespace, space, Step::Leave, state, stale));
            joined.into_iter().for_each(|space| count_port(namespace, space, Step::Join, state, stale));
        }
    }
    let main = Id::pod_port(&id.namespace, id.pod_and_attachment().0, None);
    let of_vm = state.vm_ports.range((main.clone(), Name::default())..).take_while(|(port, _)| *port == main);
    let pods = of_vm.map(|(_, pod)| pod).chain([&main.name]);
    stale.endpoints.extend(pods.map(|name| EndpointId { name: name.clone(), ..EndpointId::pod(id) }));
    if state.cluster.get(&Id::global(Kind::Vip, main.name.clone())).is_some() {
        stale.endpoints.push(EndpointId::new(EndpointKind::Vip, "", main.name));
    }
}

/// The policies of a namespace, and for the empty name those of the cluster, are compiled where it has ports.
fn count_port(namespace: &Name, space: &Network, step: Step, state: &mut State, stale: &mut Stale) {
    let spaces = [space, &Network::DEFAULT];
    let before = spaces.map(|space| state.needs_rows_in(namespace, space));
    state.port_counts.count(namespace, space, step);
    for (space, _) in
        spaces.into_iter().zip(before).filter(|(space, was)| state.needs_rows_in(namespace, space) != *was)
    {
        let policies = state.cluster.policies_in(namespace);
        stale.groups.extend(policies.map(|(_, policy)| GroupKey::Policy(policy.source.clone(), space.clone())));
    }
}
