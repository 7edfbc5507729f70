//! Compiles the port groups that are stale, and links them to the feeds' address sets.

use std::collections::BTreeSet;

use internment::ArcIntern;
use model::objects::LogLevels;
use rustc_hash::FxHashMap;

use super::membership::Membership;
use super::recipe::{PortPresence, Recipe};
use super::sharers::Sharers;
use super::state::{Stale, State};
use crate::compile::{Group, GroupKey, Isolation, SetRef, SharedRule};
use crate::northbound::rows::{Pairs, RowId, Shape};
use crate::northbound::{DesiredRows, Listing};

/// What one key holds on to.
#[derive(Default)]
struct Compiled {
    group: Option<RowId>,
    logging: Option<LogLevels>,
    feeds: Box<[usize]>,
    /// Those of its shared rules that `Sharers` counts.
    counted_rules: BTreeSet<SharedRule>,
}

#[derive(Default)]
pub struct Groups {
    compiled: FxHashMap<GroupKey, Compiled>,
    pub sharers: Sharers,
    /// How many groups need the meter of each rate. `None` is the rate of `--acl-log-rate`.
    meters: FxHashMap<Option<u16>, usize>,
}

impl Groups {
    pub fn rebuild_stale(&mut self, state: &State, membership: &mut Membership, stale: &mut Stale) {
        while !stale.groups.is_empty() {
            while let Some(key) = stale.groups.pop_first() {
                self.rebuild(key, state, membership, stale);
            }
            let (feeds, mut context) = membership.feeds(state, stale);
            feeds.stop_unused(&mut context);
        }
    }

    fn rebuild(&mut self, key: GroupKey, state: &State, membership: &mut Membership, stale: &mut Stale) {
        let recipe = Recipe::new(&key, state, PortPresence::AsTheyAre);
        let old = self.compiled.remove(&key).unwrap_or_default();
        let counted_rules = recipe.rules_in_buckets();
        if let GroupKey::Policy(policy, _) = &key {
            // A cluster policy counts as a namespace of its own.
            let sharer = policy.own_namespace().unwrap_or(&policy.name);
            self.sharers.set_rules_of(sharer, &key, &old.counted_rules, &counted_rules, &mut stale.groups);
        }
        if let GroupKey::Policy(policy, space) = &key
            && let Some(namespace) = policy.own_namespace()
        {
            // A namespace's default deny exists for as long as some policy isolates its pods.
            stale.groups.extend(Isolation::all().map(|it| GroupKey::Isolation(namespace.clone(), it, space.clone())));
            if state.has_staged_policy(namespace) {
                stale.groups.extend(Isolation::all().map(|it| GroupKey::Staging(namespace.clone(), it, space.clone())));
            }
        }
        // New feeds start before old ones stop, so what both need is never torn down.
        let (group, feeds) = self.start(&key, &recipe, state, membership, stale);
        membership.feeds.replace_feeds_of(&key, &old.feeds, &feeds);
        match (&group, old.group) {
            (Some(group), _) => define(group, state, &mut membership.desired),
            (None, Some(id)) => drop(membership.desired.define(&id, None)),
            (None, None) => {}
        }
        let logging = group.as_ref().and_then(Group::logging);
        self.replace_meter_user(old.logging, logging, state, &mut membership.desired);
        if group.is_some() || !feeds.is_empty() {
            let compiled = Compiled { group: group.map(|group| group.id), logging, feeds: feeds.into(), counted_rules };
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
        let group = recipe.group(membership);
        let (feeds, mut context) = membership.feeds(state, stale);
        let group = group.and_then(|group| {
            group.link(|side, feed| {
                held.push(feeds.acquire(feed.clone(), &mut context));
                feeds.resolve(side, &feed)
            })
        });
        (group, held)
    }

    /// A meter exists for as long as some ACL logs at its rate.
    fn replace_meter_user(
        &mut self,
        old: Option<LogLevels>,
        new: Option<LogLevels>,
        state: &State,
        rows: &mut DesiredRows,
    ) {
        let names = &state.compiler.names;
        if let Some(LogLevels { rate, .. }) = new {
            *self.meters.entry(rate).or_default() += 1;
            let external_ids = Pairs::marked("logging", []);
            let meter =
                Shape { external_ids, rate: rate.map_or(state.settings.log_rate, u32::from), ..Shape::default() };
            rows.define(&names.meter(rate), Some(meter));
        }
        let Some(LogLevels { rate, .. }) = old else { return };
        match self.meters.get_mut(&rate) {
            Some(users) if *users > 1 => *users -= 1,
            _ => {
                self.meters.remove(&rate);
                rows.define(&names.meter(rate), None);
            }
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.compiled.len() + self.sharers.footprint() + self.meters.len()
    }
}

fn define(group: &Group<SetRef>, state: &State, rows: &mut DesiredRows) {
    let acls = group.acls.iter().map(|acl| ArcIntern::new(state.compiler.row(group, acl))).collect();
    let shape = Shape { external_ids: group.external_ids.clone(), acls, ..Shape::default() };
    let (of_group, of_sets) = match group.placeholder {
        Some(port) => (Listing::Placeholder(port), Listing::Nothing),
        None => (Listing::Members, Listing::Members),
    };
    shape.dependencies().for_each(|set| rows.set_listing(&set, of_sets));
    rows.define(&group.id, Some(shape));
    rows.set_listing(&group.id, of_group);
}
