//! Passes the controller's flags on to the commands, so that nobody has to repeat them.

use std::io::{IsTerminal, Write};

use anyhow::{Context, anyhow};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, FromArgMatches};

use super::options::{ClusterOptions, DatabaseOptions, RowOptions};
use super::output::{plain, warn};
use super::progress::Progress;
use crate::kubernetes::{Published, RequestError, Topic, is_forbidden};

/// The commands that judge the controller's own rows, and so need its database.
/// The others judge connections, and must not wait for a database that is out of reach.
const NEED_DATABASE: [&str; 2] = ["check", "verify"];

fn flags_of(topic: Topic) -> Vec<Arg> {
    let command = clap::Command::new("");
    let command = match topic {
        Topic::Rows => RowOptions::augment_args(command),
        Topic::Database => DatabaseOptions::augment_args(command),
    };
    command.get_arguments().cloned().collect()
}

/// The flag as it was given, or `None` if it has its default.
fn as_given(flag: &Arg, matches: &ArgMatches) -> Option<String> {
    let (id, long) = (flag.get_id().as_str(), flag.get_long()?);
    matches.value_source(id).filter(|source| *source != ValueSource::DefaultValue)?;
    if !flag.get_action().takes_values() {
        return Some(if matches.get_flag(id) { format!("--{long}") } else { format!("--{long}=false") });
    }
    let values: Vec<_> = matches.get_raw(id)?.map(|value| value.to_string_lossy()).collect();
    Some(format!("--{long}={}", values.join(",")))
}

/// What `run` publishes.
pub fn to_publish(matches: &ArgMatches) -> [(Topic, Published); 2] {
    [Topic::Rows, Topic::Database].map(|topic| {
        let flags = flags_of(topic).iter().filter_map(|flag| as_given(flag, matches)).collect();
        (topic, Published { version: env!("CARGO_PKG_VERSION").to_owned(), flags })
    })
}

/// The controller's flags that a command was not given itself.
#[derive(Default)]
pub struct Inherited {
    rows: Vec<String>,
    database: Vec<String>,
}

impl Inherited {
    /// There are none unless the command asks a live cluster.
    pub async fn read(command: &str, matches: &ArgMatches) -> anyhow::Result<Self> {
        let is_given =
            |id| matches.try_contains_id(id).is_ok() && matches.value_source(id) == Some(ValueSource::CommandLine);
        let is_live = matches.try_contains_id("no_inherit").is_ok()
            && !is_given(if command == "plan" { "base" } else { "files" });
        if !is_live || is_given("no_inherit") {
            return Ok(Self::default());
        }
        // The command itself reports a kubeconfig that cannot be used.
        let Ok(client) = ClusterOptions::from_arg_matches(matches)?.client().await else { return Ok(Self::default()) };
        let missing = |topic, published: Option<_>| published.map(|it| merge(topic, it, matches)).unwrap_or_default();
        let needs_database = NEED_DATABASE.contains(&command);

        let mut rows = missing(Topic::Rows, published(&client, Topic::Rows).await?);
        // The CNI enforces the kinds that the controller leaves to it, so they bear on every verdict.
        for flag in rows.iter_mut().filter(|flag| !needs_database && flag.starts_with("--enforce=")) {
            *flag = flag.replacen("--enforce", "--controller-enforces", 1);
        }

        let nb_db = flags_of(Topic::Database).into_iter().find(|flag| flag.get_id() == "nb_db");
        let own_database = nb_db.and_then(|flag| as_given(&flag, matches));
        let mut database = Vec::new();
        if own_database.is_some() || needs_database {
            // The controller's certificates are for its database, and for no other.
            let is_same = |published: &Published| own_database.iter().all(|own| published.flags.contains(own));
            database = missing(Topic::Database, published(&client, Topic::Database).await?.filter(is_same));
        }
        Ok(Self { rows, database })
    }

    pub fn flags(&self) -> Vec<String> {
        [&self.rows[..], &self.database].concat()
    }

    pub fn announce(&self) {
        let flags: Vec<_> =
            self.flags().into_iter().filter(|flag| !flag.starts_with("--controller-enforces")).collect();
        if !flags.is_empty() && std::io::stderr().is_terminal() {
            let _ = writeln!(std::io::stderr(), "Using the controller's {}", plain(&flags.join(" ")));
        }
    }

    /// The controller's addresses and paths are those of its pod, and may mean nothing here.
    pub fn add_advice(&self, error: anyhow::Error) -> anyhow::Error {
        if self.database.is_empty() || error.is::<RequestError>() {
            return error;
        }
        anyhow!(
            "{error:#}\nThis command took {} from the controller. If that works only in the controller's pod, \
             give your own flags, or run the command there with `kubectl exec`.",
            plain(&self.database.join(" "))
        )
    }
}

/// `None` if there is none, or if it is not for this user. To go on after any other failure could give a wrong answer.
async fn published(client: &kube::Client, topic: Topic) -> anyhow::Result<Option<Published>> {
    match Progress::start().wait_for("the controller's flags", Published::read(client, topic)).await {
        Err(error) if is_forbidden(&error) => Ok(None),
        // No flag would help where the server is out of reach or refuses the credentials.
        Err(error) if error.downcast_ref::<RequestError>().is_some_and(|it| matches!(it.code, 0 | 401)) => Err(error),
        outcome => outcome.context("cannot read the controller's flags (to give your own, add --no-inherit)"),
    }
}

fn merge(topic: Topic, Published { version, flags }: Published, matches: &ArgMatches) -> Vec<String> {
    let (known, mut missing) = (flags_of(topic), Vec::new());
    for text in flags {
        let long = text.split('=').next().and_then(|name| name.strip_prefix("--"));
        match known.iter().find(|flag| flag.get_long() == long) {
            Some(flag) if as_given(flag, matches).is_none() => missing.push(text),
            Some(_) => {}
            None => {
                warn(&[format!("The controller, of version {version}, has {text}, which this version does not know.")])
            }
        }
    }
    missing
}
