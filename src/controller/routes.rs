//! What the controller's HTTP routes answer.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use model::objects::Name;
use prometheus_client::registry::Registry;

use super::Metrics;
use super::heartbeat::Heartbeat;
use super::waiting::{WaitAnswer, WaitQuestion, Waiting};
use crate::clients::kubernetes::Scope;
use crate::clients::relay::{CONTROLLERS, Responders};
use crate::server::Responder;

pub struct Routes {
    pub metrics: Arc<Metrics>,
    pub heartbeat: Arc<Heartbeat>,
    pub waiting: Waiting,
}

impl Responder for Routes {
    const PEERS: &'static Responders = &CONTROLLERS;
    type Question = WaitQuestion;
    type Part = WaitAnswer;

    fn metrics(&self) -> &Registry {
        &self.metrics.registry
    }

    fn health(&self) -> Result<(), &'static str> {
        if self.heartbeat.has_stopped() {
            Err("the engine has made no progress within --stall-timeout")
        } else {
            Ok(())
        }
    }

    fn readiness(&self) -> Result<(), &'static str> {
        match (self.metrics.ready.get(), self.metrics.connected.get()) {
            (1, _) => Ok(()),
            (_, 0) => Err("not connected to the northbound database"),
            _ => Err("waiting for the API server, the Lease or the first reconciliation"),
        }
    }

    fn node(&self) -> Name {
        self.waiting.node.clone().unwrap_or_default()
    }

    async fn expected_nodes(&self) -> Vec<Name> {
        if self.waiting.node.is_none() {
            return Vec::new();
        }
        self.waiting.nodes().await.with_pods.into_iter().collect()
    }

    fn answer(&self, scope: Scope, mut question: WaitQuestion) -> BoxStream<'static, anyhow::Result<WaitAnswer>> {
        // Otherwise a tenant could find out how many objects another namespace has.
        question.marks.retain(|mark| scope.includes(&mark.namespace));
        stream::once(self.waiting.clone().answers(scope, question)).flat_map(stream::iter).boxed()
    }
}
