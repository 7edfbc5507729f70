//! An ACL as the compiler means it, and its translation into columns.

use model::objects::{Action, Direction, LogLevels, PolicyRef, Tier};

use super::{Expr, Group, LogName, Names, RuleDomain, SetRef, SharedRule};
use crate::northbound::owner_pairs;
use crate::northbound::rows::{Acl, Pairs, key};

/// Tier 0 is left to the CNI, and to the ACLs of staged policies, which decide nothing.
pub fn ovn_tier(tier: Tier) -> u8 {
    match tier {
        Tier::Admin => 1,
        Tier::Namespace => 2,
        Tier::Baseline => 3,
    }
}

/// The `external_ids` by which a shared rule's groups and ACLs are found and understood.
pub(super) fn shared_pairs(rule: &SharedRule) -> [(&str, &str); 2] {
    [(key::SHARED_RULE, rule.name()), (key::ALLOWS, rule.meaning())]
}

/// One rule of a policy. Its direction is that of the ACL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleRef {
    pub policy: PolicyRef,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Rule,
    /// Stands in for a Deny or a Pass on the pods whose named port is past their namespace's budget.
    OverBudget,
    /// A part of the rules of one or more policies.
    SharedRule,
    DefaultDeny,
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
    /// Whether the ACL is there only for the sake of a drop beside it.
    pub fn serves_a_drop(self) -> bool {
        matches!(self, Self::Essential | Self::Recheck { .. })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rule => "rule",
            Self::OverBudget => "over-budget",
            Self::SharedRule => "shared-rule",
            Self::DefaultDeny => "default-deny",
            Self::Essential => "essential",
            Self::Recheck { .. } => "recheck",
            Self::OwnNode => "own-node",
            Self::Probes => "probes",
            Self::Admitted => "admitted",
            Self::NotAdmitted => "not-admitted",
            Self::StagedDeny => "staged-deny",
            Self::StagedAllow => "staged-allow",
            Self::Tracking => "tracking",
        }
    }
}

#[derive(Clone, Debug)]
pub struct AclSpec<S> {
    pub purpose: Purpose,
    pub direction: Direction,
    pub tier: Tier,
    pub priority: u16,
    pub action: Action,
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
        let Self { purpose, direction, tier, priority, action, log, when, rule, domain, piece } = self;
        AclSpec { purpose, direction, tier, priority, action, log, when: f(when), rule, domain, piece }
    }
}

impl AclSpec<SetRef> {
    /// The row for this ACL on its group.
    pub(super) fn columns<S>(&self, group: &Group<S>, r#match: String, names: &Names, tiers: bool) -> Acl {
        let owner = group.owner.as_ref();
        let is_staged = matches!(self.purpose, Purpose::StagedDeny | Purpose::StagedAllow);
        let rule = self.rule.as_ref().filter(|_| !is_staged).map(|rule| rule.index.to_string());
        let copy_of = self.rule.as_ref().filter(|_| is_staged);
        let copy_of = copy_of.map(|RuleRef { policy, index }| format!("{}, rule {index}", policy.id()));
        let (tier, tier_id) = match self.purpose {
            Purpose::Recheck { tier } => (tier, Some(tier.to_string())),
            _ if is_staged => (0, None),
            _ => (ovn_tier(self.tier), None),
        };
        let piece = (self.piece > 0).then(|| self.piece.to_string());
        let ids = (owner.into_iter().flat_map(owner_pairs))
            .chain(group.shared.iter().flat_map(shared_pairs))
            .chain([(key::DIRECTION, self.direction.as_str())])
            .chain(rule.as_deref().map(|rule| (key::RULE, rule)))
            .chain(piece.as_deref().map(|piece| (key::PIECE, piece)))
            .chain(copy_of.as_deref().map(|rule| (key::COPY_OF, rule)))
            .chain(self.domain.as_ref().map(|domain| (key::DOMAIN_NAME, domain.name.as_str())))
            .chain(tier_id.as_deref().map(|tier| (key::TIER, tier)));
        let severity = self.log.of(self.action);
        let egress = self.direction == Direction::Egress;
        Acl {
            name: Some(self.log_name(group, rule.as_deref()).fitted()),
            direction: if egress { "from-lport" } else { "to-lport" }.into(),
            tier: if tiers { tier } else { 0 },
            priority: self.priority,
            r#match: r#match.into(),
            action: match self.action {
                Action::Allow => "allow-related",
                Action::Deny => "drop",
                Action::Pass => "pass",
            }
            .into(),
            log: severity.is_some(),
            severity: severity.map(|severity| severity.as_str().into()),
            meter: severity.map(|_| names.meter(self.log.rate).name),
            label: self.domain.as_ref().filter(|_| self.action == Action::Allow).map_or(0, RuleDomain::label),
            // So that an egress rule sees a Service's backend and not its VIP.
            options: egress.then_some(("apply-after-lb", "true")).into_iter().collect(),
            external_ids: Pairs::marked(self.purpose.as_str(), ids),
        }
    }

    fn log_name<S>(&self, group: &Group<S>, rule: Option<&str>) -> LogName {
        let of_domain = rule.zip(self.domain.as_ref()).map(|(rule, domain)| format!("{rule}.{}", domain.position));
        let detail = of_domain.as_deref().or(rule).unwrap_or(self.purpose.as_str());
        match &group.owner {
            Some(owner) => LogName::new(owner, self.direction, detail),
            None if group.shared.is_some() => LogName::of_text("shared".to_owned(), self.direction, detail),
            None => LogName::of_text("cluster".to_owned(), self.direction, detail),
        }
    }
}
