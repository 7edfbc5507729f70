//! Finds the cluster policies with which a port must join or leave a shared rule.
//!
//! A policy's last rule is on a shared group, and its other rules are on its own. Where its own rows are to be repaired,
//! both must change in one commit, even if a refusal parts that policy from the others and from the namespaces.

use rustc_hash::FxHashMap;

use super::drift::RowComparison;
use super::locks::LockKey;
use crate::northbound::rows::{Member, RowId, Table, key};
use crate::northbound::{TouchedParts, compare};

/// The policies whose own ACLs or shared rules differ, by each shared rule and port that they have or are to have.
pub struct ReshapedPolicies<'a>(FxHashMap<(&'a str, Member), Vec<LockKey>>);

impl<'a> ReshapedPolicies<'a> {
    pub fn find(comparison: RowComparison<'a>) -> Self {
        let (desired, replica) = (comparison.index.desired(), comparison.replica);
        let wanted = desired.shapes().map(|(id, shape)| (id, &shape.external_ids));
        let stored = replica.rows().map(|(id, row)| (id, &row.external_ids));
        let shape_only = TouchedParts { shape: true, ..TouchedParts::default() };
        let mut policies = FxHashMap::<_, Vec<_>>::default();
        for (id, external_ids) in wanted.chain(stored).filter(|(id, _)| id.table == Table::PortGroup) {
            let Some(rules) = external_ids.get(key::SHARES) else { continue };
            let Some(policy @ LockKey::ClusterPolicy(_)) = comparison.lock_key_of(id) else { continue };
            if compare(id, &shape_only, desired, replica).is_none() {
                continue;
            }
            let stored_ports = replica.row(id).into_iter().flat_map(|row| row.members.iter().copied());
            for port in desired.counted_members(id).chain(stored_ports) {
                rules.split(' ').for_each(|rule| policies.entry((rule, port)).or_default().push(policy.clone()));
            }
        }
        Self(policies)
    }

    pub fn with_port(&self, shared_group: &RowId, port: Member, comparison: RowComparison<'a>) -> Vec<LockKey> {
        let rule = comparison.external_ids(shared_group).and_then(|ids| ids.get(key::SHARED_RULE));
        rule.and_then(|rule| self.0.get(&(rule, port))).cloned().unwrap_or_default()
    }
}
