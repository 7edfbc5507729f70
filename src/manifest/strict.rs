//! Decodes a document as strictly as the API server would, so that a typo
//! never turns into a different policy.

use anyhow::{anyhow, bail};
use serde_ignored::Path;
use serde_json::Value;

use crate::api::{Decoded, Decoder};
use crate::cluster::{Kind, ProblemKind};

/// Real fields that the records have no use for.
const UNUSED: [&str; 10] = [
    "apiVersion",
    "kind",
    "status",
    "metadata.creationTimestamp",
    "metadata.deletionGracePeriodSeconds",
    "metadata.deletionTimestamp",
    "metadata.finalizers",
    "metadata.generateName",
    "metadata.managedFields",
    "metadata.selfLink",
];
const UNCHECKED_BELOW: [&str; 3] = ["metadata.annotations.", "metadata.ownerReferences[", "status."];
/// The fields of a policy's spec that are read into structs.
const MAPPINGS: [&str; 12] = [
    "podSelector",
    "namespaceSelector",
    "ipBlock",
    "subject",
    "namespaces",
    "pods",
    "nodes",
    "tcp",
    "udp",
    "sctp",
    "destinationPort",
    "range",
];

pub fn decode(decoder: &Decoder, kind: Kind, document: &Value) -> anyhow::Result<Decoded> {
    let is_policy = matches!(kind, Kind::NetworkPolicy | Kind::ClusterNetworkPolicy);
    if is_policy {
        check_lists("spec", &document["spec"], false)?;
    }
    let (mut unknown, mut track) = (Vec::new(), serde_path_to_error::Track::new());
    let mut note = |path: Path| unknown.push(field(&path));
    let input =
        serde_path_to_error::Deserializer::new(serde_ignored::Deserializer::new(document, &mut note), &mut track);
    let decoded = decoder.decode(kind, input).map_err(|error| anyhow!("{}: {error}", track.path()))?;

    let checked =
        |field: &&String| is_policy || (kind == Kind::Namespace && *field != "spec") || field.starts_with("metadata.");
    let known = |field: &str| UNUSED.contains(&field) || UNCHECKED_BELOW.iter().any(|prefix| field.starts_with(prefix));
    if let Some(field) = unknown.iter().filter(checked).find(|field| !known(field)) {
        bail!("{}: unknown field", field.escape_debug());
    }
    let problems = decoded.object.iter().flat_map(|object| object.problems());
    if let Some(problem) = problems.into_iter().find(|problem| problem.kind == ProblemKind::InvalidPolicy) {
        // What follows the semicolon is how the controller copes, which a file need not.
        bail!("{}", problem.to_string().split("; the rule fails closed").next().unwrap_or_default());
    }
    Ok(decoded)
}

/// Removes the fields that are null, which the API server takes for absent.
/// Labels are left to be refused: to drop one would widen a selector.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.iter_mut().filter(|(key, _)| *key != "matchLabels").for_each(|(_, value)| drop_nulls(value));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Serde would read `podSelector: []` as an empty selector, which selects everything.
fn check_lists(path: &str, value: &Value, may_be_list: bool) -> anyhow::Result<()> {
    match value {
        Value::Array(_) if !may_be_list => bail!("{path}: a list is not allowed here"),
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(index, item)| check_lists(&format!("{path}[{index}]"), item, false))
        }
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| {
            check_lists(&format!("{path}.{}", key.escape_debug()), value, !MAPPINGS.contains(&key.as_str()))
        }),
        _ => Ok(()),
    }
}

fn field(path: &Path) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field(parent)),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", field(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field(parent),
    }
}
