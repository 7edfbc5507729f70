//! `ovn-netpol logs`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use analysis::Answer;
use analysis::logs::{ClusterView, DecodedLine, Line, LogEntry, Parsed, Sightings, Summary, SummaryRow};
use anyhow::ensure;
use clap::Args;
use tokio::sync::mpsc;

use super::flow_table::{overflow, print_now, print_rows};
use super::options::NamespaceFilter;
use super::output::{Output, remarks, warn};
use super::progress::Progress;
use super::source::SourceOptions;
use super::suggestion::SuggestOptions;
use crate::clients::log_file::LogInput;

/// With `--follow`, the cluster is read again once it is this old, or sooner for an address that it lacks.
const MAX_AGE: Duration = Duration::from_secs(60);
const MAX_AGE_IF_UNKNOWN: Duration = Duration::from_secs(2);
/// A cluster that takes long to read is kept for at least this many times as long.
const KEPT_FOR_LOADS: u32 = 20;
const BACKLOG: usize = 1024;

#[derive(Args)]
#[command(
    mut_arg("files", |files| files.num_args(1).help("Take the cluster from this file or folder, and not from a server; may be repeated")),
    after_help = "Examples:
  ovn-netpol logs /var/log/ovn/ovn-controller.log
  kubectl logs -n ovn-kubernetes -l app=ovnkube-node -c ovn-controller --tail=-1 | ovn-netpol logs -n shop
  journalctl -fu ovn-controller | ovn-netpol logs --follow
  ovn-netpol logs -n shop --suggest acl-audit-log.log > allow.yaml"
)]
pub struct Logs {
    /// Logs of ovn-controller [default: standard input]
    #[arg(value_name = "FILE")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    namespaces: NamespaceFilter,
    /// Print each line as it comes, and wait for files to grow
    #[arg(long, conflicts_with = "suggest")]
    follow: bool,
    #[command(flatten)]
    suggestion: SuggestOptions,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub source: SourceOptions,
}

impl Logs {
    /// Returns false only for `--fail-on-left-out`.
    pub async fn execute(mut self) -> anyhow::Result<bool> {
        self.source.live.read_every_kind();
        let paths = if self.logs.is_empty() { &["-".into()][..] } else { &self.logs };
        let from_stdin = paths.iter().chain(&self.source.files).filter(|path| *path == "-").count();
        ensure!(from_stdin < 2, "standard input can be read only once");
        ensure!(
            !self.logs.is_empty() || !std::io::stdin().is_terminal(),
            "name a log file, or pipe a log to standard input"
        );
        // A mistake in a name is reported before any server is asked.
        paths
            .iter()
            .filter(|path| !path.exists() || path.is_dir())
            .try_for_each(|path| LogInput::open(path).map(drop))?;
        let answer = self.view().await?;
        warn(remarks(&answer));
        let view = answer.result;
        self.namespaces.warn_of_unknown(&view.snapshot.cluster);
        match (self.follow, self.suggestion.suggest) {
            (true, _) => self.stream(paths, view).await.map(|()| true),
            (_, true) => self.suggest(paths, &view).await,
            _ => self.summarise(paths, &view).map(|()| true),
        }
    }

    async fn view(&self) -> anyhow::Result<Answer<ClusterView>> {
        let mut snapshot = self.source.snapshot(&self.namespaces).await?;
        self.source.live.add_services(&mut snapshot, &[]).await?;
        self.source.live.add_finished_pods(&mut snapshot).await?;
        Ok(ClusterView::of(snapshot))
    }

    fn is_wanted(&self, LogEntry { from, to, reason, .. }: &LogEntry) -> bool {
        let mut namespaces = [from.namespace(), to.namespace(), reason.namespace()].into_iter().flatten();
        self.namespaces.listed().is_empty() || namespaces.any(|namespace| self.namespaces.includes(namespace))
    }

