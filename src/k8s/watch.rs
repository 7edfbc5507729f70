//! Follows one kind for ever: list, watch, and after any trouble list again.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::bail;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, sleep_until};

use super::list::{List, MAX_OBJECT};
use super::{RequestError, Source};
use crate::api::Decoded;
use crate::cluster::{Id, Kind, Object};
use crate::frame::Framer;
use crate::model::Change;
use crate::retry::Retry;

/// How often to look for a CRD that is not installed.
const CRD_POLL: Duration = Duration::from_secs(2);
/// The least time between two watches, in case the server ends them at once.
const PACE: Duration = Duration::from_millis(500);

pub enum WatchEvent {
    Listed(Kind, Vec<(Id, Object)>),
    Changed(Vec<Change>),
    /// What was delivered stays in force until the next list.
    Interrupted(Kind),
}

#[derive(Deserialize)]
struct Envelope<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Source {
    pub async fn follow<T: From<WatchEvent>>(self, events: Sender<T>) -> anyhow::Result<Infallible> {
        let mut retry = Retry::default();
        let send = async |event: WatchEvent| {
            events.send(event.into()).await.map_err(|_| anyhow::anyhow!("the controller has stopped"))
        };
        loop {
            let Err(error) = self.list_and_watch(&send, &mut retry).await else { continue };
            // An expired version calls for a new list and is no fault. Nor is the moment
            // in which a CRD has gone but is still advertised, or has come but has no cache yet.
            let code = error.downcast_ref::<RequestError>().map(|error| error.code);
            let in_transit = self.kind == Kind::ClusterNetworkPolicy && matches!(code, Some(404 | 429));
            if code == Some(410) || (in_transit && retry.excuse()) {
                tracing::debug!("{error:#}");
                sleep(PACE).await;
                continue;
            }
            send(WatchEvent::Interrupted(self.kind)).await?;
            retry.wait(&error).await;
        }
    }

    async fn list_and_watch(
        &self,
        send: &impl AsyncFn(WatchEvent) -> anyhow::Result<()>,
        retry: &mut Retry,
    ) -> anyhow::Result<()> {
        let List { objects, version } = self.list().await?;
        let Some(mut version) = version else {
            send(WatchEvent::Listed(self.kind, objects)).await?;
            retry.succeed();
            sleep(CRD_POLL).await;
            return Ok(());
        };
        let mut objects = Some(objects);
        loop {
            let opened = Instant::now();
            let mut body = self
                .open(
                    "watch",
                    &format!("?watch=true&allowWatchBookmarks=true&timeoutSeconds=60&resourceVersion={version}"),
                )
                .await?;
            // A list counts only once its watch is open, so a missing verb cannot pass for ready.
            if let Some(objects) = objects.take() {
                send(WatchEvent::Listed(self.kind, objects)).await?;
            }
            let mut framer = Framer::messages(MAX_OBJECT).at_any_depth();
            while self.fill(&mut framer, &mut body).await? {
                let mut changes = Vec::new();
                while let Some(line) = framer.next()? {
                    changes.extend(self.event(&line, &mut version)?);
                }
                // An open watch proves nothing until it has delivered, or has ended well.
                retry.succeed();
                if !changes.is_empty() {
                    send(WatchEvent::Changed(changes)).await?;
                }
            }
            retry.succeed();
            sleep_until(opened + PACE).await;
        }
    }

    fn event(&self, line: &[u8], version: &mut String) -> anyhow::Result<Option<Change>> {
        let Envelope { r#type, object } = serde_json::from_slice(line)?;
        if matches!(r#type, "ERROR" | "BOOKMARK") {
            let object: serde_json::Value = serde_json::from_str(object.get())?;
            let Some(bookmark) = object["metadata"]["resourceVersion"].as_str().filter(|_| r#type == "BOOKMARK") else {
                let code = object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(0);
                bail!(RequestError::new(
                    "watch",
                    &self.kind.to_string(),
                    code,
                    object["message"].as_str().unwrap_or("no reason given")
                ));
            };
            bookmark.clone_into(version);
            return Ok(None);
        }
        let Decoded { id, version: new, object } = self.decode(object.get().as_bytes())?;
        new.as_str().clone_into(version);
        Ok(Some((id, object.filter(|_| r#type != "DELETED"))))
    }
}
