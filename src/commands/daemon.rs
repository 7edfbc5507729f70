//! The flags and the exit status of the two commands that run until they are stopped.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::clients::northbound::Database;
use crate::clients::ovsdb::Remotes;
use crate::clients::southbound::Southbound;

#[derive(Args)]
pub struct SouthboundOption {
    /// The southbound database, which is only read [default: as --nb-db, but on the next port or at ovnsb_db.sock]
    #[arg(long, value_name = "REMOTES", help_heading = "Northbound database")]
    sb_db: Option<Remotes>,
}

impl SouthboundOption {
    pub fn beside(self, northbound: &Database) -> Southbound {
        let remotes = self.sb_db.unwrap_or_else(|| northbound.remotes.southbound());
        Southbound { remotes, tls: northbound.tls.clone(), probe_after: northbound.probe_after }
    }
}

#[derive(Args)]
pub struct LogOptions {
    /// The least severe log lines to print: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// The form of log lines
    #[arg(long, short_alias = 'o', value_enum, default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone)]
pub struct Listen(pub Vec<SocketAddr>);

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    /// Libraries stay silent below trace: each error of theirs is reported by the code that got it.
    pub fn start(&self) {
        let filter = Targets::new()
            .with_target(env!("CARGO_CRATE_NAME"), self.log_level)
            .with_default((self.log_level == Level::TRACE).then_some(Level::DEBUG));
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
    }
}

/// `:PORT` is every address of both families, or of IPv4 on a host without IPv6.
pub fn listen_address(text: &str) -> Result<Listen, &'static str> {
    let choices = if text.starts_with(':') {
        vec![format!("[::]{text}"), format!("0.0.0.0{text}")]
    } else {
        vec![text.replace("localhost:", "127.0.0.1:")]
    };
    choices
        .iter()
        .map(|choice| choice.parse())
        .collect::<Result<_, _>>()
        .map(Listen)
        .map_err(|_| "expected IP:PORT, such as 127.0.0.1:9430, [::]:9430 or :9430")
}

/// An error after the start goes to the log.
pub fn exit_status(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    tracing::error!("{error:#}");
    ExitCode::FAILURE
}
