//! Writes our conditions into the status of policies.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use model::kinds::describe;
use model::objects::{Condition, Id, Status};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::conditions::{StatusUpdate, StatusUrgency};
use super::{NAME, RequestError, Source, request};
use crate::clients::backoff::Backoff;

/// The least time between two writes that only tidy a policy's status.
const TIDYING_PAUSE: Duration = Duration::from_secs(600);
/// How often to start again, if policies change while their conditions are being removed.
const WITHDRAWAL_ROUNDS: usize = 5;

/// What is known of a policy whose status is out of date.
struct Outdated {
    since: Instant,
    /// The update that was last sent, and if it was refused, when to send it again.
    sent: Option<(StatusUpdate, Option<Instant>)>,
    backoff: Backoff,
}

impl Outdated {
    /// When to send this update. `None` if it has been written, and has only to come back through the watch.
    fn due(&self, update: &StatusUpdate, last_tidied: Option<&Instant>) -> Option<Instant> {
        match (&self.sent, update.urgency) {
            (Some((sent, retry_at)), _) if sent == update => *retry_at,
            (_, StatusUrgency::After(delay)) => Some(self.since + delay),
            (_, StatusUrgency::Tidying) => Some(last_tidied.map_or(self.since, |at| *at + TIDYING_PAUSE)),
        }
    }

    /// Returns when to try again.
    fn note_refusal(&mut self, error: RequestError) -> Instant {
        let at_least = error.retry_after;
        // A patch that names an index can be refused as invalid when the list has just changed.
        if error.code != 422 || !self.backoff.tolerate() {
            self.backoff.warn_once(&error.into());
        }
        Instant::now() + self.backoff.next_delay(at_least)
    }
}

/// `wanted` holds every status that is out of date, as far as the watch has shown.
/// A write that is refused waits on its own, and delays no other policy's.
pub async fn publish_statuses(
    client: kube::Client,
    mut wanted: watch::Receiver<Vec<StatusUpdate>>,
) -> anyhow::Result<Infallible> {
    let mut server_backoff = Backoff::for_api_server();
    let mut outdated = BTreeMap::<Id, Outdated>::new();
    let mut tidied = BTreeMap::<Id, Instant>::new();
    loop {
        let (updates, now) = (wanted.borrow_and_update().clone(), Instant::now());
        let policies: BTreeSet<_> = updates.iter().map(|update| &update.policy).collect();
        outdated.retain(|policy, _| policies.contains(policy));
        tidied.retain(|_, at| now - *at < TIDYING_PAUSE);

        let mut wake = now + TIDYING_PAUSE;
        for update in updates {
            let first_seen = || Outdated { since: now, sent: None, backoff: Backoff::for_api_server() };
            let state = outdated.entry(update.policy.clone()).or_insert_with(first_seen);
            let Some(due) = state.due(&update, tidied.get(&update.policy)) else { continue };
            if due > now || !wanted.borrow().contains(&update) {
                wake = wake.min(due);
                continue;
            }
            let retry_at = match write(&client, &update.policy, patch(&update)).await {
                // These are about the server or our account, so every other write would fail too.
                Err(error @ RequestError { code: 0 | 401 | 429, .. }) => {
                    let at_least = error.retry_after;
                    server_backoff.warn_once(&error.into());
                    server_backoff.back_off(at_least).await;
                    wake = now;
                    continue;
                }
                Ok(()) if update.urgency == StatusUrgency::Tidying => {
                    tidied.insert(update.policy.clone(), now);
                    None
                }
                // The policy is gone or has changed, and the watch will show how.
                Ok(()) | Err(RequestError { code: 404 | 409, .. }) => None,
                Err(error) => Some(state.note_refusal(error)),
            };
            server_backoff.succeed();
            wake = wake.min(retry_at.unwrap_or(wake));
            state.sent = Some((update, retry_at));
        }
        timeout_at(wake, wanted.changed()).await.unwrap_or(Ok(()))?;
    }
}

/// Removes those of our conditions that pass a test, from every policy of a kind. Returns the policies that had some.
pub async fn withdraw_statuses(
    source: &Source,
    is_meant: impl Fn(&Condition) -> bool,
    dry_run: bool,
) -> anyhow::Result<BTreeSet<Id>> {
    let mut withdrawn = BTreeSet::new();
    for _ in 0..WITHDRAWAL_ROUNDS {
        let mut has_conflict = false;
        for (id, object) in source.list().await?.objects {
            let Some(status) = object.as_policy().and_then(|policy| policy.status.as_ref()) else { continue };
            let meant = status.ours.iter().rev().filter(|(_, condition)| is_meant(condition));
            let removals: Vec<_> = meant.map(|(index, _)| removal(*index)).collect();
            if removals.is_empty() {
                continue;
            }
            let patch = [require_version(status)].into_iter().chain(removals).collect();
            match if dry_run { Ok(()) } else { write(&source.client, &id, patch).await } {
                Ok(()) => drop(withdrawn.insert(id)),
                Err(RequestError { code: 404 | 409 | 422, .. }) => has_conflict = true,
                Err(error) => return Err(error.into()),
            }
        }
        if !has_conflict {
            return Ok(withdrawn);
        }
    }
    anyhow::bail!("cannot remove our conditions from every {}, since they keep changing", source.descriptor.kind)
}

async fn write(client: &kube::Client, policy: &Id, patch: Vec<Value>) -> Result<(), RequestError> {
    let Some(descriptor) = describe(policy.kind) else { return Ok(()) };
    let path = format!("{}/{}/status?fieldManager={NAME}", descriptor.collection_path(&policy.namespace), policy.name);
    let patch = http::Request::patch(path)
        .header(http::header::CONTENT_TYPE, "application/json-patch+json")
        .body(Value::from(patch).to_string().into_bytes());
    let call = async { client.request_text(patch.map_err(kube::Error::HttpError)?).await };
    request("patch", &format!("{}/status", descriptor.plural), call).await.map(drop)
}

/// A JSON patch, which leaves other writers' conditions alone. Its resource version makes it fail if they have moved.
fn patch(StatusUpdate { status, condition, remove, .. }: &StatusUpdate) -> Vec<Value> {
    let mut condition = condition.clone();
    if condition.last_transition_time.is_empty() {
        condition.last_transition_time = Timestamp::now().strftime("%FT%TZ").to_string().into();
    }
    let place = status.ours.iter().find(|(_, old)| old.r#type == condition.r#type);
    let write = match place {
        Some((index, _)) => json!({"op": "replace", "path": format!("/status/conditions/{index}"), "value": condition}),
        None if status.length > 0 => json!({"op": "add", "path": "/status/conditions/-", "value": condition}),
        None => json!({"op": "add", "path": "/status", "value": {"conditions": [condition]}}),
    };
    [require_version(status), write].into_iter().chain(remove.iter().rev().copied().map(removal)).collect()
}

fn removal(index: usize) -> Value {
    json!({"op": "remove", "path": format!("/status/conditions/{index}")})
}

fn require_version(status: &Status) -> Value {
    json!({"op": "replace", "path": "/metadata/resourceVersion", "value": status.resource_version})
}
