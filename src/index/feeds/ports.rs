//! Fills port groups.

use super::Context;
use crate::compile::{GroupKey, SharedRule, Sink};
use crate::index::endpoint::Endpoint;
use crate::northbound::rows::{Member, RowId};
use crate::northbound::{Counted, Step};
use crate::objects::{Direction, Name};

impl Context<'_> {
    /// Counts an endpoint's ports in or out of the groups that a sink fills.
    pub(super) fn update_groups(&mut self, sink: &Sink, endpoint: &Endpoint, step: Step) {
        if endpoint.ports().next().is_none() {
            return;
        }
        match sink {
            Sink::Group(group, key) => self.update_group(group, endpoint, step, || (**key).clone()),
            Sink::Isolate(group, direction) => {
                self.update_group(group, endpoint, step, || {
                    GroupKey::Isolation(endpoint.id.namespace.clone(), *direction)
                });
                if self.settings.shares_essential_traffic() {
                    self.update_shared_group(self.compiler.essential_rule(*direction), endpoint, step);
                }
                if *direction == Direction::Ingress
                    && let Some(node) = endpoint.node()
                {
                    let names = &self.compiler.names;
                    let group = self.node_groups.entry(node.clone()).or_insert_with(|| names.node_group(node)).clone();
                    self.update_group(&group, endpoint, step, || GroupKey::Node(node.clone()));
                }
            }
            Sink::Shared(rule) => self.update_shared_group(rule, endpoint, step),
            Sink::Addresses(_) | Sink::OverBudget(_) => {}
        }
    }

    fn update_shared_group(&mut self, rule: &SharedRule, endpoint: &Endpoint, step: Step) {
        let node = match endpoint.node() {
            Some(node) if !self.settings.cni.has_switch_per_node() => node.clone(),
            _ => Name::default(),
        };
        let group = self.compiler.names.shared_group(rule, &node);
        self.update_group(&group, endpoint, step, || GroupKey::Shared(rule.clone(), node.clone()));
    }

    /// Marks the group as stale when it gains its first port or loses its last.
    fn update_group(&mut self, group: &RowId, endpoint: &Endpoint, step: Step, key: impl Fn() -> GroupKey) {
        for port in endpoint.ports() {
            if self.desired.update_member(group, Member::Port(port), step) == Counted::FirstOrLastMember {
                self.stale.insert(key());
            }
        }
    }
}
