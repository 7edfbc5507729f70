//! `ovn-netpol test`

mod junit;
mod report;

use std::path::PathBuf;

use analysis::Snapshot;
use analysis::connections::prove;
use analysis::files::{Reading, WrittenTest};
use anyhow::ensure;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, ValueEnum};

use self::report::TestReport;
use super::inputs::read_files;
use super::options::{NamespaceFilter, StagedOption};
use super::output::{json, print};
use super::progress::Progress;
use super::row_options::kinds_to_read;
use super::source::SourceOptions;

#[derive(Args)]
#[command(after_help = "Exit status: 0 all hold, 1 one fails or cannot be decided, 2 error.

Examples:
  ovn-netpol test -f manifests/
  ovn-netpol test --tests tests/ --context prod
  helm template shop ./chart | ovn-netpol test -f - --tests tests/ -o junit")]
pub struct TestCommand {
    /// Also take the tests in these files or folders, and nothing else from them. Without -f, they run on the live cluster
    #[arg(long, value_name = "FILES", num_args = 1.., required_unless_present = "files")]
    tests: Vec<PathBuf>,
    /// Let an assertion pass though something that bears on it was not judged
    #[arg(long)]
    accept_incomplete: bool,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "text")]
    output: TestFormat,
    #[command(flatten)]
    staged: StagedOption,
    #[command(flatten)]
    pub source: SourceOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum TestFormat {
    Text,
    Json,
    Markdown,
    Junit,
}

impl TestCommand {
    /// Returns whether every assertion holds.
    pub async fn execute(self, matches: &ArgMatches) -> anyhow::Result<bool> {
        let paths = self.tests.iter().chain(&self.source.files);
        ensure!(paths.filter(|path| *path == "-").count() < 2, "standard input can be read only once");
        let mut tests = self.read_tests().await?;
        let mut snapshot = self.snapshot(&tests).await?;
        let mut among_manifests = std::mem::take(&mut snapshot.documents.tests);
        among_manifests.retain(|it| tests.iter().all(|other| other.test != it.test));
        tests.splice(..0, among_manifests);
        ensure!(!tests.is_empty(), "the files hold no ConnectivityTest");

        let assertions: Vec<_> = tests.iter().flat_map(|it| &it.test.assertions).collect();
        let answer = Progress::during("Proving the assertions", || prove(&snapshot, &assertions, self.staged.staged))?;
        let report = TestReport::new(
            &tests,
            &answer,
            &snapshot.documents.details,
            &source_flags(matches),
            self.accept_incomplete,
        );
        print(|out| match self.output {
            TestFormat::Text => report.text(out),
            TestFormat::Json => json(out, &report),
            TestFormat::Markdown => report.markdown(out),
            TestFormat::Junit => junit::write(&report, out),
        })?;
        Ok(report.passed)
    }

    async fn read_tests(&self) -> anyhow::Result<Vec<WrittenTest>> {
        let SourceOptions { files, reading, live } = &self.source;
        let namespace = match reading.namespace(&[]) {
            Some(namespace) => namespace.to_owned(),
            None if files.is_empty() => live.default_namespace().await?,
            None => "default".to_owned(),
        };
        let settings = live.rows.settings();
        let reading = Reading {
            kinds: &kinds_to_read(&settings),
            cni: &*settings.cni,
            namespace: &namespace,
            keeps_details: true,
        };
        let tests = read_files(reading, &self.tests, false)?.tests;
        ensure!(self.tests.is_empty() || !tests.is_empty(), "the files of --tests hold no ConnectivityTest");
        Ok(tests)
    }

    /// A tenant gets the namespaces of the tests.
    async fn snapshot(&self, tests: &[WrittenTest]) -> anyhow::Result<Snapshot> {
        if !self.source.files.is_empty() {
            return self.source.detailed_snapshot(&NamespaceFilter::default(), &self.staged).await;
        }
        let mut namespaces: Vec<_> = tests.iter().map(|it| it.test.namespace.clone()).collect();
        namespaces.sort();
        namespaces.dedup();
        let mut snapshot = self.source.live.snapshot_or(async || Ok(namespaces)).await?;
        self.source.live.add_idle_workloads(&mut snapshot, Vec::new()).await?;
        Ok(snapshot)
    }
}

/// The flags that were given, and that `explain` needs in order to see the same cluster.
fn source_flags(matches: &ArgMatches) -> Vec<String> {
    let shared = StagedOption::augment_args(SourceOptions::augment_args(clap::Command::new("")));
    let given = shared
        .get_arguments()
        .filter(|it| matches.value_source(it.get_id().as_str()) == Some(ValueSource::CommandLine));
    let words = given.flat_map(|flag| {
        let long = flag.get_long().unwrap_or_default();
        let values = matches.get_raw(flag.get_id().as_str()).into_iter().flatten().map(|it| it.to_string_lossy());
        values.flat_map(move |value| match flag.get_short() {
            _ if !flag.get_action().takes_values() => vec![format!("--{long}")],
            Some(short) => vec![format!("-{short}"), value.into_owned()],
            None => vec![format!("--{long}={value}")],
        })
    });
    words.collect()
}
