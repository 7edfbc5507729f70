//! Decides what a document is. What only looks like a policy is an error, and never just unrelated.

use anyhow::bail;
use model::kinds::{self, Descriptor, TEST_API_VERSION, TEST_KIND};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::workloads;

/// The kinds that share an API group with a policy and are not policies.
const NEIGHBOURS: [&str; 4] = ["Ingress", "IngressClass", "IPAddress", "ServiceCIDR"];

/// The top of a document, with nothing below it parsed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outline<'a> {
    #[serde(borrow)]
    api_version: Option<&'a RawValue>,
    kind: Option<&'a RawValue>,
    pub metadata: Option<&'a RawValue>,
    pub spec: Option<&'a RawValue>,
    pub items: Option<&'a RawValue>,
}

impl Outline<'_> {
    pub fn api_version(&self) -> Option<String> {
        serde_json::from_str(self.api_version?.get()).ok()
    }

    pub fn kind(&self) -> Option<String> {
        serde_json::from_str(self.kind?.get()).ok()
    }

    /// The name and the `generateName`.
    pub fn names(&self) -> [Option<String>; 2] {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct NameFields {
            name: Option<String>,
            generate_name: Option<String>,
        }
        let fields: NameFields = self.metadata.and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        [fields.name.filter(|name| !name.is_empty()), fields.generate_name]
    }
}

pub enum DocumentType {
    Read(&'static Descriptor),
    Test,
    Service,
    EndpointSlice,
    Endpoints,
    /// A kind of Kubernetes' own that has a pod template.
    Workload,
    /// Any other kind that seems to have one.
    PossibleWorkload,
    /// With the reason, which deserves a warning.
    Skipped(String),
    Unrelated,
}

pub fn classify(Outline { metadata, spec, .. }: &Outline, api: &str, kind: &str) -> anyhow::Result<DocumentType> {
    let group = api.split_once('/').map_or("", |(group, _)| group);
    // Other projects use these kinds' names in groups of their own.
    let is_foreign =
        group.contains('.') && !group.contains("k8s") && !group.contains("networking.") && group != "ovn-netpol.io";
    let is_policy_api = kinds::POLICIES.iter().any(|policy| policy.api_version == api);
    Ok(match kinds::all().find(|known| known.kind.to_string().eq_ignore_ascii_case(kind)) {
        Some(known) if api == known.api_version && kind == known.kind.to_string() => DocumentType::Read(known),
        Some(known) if api == known.api_version => bail!("kind: expected {}", known.kind),
        Some(known) if known.kind.is_policy() && !is_foreign => {
            bail!("apiVersion: expected {}, not {api:?}", known.api_version)
        }
        _ if (api, kind) == (TEST_API_VERSION, TEST_KIND) => DocumentType::Test,
        // A test that is skipped would seem to hold.
        _ if kind == TEST_KIND && (!group.contains('.') || group.contains("netpol") || group.ends_with("k8s.io")) => {
            bail!("apiVersion: expected {TEST_API_VERSION}, not {api:?}")
        }
        _ if kind.is_empty() && (api.is_empty() || metadata.is_none()) && spec.is_none() => {
            DocumentType::Skipped("it is not a Kubernetes object".to_owned())
        }
        _ if kind.is_empty() => bail!("kind: a kind is required"),
        _ if api.is_empty() && spec.is_some() => bail!("apiVersion: an apiVersion is required"),
        None if is_policy_api && !NEIGHBOURS.contains(&kind) => bail!("kind: {api} has no kind {kind:?}"),
        _ if kind.contains("NetworkPolicy") => {
            DocumentType::Skipped(format!("ovn-netpol does not enforce this kind of {}", api.escape_debug()))
        }
        _ if group == "kustomize.config.k8s.io" => bail!("a Kustomization is not applied as it is; give its folder"),
        _ if (api, kind) == ("v1", "Service") => DocumentType::Service,
        _ if (api, kind) == ("v1", "Endpoints") => DocumentType::Endpoints,
        _ if (api, kind) == ("discovery.k8s.io/v1", "EndpointSlice") => DocumentType::EndpointSlice,
        _ if workloads::built_in_template(group, kind).is_some() => DocumentType::Workload,
        _ if spec.is_some_and(|spec| workloads::may_hold_template(spec.get())) => DocumentType::PossibleWorkload,
        _ => DocumentType::Unrelated,
    })
}
