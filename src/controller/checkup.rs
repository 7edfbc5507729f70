//! Gathers the evidence for `check` again and again, so that the driver can report the findings.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use engine::index::Settings;
use kube::Client;
use tokio::sync::mpsc::Sender;
use tokio::sync::oneshot;

use super::input::Input;
use crate::clients::evidence::gather;
use crate::clients::kubernetes::{Asked, missing_rights};
use crate::clients::northbound::Database;

const PERIOD: Duration = Duration::from_secs(600);
const RETRY_PERIOD: Duration = Duration::from_secs(30);

pub async fn run(
    client: Client,
    database: Database,
    settings: Settings,
    inputs: Sender<Input>,
) -> anyhow::Result<Infallible> {
    let send = async |input| inputs.send(input).await.ok().context("the controller has stopped");
    // With a controller on each of thousands of nodes, these questions add up. A right that is lost later shows at its first use.
    let mut has_every_right = false;
    loop {
        let (reply, queries) = oneshot::channel();
        send(Input::WantsQueries(reply)).await?;
        let queries = queries.await?;
        let evidence = async {
            let mut evidence = gather(&client, &database, &settings, &queries).await?;
            if !has_every_right {
                evidence.missing_rights = missing_rights(&client, &settings, Asked::Ourselves).await?;
                has_every_right = evidence.missing_rights.is_none();
            }
            anyhow::Ok(evidence)
        };
        let pause = match evidence.await {
            Ok(evidence) => send(Input::Evidence(Box::new(evidence))).await.map(|()| PERIOD)?,
            Err(error) => {
                // The watches and the database's session warn of a server that is down.
                tracing::debug!("cannot check the cluster: {error:#}");
                RETRY_PERIOD
            }
        };
        tokio::time::sleep(pause).await;
    }
}
