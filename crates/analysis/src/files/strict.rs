//! Decodes a document as strictly as the API server would, so that a typo
//! never turns into a different policy.

use std::fmt::Display;

use anyhow::{anyhow, bail, ensure};
use model::cni::Cni;
use model::kinds::{Decoded, Descriptor};
use model::objects::{Kind, ProblemKind};
use serde_json::Value;

/// Real fields that the records have no use for.
const UNUSED: [&str; 8] = [
    "apiVersion",
    "kind",
    "status",
    "metadata.deletionGracePeriodSeconds",
    "metadata.finalizers",
    "metadata.generateName",
    "metadata.managedFields",
    "metadata.selfLink",
];
const UNCHECKED_BELOW: [&str; 3] = ["metadata.annotations.", "metadata.ownerReferences[", "status."];
/// The fields of a policy's spec that are read into structs.
const MAPPINGS: [&str; 18] = [
    "spec",
    "podSelector",
    "namespaceSelector",
    "ipBlock",
    "subject",
    "namespaces",
    "pods",
    "nodes",
    "apiServer",
    "service",
    "serviceAccount",
    "tcp",
    "udp",
    "sctp",
    "destinationPort",
    "range",
    "portNumber",
    "portRange",
];
/// The rest of the spec of a policy or a test.
const OTHER_FIELDS: &str = "policyTypes ingress egress from to ports protocol port endPort cidr except matchLabels \
    matchExpressions key operator values tier priority name action protocols networks domainNames \
    destinationNamedPort namedPort namespace number start end assertions exceptFrom exceptTo expect";

pub fn decode(descriptor: &Descriptor, cni: &dyn Cni, document: &Value) -> anyhow::Result<Decoded> {
    let (kind, mut unknown) = (descriptor.kind, Vec::new());
    let decoded =
        descriptor.decode_document(document, cni, &mut |field| unknown.push(field)).map_err(|error| anyhow!(error))?;

    let checked = |field: &&String| {
        kind.is_policy() || (kind == Kind::Namespace && *field != "spec") || field.starts_with("metadata.")
    };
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

/// Refuses what decoding a policy's spec would let through. Nulls must still be in place.
pub fn check_spec(descriptor: &Descriptor, document: &Value) -> anyhow::Result<()> {
    if descriptor.kind.is_policy() { check(descriptor.list_limits, &"spec", "spec", &document["spec"]) } else { Ok(()) }
}

/// The same for a test.
pub fn check_test(document: &Value) -> anyhow::Result<()> {
    check(&[], &"spec", "spec", &document["spec"])
}

/// Checks a value and all below it but labels. An item of a list has no key.
fn check(limits: &[(&str, usize)], path: &dyn Display, key: &str, value: &Value) -> anyhow::Result<()> {
    if !limits.is_empty() {
        check_limits(limits, path, key, value)?;
    }
    let is_item_or_mapping = key.is_empty() || MAPPINGS.contains(&key);
    match value {
        // Both `podSelector: {app: }` and `podSelector: []` would be read as a selector of everything.
        Value::Null if !is_item_or_mapping && !OTHER_FIELDS.split(' ').any(|known| known == key) => {
            bail!("{path}: unknown field")
        }
        Value::Array(_) if is_item_or_mapping => bail!("{path}: a list is not allowed here"),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| check(limits, &format_args!("{path}[{index}]"), "", item)),
        Value::Object(fields) if key != "matchLabels" => fields
            .iter()
            .try_for_each(|(key, value)| check(limits, &format_args!("{path}.{}", key.escape_debug()), key, value)),
        _ => Ok(()),
    }
}

fn check_limits(limits: &[(&str, usize)], path: &dyn Display, key: &str, value: &Value) -> anyhow::Result<()> {
    match (key, value) {
        (_, Value::Array(items)) => {
            let Some((_, limit)) = limits.iter().find(|(list, _)| *list == key) else { return Ok(()) };
            ensure!(items.len() <= *limit, "{path}: at most {limit} items are allowed");
            let repeat = (0..items.len()).find(|at| items[*at].is_string() && items[..*at].contains(&items[*at]));
            repeat.map_or(Ok(()), |at| bail!("{path}[{at}]: repeats an earlier item"))
        }
        ("name", Value::String(name)) if name.chars().count() > 100 => {
            bail!("{path}: at most 100 characters are allowed")
        }
        _ => Ok(()),
    }
}
