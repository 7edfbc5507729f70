//! `ovn-netpol lint`

mod sarif;

use std::io::{self, Write};
use std::time::Duration;

use analysis::connections::{LintCheck, LintFinding, add_unused_rules, lint};
use analysis::{Extent, Snapshot};
use anyhow::bail;
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde_json::json;

use super::agents::gather_usage;
use super::asking::AddressOption;
use super::options::{NamespaceFilter, StagedOption, duration, one_of};
use super::output::{bold, code, counted, fitted, gaps, json, markdown_row, plain, print, remarks, warn, yellow};
use super::progress::Progress;
use super::source::SourceOptions;
use crate::clients::relay::AGENTS;

#[derive(Args)]
#[command(after_help = "Exit status: 0 clean, 1 findings, 2 error.

To accept a finding, annotate its object or its Namespace, as in ovn-netpol.io/accept: any-source

Examples:
  ovn-netpol lint -n shop
  ovn-netpol lint -f manifests/ --ignore any-port -o sarif > lint.sarif")]
pub struct LintCommand {
    #[command(flatten)]
    namespaces: NamespaceFilter,
    /// Leave out these checks
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = one_of::<LintCheck>())]
    ignore: Vec<LintCheck>,
    /// On a live cluster with agents: a rule is unused once it has allowed no packet for this long
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = duration, conflicts_with = "files")]
    unused_for: Duration,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "text")]
    output: LintFormat,
    #[command(flatten)]
    staged: StagedOption,
    #[command(flatten)]
    address: AddressOption,
    #[command(flatten)]
    pub source: SourceOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum LintFormat {
    Text,
    Json,
    Markdown,
    Sarif,
}

impl LintCommand {
    /// Returns whether there is no finding but those that are accepted.
    pub async fn execute(self) -> anyhow::Result<bool> {
        let snapshot = self.snapshot().await?;
        let mut answer =
            Progress::during("Checking the rules", || lint(&snapshot, self.namespaces.listed(), self.staged.staged))?;
        let unjudged = self.add_unused_rules(&mut answer.result, &snapshot).await.err();
        let unjudged = unjudged.map(|error| format!("Unused rules were not looked for: {error:#}"));
        let incomplete = Vec::from_iter(gaps(&answer).into_iter().chain(unjudged.clone()));
        answer.result.retain(|finding| !self.ignore.contains(&finding.check));
        warn(remarks(&answer).into_iter().chain(unjudged));
        let (accepted, findings): (Vec<_>, Vec<_>) = answer.result.iter().partition(|finding| finding.accepted);
        let of_accepted =
            if accepted.is_empty() { String::new() } else { format!(", and {} accepted", accepted.len()) };
        let totals = format!("{}{of_accepted}.", counted(findings.len(), "finding"));
        print(|out| match self.output {
            LintFormat::Text => text(out, &findings, &totals),
            LintFormat::Json => json(out, &json!({"findings": answer.result, "incomplete": incomplete})),
            LintFormat::Markdown => markdown(out, &findings, &totals, &incomplete),
            LintFormat::Sarif => json(out, &sarif::log(&findings)),
        })?;
        Ok(findings.is_empty())
    }

    async fn add_unused_rules(&self, findings: &mut Vec<LintFinding>, snapshot: &Snapshot) -> anyhow::Result<()> {
        let live = &self.source.live;
        let is_wanted =
            snapshot.extent != Extent::Files && !self.staged.staged && !self.ignore.contains(&LintCheck::UnusedRule);
        if !is_wanted || !(self.address.is_given() || AGENTS.are_installed(&live.client().await?).await) {
            return Ok(());
        }
        let (usage, shortfalls) = gather_usage(&mut self.address.asker(&AGENTS, live, &self.namespaces).await?).await?;
        // A rule may be used on just that node.
        if let Some(shortfall) = shortfalls.first() {
            bail!("{shortfall}");
        }
        let cutoff = Timestamp::now().checked_sub(self.unused_for).unwrap_or(Timestamp::MIN);
        let too_young = add_unused_rules(findings, snapshot, self.namespaces.listed(), &usage, cutoff);
        let note = format!(
            "Too new for --unused-for, but with no packet so far: {}. `usage` lists them.",
            counted(too_young, "rule")
        );
        warn((too_young > 0).then_some(note));
        Ok(())
    }

    async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let mut snapshot = self.source.detailed_snapshot(&self.namespaces, &self.staged).await?;
        if let Some(name) = snapshot.documents.empty_inputs.first() {
            bail!("{name} holds no Kubernetes object, as when a render has failed");
        }
        if snapshot.extent != Extent::Files {
            let live = &self.source.live;
            live.add_idle_workloads(&mut snapshot, Vec::new()).await?;
            live.add_services(&mut snapshot, &[]).await?;
            live.add_details(&mut snapshot).await?;
            if self.staged.staged {
                snapshot.documents.details.enforce_staged();
            }
        }
        Ok(snapshot)
    }
}

/// Such as `shop/networkpolicy/db ingress[0]`.
fn subject(LintFinding { namespace, object, rule, .. }: &LintFinding) -> String {
    let is_inside = !namespace.is_empty() && !object.starts_with("namespace/");
    let path = if is_inside { format!("{namespace}/{object}") } else { object.to_string() };
    rule.iter().fold(path, |path, rule| format!("{path} {rule}"))
}

fn text(out: &mut dyn Write, findings: &[&LintFinding], totals: &str) -> io::Result<()> {
    for finding in findings {
        let place = finding.location.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        writeln!(out, "{} {}{}", yellow(format!("{}:", finding.check)), bold(plain(&subject(finding))), plain(&place))?;
        writeln!(out, "{}", fitted(&format!("    {}", plain(&finding.message))))?;
    }
    writeln!(out, "{}{totals}", if findings.is_empty() { "" } else { "\n" })
}

fn markdown(out: &mut dyn Write, findings: &[&LintFinding], totals: &str, incomplete: &[String]) -> io::Result<()> {
    writeln!(out, "### Network policy lint\n\n{totals}")?;
    incomplete.iter().try_for_each(|gap| writeln!(out, "\n**Not judged:** {}", code(gap)))?;
    if !findings.is_empty() {
        writeln!(out, "\n| Check | Object | Finding | Where |\n| --- | --- | --- | --- |")?;
    }
    findings.iter().try_for_each(|finding| {
        let place = finding.location.as_ref().map(ToString::to_string).unwrap_or_default();
        writeln!(out, "{}", markdown_row([finding.check.to_string(), subject(finding), finding.message.clone(), place]))
    })
}
