//! Keeps a session with the northbound database open, for ever.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use engine::ovsdb::Operation;
use tokio::sync::mpsc::{self, Sender, UnboundedReceiver};

use super::input::Input;
use crate::clients::backoff::Backoff;
use crate::clients::northbound::{Database, History, Session};

pub async fn run(database: Database, needs_tiers: bool, inputs: Sender<Input>) -> anyhow::Result<Infallible> {
    let (mut backoff, mut history) = (Backoff::for_database(), History::default());
    let send = async |input| inputs.send(input).await.ok().context("the controller has stopped");
    loop {
        let (mut session, replica) = match database.open(&mut history).await {
            Ok(opened) => opened,
            Err(error) => {
                backoff.warn_once(&error);
                backoff.back_off(Duration::ZERO).await;
                continue;
            }
        };
        ensure!(
            replica.facts().tiers || !needs_tiers,
            "--strict-admission needs ACL tiers, which this OVN lacks; upgrade to OVN 23.06 or later, or drop the flag"
        );
        backoff.succeed();
        tracing::info!(remote = %session.remote, tiers = replica.facts().tiers, "connected to the northbound database");
        let (outbox, transactions) = mpsc::unbounded_channel();
        send(Input::Connected(Box::new(replica), outbox)).await?;
        let Err(error) = relay(&mut session, transactions, &send).await;
        send(Input::Disconnected).await?;
        let error = error.context(format!("lost the northbound database at {}", session.remote));
        session.close(&mut history);
        backoff.warn_once(&error);
        backoff.back_off(Duration::ZERO).await;
    }
}

async fn relay(
    session: &mut Session,
    mut transactions: UnboundedReceiver<(u64, Vec<Operation>)>,
    send: &impl AsyncFn(Input) -> anyhow::Result<()>,
) -> anyhow::Result<Infallible> {
    session.request_presence_lock().await?;
    loop {
        tokio::select! {
            biased;
            transaction = transactions.recv() => {
                let (id, operations) = transaction.context("the replica must be loaded again")?;
                session.transact(id, &operations)?;
            }
            event = session.recv() => send(Input::Database(event?)).await?,
        }
    }
}
