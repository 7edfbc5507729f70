//! `ovn-netpol observe`

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use analysis::agent::FlowRecord;
use analysis::logs::{ClusterView, Reason, Sightings, Summary, SummaryRow, Verdict};
use clap::Args;
use model::objects::{Action, Cluster, Kind, Name, first_few};

use super::agents::{Flows, Shortfall, to_the_second};
use super::asking::{AddressOption, PAUSE};
use super::flow_table::{overflow, print_now, print_rows};
use super::live::LiveOptions;
use super::options::{NamespaceFilter, duration, one_of};
use super::output::{Output, warn};
use super::suggestion::SuggestOptions;
use crate::agent::{AgentAnswer, AgentQuestion};
use crate::clients::kubernetes::Scope;
use crate::clients::relay::{AGENTS, Asker, Replies};

/// With `--follow`, the policies are read again once they are this old, or sooner for an ACL that they lack.
const MAX_AGE: Duration = Duration::from_secs(300);
const MAX_AGE_IF_UNKNOWN: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "Exit status: 0, or 1 if some node did not answer or has lost flows, 2 error.

Examples:
  ovn-netpol observe -n shop --verdict denied --since 10m
  ovn-netpol observe --follow
  ovn-netpol observe -n shop --suggest --staged | kubectl apply -f -")]
pub struct Observe {
    #[command(flatten)]
    namespaces: NamespaceFilter,
    /// Only the flows with these verdicts
    #[arg(long, value_delimiter = ',', value_parser = one_of::<Verdict>())]
    verdict: Vec<Verdict>,
    /// Only the flows that were last seen within this time, such as 10m, 2h or 7d [default: all, or with --follow none]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// Print each flow as it happens
    #[arg(long, conflicts_with = "suggest")]
    follow: bool,
    #[command(flatten)]
    suggestion: SuggestOptions,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    address: AddressOption,
    #[command(flatten)]
    pub live: LiveOptions,
}

impl Observe {
    /// Returns whether the answer is complete.
    pub async fn execute(mut self) -> anyhow::Result<bool> {
        self.live.read_every_kind();
        let mut asker = self.address.asker(&AGENTS, &self.live, &self.namespaces).await?;
        if self.follow {
            return self.stream(&mut asker).await.map(|()| true);
        }
        let flows = Flows::gather(&mut asker, self.since, |record| self.is_wanted(record)).await?;
        let view = flows.view(self.live.snapshot_for(&asker.scope).await?, &self.live).await?.result;
        warn(&flows.shortfalls);
        let is_whole =
            if self.suggestion.suggest { self.suggest(&flows, &view).await? } else { self.summarise(&flows, &view)? };
        if flows.records.is_empty() || !flows.late_starts.is_empty() {
            warn(flows.since.map(|since| format!("The agents have recorded since {}.", to_the_second(since))));
        }
        warn(self.advice_on_logging(&view.snapshot.cluster, &asker.scope, &flows));
        Ok(is_whole && flows.shortfalls.is_empty())
    }

    fn is_wanted(&self, record: &FlowRecord) -> bool {
        self.verdict.is_empty() || self.verdict.contains(&record.line.verdict())
    }

    fn summarise(&self, flows: &Flows, view: &ClusterView) -> anyhow::Result<bool> {
        let (mut decoder, mut summary) = (view.decoder(), Summary::default());
        for (node, record) in &flows.records {
            summary.add(decoder.decode_record(record).entry, Sightings::of_record(record, node.clone()));
        }
        let is_whole = summary.left_out == 0;
        warn(overflow(summary.left_out));
        print_rows(&summary.into_rows(), &self.output).map(|()| is_whole)
    }

    async fn suggest(&self, flows: &Flows, view: &ClusterView) -> anyhow::Result<bool> {
        let (mut decoder, mut suggester) = (view.decoder(), self.suggestion.suggester(view, &self.live).await?);
        flows.records.iter().for_each(|(_, record)| suggester.add(&record.line, &decoder.decode_record(record)));
        self.suggestion.show(suggester, view, &self.live, &self.output).await
    }

