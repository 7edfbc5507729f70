//! Keeps a key that is behind from holding up another key's attempt.
//!
//! An attempt can change the rows of other keys. A pod does so by being the first with a
//! named port or an address family, or the first that a cluster policy selects here. A policy
//! does so by changing the buckets of a shared rule. All that commits together,
//! unless the other key is behind. Its part is then queued under it, and the rest commits now.

use std::collections::BTreeMap;

use super::backlog::Lag;
use super::drift::RowComparison;
use super::locks::LockKey;
use crate::northbound::TouchedRows;

type Deferred = BTreeMap<LockKey, TouchedRows>;

/// Takes the edits of ACLs whose owners are behind out of `touched`.
pub fn defer_acls(
    touched: &mut TouchedRows,
    comparison: RowComparison,
    lag: impl Fn(&LockKey) -> Option<Lag>,
) -> Deferred {
    let mut deferred = Deferred::new();
    touched.0.retain(|id, parts| {
        let owner = comparison.lock_key_of(id).filter(|owner| parts.shape && !matches!(owner, LockKey::Row(_)));
        let Some((lag, owner)) = owner.and_then(|owner| Some((lag(&owner)?, owner))) else { return true };
        let is_edit = comparison.replica.row(id).is_some() && comparison.index.desired().shape(id).is_some();
        match (&owner, lag) {
            // A pod must not commit without a cluster policy that is in force.
            (LockKey::ClusterPolicy(_), _) if is_edit => {
                parts.shape = false;
                deferred.entry(owner).or_default().row(id).shape = true;
                true
            }
            (LockKey::ClusterPolicy(_), Lag::RefusedChanges) => true,
            _ => {
                deferred.entry(owner).or_default().0.insert(id.clone(), std::mem::take(parts));
                false
            }
        }
    });
    deferred
}

/// Takes the ports of the namespaces that are behind out of the shared groups in `touched`.
/// They join or leave in the commit that changes their namespace's own ACLs.
pub fn defer_shared_ports(
    touched: &mut TouchedRows,
    comparison: RowComparison,
    lag: impl Fn(&LockKey) -> Option<Lag>,
) -> Deferred {
    let shared = touched.0.extract_if(.., |id, _| comparison.is_shared_by_namespaces(id));
    let mut deferred = Deferred::new();
    for (owner, rows) in comparison.differences(&TouchedRows(shared.collect())) {
        if matches!(owner, LockKey::Namespace(_)) && lag(&owner).is_some() {
            deferred.insert(owner, rows);
        } else {
            touched.merge(rows);
        }
    }
    deferred
}
