//! Fills port groups.

use super::FeedContext;
use crate::compile::Sink;
use crate::index::endpoint::Endpoint;
use crate::northbound::Step;
use crate::northbound::rows::Member;

impl FeedContext<'_> {
    /// Counts an endpoint's ports in or out of the groups that a sink fills.
    pub(super) fn update_groups(&mut self, sink: &Sink, endpoint: &Endpoint, step: Step) {
        if endpoint.ports().next().is_none() {
            return;
        }
        let id = &endpoint.id;
        let Some(key) = sink.group_key(&id.namespace, endpoint.node(), id.network.address_space()) else {
            return;
        };
        let group = match sink {
            Sink::Group(group, _) | Sink::Isolate(group, _) => group.clone(),
            _ => self.group_names.entry(key.clone()).or_insert_with_key(|key| self.compiler.names.group(key)).clone(),
        };
        // The group is stale when it gains its first port or loses its last, and likewise with its second switch.
        let mut is_stale = endpoint.switch.is_some_and(|switch| self.switches.count(&group, switch, step));
        for port in endpoint.ports() {
            is_stale |= self.desired.update_member(&group, Member::Port(port), step);
        }
        if is_stale {
            self.stale.insert(key);
        }
    }
}
