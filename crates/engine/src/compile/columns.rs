//! Translates an ACL into the columns of its row.

use model::objects::{Action, Direction, Tier};

use super::{AclSpec, Group, LogName, Names, Purpose, RuleDomain, RuleRef, SetRef, SharedRule};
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
                Action::Allow if !self.passes => "allow-related",
                Action::Deny => "drop",
                Action::Allow | Action::Pass => "pass",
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
