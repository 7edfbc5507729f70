//! All that the agent knows, behind one lock.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use analysis::agent::{AddressBook, Cookies, FlowCounter, FlowHistory, FlowRecord, RuleCounters};
use analysis::logs::Line;
use engine::index::Settings;
use jiff::Timestamp;
use model::objects::{Change, Id, Kind, Name, Object};
use tokio::sync::broadcast;

use super::metrics::{LossCause, Metrics};
use super::saved::{LogProgress, SavedState};
use crate::clients::kubernetes::WatchEvent;

/// A command that follows the flows may be this many behind before it loses some.
const FOLLOWER_BACKLOG: usize = 4096;

#[derive(Clone)]
pub struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub fn new(state: State) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    /// A panic ends the process, so the state is never left half changed.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct State {
    pub node: Name,
    pub addresses: AddressBook,
    pub history: FlowHistory,
    pub counters: RuleCounters,
    pub log: LogProgress,
    /// Why the log, or the counters, cannot be read now.
    pub log_problem: Option<String>,
    pub counter_problem: Option<String>,
    pub followers: broadcast::Sender<Arc<FlowRecord>>,
    pub metrics: Arc<Metrics>,
    /// The kinds whose first list has not come.
    unlisted: BTreeSet<Kind>,
    is_watching_pods: bool,
}

impl State {
    pub fn new(settings: Settings, node: Name, max_flows: usize, saved: SavedState) -> Self {
        let state = Self {
            unlisted: settings.kinds.iter().copied().collect(),
            addresses: AddressBook::new(settings, node.clone()),
            node,
            history: FlowHistory::new(max_flows, saved.history),
            counters: RuleCounters::new(saved.counters),
            log: saved.log,
            log_problem: None,
            counter_problem: Some("it has not read the counters yet".to_owned()),
            followers: broadcast::Sender::new(FOLLOWER_BACKLOG),
            metrics: Arc::new(Metrics::new()),
            is_watching_pods: false,
        };
        state.metrics.note_size(state.history.size());
        state
    }

    pub fn save(&self) -> SavedState {
        SavedState { history: self.history.save(), counters: self.counters.save(), log: self.log }
    }

    pub fn has_listed_all(&self) -> bool {
        self.unlisted.is_empty()
    }

    /// Without that, an address that has changed hands would be given the wrong name.
    pub fn knows_the_pods(&self) -> bool {
        self.has_listed_all() && self.is_watching_pods
    }

    pub fn apply(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::Changed(changes) => changes.into_iter().for_each(|change| self.change(change)),
            WatchEvent::Listed(kind, objects) => self.relist(kind, objects),
            WatchEvent::Absent(kind) => self.relist(kind, Vec::new()),
            WatchEvent::Forbidden(kind) => drop(self.unlisted.remove(&kind)),
            WatchEvent::Interrupted(kind) => self.is_watching_pods &= kind != Kind::Pod,
            WatchEvent::Resumed(kind) => self.is_watching_pods |= kind == Kind::Pod,
        }
    }

    fn relist(&mut self, kind: Kind, objects: Vec<(Id, Object)>) {
        let listed: BTreeSet<_> = objects.iter().map(|(id, _)| id).collect();
        let known = self.addresses.cluster().of_kind(kind).map(|(id, _)| id);
        let gone: Vec<_> = known.filter(|id| !listed.contains(id)).map(|id| (id.clone(), None)).collect();
        drop(listed);
        gone.into_iter().chain(objects.into_iter().map(|(id, it)| (id, Some(it)))).for_each(|it| self.change(it));
        self.unlisted.remove(&kind);
        self.is_watching_pods |= kind == Kind::Pod;
    }

    fn change(&mut self, change: Change) {
        // It may leave, or lose its labels, before the counters are next read.
        if let Some(pod) = self.addresses.cluster().pod(&change.0).filter(|pod| pod.node == self.node) {
            self.counters.note_local_pod(&change.0.namespace, &pod.labels);
        }
        self.addresses.apply(change, Timestamp::now());
    }

    pub fn record(&mut self, line: Line) {
        let time = line.time.unwrap_or_else(Timestamp::now);
        self.metrics.count_line(&line);
        let ends = self.addresses.name_ends(&line, time);
        let record = FlowRecord { line, ends, count: 1, first: time, last: time };
        if self.followers.receiver_count() > 0 {
            let _ = self.followers.send(Arc::new(record.clone()));
        }
        self.metrics.count_lost(LossCause::NoRoom, self.history.add(record));
        self.metrics.note_size(self.history.size());
    }

    /// Some of the log is gone unread. Nothing tells how many lines that was.
    pub fn note_gap(&mut self, cause: &str) {
        tracing::warn!("{cause}, so some flows may be missing");
        self.metrics.log_gaps.inc();
        self.log.last_gap = Some(Timestamp::now());
    }

    pub fn count(&mut self, flows: &[FlowCounter], cookies: &Cookies) {
        let cluster = self.addresses.cluster();
        for (id, pod) in cluster.pods().filter(|(_, pod)| pod.node == self.node) {
            self.counters.note_local_pod(&id.namespace, &pod.labels);
        }
        self.metrics.count_packets(self.counters.count(flows, cookies, cluster, Timestamp::now()));
    }

    pub fn forget_what_is_gone(&mut self) {
        self.addresses.forget_old_pods(Timestamp::now());
        if self.has_listed_all() {
            self.history.retain_losses(|namespace| self.addresses.cluster().namespace(namespace).is_some());
        }
    }
}
