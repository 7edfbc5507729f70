//! The rules that can go without changing a verdict.

use std::collections::BTreeSet;

use model::objects::{Direction, first_few};

use super::finding::{RulePosition, Subject};
use super::{LintCheck, Linter};
use crate::connections::witness::{IdleRule, Search};

impl Linter<'_> {
    /// Where domain names have their present addresses, a rule for one may be covered only for now.
    pub(super) fn check_idle_rules(&mut self, names_have_addresses: bool) {
        let world = self.inventory.world;
        let homes: BTreeSet<_> = self.policies().into_iter().map(|(id, _)| id.namespace.clone()).collect();
        let idle_rules = Search::new([world; 2], self.parties).find_idle_rules(&Vec::from_iter(homes));
        for IdleRule { rule: (id, index), direction, takers, is_repeat } in &idle_rules {
            let rules = world.cluster().policy(id).map_or(&[][..], |policy| policy.rules(*direction));
            if names_have_addresses && rules.get(*index).is_some_and(|rule| rule.domain_names().next().is_some()) {
                continue;
            }
            let names = takers.iter().map(|taker| match taker {
                Some((policy, index)) if policy == id => format!("its {}", RulePosition(*direction, *index)),
                Some((policy, index)) => format!("{} of {policy}", RulePosition(*direction, *index)),
                None => "the default deny of NetworkPolicies".to_owned(),
            });
            let names = first_few(&names.collect::<Vec<_>>());
            let (check, mut message) = match is_repeat {
                true => (LintCheck::RedundantRule, format!("it can go, since all its traffic is covered by {names}")),
                false => {
                    (LintCheck::ShadowedRule, format!("it has no effect, since all its traffic is taken by {names}"))
                }
            };
            let idle_beside = idle_rules.iter().filter(|it| it.rule.0 == *id && it.direction == *direction).count();
            let loses_all = !id.namespace.is_empty() && rules.len() == idle_beside;
            // Without that, a policy that has no egress rule does not isolate egress.
            if loses_all && *direction == Direction::Egress {
                message += ". Without it, the policy isolates egress only if policyTypes lists Egress";
            }
            self.report(check, Subject::Policy(id, Some((*direction, *index))), message);
        }
    }
}
