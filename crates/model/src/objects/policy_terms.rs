//! Where and how a policy decides.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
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
        match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Deny,
    Pass,
}

/// Where a policy decides. A tier gets the traffic that no earlier one has decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Tier {
    Admin,
    #[serde(rename = "NetworkPolicy")]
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

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Enforced,
    /// It changes no verdict, and only logs what it would deny.
    Staged,
}
