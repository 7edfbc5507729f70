//! Attempts: locking keys, applying their changes, and settling the outcome.
//!
//! An attempt holds its key's lock until its transaction is answered. One that
//! writes more than its namespace's own rows and its pods' memberships needs
//! the exclusive lock as well, which it gets only while nothing is in flight.
//! No lock is ever waited for while another is held, so none can deadlock.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Instant;

use super::retry_queue::{Key, LASTING, Work};
use super::{Engine, FailureReport, Report};
use crate::index::Applied;
use crate::northbound::Batch;
use crate::northbound::rows::{Dirt, RowDirt, RowId};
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
    key: Key,
    undo: Vec<Change>,
    since: Option<Instant>,
}

/// The attempts of one transaction.
#[derive(Default)]
pub struct Flight {
    attempts: Vec<Attempt>,
    dirt: Dirt,
    /// The addresses whose claims the attempts changed.
    addresses: BTreeSet<IpAddr>,
    exclusive: bool,
    rows: Vec<RowId>,
}

impl Engine {
    /// The next transaction to send, and the id to `finish` it by.
    pub fn next(&mut self, now: Instant) -> Option<(u64, Vec<Operation>)> {
        if !self.can_write() || (self.must_resync && !self.flights.is_empty()) {
            return None;
        }
        if self.must_resync {
            self.resync();
        }
        self.queue.wake_due(now);
        if let Some(postponed) = self.contests.take_due(now) {
            self.queue_repairs(&postponed);
        }
        while self.flights.len() < WINDOW && !self.flights.values().any(|flight| flight.exclusive) {
            let mut flight = Some(self.gather()).filter(|flight| !flight.attempts.is_empty())?;
            let Batch { operations, rows } = Batch::new(&flight.dirt, self.model.desired(), self.replica.as_ref()?);
            if operations.is_empty() {
                self.commit(flight);
                continue;
            }
            flight.rows = rows;
            self.last_transaction += 1;
            self.flights.insert(self.last_transaction, flight);
            return Some((self.last_transaction, operations));
        }
        None
    }

    pub fn finish(&mut self, transaction: u64, outcome: Result<(), Failure>, now: Instant) {
        let Some(flight) = self.flights.remove(&transaction) else { return };
        match outcome {
            Ok(()) => {
                let waited = flight.attempts.iter().filter_map(|attempt| Some(now - attempt.since?)).collect();
                self.reports.push(Report::Committed { operations: flight.rows.len(), waited });
                self.commit(flight);
            }
            Err(failure) => self.fail(flight, failure, now),
        }
    }

    /// Makes an attempt for each ready key in turn, until the transaction is full.
    fn gather(&mut self) -> Flight {
        let alone = self.flights.is_empty();
        let in_pieces = self.oversized && self.unsynced.iter().any(|key| !self.stuck.contains_key(key));
        let limit = self.size_limit.div_ceil(if in_pieces { PIECES } else { 1 });
        let (mut flight, mut size, mut company) = (Flight::default(), 0, usize::MAX);
        while let Some((_, slot)) = self.queue.front().filter(|_| size < limit) {
            company = company.min(slot.company);
            if flight.attempts.len() >= company || (slot.exclusive && !alone) {
                break;
            }
            let Some((key, Work { changes, dirt: known, since })) = self.queue.lock_front() else { break };
            let Applied { mut dirt, claims, undo } = self.model.apply(changes);
            self.leave_to_owners(&key, &mut dirt);
            dirt.merge(known);
            let overlaps =
                |other: &Flight| other.dirt.shares_member(&dirt) || !other.addresses.is_disjoint(&claims.addresses);
            let exclusive = claims.changed_hands || !self.is_local(&key, &dirt) || self.flights.values().any(overlaps);
            let attempt = Attempt { key, undo, since };
            if exclusive && !alone {
                let key = attempt.key.clone();
                self.undo(vec![attempt], dirt);
                self.queue.retry_first(key, |slot| slot.exclusive = true);
                break;
            }
            size += self.estimate(&dirt);
            flight.exclusive |= exclusive;
            flight.dirt.merge(dirt);
            flight.addresses.extend(claims.addresses);
            flight.attempts.push(attempt);
        }
        flight
    }

