//! Fetches objects of any kind, as JSON.

use std::collections::{BTreeMap, BTreeSet};

use analysis::files::{Details, ObjectDetails, WEBHOOK_KINDS};
use futures::StreamExt;
use kube::Client;
use model::kinds::{Descriptor, Reference, api_path, collection_path};
use model::objects::{Name, is_dns_subdomain};
use serde_json::{Value, json};

use super::request::{RequestError, get, is_forbidden};

const CONCURRENT_REQUESTS: usize = 16;
/// The kinds of workload that can be there with no pod.
const WORKLOADS: [(&str, &str); 4] =
    [("batch/v1", "CronJob"), ("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("apps/v1", "DaemonSet")];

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
    let (mut idle, mut forbidden) = (Vec::new(), Vec::new());
    for ((api_version, kind), namespace) in
        WORKLOADS.into_iter().flat_map(|it| namespaces.iter().map(move |name| (it, name)))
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

/// The pods of these namespaces that have succeeded or failed, without the managed fields that take most of their size.
pub async fn list_finished_pods(client: &Client, namespaces: &[Name]) -> anyhow::Result<Vec<Value>> {
    let mut pods = Vec::new();
    for (namespace, phase) in namespaces.iter().flat_map(|name| ["Succeeded", "Failed"].map(|phase| (name, phase))) {
        let path = format!("{}?fieldSelector=status.phase%3D{phase}&", collection_path("v1", namespace, "pods"));
        let whole = |item: &Value| {
            let mut pod = item.clone();
            (pod["apiVersion"], pod["kind"], pod["metadata"]["managedFields"]) =
                ("v1".into(), "Pod".into(), Value::Null);
            Ok(pod)
        };
        pods.extend(list(client, "pods", &path, whole).await?);
    }
    Ok(pods)
}

/// Those of the workloads, the webhooks and these kinds. A kind that we may not list has none.
pub async fn list_details(client: &Client, kinds: &[&Descriptor], namespaces: &[Name]) -> anyhow::Result<Details> {
    let workloads = WORKLOADS.map(|(api, kind)| (api, kind.to_owned(), format!("{}s", kind.to_lowercase()), true));
    let others =
        kinds.iter().map(|it| (it.api_version, it.kind.to_string(), it.plural.into(), it.kind.is_namespaced()));
    let webhooks = WEBHOOK_KINDS.map(|(api, kind, plural)| (api, kind.to_owned(), plural.to_owned(), false));
    let (mut details, everywhere) = (Details::default(), [Name::default()]);
    for (api_version, kind, plural, is_namespaced) in workloads.into_iter().chain(webhooks).chain(others) {
        for namespace in if is_namespaced { namespaces } else { &everywhere } {
            let read = |item: &Value| {
                let path =
                    ["namespace", "name"].map(|key| Name::from(item["metadata"][key].as_str().unwrap_or_default()));
                Ok((path, ObjectDetails::of(item)))
            };
            match list(client, &plural, &format!("{}?", collection_path(api_version, namespace, &plural)), read).await {
                Err(error) if is_forbidden(&error) => {}
                listed => listed?.into_iter().for_each(|([home, name], it)| details.add(&kind, &home, &name, it)),
            }
        }
    }
    Ok(details)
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
