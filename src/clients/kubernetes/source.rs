//! One kind on one API server, and the streamed responses that its lists and watches share.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use model::cni::Cni;
use model::kinds::{Decoded, Descriptor, Installation, RESOLVERS, SLICES, describe};
use model::objects::{Kind, Name};
use serde_json::{Value, json};

use super::request::{RequestError, unreachable};
use crate::clients::json_stream::Framer;

/// Far above etcd's limit on one object.
pub(super) const MAX_OBJECT: usize = 64 << 20;

#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub descriptor: &'static Descriptor,
    pub cni: Arc<dyn Cni>,
    /// Empty for every namespace.
    pub namespace: Name,
}

impl Source {
    pub fn each(client: &Client, kinds: &[Kind], cni: &Arc<dyn Cni>) -> Vec<Self> {
        let descriptors = kinds.iter().filter_map(|kind| describe(*kind));
        descriptors
            .map(|descriptor| Self { client: client.clone(), descriptor, cni: cni.clone(), namespace: Name::default() })
            .collect()
    }

    /// Both forms of DNSNameResolver. Of the namespaced one only this namespace counts, since a tenant could write any answer.
    pub fn of_resolvers(client: &Client, namespace: &Name, cni: &Arc<dyn Cni>) -> [Self; 2] {
        RESOLVERS.map(|descriptor| {
            let namespace = if descriptor.kind.is_namespaced() { namespace.clone() } else { Name::default() };
            Self { client: client.clone(), descriptor, cni: cni.clone(), namespace }
        })
    }

    pub fn of_slices(client: &Client, cni: &Arc<dyn Cni>) -> Self {
        Self { client: client.clone(), descriptor: &SLICES, cni: cni.clone(), namespace: Name::default() }
    }

    /// Whether a cluster may lack the kind.
    pub fn is_optional(&self) -> bool {
        self.descriptor.installation != Installation::BuiltIn
    }

    pub(super) fn plural(&self) -> &'static str {
        self.descriptor.plural
    }

    pub(super) fn decode(&self, json: &[u8]) -> anyhow::Result<Decoded> {
        let decoded = self.descriptor.decode(json, &*self.cni);
        decoded.with_context(|| {
            let object = serde_json::from_slice::<Value>(json).unwrap_or_default();
            format!("cannot read the {} named {}", self.descriptor.kind, object["metadata"]["name"])
        })
    }

    pub(super) async fn open(&self, verb: &str, query: &str, patience: Duration) -> anyhow::Result<Body> {
        let (path, plural) = (self.descriptor.collection_path(&self.namespace), self.plural());
        let get = http::Request::get(format!("{path}{query}"))
            .header(http::header::USER_AGENT, super::NAME)
            .body(Body::empty())?;
        let response = tokio::time::timeout(patience, self.client.send(get))
            .await
            .with_context(|| format!("cannot {verb} {plural}: no answer"))?;
        let response = response.map_err(|error| RequestError::new(verb, plural, 0, &unreachable(error)))?;
        let code = response.status();
        if code.is_success() {
            return Ok(response.into_body());
        }
        let retry_after = response
            .headers()
            .get(http::header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let body = tokio::time::timeout(super::REQUEST_TIMEOUT, response.into_body().collect_bytes()).await;
        let status: Value = body.ok().and_then(|body| serde_json::from_slice(&body.ok()?).ok()).unwrap_or_default();
        // A proxy's refusal has no Status in its body.
        let status = json!({
            "code": code.as_u16(),
            "message": status["message"].as_str().unwrap_or(&code.to_string()),
            "details": {"retryAfterSeconds": retry_after.or(status["details"]["retryAfterSeconds"].as_u64())},
        });
        Err(RequestError::from_status(verb, plural, &status).into())
    }

    /// Reads more of a response. Returns false at its end.
    pub(super) async fn fill(&self, framer: &mut Framer, body: &mut Body, patience: Duration) -> anyhow::Result<bool> {
        let context = || format!("lost the connection to the API server while reading {}", self.plural());
        let Some(frame) = tokio::time::timeout(patience, body.frame())
            .await
            .ok()
            .with_context(|| format!("it was silent for {patience:?}"))
            .with_context(context)?
        else {
            return Ok(false);
        };
        let frame = frame.map_err(|error| anyhow::anyhow!(unreachable(error))).with_context(context)?;
        framer.buffer().extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        Ok(true)
    }
}
