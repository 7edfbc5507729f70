//! `ovn-netpol chart-hook`, for the Helm chart's cleanup. The image has no shell in which a pod could wait.
//!
//! Only a DaemonSet runs on each node, and Helm waits only for a Job. So with a database on each node,
//! the DaemonSet's pods clean up and then idle, while a Job waits until all of them are ready.

use std::time::Duration;

use clap::Subcommand;
use tokio::signal::unix::{SignalKind, signal};

use super::options::{ClusterOptions, object_name};
use super::output::warn;
use crate::clients::kubernetes::uninstall::{
    describe_cleaners, describe_controller, describe_opening, namespaces_with_extended_policies,
};

const POLL_PERIOD: Duration = Duration::from_secs(2);

#[derive(Subcommand)]
pub enum ChartHook {
    /// Fail if an uninstall would leave namespaces open
    CheckUninstall(ClusterOptions),
    /// Wait until the controller is gone, since it would put the rows back
    AwaitUninstall {
        /// Only the controller's pod on this node counts
        #[arg(long, value_parser = object_name)]
        node: Option<String>,
        #[command(flatten)]
        cluster: ClusterOptions,
    },
    /// Wait until each node's database is clean
    AwaitCleanup(ClusterOptions),
    /// Do nothing until SIGTERM
    Idle,
}

impl ChartHook {
    pub async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::CheckUninstall(cluster) => {
                let namespaces = namespaces_with_extended_policies(&cluster.client().await?).await?;
                if let Some(refusal) =
                    describe_opening(&namespaces, "upgrade the release with --set forceUninstall=true")
                {
                    anyhow::bail!(
                        "nothing was uninstalled: {refusal}. Before any upgrade, Helm now needs `helm rollback RELEASE \
                         REVISION` with the current revision"
                    );
                }
            }
            Self::AwaitUninstall { node, cluster } => {
                let client = cluster.client().await?;
                unless_terminated(wait(async || Ok(describe_controller(&client, node.as_deref()).await?))).await?;
            }
            Self::AwaitCleanup(cluster) => {
                let client = cluster.client().await?;
                unless_terminated(wait(async || Ok(describe_cleaners(&client).await?))).await?;
            }
            Self::Idle => {
                signal(SignalKind::terminate())?.recv().await;
            }
        }
        Ok(())
    }
}

/// The first process of a container ignores SIGTERM unless it has a handler.
pub async fn unless_terminated<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = work => Ok(outcome),
        _ = terminate.recv() => anyhow::bail!("stopped by SIGTERM before the work was done"),
    }
}

/// Asks until nothing remains, and prints each new answer.
async fn wait(remaining: impl AsyncFn() -> anyhow::Result<Option<String>>) {
    let mut last = String::new();
    while let Some(state) = remaining().await.unwrap_or_else(|error| Some(format!("{error:#}"))) {
        if state != last {
            warn([&state]);
            last = state;
        }
        tokio::time::sleep(POLL_PERIOD).await;
    }
}
