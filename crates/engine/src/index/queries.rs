//! Gives the ACLs that would govern a pod, whether or not the cluster has that pod.

use model::objects::{Network, PolicyRef, Selection};

use super::Index;
use super::recipe::{PortPresence, Recipe, probes_feed};
use crate::compile::{AclSpec, Expr, Feed, Group, GroupKey, RuleRef, Sink};
use crate::northbound::rows::Acl;

/// One of the ways in which a policy puts its pods into port groups.
pub struct PortFeed {
    pub subject: Selection,
    pub sink: Sink,
    /// For a shared rule, the policy's own rule that it stands for.
    pub rule: Option<RuleRef>,
    /// Narrows the ACL to that rule, where it has the blocks of several.
    pub peers: Expr<Feed>,
}

impl Index {
    /// Those of a policy in one address space. They lead to every ACL by which it decides a verdict.
    pub fn port_feeds(&self, policy: &PolicyRef, space: &Network) -> Vec<PortFeed> {
        let key = GroupKey::Policy(policy.clone(), space.clone());
        let recipe = Recipe::new(&key, &self.state, PortPresence::Assumed);
        let feeds = recipe.port_feeds(&self.groups.sharers).into_iter().filter(|feed| feed.sink != Sink::Probes);
        let with_rules = |Feed { selection, sink }| {
            let rules = if let Sink::Shared(shared, _) = &sink { recipe.rules_behind(shared) } else { Vec::new() };
            let feed = |rule, peers| PortFeed { subject: selection.clone(), sink: sink.clone(), rule, peers };
            if rules.is_empty() {
                return vec![feed(None, Expr::TRUE)];
            }
            rules.into_iter().map(|(rule, peers)| feed(Some(rule), peers)).collect()
        };
        feeds.flat_map(with_rules).collect()
    }

    /// The way in which any NetworkPolicy puts all pods under their node's rule for probes, under a CNI that has that rule.
    pub fn probes_feed(&self) -> Option<PortFeed> {
        let mut policies = self.cluster().policies().map(|(_, policy)| policy).filter(|policy| !policy.is_staged());
        let Feed { selection, sink } = policies.find_map(|policy| probes_feed(policy, self.settings()))?;
        Some(PortFeed { subject: selection, sink, rule: None, peers: Expr::TRUE })
    }

    /// The group as it is once it has a port.
    pub fn compile(&self, key: &GroupKey) -> Option<Group<Feed>> {
        Recipe::new(key, &self.state, PortPresence::Assumed).group(&self.membership)
    }

    /// The row for one of such a group's ACLs.
    pub fn row(&self, group: &Group<Feed>, acl: &AclSpec<Feed>) -> Acl {
        let linked = acl.clone().map(|when| when.link(&mut |side, feed| self.membership.feeds.resolve(side, &feed)));
        self.compiler().row(group, &linked)
    }
}
