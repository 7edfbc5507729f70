//! Compiles what is stale, and links the result to the feeds' address sets.

use internment::ArcIntern;

use super::Index;
use crate::compile::{Expr, Feed, Group, SetRef, SetVariant, Side, Sink, allocate};
use crate::northbound::rows::{Pairs, RowId, Shape};
use crate::objects::{Direction, Id, Name, Stage};

/// What is compiled as one: at most one port group. Each can make later ones stale.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupKey {
    Policy(Id),
    Isolation(Name, Direction),
    Admission,
    Node(Name),
}

/// What a unit holds on to.
#[derive(Default)]
pub struct Compiled {
    group: Option<RowId>,
    feeds: Box<[usize]>,
}

static NO_NAMESPACE: Name = Name::new_inline("");

impl Index {
    /// Every port group, with its matches still typed, for evaluation.
    pub fn groups(&self) -> impl Iterator<Item = Group<SetRef>> {
        let resolve = |side, feed: Feed| among(side, self.feeds.sets(&feed));
        self.compiled.keys().filter_map(move |key| link(self.compile(key)?, resolve))
    }

    /// Whether a cluster policy's rules have found room in their tier.
    pub fn has_priorities(&self, cluster_policy: &Id) -> bool {
        self.first_priorities.contains_key(cluster_policy)
    }

    pub fn compile_stale(&mut self) {
        if std::mem::take(&mut self.priorities_are_stale) {
            self.allocate_priorities();
        }
        self.settle_budgets();
        let (feeds, mut cx) = self.feeds();
        feeds.update_stale_sets(&mut cx);
        while !self.stale.is_empty() {
            while let Some(key) = self.stale.pop_first() {
                self.rebuild(key);
            }
            let (feeds, mut cx) = self.feeds();
            feeds.sweep(&mut cx);
        }
    }

    fn allocate_priorities(&mut self) {
        let old = std::mem::take(&mut self.first_priorities);
        for tier in [Stage::Admin, Stage::Baseline] {
            // The sort is stable, so equal priorities go by name.
            let mut policies: Vec<_> =
                self.cluster.policies_in(&NO_NAMESPACE).filter(|(_, p)| p.stage == tier).collect();
            policies.sort_by_key(|(_, policy)| policy.priority);
            let sizes = policies
                .iter()
                .map(|(_, p)| (p.priority, p.rules(Direction::Ingress).len().max(p.rules(Direction::Egress).len())));
            for ((id, _), first_priority) in policies.iter().zip(allocate(&sizes.collect::<Vec<_>>())) {
                self.first_priorities.extend(first_priority.map(|first_priority| ((*id).clone(), first_priority)));
                if old.get(*id) != first_priority.as_ref() {
                    self.stale.insert(GroupKey::Policy((*id).clone()));
                }
            }
        }
    }

    /// The existence check: a unit whose object or namespace is gone compiles to nothing.
    fn compile(&self, key: &GroupKey) -> Option<Group<Feed>> {
        let settings = &self.settings;
        match key {
            GroupKey::Policy(id) => {
                let policy = self.cluster.policy(id).filter(|policy| !policy.subject.is_impossible())?;
                if policy.stage == Stage::Namespace {
                    let log = self.cluster.namespace(&id.namespace)?.log;
                    return (!self.over_budget.contains_key(id)).then(|| settings.compile_policy(policy, log, None));
                }
                let first_priority = *self.first_priorities.get(id).filter(|_| settings.tiers)?;
                Some(settings.compile_policy(policy, policy.log, Some(first_priority)))
            }
            GroupKey::Isolation(namespace, direction) => {
                let group = settings.compile_isolation(namespace, *direction, self.cluster.namespace(namespace)?.log);
                self.feeds.isolates(&group.id).then_some(group)
            }
            GroupKey::Admission => settings.strict_admission.then(|| settings.compile_admission()),
            GroupKey::Node(name) => {
                let group = settings.compile_node(name, &settings.cni.probe_addresses(&self.cluster, name));
                (self.desired.size(&group.id) > 0).then_some(group)
            }
        }
    }

