//! `ovn-netpol promote`

use std::collections::BTreeSet;
use std::time::Duration;

use analysis::ENFORCED_KINDS;
use analysis::logs::{ClusterView, LogEntry, Verdict};
use analysis::promotion::{PromotionStep, StoredPolicy, doubt, plan};
use anyhow::{Context, ensure};
use clap::Args;
use jiff::Timestamp;
use model::kinds::STAGED_NETWORK_POLICY;
use model::objects::{Mode, Name};
use serde_json::json;

use super::agents::{Flows, to_the_second};
use super::asking::AddressOption;
use super::live::LiveOptions;
use super::options::{NamespaceFilter, duration, object_name};
use super::output::{Output, green, plain, red, warn};
use super::wait::Patience;
use crate::clients::kubernetes::{Scope, check_quota, list_policies, take_step};
use crate::clients::relay::{AGENTS, CONTROLLERS};

/// How many of the objections the text names. JSON has them all.
const SHOWN: usize = 30;

#[derive(Args)]
#[command(after_help = "Exit status: 0 promoted, 1 refused, 2 error.

Examples:
  ovn-netpol promote -n shop --dry-run
  ovn-netpol promote -n shop && ovn-netpol wait -n shop")]
pub struct Promote {
    /// The namespace whose staged policies are to be enforced [default: that of the kubeconfig's context]
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// Check only the flows that were last seen within this time, such as 2h or 7d [default: all]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// Promote them although that cuts recorded flows, or the flows are not known
    #[arg(long)]
    force: bool,
    /// Show the steps, and have the API server check each, without taking any
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    address: AddressOption,
    #[command(flatten)]
    pub live: LiveOptions,
}

impl Promote {
    /// Returns false if it refuses.
    pub async fn execute(mut self) -> anyhow::Result<bool> {
        self.live.read_every_kind();
        let (client, cni) = (self.live.client().await?, self.live.rows.settings().cni);
        let namespace = Name::from(self.namespace.as_deref().unwrap_or(client.default_namespace()));
        let staged = list_policies(&client, &STAGED_NETWORK_POLICY, &namespace, &cni).await?;
        let mut enforced = Vec::new();
        for kind in ENFORCED_KINDS {
            enforced.extend(list_policies(&client, kind, &namespace, &cni).await?);
        }
        let left_over = Vec::from_iter(
            enforced.iter().filter(|it| it.is_bridge()).map(|it| format!("{}/{}", it.descriptor.plural, it.name())),
        );
        ensure!(
            !staged.is_empty() || left_over.is_empty(),
            "namespace {namespace} has no StagedNetworkPolicy, but an unfinished promotion has left temporary policies \
             in force; once you have no need of their rules: kubectl delete -n {namespace} {}",
            left_over.join(" ")
        );
        ensure!(!staged.is_empty(), "namespace {namespace} has no StagedNetworkPolicy");
        let mut snapshot = self.live.snapshot_for(&Scope::Namespaces(vec![namespace.clone()])).await?;
        self.live.add_idle_workloads(&mut snapshot, Vec::new()).await?;
        let mut objections: Vec<_> = staged.iter().filter_map(doubt).map(|doubt| format!("{doubt}.")).collect();
        let flows = self.staged_flows(&namespace).await.unwrap_or_else(|error| {
            objections.push(format!("The recorded flows are not known: {error:#}."));
            Flows::default()
        });
        let view = flows.view(snapshot, &self.live).await?.result;
        objections.extend(flows.shortfalls.iter().map(ToString::to_string).chain(cut_flows(&flows, &view, &namespace)));
        objections.extend(late_starts(&flows, &staged));
        if !objections.is_empty() && !self.force {
            return self.refuse(&objections).map(|()| false);
        }
        warn(objections.iter().take(SHOWN));

        let steps = plan(&staged, &enforced, &view.pod_labels(&namespace));
        check_quota(&client, &namespace, &steps).await.context("nothing was changed")?;
        for step in &steps {
            let checked = take_step(&client, "promote", &namespace, step, true).await;
            checked.with_context(|| format!("nothing was changed, since this step would fail: {}", describe(step)))?;
        }
        for (count, step) in steps.iter().enumerate().filter(|_| !self.dry_run) {
            let taken = async {
                self.let_controllers_follow(steps[..count].last(), step, &namespace).await?;
                take_step(&client, "promote", &namespace, step, false).await
            };
            let taken = taken.await;
            taken.with_context(|| {
                warn(steps[..count].iter().map(|step| format!("Done: {}", describe(step))));
                format!("stopped at this step; run the command again to finish: {}", describe(step))
            })?;
        }
        self.show(&steps, &namespace, &objections).map(|()| true)
    }

