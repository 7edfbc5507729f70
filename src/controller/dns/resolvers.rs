//! Watches the DNSNameResolver objects, and creates and deletes ours.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use engine::dns::ResolverEdit;
use tokio::sync::mpsc::{self, Sender};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::DnsEvent;
use crate::clients::backoff::Backoff;
use crate::clients::kubernetes::Source;
use crate::controller::input::{INPUT_BACKLOG, Input};

/// Between two rounds of edits, so that a fight with another controller stays slow.
const PAUSE: Duration = Duration::from_secs(1);
/// An edit that is still wanted after this long is made again.
const REPEAT_AFTER: Duration = Duration::from_secs(10);

/// `edits` is `None` until a policy has a domain name. A cluster with none pays for no watch.
pub async fn run(
    sources: [Source; 2],
    mut edits: watch::Receiver<Option<BTreeSet<ResolverEdit>>>,
    inputs: Sender<Input>,
) -> anyhow::Result<Infallible> {
    edits.wait_for(Option::is_some).await?;
    let send = async |event| inputs.send(Input::Dns(event)).await.ok().context("the controller has stopped");
    let (events, mut inbox) = mpsc::channel(INPUT_BACKLOG);
    let relay = async {
        loop {
            send(DnsEvent::Watch(inbox.recv().await.context("the watches have ended")?)).await?;
        }
    };
    let [first, second] = sources.clone().map(|source| source.follow(events.clone()));
    tokio::select! {
        ended = first => ended,
        ended = second => ended,
        ended = relay => ended,
        ended = write(&sources, edits, send) => ended,
    }
}

async fn write(
    sources: &[Source],
    mut edits: watch::Receiver<Option<BTreeSet<ResolverEdit>>>,
    send: impl AsyncFn(DnsEvent) -> anyhow::Result<()>,
) -> anyhow::Result<Infallible> {
    let mut backoff = Backoff::for_api_server();
    let source_of =
        |kind| sources.iter().find(|source| source.descriptor.kind == kind).context("no such kind is watched");
    loop {
        let round = edits.borrow_and_update().clone().unwrap_or_default();
        for edit in &round {
            // Another node's controller may have made it meanwhile.
            if !edits.borrow().as_ref().is_some_and(|wanted| wanted.contains(edit)) {
                continue;
            }
            let outcome = match edit {
                ResolverEdit::Create(kind, name) => source_of(*kind)?.create_resolver(name).await,
                ResolverEdit::Delete(id) => source_of(id.kind)?.delete_resolver(&id.name).await,
            };
            let Err(error) = outcome else { continue };
            if let ResolverEdit::Create(_, name) = edit {
                send(DnsEvent::Refused(name.clone(), format!("we {:.300}", error.message).into())).await?;
            }
            // The CRDs take fewer names than the policies do. An exact name works without an object.
            if error.code != 422 {
                backoff.warn_once(&error.into());
            }
        }
        if round.is_empty() {
            backoff.succeed();
        } else {
            sleep(PAUSE).await;
        }
        timeout(REPEAT_AFTER, edits.changed()).await.unwrap_or(Ok(()))?;
    }
}
