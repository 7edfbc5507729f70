//! Attempts: locking keys, applying their changes, and settling the outcome.
//!
//! An attempt holds its key's lock until its transaction is answered. One that
//! writes more than its namespace's own rows and its pods' memberships needs
//! the exclusive lock as well, which it gets only while nothing is in flight.
//! No lock is ever waited for while another is held, so none can deadlock.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Instant;

use super::retry_queue::{LASTING, LockKey, Work};
use super::{Engine, FailureReport, Report};
use crate::index::Applied;
use crate::northbound::rows::RowId;
use crate::northbound::{Owner, TouchedParts, TouchedRows, Transaction};
use crate::objects::{Change, Id, Kind};
use crate::ovsdb::protocol::{Failure, Operation};

/// With two transactions in flight the server has the next while we read its last.
const WINDOW: usize = 2;

/// A resync that must be split anyway goes in transactions this many times smaller
/// than the limit, which the server stores in little more than half the time.
const PIECES: usize = 8;

/// Generous sizes on the wire, in bytes.
const ROW_SIZE: usize = 400;
const ACL_SIZE: usize = 600;
const MEMBER_SIZE: usize = 48;

struct Attempt {
    key: LockKey,
    undo: Vec<Change>,
    since: Option<Instant>,
}

/// The attempts of one transaction.
#[derive(Default)]
pub struct Batch {
    attempts: Vec<Attempt>,
    touched: TouchedRows,
    /// The addresses whose claims the attempts changed.
    addresses: BTreeSet<IpAddr>,
    exclusive: bool,
    rows: Vec<RowId>,
}

impl Engine {
    /// The next transaction to send, and the id to `finish` it by.
    pub fn next(&mut self, now: Instant) -> Option<(u64, Vec<Operation>)> {
        if !self.can_write() || (self.must_resync && !self.in_flight.is_empty()) {
            return None;
        }
        if self.must_resync {
            self.resync();
        }
        self.queue.wake_due(now);
        if let Some(postponed) = self.contests.take_due(now) {
            self.queue_repairs(&postponed);
        }
        while self.in_flight.len() < WINDOW && !self.in_flight.values().any(|batch| batch.exclusive) {
            let mut batch = Some(self.gather()).filter(|batch| !batch.attempts.is_empty())?;
            let Transaction { operations, rows } =
                Transaction::new(&batch.touched, self.index.desired(), self.replica.as_ref()?);
            if operations.is_empty() {
                self.commit(batch);
                continue;
            }
            batch.rows = rows;
            self.last_transaction += 1;
            self.in_flight.insert(self.last_transaction, batch);
            return Some((self.last_transaction, operations));
        }
        None
    }

    pub fn finish(&mut self, transaction: u64, outcome: Result<(), Failure>, now: Instant) {
        let Some(batch) = self.in_flight.remove(&transaction) else { return };
        match outcome {
            Ok(()) => {
                let waited = batch.attempts.iter().filter_map(|attempt| Some(now - attempt.since?)).collect();
                self.reports.push(Report::Committed { operations: batch.rows.len(), waited });
                self.commit(batch);
            }
            Err(failure) => self.fail(batch, failure, now),
        }
    }

    /// Makes an attempt for each ready key in turn, until the transaction is full.
    fn gather(&mut self) -> Batch {
        let alone = self.in_flight.is_empty();
        let in_pieces = self.oversized && self.unsynced.iter().any(|key| !self.stuck.contains_key(key));
        let limit = self.size_limit.div_ceil(if in_pieces { PIECES } else { 1 });
        let (mut batch, mut size, mut max_batch) = (Batch::default(), 0, usize::MAX);
        while let Some((_, slot)) = self.queue.front().filter(|_| size < limit) {
            max_batch = max_batch.min(slot.max_batch);
            if batch.attempts.len() >= max_batch || (slot.exclusive && !alone) {
                break;
            }
            let Some((key, Work { changes, touched: known, since })) = self.queue.lock_front() else { break };
            let Applied { mut touched, claims, undo } = self.index.apply(changes);
            self.leave_to_owners(&key, &mut touched);
            touched.merge(known);
            let overlaps = |other: &Batch| {
                other.touched.shares_member(&touched) || !other.addresses.is_disjoint(&claims.addresses)
            };
            let exclusive =
                claims.changed_hands || !self.is_local(&key, &touched) || self.in_flight.values().any(overlaps);
            let attempt = Attempt { key, undo, since };
            if exclusive && !alone {
                let key = attempt.key.clone();
                self.undo(vec![attempt], touched);
                self.queue.retry_first(key, |slot| slot.exclusive = true);
                break;
            }
            size += self.estimate(&touched);
            batch.exclusive |= exclusive;
            batch.touched.merge(touched);
            batch.addresses.extend(claims.addresses);
            batch.attempts.push(attempt);
        }
        batch
    }

