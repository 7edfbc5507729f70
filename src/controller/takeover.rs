//! What a controller tells the cluster once the database first has its rows.

use std::convert::Infallible;
use std::time::Duration;

use kube::Client;
use model::objects::Name;
use tokio::sync::oneshot;

use crate::clients::backoff::Backoff;
use crate::clients::kubernetes::{FlagGroup, Published, Source, is_forbidden, withdraw_statuses};

/// Publishes its flags. The rows of the kinds that are `left_out` are gone, so their statuses must not say `Enforced`.
pub async fn announce(
    synced: oneshot::Receiver<()>,
    client: Client,
    published: [(FlagGroup, Published); 2],
    left_out: Vec<Source>,
    node: Option<Name>,
) -> anyhow::Result<Infallible> {
    if synced.await.is_ok() {
        let withdraw = async {
            for source in &left_out {
                // A controller that may not read a kind has written no condition there.
                let outcome = withdraw_statuses(source, |condition| condition.node() == node.as_deref(), false).await;
                if let Some(error) = outcome.err().filter(|error| !is_forbidden(error)) {
                    tracing::warn!("{error:#}; a policy that is not enforced may still say that it is");
                }
            }
        };
        futures::join!(publish(&client, &published), withdraw);
    }
    std::future::pending().await
}

async fn publish(client: &Client, published: &[(FlagGroup, Published)]) {
    let mut backoff = Backoff::for_api_server();
    for (topic, flags) in published {
        while let Err(error) = flags.write(client, *topic).await {
            let pause = if error.code == 403 { Duration::from_secs(60) } else { error.retry_after };
            backoff.warn_once(&anyhow::Error::new(error).context("the commands cannot find this controller's flags"));
            backoff.back_off(pause).await;
        }
    }
}
