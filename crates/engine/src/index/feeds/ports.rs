//! Fills port groups.

use model::objects::{Mode, Name};

use super::Context;
use crate::compile::{GroupKey, Names, Sink};
use crate::index::endpoint::Endpoint;
use crate::northbound::Step;
use crate::northbound::rows::{Member, RowId};

impl Context<'_> {
    /// Counts an endpoint's ports in or out of the groups that a sink fills.
    pub(super) fn update_groups(&mut self, sink: &Sink, endpoint: &Endpoint, step: Step) {
        if endpoint.ports().next().is_none() {
            return;
        }
        match sink {
            Sink::Group(group, key) => self.update_group(group, endpoint, step, || (**key).clone()),
            Sink::Isolate(group, isolation) => {
                let key = || GroupKey::Isolation(endpoint.id.namespace.clone(), *isolation);
                self.update_group(group, endpoint, step, key);
            }
            Sink::OwnNode(mode) => {
                let Some(node) = endpoint.node() else { return };
                let space = endpoint.id.network.address_space();
                let key = GroupKey::Node(node.clone(), space.clone(), *mode);
                self.update_group_of(key, endpoint, step, |names| match mode {
                    Mode::Enforced => names.node_group(node, space),
                    Mode::Staged => names.staging_node_group(node, space),
                });
            }
            Sink::Probes => {
                // In another VPC, the node's address can be any pod's.
                let Some(node) = endpoint.node().filter(|_| !endpoint.is_in_custom_vpc()) else { return };
                self.update_group_of(GroupKey::Probes(node.clone()), endpoint, step, |names| names.probes_group(node));
            }
            Sink::Shared(rule) => {
                // A default deny's group lets in its own node, so each node needs one.
                let is_by_node = rule.is_default_deny() || self.settings.cni.profile().layout.shares_by_node();
                let node = endpoint.node().filter(|_| is_by_node).map_or_else(Name::default, Name::clone);
                let key = GroupKey::Shared(rule.clone(), node.clone());
                self.update_group_of(key, endpoint, step, |names| names.shared_group(rule, &node));
            }
            Sink::Addresses(_) | Sink::OverBudget(_) => {}
        }
    }

    fn update_group_of(&mut self, key: GroupKey, endpoint: &Endpoint, step: Step, name: impl Fn(&Names) -> RowId) {
        let group = self.group_names.entry(key.clone()).or_insert_with(|| name(&self.compiler.names)).clone();
        self.update_group(&group, endpoint, step, || key.clone());
    }

    /// Marks the group as stale when it gains its first port or loses its last, and likewise with its second switch.
    fn update_group(&mut self, group: &RowId, endpoint: &Endpoint, step: Step, key: impl Fn() -> GroupKey) {
        if endpoint.switch.is_some_and(|switch| self.switches.count(group, switch, step)) {
            self.stale.insert(key());
        }
        for port in endpoint.ports() {
            let is_first_or_last = self.desired.update_member(group, Member::Port(port), step);
            if is_first_or_last {
                self.stale.insert(key());
            }
        }
    }
}
