//! The work queue. It holds keys, and under each the latest version of every
//! object that waits, so its size is bounded by the cluster's and a retry can
//! never see an old object.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use rustc_hash::FxHashMap;

use crate::northbound::rows::{Pairs, RowId};
use crate::northbound::{Owner, TouchedRows};
use crate::objects::{Change, Id, Kind, Name, Object};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
/// After this many failures on its own, a key's failure counts as lasting.
pub const LASTING: usize = 3;

/// What commits, fails and is locked as one. After a reload they go in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockKey {
    /// A row that several namespaces share.
    Row(RowId),
    /// Nodes, routers and switches.
    Topology,
    ClusterPolicy(Id),
    Namespace(Name),
}

impl LockKey {
    pub fn of_object(id: &Id) -> Self {
        match id.kind {
            Kind::Namespace => Self::Namespace(id.name.clone()),
            _ if id.kind.is_namespaced() => Self::Namespace(id.namespace.clone()),
            Kind::Policy(_) => Self::ClusterPolicy(id.clone()),
            _ => Self::Topology,
        }
    }

    pub fn of_row(id: &RowId, external_ids: &Pairs, kinds: &[Kind]) -> Self {
        match Owner::of(external_ids).and_then(|owner| owner.id(kinds)) {
            Some(owner) if owner.kind != Kind::Node => Self::of_object(&owner),
            _ => Self::Row(id.clone()),
        }
    }
}

impl fmt::Display for LockKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Row(id) => id.fmt(f),
            Self::Topology => f.write_str("nodes and switches"),
            Self::ClusterPolicy(id) => id.fmt(f),
            Self::Namespace(name) => write!(f, "{} {name}", Kind::Namespace),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Ready,
    /// An attempt holds the key's lock. What arrives meanwhile waits for the next.
    Locked,
    BackingOff(Instant),
}

#[derive(Default)]
pub struct Work {
    pub changes: BTreeMap<Id, Option<Object>>,
    /// Known differences between the model and the database.
    pub touched: TouchedRows,
    /// When the oldest change arrived.
    pub since: Option<Instant>,
}

pub struct Slot {
    pub work: Work,
    state: State,
    /// Failures in a row, in transactions of its own.
    pub failures: usize,
    /// The most keys that a transaction with this one may hold.
    pub max_batch: usize,
    /// Known to need the exclusive lock.
    pub exclusive: bool,
}

#[derive(Default)]
pub struct RetryQueue {
    slots: FxHashMap<LockKey, Slot>,
    ready: VecDeque<LockKey>,
    backing_off: BTreeSet<(Instant, LockKey)>,
}

impl RetryQueue {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn slot(&self, key: &LockKey) -> Option<&Slot> {
        self.slots.get(key)
    }

    /// The work that waits under a key, which is queued if it was not.
    pub fn work(&mut self, key: LockKey) -> &mut Work {
        let slot = self.slots.entry(key).or_insert_with_key(|key| {
            self.ready.push_back(key.clone());
            Slot { work: Work::default(), state: State::Ready, failures: 0, max_batch: usize::MAX, exclusive: false }
        });
        &mut slot.work
    }

    pub fn front(&self) -> Option<(&LockKey, &Slot)> {
        self.ready.front().map(|key| (key, &self.slots[key]))
    }

    /// Locks the front key and takes all its work.
    pub fn lock_front(&mut self) -> Option<(LockKey, Work)> {
        let key = self.ready.pop_front()?;
        let slot = self.slots.get_mut(&key)?;
        slot.state = State::Locked;
        Some((key, std::mem::take(&mut slot.work)))
    }

    /// Unlocks a key whose attempt has committed.
    pub fn finish(&mut self, key: &LockKey) {
        if let Some(Slot { work, .. }) = self.slots.remove(key)
            && (!work.changes.is_empty() || !work.touched.is_empty())
        {
            *self.work(key.clone()) = work;
        }
    }

    /// Hands back the changes of an attempt that came to nothing. Newer ones win.
    pub fn give_back(&mut self, key: &LockKey, changes: Vec<Change>, since: Option<Instant>) {
        let work = self.work(key.clone());
        work.since = since.or(work.since);
        for (id, object) in changes {
            work.changes.entry(id).or_insert(object);
        }
    }

    /// Unlocks a key, to be tried again before all others.
    pub fn retry_first(&mut self, key: LockKey, adjust: impl FnOnce(&mut Slot)) {
        if let Some(slot) = self.slots.get_mut(&key) {
            adjust(slot);
            slot.state = State::Ready;
            self.ready.push_front(key);
        }
    }

    /// Unlocks a key that has failed alone. Returns how often it has.
    pub fn retry_later(&mut self, key: LockKey, now: Instant) -> usize {
        let Some(slot) = self.slots.get_mut(&key) else { return 0 };
        let due = now + BACKOFF.build().nth(slot.failures.min(16)).unwrap_or_default();
        (slot.state, slot.max_batch) = (State::BackingOff(due), 1);
        slot.failures += 1;
        self.backing_off.insert((due, key));
        slot.failures
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.backing_off.first().map(|(due, _)| *due)
    }

    pub fn wake_due(&mut self, now: Instant) {
        while let Some((_, key)) = self.backing_off.first().filter(|(due, _)| *due <= now).cloned() {
            self.wake(&key);
        }
    }

    /// Ends a key's backoff.
    pub fn wake(&mut self, key: &LockKey) {
        if let Some(slot) = self.slots.get_mut(key)
            && let State::BackingOff(due) = slot.state
        {
            self.backing_off.remove(&(due, key.clone()));
            slot.state = State::Ready;
            self.ready.push_back(key.clone());
        }
    }

    pub fn waiting(&self) -> impl Iterator<Item = (&Id, &Option<Object>)> {
        self.slots.values().flat_map(|slot| &slot.work.changes)
    }

    /// Empties the queue and returns the changes that waited.
    pub fn drain(&mut self) -> impl Iterator<Item = Change> + use<> {
        std::mem::take(self).slots.into_values().flat_map(|slot| slot.work.changes)
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.slots.len() + self.ready.len() + self.backing_off.len()
    }
}
