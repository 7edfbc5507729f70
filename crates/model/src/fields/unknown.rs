//! Notices the fields of a policy's spec that we do not know.
//!
//! A later API, or another version of a CRD, may have a field that narrows a
//! rule. Skipping it would allow more than the policy's author meant.

use serde::{Deserialize, Deserializer};
use serde_ignored::Path;

/// A spec, and the sorted paths of its unknown fields.
#[derive(Default)]
pub struct Checked<T> {
    pub known: T,
    unknown: Vec<String>,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Checked<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut unknown = Vec::new();
        let known =
            serde_ignored::deserialize(deserializer, |path| unknown.push(format!("spec.{}", field_path(&path))))?;
        unknown.sort();
        Ok(Self { known, unknown })
    }
}

impl<T> Checked<T> {
    /// The unknown fields of the rule at a path such as `spec.ingress[0]`.
    pub fn unknown_in(&self, rule: &str) -> &[String] {
        let rest = &self.unknown[self.unknown.partition_point(|field| field.as_str() < rule)..];
        &rest[..rest.partition_point(|field| field.starts_with(rule))]
    }

    pub fn unknown_outside_rules(&self) -> Vec<String> {
        let is_in_rule = |field: &&String| field.starts_with("spec.ingress[") || field.starts_with("spec.egress[");
        self.unknown.iter().filter(|field| !is_in_rule(field)).cloned().collect()
    }
}

/// A path as Kubernetes writes it, such as `ingress[0].from`.
pub fn field_path(path: &Path) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_path(parent)),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", field_path(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field_path(parent),
    }
}
