//! Fetches objects of any kind, as JSON.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use kube::Client;
use model::kinds::{Reference, api_path, collection_path};
use model::objects::{Name, is_dns_subdomain};
use serde_json::{Value, json};

use super::request::{RequestError, get, is_forbidden};

const CONCURRENT_REQUESTS: usize = 16;

/// The objects that exist, and the plural of each kind that we may not read.
pub async fn look_up(
    client: &Client,
    references: &BTreeSet<Reference>,
) -> Result<(Vec<Value>, Vec<String>), RequestError> {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    // The version becomes part of a URL.
    for reference in references.iter().filter(|reference| reference.api_version.split('/').all(is_dns_subdomain)) {
        by_kind.entry((&reference.api_version, &reference.kind)).or_default().push(reference);
    }
    let (mut objects, mut forbidden) = (Vec::new(), Vec::new());
    for ((api_version, kind), references) in by_kind {
        let Some(plural) = find_plural(client, &api_path(api_version), kind).await? else { continue };
        let requests = references.into_iter().map(|Reference { namespace, name, .. }| {
            get(client, "get", &plural, format!("{}/{name}", collection_path(api_version, namespace, &plural)))
        });
        let mut is_forbidden = false;
        for reply in futures::stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await {
            match reply {
                Err(error) if error.code == 403 => is_forbidden = true,
                reply => objects.extend(reply?),
            }
        }
        forbidden.extend(is_forbidden.then_some(plural));
    }
    Ok((objects, forbidden))
}

/// The workloads of these namespaces that may have no pod now, and the plural of each kind that we may not list.
pub async fn list_idle_workloads(client: &Client, namespaces: &[Name]) -> anyhow::Result<(Vec<Value>, Vec<String>)> {
    let kinds =
        [("batch/v1", "CronJob"), ("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("apps/v1", "DaemonSet")];
    let (mut idle, mut forbidden) = (Vec::new(), Vec::new());
    for ((api_version, kind), namespace) in
        kinds.into_iter().flat_map(|it| namespaces.iter().map(move |name| (it, name)))
    {
        let plural = format!("{}s", kind.to_lowercase());
        let if_idle = |item: &Value| {
            let has_pods =
                ["replicas", "currentNumberScheduled"].iter().any(|count| item["status"][count].as_u64() > Some(0));
            let (metadata, spec) = (&item["metadata"], &item["spec"]);
            Ok((!has_pods)
                .then(|| json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})))
        };
        match list(client, &plural, &format!("{}?", collection_path(api_version, namespace, &plural)), if_idle).await {
            Err(error) if is_forbidden(&error) => forbidden.push(plural),
            listed => idle.extend(listed?.into_iter().flatten()),
        }
    }
    forbidden.dedup();
    Ok((idle, forbidden))
}

/// `None` if the server does not have the kind.
async fn find_plural(client: &Client, prefix: &str, kind: &str) -> Result<Option<String>, RequestError> {
    let listing = get(client, "discover", prefix, prefix.to_owned()).await?.unwrap_or_default();
    let resources = listing["resources"].as_array().into_iter().flatten().filter(|resource| resource["kind"] == kind);
    Ok(resources.filter_map(|resource| resource["name"].as_str()).find(|name| !name.contains('/')).map(str::to_owned))
}

/// `path` must be ready for more parameters.
pub(super) async fn list<T>(
    client: &Client,
    plural: &str,
    path: &str,
    decode: impl Fn(&Value) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let (mut records, mut token) = (Vec::new(), String::new());
    loop {
        let page = get(client, "list", plural, format!("{path}limit=500&continue={token}")).await;
        // Our own manifests grant no such right, so the usual advice would mislead.
        let page = page.map_err(|error| match error.code {
            403 => RequestError { message: format!("you may not list {plural}"), ..error },
            _ => error,
        })?;
        let page = page.unwrap_or_default();
        for item in page["items"].as_array().into_iter().flatten() {
            records.push(decode(item)?);
        }
        match page["metadata"]["continue"].as_str().filter(|next| !next.is_empty()) {
            Some(next) => token = next.to_owned(),
            None => return Ok(records),
        }
    }
}