    /// A controller gets the events of one kind in their order, but not those of two kinds.
    async fn let_controllers_follow(
        &self,
        last: Option<&PromotionStep>,
        next: &PromotionStep,
        namespace: &Name,
    ) -> anyhow::Result<()> {
        let kind = next.descriptor.kind;
        if kind == STAGED_NETWORK_POLICY.kind || last.is_none_or(|last| last.descriptor.kind == kind) {
            return Ok(());
        }
        let mut asker =
            AddressOption::default().asker(&CONTROLLERS, &self.live, &NamespaceFilter::only(namespace)).await?;
        Patience::default().wait(&mut asker, &self.live).await?.require_in_force()
    }

    async fn staged_flows(&self, namespace: &Name) -> anyhow::Result<Flows> {
        let mut asker = self.address.asker(&AGENTS, &self.live, &NamespaceFilter::only(namespace)).await?;
        Flows::gather(&mut asker, self.since, |it| it.line.verdict() == Verdict::Staged && !it.line.is_midstream).await
    }

    fn refuse(&self, objections: &[String]) -> anyhow::Result<()> {
        self.output.show(&json!({"promoted": false, "objections": objections, "steps": []}), |out| {
            objections.iter().take(SHOWN).try_for_each(|objection| writeln!(out, "{}", plain(objection)))?;
            if objections.len() > SHOWN {
                writeln!(out, "There are {} more, which -o json lists.", objections.len() - SHOWN)?;
            }
            let advice = "`observe --suggest --staged` gives rules for flows that would be cut. To go on all the same, add --force.";
            writeln!(out, "\n{} nothing was changed. {advice}", red("Refused:"))
        })
    }

    fn show(&self, steps: &[PromotionStep], namespace: &str, objections: &[String]) -> anyhow::Result<()> {
        let as_json = |step: &PromotionStep| {
            let (kind, name) = (step.descriptor.kind.to_string(), &step.object["metadata"]["name"]);
            json!({"verb": step.verb, "kind": kind, "name": name, "temporary": step.is_of_a_bridge()})
        };
        let report = json!({"promoted": !self.dry_run, "objections": objections, "steps": Vec::from_iter(steps.iter().map(as_json))});
        self.output.show(&report, |out| {
            steps.iter().try_for_each(|step| writeln!(out, "{}", plain(&describe(step))))?;
            if self.dry_run {
                return writeln!(out, "\nThis was a dry run. The API server would accept each step.");
            }
            writeln!(
                out,
                "\n{} `ovn-netpol wait -n {namespace}` tells when every node enforces them.",
                green("Promoted:")
            )
        })
    }
}

fn describe(step: &PromotionStep) -> String {
    let (name, note) =
        (step.object["metadata"]["name"].as_str(), if step.is_of_a_bridge() { " (temporary)" } else { "" });
    format!("{} {} {}{note}", step.verb, step.descriptor.kind, name.unwrap_or_default())
}

/// In words, the nodes whose agents have missed the beginning of the trial.
fn late_starts(flows: &Flows, staged: &[StoredPolicy]) -> Vec<String> {
    let staged_at = staged.iter().map(|policy| i64::from(policy.record.created.0)).min().unwrap_or_default();
    let late = flows.late_starts.iter().filter(|(_, since)| since.as_second() > staged_at);
    let describe = |(node, since): (&Name, &Timestamp)| {
        let since = to_the_second(*since);
        format!(
            "Node {node} has recorded only since {since}, and not the flows before. To go by the later ones, use --since."
        )
    };
    late.map(describe).collect()
}

/// In words, the recorded flows that the staged policies as they are now would deny, or may deny.
fn cut_flows(flows: &Flows, view: &ClusterView, namespace: &Name) -> BTreeSet<String> {
    let (mut decoder, suggester, mut cut) = (view.decoder(), view.suggester(Mode::Staged), BTreeSet::new());
    for (_, record) in flows.records.iter().filter(|(_, record)| record.is_governed_in(namespace)) {
        let decoded = decoder.decode_record(record);
        let LogEntry { from, to, traffic, .. } = &decoded.entry;
        match suggester.would_deny(namespace, &record.line, &decoded) {
            Ok(false) => {}
            Ok(true) => drop(cut.insert(format!("{from} -> {to} {traffic} would be cut."))),
            Err(why) => drop(cut.insert(format!("{from} -> {to} {traffic} may be cut: {why}."))),
        }
    }
    cut
}
