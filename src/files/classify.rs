//! Decides what a document is. What only looks like a policy is an error, and never just unrelated.

use anyhow::bail;
use serde_json::Value;

use crate::kubernetes::kinds::{self, Descriptor};

/// The kinds that share an API group with a policy and are not policies.
const NEIGHBOURS: [&str; 4] = ["Ingress", "IngressClass", "IPAddress", "ServiceCIDR"];

pub enum Class {
    Read(&'static Descriptor),
    /// With the reason, which deserves a warning.
    Skipped(String),
    Unrelated,
}

pub fn classify(document: &Value, api: &str, kind: &str) -> anyhow::Result<Class> {
    let spec = &document["spec"];
    let group = api.split_once('/').map_or("", |(group, _)| group);
    // Other projects use these kinds' names in groups of their own.
    let is_foreign = group.contains('.') && !group.contains("k8s") && !group.contains("networking.");
    let is_policy_api = kinds::POLICIES.iter().any(|policy| policy.api_version == api);
    Ok(match kinds::all().find(|known| known.kind.to_string().eq_ignore_ascii_case(kind)) {
        Some(known) if api == known.api_version && kind == known.kind.to_string() => Class::Read(known),
        Some(known) if api == known.api_version => bail!("kind: expected {}", known.kind),
        Some(known) if known.kind.is_policy() && !is_foreign => {
            bail!("apiVersion: expected {}, not {api:?}", known.api_version)
        }
        _ if kind.is_empty() && (api.is_empty() || document["metadata"].is_null()) && spec.is_null() => {
            Class::Skipped("it is not a Kubernetes object".to_owned())
        }
        _ if kind.is_empty() => bail!("kind: a kind is required"),
        _ if api.is_empty() && !spec.is_null() => bail!("apiVersion: an apiVersion is required"),
        None if is_policy_api && !NEIGHBOURS.contains(&kind) => bail!("kind: {api} has no kind {kind:?}"),
        _ if kind.contains("NetworkPolicy") => {
            Class::Skipped(format!("ovn-netpol does not enforce this kind of {}", api.escape_debug()))
        }
        _ => Class::Unrelated,
    })
}
