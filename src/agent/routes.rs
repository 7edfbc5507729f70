//! What the agent answers, and to whom.

use std::sync::Arc;
use std::time::Duration;

use analysis::agent::{FlowRecord, RuleUsage};
use anyhow::anyhow;
use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use model::objects::Name;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::RecvError;

use super::metrics::{LossCause, Metrics};
use super::state::{Shared, State};
use crate::clients::kubernetes::Scope;
use crate::clients::relay::{AGENTS, Responders};
use crate::server::Responder;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AgentQuestion {
    /// The flows that were last seen within this time or, given none, all. With `follow`, each new one after them.
    Flows {
        within: Option<Duration>,
        follow: bool,
    },
    Usage,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AgentAnswer {
    Coverage(Coverage),
    Flow(Arc<FlowRecord>),
    Rule(RuleUsage),
}

/// What an answer about flows may lack.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    /// When the agent began to record.
    pub since: Option<Timestamp>,
    /// Whether flows were logged before that, within the time that was asked for.
    pub began_late: bool,
    /// At most this many lines of the time that was asked for had no room, or could not be sent in time.
    pub lost_lines: u64,
    /// When in that time a part of the log was last found to be gone.
    pub gap: Option<Timestamp>,
}

type Answers = BoxStream<'static, anyhow::Result<AgentAnswer>>;

pub struct Routes {
    state: Shared,
    metrics: Arc<Metrics>,
}

impl Routes {
    pub fn new(state: Shared) -> Self {
        let metrics = state.lock().metrics.clone();
        Self { state, metrics }
    }

    fn flows(&self, scope: Scope, within: Option<Duration>, follow: bool) -> Answers {
        let state = self.state.lock();
        let start = within.and_then(|within| Timestamp::now().checked_sub(within).ok()).unwrap_or(Timestamp::MIN);
        let losses = state.history.losses().iter().filter(|(owner, loss)| scope.includes(owner) && loss.until >= start);
        let coverage = Coverage {
            since: state.log.since,
            began_late: state.log.began_late && state.log.since.is_some_and(|since| since > start),
            lost_lines: losses.map(|(_, loss)| loss.lines).sum(),
            gap: state.log.last_gap.filter(|gap| *gap >= start),
        };
        let records =
            state.history.records().filter(|record| record.last >= start && is_visible(record, &scope, &state));
        let answers = records.map(|record| AgentAnswer::Flow(Arc::new(record.clone())));
        let answers: Vec<_> = [AgentAnswer::Coverage(coverage)].into_iter().chain(answers).map(Ok).collect();
        let problem =
            state.log_problem.clone().or((!state.knows_the_pods()).then(|| "it cannot watch the pods".to_owned()));
        let answers = stream::iter(answers).chain(stream::iter(problem.map(|problem| Err(anyhow!(problem)))));
        if follow { answers.chain(self.follow(scope, &state)).boxed() } else { answers.boxed() }
    }

    /// The caller holds the lock from its look at the history until this returns, so no flow is missed or repeated.
    fn follow(&self, scope: Scope, state: &State) -> Answers {
        let start = (state.followers.subscribe(), scope, self.state.clone());
        let next = stream::unfold(start, async |(mut flows, scope, shared)| {
            let answer = loop {
                match flows.recv().await {
                    Ok(record) if is_visible(&record, &scope, &shared.lock()) => break AgentAnswer::Flow(record),
                    Ok(_) => {}
                    Err(RecvError::Lagged(lost_lines)) => {
                        shared.lock().metrics.count_lost(LossCause::SlowFollower, lost_lines);
                        break AgentAnswer::Coverage(Coverage { lost_lines, ..Coverage::default() });
                    }
                    Err(RecvError::Closed) => return None,
                }
            };
            Some((Ok(answer), (flows, scope, shared)))
        });
        next.boxed()
    }

    fn usage(&self, scope: &Scope) -> Answers {
        let state = self.state.lock();
        let rules = state.counters.usage(|namespace| scope.includes(namespace)).into_iter().map(AgentAnswer::Rule);
        let problem = state.counter_problem.clone().map(|problem| Err(anyhow!(problem)));
        stream::iter(rules.map(Ok).chain(problem)).boxed()
    }
}

fn is_visible(record: &FlowRecord, scope: &Scope, state: &State) -> bool {
    match scope {
        Scope::Cluster => true,
        Scope::Namespaces(namespaces) => record.is_visible_to(namespaces, state.addresses.cluster()),
    }
}

impl Responder for Routes {
    const PEERS: &'static Responders = &AGENTS;
    type Question = AgentQuestion;
    type Part = AgentAnswer;

    fn metrics(&self) -> &Registry {
        &self.metrics.registry
    }

    /// It has one thread for all but the log, so to answer at all shows that it is alive.
    fn health(&self) -> Result<(), &'static str> {
        Ok(())
    }

    fn readiness(&self) -> Result<(), &'static str> {
        if self.state.lock().has_listed_all() { Ok(()) } else { Err("waiting for the API server") }
    }

    fn node(&self) -> Name {
        self.state.lock().node.clone()
    }

    async fn expected_nodes(&self) -> Vec<Name> {
        self.state.lock().addresses.cluster().nodes_with_pods().into_iter().collect()
    }

    fn answer(&self, scope: Scope, question: AgentQuestion) -> Answers {
        match question {
            AgentQuestion::Flows { within, follow } => self.flows(scope, within, follow),
            AgentQuestion::Usage => self.usage(&scope),
        }
    }
}
