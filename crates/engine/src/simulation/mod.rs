//! A deterministic simulation around the real engine. The API server, the
//! database and the wires between them move only when told to, and every commit
//! is followed by a check of the invariants.

mod conformance;
mod controller;
mod database;
pub mod objects;
mod oracle;
mod outsiders;
mod packets;
mod picture;
mod schedules;

use std::time::{Duration, Instant};

use controller::{Controller, SimMessage};
use database::{MemoryDatabase, PORTS, is_ours};
use model::objects::{Change, Cluster, Kind};
use objects::{test_settings, watched};
pub use packets::{MaskedAddress, Packet, PacketEnd, SimSwitch};
pub use picture::{Entry, Picture};
use serde_json::json;
use uuid::Uuid;

use crate::index::{Index, Settings};
use crate::northbound::{DatabaseFacts, Monitor, Replica, VERSION_OPTION};
use crate::ovsdb::{Failure, Operation};
use crate::reconcile::Report;

/// A transaction size that nothing here reaches.
pub const UNLIMITED: usize = usize::MAX;

/// What the server does with a transaction.
#[derive(Clone, Copy, PartialEq)]
pub enum Reaction {
    Commit,
    Refuse,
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
    pub leader: Controller,
    /// It hears nothing until a schedule tells it to list and connect.
    standby: Controller,
    pub database: MemoryDatabase,
    /// What the API server holds.
    pub api: Cluster,
    pub reports: Vec<Report>,
    /// The server refuses each transaction that mentions this.
    pub poison: Option<String>,
    pub commits: usize,
    /// How many commits were checked against a fresh compile.
    pub compared: usize,
    /// How many commits left a rule that two namespaces share.
    pub sharing: usize,
    /// Those with which the leader starts after a crash.
    pub settings: Settings,
    /// As of the last time that the simulation was at rest.
    facts: DatabaseFacts,
    /// What northd has told of itself.
    release: &'static str,
    size_limit: usize,
    promise: Promise,
    now: Instant,
    mirror: Option<conformance::Mirror>,
}

impl Sim {
    /// The controllers have just been started, and have heard nothing.
    pub fn new(settings: Settings, size_limit: usize) -> Self {
        let mut sim = Self {
            leader: Controller::start(&settings, size_limit, true),
            standby: Controller::start(&settings, size_limit, false),
            database: MemoryDatabase::default(),
            api: Cluster::default(),
            reports: Vec::new(),
            poison: None,
            commits: 0,
            compared: 0,
            sharing: 0,
            settings,
            facts: DatabaseFacts::default(),
            release: "25.03.0",
            size_limit,
            promise: Promise::Exact,
            now: Instant::now(),
            mirror: None,
        };
        sim.add_switch();
        sim
    }

