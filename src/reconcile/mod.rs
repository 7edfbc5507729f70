//! The controller's logic as a state machine with no I/O: events in,
//! transactions out.
//!
//! ```text
//! observe, relist --> Queue --lock, apply--> Model --dirt--> Batch --> next
//!                       ^                      ^                        |
//!  update --> Replica --+-- drift              +---- undo, on failure -- finish
//! ```
//!
//! An event waits in the queue and reaches the model only inside an attempt;
//! a refused attempt is undone. So the model is always what is committed plus
//! what is in flight, and each transaction takes the database from the rows
//! of one cluster state to the rows of another.

mod attempt;
mod contest;
mod coverage;
mod drift;
mod retry_queue;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::index::{Index, Settings};
use crate::northbound::rows::RowId;
use crate::northbound::{Changes, DatabaseFacts, Monitor, Replica};
use crate::objects::{Change, Cluster, Id, Kind, Object, Problem, Uid};

use attempt::Batch;
use contest::Contests;
pub use coverage::Coverage;
use retry_queue::{LockKey, RetryQueue};

/// Something worth a log line, a metric or an Event.
#[derive(Debug)]
pub enum Report {
    Problem {
        object: Id,
        uid: Uid,
        problem: Problem,
    },
    Committed {
        operations: usize,
        waited: Vec<Duration>,
    },
    Failed(FailureReport),
    /// Rows were changed by someone else, and are queued for repair.
    Drift {
        rows: usize,
    },
    /// Someone keeps changing this row back, so its repair is put off.
    Contested(RowId),
}

#[derive(Debug)]
pub struct FailureReport {
    /// What was being written, in words.
    pub subject: String,
    pub row: Option<RowId>,
    pub reason: String,
    /// How many keys will be tried again.
    pub keys: usize,
    /// Whom to tell and what, when a failure has just become a lasting one.
    pub lasting: Option<(Id, Uid, String)>,
}

pub struct Engine {
    index: Index,
    replica: Option<Replica>,
    /// The start-up barrier: kinds whose first list has not arrived.
    unlisted: BTreeSet<Kind>,
    leading: bool,
    /// Whether every row has to be compared before anything is written.
    must_resync: bool,
    /// Keys that the last resync found wrong and that have not committed since.
    unsynced: BTreeSet<LockKey>,
    queue: RetryQueue,
    in_flight: BTreeMap<u64, Batch>,
    last_transaction: u64,
    /// A transaction is closed once its estimated size passes this many bytes.
    size_limit: usize,
    /// Whether the last resync found more than one transaction can hold.
    oversized: bool,
    /// What to tell the owner of each key whose failure is a lasting one.
    stuck: BTreeMap<LockKey, String>,
    contests: Contests,
    statuses_changed: bool,
    revision: u64,
    reports: Vec<Report>,
}

impl Engine {
    pub fn new(settings: Settings, size_limit: usize) -> Self {
        Self {
            unlisted: settings.kinds.iter().copied().collect(),
            index: Index::new(settings, DatabaseFacts::default(), &Cluster::default()),
            replica: None,
            leading: true,
            must_resync: true,
            unsynced: BTreeSet::new(),
            queue: RetryQueue::default(),
            in_flight: BTreeMap::new(),
            last_transaction: 0,
            size_limit,
            oversized: false,
            stuck: BTreeMap::new(),
            contests: Contests::default(),
            statuses_changed: false,
            revision: 0,
            reports: Vec::new(),
        }
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn replica(&self) -> Option<&Replica> {
        self.replica.as_ref()
    }

    /// Whether every list has arrived and the replica is loaded.
    pub fn is_warm(&self) -> bool {
        self.unlisted.is_empty() && self.replica.is_some()
    }

    /// Whether all that was wrong when this connection began has been committed.
    pub fn is_synced(&self) -> bool {
        self.can_write() && !self.must_resync && self.unsynced.is_empty()
    }

    pub fn is_leading(&self) -> bool {
        self.leading
    }

    /// Changes whenever the model or the replica may have.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn queue_depth(&self) -> usize {
        self.queue.len()
    }

    pub fn lasting_failures(&self) -> usize {
        self.stuck.len()
    }

    pub fn contested_rows(&mut self, now: Instant) -> usize {
        self.contests.count(now)
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.queue.next_retry().into_iter().chain(self.contests.due()).min().filter(|_| !self.must_resync)
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        for (object, problem) in self.index.take_newly_over_budget() {
            let uid = self.index.cluster().get(&object).and_then(Object::uid).cloned().unwrap_or_default();
            self.reports.push(Report::Problem { object, uid, problem });
        }
        std::mem::take(&mut self.reports)
    }

