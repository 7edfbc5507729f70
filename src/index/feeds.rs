//! Keeps the members of every row equal to what the feeds select.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::GroupKey;
use super::endpoint::Endpoint;
use super::index::{Endpoints, Placement, Selections};
use crate::compile::{Feed, SetVariant, Settings, Sink};
use crate::northbound::rows::{Member, RowId, Shape};
use crate::northbound::{Counted, DesiredRows, Step};
use crate::objects::{Direction, Family, Labels, Name};

struct RunningFeed {
    feed: Arc<Feed>,
    placement: Placement,
    /// The address sets, sorted, for a feed of addresses.
    sets: Vec<(SetVariant, RowId)>,
    users: usize,
}

/// What a feed writes to and reads from.
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub endpoints: &'a Endpoints,
    pub desired: &'a mut DesiredRows,
    /// Units whose rows must be compiled again.
    pub stale: &'a mut BTreeSet<GroupKey>,
}

#[derive(Default)]
pub struct Feeds {
    slots: FxHashMap<Arc<Feed>, usize>,
    live: Slab<RunningFeed>,
    selections: Selections,
    /// The units that name each feed's address sets.
    readers: FxHashMap<usize, FxHashSet<GroupKey>>,
    /// Feeds in which a set gained its first member or lost its last.
    stale_sets: BTreeSet<usize>,
    /// Feeds that lost their last user, and go unless they get another first.
    idle: BTreeSet<usize>,
    /// How many feeds fill each default-deny group.
    isolating: FxHashMap<RowId, usize>,
}

impl Feeds {
    pub fn sets(&self, feed: &Feed) -> &[(SetVariant, RowId)] {
        self.slots.get(feed).map_or(&[], |slot| &self.live[*slot].sets)
    }

    pub fn isolates(&self, group: &RowId) -> bool {
        self.isolating.contains_key(group)
    }

    /// Starts a feed, or shares the one that is running.
    pub fn acquire(&mut self, feed: Feed, cx: &mut Context) -> usize {
        let slot = self.slots.get(&feed).copied().unwrap_or_else(|| {
            let (feed, slot) = (Arc::new(feed), self.live.vacant_key());
            let placement = self.selections.insert(&feed.selection, slot);
            self.live.insert(RunningFeed { feed: feed.clone(), placement, sets: Vec::new(), users: 0 });
            self.slots.insert(feed.clone(), slot);
            for endpoint in cx.endpoints.select(&feed.selection) {
                self.update_members(slot, endpoint, Step::Join, cx);
            }
            self.update_sets(slot, cx);
            slot
        });
        self.live[slot].users += 1;
        if let (Sink::Isolate(group, _), 1) = (&self.live[slot].feed.sink, self.live[slot].users) {
            *self.isolating.entry(group.clone()).or_default() += 1;
        }
        slot
    }

