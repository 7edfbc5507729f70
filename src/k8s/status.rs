//! Writes our condition into the status of cluster policies.

use std::convert::Infallible;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;

use super::{NAME, request};
use crate::api::CLUSTER_POLICY_API;
use crate::cluster::{Condition, Kind, Name};
use crate::engine::StatusUpdate;
use crate::retry::Retry;

/// `wanted` holds every status that is out of date, as far as the watch has shown.
pub async fn publish_statuses(
    client: kube::Client,
    condition: Name,
    mut wanted: watch::Receiver<Vec<StatusUpdate>>,
) -> anyhow::Result<Infallible> {
    let mut retry = Retry::default();
    // What has been written but has not yet come back through the watch.
    let mut written = Vec::new();
    loop {
        let updates = wanted.borrow_and_update().clone();
        written.retain(|update| updates.contains(update));
        let mut failure = None;
        for update in updates {
            if !written.contains(&update) && wanted.borrow().contains(&update) {
                match write(&client, &condition, &update).await {
                    Ok(()) => written.push(update),
                    Err(error) => failure = Some(error),
                }
            }
        }
        match failure {
            Some(error) => retry.wait(&error).await,
            None => {
                retry.succeed();
                wanted.changed().await?;
            }
        }
    }
}

/// A server-side apply, which leaves other writers' conditions alone.
async fn write(
    client: &kube::Client,
    condition: &Name,
    StatusUpdate { name, uid, old, new }: &StatusUpdate,
) -> anyhow::Result<()> {
    let last_transition_time = match old {
        Some(old) if old.status == new.status => old.last_transition_time.clone(),
        _ => Timestamp::now().strftime("%FT%TZ").to_string().into(),
    };
    let body = json!({
        "apiVersion": CLUSTER_POLICY_API,
        "kind": Kind::ClusterNetworkPolicy.to_string(),
        "metadata": {"name": name, "uid": uid.to_string()},
        "status": {"conditions": [Condition { r#type: condition.clone(), last_transition_time, ..new.clone() }]},
    });
    let manager = format!("{NAME}-{}", condition.to_lowercase());
    let path = format!(
        "/apis/{CLUSTER_POLICY_API}/clusternetworkpolicies/{name}/status?force=true&fieldManager={manager:.128}"
    );
    let patch = http::Request::patch(path)
        .header(http::header::CONTENT_TYPE, "application/apply-patch+yaml")
        .body(serde_json::to_vec(&body)?)?;
    match request("patch", "clusternetworkpolicies/status", client.request_text(patch)).await {
        // The policy is gone, or another has its name.
        Err(error) if !matches!(error.code, 404 | 409) && !error.message.contains("metadata.uid") => Err(error.into()),
        _ => Ok(()),
    }
}
