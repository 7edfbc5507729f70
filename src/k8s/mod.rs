//! Talks to the API server: lists, watches, the Lease, Events and statuses.

mod events;
mod lease;
mod list;
mod status;
mod watch;

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub use events::{Notice, publish_events};
pub use lease::{Candidate, Election, Role};
pub use list::Source;
pub use status::publish_statuses;
pub use watch::WatchEvent;

const NAME: &str = "ovn-netpol";
/// For everything but lists and watches.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn client(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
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
    Ok(Client::try_from(config)?)
}

/// Bounds a request in time, and puts its error in an operator's words.
async fn request<T>(
    verb: &str,
    resource: &str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    let (code, cause) = match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) => (status.code, status.message),
        Ok(Err(error)) => (0, unreachable(error)),
        Err(_) => (0, format!("the API server did not answer within {REQUEST_TIMEOUT:?}")),
    };
    Err(RequestError::new(verb, resource, code, &cause))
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
}

impl RequestError {
    fn new(verb: &str, resource: &str, code: u16, cause: &str) -> Self {
        let advice = match code {
            401 => "; check the credentials in the kubeconfig or the ServiceAccount's token".to_owned(),
            403 => format!("; grant the RBAC verb {verb:?} on {resource:?}, as manifests/base/rbac.yaml does"),
            _ => String::new(),
        };
        Self { code, message: format!("cannot {verb} {resource}: {cause}{advice}") }
    }
}
