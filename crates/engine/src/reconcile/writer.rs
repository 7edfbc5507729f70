//! Takes queued changes to the database: locks their keys, applies them, and
//! commits or undoes them when the database answers.
//!
//! A writer exists while this controller leads and is connected. It begins with a resync.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use model::objects::{Change, Id, Kind, Object};

use super::backlog::Backlog;
use super::batch::{Attempt, Batch, estimate_size};
use super::deferral::{defer_acls, defer_shared_ports};
use super::drift::RowComparison;
use super::locks::{LockKey, Locks};
use super::reports::{FailureReport, LastingFailure, Report};
use super::resync::Resync;
use super::retry_queue::{RetryHistory, RetryQueue, Work};
use crate::index::{Applied, Index};
use crate::northbound::{Owner, Replica, TouchedRows, Transaction};
use crate::ovsdb::{Failure, Operation};

/// With two transactions in flight, the server has the next while we read its answer to the last.
const MAX_IN_FLIGHT: usize = 2;
/// A resync that must be split anyway goes in transactions this many times smaller
/// than the limit, which the server stores in little more than half the time.
const RESYNC_PIECES: usize = 8;
/// After this many refusals on its own, a key's failure counts as lasting.
const LASTING: usize = 3;

/// What a writer works on.
pub struct WriterContext<'a> {
    pub index: &'a mut Index,
    pub replica: &'a Replica,
    pub reports: &'a mut Vec<Report>,
}

impl WriterContext<'_> {
    fn comparison(&self) -> RowComparison<'_> {
        RowComparison { index: self.index, replica: self.replica }
    }
}

pub struct Writer {
    queue: RetryQueue,
    locks: Locks,
    in_flight: BTreeMap<u64, Batch>,
    backlog: Backlog,
    /// The keys of the resync that must not be parted for the sake of a transaction's size.
    inseparable: BTreeSet<LockKey>,
    /// A transaction is closed once its estimated size passes this many bytes.
    size_limit: usize,
    resync_size_limit: usize,
}

impl Writer {
    /// Compares every row, and queues whatever differs.
    pub fn resync(comparison: RowComparison, size_limit: usize) -> Self {
        let desired = comparison.index.desired();
        let Resync { work, inseparable } = Resync::plan(comparison);
        let fits = work.iter().map(|(_, touched)| estimate_size(touched, desired)).sum::<usize>() <= size_limit;
        let mut writer = Self {
            queue: RetryQueue::default(),
            locks: Locks::default(),
            in_flight: BTreeMap::new(),
            backlog: Backlog::of_resync(work.iter().map(|(key, _)| key.clone())),
            inseparable,
            size_limit,
            resync_size_limit: if fits { size_limit } else { size_limit.div_ceil(RESYNC_PIECES) },
        };
        writer.queue_repairs(work);
        writer
    }

    pub fn queue_change(&mut self, (id, object): Change, now: Instant) {
        let key = LockKey::of_object(&id);
        tracing::debug!(object = %id, lock = %key, "queued");
        // An edit of the namespace or a policy may fix a failure, so retry at once. A pod's event keeps the backoff.
        if id.kind == Kind::Namespace || (id.kind.is_policy() && id.kind.is_namespaced()) {
            self.queue.wake(&key);
        }
        let work = self.queue.enqueue(key, &self.locks);
        work.since.get_or_insert(now);
        work.changes.insert(id, object);
    }

    pub fn queue_repairs(&mut self, work: impl IntoIterator<Item = (LockKey, TouchedRows)>) {
        for (key, touched) in work {
            self.queue.enqueue(key, &self.locks).touched.merge(touched);
        }
    }

    /// The operations of the next transaction, which will be known by `id`.
    pub fn next(&mut self, id: u64, now: Instant, context: &mut WriterContext) -> Option<Vec<Operation>> {
        self.queue.wake_due(now);
        while self.in_flight.len() < MAX_IN_FLIGHT && !self.locks.is_locked_exclusively() {
            let batch = Some(self.gather(context)).filter(|batch| !batch.attempts.is_empty())?;
            let Transaction { operations, rows } =
                Transaction::new(&batch.touched, context.index.desired(), context.replica);
            if operations.is_empty() {
                tracing::debug!(locks = batch.keys(), "nothing to write");
                self.commit(batch);
                continue;
            }
            tracing::debug!(transaction = id, locks = batch.keys(), operations = operations.len(), "sent");
            self.in_flight.insert(id, Batch { rows, ..batch });
            return Some(operations);
        }
        None
    }

