//! Queues the differences that no event explains: after a reload, or when
//! someone else has written to our rows.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Engine, LockKey, Report};
use crate::index::Index;
use crate::northbound::rows::{Member, Pairs, RowId};
use crate::northbound::{Difference, TouchedRows, compare, everything};

impl Engine {
    /// Compares every row. Start-up, reconnection and garbage collection are all this.
    pub(super) fn resync(&mut self) {
        self.stand_down();
        let Some(replica) = &self.replica else { return };
        if replica.facts() != *self.index.database() {
            self.index = Index::new(self.index.settings().clone(), replica.facts(), self.index.cluster());
        }
        let (work, _) = self.differences(&everything(self.index.desired(), replica));
        self.oversized = work.values().map(|touched| self.estimate(touched)).sum::<usize>() > self.size_limit;
        self.unsynced = work.keys().cloned().collect();
        self.enqueue(work);
        (self.must_resync, self.statuses_changed) = (false, true);
    }

    /// Queues the repair of whatever differs in the rows that an update touched.
    pub(super) fn repair(&mut self, mut updated: TouchedRows, now: Instant) {
        let Some(replica) = &self.replica else { return };
        updated.0.retain(|id, touched| compare(id, touched, self.index.desired(), replica).is_some());
        self.reports.extend(self.contests.postpone(&mut updated, now).map(Report::Contested));
        self.queue_repairs(&updated);
    }

    pub(super) fn queue_repairs(&mut self, touched: &TouchedRows) {
        let rows = self.queue_differences(touched);
        self.reports.extend((rows > 0).then_some(Report::Drift { rows }));
    }

    /// Returns how many rows differ.
    pub(super) fn queue_differences(&mut self, touched: &TouchedRows) -> usize {
        let (work, rows) = self.differences(touched);
        self.enqueue(work);
        rows
    }

    fn enqueue(&mut self, work: BTreeMap<LockKey, TouchedRows>) {
        for (key, touched) in work {
            self.queue.work(key).touched.merge(touched);
        }
    }

    /// What really differs within the dirt, under the keys that answer for it.
    /// The echo of our own commit ends here.
    fn differences(&self, touched: &TouchedRows) -> (BTreeMap<LockKey, TouchedRows>, usize) {
        let (mut work, mut rows) = (BTreeMap::<LockKey, TouchedRows>::new(), 0);
        let Some(replica) = &self.replica else { return (work, rows) };
        for (id, touched) in &touched.0 {
            let Some(difference) = compare(id, touched, self.index.desired(), replica) else { continue };
            let Some(owner) = self.owner(id) else { continue };
            rows += 1;
            let Difference::Changed(_, edit) = difference else {
                work.entry(owner).or_default().whole(id);
                continue;
            };
            // A pod's place in a shared row commits with the rest of its namespace.
            for member in edit.join.iter().chain(&edit.leave) {
                let key = if matches!(owner, LockKey::Namespace(_)) { None } else { self.namespace_of(*member) };
                work.entry(key.unwrap_or_else(|| owner.clone())).or_default().row(id).members.insert(*member);
            }
            if edit.changes_shape() {
                work.entry(owner).or_default().row(id).shape = true;
            }
        }
        (work, rows)
    }

    pub(super) fn external_ids(&self, id: &RowId) -> Option<&Pairs> {
        let stored = || Some(&self.replica.as_ref()?.row(id)?.external_ids);
        self.index.desired().shape(id).map(|shape| &shape.external_ids).or_else(stored)
    }

    pub(super) fn owner(&self, id: &RowId) -> Option<LockKey> {
        Some(LockKey::of_row(id, self.external_ids(id)?, &self.index.settings().kinds))
    }

    fn namespace_of(&self, member: Member) -> Option<LockKey> {
        let pod = self.index.endpoints().holders(member).find(|endpoint| endpoint.pod.is_some())?;
        Some(LockKey::Namespace(pod.id.namespace.clone()))
    }
}
