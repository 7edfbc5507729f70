//! Talks to the API server: lists, watches, the Lease, Events and statuses.

#[macro_use]
pub mod fields;

mod conditions;
mod discovery;
mod events;
pub mod kinds;
mod lease;
mod list;
mod lookup;
mod name_resolvers;
mod request;
mod rights;
mod services;
mod source;
mod status;
mod watch;

use std::path::Path;

use anyhow::Context;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

pub use conditions::{Reporter, StatusUpdate};
pub use events::{Notice, publish_events};
pub use lease::{Candidate, Election, LeaseOptions, Role};
pub use lookup::{Reference, look_up};
use request::{REQUEST_TIMEOUT, RequestError, request};
pub use rights::{Asked, missing_rights, service_account_exists};
pub use services::{decode_endpoints, decode_service, decode_slice, find_dns_service, list_services, list_slices};
pub use source::Source;
pub use status::{publish_statuses, withdraw_statuses};
pub use watch::WatchEvent;

const NAME: &str = "ovn-netpol";

/// The path under which a group and version are served.
fn api_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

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
