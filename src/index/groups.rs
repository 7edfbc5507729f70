//! Compiles the port groups that are stale, and links them to the feeds' address sets.

use internment::ArcIntern;
use rustc_hash::FxHashMap;

use super::membership::Membership;
use super::recipe::Recipe;
use super::sharers::Sharers;
use super::state::{Stale, State};
use crate::cni::Cni;
use crate::compile::{Group, GroupKey, SetRef, SharedRule};
use crate::northbound::DesiredRows;
use crate::northbound::rows::{Pairs, RowId, Shape};
use crate::objects::{Direction, Kind};

/// What one key holds on to.
#[derive(Default)]
struct Compiled {
    group: Option<RowId>,
    feeds: Box<[usize]>,
    shareable_rules: Box<[SharedRule]>,
}

pub struct Groups {
    compiled: FxHashMap<GroupKey, Compiled>,
    sharers: Sharers,
    /// How many groups need the meter.
    logging: usize,
}

impl Groups {
    pub fn new(cni: &dyn Cni) -> Self {
        Self { compiled: FxHashMap::default(), sharers: Sharers::new(cni), logging: 0 }
    }

    /// Every port group, with its matches still typed, for evaluation.
    pub fn linked<'a>(&'a self, state: &'a State, membership: &'a Membership) -> impl Iterator<Item = Group<SetRef>> {
        self.compiled.keys().filter_map(|key| {
            let group = Recipe::new(key, state).group(&self.sharers, membership)?;
            group.link(|side, feed| membership.feeds.resolve(side, &feed))
        })
    }

    pub fn update_sharing_threshold(&mut self, state: &State, stale: &mut Stale) {
        self.sharers.set_node_count(state.cluster.of_kind(Kind::Node).count(), &mut stale.groups);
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
        let recipe = Recipe::new(&key, state);
        let old = self.compiled.remove(&key).unwrap_or_default();
        let shareable_rules: Box<[_]> = recipe.shareable_rules().collect();
        match &key {
            GroupKey::Policy(policy) if policy.namespace.is_empty() => {
                let networks = state.separate_networks.keys();
                stale.groups.extend(networks.map(|network| GroupKey::PolicyOn(policy.clone(), network.clone())));
            }
            GroupKey::Policy(policy) => {
                self.sharers.set_rules_of(policy, &old.shareable_rules, &shareable_rules, &mut stale.groups);
                // A namespace's default deny exists for as long as some policy isolates its pods.
                let isolation = |direction| GroupKey::Isolation(policy.namespace.clone(), direction);
                stale.groups.extend(Direction::BOTH.map(isolation));
            }
            _ => {}
        }

        // New feeds start before old ones stop, so what both need is never torn down.
        let (group, feeds) = self.start(&key, &recipe, state, membership, stale);
        membership.feeds.replace_feeds_of(&key, &old.feeds, &feeds);
        match (&group, old.group) {
            (Some(group), _) => {
                let acls = group.acls.iter().map(|acl| ArcIntern::new(state.compiler.row(group, acl))).collect();
                let shape = Shape { external_ids: group.external_ids.clone(), acls, ..Shape::default() };
                self.define(&group.id, Some(shape), state, &mut membership.desired);
            }
            (None, Some(id)) => self.define(&id, None, state, &mut membership.desired),
            (None, None) => {}
        }
        if group.is_some() || !feeds.is_empty() {
            let compiled = Compiled { group: group.map(|group| group.id), feeds: feeds.into(), shareable_rules };
            self.compiled.insert(key, compiled);
        }
    }

    /// Starts the feeds of a recipe's ports, compiles it, and starts the feeds of its addresses.
    /// Ports come first, since the ACLs depend on whether there are any.
    fn start(
        &self,
        key: &GroupKey,
        recipe: &Recipe,
        state: &State,
        membership: &mut Membership,
        stale: &mut Stale,
    ) -> (Option<Group<SetRef>>, Vec<usize>) {
        let (feeds, mut context) = membership.feeds(state, stale);
        let port_feeds = recipe.port_feeds(&self.sharers).into_iter();
        let mut held: Vec<_> = port_feeds.map(|feed| feeds.acquire(feed, &mut context)).collect();
        // The first port marks this group as stale, but it is about to be compiled.
        stale.groups.remove(key);
        let group = recipe.group(&self.sharers, membership);
        let (feeds, mut context) = membership.feeds(state, stale);
        let group = group.and_then(|group| {
            group.link(|side, feed| {
                held.push(feeds.acquire(feed.clone(), &mut context));
                feeds.resolve(side, &feed)
            })
        });
        (group, held)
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
        self.compiled.len() + self.sharers.footprint() + self.logging
    }
}
