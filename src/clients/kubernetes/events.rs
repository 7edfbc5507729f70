//! Warning Events on namespaces, pods and policies.

use std::convert::Infallible;

use anyhow::Context;
use k8s_openapi::jiff::Timestamp;
use model::kinds::describe;
use model::objects::{Id, Kind, Uid};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc::Receiver;

use super::{NAME, request};
use crate::clients::backoff::Backoff;

pub struct Notice {
    pub object: Id,
    pub uid: Uid,
    pub reason: String,
    pub message: String,
}

/// An Event that cannot be created is given up: its log line remains.
pub async fn publish_events(client: kube::Client, mut notices: Receiver<Notice>) -> anyhow::Result<Infallible> {
    let mut backoff = Backoff::for_api_server();
    loop {
        let notice = notices.recv().await.context("the controller has stopped")?;
        let (namespace, event) = notice.event();
        let post = http::Request::post(format!("/api/v1/namespaces/{namespace}/events"))
            .header(http::header::CONTENT_TYPE, "application/json");
        match request("create", "events", client.request_text(post.body(serde_json::to_vec(&event)?)?)).await {
            // It exists already, or its namespace is going or gone.
            Err(error) if !matches!(error.code, 404 | 409) && !error.message.contains("being terminated") => {
                let pause = error.retry_after;
                backoff.warn_once(&error.into());
                tokio::time::sleep(pause).await;
            }
            _ => backoff.succeed(),
        }
    }
}

impl Notice {
    /// The name follows from the content, so neither a restart nor another instance can repeat an Event.
    fn event(&self) -> (&str, Value) {
        let Self { object, uid, reason, message } = self;
        let api = describe(object.kind).map(|descriptor| descriptor.api_version);
        let home = if object.kind == Kind::Namespace { &object.name } else { &object.namespace }.as_str();
        let digest = Sha256::digest(format!("{uid}\0{reason}\0{message}"));
        let hash: String = digest.iter().take(10).map(|byte| format!("{byte:02x}")).collect();
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        let event = json!({
            "metadata": {"name": format!("{NAME}.{hash}")},
            "involvedObject": {"apiVersion": api, "kind": object.kind.to_string(), "namespace": home, "name": object.name, "uid": uid.to_string()},
            "type": "Warning",
            "reason": reason,
            "message": format!("{message:.1000}"),
            "source": {"component": NAME},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        (if home.is_empty() { "default" } else { home }, event)
    }
}