    /// The handler for every kind of object.
    pub fn observe(&mut self, changes: impl IntoIterator<Item = Change>, now: Instant) {
        for (id, object) in changes {
            let known = self.latest(&id);
            if known == object.as_ref() {
                continue;
            }
            self.reports.extend(new_problems(&id, known, object.as_ref()));
            self.revision += 1;
            if !self.can_write() {
                // The next change of the batch must be compared with this one, so it cannot wait.
                self.index.handle(&id, object);
                continue;
            }
            let key = LockKey::of_object(&id);
            // An edit of a policy may be the cure. Pod churn is not, and must not defeat the backoff.
            if id.kind == Kind::Namespace || (id.kind.is_policy() && id.kind.is_namespaced()) {
                self.queue.wake(&key);
            }
            let work = self.queue.work(key);
            work.since.get_or_insert(now);
            work.changes.insert(id, object);
        }
        if !self.can_write() {
            self.index.update_rows();
        }
    }

    /// Swaps in a whole list. What it lacks has been deleted.
    pub fn relist(&mut self, kinds: &[Kind], objects: Vec<(Id, Object)>, now: Instant) {
        let applied = kinds.iter().flat_map(|kind| self.index.cluster().of_kind(*kind)).map(|(id, _)| id);
        let waiting = self.queue.waiting().map(|(id, _)| id).filter(|id| kinds.contains(&id.kind));
        let mut gone: BTreeSet<_> = applied.chain(waiting).collect();
        for (id, _) in &objects {
            gone.remove(id);
        }
        let gone: Vec<_> = gone.into_iter().map(|id| (id.clone(), None)).collect();
        self.observe(objects.into_iter().map(|(id, object)| (id, Some(object))).chain(gone), now);
        self.revision += u64::from(self.unlisted.extract_if(.., |kind| kinds.contains(kind)).count() > 0);
    }

    pub fn connect(&mut self, replica: Replica, now: Instant) {
        self.disconnect();
        self.relist(&Kind::MONITORED, replica.topology.objects().collect(), now);
        self.replica = Some(replica);
    }

    /// The outcome of what was in flight is unknown, until the next replica shows it.
    pub fn disconnect(&mut self) {
        self.replica = None;
        self.stand_down();
    }

    pub fn set_leading(&mut self, leading: bool) {
        if std::mem::replace(&mut self.leading, leading) && !leading {
            self.stand_down();
        }
    }

    /// Takes in a monitor update. After an error the replica must be loaded again.
    pub fn update(&mut self, monitor: Monitor, json: &[u8], now: Instant) -> serde_json::Result<()> {
        let Some(replica) = &mut self.replica else { return Ok(()) };
        let Changes { touched, objects } = replica.update(monitor, json)?;
        self.revision += 1;
        self.must_resync |= monitor == Monitor::Foreign && replica.facts() != *self.index.database();
        self.observe(objects, now);
        if self.can_write() && !self.must_resync {
            self.repair(touched, now);
        }
        Ok(())
    }

    /// The newest version of an object, applied or not.
    fn latest(&self, id: &Id) -> Option<&Object> {
        match self.queue.slot(&LockKey::of_object(id)).and_then(|slot| slot.work.changes.get(id)) {
            Some(waiting) => waiting.as_ref(),
            None => self.index.cluster().get(id),
        }
    }

    fn can_write(&self) -> bool {
        self.is_warm() && self.leading
    }

    /// Stops writing. Until that changes, events go straight into the model.
    fn stand_down(&mut self) {
        self.revision += 1;
        self.in_flight.clear();
        self.stuck.clear();
        self.statuses_changed = true;
        self.index.load(self.queue.drain());
        self.must_resync = true;
    }

    /// The number of entries in every collection, to show that nothing outlives its object.
    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        let own = self.unsynced.len() + self.in_flight.len() + self.stuck.len();
        own + self.index.footprint() + self.queue.footprint() + self.replica.as_ref().map_or(0, Replica::footprint)
    }
}

/// Each problem is reported when it appears, not each time its object changes.
fn new_problems(id: &Id, old: Option<&Object>, new: Option<&Object>) -> Vec<Report> {
    let Some((new, uid)) = new.and_then(|new| Some((new, new.uid()?))) else {
        return Vec::new();
    };
    let known = old.filter(|old| old.uid() == Some(uid)).map(Object::problems).unwrap_or_default();
    let fresh = new.problems().iter().filter(|problem| !known.contains(problem));
    fresh.map(|problem| Report::Problem { object: id.clone(), uid: uid.clone(), problem: problem.clone() }).collect()
}
