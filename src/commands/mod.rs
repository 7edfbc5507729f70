//! The command line: one file for each command.

#[macro_use]
mod inherit;

mod agent;
mod agents;
mod asking;
mod chart_hook;
mod check;
mod cleanup;
mod connection_line;
mod convert;
mod daemon;
mod diff;
mod explain;
mod flow_table;
mod inputs;
mod lint;
mod live;
mod located;
mod logs;
mod matrix;
mod names;
mod observe;
mod options;
mod output;
mod page;
mod plan;
mod progress;
mod promote;
mod render;
mod report;
mod row_options;
mod run;
mod source;
mod suggestion;
mod test;
mod usage;
mod verify;
mod version;
mod wait;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

use self::inherit::{Inherited, Judging};
use self::live::LiveOptions;

/// The answer is no: findings, denied, changed or drifted.
const NO: u8 = 1;
/// The question could not be answered. Clap uses the same for a bad flag.
const ERROR: u8 = 2;

/// Enforces Kubernetes network policy on OVN, and explains every verdict
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Examples:
  ovn-netpol run --nb-db unix:/var/run/ovn/ovnnb_db.sock
  ovn-netpol explain --from shop/web --to shop/db --port 5432/tcp
  ovn-netpol plan -f policies/"
)]
enum Command {
    /// Run the controller
    Run(run::Run),
    /// Run the agent of one node, which records its flows and counts each rule's packets
    Agent(agent::Agent),
    /// Find what is unsafe, left out or about to change, before or after an install
    Check(check::Check),
    /// Say whether one connection is allowed, and why
    Explain(explain::Explain),
    /// Show who can reach whom, on which ports
    Matrix(matrix::MatrixCommand),
    /// Show the connections that applying files would open and close
    Plan(plan::Plan),
    /// Show the connections that differ between two trees of files
    Diff(diff::Diff),
    /// Prove the assertions of ConnectivityTests, or show a connection that breaks one
    Test(test::TestCommand),
    /// Find rules that are too open, have no effect or can go, and workloads that nothing isolates
    Lint(lint::LintCommand),
    /// Show the flows that the agents have recorded on every node, and suggest the policies that they call for
    Observe(observe::Observe),
    /// List each rule with its packets, and when it last matched
    Usage(usage::UsageCommand),
    /// Turn a namespace's staged policies into enforced ones, with no gap
    Promote(promote::Promote),
    /// Turn NetworkPolicies into ExtendedNetworkPolicies, or back, in files or with no gap in a cluster
    Convert(convert::Convert),
    /// Read ovn-controller's ACL log, and suggest the policies that it calls for
    Logs(logs::Logs),
    /// Compare the northbound database with the cluster, without writing
    Verify(verify::Verify),
    /// Wait until every node has installed what the cluster asks now
    Wait(wait::Wait),
    /// Show the rows that manifests compile to
    Render(render::Render),
    /// Remove every row that ovn-netpol owns and, if asked, its conditions and its Lease
    Cleanup(cleanup::Cleanup),
    /// Print the version of this program and of the controller
    Version(version::Version),
    #[command(hide = true, subcommand)]
    ChartHook(chart_hook::ChartHook),
    /// Print a shell completion script
    #[command(after_help = "Example:\n  source <(ovn-netpol completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    let matches = definition(&arguments).get_matches_from(&arguments);
    // One thread: the controller's work is serial, and the servers need the other cores more.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::new).and_then(|runtime| {
        let outcome = runtime.block_on(execute(&matches));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(anstream::stderr(), "{} {error:#}", output::red("error:"));
        ExitCode::from(ERROR)
    })
}

/// Under the name `kubectl-netpol` the program is a plugin of kubectl, and its help says so.
fn definition(arguments: &[OsString]) -> clap::Command {
    let program = arguments.first().and_then(|path| Path::new(path).file_name());
    if program.is_none_or(|name| name != "kubectl-netpol") {
        return Command::command();
    }
    let reword_examples = |command: clap::Command| match command.get_after_help().map(ToString::to_string) {
        Some(examples) => command.after_help(examples.replace(" ovn-netpol ", " kubectl netpol ")),
        None => command,
    };
    reword_examples(Command::command().bin_name("kubectl netpol")).mut_subcommands(reword_examples)
}