    /// Moves a unit from the feeds it had acquired to those it has acquired since.
    pub fn hand_over(&mut self, key: &GroupKey, old: &[usize], new: &[usize]) {
        for slot in old {
            if let Some(readers) = self.readers.get_mut(slot) {
                readers.remove(key);
            }
            let live = &mut self.live[*slot];
            live.users -= 1;
            if live.users > 0 {
                continue;
            }
            self.idle.insert(*slot);
            if let Sink::Isolate(group, _) = &live.feed.sink {
                match self.isolating.get_mut(group) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => drop(self.isolating.remove(group)),
                }
            }
        }
        for slot in new.iter().filter(|slot| matches!(self.live[**slot].feed.sink, Sink::Addresses(_))) {
            self.readers.entry(*slot).or_default().insert(key.clone());
        }
    }

    /// Stops the feeds that nothing uses.
    pub fn sweep(&mut self, cx: &mut Context) {
        while let Some(slot) = self.idle.pop_first() {
            if self.live[slot].users > 0 {
                continue;
            }
            for (_, set) in &self.live[slot].sets {
                cx.desired.define(set, None);
            }
            let feed = self.live[slot].feed.clone();
            for endpoint in cx.endpoints.select(&feed.selection) {
                self.update_members(slot, endpoint, Step::Leave, cx);
            }
            self.selections.remove(&self.live.remove(slot).placement, slot);
            self.slots.remove(&feed);
            self.readers.remove(&slot);
            self.stale_sets.remove(&slot);
        }
    }

    pub fn replace_endpoint(&mut self, old: Option<&Endpoint>, new: Option<&Endpoint>, cx: &mut Context) {
        let [left, joined] =
            [old, new].map(|endpoint| endpoint.map(|e| self.matching_feeds(e, cx.endpoints)).unwrap_or_default());
        let same = old.zip(new).is_some_and(|(old, new)| old.has_same_members(new));
        // Leaving comes first, so that a port that stays isolated still moves from one node's group to another's.
        for (endpoint, slots, others, step) in [(old, &left, &joined, Step::Leave), (new, &joined, &left, Step::Join)] {
            let Some(endpoint) = endpoint else { continue };
            for slot in slots.iter().filter(|slot| !same || others.binary_search(slot).is_err()) {
                self.update_members(*slot, endpoint, step, cx);
            }
        }
    }

    pub fn relabel_namespace(&mut self, name: &Name, old: Option<&Labels>, new: Option<&Labels>, cx: &mut Context) {
        for slot in self.selections.for_namespace(old.into_iter().chain(new)) {
            let feed = self.live[slot].feed.clone();
            let step =
                match [old, new].map(|labels| labels.is_some_and(|labels| feed.selection.namespaces.matches(labels))) {
                    [false, true] => Step::Join,
                    [true, false] => Step::Leave,
                    _ => continue,
                };
            for endpoint in cx.endpoints.select_within(&feed.selection, name) {
                self.update_members(slot, endpoint, step, cx);
            }
        }
    }

    /// Makes and removes address sets to follow their members.
    pub fn update_stale_sets(&mut self, cx: &mut Context) {
        while let Some(slot) = self.stale_sets.pop_first() {
            self.update_sets(slot, cx);
        }
    }

    fn matching_feeds(&self, endpoint: &Endpoint, endpoints: &Endpoints) -> Vec<usize> {
        let Some(namespace) = endpoints.namespace_labels(&endpoint.id.namespace) else {
            return Vec::new();
        };
        let mut slots = self.selections.for_endpoint(namespace, &endpoint.labels);
        slots.retain(|slot| endpoints.selects(&self.live[*slot].feed.selection, endpoint));
        slots
    }

    fn update_members(&mut self, slot: usize, endpoint: &Endpoint, step: Step, cx: &mut Context) {
        let RunningFeed { feed, sets, .. } = &mut self.live[slot];
        let port = match &feed.sink {
            Sink::Addresses(port) => port.as_ref(),
            Sink::Group(group) | Sink::Isolate(group, _) => {
                let node = endpoint.node().filter(|_| matches!(feed.sink, Sink::Isolate(_, Direction::Ingress)));
                for port in endpoint.ports().map(Member::Port) {
                    let counted = cx.desired.count(group, port, step);
                    if let Some(node) = node.filter(|_| counted != Counted::Unchanged)
                        && cx.desired.count(&cx.settings.node_group(node), port, step) == Counted::FirstOrLastMember
                    {
                        cx.stale.insert(GroupKey::Node(node.clone()));
                    }
                }
                return;
            }
        };
        let named = port.into_iter().flat_map(|port| port.resolve(endpoint.named_ports())).map(Some);
        for l4_port in named.chain(port.is_none().then_some(None)) {
            for address in endpoint.addresses() {
                let variant = SetVariant { l4_port, family: Family::of(address) };
                let at = sets.binary_search_by_key(&variant, |set| set.0).unwrap_or_else(|at| {
                    sets.insert(at, (variant, cx.settings.address_set(&feed.selection, port, variant).0));
                    at
                });
                if cx.desired.count(&sets[at].1, Member::Address(address), step) == Counted::FirstOrLastMember {
                    self.stale_sets.insert(slot);
                }
            }
        }
    }

    /// A set exists while it has members. A plain selection with none keeps an
    /// empty IPv4 set, so that its ACLs stay put while pods come and go.
    fn update_sets(&mut self, slot: usize, cx: &mut Context) {
        self.stale_sets.remove(&slot);
        let RunningFeed { feed, sets, .. } = &mut self.live[slot];
        let Sink::Addresses(port) = &feed.sink else { return };
        let describe = |variant| cx.settings.address_set(&feed.selection, port.as_ref(), variant);
        let (mut kept, mut dropped): (Vec<_>, Vec<_>) = sets.drain(..).partition(|(_, set)| cx.desired.size(set) > 0);
        if kept.is_empty() && port.is_none() {
            let variant = SetVariant { l4_port: None, family: Family::V4 };
            dropped.retain(|set| set.0 != variant);
            kept.push((variant, describe(variant).0));
        }
        let mut changed = false;
        for (_, set) in &dropped {
            changed |= cx.desired.define(set, None).is_some();
        }
        for (variant, set) in &kept {
            if cx.desired.shape(set).is_none() {
                cx.desired.define(set, Some(Shape { external_ids: describe(*variant).1, ..Shape::default() }));
                changed = true;
            }
        }
        sets.append(&mut kept);
        if changed {
            cx.stale.extend(self.readers.get(&slot).into_iter().flatten().cloned());
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.slots.len()
            + self.live.len()
            + self.selections.footprint()
            + self.readers.len()
            + self.stale_sets.len()
            + self.idle.len()
            + self.isolating.len()
    }
}
