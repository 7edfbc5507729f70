//! Reads and writes policies as whole documents.

use std::collections::BTreeMap;
use std::sync::Arc;

use analysis::promotion::{PromotionStep, StoredPolicy, Verb};
use anyhow::ensure;
use http::Method;
use jiff::Timestamp;
use kube::Client;
use model::cni::Cni;
use model::kinds::{Descriptor, collection_path, describe};
use model::objects::Id;
use serde::Serialize;
use serde_json::{Value, json};

use super::lookup::list;
use super::request::send;
use super::{NAME, RequestError, Source, is_forbidden};

/// None if the kind is not installed. The empty namespace is all.
pub async fn list_policies(
    client: &Client,
    descriptor: &'static Descriptor,
    namespace: &str,
    cni: &Arc<dyn Cni>,
) -> anyhow::Result<Vec<StoredPolicy>> {
    let source = Source { client: client.clone(), descriptor, cni: cni.clone(), namespace: namespace.into() };
    let path = descriptor.collection_path(namespace) + "?";
    match list(client, descriptor.plural, &path, |item| StoredPolicy::read(descriptor, item, &**cni)).await {
        Err(error) if source.is_not_installed(&error).await => Ok(Vec::new()),
        policies => policies,
    }
}

/// A dry run checks each step alone, and so misses a ResourceQuota that has room for only some of them.
pub async fn check_quota(client: &Client, namespace: &str, steps: &[PromotionStep]) -> anyhow::Result<()> {
    let path = collection_path("v1", namespace, "resourcequotas") + "?";
    let quotas = match list(client, "resourcequotas", &path, |quota| Ok(quota.clone())).await {
        Err(error) if is_forbidden(&error) => return Ok(()),
        quotas => quotas?,
    };
    let mut created = BTreeMap::<_, usize>::new();
    for step in steps.iter().filter(|step| step.verb == Verb::Create) {
        *created.entry(step.descriptor.resource()).or_default() += 1;
    }
    for (resource, needed) in created {
        for quota in &quotas {
            let count = |key| quota["status"][key][format!("count/{resource}")].as_str()?.parse::<usize>().ok();
            let Some(room) = count("hard").map(|hard| hard.saturating_sub(count("used").unwrap_or(0))) else {
                continue;
            };
            let name = &quota["metadata"]["name"];
            ensure!(
                needed <= room,
                "the steps create {needed} {resource}, and ResourceQuota {name} has room for {room}"
            );
        }
    }
    Ok(())
}

/// An object that someone has changed since it was read is neither replaced nor deleted.
/// `command` goes into the name of the field manager.
pub async fn take_step(
    client: &Client,
    command: &str,
    namespace: &str,
    step: &PromotionStep,
    is_dry_run: bool,
) -> anyhow::Result<()> {
    let (collection, metadata) = (step.descriptor.collection_path(namespace), &step.object["metadata"]);
    let path = format!("{collection}/{}", metadata["name"].as_str().unwrap_or_default());
    let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
    let query = format!("?fieldManager={NAME}-{command}&fieldValidation=Strict{dry_run}");
    // The controller writes the status of some kinds, and that changes their version.
    let version = Some(&metadata["resourceVersion"]).filter(|_| !step.descriptor.has_status());
    let deletion = json!({"preconditions": {"uid": metadata["uid"], "resourceVersion": version}, "dryRun": is_dry_run.then_some(["All"])});
    let (method, verb, path, body) = match step.verb {
        Verb::Create => (Method::POST, "create", collection + &query, &step.object),
        Verb::Replace => (Method::PUT, "update", path + &query, &step.object),
        Verb::Delete => (Method::DELETE, "delete", path, &deletion),
    };
    match send(client, method, verb, step.descriptor.plural, &path, body).await {
        // A dry run has not made the bridge that it would delete.
        Err(error) if error.code == 404 && step.verb == Verb::Delete => Ok(()),
        // Our own manifests grant no such right, so the usual advice would mislead.
        Err(RequestError { code: 403, message, .. }) => {
            anyhow::bail!("{}", message.split("; grant").next().unwrap_or_default())
        }
        outcome => Ok(outcome.map(drop)?),
    }
}

/// The last change of a policy's spec, as its managed fields tell it.
#[derive(Serialize)]
pub struct LastChange {
    pub policy: Id,
    pub time: Timestamp,
    /// `None` if the object has no managed fields. The time is then that of its creation.
    pub manager: Option<String>,
}

/// `None` if there is no such policy. It is a list, since that is the right which reading the policies takes anyway.
pub async fn last_change(client: &Client, policy: &Id) -> anyhow::Result<Option<LastChange>> {
    let Some(descriptor) = describe(policy.kind) else { return Ok(None) };
    let path =
        format!("{}?fieldSelector=metadata.name%3D{}&", descriptor.collection_path(&policy.namespace), policy.name);
    let read = |object: &Value| {
        let (metadata, time) = (&object["metadata"], |time: &Value| time.as_str()?.parse::<Timestamp>().ok());
        let of_spec = metadata["managedFields"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["fieldsV1"]["f:spec"].is_object());
        let changes =
            of_spec.filter_map(|entry| Some((time(&entry["time"])?, entry["manager"].as_str().map(str::to_owned))));
        let last =
            changes.max_by_key(|(time, _)| *time).or_else(|| Some((time(&metadata["creationTimestamp"])?, None)));
        Ok(last.map(|(time, manager)| LastChange { policy: policy.clone(), time, manager }))
    };
    Ok(list(client, descriptor.plural, &path, read).await?.pop().flatten())
}
