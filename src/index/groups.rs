//! Compiles the port groups that are stale, and links them to the feeds' address sets.

use internment::ArcIntern;
use rustc_hash::FxHashMap;

use super::membership::Membership;
use super::state::{Stale, State};
use crate::compile::{Feed, Group, GroupKey, SetRef, Sink};
use crate::northbound::DesiredRows;
use crate::northbound::rows::{Pairs, RowId, Shape};
use crate::objects::{Direction, Policy, PolicyRef, Stage};

/// What one key holds on to.
#[derive(Default)]
struct Compiled {
    group: Option<RowId>,
    feeds: Box<[usize]>,
}

#[derive(Default)]
pub struct Groups {
    compiled: FxHashMap<GroupKey, Compiled>,
    /// How many groups need the meter.
    logging: usize,
}

impl Groups {
    /// Every port group, with its matches still typed, for evaluation.
    pub fn linked<'a>(&'a self, state: &'a State, membership: &'a Membership) -> impl Iterator<Item = Group<SetRef>> {
        self.compiled
            .keys()
            .filter_map(|key| compile(key, state, membership)?.link(|side, feed| membership.feeds.resolve(side, &feed)))
    }

    pub fn rebuild_stale(&mut self, state: &State, membership: &mut Membership, stale: &mut Stale) {
        while !stale.groups.is_empty() {
            while let Some(key) = stale.groups.pop_first() {
                self.rebuild(key, state, membership, stale);
            }
            let (feeds, mut context) = membership.feeds(state, stale);
            feeds.stop_unused(&mut context);
        }
    }

    /// Removes the groups and feeds of the policies that have just gone past the budget. New pods
    /// can be the cause, and would otherwise first be added to all of those policies' rows.
    pub fn remove_over_budget(&mut self, state: &State, membership: &mut Membership, stale: &mut Stale) {
        let is_over_budget = |key: &GroupKey| {
            matches!(key, GroupKey::Policy(policy) if state.budgets.over().contains_key(&policy.id()))
                && self.compiled.contains_key(key)
        };
        for key in stale.groups.extract_if(.., is_over_budget).collect::<Vec<_>>() {
            self.rebuild(key, state, membership, stale);
        }
        let (feeds, mut context) = membership.feeds(state, stale);
        feeds.stop_unused(&mut context);
    }

    fn rebuild(&mut self, key: GroupKey, state: &State, membership: &mut Membership, stale: &mut Stale) {
        let group = compile(&key, state, membership);
        let isolating = match &key {
            GroupKey::Policy(policy) if !policy.namespace.is_empty() => {
                // A namespace's default deny exists for as long as some policy isolates its pods.
                let isolation = |direction| GroupKey::Isolation(policy.namespace.clone(), direction);
                stale.groups.extend(Direction::BOTH.map(isolation));
                isolating_feeds(policy, state)
            }
            _ => Vec::new(),
        };

        // New feeds start before old ones stop, so what both need is never torn down.
        let (feeds, mut context) = membership.feeds(state, stale);
        let mut held = Vec::new();
        let group = group.and_then(|group| {
            group.link(|side, feed| {
                held.push(feeds.acquire(feed.clone(), &mut context));
                feeds.resolve(side, &feed)
            })
        });
        let filling = group.iter().flat_map(|group| {
            group
                .members
                .iter()
                .map(|selection| Feed { selection: selection.clone(), sink: Sink::Group(group.id.clone()) })
        });
        held.extend(isolating.into_iter().chain(filling).map(|feed| feeds.acquire(feed, &mut context)));
        let old = self.compiled.remove(&key).unwrap_or_default();
        feeds.hand_over(&key, &old.feeds, &held);

        match (&group, old.group) {
            (Some(group), _) => {
                let acls = group.acls.iter().map(|acl| ArcIntern::new(state.compiler.row(group, acl))).collect();
                let shape = Shape { external_ids: group.external_ids.clone(), acls, rate: 0 };
                self.define(&group.id, Some(shape), state, &mut membership.desired);
            }
            (None, Some(id)) => self.define(&id, None, state, &mut membership.desired),
            (None, None) => {}
        }
        if group.is_some() || !held.is_empty() {
            self.compiled.insert(key, Compiled { group: group.map(|group| group.id), feeds: held.into() });
        }
    }

    /// Makes, changes or removes a group's row. The meter exists for as long as some ACL logs.
    fn define(&mut self, id: &RowId, shape: Option<Shape>, state: &State, rows: &mut DesiredRows) {
        let logs = |shape: Option<&Shape>| usize::from(shape.is_some_and(|shape| shape.acls.iter().any(|acl| acl.log)));
        let now = logs(shape.as_ref());
        let before = logs(rows.define(id, shape).as_ref());
        if now != before {
            self.logging = self.logging + now - before;
            let meter =
                Shape { external_ids: Pairs::marked("logging", []), rate: state.settings.log_rate, ..Shape::default() };
            rows.define(&state.compiler.names.meter(), (self.logging > 0).then_some(meter));
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.compiled.len() + self.logging
    }
}

/// `None` if the policy or its namespace is gone, or if it can select no pod.
fn in_force<'a>(source: &PolicyRef, state: &'a State) -> Option<&'a Policy> {
    let has_home = source.namespace.is_empty() || state.cluster.namespace(&source.namespace).is_some();
    let policy = state.cluster.policy(&source.id())?;
    (has_home && !policy.subject.is_impossible()).then_some(policy)
}

fn compile(key: &GroupKey, state: &State, membership: &Membership) -> Option<Group<Feed>> {
    let State { compiler, cluster, settings, .. } = state;
    match key {
        GroupKey::Policy(source) => match in_force(source, state)? {
            _ if state.budgets.over().contains_key(&source.id()) => None,
            policy if policy.stage == Stage::Namespace => {
                Some(compiler.compile_policy(policy, cluster.namespace(&source.namespace)?.log, None))
            }
            policy => {
                let first_priority = state.priorities.first_of(source).filter(|_| state.database.tiers)?;
                Some(compiler.compile_policy(policy, policy.log, Some(first_priority)))
            }
        },
        GroupKey::Isolation(namespace, direction) => {
            let group = compiler.compile_isolation(namespace, *direction, cluster.namespace(namespace)?.log);
            membership.feeds.isolates(&group.id).then_some(group)
        }
        GroupKey::Admission => settings.strict_admission.then(|| compiler.compile_admission()),
        GroupKey::Node(name) => {
            let group = compiler.compile_node(name, &settings.cni.probe_addresses(cluster, name));
            (membership.desired.size(&group.id) > 0).then_some(group)
        }
    }
}

/// The feeds by which a policy isolates its pods. It has them even when it is over budget.
fn isolating_feeds(source: &PolicyRef, state: &State) -> Vec<Feed> {
    let Some(policy) = in_force(source, state) else { return Vec::new() };
    let feed = |direction| Feed {
        selection: state.budgets.subject_of(policy),
        sink: Sink::Isolate(state.compiler.names.isolation_group(&source.namespace, direction), direction),
    };
    Direction::BOTH.into_iter().filter(|direction| policy.governs(*direction)).map(feed).collect()
}
