//! Routes each input to the index, the replica or the writer, and decides when there is a writer.

use std::collections::BTreeSet;
use std::time::Instant;

use model::objects::{Change, Cluster, DomainName, Enforcement, Id, Kind, Object};

use super::barrier::Barrier;
use super::contests::Contests;
use super::coverage::Coverage;
use super::drift::RowComparison;
use super::enforcement;
use super::reports::{Report, new_problems};
use super::writer::{Writer, WriterContext};
use crate::index::{Index, Settings};
use crate::northbound::{DatabaseFacts, Monitor, Replica, ReplicaChanges, TouchedRows};
use crate::ovsdb::{Failure, Operation};

pub struct Engine {
    index: Index,
    replica: Option<Replica>,
    barrier: Barrier,
    leading: bool,
    /// `None` while this controller may not write. Changes then go straight to the index.
    writer: Option<Writer>,
    contests: Contests,
    reports: Vec<Report>,
    size_limit: usize,
    last_transaction: u64,
}

impl Engine {
    /// A transaction is closed once its estimated size passes `size_limit` bytes.
    pub fn new(settings: Settings, size_limit: usize) -> Self {
        Self {
            barrier: Barrier::new(&settings.kinds),
            index: Index::new(settings, DatabaseFacts::default(), &Cluster::default()),
            replica: None,
            leading: true,
            writer: None,
            contests: Contests::default(),
            reports: Vec::new(),
            size_limit,
            last_transaction: 0,
        }
    }

    /// Takes in changes to objects, in their order. Each goes to its handler in
    /// `index/handlers`: at once if there is no writer, and otherwise by way of the retry queue.
    pub fn observe(&mut self, changes: impl IntoIterator<Item = Change>, now: Instant) {
        for (id, object) in changes {
            let known = match &self.writer {
                Some(writer) => writer.latest(&id, &self.index),
                None => self.index.cluster().get(&id),
            };
            if known == object.as_ref() {
                continue;
            }
            self.reports.extend(new_problems(&id, known, object.as_ref()));
            match &mut self.writer {
                Some(writer) => writer.queue_change((id, object), now),
                None => drop(self.index.handle(&id, object)),
            }
        }
        if self.writer.is_none() {
            self.index.update_rows();
        }
    }

    /// Takes in a whole list. What it lacks has been deleted.
    pub fn relist(&mut self, kinds: &[Kind], objects: Vec<(Id, Object)>, now: Instant) {
        if kinds.iter().any(|kind| self.barrier.forbidden().contains(kind)) {
            // The rows of that kind have never been compared, so the next writer must resync.
            self.stop_writing();
        }
        let applied = kinds.iter().flat_map(|kind| self.index.cluster().of_kind(*kind)).map(|(id, _)| id);
        let waiting = self.writer.iter().flat_map(|writer| writer.queue().changes()).map(|(id, _)| id);
        let mut gone: BTreeSet<_> = applied.chain(waiting.filter(|id| kinds.contains(&id.kind))).collect();
        for (id, _) in &objects {
            gone.remove(id);
        }
        let gone: Vec<_> = gone.into_iter().map(|id| (id.clone(), None)).collect();
        if self.writer.is_none() {
            kinds.iter().for_each(|kind| self.index.expect_list(*kind));
        }
        self.observe(objects.into_iter().map(|(id, object)| (id, Some(object))).chain(gone), now);
        kinds.iter().for_each(|kind| self.barrier.note_list(*kind));
    }

    /// Goes on without the list of a kind. Any rows of that kind stay as they are.
    pub fn note_forbidden_kind(&mut self, kind: Kind) {
        self.barrier.note_forbidden(kind);
    }

    pub fn connect(&mut self, replica: Replica, now: Instant) {
        self.disconnect();
        self.relist(&Kind::MONITORED, replica.topology.objects().collect(), now);
        self.replica = Some(replica);
    }

    /// The outcome of what was in flight is unknown, until the next replica shows it.
    pub fn disconnect(&mut self) {
        self.replica = None;
        self.stop_writing();
    }

    pub fn set_leading(&mut self, leading: bool) {
        if self.leading && !leading {
            self.stop_writing();
        }
        self.leading = leading;
    }

    /// Takes in a monitor update. After an error the replica must be loaded again.
    pub fn apply_monitor_update(&mut self, monitor: Monitor, json: &[u8], now: Instant) -> serde_json::Result<()> {
        let Some(replica) = &mut self.replica else { return Ok(()) };
        let ReplicaChanges { mut touched, objects } = replica.update(monitor, json)?;
        self.observe(objects, now);
        if !self.must_resync()
            && let (Some(writer), Some(replica)) = (&mut self.writer, &self.replica)
        {
            let comparison = RowComparison { index: &self.index, replica };
            writer.expect_missing_ports(&mut touched, comparison);
            comparison.retain_differing(&mut touched);
            self.reports.extend(self.contests.postpone(&mut touched, now).map(Report::Contested));
            self.repair(&touched);
        }
        Ok(())
    }

    /// The next transaction to send, and the id to `finish` it by.
    pub fn next_transaction(&mut self, now: Instant) -> Option<(u64, Vec<Operation>)> {
        if !self.is_warm() || !self.leading {
            return None;
        }
        if self.must_resync() {
            if self.writer.as_ref().is_some_and(|writer| !writer.is_idle()) || self.would_open_networks() {
                return None;
            }
            self.resync();
        }
        if let Some(postponed) = self.contests.take_due(now) {
            self.repair(&postponed);
        }
        let id = self.last_transaction + 1;
        let (writer, mut context) = self.writer_and_context()?;
        let operations = writer.next(id, now, &mut context)?;
        self.last_transaction = id;
        Some((id, operations))
    }

