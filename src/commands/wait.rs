//! `ovn-netpol wait`

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::Args;
use model::objects::{Name, first_few};
use serde::Serialize;

use super::asking::{AddressOption, PAUSE};
use super::live::LiveOptions;
use super::options::{NamespaceFilter, seconds};
use super::output::{Output, green, plain, red, warn};
use super::progress::Progress;
use crate::clients::kubernetes::{ListMark, Scope, Source, is_forbidden, retry_while_busy};
use crate::clients::relay::{Asker, CONTROLLERS};
use crate::controller::{LaggingNode, WaitAnswer, WaitQuestion};

#[derive(Args)]
#[command(after_help = "Exit status: 0 in force on every node, 1 some node lags, 2 error.

Examples:
  kubectl apply -f quarantine.yaml && ovn-netpol wait
  ovn-netpol wait -n shop --timeout 10 -o json")]
pub struct Wait {
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    namespaces: NamespaceFilter,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    address: AddressOption,
    #[command(flatten)]
    pub live: LiveOptions,
}

#[derive(Args)]
pub struct Patience {
    /// Give up waiting after this long, and name the nodes that lag
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub timeout: Duration,
    /// Do not wait for this node; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skip_node: Vec<Name>,
}

impl Default for Patience {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(60), skip_node: Vec::new() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitReport {
    in_force: bool,
    /// Empty for the whole cluster.
    namespaces: Vec<Name>,
    skipped: Vec<Name>,
    lagging: Vec<LaggingNode>,
    pub not_as_written: BTreeSet<String>,
}

impl Wait {
    pub async fn execute(self) -> anyhow::Result<bool> {
        let mut asker = self.address.asker(&CONTROLLERS, &self.live, &self.namespaces).await?;
        let report = self.patience.wait(&mut asker, &self.live).await?;
        warn(report.not_as_written.iter().map(|it| format!("Not enforced as written: {it}")));
        self.output.show(&report, |out| report.write(out))?;
        Ok(report.in_force)
    }
}

impl Patience {
    pub async fn wait(&self, asker: &mut Asker, live: &LiveOptions) -> anyhow::Result<WaitReport> {
        let (deadline, progress) = (Instant::now() + self.timeout, Progress::start());
        let marks = progress.wait_for("the cluster's objects", marks(live, &asker.scope)).await?;
        let skipped = self.skip_node.iter().cloned().collect();
        let mut question = WaitQuestion { marks, skipped, patience: Duration::ZERO };
        let (mut has_been_answered, mut not_as_written) = (false, BTreeSet::new());
        let lagging = loop {
            // Even the last round leaves a node that is well the time to say so.
            question.patience = deadline.saturating_duration_since(Instant::now()).max(PAUSE);
            match progress.wait_for("the nodes", ask(asker, &question, &mut not_as_written)).await {
                Ok(lagging) if lagging.is_empty() || Instant::now() >= deadline => break lagging,
                Ok(_) => has_been_answered = true,
                Err(error) if Instant::now() < deadline && !is_forbidden(&error) => {}
                Err(error) if has_been_answered => break vec![LaggingNode { node: None, cause: format!("{error:#}") }],
                Err(error) => return Err(error),
            }
            tokio::time::sleep(PAUSE).await;
        };
        let namespaces = if let Scope::Namespaces(names) = &asker.scope { names.clone() } else { Vec::new() };
        Ok(WaitReport {
            in_force: lagging.is_empty(),
            namespaces,
            skipped: self.skip_node.clone(),
            lagging,
            not_as_written,
        })
    }
}

/// What the cluster asks now. Of some namespaces, that is their pods and their own policies.
async fn marks(live: &LiveOptions, scope: &Scope) -> anyhow::Result<Vec<ListMark>> {
    let (settings, mut marks) = (live.rows.settings(), Vec::new());
    for source in Source::each(&live.client().await?, &settings.kinds, &settings.cni) {
        let kind = source.descriptor.kind;
        for namespace in scope.namespaces().into_iter().filter(|it| it.is_empty() || kind.is_namespaced()) {
            let source = Source { namespace, ..source.clone() };
            match retry_while_busy(|| ListMark::take(&source)).await {
                // Few users may list the CNI's kinds, and those are not what they have changed.
                Err(error) if is_forbidden(&error) && !kind.is_policy() && source.is_optional() => {}
                mark => marks.extend(mark?),
            }
        }
    }
    Ok(marks)
}

async fn ask(
    asker: &mut Asker,
    question: &WaitQuestion,
    not_as_written: &mut BTreeSet<String>,
) -> anyhow::Result<Vec<LaggingNode>> {
    let (mut replies, mut lagging, mut has_writer) = (asker.ask(question).await?, Vec::new(), false);
    not_as_written.clear();
    while let Some((node, answer)) = replies.next().await? {
        match answer {
            // The leader of a central database speaks for every node, whatever has become of its standby.
            Ok(WaitAnswer::Writer(nodes)) if node.is_empty() && nodes.iter().all(|it| it.node.is_some()) => {
                return Ok(nodes);
            }
            Ok(WaitAnswer::Writer(nodes)) => {
                lagging.extend(nodes);
                has_writer = true;
            }
            Ok(WaitAnswer::NotAsWritten(shortfall)) => drop(not_as_written.insert(shortfall)),
            Ok(WaitAnswer::Standby) => {}
            Err(_) if question.skipped.contains(&node) => {}
            Err(cause) => {
                lagging.push(LaggingNode { node: Some(node), cause: format!("no controller answers: {cause}") })
            }
        }
    }
    if !has_writer {
        lagging.push(LaggingNode { node: None, cause: "no controller that writes has answered".to_owned() });
    }
    lagging.sort();
    Ok(lagging)
}

impl WaitReport {
    pub fn require_in_force(&self) -> anyhow::Result<()> {
        let causes = Vec::from_iter(self.lagging.iter().map(ToString::to_string));
        anyhow::ensure!(self.in_force, "not every node has installed the last step: {}", first_few(&causes));
        Ok(())
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.lagging.iter().try_for_each(|node| writeln!(out, "{}", plain(&node.to_string())))?;
        let asked = match &self.namespaces[..] {
            [] => "what the cluster asks".to_owned(),
            names => format!("the pods and policies of {}", names.join(", ")),
        };
        let but = if self.skipped.is_empty() { String::new() } else { format!(" but {}", self.skipped.join(", ")) };
        if self.in_force {
            writeln!(out, "{} every node{} has installed {}.", green("In force:"), plain(&but), plain(&asked))
        } else {
            writeln!(out, "{} not every node has installed {}.", red("Timed out:"), plain(&asked))
        }
    }
}
