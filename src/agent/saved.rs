//! The file in which the agent keeps its flows and counts for its next start.

use std::fs::{self, File, OpenOptions};
use std::io::{BufReader, BufWriter, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use analysis::agent::{SavedCounters, SavedHistory};
use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clients::log_file::Position;

#[derive(Default, Serialize, Deserialize)]
pub struct SavedState {
    pub history: SavedHistory,
    pub counters: SavedCounters,
    pub log: LogProgress,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogProgress {
    /// When the log was first opened.
    pub since: Option<Timestamp>,
    /// Whether flows are known to have been logged before that.
    pub began_late: bool,
    /// The history has every line before this.
    pub position: Option<Position>,
    /// When a part of the log was last found to be gone.
    pub last_gap: Option<Timestamp>,
}

impl SavedState {
    /// A file that cannot be read is set aside. The answers then tell that they begin now.
    pub fn load(path: &Path) -> Self {
        let outcome = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Self::default(),
            file => file.and_then(|file| Ok(serde_json::from_reader(BufReader::new(file))?)),
        };
        outcome.unwrap_or_else(|error| {
            let aside = path.with_added_extension("unreadable");
            tracing::warn!(
                "cannot read {} ({error}); starting afresh, and keeping it as {}",
                path.display(),
                aside.display()
            );
            if path.is_file() {
                let _ = fs::rename(path, aside);
            }
            Self { log: LogProgress { began_late: true, ..LogProgress::default() }, ..Self::default() }
        })
    }

    /// The file has every tenant's flows, so only its owner may read it.
    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let write = || {
            let new = path.with_added_extension("new");
            let mut file =
                BufWriter::new(OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&new)?);
            serde_json::to_writer(&mut file, self)?;
            file.into_inner()?.sync_all()?;
            anyhow::Ok(fs::rename(new, path)?)
        };
        write().with_context(|| format!("cannot save the flows and counts in {}", path.display()))
    }
}