    pub fn finish(&mut self, transaction: u64, outcome: Result<(), Failure>, now: Instant) {
        if let Some((writer, mut context)) = self.writer_and_context() {
            writer.finish(transaction, outcome, now, &mut context);
        }
    }

    fn writer_and_context(&mut self) -> Option<(&mut Writer, WriterContext<'_>)> {
        let context =
            WriterContext { index: &mut self.index, replica: self.replica.as_ref()?, reports: &mut self.reports };
        Some((self.writer.as_mut()?, context))
    }

    /// At any time another owner may take one of our rows' names, or the CNI may show a new setting. That changes what the rows are.
    fn must_resync(&self) -> bool {
        self.writer.is_none() || self.replica.as_ref().is_some_and(|replica| replica.facts() != self.index.database())
    }

    /// Without the definitions of separate networks, a resync would delete the rows that govern them.
    fn would_open_networks(&self) -> bool {
        self.barrier.forbidden().contains(&Kind::NetworkAttachmentDefinition)
            && self.replica.as_ref().is_some_and(Replica::has_rows_of_separate_networks)
    }

    fn resync(&mut self) {
        self.stop_writing();
        let Some(replica) = &mut self.replica else { return };
        replica.freeze(self.barrier.forbidden().clone());
        if replica.facts() != self.index.database() {
            self.index = Index::new(self.index.settings().clone(), replica.facts().clone(), self.index.cluster());
        }
        self.writer = Some(Writer::resync(RowComparison { index: &self.index, replica }, self.size_limit));
    }

    fn stop_writing(&mut self) {
        if let Some(writer) = self.writer.take() {
            self.index.load(writer.stop());
        }
    }

    /// Queues the repair of rows that someone else has changed.
    fn repair(&mut self, drifted: &TouchedRows) {
        let (Some(writer), Some(replica)) = (&mut self.writer, &self.replica) else { return };
        let work = RowComparison { index: &self.index, replica }.differences(drifted);
        if !work.is_empty() {
            self.reports.push(Report::Drift { rows: drifted.0.len() });
        }
        writer.queue_repairs(work);
    }
}

/// What the engine tells of itself.
impl Engine {
    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn replica(&self) -> Option<&Replica> {
        self.replica.as_ref()
    }

    /// Whether every list has arrived and the replica is loaded.
    pub fn is_warm(&self) -> bool {
        self.barrier.is_open() && self.replica.is_some()
    }

    /// Whether every difference that the last resync found has been committed.
    pub fn is_synced(&self) -> bool {
        !self.must_resync() && self.writer.as_ref().is_some_and(|writer| writer.backlog().is_synced())
    }

    /// The replica, if the next transaction will be a new writer's first. Another writer may have filled it.
    pub fn replica_to_take_over(&self) -> Option<&Replica> {
        self.replica.as_ref().filter(|_| self.writer.is_none() && self.leading && self.is_warm())
    }

    /// The names in the policies, or `None` if they are the same as at the last call.
    pub fn take_domain_names(&mut self) -> Option<Vec<DomainName>> {
        self.index.take_domain_names()
    }

    pub fn is_leading(&self) -> bool {
        self.leading
    }

    pub fn queue_depth(&self) -> usize {
        self.writer.as_ref().map_or(0, Writer::pending_keys)
    }

    /// When the oldest event arrived that a transaction in flight is for.
    pub fn oldest_change_in(&self, transaction: u64) -> Option<Instant> {
        self.writer.as_ref()?.oldest_change_in(transaction)
    }

    pub fn lasting_failures(&self) -> usize {
        self.writer.as_ref().map_or(0, |writer| writer.backlog().refused_keys().count())
    }

    pub fn contested_rows(&mut self, now: Instant) -> usize {
        self.contests.prune_and_count(now)
    }

    /// When `next_transaction` will have something to do without any further input.
    pub fn next_retry(&self) -> Option<Instant> {
        let writer = self.writer.as_ref().filter(|_| !self.must_resync())?;
        writer.queue().next_retry().into_iter().chain(self.contests.due()).min()
    }

    pub fn coverage(&self) -> Coverage {
        self.replica
            .as_ref()
            .filter(|_| self.is_warm())
            .map(|replica| Coverage::of(&self.index, replica))
            .unwrap_or_default()
    }

    pub fn unenforced_policies(&self) -> usize {
        enforcement::count_unenforced(&self.index, self.writer.as_ref())
    }

    /// What each policy's status should say. Only a writer knows what is committed.
    pub fn enforcement(&self) -> Vec<Enforcement> {
        self.writer.as_ref().map(|writer| enforcement::all(&self.index, writer)).unwrap_or_default()
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        for (object, problem) in self.index.take_newly_over_budget() {
            let uid = self.index.cluster().get(&object).and_then(Object::uid).cloned().unwrap_or_default();
            self.reports.push(Report::Problem { object, uid, problem });
        }
        std::mem::take(&mut self.reports)
    }

    #[cfg(test)]
    pub fn waiting_changes(&self) -> usize {
        self.writer.iter().flat_map(|writer| writer.queue().changes()).count()
    }

    /// The number of entries in every collection, to show that nothing outlives its object.
    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.index.footprint()
            + self.writer.as_ref().map_or(0, Writer::footprint)
            + self.replica.as_ref().map_or(0, Replica::footprint)
    }
}
