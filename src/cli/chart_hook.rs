//! `ovn-netpol chart-hook`, for the Helm chart's cleanup of each node.
//!
//! Only a DaemonSet runs on each node, and Helm waits only for a Job. So the DaemonSet's pods
//! clean up and then idle, while a Job waits until all of them are ready. The image has no shell for either.

use std::time::Duration;

use clap::Subcommand;
use tokio::signal::unix::{SignalKind, signal};

use super::options::{ClusterOptions, object_name};
use super::output::{print, warn};
use crate::kubernetes::unready_pods;

const POLL_PERIOD: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum ChartHook {
    /// Do nothing until SIGTERM
    Idle,
    /// Wait until a DaemonSet in this namespace has a ready pod on each of its nodes
    Await {
        #[arg(value_parser = object_name)]
        daemon_set: String,
        #[command(flatten)]
        cluster: Box<ClusterOptions>,
    },
}

impl ChartHook {
    pub async fn execute(self) -> anyhow::Result<()> {
        let Self::Await { daemon_set, cluster } = self else {
            signal(SignalKind::terminate())?.recv().await;
            return Ok(());
        };
        let (client, mut last) = (cluster.client().await?, String::new());
        loop {
            let state = match unready_pods(&client, &daemon_set).await {
                Ok(Some(0)) => return print(|out| writeln!(out, "Every node is done.")),
                Ok(Some(count)) => format!("{count} nodes are not done. The pods of {daemon_set} tell why."),
                Ok(None) => format!("{daemon_set} has not started."),
                Err(error) => format!("{error:#}"),
            };
            if state != last {
                warn(&[&state]);
                last = state;
            }
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }
}
