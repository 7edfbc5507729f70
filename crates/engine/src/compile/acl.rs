//! An ACL as the compiler means it.

use model::objects::{Action, Direction, LogLevels, PolicyRef, Tier};

use super::{Expr, RuleDomain};

/// One rule of a policy. Its direction is that of the ACL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleRef {
    pub policy: PolicyRef,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    Rule,
    /// Stands in for a Deny or a Pass on the pods whose named port is past their namespace's budget.
    OverBudget,
    /// A part of the rules of one or more policies.
    SharedRule,
    DefaultDeny,
    /// Allows what the rules of NetworkPolicies have passed to the next tier.
    AllowPassed,
    /// The same for one rule, which it logs.
    RuleLog,
    /// What a pod needs even when all else is denied.
    Essential,
    /// Sends a connection that a drop has blocked through this OVN tier and on to the drop again.
    Recheck {
        tier: u8,
    },
    OwnNode,
    /// Lets a node past the CNI's own ACLs. It changes no verdict of a policy.
    Probes,
    Admitted,
    NotAdmitted,
    /// Logs a new connection that staged policies would deny.
    StagedDeny,
    /// Takes a new connection that they would not deny past that log.
    StagedAllow,
    /// Makes a switch track connections, and matches nothing that OVN does not allow anyway.
    Tracking,
}

impl Purpose {
    /// Whether it can change the verdict on a new connection.
    pub fn decides(self) -> bool {
        !matches!(self, Self::Recheck { .. } | Self::RuleLog)
    }

    /// Whether the ACL is there only for the sake of a drop beside it.
    pub fn serves_a_drop(self) -> bool {
        matches!(self, Self::Essential | Self::Recheck { .. })
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug)]
pub struct AclSpec<S> {
    pub purpose: Purpose,
    pub direction: Direction,
    pub tier: Tier,
    pub priority: u16,
    pub action: Action,
    /// Whether this allow is written as a `pass`, which `optimise/passing.rs` explains.
    pub passes: bool,
    pub log: LogLevels,
    pub when: Expr<S>,
    /// The rule that it stands for or, in an ACL of staged policies, repeats. A shared rule stands for many, and
    /// so each policy's `PortFeed` names its own.
    pub rule: Option<RuleRef>,
    /// For an ACL that has one domain name as its peer.
    pub domain: Option<RuleDomain>,
    /// Which of the pieces of its rule, or of that name, the ACL is for.
    pub piece: usize,
}

impl<S> AclSpec<S> {
    pub fn map<T>(self, f: impl FnOnce(Expr<S>) -> Expr<T>) -> AclSpec<T> {
        let Self { purpose, direction, tier, priority, action, passes, log, when, rule, domain, piece } = self;
        AclSpec { purpose, direction, tier, priority, action, passes, log, when: f(when), rule, domain, piece }
    }
}
