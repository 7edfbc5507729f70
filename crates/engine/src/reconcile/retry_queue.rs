//! The retry queue, and its existence check.
//!
//! Every change waits here for its first attempt, and comes back here if that is
//! refused. Under each lock key the queue holds only the latest version of each
//! object, so its size is bounded by the cluster's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use model::objects::{Change, Id, Object};
use rustc_hash::FxHashMap;

use super::locks::{LockKey, Locks};
use crate::northbound::TouchedRows;

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// All that waits under one key.
#[derive(Default)]
pub struct Work {
    /// Each object's latest version, or `None` if it has been deleted.
    pub changes: BTreeMap<Id, Option<Object>>,
    /// Known differences between the index and the database.
    pub touched: TouchedRows,
    /// When the oldest change arrived.
    pub since: Option<Instant>,
    pub history: RetryHistory,
}

/// What a key's earlier attempts have taught.
#[derive(Clone, Copy)]
pub struct RetryHistory {
    /// Refusals in a row, of transactions that held this key alone.
    pub failures: usize,
    /// The most keys that a transaction with this one may hold.
    pub max_batch: usize,
    pub needs_exclusive_lock: bool,
}

impl Default for RetryHistory {
    fn default() -> Self {
        Self { failures: 0, max_batch: usize::MAX, needs_exclusive_lock: false }
    }
}

#[derive(Default)]
pub struct RetryQueue {
    waiting: FxHashMap<LockKey, Work>,
    /// The keys that wait and are neither locked nor backing off, in the order of their turns.
    ready: VecDeque<LockKey>,
    /// When each key that backs off may go again, by key and by time.
    due: FxHashMap<LockKey, Instant>,
    by_time: BTreeSet<(Instant, LockKey)>,
}

impl RetryQueue {
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &LockKey> {
        self.waiting.keys()
    }

    pub fn get(&self, key: &LockKey) -> Option<&Work> {
        self.waiting.get(key)
    }

    /// Queues a key, and returns its work so that the caller can add to it.
    /// A key that is locked gets its turn only once it is unlocked.
    pub fn enqueue(&mut self, key: LockKey, locks: &Locks) -> &mut Work {
        self.waiting.entry(key).or_insert_with_key(|key| {
            if !locks.is_held(key) {
                self.ready.push_back(key.clone());
            }
            Work::default()
        })
    }

    /// The key whose turn is next, and its history.
    pub fn peek(&self) -> Option<(&LockKey, RetryHistory)> {
        let key = self.ready.front()?;
        Some((key, self.waiting.get(key)?.history))
    }

    pub fn pop(&mut self) -> Option<(LockKey, Work)> {
        self.waiting.remove_entry(&self.ready.pop_front()?)
    }

    /// Gives a key that has committed another turn, if more has arrived for it meanwhile.
    pub fn resume(&mut self, key: LockKey) {
        if self.waiting.contains_key(&key) {
            self.ready.push_back(key);
        }
    }

    /// Queues the changes of an attempt that came to nothing, ahead of all others.
    pub fn retry_first(&mut self, key: LockKey, changes: Vec<Change>, since: Option<Instant>, history: RetryHistory) {
        self.put_back(&key, changes, since, history);
        self.ready.push_front(key);
    }

    /// Queues them for after a pause that grows with each failure.
    pub fn retry_later(
        &mut self,
        key: LockKey,
        changes: Vec<Change>,
        since: Option<Instant>,
        history: RetryHistory,
        now: Instant,
    ) {
        self.put_back(&key, changes, since, history);
        let due = now + BACKOFF.build().nth(history.failures.saturating_sub(1).min(16)).unwrap_or_default();
        self.due.insert(key.clone(), due);
        self.by_time.insert((due, key));
    }

    fn put_back(&mut self, key: &LockKey, changes: Vec<Change>, since: Option<Instant>, history: RetryHistory) {
        let work = self.waiting.entry(key.clone()).or_default();
        (work.since, work.history) = (since.or(work.since), history);
        for (id, object) in changes {
            if is_still_current(&id, work) {
                work.changes.insert(id, object);
            }
        }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub fn wake_due(&mut self, now: Instant) {
        while let Some((_, key)) = self.by_time.first().filter(|(due, _)| *due <= now).cloned() {
            self.wake(&key);
        }
    }

    /// Ends a key's backoff.
    pub fn wake(&mut self, key: &LockKey) {
        if let Some(due) = self.due.remove(key) {
            self.by_time.remove(&(due, key.clone()));
            self.ready.push_back(key.clone());
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = (&Id, &Option<Object>)> {
        self.waiting.values().flat_map(|work| &work.changes)
    }

    pub fn into_changes(self) -> impl Iterator<Item = Change> {
        self.waiting.into_values().flat_map(|work| work.changes)
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.waiting.len() + self.ready.len() + self.due.len() + self.by_time.len()
    }
}

/// The existence check, which keeps a retry from bringing back what was deleted.
///
/// It needs no request to the API server. If an object was deleted or changed while its
/// attempt was in flight, that event waits under the same key, and the attempted version
/// is dropped. An event that arrives after this check replaces the attempted version too.
fn is_still_current(id: &Id, arrived_meanwhile: &Work) -> bool {
    !arrived_meanwhile.changes.contains_key(id)
}
