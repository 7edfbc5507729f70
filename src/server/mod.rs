//! The HTTP server that the controller and the agent share: probes, metrics, and the questions of commands.

mod connections;
mod peers;
mod relay;

use bytes::Bytes;
pub use connections::serve;
use futures::stream::BoxStream;
use http::StatusCode;
use model::objects::Name;
use prometheus_client::registry::{Metric, Registry};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::clients::kubernetes::Scope;
use crate::clients::relay::Responders;

/// A process that the server speaks for.
pub trait Responder: Send + Sync + 'static {
    const PEERS: &'static Responders;
    type Question: DeserializeOwned + Serialize + Send + Sync;
    type Part: Serialize + Send + 'static;

    fn metrics(&self) -> &Registry;

    /// An error says what is wrong.
    fn health(&self) -> Result<(), &'static str>;

    fn readiness(&self) -> Result<(), &'static str>;

    /// Empty if it speaks for no one node.
    fn node(&self) -> Name;

    /// Those that should each have a peer.
    fn expected_nodes(&self) -> impl Future<Output = Vec<Name>> + Send;

    /// Its own answer, for a caller who has shown the right to this scope.
    fn answer(&self, scope: Scope, question: Self::Question) -> BoxStream<'static, anyhow::Result<Self::Part>>;
}

/// Adds a metric to a registry, and hands it back.
pub fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// The same for a metric that needs no settings.
pub fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register(registry, name, help, M::default())
}

/// The lines of an answer, or a refusal.
type Outcome = Result<BoxStream<'static, Bytes>, (StatusCode, String)>;