    /// Hands over each line of the ACL log that is wanted. Returns how many lines could not be read.
    fn read(
        &self,
        paths: &[PathBuf],
        view: &ClusterView,
        mut take: impl FnMut(&Line, DecodedLine),
    ) -> anyhow::Result<u64> {
        let (mut decoder, mut readable, mut unreadable, mut timeless) = (view.decoder(), 0u64, 0u64, 0u64);
        Progress::during("Reading the log", || {
            paths.iter().try_for_each(|path| {
                LogInput::open(path)?.read(|parsed| match parsed {
                    Parsed::Line(line) => {
                        readable += 1;
                        timeless += u64::from(line.time.is_none());
                        Some(decoder.decode(&line))
                            .filter(|it| self.is_wanted(&it.entry))
                            .into_iter()
                            .for_each(|it| take(&line, it));
                    }
                    Parsed::Unreadable => unreadable += 1,
                    Parsed::Unrelated => {}
                })
            })
        })?;
        if timeless > 0 {
            warn([format!(
                "{timeless} lines have no time that can be read, so their addresses may have been other pods'."
            )]);
        }
        if unreadable > 0 {
            warn([format!("{unreadable} of the ACL log's lines are cut short or not about IP, and were skipped.")]);
        } else if readable == 0 {
            warn(["The input has no line of an ACL log. Those are in the log of ovn-controller, on the pod's node."]);
        }
        Ok(unreadable)
    }

    fn summarise(&self, paths: &[PathBuf], view: &ClusterView) -> anyhow::Result<()> {
        let mut summary = Summary::default();
        self.read(paths, view, |line, decoded| summary.add(decoded.entry, Sightings::of_line(line.time)))?;
        warn(overflow(summary.left_out));
        print_rows(&summary.into_rows(), &self.output)
    }

    async fn suggest(&self, paths: &[PathBuf], view: &ClusterView) -> anyhow::Result<bool> {
        let mut suggester = self.suggestion.suggester(view, &self.source.live).await?;
        let unreadable = self.read(paths, view, |line, decoded| suggester.add(line, &decoded))?;
        let passes = self.suggestion.show(suggester, view, &self.source.live, &self.output).await?;
        Ok(passes && (unreadable == 0 || !self.suggestion.fail_on_left_out))
    }

    async fn stream(&self, paths: &[PathBuf], mut view: ClusterView) -> anyhow::Result<()> {
        let mut lines = follow_all(paths);
        let (mut min_age, mut waiting) = (Duration::ZERO, None);
        loop {
            let (mut decoder, loaded) = (view.decoder(), Instant::now());
            loop {
                let is_retry = waiting.is_some();
                let line = match waiting.take() {
                    Some(line) => line,
                    None => match lines.recv().await {
                        Some(line) => line?,
                        None => return Ok(()),
                    },
                };
                let entry = decoder.decode(&line).entry;
                let max_age =
                    if entry.from.is_unknown() || entry.to.is_unknown() { MAX_AGE_IF_UNKNOWN } else { MAX_AGE };
                if self.source.files.is_empty() && !is_retry && loaded.elapsed() > max_age.max(min_age) {
                    waiting = Some(line);
                    break;
                }
                if self.is_wanted(&entry)
                    && !print_now(&SummaryRow { entry, seen: Sightings::of_line(line.time) }, &self.output)?
                {
                    return Ok(());
                }
            }
            let started = Instant::now();
            match self.view().await {
                Ok(new) => view = new.result,
                Err(error) => warn([format!("Going on with the cluster as it was: {error:#}")]),
            }
            min_age = started.elapsed() * KEPT_FOR_LOADS;
        }
    }
}

/// Follows each input on a thread of its own.
fn follow_all(paths: &[PathBuf]) -> mpsc::Receiver<anyhow::Result<Line>> {
    let (sender, lines) = mpsc::channel(BACKLOG);
    for (path, sender) in paths.iter().map(|path| (path.clone(), sender.clone())) {
        std::thread::spawn(move || {
            let take =
                |parsed, _| if let Parsed::Line(line) = parsed { sender.blocking_send(Ok(line)).is_ok() } else { true };
            if let Err(error) = LogInput::open(&path).and_then(|input| input.follow(take)) {
                let _ = sender.blocking_send(Err(error));
            }
        });
    }
    lines
}