    /// A pod can change another namespace's ACL, by being the first with a named
    /// port or an address family. If that namespace is behind or stuck, the edit
    /// waits for it, and the pod does not.
    fn leave_to_owners(&mut self, key: &Key, dirt: &mut Dirt) {
        let behind = |owner: &Key| self.stuck.contains_key(owner) || self.unsynced.contains(owner);
        let owners =
            dirt.0.iter().filter(|(_, dirt)| dirt.shape).filter_map(|(id, _)| Some((id.clone(), self.owner(id)?)));
        let theirs: Vec<_> =
            owners.filter(|(_, owner)| owner != key && !matches!(owner, Key::Row(_)) && behind(owner)).collect();
        for (id, owner) in theirs {
            let row = dirt.0.remove_entry(&id);
            self.queue.work(owner).dirt.merge(Dirt(row.into_iter().collect()));
        }
    }

    /// Whether the dirt can be written under the lock of this namespace alone.
    fn is_local(&self, key: &Key, dirt: &Dirt) -> bool {
        let stored = |id: &RowId| self.replica.as_ref().is_some_and(|replica| replica.row(id).is_some());
        matches!(key, Key::Namespace(_))
            && dirt.0.iter().filter(|(_, dirt)| dirt.shape).all(|(id, _)| {
                let mut needs = self.model.desired().shape(id).into_iter().flat_map(|shape| shape.dependencies());
                self.owner(id).is_none_or(|owner| owner == *key) && needs.all(|needed| stored(&needed))
            })
    }

    pub(super) fn estimate(&self, dirt: &Dirt) -> usize {
        dirt.0.iter().map(|(id, dirt)| self.estimate_row(id, dirt)).sum()
    }

    fn estimate_row(&self, id: &RowId, dirt: &RowDirt) -> usize {
        let desired = self.model.desired();
        let acls = desired.shape(id).filter(|_| dirt.shape).into_iter().flat_map(|shape| &shape.acls);
        let members = if dirt.every_member { desired.size(id) } else { dirt.members.len() };
        ROW_SIZE + members * MEMBER_SIZE + acls.map(|acl| ACL_SIZE + acl.r#match.len()).sum::<usize>()
    }

    fn commit(&mut self, flight: Flight) {
        self.revision += 1;
        for Attempt { key, .. } in flight.attempts {
            // A node that has gone takes its conditions with it.
            self.statuses_changed |= matches!(key, Key::ClusterPolicy(_) | Key::Topology);
            self.unsynced.remove(&key);
            self.stuck.remove(&key);
            self.queue.finish(&key);
        }
    }

    /// A failed batch is halved until the key at fault is alone. That one backs off.
    fn fail(&mut self, flight: Flight, Failure { index, reason }: Failure, now: Instant) {
        let keys: Vec<_> = flight.attempts.iter().map(|attempt| attempt.key.clone()).collect();
        let row = index.and_then(|index| flight.rows.get(index)).cloned();
        let culprit = row.as_ref().and_then(|row| self.external_ids(row)?.owner());
        self.undo(flight.attempts, flight.dirt);
        let mut report = FailureReport { subject: String::new(), row, reason, keys: keys.len(), lasting: None };
        if let [key] = &keys[..] {
            report.subject = culprit.as_ref().map_or_else(|| key.to_string(), Id::to_string);
            // Without the details, which name UUIDs that differ at each retry.
            let message = format!(
                "The northbound database refuses the rows: {}",
                report.reason.split(": ").next().unwrap_or_default()
            );
            self.statuses_changed |= matches!(key, Key::ClusterPolicy(_));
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
                self.queue.retry_first(key.clone(), |slot| slot.company = keys.len() / 2);
            }
        }
        self.reports.push(Report::Failed(report));
    }

    /// Takes attempts back out of the model, and queues whatever still differs.
    fn undo(&mut self, attempts: Vec<Attempt>, mut dirt: Dirt) {
        for Attempt { key, undo, since } in attempts.into_iter().rev() {
            let undone = self.model.apply(undo);
            dirt.merge(undone.dirt);
            self.queue.give_back(&key, undone.undo, since);
        }
        self.queue_differences(&dirt);
    }
}

fn object_of(key: &Key) -> Option<Id> {
    match key {
        Key::Namespace(name) => Some(Id::global(Kind::Namespace, name.clone())),
        Key::ClusterPolicy(name) => Some(Id::global(Kind::ClusterNetworkPolicy, name.clone())),
        Key::Row(_) | Key::Topology => None,
    }
}
