//! Answers `ovn-netpol wait`: which nodes lack what the cluster asked for when the command listed it.

use std::collections::BTreeSet;
use std::time::Duration;

use engine::index::Index;
use engine::reconcile::Engine;
use model::objects::{Cluster, Kind, Name};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::input::Input;
use crate::clients::kubernetes::{ListMark, Scope, Versions};
use crate::clients::southbound::{Chassis, Southbound};

const RETRY: Duration = Duration::from_millis(50);
/// `hv_cfg` also waits for a chassis whose Node is gone, so the chassis are read this often whatever it says.
const CHASSIS_POLL: Duration = Duration::from_secs(1);
const MAX_SHORTFALLS: usize = 20;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub struct WaitQuestion {
    pub marks: Vec<ListMark>,
    /// Nodes that may lag.
    pub skipped: BTreeSet<Name>,
    pub patience: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WaitAnswer {
    Standby,
    /// A policy or a pod whose rows fall short of what it asks, in words. These come before `Writer`.
    NotAsWritten(String),
    /// Those of its nodes that lag.
    Writer(Vec<LaggingNode>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[display("{}{cause}", node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default())]
pub struct LaggingNode {
    /// `None` where the cause is not with one node, or that node is not known.
    pub node: Option<Name>,
    pub cause: String,
}

/// What the driver tells of its engine.
pub enum Progress {
    Standby,
    Behind(String),
    /// All is committed. A node that reaches this number has installed it.
    Committed(i64),
}

impl Progress {
    /// `None` if the engine has committed the state that the marks describe, or a later one.
    pub fn short_of(marks: &[(Kind, ListMark, Option<u64>)], engine: &Engine) -> Option<Self> {
        let behind = |cause: &str| Some(Self::Behind(cause.to_owned()));
        if engine.replica().is_none() {
            return behind("the controller is not connected to the northbound database");
        } else if !engine.is_leading() {
            return Some(Self::Standby);
        } else if engine.lasting_failures() > 0 {
            return behind("the northbound database refuses some rows; the controller's log says why");
        } else if !engine.is_synced() || engine.queue_depth() > 0 {
            return behind("the controller has changes that it has not committed yet");
        }
        let cluster = engine.index().cluster();
        let (kind, ..) = marks.iter().find(|(kind, mark, version)| !mark.is_reached(*kind, *version, cluster))?;
        behind(&format!("the controller has not seen the latest change of a {kind} yet"))
    }
}

/// The first few reasons why what the nodes install is not what the objects in a scope ask.
pub fn shortfalls(index: &Index, scope: &Scope) -> Vec<String> {
    let in_scope = index.shortfalls().filter(|(id, _)| scope.includes(&id.namespace));
    in_scope.take(MAX_SHORTFALLS).map(|(id, problem)| format!("{id}: {problem}")).collect()
}

/// The nodes of a cluster.
#[derive(Default)]
pub struct Nodes {
    pub all: BTreeSet<Name>,
    /// Only these have any ACL to install.
    pub with_pods: BTreeSet<Name>,
}

impl Nodes {
    pub fn of(cluster: &Cluster) -> Self {
        Self {
            all: cluster.of_kind(Kind::Node).map(|(id, _)| id.name.clone()).collect(),
            with_pods: cluster.nodes_with_pods(),
        }
    }
}

#[derive(Clone)]
pub struct Waiting {
    pub inputs: mpsc::Sender<Input>,
    pub versions: Versions,
    /// `hv_cfg`
    pub installed: watch::Receiver<i64>,
    pub southbound: Southbound,
    /// With a database on each node, this node.
    pub node: Option<Name>,
}

impl Waiting {
    pub async fn nodes(&self) -> Nodes {
        let (reply, nodes) = oneshot::channel();
        let _ = self.inputs.send(Input::WantsNodes(reply)).await;
        nodes.await.unwrap_or_default()
    }

    pub async fn answers(self, scope: Scope, question: WaitQuestion) -> Vec<anyhow::Result<WaitAnswer>> {
        let (inputs, (reply, shortfalls)) = (self.inputs.clone(), oneshot::channel());
        let answer = self.answer(question).await;
        if !matches!(&answer, Ok(WaitAnswer::Writer(lagging)) if lagging.is_empty()) {
            return vec![answer];
        }
        let _ = inputs.send(Input::WantsShortfalls(scope, reply)).await;
        shortfalls.await.into_iter().flatten().map(|it| Ok(WaitAnswer::NotAsWritten(it))).chain([answer]).collect()
    }

    async fn answer(mut self, question: WaitQuestion) -> anyhow::Result<WaitAnswer> {
        if self.node.as_ref().is_some_and(|node| question.skipped.contains(node)) {
            return Ok(WaitAnswer::Writer(Vec::new()));
        }
        let deadline = Instant::now() + question.patience.min(LONGEST_WAIT);
        let number = loop {
            let progress = timeout_at(deadline + CHASSIS_POLL, self.progress(&question.marks)).await;
            match progress.unwrap_or_else(|_| {
                Ok(Progress::Behind("the controller or its database is too busy to say".to_owned()))
            })? {
                Progress::Standby => return Ok(WaitAnswer::Standby),
                Progress::Committed(number) => break number,
                Progress::Behind(cause) if Instant::now() >= deadline => {
                    return Ok(WaitAnswer::Writer(vec![LaggingNode { node: self.node, cause }]));
                }
                Progress::Behind(_) => sleep(RETRY).await,
            }
        };
        loop {
            let next_look = deadline.min(Instant::now() + CHASSIS_POLL);
            let all_have_it =
                timeout_at(next_look, self.installed.wait_for(|it| *it >= number)).await.is_ok_and(|it| it.is_ok());
            let mut lagging = self.lagging(number, all_have_it).await;
            lagging.retain(|it| it.node.as_ref().is_none_or(|node| !question.skipped.contains(node)));
            if lagging.is_empty() || Instant::now() >= deadline {
                return Ok(WaitAnswer::Writer(lagging));
            }
            tokio::time::sleep_until(next_look).await;
        }
    }

    async fn progress(&self, marks: &[ListMark]) -> anyhow::Result<Progress> {
        // The versions are read first, so the events up to them are ahead of this question in the driver's queue.
        let marks = marks.iter().filter_map(|mark| {
            let (kind, version) = self.versions.of(&mark.plural)?;
            Some((kind, mark.clone(), version))
        });
        let (reply, progress) = oneshot::channel();
        let _ = self.inputs.send(Input::WantsProgress(marks.collect(), reply)).await;
        Ok(progress.await?)
    }

    async fn lagging(&self, number: i64, all_have_it: bool) -> Vec<LaggingNode> {
        let of_own_node = |cause| vec![LaggingNode { node: self.node.clone(), cause }];
        match self.southbound.chassis().await {
            Err(_) if all_have_it => Vec::new(),
            Err(_) if self.node.is_some() => of_own_node(NOT_INSTALLED.to_owned()),
            Err(error) => of_own_node(format!("some node has not installed the rows, and the controller {error:#}")),
            Ok(chassis) if self.node.is_some() => {
                cause_of_lag(chassis.iter(), true, number).map_or(Vec::new(), |cause| of_own_node(cause.to_owned()))
            }
            Ok(chassis) => lagging_of_central_database(&chassis, &self.nodes().await, number),
        }
    }
}

const NOT_INSTALLED: &str = "its ovn-controller has not installed the rows";

fn lagging_of_central_database(chassis: &[Chassis], nodes: &Nodes, number: i64) -> Vec<LaggingNode> {
    fn short(name: &str) -> &str {
        name.split('.').next().unwrap_or(name)
    }
    let lagging = |node: &Name| {
        // Only one of the two may have the host's domain.
        let own = chassis
            .iter()
            .filter(|it| it.hostname == *node || short(&it.hostname) == node || it.hostname == short(node));
        let cause = cause_of_lag(own, nodes.with_pods.contains(node), number)?;
        Some(LaggingNode { node: Some(node.clone()), cause: cause.to_owned() })
    };
    nodes.all.iter().filter_map(lagging).collect()
}

/// A node that was installed again has its old chassis too, so the one that is furthest counts.
fn cause_of_lag<'a>(chassis: impl Iterator<Item = &'a Chassis>, has_pods: bool, number: i64) -> Option<&'static str> {
    match chassis.map(|chassis| chassis.installed).max() {
        Some(installed) if installed < number => Some(NOT_INSTALLED),
        // An ovn-controller that stops removes its chassis, and `hv_cfg` then goes on without it.
        None if has_pods => Some("it has no chassis in the southbound database; is its ovn-controller running?"),
        _ => None,
    }
}
