//! Follows one kind for ever. A broken watch resumes from the last version that
//! it delivered, and only a version that the server cannot serve leads to a new list.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use model::kinds::{Decoded, STAGED_NETWORK_POLICY};
use model::objects::{Change, Id, Kind, Object};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep};

use super::list::List;
use super::source::MAX_OBJECT;
use super::{RequestError, Source, Versions};
use crate::clients::backoff::Backoff;
use crate::clients::json_stream::Framer;

/// How often to look for a CRD that is not installed.
const CRD_POLL: Duration = Duration::from_secs(2);
/// The server ends each watch after this many seconds, so one that is silent for longer is broken.
const WATCH_SECONDS: u64 = 24;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 4);
/// A watch that ends sooner than this, with no event, has failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

pub enum WatchEvent {
    Listed(Kind, Vec<(Id, Object)>),
    /// The kind's CRD is not installed.
    Absent(Kind),
    Changed(Vec<Change>),
    /// What was delivered stays in force until the watch resumes.
    Interrupted(Kind),
    Resumed(Kind),
    /// We lack the rights to a kind that we can do without.
    Forbidden(Kind),
}

#[derive(Deserialize)]
struct WatchEnvelope<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Debug, thiserror::Error)]
#[error("the API server ends each watch at once")]
struct EndedAtOnce;

struct Watcher<T> {
    source: Source,
    events: Sender<T>,
    delivered: Versions,
    backoff: Backoff,
    /// Where the next watch starts. `None` calls for a list.
    version: Option<String>,
    /// A list counts only once its watch is open, so that a missing verb cannot pass for ready.
    unconfirmed_list: Option<Vec<(Id, Object)>>,
    interrupted: bool,
}

impl Source {
    pub async fn follow<T: From<WatchEvent>>(self, events: Sender<T>) -> anyhow::Result<Infallible> {
        self.follow_and_record(events, Versions::default()).await
    }

    /// The same, and it records how far it has come.
    pub async fn follow_and_record<T: From<WatchEvent>>(
        self,
        events: Sender<T>,
        delivered: Versions,
    ) -> anyhow::Result<Infallible> {
        delivered.set(self.descriptor, None);
        let backoff = Backoff::for_api_server();
        let mut watcher = Watcher {
            source: self,
            events,
            delivered,
            backoff,
            version: None,
            unconfirmed_list: None,
            interrupted: false,
        };
        loop {
            let outcome = match watcher.version.clone() {
                Some(version) => watcher.watch(&version).await,
                None => watcher.list().await,
            };
            if let Err(error) = outcome {
                watcher.recover(error).await?;
            }
        }
    }
}

impl<T: From<WatchEvent>> Watcher<T> {
    async fn send(&self, event: WatchEvent) -> anyhow::Result<()> {
        self.events.send(event.into()).await.ok().context("the controller has stopped")
    }

    async fn list(&mut self) -> anyhow::Result<()> {
        self.unconfirmed_list = None;
        let List { objects, version, .. } = self.source.list().await?;
        if version.is_some() {
            (self.version, self.unconfirmed_list) = (version, Some(objects));
            return Ok(());
        }
        self.send(WatchEvent::Absent(self.source.descriptor.kind)).await?;
        self.delivered.set(self.source.descriptor, Some("0"));
        self.backoff.succeed();
        sleep(CRD_POLL).await;
        while self.source.is_undiscovered().await {
            sleep(CRD_POLL).await;
        }
        Ok(())
    }

