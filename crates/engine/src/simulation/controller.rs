//! One simulated controller: the real engine, and the wires that lead to it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use model::objects::{Change, Cluster, Id, Kind, Object};

use super::oracle::Oracle;
use crate::index::Settings;
use crate::northbound::{Monitor, Replica};
use crate::ovsdb::{Failure, Operation};
use crate::reconcile::Engine;

pub enum SimMessage {
    /// A monitor's update, and every port and switch as of that update if it changed any.
    Update(Monitor, Vec<u8>, Option<Vec<(Id, Object)>>),
    Reply(u64, Result<(), Failure>),
}

#[derive(Default)]
pub struct SimConnection {
    pub to_server: VecDeque<(u64, Vec<Operation>)>,
    pub to_client: VecDeque<SimMessage>,
}

impl SimConnection {
    pub fn awaits_a_reply(&self) -> bool {
        !self.to_server.is_empty() || self.to_client.iter().any(|message| matches!(message, SimMessage::Reply(..)))
    }
}

pub struct Controller {
    pub engine: Engine,
    /// The undelivered events of each kind that has been listed.
    pub(super) watches: BTreeMap<Kind, VecDeque<Change>>,
    pub(super) connection: Option<SimConnection>,
    pub(super) oracle: Oracle,
}

impl Controller {
    pub(super) fn start(settings: &Settings, size_limit: usize, leading: bool) -> Self {
        let mut engine = Engine::new(settings.clone(), size_limit);
        engine.set_leading(leading);
        Self { engine, watches: BTreeMap::new(), connection: None, oracle: Oracle::default() }
    }

    /// Hands the engine up to `most` waiting events in one batch. Returns whether any waited.
    pub(super) fn deliver(&mut self, kind: Kind, most: usize, now: Instant) -> bool {
        let Some(watch) = self.watches.get_mut(&kind).filter(|watch| !watch.is_empty()) else { return false };
        let batch: Vec<_> = watch.drain(..most.min(watch.len())).collect();
        self.oracle.tell(&batch);
        self.engine.observe(batch, now);
        true
    }

    /// The events that waited are lost, as when a watch expires.
    pub(super) fn list(&mut self, kind: Kind, api: &Cluster, now: Instant) {
        self.watches.insert(kind, VecDeque::new());
        let objects: Vec<_> = api.of_kind(kind).map(|(id, object)| (id.clone(), object.clone())).collect();
        self.oracle.tell_list(&[kind], &objects);
        self.engine.relist(&[kind], objects, now);
    }

    pub(super) fn connect(&mut self, replica: Replica, now: Instant) {
        self.oracle.tell_list(&Kind::MONITORED, &replica.topology.objects().collect::<Vec<_>>());
        self.engine.connect(replica, now);
        self.connection = Some(SimConnection::default());
    }

    /// What was on the wire is lost.
    pub(super) fn disconnect(&mut self) {
        self.engine.disconnect();
        self.connection = None;
    }

    /// Hands the engine one update or reply. Returns whether one waited.
    pub(super) fn receive(&mut self, now: Instant) -> bool {
        match self.connection.as_mut().and_then(|connection| connection.to_client.pop_front()) {
            Some(SimMessage::Update(monitor, json, topology)) => {
                if let Some(objects) = topology {
                    self.oracle.tell_list(&Kind::MONITORED, &objects);
                }
                self.engine.apply_monitor_update(monitor, &json, now).unwrap();
            }
            Some(SimMessage::Reply(id, outcome)) => self.engine.finish(id, outcome, now),
            None => return false,
        }
        true
    }
}
