//! The status of a policy, as it is and as it should be.

use serde::{Deserialize, Serialize};

use super::{Mode, Name, PolicyRef};

/// The part of a status condition that says something.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    pub r#type: Name,
    pub status: Name,
    pub reason: Name,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: Name,
}

impl Condition {
    pub fn is_ours(&self) -> bool {
        let r#type = self.r#type.split_once('-').map_or(&*self.r#type, |(r#type, _)| r#type);
        [Mode::Enforced, Mode::Staged].into_iter().any(|mode| mode.condition_type() == r#type)
    }

    /// The node that a condition of ours speaks for.
    pub fn node(&self) -> Option<&str> {
        self.r#type.split_once('-').map(|(_, node)| node)
    }
}

impl Mode {
    /// The type of our condition. With a database on each node, `-` and the node's name follow.
    pub fn condition_type(self) -> &'static str {
        match self {
            Self::Enforced => "Enforced",
            Self::Staged => "Staged",
        }
    }
}

/// What an edit of a policy's status needs to know of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub resource_version: Name,
    /// The conditions of ovn-netpol, each with its index in the list.
    pub ours: Vec<(usize, Condition)>,
    /// How many conditions the list has, whoever wrote them.
    pub length: usize,
}

/// What a policy's status should say.
pub struct Enforcement {
    pub policy: PolicyRef,
    pub mode: Mode,
    pub generation: i64,
    /// What it says now.
    pub status: Status,
    pub enforced: bool,
    pub reason: String,
    pub message: String,
}
