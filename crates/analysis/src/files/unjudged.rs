//! Finds what in a document bears on traffic, and is more than we can judge.

use std::collections::BTreeSet;

use model::cni::{is_annotation_of_a_cni, is_judged_annotation, is_judged_field, places_a_pod};
use model::kinds;
use model::objects::{Kind, Object};
use serde_json::{Map, Value, json};

use super::provenance::last_applied;
use super::workloads::Workload;
use crate::Gap;

/// The annotations by which the CNI places a pod.
pub type PodPlacement = Vec<(String, Value)>;

/// A reason why every answer about some files is incomplete.
pub struct Doubt {
    pub gap: Gap,
    /// By this, a comparison knows that both sides have the same doubt.
    pub(super) unread: UnreadContent,
}

#[derive(PartialEq)]
pub(super) enum UnreadContent {
    Json(Value),
    Object(Option<Object>),
    Workload(Workload),
}

/// The kind of a policy that the document holds below its top, as an object or as text. Templates, generators and
/// ConfigMaps do, and what becomes of it is not known.
pub fn nested_policy(json: &str) -> Option<(Kind, Value)> {
    let policies =
        kinds::POLICIES.iter().map(|policy| policy.kind).chain([Kind::EgressFirewall, Kind::MultiNetworkPolicy]);
    if !json.contains("NetworkPolicy") && !json.contains("EgressFirewall") {
        return None;
    }
    let document: Value = serde_json::from_str(json).ok()?;
    let fields = document.as_object()?.iter().filter(|(key, _)| *key != "metadata" && *key != "status");
    let is_nested = |kind: &Kind| fields.clone().any(|(_, value)| holds(value, &kind.to_string()));
    let kind = policies.into_iter().find(is_nested).filter(|_| document["kind"] != "CustomResourceDefinition")?;
    Some((kind, document))
}

/// A mere reference to the kind has no content beside it.
fn holds(value: &Value, kind: &str) -> bool {
    match value {
        Value::Object(fields) => {
            let has_content = ["spec", "data", "clone"].iter().any(|key| fields.contains_key(*key));
            (value["kind"] == kind && has_content) || fields.values().any(|value| holds(value, kind))
        }
        Value::Array(items) => items.iter().any(|item| holds(item, kind)),
        Value::String(text) => {
            let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
            words.contains(&"spec") && words.windows(2).any(|pair| pair == ["kind", kind])
        }
        _ => false,
    }
}

/// What can matter to a CNI and is not judged: the rest of the spec, and its own annotations. `judged_as` is the
/// object's kind, if it has a record. The result is null if nothing is left.
pub fn substance(document: &Value, judged_as: Option<Kind>) -> Value {
    let mut annotations = as_applied(document, "/metadata/annotations").as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| is_annotation_of_a_cni(key));
    let mut spec = as_applied(document, "/spec");
    let Some(kind) = judged_as else { return json!([spec, annotations]) };
    let is_default = |field: &str, value: &Value| match field {
        "enableLb" => *value == true,
        "provider" => *value == "ovn",
        _ => [json!(false), json!(""), json!([]), Value::Null].contains(value),
    };
    let mut fields = spec.as_object_mut().map(std::mem::take).unwrap_or_default();
    // A ClusterUserDefinedNetwork has the spec of its network in one field.
    if let Some(Value::Object(network)) = fields.remove("network") {
        fields.extend(network);
    }
    fields.retain(|field, value| !is_judged_field(kind, field) && !is_default(field, value));
    if fields.is_empty() && annotations.is_empty() { Value::Null } else { json!([fields, annotations]) }
}

/// The fields and annotations in which two results of `substance` differ. `None` if that cannot open or close anything.
pub fn changed_fields(old: Option<&Value>, new: Option<&Value>) -> Option<Vec<String>> {
    let [before, after] = [old, new].map(|it| it.unwrap_or(&Value::Null));
    let keys = [0, 1].into_iter().flat_map(|part| {
        let keys = [before, after].into_iter().filter_map(move |it| it[part].as_object()).flat_map(Map::keys);
        keys.filter(move |key| before[part][key] != after[part][key])
    });
    let keys = Vec::from_iter(keys.map(|key| key.escape_debug().to_string()).collect::<BTreeSet<_>>());
    // The pods of a Subnet are taken to reach the outside, so a new one's NAT adds nothing.
    (before != after && !(keys == ["natOutgoing"] && (old.is_none() || new.is_none()))).then_some(keys)
}

/// The mapping at a JSON pointer. Of an export it leaves out the keys that were not applied, which are defaults or the CNI's.
fn as_applied(document: &Value, pointer: &str) -> Value {
    let mut value = document.pointer(pointer).cloned().unwrap_or_default();
    if let Some((fields, applied)) = value.as_object_mut().zip(last_applied(document)) {
        fields.retain(|key, _| applied.pointer(pointer).is_some_and(|applied| applied.get(key).is_some()));
    }
    value
}

/// The annotations that place the pods of these templates, less those that are judged if `is_judged` says that any are.
/// An empty pointer is the document itself.
pub fn placement(document: &Value, pointers: &[String], is_judged: bool) -> PodPlacement {
    let annotations =
        pointers.iter().filter_map(|pointer| match as_applied(document, &format!("{pointer}/metadata/annotations")) {
            Value::Object(annotations) => Some(annotations),
            _ => None,
        });
    annotations.flatten().filter(|(key, _)| places_a_pod(key) && !(is_judged && is_judged_annotation(key))).collect()
}