    pub fn finish(&mut self, id: u64, outcome: Result<(), Failure>, now: Instant, context: &mut WriterContext) {
        let Some(batch) = self.in_flight.remove(&id) else { return };
        match outcome {
            Ok(()) => {
                tracing::debug!(transaction = id, locks = batch.keys(), operations = batch.rows.len(), "committed");
                let waited = batch.attempts.iter().filter_map(|attempt| Some(now - attempt.since?)).collect();
                context.reports.push(Report::Committed { operations: batch.rows.len(), waited });
                self.commit(batch);
            }
            Err(failure) => self.fail(batch, failure, now, context),
        }
    }

    /// Makes an attempt for each ready key in turn, until the transaction is full.
    fn gather(&mut self, context: &mut WriterContext) -> Batch {
        let is_alone = self.in_flight.is_empty();
        let size_limit = if self.backlog.is_resyncing() { self.resync_size_limit } else { self.size_limit };
        let (mut batch, mut size, mut max_batch) = (Batch::default(), 0, usize::MAX);
        while let Some((next, history)) = self.queue.peek() {
            let follows_on = |last: &Attempt| self.inseparable.contains(&last.key) && self.inseparable.contains(next);
            if size >= size_limit && !batch.attempts.last().is_some_and(follows_on) {
                break;
            }
            max_batch = max_batch.min(history.max_batch);
            if batch.attempts.len() >= max_batch || (history.needs_exclusive_lock && !is_alone) {
                break;
            }
            let Some((key, Work { changes, touched: known, since, history })) = self.queue.pop() else { break };
            let _span = tracing::debug_span!("attempt", lock = %key).entered();
            self.locks.lock(key.clone());
            let Applied { mut touched, claims, undo } = context.index.apply(changes);
            self.defer(&key, &mut touched, context.comparison());
            touched.merge(known);

            let needs_exclusive_lock = claims.changed_hands
                || self.inseparable.contains(&key)
                || !context.comparison().is_covered_by(&key, &touched)
                || self.in_flight.values().any(|other| other.conflicts_with(&touched, &claims.addresses));
            let attempt = Attempt { key, undo, since, history };
            if needs_exclusive_lock && !is_alone {
                tracing::debug!("waiting for the exclusive lock");
                for (Attempt { key, since, .. }, changes) in self.undo(vec![attempt], touched, context) {
                    self.queue.retry_first(key, changes, since, RetryHistory { needs_exclusive_lock, ..history });
                }
                break;
            }
            if needs_exclusive_lock {
                self.locks.lock_exclusively();
            }
            size += estimate_size(&touched, context.index.desired());
            batch.touched.merge(touched);
            batch.addresses.extend(claims.addresses);
            batch.attempts.push(attempt);
        }
        batch
    }

    /// Queues what an attempt for `key` would write for keys that are behind under those keys.
    fn defer(&mut self, key: &LockKey, touched: &mut TouchedRows, comparison: RowComparison) {
        if self.backlog.is_empty() {
            return;
        }
        let lag = |owner: &LockKey| self.backlog.lag_seen_by(key, owner);
        let deferred = [defer_acls(touched, comparison, lag), defer_shared_ports(touched, comparison, lag)];
        deferred.into_iter().for_each(|work| self.queue_repairs(work));
    }

    /// A new shared group lacks the ports of the namespaces that are behind. That is no drift.
    pub fn expect_missing_ports(&mut self, drifted: &mut TouchedRows, comparison: RowComparison) {
        let deferred = defer_shared_ports(drifted, comparison, |owner| self.backlog.lag(owner));
        self.queue_repairs(deferred);
    }

    fn commit(&mut self, batch: Batch) {
        for Attempt { key, .. } in batch.attempts {
            self.backlog.note_commit(&key);
            self.inseparable.remove(&key);
            self.locks.unlock(&key);
            self.queue.resume(key);
        }
    }