    /// A controller that is up to date with these objects, each pod having its port.
    pub fn running(objects: impl IntoIterator<Item = Change>) -> Self {
        let mut sim = Self::new(test_settings(), UNLIMITED);
        sim.create(objects);
        sim.converge();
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

    /// Changes the API server. The event waits in its kind's watches.
    pub fn change(&mut self, (id, object): Change) {
        self.api.set(id.clone(), object.clone());
        for controller in [&mut self.leader, &mut self.standby] {
            if let Some(watch) = controller.watches.get_mut(&id.kind) {
                watch.push_back((id.clone(), object.clone()));
            }
        }
    }

    /// Hands the leader one event, if one waits.
    pub fn deliver(&mut self, kind: Kind) -> bool {
        self.leader.deliver(kind, 1, self.now)
    }

    /// Hands the leader all waiting events of a kind in one batch.
    pub fn deliver_all(&mut self, kind: Kind) {
        self.leader.deliver(kind, usize::MAX, self.now);
    }

    pub fn change_and_deliver(&mut self, change: Change) {
        let kind = change.0.kind;
        self.change(change);
        self.deliver_all(kind);
    }

    pub fn list(&mut self, kind: Kind) {
        self.leader.list(kind, &self.api, self.now);
    }

    pub fn connect(&mut self) {
        self.cut();
        self.leader.connect(self.load_replica(), self.now);
    }

    pub fn cut(&mut self) {
        self.leader.disconnect();
        self.expect_a_resync();
    }

    pub fn crash(&mut self) {
        self.leader = Controller::start(&self.settings, self.size_limit, true);
        self.expect_a_resync();
    }

    /// The two controllers swap roles. The fence stops what the old leader had on the wire.
    fn fail_over(&mut self) {
        self.leader.engine.set_leading(false);
        if let Some(connection) = &mut self.leader.connection {
            connection.to_server.clear();
        }
        std::mem::swap(&mut self.leader, &mut self.standby);
        // A leader sees its own claim on the fence only after every earlier update.
        while self.receive() {}
        self.leader.engine.set_leading(true);
        self.expect_a_resync();
    }

    fn expect_a_resync(&mut self) {
        if self.size_limit != UNLIMITED {
            self.promise_at_most(Promise::NoDanglingName);
        }
    }

    /// Lets the leader send what it will. Returns how many transactions that was.
    pub fn send(&mut self) -> usize {
        let Controller { engine, watches, connection, oracle } = &mut self.leader;
        let is_idle = connection.as_ref().is_some_and(|connection| !connection.awaits_a_reply());
        match self.promise {
            // With no lock held, no backoff and no limit, nothing may be left for later.
            Promise::Exact if is_idle && self.size_limit == UNLIMITED => oracle.require(),
            Promise::Exact | Promise::SameEffect => oracle.offer(),
            Promise::NoDanglingName | Promise::Nothing => {}
        }
        let mut sent = 0;
        while let Some(transaction) = engine.next_transaction(self.now) {
            assert_eq!(watches.len(), watched().len(), "a write before every kind was listed");
            connection.as_mut().expect("a write with no connection").to_server.push_back(transaction);
            sent += 1;
        }
        if sent == 0 && is_idle && engine.is_synced() {
            oracle.advance();
        }
        self.reports.extend(engine.take_reports());
        assert!(self.standby.engine.next_transaction(self.now).is_none(), "the standby writes");
        sent
    }

    /// The server takes up the oldest transaction, if there is one.
    pub fn serve(&mut self, answer: Reaction) -> bool {
        let refuse = answer == Reaction::Refuse;
        let Some((id, operations)) =
            self.leader.connection.as_mut().and_then(|connection| connection.to_server.pop_front())
        else {
            return false;
        };
        let before = self.database.clone();
        let mentions_poison =
            |operation: &Operation| self.poison.as_ref().is_some_and(|text| format!("{operation:?}").contains(text));
        let culprit = operations.iter().position(mentions_poison);
        let poisoned = culprit.is_some();
        let outcome = if refuse || poisoned {
            Err(Failure { index: culprit.or(Some(0)), reason: "refused: on purpose".to_owned() })
        } else {
            self.transact(&operations)
        };
        let connection = self.leader.connection.as_mut().unwrap();
        connection.to_client.push_back(SimMessage::Reply(id, outcome.clone()));
        if outcome.is_ok() {
            self.commits += 1;
            self.leader.oracle.advance();
            self.check_commit(&before);
        } else {
            assert!(
                refuse || poisoned || self.promise == Promise::Nothing,
                "the database refused a transaction: {outcome:?}"
            );
            self.leader.oracle.relent();
            self.promise_at_most(if self.leader.engine.is_synced() {
                Promise::SameEffect
            } else {
                Promise::NoDanglingName
            });
        }
        true
    }

    /// Hands the leader one update or reply.
    pub fn receive(&mut self) -> bool {
        let received = self.leader.receive(self.now);
        // Other namespaces now leave the edits that they cause in this one's rows to it.
        if self.leader.engine.lasting_failures() > 0 {
            self.promise_at_most(Promise::NoDanglingName);
        }
        received
    }

    /// A controller learns of it when it next connects.
    pub fn set_release(&mut self, release: &'static str) {
        self.release = release;
        self.facts = self.load_replica().facts().clone();
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
    }

    /// Moves the clock to the next retry, and says how far that was.
    pub fn wait_for_retry(&mut self) -> Duration {
        let pause = self.leader.engine.next_retry().unwrap().saturating_duration_since(self.now);
        self.wait(pause);
        pause
    }

    /// Saves the time of the checks, until the next `converge`.
    pub fn unchecked(&mut self) {
        self.promise = Promise::Nothing;
    }

    /// Runs the engine and the database until neither has anything to do now.
    pub fn flush(&mut self) {
        for _ in 0..10_000 {
            if !(self.receive() || self.send() > 0 || self.serve(Reaction::Commit)) {
                return;
            }
        }
        panic!("the engine never comes to rest");
    }

    /// Delivers everything and lets every backoff run out. The rows must then equal a fresh compile.
    #[track_caller]
    pub fn converge(&mut self) {
        self.poison = None;
        if self.leader.connection.is_none() {
            self.connect();
        }
        for kind in watched() {
            if !self.leader.watches.contains_key(&kind) {
                self.list(kind);
            }
            self.deliver_all(kind);
        }
        self.flush();
        while self.leader.engine.next_retry().is_some() {
            self.wait_for_retry();
            self.flush();
        }
        assert!(self.leader.engine.is_synced(), "work is left in the queue");
        assert_eq!(self.leader.engine.queue_depth(), 0, "work is left in the queue");
        let (replica, mut cluster) = (self.load_replica(), self.api.clone());
        cluster.extend(replica.topology.objects());
        self.facts = replica.facts().clone();
        self.picture().assert_is(&self.compiled(&cluster), "at rest");
        self.leader.oracle.require();
        self.leader.oracle.advance();
        self.promise = Promise::Exact;
    }

    pub fn picture(&self) -> Picture {
        Picture::stored(&self.database)
    }

    /// It has the rows of the database, and the release of OVN that has written them.
    pub fn switch_as_it_is(&self) -> SimSwitch {
        let picture = self.picture();
        SimSwitch::on_release(&picture, self.facts.keeps_tiers_apart || format!("{picture:?}").contains("allow-passed"))
    }

    fn compiled(&self, cluster: &Cluster) -> Picture {
        let index = Index::new(self.settings.clone(), self.facts.clone(), cluster);
        Picture::of(&index, |port| self.database.rows.contains_key(&(PORTS, port)))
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
        let ports_changed = !self.database.table(PORTS).eq(before.table(PORTS));
        let topology = ports_changed.then(|| self.load_replica().topology.objects().collect::<Vec<_>>());
        for monitor in [Monitor::Foreign, Monitor::Main] {
            let Some(update) = self.database.update(&before, monitor) else { continue };
            for connection in [&mut self.leader.connection, &mut self.standby.connection].into_iter().flatten() {
                let topology = topology.clone().filter(|_| monitor == Monitor::Main);
                connection.to_client.push_back(SimMessage::Update(monitor, update.to_string().into_bytes(), topology));
            }
        }
        outcome
    }

    fn load_replica(&self) -> Replica {
        let mut replica = Replica::new(self.settings.cni.clone(), self.facts.tiers);
        for monitor in [Monitor::Foreign, Monitor::Main] {
            let rows = self.database.update(&MemoryDatabase::default(), monitor);
            rows.into_iter().for_each(|rows| replica.load(monitor, rows.to_string().as_bytes()).unwrap());
        }
        let options = json!(["map", [[VERSION_OPTION, self.release]]]);
        let global = json!({"NB_Global": {Uuid::nil().to_string(): {"initial": {"options": options}}}});
        replica.load(Monitor::Markers, global.to_string().as_bytes()).unwrap();
        replica
    }

    fn check_commit(&mut self, before: &MemoryDatabase) {
        let foreign = |database: &MemoryDatabase| {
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
        let is_right = |cluster: &Cluster| {
            let compiled = self.compiled(cluster);
            if self.promise == Promise::Exact { stored == compiled } else { stored.effect() == compiled.effect() }
        };
        if !self.leader.oracle.states().any(|cluster| is_right(&cluster)) {
            let newest = self.compiled(&self.leader.oracle.states().next().unwrap());
            stored.assert_is(&newest, "after a commit the rows match no state of the cluster; for the newest");
        }
        self.compared += 1;
        self.sharing += usize::from(stored.has_a_rule_that_namespaces_share());
    }
}
