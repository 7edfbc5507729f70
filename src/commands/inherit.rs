//! Passes the controller's flags on to the commands, so that nobody has to repeat them.
//!
//! A setting comes from the command line, or else from the controller, or else it has its default.

use std::io::{IsTerminal, Write};

use anyhow::{Context, anyhow};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args};

use super::live::LiveOptions;
use super::options::DatabaseOptions;
use super::output::{plain, warn};
use super::progress::Progress;
use super::row_options::RowOptions;
use crate::clients::kubernetes::{FlagGroup, Published, RequestError, is_forbidden};

/// Moves each field that `$own` lacks over from `$other`, and gives the names of those fields' flags.
/// The compiler insists that every field is listed.
macro_rules! fill_in {
    ($own:ident from $other:ident: $($field:ident),*) => {{
        let Self { $($field),* } = $other;
        let mut names = Vec::new();
        $(if $own.$field.is_none() && $field.is_some() {
            $own.$field = $field;
            names.push(stringify!($field).replace('_', "-"));
        })*
        names
    }};
}

/// What a command asks about, which decides what it inherits.
#[derive(Clone, Copy, PartialEq)]
pub enum Judging {
    /// The controller's own rows. The command needs its database and its `--enforce`.
    Rows,
    /// Connections. The kinds that the controller leaves to the CNI bear on those too, and the
    /// command must not wait for a database that it was not asked to read.
    Connections,
}

/// What `run` publishes: its flags as they were given.
pub fn to_publish(matches: &ArgMatches) -> [(FlagGroup, Published); 2] {
    let as_given = |flag: &Arg| {
        let (id, long) = (flag.get_id().as_str(), flag.get_long()?);
        matches.value_source(id).filter(|source| *source != ValueSource::DefaultValue)?;
        let values: Vec<_> = matches.get_raw(id)?.map(|value| value.to_string_lossy()).collect();
        let needs_no_value = flag.is_require_equals_set() && values == ["true"];
        Some(if needs_no_value { format!("--{long}") } else { format!("--{long}={}", values.join(",")) })
    };
    [(FlagGroup::Rows, parser::<RowOptions>()), (FlagGroup::Database, parser::<DatabaseOptions>())].map(
        |(topic, parser)| {
            let flags = parser.get_arguments().filter_map(as_given).collect();
            (topic, Published { version: env!("CARGO_PKG_VERSION").to_owned(), flags })
        },
    )
}

/// The controller's flags that a command has taken.
#[derive(Default)]
pub struct Inherited {
    rows: Vec<String>,
    database: Vec<String>,
}

impl Inherited {
    /// Completes the options of a command that asks a live cluster.
    pub async fn complete(options: &mut LiveOptions, judging: Judging) -> anyhow::Result<Self> {
        let mut inherited = Self::default();
        if options.no_inherit {
            return Ok(inherited);
        }
        // The command itself reports a kubeconfig that cannot be used.
        let Ok(client) = options.client().await else { return Ok(inherited) };
        if let Some(published) = read(&client, FlagGroup::Rows).await? {
            let mut controller: RowOptions = parse(&published)?;
            if judging == Judging::Connections
                && let Some(enforced) = controller.enforce.take()
                && options.rows.enforce.is_none()
            {
                options.controller_enforces.get_or_insert(enforced);
            }
            inherited.rows = flags_named(published, &options.rows.inherit(controller));
        }
        if (judging == Judging::Rows || options.database.is_given())
            && let Some(published) = read(&client, FlagGroup::Database).await?
        {
            let controller = parse(&published)?;
            inherited.database = flags_named(published, &options.database.inherit(controller));
        }
        Ok(inherited)
    }

    pub fn announce(&self) {
        let flags = [&self.rows[..], &self.database].concat();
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
async fn read(client: &kube::Client, topic: FlagGroup) -> anyhow::Result<Option<Published>> {
    match Progress::start().wait_for("the controller's flags", Published::read(client, topic)).await {
        Err(error) if is_forbidden(&error) => Ok(None),
        // No flag would help where the server is out of reach or refuses the credentials.
        Err(error) if error.downcast_ref::<RequestError>().is_some_and(|it| matches!(it.code, 0 | 401)) => Err(error),
        outcome => outcome.context("cannot read the controller's flags (to give your own, add --no-inherit)"),
    }
}

fn parser<T: Args>() -> clap::Command {
    T::augment_args(clap::Command::new("controller").no_binary_name(true))
}

/// A later version may have flags that this one does not know. They are left out, with a warning.
fn parse<T: Args>(Published { version, flags }: &Published) -> anyhow::Result<T> {
    let parser = parser::<T>();
    let (known, unknown): (Vec<_>, Vec<_>) =
        flags.iter().partition(|text| parser.get_arguments().any(|flag| flag.get_long() == Some(name_of(text))));
    for text in unknown {
        warn([format!("The controller, of version {version}, has {text}, which this version does not know.")]);
    }
    parser.try_get_matches_from(known).and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        anyhow!("cannot use the controller's flags: {}; give your own, with --no-inherit", plain(cause))
    })
}

fn flags_named(published: Published, names: &[String]) -> Vec<String> {
    published.flags.into_iter().filter(|flag| names.iter().any(|name| name == name_of(flag))).collect()
}

/// The name in `--name` or `--name=value`.
fn name_of(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name).trim_start_matches("--")
}
