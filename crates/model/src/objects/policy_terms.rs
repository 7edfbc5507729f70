//! Where and how a policy decides.

use derive_more::Display;

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::Display,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    pub fn opposite(self) -> Self {
        if self == Self::Ingress { Self::Egress } else { Self::Ingress }
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Source,
    Destination,
}

impl Side {
    /// That of the pod which a policy governs.
    pub fn of_subject(direction: Direction) -> Self {
        if direction == Direction::Ingress { Self::Destination } else { Self::Source }
    }

    pub fn of_peer(direction: Direction) -> Self {
        Self::of_subject(direction.opposite())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Deny,
    Pass,
}

/// Where a policy decides. A tier gets the traffic that no earlier one has decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Display)]
pub enum Tier {
    Admin,
    #[serde(rename = "NetworkPolicy")]
    #[display("NetworkPolicy")]
    Namespace,
    Baseline,
}

/// How a policy's rules decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Semantics {
    /// The first rule that matches decides. Within a tier, the policy with the lower number goes first.
    Ordered { priority: u16 },
    /// The policy isolates its pods, and its rules only allow. A lax one isolates them only for TCP, UDP and SCTP.
    AllowList { is_lax: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Enforced,
    /// It changes no verdict, and only logs what it would deny.
    Staged,
}
