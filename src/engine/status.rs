//! What each cluster policy's status should say.

use super::{Engine, Key};
use crate::cluster::{Condition, Id, Kind, Name, Policy, Uid};

#[derive(Clone, Debug, PartialEq)]
pub struct StatusUpdate {
    pub name: Name,
    pub uid: Uid,
    pub old: Option<Condition>,
    /// With no type and no time: those are the writer's.
    pub new: Condition,
}

impl Engine {
    /// Every status that is out of date, or `None` if that list is as it was.
    pub fn take_status_updates(&mut self) -> Option<Vec<StatusUpdate>> {
        if !std::mem::take(&mut self.statuses_changed) {
            return None;
        }
        let updates = self.model.cluster().policies(Kind::ClusterNetworkPolicy).map(|(id, _)| id);
        // A policy that has never committed is in the queue only.
        let stuck = self.stuck.keys().filter_map(|key| match key {
            Key::ClusterPolicy(name) => Some(Id::global(Kind::ClusterNetworkPolicy, name.clone())),
            _ => None,
        });
        let ids: std::collections::BTreeSet<_> = updates.cloned().chain(stuck).collect();
        Some(ids.iter().filter_map(|id| self.status_update(id)).collect())
    }

    pub fn unenforced_policies(&self) -> usize {
        let cluster = self.model.cluster();
        let flawed = cluster
            .policies(Kind::NetworkPolicy)
            .filter(|(id, policy)| !policy.problems.is_empty() || self.model.over_budget().contains_key(id))
            .count();
        let verdicts = cluster.policies(Kind::ClusterNetworkPolicy).filter_map(|(id, policy)| self.verdict(id, policy));
        flawed + verdicts.filter(|(enforced, ..)| !enforced).count()
    }

    fn status_update(&self, id: &Id) -> Option<StatusUpdate> {
        let Some(crate::cluster::Object::Policy(policy)) = self.latest(id) else { return None };
        let (enforced, reason, message) = self.verdict(id, policy)?;
        let status = if enforced { "True" } else { "False" }.into();
        let new = Condition {
            status,
            reason: reason.into(),
            message,
            observed_generation: policy.generation,
            ..Condition::default()
        };
        let old = policy.condition.as_deref().cloned();
        let said =
            old.clone().map(|old| Condition { r#type: Name::default(), last_transition_time: Name::default(), ..old });
        (said.as_ref() != Some(&new)).then(|| StatusUpdate { name: id.name.clone(), uid: policy.uid.clone(), old, new })
    }

    /// `None` while the policy is on its way to the database.
    fn verdict(&self, id: &Id, policy: &Policy) -> Option<(bool, String, String)> {
        let key = Key::of_object(id);
        let not = |reason: &str, message: &str| Some((false, reason.to_owned(), message.to_owned()));
        if let Some(message) = self.stuck.get(&key) {
            return not("TransactionFailed", message);
        }
        if self.queue.slot(&key).is_some() {
            return None;
        }
        if !self.model.settings().tiers {
            return not(
                "TiersUnsupported",
                "This OVN has no ACL tiers. ClusterNetworkPolicy needs OVN 23.06 or later.",
            );
        }
        if !self.model.has_priorities(&id.name) {
            return not("TierFull", "The policies before this one use up the tier's 32,764 ACL priorities.");
        }
        let mut problems = policy.problems.iter().filter(|problem| problem.affects_enforcement()).peekable();
        match problems.peek() {
            Some(first) => not(
                &format!("{:?}", first.kind),
                &problems.take(5).map(ToString::to_string).collect::<Vec<_>>().join("; "),
            ),
            None => {
                Some((true, "Enforced".to_owned(), "Every rule is committed to the northbound database.".to_owned()))
            }
        }
    }
}
