//! Keeps the members of every row equal to what the feeds select.

mod ports;
mod sets;

use std::collections::BTreeSet;
use std::sync::Arc;

use model::objects::{Labels, Name};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::endpoint::Endpoint;
use super::endpoints::Endpoints;
use super::group_switches::GroupSwitches;
use super::selections::{Placement, Selections};
use crate::compile::{Compiler, Expr, Feed, GroupKey, PodSubnets, SetRef, SetVariant, Side, Sink};
use crate::northbound::rows::RowId;
use crate::northbound::{DesiredRows, Step};

struct RunningFeed {
    feed: Arc<Feed>,
    placement: Placement,
    /// The address sets, sorted, for a feed of addresses.
    sets: Vec<(SetVariant, RowId)>,
    users: usize,
}

/// What a feed writes to and reads from.
pub struct FeedContext<'a> {
    pub compiler: &'a Compiler,
    pub endpoints: &'a Endpoints,
    pub desired: &'a mut DesiredRows,
    pub switches: &'a mut GroupSwitches,
    /// Groups that must be compiled again.
    pub stale: &'a mut BTreeSet<GroupKey>,
    /// The groups met so far, since each name takes a hash to make.
    pub group_names: FxHashMap<GroupKey, RowId>,
}

#[derive(Default)]
pub struct Feeds {
    slots: FxHashMap<Arc<Feed>, usize>,
    running: Slab<RunningFeed>,
    selections: Selections,
    /// Each feed of address sets with each group that names them.
    readers: BTreeSet<(usize, GroupKey)>,
    /// Feeds in which a set gained its first member or lost its last.
    stale_sets: BTreeSet<usize>,
    /// Feeds that lost their last user, and go unless they get another first.
    idle: BTreeSet<usize>,
    /// How many feeds fill each default-deny group.
    isolating: FxHashMap<RowId, usize>,
    /// The sets of all pods hold these as masked addresses, and list only the addresses outside them.
    subnets: PodSubnets,
}

impl Feeds {
    /// The match for the addresses of a feed, and for its named port.
    pub fn resolve(&self, side: Side, feed: &Feed) -> Expr<SetRef> {
        let sets = self.slots.get(feed).map_or(&[][..], |slot| &self.running[*slot].sets);
        Expr::any(sets.iter().map(|(variant, set)| {
            let address = Expr::Among(side, SetRef { name: set.name.clone(), family: variant.family });
            Expr::all([address, variant.l4_port.map_or(Expr::TRUE, |port| Expr::ports(&port.into()))])
        }))
    }

    pub fn isolates(&self, group: &RowId) -> bool {
        self.isolating.contains_key(group)
    }

    /// Starts a feed, or shares the one that is running.
    pub fn acquire(&mut self, feed: Feed, context: &mut FeedContext) -> usize {
        let slot = self.slots.get(&feed).copied().unwrap_or_else(|| {
            let (feed, slot) = (Arc::new(feed), self.running.vacant_key());
            let placement = self.selections.insert(&feed.selection, slot);
            self.running.insert(RunningFeed { feed: feed.clone(), placement, sets: Vec::new(), users: 0 });
            self.slots.insert(feed.clone(), slot);
            for endpoint in context.endpoints.select(&feed.selection) {
                self.update_members(slot, endpoint, Step::Join, context);
            }
            self.update_sets(slot, context);
            slot
        });
        self.running[slot].users += 1;
        if let (Sink::Isolate(group, _), 1) = (&self.running[slot].feed.sink, self.running[slot].users) {
            *self.isolating.entry(group.clone()).or_default() += 1;
        }
        slot
    }

    /// Releases the feeds that a group had acquired, and notes it as a reader of those that it has acquired since.
    pub fn replace_feeds_of(&mut self, key: &GroupKey, old: &[usize], new: &[usize]) {
        for slot in old {
            self.readers.remove(&(*slot, key.clone()));
            let running = &mut self.running[*slot];
            running.users -= 1;
            if running.users > 0 {
                continue;
            }
            self.idle.insert(*slot);
            if let Sink::Isolate(group, _) = &running.feed.sink {
                match self.isolating.get_mut(group) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => drop(self.isolating.remove(group)),
                }
            }
        }
        for slot in new.iter().filter(|slot| self.running[**slot].feed.sink.fills_address_sets()) {
            self.readers.insert((*slot, key.clone()));
        }
    }

    /// Stops the feeds that nothing uses.
    pub fn stop_unused(&mut self, context: &mut FeedContext) {
        while let Some(slot) = self.idle.pop_first() {
            if self.running[slot].users > 0 {
                continue;
            }
            for (_, set) in &self.running[slot].sets {
                context.desired.define(set, None);
            }
            let feed = self.running[slot].feed.clone();
            for endpoint in context.endpoints.select(&feed.selection) {
                self.update_members(slot, endpoint, Step::Leave, context);
            }
            self.selections.remove(&self.running.remove(slot).placement, slot);
            self.slots.remove(&feed);
            self.stale_sets.remove(&slot);
        }
    }

    pub fn replace_endpoint(&mut self, old: Option<&Endpoint>, new: Option<&Endpoint>, context: &mut FeedContext) {
        let [left, joined] =
            [old, new].map(|endpoint| endpoint.map(|e| self.matching_feeds(e, context.endpoints)).unwrap_or_default());
        let same = old.zip(new).is_some_and(|(old, new)| old.has_same_members(new));
        for (endpoint, slots, others, step) in [(old, &left, &joined, Step::Leave), (new, &joined, &left, Step::Join)] {
            let Some(endpoint) = endpoint else { continue };
            for slot in slots.iter().filter(|slot| !same || others.binary_search(slot).is_err()) {
                self.update_members(*slot, endpoint, step, context);
            }
        }
    }

    pub fn relabel_namespace(
        &mut self,
        name: &Name,
        old: Option<&Labels>,
        new: Option<&Labels>,
        context: &mut FeedContext,
    ) {
        for slot in self.selections.for_namespace(old.into_iter().chain(new)) {
            let feed = self.running[slot].feed.clone();
            let step =
                match [old, new].map(|labels| labels.is_some_and(|labels| feed.selection.namespaces.matches(labels))) {
                    [false, true] => Step::Join,
                    [true, false] => Step::Leave,
                    _ => continue,
                };
            for endpoint in context.endpoints.select_within(&feed.selection, name) {
                self.update_members(slot, endpoint, step, context);
            }
        }
    }

    fn matching_feeds(&self, endpoint: &Endpoint, endpoints: &Endpoints) -> Vec<usize> {
        let Some(namespace) = endpoints.namespace_labels(&endpoint.id.namespace) else {
            return Vec::new();
        };
        let mut slots = self.selections.for_endpoint(namespace, &endpoint.labels);
        slots.retain(|slot| endpoint.is_in(&self.running[*slot].feed.selection, namespace));
        slots
    }

    fn update_members(&mut self, slot: usize, endpoint: &Endpoint, step: Step, context: &mut FeedContext) {
        let Feed { selection, sink } = &*self.running[slot].feed;
        if sink.fills_address_sets() {
            self.update_addresses(slot, endpoint, step, context);
        } else if selection.networks.contains(&endpoint.id.network) {
            context.update_groups(sink, endpoint, step);
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.slots.len()
            + self.running.len()
            + self.selections.footprint()
            + self.readers.len()
            + self.stale_sets.len()
            + self.idle.len()
            + self.isolating.len()
    }
}
