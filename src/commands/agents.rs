//! Gathers what the agents know, and says what may be missing from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use analysis::agent::{FlowRecord, Usage};
use analysis::logs::{ClusterView, add_recorded_pods};
use analysis::{Answer, Snapshot};
use jiff::Timestamp;
use model::objects::Name;
use serde::Serialize;

use super::live::LiveOptions;
use super::progress::Progress;
use crate::agent::{AgentAnswer, AgentQuestion, Coverage};
use crate::clients::relay::Asker;

/// Something that a node's answer lacks.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[display("Node {node} {problem}.")]
pub struct Shortfall {
    node: Name,
    problem: String,
}

impl Shortfall {
    pub fn of_failure(node: Name, cause: &str) -> Self {
        Self { node, problem: format!("did not answer in full: {cause}") }
    }

    pub fn of_coverage(node: &Name, Coverage { lost_lines, gap, .. }: &Coverage) -> Vec<Self> {
        let lost = (*lost_lines > 0).then(|| format!("had no room for up to {lost_lines} lines of its log"));
        let gap = gap.map(|time| format!("may have missed a part of its log before {}", to_the_second(time)));
        lost.into_iter().chain(gap).map(|problem| Self { node: node.clone(), problem }).collect()
    }
}

pub fn to_the_second(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

#[derive(Default)]
pub struct Flows {
    /// Each with its node.
    pub records: Vec<(Name, Arc<FlowRecord>)>,
    pub shortfalls: Vec<Shortfall>,
    /// When the last of the agents began to record.
    pub since: Option<Timestamp>,
    /// The nodes that had logged flows before their agents began to record, each with that time.
    pub late_starts: BTreeMap<Name, Timestamp>,
}

impl Flows {
    pub async fn gather(
        asker: &mut Asker,
        within: Option<Duration>,
        is_wanted: impl Fn(&FlowRecord) -> bool,
    ) -> anyhow::Result<Self> {
        let gather = async {
            let (mut replies, mut flows) =
                (asker.ask(&AgentQuestion::Flows { within, follow: false }).await?, Self::default());
            while let Some((node, answer)) = replies.next().await? {
                match answer {
                    Ok(AgentAnswer::Flow(record)) if is_wanted(&record) => flows.records.push((node, record)),
                    Ok(AgentAnswer::Coverage(coverage)) => {
                        flows.shortfalls.extend(Shortfall::of_coverage(&node, &coverage));
                        flows.late_starts.extend(coverage.since.filter(|_| coverage.began_late).map(|it| (node, it)));
                        flows.since = flows.since.max(coverage.since);
                    }
                    Ok(_) => {}
                    Err(cause) => flows.shortfalls.push(Shortfall::of_failure(node, &cause)),
                }
            }
            flows.shortfalls.sort();
            Ok(flows)
        };
        Progress::start().wait_for("the agents", gather).await
    }

    /// The cluster, with a pod for each workload of the records that it lacks.
    pub async fn view(&self, mut snapshot: Snapshot, live: &LiveOptions) -> anyhow::Result<Answer<ClusterView>> {
        live.add_services(&mut snapshot, &[]).await?;
        add_recorded_pods(&mut snapshot, self.records.iter().map(|(_, record)| &**record));
        Ok(ClusterView::of(snapshot))
    }
}

pub async fn gather_usage(asker: &mut Asker) -> anyhow::Result<(Usage, Vec<Shortfall>)> {
    let gather = async {
        let (mut replies, mut usage, mut shortfalls) =
            (asker.ask(&AgentQuestion::Usage).await?, Usage::default(), Vec::new());
        while let Some((node, answer)) = replies.next().await? {
            match answer {
                Ok(AgentAnswer::Rule(rule)) => usage.add(rule),
                Ok(_) => {}
                Err(cause) => shortfalls.push(Shortfall::of_failure(node, &cause)),
            }
        }
        shortfalls.sort();
        Ok((usage, shortfalls))
    };
    Progress::start().wait_for("the agents", gather).await
}
