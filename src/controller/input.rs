//! What the tasks that do I/O tell the driver.

use analysis::check::Evidence;
use engine::northbound::Replica;
use engine::ovsdb::Operation;
use model::cni::RowQuery;
use model::objects::Kind;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::dns::DnsEvent;
use super::waiting::{Nodes, Progress};
use crate::clients::kubernetes::{ListMark, Scope, WatchEvent};
use crate::clients::northbound::Event;

/// The tasks wait when the driver is this many inputs behind.
pub const INPUT_BACKLOG: usize = 256;

/// Transactions for one session with the database. Dropping it asks for a new session.
pub type Outbox = UnboundedSender<(u64, Vec<Operation>)>;

pub enum Input {
    Watch(WatchEvent),
    Connected(Box<Replica>, Outbox),
    Database(Event),
    Disconnected,
    Dns(DnsEvent),
    /// The checkup asks what to select from the database. It is answered once the controller is ready.
    WantsQueries(oneshot::Sender<Vec<RowQuery>>),
    Evidence(Box<Evidence>),
    /// `wait` asks whether what these lists showed is committed. Each comes with the version that its watch has delivered.
    WantsProgress(Vec<(Kind, ListMark, Option<u64>)>, oneshot::Sender<Progress>),
    WantsNodes(oneshot::Sender<Nodes>),
    /// `wait` asks which policies and pods in its scope are not enforced as written, and why.
    WantsShortfalls(Scope, oneshot::Sender<Vec<String>>),
}

impl From<WatchEvent> for Input {
    fn from(event: WatchEvent) -> Self {
        Self::Watch(event)
    }
}
