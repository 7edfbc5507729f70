//! The rules that can go without changing a verdict.

use std::collections::BTreeSet;

use model::objects::{Direction, first_few};

use super::finding::Subject;
use super::{LintCheck, Linter};
use crate::connections::witness::{IdleRule, Search};

impl Linter<'_> {
    pub(super) fn check_idle_rules(&mut self) {
        let world = self.inventory.world;
        let homes: BTreeSet<_> = self.policies().into_iter().map(|(id, _)| id.namespace.clone()).collect();
        let idle_rules = Search::new([world; 2], self.parties).find_idle_rules(&Vec::from_iter(homes));
        for IdleRule { rule: (id, index), direction, takers, is_repeat } in &idle_rules {
            let names = takers.iter().map(|taker| match taker {
                Some((policy, index)) if policy == id => format!("its {direction}[{index}]"),
                Some((policy, index)) => format!("{direction}[{index}] of {policy}"),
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
            let loses_all = world
                .cluster()
                .policy(id)
                .is_some_and(|policy| policy.is_allow_list() && policy.rules(*direction).len() == idle_beside);
            // Without that, a policy that has no egress rule does not isolate egress.
            if loses_all && *direction == Direction::Egress {
                message += ". If you delete it, list Egress in policyTypes";
            }
            self.report(check, Subject::Policy(id, Some((*direction, *index))), message);
        }
    }
}
