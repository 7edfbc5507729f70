//! Finds where the database differs from the index, and which lock key must repair it.
//!
//! Start-up, reconnection, garbage collection and the repair of drift all use this comparison.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::locks::LockKey;
use super::reshaped_policies::ReshapedPolicies;
use crate::index::Index;
use crate::northbound::rows::{Member, Pairs, RowId};
use crate::northbound::{Difference, Replica, TouchedRows, compare};

#[derive(Clone, Copy)]
pub struct RowComparison<'a> {
    pub index: &'a Index,
    pub replica: &'a Replica,
}

impl<'a> RowComparison<'a> {
    /// Keeps the rows that really differ. The echo of our own commit ends here.
    pub fn retain_differing(self, touched: &mut TouchedRows) {
        touched.0.retain(|id, parts| compare(id, parts, self.index.desired(), self.replica).is_some());
    }

    /// The differences within the touched rows, grouped by the lock key that must repair them.
    pub fn differences(self, touched: &TouchedRows) -> BTreeMap<LockKey, TouchedRows> {
        let mut work = BTreeMap::<LockKey, TouchedRows>::new();
        let reshaped = LazyCell::new(|| ReshapedPolicies::find(self));
        for (id, parts) in &touched.0 {
            let Some(difference) = compare(id, parts, self.index.desired(), self.replica) else { continue };
            let Some(owner) = self.lock_key_of(id) else { continue };
            let (members, shape) = match difference {
                // Masked addresses take the place of members, so both must change in one commit.
                Difference::Changed { edit, .. } if edit.changes_masked_addresses() => (None, true),
                Difference::Changed { edit, .. } => {
                    (Some([&edit.join[..], &edit.leave].concat()), edit.changes_shape())
                }
                Difference::Missing { members, .. } if self.is_shared_group(id) => (Some(members), false),
                Difference::Dissolving { leave, .. } if !leave.is_empty() => (Some(leave), false),
                _ => (None, true),
            };
            let Some(members) = members else {
                work.entry(owner).or_default().touch_whole_row(id);
                continue;
            };
            // A cluster policy's new rules must never meet its old pods, even if a refusal parts it from their namespaces.
            if shape && matches!(owner, LockKey::ClusterPolicy(_)) {
                work.entry(owner.clone()).or_default().row(id).members.extend(&members);
            }
            let is_shared_cluster_rule = self.is_shared_cluster_rule(id);
            for member in members {
                let mut keys = if is_shared_cluster_rule { reshaped.with_port(id, member, self) } else { Vec::new() };
                if keys.is_empty() {
                    // A pod's place in a cluster-wide row commits with the rest of its namespace.
                    let key = if matches!(owner, LockKey::Namespace(_)) { None } else { self.namespace_of(member) };
                    keys.push(key.unwrap_or_else(|| owner.clone()));
                }
                for key in keys {
                    work.entry(key).or_default().row(id).members.insert(member);
                }
            }
            if shape {
                work.entry(owner).or_default().row(id).shape = true;
            }
        }
        work
    }

    /// Whether these rows can be written under the lock of this one namespace.
    pub fn is_covered_by(self, key: &LockKey, touched: &TouchedRows) -> bool {
        let desired = self.index.desired();
        let is_covered = |id: &RowId| {
            let mut needs = desired.shape(id).into_iter().flat_map(|shape| shape.dependencies());
            self.lock_key_of(id).is_none_or(|owner| owner == *key)
                && needs.all(|needed| self.replica.row(&needed).is_some())
        };
        // A port that joins or leaves a shared group can also create or delete it.
        let comes_or_goes =
            |id: &RowId| desired.shape(id).is_some() != self.replica.row(id).is_some() && self.is_shared_group(id);
        let mut reshaped = touched.0.iter().filter(|(id, parts)| parts.shape || comes_or_goes(id)).map(|(id, _)| id);
        matches!(key, LockKey::Namespace(_)) && reshaped.all(is_covered)
    }

    pub fn is_shared_group(self, id: &RowId) -> bool {
        self.external_ids(id).is_some_and(Pairs::is_of_shared_group)
    }

    pub fn is_shared_cluster_rule(self, id: &RowId) -> bool {
        self.external_ids(id).is_some_and(Pairs::is_of_shared_cluster_rule)
    }

    /// Whether it is a shared group that each namespace joins and leaves in its own time.
    pub fn is_shared_by_namespaces(self, id: &RowId) -> bool {
        self.is_shared_group(id) && !self.is_shared_cluster_rule(id)
    }

    pub fn external_ids(self, id: &RowId) -> Option<&'a Pairs> {
        let stored = || Some(&self.replica.row(id)?.external_ids);
        self.index.desired().shape(id).map(|shape| &shape.external_ids).or_else(stored)
    }

    pub fn lock_key_of(self, id: &RowId) -> Option<LockKey> {
        Some(LockKey::of_row(id, self.external_ids(id)?, &self.index.settings().kinds))
    }

    pub fn namespace_of(self, member: Member) -> Option<LockKey> {
        let pod = self.index.endpoints().holders(member).find(|endpoint| endpoint.pod.is_some())?;
        Some(LockKey::Namespace(pod.id.namespace.clone()))
    }
}