    fn rebuild(&mut self, key: GroupKey) {
        let group = self.compile(&key);
        let mut wanted = Vec::new();
        if let GroupKey::Policy(id) = &key
            && id.kind.is_namespaced()
        {
            // A policy that is over budget has no group, and isolates its pods all the same.
            let policy = self.cluster.namespace(&id.namespace).and(self.cluster.policy(id));
            for direction in Direction::BOTH {
                self.stale.insert(GroupKey::Isolation(id.namespace.clone(), direction));
                if let Some(policy) =
                    policy.filter(|policy| !policy.subject.is_impossible() && policy.governs(direction))
                {
                    let sink = Sink::Isolate(self.settings.isolation_group(&id.namespace, direction), direction);
                    wanted.push(Feed { selection: policy.subject.clone(), sink });
                }
            }
        }

        // New feeds start before old ones stop, so what both need is never torn down.
        let (feeds, mut cx) = self.feeds();
        let mut held = Vec::new();
        let group = group.and_then(|group| {
            link(group, |side, feed| {
                held.push(feeds.acquire(feed.clone(), &mut cx));
                among(side, feeds.sets(&feed))
            })
        });
        if let Some(group) = &group {
            wanted.extend(
                group
                    .members
                    .iter()
                    .map(|selection| Feed { selection: selection.clone(), sink: Sink::Group(group.id.clone()) }),
            );
        }
        held.extend(wanted.into_iter().map(|feed| feeds.acquire(feed, &mut cx)));

        let old = self.compiled.remove(&key).unwrap_or_default();
        self.feeds.hand_over(&key, &old.feeds, &held);
        match (&group, old.group) {
            (Some(group), _) => {
                let acls = group
                    .acls
                    .iter()
                    .map(|acl| ArcIntern::new(acl.columns(group.owner.as_ref(), &self.settings)))
                    .collect();
                self.define_group(&group.id, Some(Shape { external_ids: group.external_ids.clone(), acls, rate: 0 }));
            }
            (None, Some(id)) => self.define_group(&id, None),
            (None, None) => {}
        }
        if group.is_some() || !held.is_empty() {
            self.compiled.insert(key, Compiled { group: group.map(|group| group.id), feeds: held.into() });
        }
    }

    /// Also keeps the meter in being for as long as an ACL logs.
    fn define_group(&mut self, id: &RowId, shape: Option<Shape>) {
        let logs = |shape: Option<&Shape>| usize::from(shape.is_some_and(|shape| shape.acls.iter().any(|acl| acl.log)));
        let now = logs(shape.as_ref());
        let before = logs(self.desired.define(id, shape).as_ref());
        if now != before {
            self.logging_groups = self.logging_groups + now - before;
            let meter =
                Shape { external_ids: Pairs::marked("logging", []), rate: self.settings.log_rate, ..Shape::default() };
            self.desired.define(&self.settings.meter(), (self.logging_groups > 0).then_some(meter));
        }
    }
}

/// Drops the ACLs that can match nothing, and the group if only essentials are left.
fn link(group: Group<Feed>, mut resolve: impl FnMut(Side, Feed) -> Expr<SetRef>) -> Option<Group<SetRef>> {
    let Group { id, owner, external_ids, members, acls } = group;
    let (essential, rest): (Vec<_>, Vec<_>) = acls.into_iter().partition(|acl| acl.purpose.serves_a_drop());
    let mut linked = |acl: crate::compile::AclSpec<Feed>| {
        Some(acl.map(|when| when.link(&mut resolve))).filter(|acl| acl.when != Expr::FALSE)
    };
    let mut acls: Vec<_> = rest.into_iter().filter_map(&mut linked).collect();
    if acls.is_empty() {
        return None;
    }
    acls.extend(essential.into_iter().filter_map(linked));
    Some(Group { id, owner, external_ids, members, acls })
}

fn among(side: Side, sets: &[(SetVariant, RowId)]) -> Expr<SetRef> {
    Expr::any(sets.iter().map(|(variant, set)| {
        let address = Expr::Among(side, SetRef { name: set.name.clone(), family: variant.family });
        Expr::all([address, variant.l4_port.map_or(Expr::TRUE, |l4_port| Expr::ports(&l4_port.into()))])
    }))
}
