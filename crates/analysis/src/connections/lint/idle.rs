//! The rules that can go without changing a verdict.

use std::collections::BTreeSet;

use model::objects::{Direction, Peer, Rule, first_few};

use super::finding::{RulePosition, Subject};
use super::{LintCheck, Linter};
use crate::Snapshot;
use crate::connections::witness::{IdleRule, RuleId, Search};

impl Linter<'_> {
    pub(super) fn check_idle_rules(&mut self, snapshot: &Snapshot) {
        let world = self.inventory.world;
        let lacks_policies = snapshot.unread.iter().any(|(kind, _)| kind.is_policy() && !kind.is_namespaced());
        let homes: BTreeSet<_> = self.policies().into_iter().map(|(id, _)| id.namespace.clone()).collect();
        let idle_rules = Search::new([world; 2], self.parties).find_idle_rules(&Vec::from_iter(homes));
        for IdleRule { rule: (id, index), direction, takers, is_repeat } in &idle_rules {
            let rules = world.cluster().policy(id).map_or(&[][..], |policy| policy.rules(*direction));
            let rule_of = |(policy, index): &RuleId| world.cluster().policy(policy)?.rules(*direction).get(*index);
            // A domain name can get any address. With a database it is judged by those that it has now.
            let is_for_names = rules.get(*index).is_some_and(|rule| rule.domain_names().next().is_some());
            let mut blocks = takers.iter().flatten().filter_map(rule_of).flat_map(Rule::blocks);
            let goes_by_address =
                snapshot.replica.is_some() || blocks.any(|it| it.size > 1 || it.cidr.prefix_len() > 0);
            // A Service can get other backends, so only a rule for every address and port is sure to cover it.
            let is_for_all = |rule: &Rule| rule.peers.contains(&Peer::Any) && rule.ports.is_all();
            let taking = || takers.iter().flatten().filter_map(rule_of);
            let has_services = rules.get(*index).into_iter().chain(taking()).any(|it| it.services().next().is_some());
            if has_services && !taking().any(is_for_all) {
                continue;
            }
            // A policy that we have not read may pass traffic over the rules that seem to take it.
            if (is_for_names && goes_by_address) || (!is_repeat && lacks_policies) {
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
