//! Whether each policy is enforced, and if not, why.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Engine, LockKey};
use crate::objects::{Id, Name, Object, Policy, Verdict};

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
        let no_namespace = Name::default();
        let committed = self.index.cluster().policies_in(&no_namespace).map(|(id, _)| id.clone());
        // A policy that has never committed is in the queue only.
        let stuck = self.stuck.keys().filter_map(|key| match key {
            LockKey::ClusterPolicy(id) => Some(id.clone()),
            _ => None,
        });
        let ids: BTreeSet<_> = committed.chain(stuck).collect();
        Some(ids.iter().filter_map(|id| self.verdict(id)).collect())
    }

    pub fn unenforced_policies(&self) -> usize {
        let is_unenforced = |(id, policy): &(&Id, &Arc<Policy>)| match policy.status {
            Some(_) => self.verdict(id).is_some_and(|verdict| !verdict.enforced),
            None => !policy.problems.is_empty() || self.index.over_budget().contains_key(id),
        };
        self.index.cluster().policies().filter(is_unenforced).count()
    }

    /// `None` while the policy is on its way to the database.
    fn verdict(&self, id: &Id) -> Option<Verdict> {
        let Some(Object::Policy(policy)) = self.latest(id) else { return None };
        let key = LockKey::of_object(id);
        let verdict = |enforced, reason: &str, message: &str| {
            let (reason, message) = (reason.to_owned(), message.to_owned());
            Some(Verdict {
                policy: policy.source.clone(),
                generation: policy.generation,
                status: policy.status.as_deref()?.clone(),
                enforced,
                reason,
                message,
            })
        };
        if let Some(message) = self.stuck.get(&key) {
            return verdict(false, "TransactionFailed", message);
        }
        if self.queue.slot(&key).is_some() {
            return None;
        }
        let problems: Vec<_> = self.index.shortfalls_of(policy).take(5).collect();
        match problems.first() {
            Some(first) => {
                let message = problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
                verdict(false, &format!("{:?}", first.kind), &message)
            }
            None => verdict(true, "Enforced", "Every rule is committed to the northbound database."),
        }
    }
}
