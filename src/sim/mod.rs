//! A deterministic simulation around the real engine. The API server, the
//! database and the wires between them move only when told to, and every move
//! is followed by a check of the invariants.

mod conformance;
mod database;
pub mod objects;
mod outsiders;
mod picture;
mod schedules;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::cluster::{Cluster, Id, Kind};
use crate::compile::Settings;
use crate::engine::{Engine, Report};
use crate::model::Change;
use crate::nb::{Monitor, Replica};
use crate::ovsdb::{Failure, Operation};

use database::{Database, is_ours};
pub use picture::Picture;

/// A transaction size that nothing here reaches.
pub const UNLIMITED: usize = usize::MAX;

enum Message {
    Update(Monitor, Vec<u8>),
    Reply(u64, Result<(), Failure>),
}

#[derive(Default)]
struct Connection {
    to_server: VecDeque<(u64, Vec<Operation>)>,
    to_client: VecDeque<Message>,
    committed: BTreeSet<u64>,
}

/// What each commit must leave in the database.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Promise {
    /// Someone else has edited our rows.
    Nothing,
    /// Recovery is going namespace by namespace.
    NoDanglingName,
    /// A transaction was refused while another was in flight, which can leave a row that is empty or unused.
    SameEffect,
    /// Exactly the rows of one state of the cluster.
    Exact,
}

pub struct Sim {
    pub engine: Engine,
    pub database: Database,
    /// What the API server holds.
    pub api: Cluster,
    pub reports: Vec<Report>,
    /// The server refuses each transaction that mentions this.
    pub poison: Option<String>,
    pub commits: usize,
    /// How many commits were checked against a fresh compile.
    pub compared: usize,
    settings: Settings,
    size_limit: usize,
    /// Undelivered events of each kind that has been listed.
    watches: BTreeMap<Kind, VecDeque<Change>>,
    /// What the engine has been told.
    told: Cluster,
    connection: Option<Connection>,
    promise: Promise,
    now: Instant,
    mirror: Option<conformance::Mirror>,
}

impl Sim {
    /// The controller has just been started, and has heard nothing.
    pub fn new(settings: Settings, size_limit: usize) -> Self {
        let mut sim = Self {
            engine: Engine::new(settings.clone(), size_limit),
            database: Database::default(),
            api: Cluster::default(),
            reports: Vec::new(),
            poison: None,
            commits: 0,
            compared: 0,
            settings,
            size_limit,
            watches: BTreeMap::new(),
            told: Cluster::default(),
            connection: None,
            promise: Promise::Exact,
            now: Instant::now(),
            mirror: None,
        };
        sim.add_switch();
        sim
    }

    /// A controller that is up to date with these objects, each pod having its port.
    pub fn running(objects: impl IntoIterator<Item = Change>) -> Self {
        let mut sim = Self::new(Settings::for_tests(), UNLIMITED);
        sim.create(objects);
        sim.settle();
        sim
    }

    pub fn create(&mut self, objects: impl IntoIterator<Item = Change>) {
        for (id, object) in objects {
            self.change((id.clone(), object));
            if id.kind == Kind::Pod {
                self.add_port(&id.path(), &[], None);
            }
        }
    }

    /// Changes the API server. The event waits in its kind's watch.
    pub fn change(&mut self, (id, object): Change) {
        self.api.set(id.clone(), object.clone());
        if let Some(watch) = self.watches.get_mut(&id.kind) {
            watch.push_back((id, object));
        }
    }

    /// Hands the engine one event, if one waits.
    pub fn deliver(&mut self, kind: Kind) -> bool {
        let Some((id, object)) = self.watches.get_mut(&kind).and_then(VecDeque::pop_front) else { return false };
        self.told.set(id.clone(), object.clone());
        self.engine.observe([(id, object)], self.now);
        true
    }

    pub fn change_and_deliver(&mut self, change: Change) {
        let kind = change.0.kind;
        self.change(change);
        while self.deliver(kind) {}
    }

