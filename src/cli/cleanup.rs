//! `ovn-netpol cleanup`

use anyhow::anyhow;
use clap::Args;
use serde::Serialize;

use super::live::DATABASE;
use super::options::DatabaseOptions;
use super::output::{Output, plain, warn};
use super::progress::Progress;
use crate::cni::CniName;
use crate::nb_client::{Database, Event, History};
use crate::northbound::Transaction;
use crate::objects::Name;

#[derive(Args)]
#[command(after_help = "Stop the controller first, or it will put the rows back. Afterwards no policy is enforced.

Examples:
  ovn-netpol cleanup --dry-run
  ovn-netpol cleanup --nb-db tcp:10.0.0.1:6641")]
pub struct Cleanup {
    /// List the rows and leave them
    #[arg(long)]
    dry_run: bool,
    /// Has no effect, since the rows of either profile are removed; accepted so that you can pass the flags of `run`
    #[arg(long, value_enum, default_value_t)]
    cni: CniName,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    dry_run: bool,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    table: &'static str,
    name: &'a Name,
}

impl Cleanup {
    /// One transaction, so that no pod is ever left with a deny and without its allows.
    pub async fn execute(self) -> anyhow::Result<()> {
        let database = Database { switches: false, writes: !self.dry_run, ..self.database.database(self.cni.bare())? };
        let (mut session, replica) =
            Progress::start().wait_for(DATABASE, database.open(&mut History::default())).await?;
        let Transaction { operations, rows } = Transaction::cleanup(&replica);
        if !self.dry_run && !rows.is_empty() {
            session.transact(1, &operations)?;
            loop {
                if let Event::Reply(_, outcome) = session.recv().await? {
                    break outcome.map_err(|failure| anyhow!("nothing was removed: {}", failure.reason))?;
                }
            }
        }
        let kept = replica.rows().count() - rows.len();
        warn(&Vec::from_iter((kept > 0).then(|| {
            format!("{kept} of our rows stay, since ACLs on another owner's port group or switch name them")
        })));
        let answer = Answer {
            dry_run: self.dry_run,
            rows: rows.iter().map(|id| Row { table: id.table.as_str(), name: &id.name }).collect(),
        };
        self.output.show(&answer, |out| {
            rows.iter().try_for_each(|id| writeln!(out, "{}", plain(&id.to_string())))?;
            writeln!(
                out,
                "{} {} rows, with their ACLs.",
                if self.dry_run { "Would remove" } else { "Removed" },
                rows.len()
            )
        })
    }
}
