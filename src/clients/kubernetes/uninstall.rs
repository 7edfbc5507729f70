//! Tells the chart's hooks what stands against an uninstall, and what one still waits for, as a sentence.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::Client;
use model::cni::CniName;
use model::kinds::EXTENDED_NETWORK_POLICY;
use model::objects::{Name, first_few};
use serde_json::Value;

use super::request::{RequestError, get};
use super::{NAME, list_policies};

/// The DaemonSet whose pods clean each node's database.
const CLEANERS: &str = "ovn-netpol-cleanup";
/// How many pods a message names.
const SHOWN_PODS: usize = 10;

/// Nothing else enforces those, so they are open without us.
pub async fn namespaces_with_extended_policies(client: &Client) -> anyhow::Result<BTreeSet<Name>> {
    let policies = list_policies(client, &EXTENDED_NETWORK_POLICY, "", &CniName::default().bare()).await?;
    Ok(policies.iter().map(|policy| policy.record.source.namespace.clone()).collect())
}

/// `None` if no namespace would be left open. `force` says how to go on all the same.
pub fn describe_opening(namespaces: &BTreeSet<Name>, force: &str) -> Option<String> {
    (!namespaces.is_empty()).then(|| {
        format!(
            "only ovn-netpol enforces the ExtendedNetworkPolicies in {}, so their pods would be open; first run \
             `ovn-netpol convert --back -A` while the controller runs, or {force}",
            first_few(&Vec::from_iter(namespaces))
        )
    })
}

/// `None` once the controller's workload is gone, and so are its pods on this node or, given none, on every node.
pub async fn describe_controller(client: &Client, node: Option<&str>) -> Result<Option<String>, RequestError> {
    for plural in ["deployments", "daemonsets"] {
        if workload(client, plural, NAME).await?.is_some() {
            return Ok(Some(format!("The controller is still installed, as {plural}/{NAME}.")));
        }
    }
    let on_node = node.map(|node| format!("spec.nodeName%3D{node}")).unwrap_or_default();
    let mut pods = pods_of(client, NAME, &on_node).await?;
    // The pod of a dead node stays for ever. If it runs again it can write nothing, since its rights and its Lease are gone.
    pods.retain(|pod| node.is_some() || !is_past_its_grace_period(pod));
    Ok((!pods.is_empty()).then(|| format!("The controller's pods have not all stopped: {}.", describe_pods(&pods))))
}

fn is_past_its_grace_period(pod: &Value) -> bool {
    let deadline = pod["metadata"]["deletionTimestamp"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    deadline.is_some_and(|deadline| deadline < Timestamp::now())
}

/// `None` once each node has a cleaner that is ready.
pub async fn describe_cleaners(client: &Client) -> Result<Option<String>, RequestError> {
    let object = workload(client, "daemonsets", CLEANERS).await?.unwrap_or_default();
    let [observed, desired, ready] =
        ["observedGeneration", "desiredNumberScheduled", "numberReady"].map(|key| object["status"][key].as_u64());
    let is_current = observed.is_some() && observed >= object["metadata"]["generation"].as_u64();
    let Some(desired) = desired.filter(|_| is_current) else { return Ok(Some(format!("{CLEANERS} has not started."))) };
    let count = desired.saturating_sub(ready.unwrap_or(0));
    if count == 0 {
        return Ok(None);
    }
    let pods = pods_of(client, CLEANERS, "status.phase%3DPending").await?;
    let named = if pods.is_empty() { String::new() } else { format!(" Still waiting: {}.", describe_pods(&pods)) };
    Ok(Some(format!("{} of {desired} nodes are clean.{named}", desired - count)))
}

async fn workload(client: &Client, plural: &str, name: &str) -> Result<Option<Value>, RequestError> {
    get(client, "get", plural, format!("/apis/apps/v1/namespaces/{}/{plural}/{name}", client.default_namespace())).await
}

/// The pods of an application that match a field selector.
async fn pods_of(client: &Client, application: &str, fields: &str) -> Result<Vec<Value>, RequestError> {
    let query = format!("labelSelector=app.kubernetes.io%2Fname%3D{application}&fieldSelector={fields}");
    let path = format!("/api/v1/namespaces/{}/pods?{query}", client.default_namespace());
    let list = get(client, "list", "pods", path).await?.unwrap_or_default();
    Ok(list["items"].as_array().cloned().unwrap_or_default())
}

/// The first few, each with its node.
fn describe_pods(pods: &[Value]) -> String {
    let describe = |pod: &Value| {
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        format!("{name} on {}", pod["spec"]["nodeName"].as_str().unwrap_or("no node"))
    };
    pods.iter().take(SHOWN_PODS).map(describe).collect::<Vec<_>>().join(", ")
}
