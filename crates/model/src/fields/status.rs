//! The status of a policy.

use serde::Deserialize;

use super::Metadata;
use crate::objects::{Condition, Status};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Conditions {
    conditions: Vec<Condition>,
}

impl Conditions {
    pub fn convert(self, metadata: &Metadata) -> Status {
        let length = self.conditions.len();
        let ours = self.conditions.into_iter().enumerate().filter(|(_, condition)| condition.is_ours());
        Status { resource_version: metadata.resource_version.clone(), ours: ours.collect(), length }
    }
}
