//! Queues the differences that no event explains: after a reload, or when
//! someone else has written to our rows.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Engine, Key, Report};
use crate::compile::Settings;
use crate::index::Model;
use crate::northbound::rows::{Dirt, Member, Pairs, RowId};
use crate::northbound::{Difference, compare, everything};

impl Engine {
    /// Compares every row. Start-up, reconnection and garbage collection are all this.
    pub(super) fn resync(&mut self) {
        self.stand_down();
        let Some(replica) = &self.replica else { return };
        let settings = Settings { tiers: replica.tiers, taken: replica.taken(), ..self.model.settings().clone() };
        if settings != *self.model.settings() {
            self.model = Model::new(settings, self.model.cluster());
        }
        let (work, _) = self.differences(&everything(self.model.desired(), replica));
        self.oversized = work.values().map(|dirt| self.estimate(dirt)).sum::<usize>() > self.size_limit;
        self.unsynced = work.keys().cloned().collect();
        self.enqueue(work);
        (self.must_resync, self.statuses_changed) = (false, true);
    }

    /// Queues the repair of whatever differs in the rows that an update touched.
    pub(super) fn repair(&mut self, mut touched: Dirt, now: Instant) {
        let Some(replica) = &self.replica else { return };
        touched.0.retain(|id, dirt| compare(id, dirt, self.model.desired(), replica).is_some());
        self.reports.extend(self.contests.postpone(&mut touched, now).map(Report::Contested));
        self.queue_repairs(&touched);
    }

    pub(super) fn queue_repairs(&mut self, dirt: &Dirt) {
        let rows = self.queue_differences(dirt);
        self.reports.extend((rows > 0).then_some(Report::Drift { rows }));
    }

    /// Returns how many rows differ.
    pub(super) fn queue_differences(&mut self, dirt: &Dirt) -> usize {
        let (work, rows) = self.differences(dirt);
        self.enqueue(work);
        rows
    }

    fn enqueue(&mut self, work: BTreeMap<Key, Dirt>) {
        for (key, dirt) in work {
            self.queue.work(key).dirt.merge(dirt);
        }
    }

    /// What really differs within the dirt, under the keys that answer for it.
    /// The echo of our own commit ends here.
    fn differences(&self, dirt: &Dirt) -> (BTreeMap<Key, Dirt>, usize) {
        let (mut work, mut rows) = (BTreeMap::<Key, Dirt>::new(), 0);
        let Some(replica) = &self.replica else { return (work, rows) };
        for (id, dirt) in &dirt.0 {
            let Some(difference) = compare(id, dirt, self.model.desired(), replica) else { continue };
            let Some(owner) = self.owner(id) else { continue };
            rows += 1;
            let Difference::Changed(_, edit) = difference else {
                work.entry(owner).or_default().whole(id);
                continue;
            };
            // A pod's place in a shared row commits with the rest of its namespace.
            for member in edit.join.iter().chain(&edit.leave) {
                let key = if matches!(owner, Key::Namespace(_)) { None } else { self.namespace_of(*member) };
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
        self.model.desired().shape(id).map(|shape| &shape.external_ids).or_else(stored)
    }

    pub(super) fn owner(&self, id: &RowId) -> Option<Key> {
        Some(Key::of_row(id, self.external_ids(id)?))
    }

    fn namespace_of(&self, member: Member) -> Option<Key> {
        let pod = self.model.endpoints().holders(member).find(|endpoint| endpoint.pod.is_some())?;
        Some(Key::Namespace(pod.id.namespace.clone()))
    }
}
