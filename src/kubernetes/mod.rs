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
mod published;
mod request;
mod rights;
mod services;
mod source;
mod status;
pub mod uninstall;
mod watch;

use std::path::Path;

use anyhow::Context;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::objects::first_few;

pub use conditions::{Reporter, StatusUpdate};
pub use events::{Notice, publish_events};
pub use lease::{Candidate, Election, LeaseOptions, Role};
pub use lookup::{Reference, look_up};
pub use published::{Published, Topic};
use request::{REQUEST_TIMEOUT, request};
pub use request::{RequestError, is_forbidden, retry_while_busy};
pub use rights::{Asked, installed_account, missing_rights, service_account_exists};
pub use services::{decode_endpoints, decode_service, decode_slice, find_dns_service, list_services, list_slices};
pub use source::Source;
pub use status::{publish_statuses, withdraw_statuses};
pub use watch::WatchEvent;

const NAME: &str = "ovn-netpol";

/// The path under which a group and version are served.
fn api_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// Without a context, that of the kubeconfig's `current-context` is taken.
pub async fn config(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let mut config = if kubeconfig.is_some() || context.is_some() {
        let failure = || match kubeconfig {
            Some(path) => format!("cannot use the kubeconfig {}", path.display()),
            None => "cannot use the kubeconfig".to_owned(),
        };
        let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from).with_context(failure)?;
        let known: Vec<_> = file.contexts.iter().map(|known| known.name.as_str()).collect();
        if let Some(context) = context.filter(|context| !known.contains(context)) {
            anyhow::bail!("the kubeconfig has no context {context:?}; it has {}", first_few(&known));
        }
        let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(file, &options).await.with_context(failure)?
    } else {
        Config::infer()
            .await
            .map_err(|error| anyhow::anyhow!("cannot find a cluster; give --kubeconfig or set KUBECONFIG ({error})"))?
    };
    config.default_retry = false;
    config.connect_timeout = Some(REQUEST_TIMEOUT);
    Ok(config)
}
