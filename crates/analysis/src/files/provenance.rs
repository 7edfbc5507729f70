//! Which of an object's labels came from a manifest. Applying a manifest removes only those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::objects::{HostNetworkPod, Labels, Name, Namespace, Object, Pod, SERVICE_ACCOUNT_LABEL};
use serde_json::Value;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The field managers that apply manifests, and keep no annotation of what they applied.
const APPLIERS: [&str; 5] = ["kubectl", "helm", "argocd-controller", "kustomize-controller", "helm-controller"];

#[derive(Clone, PartialEq)]
pub enum Provenance {
    /// A person wrote it, with all its labels.
    Manifest,
    /// It was read from a cluster, where others may have added labels to those that were applied.
    Export { applied: BTreeSet<Name> },
}

impl Provenance {
    /// That of the object itself if `pointer` is empty, and otherwise of the pod template there.
    pub fn of(document: &Value, pointer: &str) -> Self {
        if !is_export(document) {
            return Self::Manifest;
        }
        let pointer = format!("{pointer}/metadata/labels");
        let keys = |labels: Option<&Value>| -> Vec<Name> {
            let keys = labels.and_then(Value::as_object).into_iter().flat_map(|labels| labels.keys());
            keys.map(|key| key.trim_start_matches("f:").into()).collect()
        };
        let annotated = keys(last_applied(document).unwrap_or_default().pointer(&pointer));
        let entries = document["metadata"]["managedFields"].as_array().into_iter().flatten();
        let managed = entries
            .filter(|entry| APPLIERS.iter().any(|applier| entry["manager"] == *applier))
            .flat_map(|entry| keys(entry["fieldsV1"].pointer(&pointer.replace('/', "/f:"))));
        Self::Export { applied: managed.chain(annotated).collect() }
    }

    /// The labels that an object has once a document of this provenance is applied to it.
    /// `previous` is the object's own provenance, where that is known.
    pub fn merge(&self, written: &Labels, current: &Labels, previous: Option<&Self>) -> Labels {
        // That label stands for a field of the spec, and so is nobody else's.
        let is_account = |key: &Name| key == SERVICE_ACCOUNT_LABEL;
        match (self, previous) {
            (Self::Export { .. }, _) | (_, Some(Self::Manifest)) => written.clone(),
            (_, Some(Self::Export { applied })) => {
                overlay(written, current, |key| is_account(key) || applied.contains(key))
            }
            (_, None) => overlay(written, current, is_account),
        }
    }
}

pub fn is_export(document: &Value) -> bool {
    ["uid", "resourceVersion"].iter().any(|key| !document["metadata"][key].is_null())
}

/// The manifest that an export was made from, if it records that.
pub fn last_applied(document: &Value) -> Option<Value> {
    let text = document["metadata"]["annotations"][LAST_APPLIED].as_str().filter(|_| is_export(document))?;
    serde_json::from_str(text).ok()
}

/// The labels on top, and those beneath that are not removed.
pub fn overlay(top: &Labels, beneath: &Labels, is_removed: impl Fn(&Name) -> bool) -> Labels {
    let kept = beneath.iter().filter(|(key, _)| !is_removed(key));
    kept.chain(top.iter()).cloned().collect::<BTreeMap<_, _>>().into()
}

pub fn with_labels(object: &Object, labels: Labels) -> Object {
    match object {
        Object::Namespace(it) => Object::Namespace(Arc::new(Namespace { labels, ..Namespace::clone(it) })),
        Object::Pod(it) => Object::Pod(Arc::new(Pod { labels, ..Pod::clone(it) })),
        Object::HostNetworkPod(it) => {
            Object::HostNetworkPod(Arc::new(HostNetworkPod { labels, ..HostNetworkPod::clone(it) }))
        }
        other => other.clone(),
    }
}
