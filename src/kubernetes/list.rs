//! Lists one kind as a stream, so that only the records are ever held in memory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

use super::{RequestError, request, unreachable};
use crate::cni::Cni;
use crate::json_stream::Framer;
use crate::kubernetes::kinds::{Decoded, Descriptor, Installation, describe};
use crate::objects::{Id, Kind, Object};

/// Far above etcd's limit on one object.
pub(super) const MAX_OBJECT: usize = 64 << 20;
/// The server gives up on a list after a minute.
const SILENCE: Duration = Duration::from_secs(75);
/// The checks in `/readyz` that fail until the server knows its CRDs.
const CRD_CHECKS: [&str; 4] = ["crd-informer-synced", "start-apiextensions", "autoregist", "apiservice-registration"];

/// One kind on one API server.
#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub descriptor: &'static Descriptor,
    pub cni: Arc<dyn Cni>,
}

pub struct List {
    pub objects: Vec<(Id, Object)>,
    /// `None` if the kind's CRD is not installed.
    pub version: Option<String>,
}

impl Source {
    pub fn each(client: &Client, kinds: &[Kind], cni: &Arc<dyn Cni>) -> Vec<Self> {
        let descriptors = kinds.iter().filter_map(|kind| describe(*kind));
        descriptors.map(|descriptor| Self { client: client.clone(), descriptor, cni: cni.clone() }).collect()
    }

    pub(super) fn plural(&self) -> &'static str {
        self.descriptor.plural
    }

    /// A consistent read: a cached one could take a restarted controller back in time.
    pub async fn list(&self) -> anyhow::Result<List> {
        let mut body = match self.open("list", "", SILENCE).await {
            Err(error) if self.is_not_installed(&error).await => {
                return Ok(List { objects: Vec::new(), version: None });
            }
            body => body?,
        };
        let mut framer = Framer::items(MAX_OBJECT).at_any_depth();
        let mut objects = Vec::new();
        while self.fill(&mut framer, &mut body, SILENCE).await? {
            while let Some(item) = framer.next()? {
                let Decoded { id, object, .. } = self.decode(&item)?;
                objects.extend(object.map(|object| (id, object)));
            }
        }
        // A list that was cut short has no well-formed outline.
        let outline: Value = serde_json::from_slice(&framer.into_outline())
            .with_context(|| format!("the list of {} is incomplete", self.plural()))?;
        let version = outline["metadata"]["resourceVersion"]
            .as_str()
            .with_context(|| format!("the reply is not a list of {}", self.plural()))?;
        Ok(List { objects, version: Some(version.to_owned()) })
    }

    pub(super) fn decode(&self, json: &[u8]) -> anyhow::Result<Decoded> {
        let decoded = self.descriptor.decode(json, &*self.cni);
        decoded.with_context(|| {
            let object = serde_json::from_slice::<Value>(json).unwrap_or_default();
            format!("cannot read the {} named {}", self.descriptor.kind, object["metadata"]["name"])
        })
    }

    pub(super) async fn open(&self, verb: &str, query: &str, patience: Duration) -> anyhow::Result<Body> {
        let (prefix, plural) = (self.descriptor.api_path(), self.plural());
        let get = http::Request::get(format!("{prefix}/{plural}{query}"))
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

    /// Taking a CRD for absent removes its rows, so one refusal is not enough:
    /// discovery must agree, and the server must have loaded its CRDs.
    async fn is_not_installed(&self, error: &anyhow::Error) -> bool {
        let refused = error.downcast_ref::<RequestError>().is_some_and(|error| matches!(error.code, 403 | 404));
        if self.descriptor.installation == Installation::BuiltIn || !refused {
            return false;
        }
        let is_about_crds = |line: &str| line.contains("[-]") && CRD_CHECKS.iter().any(|check| line.contains(check));
        let is_starting = self.get("/readyz").await.is_err_and(|error| error.message.lines().any(is_about_crds));
        !is_starting && self.is_undiscovered().await
    }

    /// Whether discovery says that there is no such resource.
    pub(super) async fn is_undiscovered(&self) -> bool {
        // With the quotes, since one plural can be the end of another.
        let quoted = format!("{:?}", self.plural());
        let resources = self.get(&self.descriptor.api_path()).await;
        resources.map_or_else(|error| error.code == 404, |resources| !resources.contains(&quoted))
    }

    /// What to tell the operator, if this error is a lack of rights that must not stop the rest.
    pub fn missing_rights(&self, error: &anyhow::Error) -> Option<String> {
        let is_forbidden = error.downcast_ref::<RequestError>().is_some_and(|error| error.code == 403);
        let Descriptor { kind, plural, installation, .. } = self.descriptor;
        (is_forbidden && *installation == Installation::CrdWithOptionalRbac).then(|| {
            format!(
                "the RBAC does not let us read {kind}; grant the verbs \"list\" and \"watch\" on \"{plural}\" and \
                 \"patch\" on \"{plural}/status\", as manifests/base/rbac.yaml does"
            )
        })
    }

    async fn get(&self, path: &str) -> Result<String, RequestError> {
        let get = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError);
        request("get", path, async { self.client.request_text(get?).await }).await
    }
}