    /// A refused batch is halved until the key at fault is alone. That key backs off.
    fn fail(&mut self, batch: Batch, Failure { index, reason }: Failure, now: Instant, context: &mut WriterContext) {
        let row = index.and_then(|index| batch.rows.get(index)).cloned();
        let owner = row.as_ref().and_then(|row| Owner::of(context.comparison().external_ids(row)?));
        let culprit = owner.and_then(|owner| owner.id(&context.index.settings().kinds));
        let key_of_row = row.as_ref().and_then(|row| context.comparison().lock_key_of(row));
        let keys = batch.attempts.len();
        let subject = match (&culprit, &batch.attempts[0].key) {
            (Some(culprit), _) => culprit.to_string(),
            (None, first) if keys == 1 => first.to_string(),
            (None, first) => format!("{first} and {} more", keys - 1),
        };
        let mut lasting = None;
        for (Attempt { key, since, history, .. }, changes) in self.undo(batch.attempts, batch.touched, context) {
            if keys > 1 {
                self.queue.retry_first(key, changes, since, RetryHistory { max_batch: keys / 2, ..history });
                continue;
            }
            let history = RetryHistory { failures: history.failures + 1, max_batch: 1, ..history };
            self.queue.retry_later(key.clone(), changes, since, history, now);
            if history.failures >= LASTING {
                lasting = self.note_lasting_failure(key, key_of_row.clone(), culprit.clone(), &reason, context.index);
            }
        }
        context.reports.push(Report::Failed(FailureReport { subject, row, reason, keys, lasting }));
    }

    /// Returns whom to tell, unless they have been told.
    fn note_lasting_failure(
        &mut self,
        key: LockKey,
        key_of_row: Option<LockKey>,
        culprit: Option<Id>,
        reason: &str,
        index: &Index,
    ) -> Option<LastingFailure> {
        // The details are left out, since they name UUIDs that differ at each retry.
        let message =
            format!("The northbound database refuses the rows: {}", reason.split(": ").next().unwrap_or_default());
        let mut candidates = culprit.into_iter().chain(key.object());
        if !self.backlog.note_refusal(key, message.clone(), key_of_row) {
            return None;
        }
        let (uid, object) = candidates.find_map(|id| Some((self.latest(&id, index)?.uid()?.clone(), id)))?;
        Some(LastingFailure { object, uid, message })
    }

    /// Takes attempts back out of the index, queues whatever then differs, and unlocks
    /// their keys. Returns each, from the last to the first, with the changes that it made.
    fn undo(
        &mut self,
        attempts: Vec<Attempt>,
        mut touched: TouchedRows,
        context: &mut WriterContext,
    ) -> Vec<(Attempt, Vec<Change>)> {
        let mut undone = Vec::new();
        for mut attempt in attempts.into_iter().rev() {
            let _span = tracing::debug_span!("undo", lock = %attempt.key).entered();
            let applied = context.index.apply(std::mem::take(&mut attempt.undo));
            touched.merge(applied.touched);
            undone.push((attempt, applied.undo));
        }
        self.queue_repairs(context.comparison().differences(&touched));
        undone.iter().for_each(|(attempt, _)| self.locks.unlock(&attempt.key));
        undone
    }

    /// The newest version of an object, whether it waits or has been applied.
    pub fn latest<'a>(&'a self, id: &Id, index: &'a Index) -> Option<&'a Object> {
        match self.queue.get(&LockKey::of_object(id)).and_then(|work| work.changes.get(id)) {
            Some(waiting) => waiting.as_ref(),
            None => index.cluster().get(id),
        }
    }

    pub fn queue(&self) -> &RetryQueue {
        &self.queue
    }

    /// Whether anything under this key waits, is in flight or backs off.
    pub fn is_pending(&self, key: &LockKey) -> bool {
        self.queue.get(key).is_some() || self.locks.is_held(key)
    }

    pub fn pending_keys(&self) -> usize {
        self.queue.keys().len() + self.locks.held().filter(|key| self.queue.get(key).is_none()).count()
    }

    pub fn oldest_change_in(&self, transaction: u64) -> Option<Instant> {
        self.in_flight.get(&transaction)?.attempts.iter().filter_map(|attempt| attempt.since).min()
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// The changes that still waited. What was in flight stays in the index, whatever became of it.
    pub fn stop(self) -> impl Iterator<Item = Change> {
        self.queue.into_changes()
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.queue.footprint()
            + self.locks.held().count()
            + self.in_flight.len()
            + self.backlog.footprint()
            + self.inseparable.len()
    }
}
