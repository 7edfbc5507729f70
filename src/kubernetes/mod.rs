//! Talks to the API server: lists, watches, the Lease, Events and statuses.

#[macro_use]
pub mod fields;

mod conditions;
mod events;
pub mod kinds;
mod lease;
mod list;
mod status;
mod watch;

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

pub use conditions::{Reporter, StatusUpdate};
pub use events::{Notice, publish_events};
pub use lease::{Candidate, Election, LeaseOptions, Role};
pub use list::Source;
pub use status::{publish_statuses, withdraw_statuses};
pub use watch::WatchEvent;

const NAME: &str = "ovn-netpol";
/// For everything but lists and watches.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

pub async fn config(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    let mut config = match kubeconfig {
        Some(path) => {
            let context = || format!("cannot use the kubeconfig {}", path.display());
            let file = Kubeconfig::read_from(path).with_context(context)?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.with_context(context)?
        }
        None => Config::infer()
            .await
            .map_err(|error| anyhow::anyhow!("cannot find a cluster; give --kubeconfig or set KUBECONFIG ({error})"))?,
    };
    config.default_retry = false;
    config.connect_timeout = Some(REQUEST_TIMEOUT);
    Ok(config)
}

/// Bounds a request in time, and puts its error in an operator's words.
async fn request<T>(
    verb: &str,
    resource: &str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    let cause = match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) => {
            return Err(RequestError::from_status(verb, resource, &serde_json::json!(status)));
        }
        Ok(Err(error)) => unreachable(error),
        Err(_) => format!("the API server did not answer within {REQUEST_TIMEOUT:?}"),
    };
    Err(RequestError::new(verb, resource, 0, &cause))
}

fn unreachable(error: kube::Error) -> String {
    format!("the API server is unreachable: {}", anyhow::Error::new(error).root_cause())
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    /// The HTTP status, or 0 if there was none.
    code: u16,
    message: String,
    /// How long the server has asked us to wait.
    retry_after: Duration,
}

impl RequestError {
    fn new(verb: &str, resource: &str, code: u16, cause: &str) -> Self {
        let advice = match code {
            401 => "; check the credentials in the kubeconfig or the ServiceAccount's token".to_owned(),
            403 => format!("; grant the RBAC verb {verb:?} on {resource:?}, as manifests/base/rbac.yaml does"),
            _ => String::new(),
        };
        Self { code, message: format!("cannot {verb} {resource}: {cause}{advice}"), retry_after: Duration::ZERO }
    }

    fn from_status(verb: &str, resource: &str, status: &serde_json::Value) -> Self {
        let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(0);
        let seconds = status["details"]["retryAfterSeconds"].as_u64().unwrap_or(0);
        Self {
            retry_after: Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER),
            ..Self::new(verb, resource, code, status["message"].as_str().unwrap_or("no reason given"))
        }
    }
}
