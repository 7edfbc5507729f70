//! The metadata that every object has.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::Problems;
use crate::cni::Annotations;
use crate::objects::{
    Created, LOG_ANNOTATION, LogLevels, Name, PolicyKind, PolicyRef, Problem, ProblemKind, Scope, Uid,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: Name,
    pub namespace: Name,
    pub uid: Name,
    pub resource_version: Name,
    pub generation: i64,
    pub creation_timestamp: Option<Name>,
    pub deletion_timestamp: Option<Name>,
    pub labels: BTreeMap<Name, Name>,
    pub annotations: Annotations,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: Name,
    pub name: Name,
    pub controller: Option<bool>,
}

impl Metadata {
    pub fn uid(&self) -> Uid {
        self.uid.as_str().into()
    }

    pub fn source(&self, kind: &'static PolicyKind) -> PolicyRef {
        let namespace = if matches!(kind.scope, Scope::Namespace) { self.namespace.clone() } else { Name::default() };
        PolicyRef { kind, namespace, name: self.name.clone() }
    }

    pub fn created(&self) -> Created {
        let time = self.creation_timestamp.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        time.and_then(|time| time.as_second().try_into().ok()).map_or(Created::NOT_YET, Created)
    }

    pub fn log_levels(&self, problems: &mut Problems) -> LogLevels {
        let (levels, fault) = LogLevels::parse(self.annotations.get(LOG_ANNOTATION));
        problems.extend(
            fault.map(|fault| Problem::of_annotation(ProblemKind::InvalidLogAnnotation, LOG_ANNOTATION, fault)),
        );
        levels
    }
}