    /// Runs one watch to its end.
    async fn watch(&mut self, version: &str) -> anyhow::Result<()> {
        let (kind, opened) = (self.source.descriptor.kind, Instant::now());
        let query =
            format!("?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}");
        let mut body = self.source.open("watch", &query, SILENCE).await?;
        match (self.unconfirmed_list.take(), std::mem::take(&mut self.interrupted)) {
            (Some(objects), _) => self.send(WatchEvent::Listed(kind, objects)).await?,
            (None, true) => self.send(WatchEvent::Resumed(kind)).await?,
            (None, false) => {}
        }
        self.delivered.set(self.source.descriptor, Some(version));
        let mut framer = Framer::messages(MAX_OBJECT).at_any_depth();
        while self.source.fill(&mut framer, &mut body, SILENCE).await? {
            let mut changes = Vec::new();
            let outcome = self.read_events(&mut framer, &mut changes);
            // The version has moved past these, so they must be delivered even if the next event is an error.
            if !changes.is_empty() {
                self.send(WatchEvent::Changed(changes)).await?;
            }
            self.delivered.set(self.source.descriptor, self.version.as_deref());
            // To resume after an event that cannot be read would meet that event again.
            if outcome.as_ref().is_err_and(|error| !error.is::<RequestError>()) {
                self.version = None;
            }
            outcome?;
        }
        ensure!(opened.elapsed() >= SHORTEST_WATCH || self.version.as_deref() != Some(version), EndedAtOnce);
        self.backoff.succeed();
        Ok(())
    }

    fn read_events(&mut self, framer: &mut Framer, changes: &mut Vec<Change>) -> anyhow::Result<()> {
        while let Some(line) = framer.next()? {
            changes.extend(self.read_event(&line)?);
            self.backoff.succeed();
        }
        Ok(())
    }

    fn read_event(&mut self, line: &[u8]) -> anyhow::Result<Option<Change>> {
        let WatchEnvelope { r#type, object } = serde_json::from_slice(line)?;
        match r#type {
            "ERROR" => {
                let status = serde_json::from_str(object.get())?;
                Err(RequestError::from_status("watch", self.source.plural(), &status).into())
            }
            "BOOKMARK" => {
                let object: serde_json::Value = serde_json::from_str(object.get())?;
                let version = object["metadata"]["resourceVersion"].as_str().context("a bookmark has no version")?;
                self.version = Some(version.to_owned());
                Ok(None)
            }
            _ => {
                let Decoded { id, version, object } = self.source.decode(object.get().as_bytes())?;
                self.version = Some(version.into());
                Ok(Some((id, object.filter(|_| r#type != "DELETED"))))
            }
        }
    }

    async fn recover(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        let refusal = error.downcast_ref::<RequestError>();
        let code = refusal.map(|refusal| refusal.code);
        // A version is too old after a compaction, and too new after etcd is restored from a backup.
        let expired =
            code == Some(410) || refusal.is_some_and(|refusal| refusal.message.contains("Too large resource version"));
        let is_crd = self.source.is_optional();
        if expired || (is_crd && matches!(code, Some(403 | 404))) {
            self.version = None;
        }
        // For a moment, a CRD that has gone is still advertised, and one that has come has no cache yet.
        let is_normal = expired || error.is::<EndedAtOnce>() || (is_crd && matches!(code, Some(404 | 429)));
        if is_normal && self.backoff.tolerate() {
            tracing::debug!("{error:#}");
        } else {
            self.interrupted = true;
            self.send(WatchEvent::Interrupted(self.source.descriptor.kind)).await?;
            match self.source.missing_rights(&error) {
                Some(advice) => {
                    let kind = self.source.descriptor.kind;
                    self.send(WatchEvent::Forbidden(kind)).await?;
                    self.backoff.warn_once(&anyhow!("{advice}{}", effect_of_missing(kind)));
                }
                None => self.backoff.warn_once(&error),
            }
        }
        self.backoff.back_off(refusal.map_or(Duration::ZERO, |refusal| refusal.retry_after)).await;
        Ok(())
    }
}

/// What follows the advice on missing rights.
fn effect_of_missing(kind: Kind) -> &'static str {
    match kind {
        Kind::NetworkAttachmentDefinition => {
            ". Until then, no user-defined network is governed. If one has rows already, nothing is written, so that they stay"
        }
        Kind::ServiceCidr | Kind::Subnet => ". Until then, a domain name may lead to a free address of those ranges",
        Kind::KubeOvnResolver | Kind::OpenShiftResolver => ". Until then, wildcard names match nothing",
        Kind::Vip => ". Until then, strict admission holds the ports of virtual IPs",
        _ if kind == STAGED_NETWORK_POLICY.kind => ". Until then, no staged policy logs anything",
        _ => {
            ", or leave the kind out of --enforce. Until then, any rows of that kind stay as they are, \
             and no new policy or pod gets any"
        }
    }
}
