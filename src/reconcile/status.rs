//! Whether each policy is enforced, and if not, why.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Engine, LockKey};
use crate::objects::{Id, Kind, Object, Policy};

/// What a cluster policy's status should say.
pub struct Verdict {
    pub id: Id,
    pub policy: Arc<Policy>,
    pub enforced: bool,
    pub reason: String,
    pub message: String,
}

impl Engine {
    /// The verdict on each cluster policy, or `None` if no status can have fallen out of date.
    pub fn take_verdicts(&mut self) -> Option<Vec<Verdict>> {
        if !std::mem::take(&mut self.statuses_changed) {
            return None;
        }
        // Only the writer knows what is committed.
        if !self.can_write() {
            return Some(Vec::new());
        }
        let committed = self.index.cluster().policies(Kind::ClusterNetworkPolicy).map(|(id, _)| id.clone());
        // A policy that has never committed is in the queue only.
        let stuck = self.stuck.keys().filter_map(|key| match key {
            LockKey::ClusterPolicy(name) => Some(Id::global(Kind::ClusterNetworkPolicy, name.clone())),
            _ => None,
        });
        let ids: BTreeSet<_> = committed.chain(stuck).collect();
        Some(ids.iter().filter_map(|id| self.verdict(id)).collect())
    }

    pub fn unenforced_policies(&self) -> usize {
        let cluster = self.index.cluster();
        let flawed = cluster
            .policies(Kind::NetworkPolicy)
            .filter(|(id, policy)| !policy.problems.is_empty() || self.index.over_budget().contains_key(id));
        let verdicts = cluster.policies(Kind::ClusterNetworkPolicy).filter_map(|(id, _)| self.verdict(id));
        flawed.count() + verdicts.filter(|verdict| !verdict.enforced).count()
    }

    /// `None` while the policy is on its way to the database.
    fn verdict(&self, id: &Id) -> Option<Verdict> {
        let Some(Object::Policy(policy)) = self.latest(id) else { return None };
        let key = LockKey::of_object(id);
        let verdict = |enforced, reason: &str, message: &str| {
            let (reason, message) = (reason.to_owned(), message.to_owned());
            Some(Verdict { id: id.clone(), policy: policy.clone(), enforced, reason, message })
        };
        if let Some(message) = self.stuck.get(&key) {
            return verdict(false, "TransactionFailed", message);
        }
        if self.queue.slot(&key).is_some() {
            return None;
        }
        if !self.index.settings().tiers {
            let message = "This OVN has no ACL tiers. ClusterNetworkPolicy needs OVN 23.06 or later.";
            return verdict(false, "TiersUnsupported", message);
        }
        if !self.index.has_priorities(&id.name) {
            return verdict(false, "TierFull", "The policies before this one use up the tier's 32,764 ACL priorities.");
        }
        let problems: Vec<_> = policy.problems.iter().filter(|problem| problem.affects_enforcement()).take(5).collect();
        match problems.first() {
            Some(first) => {
                let message = problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
                verdict(false, &format!("{:?}", first.kind), &message)
            }
            None => verdict(true, "Enforced", "Every rule is committed to the northbound database."),
        }
    }
}