    /// The events that waited are lost, as when a watch expires.
    pub fn list(&mut self, kind: Kind) {
        self.watches.insert(kind, VecDeque::new());
        for id in self.told.of_kind(kind).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.told.set(id, None);
        }
        let objects: Vec<_> = self.api.of_kind(kind).map(|(id, object)| (id.clone(), object.clone())).collect();
        self.told.extend(objects.clone());
        self.engine.relist(&[kind], objects, self.now);
    }

    pub fn connect(&mut self) {
        self.cut();
        self.engine.connect(self.load_replica(), self.now);
        self.connection = Some(Connection::default());
    }

    /// What was on the wire is lost.
    pub fn cut(&mut self) {
        self.engine.disconnect();
        self.connection = None;
        if self.size_limit != UNLIMITED {
            self.promise_at_most(Promise::NoDanglingName);
        }
    }

    pub fn crash(&mut self) {
        self.cut();
        self.engine = Engine::new(self.settings.clone(), self.size_limit);
        (self.watches, self.told) = Default::default();
    }

    /// Lets the engine send what it will. Returns how many transactions that was.
    pub fn send(&mut self) -> usize {
        for sent in 0.. {
            let before = self.engine.model().cluster().clone();
            let transaction = self.engine.next(self.now);
            self.check_freshness(&before);
            self.reports.extend(self.engine.take_reports());
            let Some(transaction) = transaction else { return sent };
            assert_eq!(self.watches.len(), Kind::WATCHED.len(), "a write before every kind was listed");
            self.connection.as_mut().expect("a write with no connection").to_server.push_back(transaction);
        }
        unreachable!()
    }

    /// The server takes up the oldest transaction, and refuses it if told to.
    pub fn serve(&mut self, refuse: bool) -> bool {
        let Some((id, operations)) = self.connection.as_mut().and_then(|connection| connection.to_server.pop_front())
        else {
            return false;
        };
        let before = self.database.clone();
        let poisoned = self.poison.as_ref().is_some_and(|text| format!("{operations:?}").contains(text));
        let outcome = if refuse || poisoned {
            Err(Failure { index: Some(0), reason: "refused: on purpose".to_owned() })
        } else {
            self.transact(&operations)
        };
        let connection = self.connection.as_mut().unwrap();
        connection.to_client.push_back(Message::Reply(id, outcome.clone()));
        if outcome.is_ok() {
            connection.committed.insert(id);
            self.commits += 1;
            self.check_commit(&before);
        } else {
            assert!(
                refuse || poisoned || self.promise == Promise::Nothing,
                "the database refused a transaction: {outcome:?}"
            );
            self.promise_at_most(if self.engine.is_synced() { Promise::SameEffect } else { Promise::NoDanglingName });
        }
        true
    }

    /// Hands the engine one update or reply.
    pub fn receive(&mut self) -> bool {
        match self.connection.as_mut().and_then(|connection| connection.to_client.pop_front()) {
            Some(Message::Update(monitor, json)) => self.engine.update(monitor, &json, self.now).unwrap(),
            Some(Message::Reply(id, outcome)) => self.engine.finish(id, outcome, self.now),
            None => return false,
        }
        // Other namespaces now leave the edits that they cause in this one's rows to it.
        if self.engine.lasting_failures() > 0 {
            self.promise_at_most(Promise::NoDanglingName);
        }
        true
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
    }

    /// Moves the clock to the next retry, and says how far that was.
    pub fn wait_for_retry(&mut self) -> Duration {
        let pause = self.engine.next_retry().unwrap().saturating_duration_since(self.now);
        self.wait(pause);
        pause
    }

    /// Saves the time of the checks, until the next `settle`.
    pub fn unchecked(&mut self) {
        self.promise = Promise::Nothing;
    }

    /// Runs the engine and the database until neither has anything to do now.
    pub fn flush(&mut self) {
        for _ in 0..10_000 {
            if !(self.receive() || self.send() > 0 || self.serve(false)) {
                return;
            }
        }
        panic!("the engine never comes to rest");
    }

    /// Delivers everything and lets every backoff run out. The rows must then equal a fresh compile.
    #[track_caller]
    pub fn settle(&mut self) {
        self.poison = None;
        if self.connection.is_none() {
            self.connect();
        }
        for kind in Kind::WATCHED {
            if !self.watches.contains_key(&kind) {
                self.list(kind);
            }
            while self.deliver(kind) {}
        }
        self.flush();
        while self.engine.next_retry().is_some() {
            self.wait_for_retry();
            self.flush();
        }
        assert!(self.engine.is_synced() && self.engine.queue_depth() == 0, "work is left in the queue");
        let (replica, mut cluster) = (self.load_replica(), self.api.clone());
        cluster.extend(replica.topology.objects());
        let settings = Settings { taken: replica.taken(), ..self.settings.clone() };
        self.picture().assert_is(&Picture::compiled(&settings, &cluster, &self.database), "at rest");
        self.promise = Promise::Exact;
    }

    pub fn picture(&self) -> Picture {
        Picture::stored(&self.database)
    }

    /// The reports that would be logged above debug.
    pub fn complaints(&self) -> Vec<&Report> {
        self.reports.iter().filter(|report| !matches!(report, Report::Committed { .. })).collect()
    }

    fn promise_at_most(&mut self, promise: Promise) {
        if promise < self.promise {
            self.promise = promise;
        }
    }

    fn transact(&mut self, operations: &[Operation]) -> Result<(), Failure> {
        let before = self.database.clone();
        let outcome = self.database.transact(operations);
        if let Some(mirror) = &mut self.mirror {
            mirror.repeat(operations, &before, &self.database, &outcome);
        }
        for monitor in [Monitor::Foreign, Monitor::Main] {
            if let (Some(connection), Some(update)) = (&mut self.connection, self.database.update(&before, monitor)) {
                connection.to_client.push_back(Message::Update(monitor, update.to_string().into_bytes()));
            }
        }
        outcome
    }

    fn load_replica(&self) -> Replica {
        let mut replica = Replica::new(self.settings.cni, self.settings.tiers);
        for monitor in [Monitor::Foreign, Monitor::Main] {
            let rows = self.database.update(&Database::default(), monitor);
            rows.into_iter().for_each(|rows| replica.load(monitor, rows.to_string().as_bytes()).unwrap());
        }
        replica
    }

    /// An attempt takes its whole namespace as the engine last heard of it, never an older object.
    fn check_freshness(&self, before: &Cluster) {
        let scope = |id: &Id| if id.kind == Kind::Namespace { id.name.clone() } else { id.namespace.clone() };
        let after = self.engine.model().cluster();
        let watched = || {
            [before, after, &self.told]
                .into_iter()
                .flat_map(Cluster::iter)
                .map(|(id, _)| id)
                .filter(|id| Kind::WATCHED.contains(&id.kind))
        };
        let changed: BTreeSet<_> = watched().filter(|id| before.get(id) != after.get(id)).collect();
        for id in watched().filter(|id| {
            changed.iter().any(|other| other == id || (scope(other) == scope(id) && !scope(id).is_empty()))
        }) {
            assert_eq!(after.get(id), self.told.get(id), "an attempt used an old version of {id}");
        }
    }

    fn check_commit(&mut self, before: &Database) {
        let foreign = |database: &Database| {
            let rows = database
                .rows
                .iter()
                .filter(|((table, _), row)| !is_ours(row) && !["ACL", "Meter_Band"].contains(table));
            rows.map(|(key, row)| (*key, row.clone())).collect::<Vec<_>>()
        };
        assert_eq!(foreign(before), foreign(&self.database), "another owner's row was written");
        if self.promise == Promise::Nothing {
            return;
        }
        let stored = self.picture();
        assert_eq!(stored.dangling(), [""; 0], "an ACL names a row that does not exist");
        if self.promise == Promise::NoDanglingName {
            return;
        }
        let committed = &self.connection.as_ref().unwrap().committed;
        let cluster = self.engine.state_without(|id| !committed.contains(&id));
        let compiled = Picture::compiled(self.engine.model().settings(), &cluster, &self.database);
        match self.promise {
            Promise::Exact => stored.assert_is(&compiled, "after a commit"),
            _ => {
                assert_eq!(stored.effect(), compiled.effect(), "after a commit, the rows match no state of the cluster")
            }
        }
        self.compared += 1;
    }
}