async fn execute(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let mut command = Command::from_arg_matches(matches)?;
    let inherited = match command.live_options() {
        Some((options, judging)) => Inherited::complete(options, judging).await?,
        None => Inherited::default(),
    };
    inherited.announce();
    command.execute(matches).await.map_err(|error| inherited.add_advice(error))
}

impl Command {
    /// `None` unless the command asks a live cluster about its policies. No other inherits the controller's flags.
    fn live_options(&mut self) -> Option<(&mut LiveOptions, Judging)> {
        match self {
            Self::Check(check::Check { live, .. }) | Self::Verify(verify::Verify { live, .. }) => {
                Some((live, Judging::Rows))
            }
            Self::Explain(explain::Explain { source, .. })
            | Self::Matrix(matrix::MatrixCommand { source, .. })
            | Self::Test(test::TestCommand { source, .. })
            | Self::Lint(lint::LintCommand { source, .. })
            | Self::Logs(logs::Logs { source, .. })
                if source.files.is_empty() =>
            {
                Some((&mut source.live, Judging::Connections))
            }
            Self::Wait(wait::Wait { live, .. })
            | Self::Observe(observe::Observe { live, .. })
            | Self::Usage(usage::UsageCommand { live, .. })
            | Self::Promote(promote::Promote { live, .. }) => Some((live, Judging::Connections)),
            Self::Convert(convert) if convert.files.is_empty() => Some((&mut convert.live, Judging::Connections)),
            Self::Plan(plan) if plan.base.is_empty() => Some((&mut plan.live, Judging::Connections)),
            _ => None,
        }
    }

    async fn execute(self, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
        // Whether the cluster is clean, the connection is allowed, the plan changes nothing, or the database matches.
        let is_success = match self {
            Self::Run(command) => {
                return command
                    .execute(inherit::to_publish(matches.subcommand_matches("run").unwrap_or(matches)))
                    .await;
            }
            Self::Agent(command) => return command.execute().await,
            Self::Check(command) => command.execute().await?,
            Self::Explain(command) => command.execute().await?,
            Self::Plan(command) => command.execute().await?,
            Self::Diff(command) => command.execute()?,
            Self::Test(command) => command.execute(matches.subcommand_matches("test").unwrap_or(matches)).await?,
            Self::Lint(command) => command.execute().await?,
            Self::Verify(command) => command.execute().await?,
            Self::Observe(command) => command.execute().await?,
            Self::Usage(command) => command.execute().await?,
            Self::Promote(command) => command.execute().await?,
            Self::Convert(command) => command.execute().await?,
            Self::Wait(command) => command.execute().await?,
            Self::Matrix(command) => command.execute().await.map(|()| true)?,
            Self::Logs(command) => command.execute().await?,
            Self::Version(command) => command.execute().await.map(|()| true)?,
            Self::ChartHook(command) => command.execute().await.map(|()| true)?,
            Self::Render(command) => command.execute().map(|()| true)?,
            Self::Cleanup(command) => chart_hook::unless_terminated(command.execute()).await?.map(|()| true)?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "ovn-netpol", &mut script);
                output::print(|out| out.write_all(&script)).map(|()| true)?
            }
        };
        Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::from(NO) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_passes_the_checks_that_clap_makes_only_under_debug_assertions() {
        Command::command().debug_assert();
    }

    #[test]
    fn every_flag_is_in_the_manual() {
        let pages = ["agent", "commands", "extended-policies", "rollout", "connectivity-tests", "lint", "reports"];
        let manual = pages.map(|page| std::fs::read_to_string(format!("docs/{page}.md")).unwrap()).concat();
        for command in Command::command().get_subcommands() {
            for flag in command.get_arguments().filter_map(|argument| argument.get_long()) {
                assert!(manual.contains(&format!("--{flag}`")) || manual.contains(&format!("--{flag} ")), "--{flag}");
            }
        }
    }
}
