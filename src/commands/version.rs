//! `ovn-netpol version`

use clap::Args;
use serde::Serialize;

use super::options::ClusterOptions;
use super::output::{Output, plain, warn};
use super::progress::Progress;
use crate::clients::kubernetes::{FlagGroup, Published};

#[derive(Args)]
pub struct Version {
    /// Only this program's version; ask no cluster
    #[arg(long)]
    client: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Serialize)]
struct VersionReport {
    client: &'static str,
    /// The one that last took over the database, if that is known.
    controller: Option<Published>,
}

impl Version {
    pub async fn execute(self) -> anyhow::Result<()> {
        let controller = if self.client { None } else { self.controller().await };
        let answer = VersionReport { client: env!("CARGO_PKG_VERSION"), controller };
        self.output.show(&answer, |out| {
            writeln!(out, "Client:     {}", answer.client)?;
            let Some(Published { version, flags }) = &answer.controller else { return Ok(()) };
            writeln!(out, "Controller: {}", plain(version))?;
            writeln!(
                out,
                "Its flags:  {}",
                if flags.is_empty() { "the defaults".to_owned() } else { plain(&flags.join(" ")) }
            )
        })
    }

    async fn controller(&self) -> Option<Published> {
        let read = async {
            let client = self.cluster.client().await?;
            let published =
                Progress::start().wait_for("the API server", Published::read(&client, FlagGroup::Rows)).await?;
            published.ok_or_else(|| anyhow::anyhow!("none has published it in this cluster"))
        };
        read.await.inspect_err(|error| warn([format!("The controller's version is not known: {error:#}")])).ok()
    }
}