    /// A pod can change another namespace's ACL, by being the first with a named
    /// port or an address family. If that namespace is behind or stuck, the edit
    /// waits for it, and the pod does not.
    fn leave_to_owners(&mut self, key: &LockKey, touched: &mut TouchedRows) {
        let behind = |owner: &LockKey| self.stuck.contains_key(owner) || self.unsynced.contains(owner);
        let owners = touched
            .0
            .iter()
            .filter(|(_, touched)| touched.shape)
            .filter_map(|(id, _)| Some((id.clone(), self.owner(id)?)));
        let theirs: Vec<_> =
            owners.filter(|(_, owner)| owner != key && !matches!(owner, LockKey::Row(_)) && behind(owner)).collect();
        for (id, owner) in theirs {
            let row = touched.0.remove_entry(&id);
            self.queue.work(owner).touched.merge(TouchedRows(row.into_iter().collect()));
        }
    }

    /// Whether the dirt can be written under the lock of this namespace alone.
    fn is_local(&self, key: &LockKey, touched: &TouchedRows) -> bool {
        let stored = |id: &RowId| self.replica.as_ref().is_some_and(|replica| replica.row(id).is_some());
        matches!(key, LockKey::Namespace(_))
            && touched.0.iter().filter(|(_, touched)| touched.shape).all(|(id, _)| {
                let mut needs = self.index.desired().shape(id).into_iter().flat_map(|shape| shape.dependencies());
                self.owner(id).is_none_or(|owner| owner == *key) && needs.all(|needed| stored(&needed))
            })
    }

    pub(super) fn estimate(&self, touched: &TouchedRows) -> usize {
        touched.0.iter().map(|(id, touched)| self.estimate_row(id, touched)).sum()
    }

    fn estimate_row(&self, id: &RowId, touched: &TouchedParts) -> usize {
        let desired = self.index.desired();
        let acls = desired.shape(id).filter(|_| touched.shape).into_iter().flat_map(|shape| &shape.acls);
        let members = if touched.every_member { desired.size(id) } else { touched.members.len() };
        ROW_SIZE + members * MEMBER_SIZE + acls.map(|acl| ACL_SIZE + acl.r#match.len()).sum::<usize>()
    }

    fn commit(&mut self, batch: Batch) {
        self.revision += 1;
        for Attempt { key, .. } in batch.attempts {
            // A node that has gone takes its conditions with it.
            self.statuses_changed |= matches!(key, LockKey::ClusterPolicy(_) | LockKey::Topology);
            self.unsynced.remove(&key);
            self.stuck.remove(&key);
            self.queue.finish(&key);
        }
    }

    /// A failed batch is halved until the key at fault is alone. That one backs off.
    fn fail(&mut self, batch: Batch, Failure { index, reason }: Failure, now: Instant) {
        let keys: Vec<_> = batch.attempts.iter().map(|attempt| attempt.key.clone()).collect();
        let row = index.and_then(|index| batch.rows.get(index)).cloned();
        let culprit = row.as_ref().and_then(|row| Owner::of(self.external_ids(row)?)?.id(&self.index.settings().kinds));
        self.undo(batch.attempts, batch.touched);
        let mut report = FailureReport { subject: String::new(), row, reason, keys: keys.len(), lasting: None };
        if let [key] = &keys[..] {
            report.subject = culprit.as_ref().map_or_else(|| key.to_string(), Id::to_string);
            // Without the details, which name UUIDs that differ at each retry.
            let message = format!(
                "The northbound database refuses the rows: {}",
                report.reason.split(": ").next().unwrap_or_default()
            );
            self.statuses_changed |= matches!(key, LockKey::ClusterPolicy(_));
            if self.queue.retry_later(key.clone(), now) >= LASTING
                && self.stuck.insert(key.clone(), message.clone()).is_none()
            {
                report.lasting = culprit
                    .into_iter()
                    .chain(object_of(key))
                    .find_map(|id| Some((id.clone(), self.latest(&id)?.uid()?.clone(), message.clone())));
            }
        } else {
            report.subject =
                culprit.map_or_else(|| format!("{} and {} more", keys[0], keys.len() - 1), |id| id.to_string());
            for key in keys.iter().rev() {
                self.queue.retry_first(key.clone(), |slot| slot.max_batch = keys.len() / 2);
            }
        }
        self.reports.push(Report::Failed(report));
    }

    /// Takes attempts back out of the model, and queues whatever still differs.
    fn undo(&mut self, attempts: Vec<Attempt>, mut touched: TouchedRows) {
        for Attempt { key, undo, since } in attempts.into_iter().rev() {
            let undone = self.index.apply(undo);
            touched.merge(undone.touched);
            self.queue.give_back(&key, undone.undo, since);
        }
        self.queue_differences(&touched);
    }
}

fn object_of(key: &LockKey) -> Option<Id> {
    match key {
        LockKey::Namespace(name) => Some(Id::global(Kind::Namespace, name.clone())),
        LockKey::ClusterPolicy(id) => Some(id.clone()),
        LockKey::Row(_) | LockKey::Topology => None,
    }
}
