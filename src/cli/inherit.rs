//! Passes the controller's flags on to the commands, so that nobody has to repeat them.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, FromArgMatches};

use super::options::{ClusterOptions, DatabaseOptions, RowOptions};
use super::output::{plain, warn};
use super::progress::Progress;
use crate::kubernetes::{Published, Topic};

/// The commands that cannot do without the database. The others must not wait for one that is out of reach.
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
        return Some(format!("--{long}"));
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

/// The controller's flags that a command was not given itself. There are none unless it asks a live cluster.
pub async fn missing_flags(command: &str, matches: &ArgMatches) -> Vec<OsString> {
    let is_given =
        |id| matches.try_contains_id(id).is_ok() && matches.value_source(id) == Some(ValueSource::CommandLine);
    let is_live =
        matches.try_contains_id("no_inherit").is_ok() && !is_given(if command == "plan" { "base" } else { "files" });
    if !is_live || is_given("no_inherit") {
        return Vec::new();
    }
    // The command itself reports a cluster that cannot be reached.
    let Ok(cluster) = ClusterOptions::from_arg_matches(matches) else { return Vec::new() };
    let Ok(client) = cluster.client().await else { return Vec::new() };
    let read = async |topic| {
        Progress::start().wait_for("the controller's flags", Published::read(&client, topic)).await.ok().flatten()
    };
    let mut missing =
        Vec::from_iter(read(Topic::Rows).await.into_iter().flat_map(|it| merge(Topic::Rows, it, matches)));
    let own_database =
        flags_of(Topic::Database).iter().find(|flag| flag.get_id() == "nb_db").and_then(|flag| as_given(flag, matches));
    if own_database.is_some() || NEED_DATABASE.contains(&command) {
        // The controller's certificates are for its database, and for no other.
        let published = read(Topic::Database).await.filter(|it| own_database.iter().all(|own| it.flags.contains(own)));
        missing.extend(published.into_iter().flat_map(|it| merge(Topic::Database, it, matches)));
    }
    if !missing.is_empty() && std::io::stderr().is_terminal() {
        let _ = writeln!(std::io::stderr(), "Using the controller's {}", plain(&missing.join(" ")));
    }
    missing.into_iter().map(OsString::from).collect()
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