    /// Runs until nobody reads the output.
    async fn stream(&self, asker: &mut Asker) -> anyhow::Result<()> {
        let mut replies =
            asker.ask(&AgentQuestion::Flows { within: Some(self.since.unwrap_or_default()), follow: true }).await?;
        let mut view = self.view(&asker.scope).await?;
        warn(self.advice_on_logging(&view.snapshot.cluster, &asker.scope, &Flows::default()));
        let mut undecoded = None;
        loop {
            let (mut decoder, loaded) = (view.decoder(), Instant::now());
            loop {
                let (node, record) = match undecoded.take() {
                    Some(flow) => flow,
                    None => self.next_flow(asker, &mut replies).await,
                };
                let entry = decoder.decode_record(&record).entry;
                if loaded.elapsed()
                    > if matches!(entry.reason, Reason::Unknown(_)) { MAX_AGE_IF_UNKNOWN } else { MAX_AGE }
                {
                    undecoded = Some((node, record));
                    break;
                }
                if !print_now(&SummaryRow { entry, seen: Sightings::of_record(&record, node) }, &self.output)? {
                    return Ok(());
                }
            }
            match self.view(&asker.scope).await {
                Ok(new) => view = new,
                Err(error) => warn([format!("Going on with the policies as they were: {error:#}")]),
            }
        }
    }

    async fn view(&self, scope: &Scope) -> anyhow::Result<ClusterView> {
        Ok(Flows::default().view(self.live.snapshot_for(scope).await?, &self.live).await?.result)
    }

    /// It connects again whenever the stream ends.
    async fn next_flow(
        &self,
        asker: &mut Asker,
        replies: &mut Replies<AgentAnswer>,
    ) -> (Name, std::sync::Arc<FlowRecord>) {
        loop {
            match replies.next().await {
                Ok(Some((node, Ok(AgentAnswer::Flow(record))))) if self.is_wanted(&record) => return (node, record),
                Ok(Some((node, Ok(AgentAnswer::Coverage(coverage))))) => warn(Shortfall::of_coverage(&node, &coverage)),
                Ok(Some((_, Ok(_)))) => {}
                Ok(Some((node, Err(cause)))) => warn([Shortfall::of_failure(node, &cause)]),
                Ok(None) | Err(_) => {
                    warn(["Lost the agents. No flow is shown until they are back."]);
                    *replies = reconnect(asker).await;
                }
            }
        }
    }

    /// Says which annotation to set where the wanted verdicts are not logged.
    fn advice_on_logging(&self, cluster: &Cluster, scope: &Scope, flows: &Flows) -> Option<String> {
        let wants = |verdict| self.verdict.contains(&verdict);
        let (wants_denies, wants_allows) = (self.verdict.is_empty() || wants(Verdict::Denied), wants(Verdict::Allowed));
        let with_flows: BTreeSet<_> = flows.records.iter().map(|(_, record)| record.owner()).collect();
        let is_silent = |name: &&Name| {
            let (levels, mut policies) =
                (cluster.namespace(name).map(|it| it.log).unwrap_or_default(), cluster.policies_in(name));
            let lacks = |action| {
                levels.of(action).is_none() && cluster.policies_in(name).all(|(_, it)| it.log.of(action).is_none())
            };
            scope.includes(name)
                && !with_flows.contains(*name)
                && (*scope != Scope::Cluster || policies.any(|(_, policy)| !policy.is_staged()))
                && ((wants_denies && lacks(Action::Deny)) || (wants_allows && lacks(Action::Allow)))
        };
        let silent: Vec<_> = cluster.of_kind(Kind::Namespace).map(|(id, _)| &id.name).filter(is_silent).collect();
        let namespace = if let [only] = silent[..] { only.as_str() } else { "NAME" };
        let (what, levels) = if wants_allows {
            ("allowed", r#"{"deny": "info", "allow": "info"}"#)
        } else {
            ("denied", r#"{"deny": "info"}"#)
        };
        (!silent.is_empty()).then(|| {
            format!(
                "What NetworkPolicies have {what} is not logged in {}. To log it: \
                 kubectl annotate --overwrite namespace {namespace} k8s.ovn.org/acl-logging='{levels}'",
                first_few(&silent)
            )
        })
    }
}

async fn reconnect(asker: &mut Asker) -> Replies<AgentAnswer> {
    loop {
        tokio::time::sleep(5 * PAUSE).await;
        match asker.ask(&AgentQuestion::Flows { within: Some(Duration::ZERO), follow: true }).await {
            Ok(replies) => return replies,
            Err(error) => warn([format!("{error:#}")]),
        }
    }
}
