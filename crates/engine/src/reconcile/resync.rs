//! Orders the work of a resync, in case it takes several commits.
//!
//! One change of an object can differ under several keys. An edit of a cluster policy moves the ports
//! of many namespaces, and a relabelled node moves between address sets. The database does not tell
//! which differences have one cause, so all that others depend on commits together: the cluster
//! policies, the members of the address sets, and each namespace that has a part in either.
//! What is left is a namespace's own rows, which it can change alone.

use std::collections::{BTreeMap, BTreeSet};

use model::objects::Tier;

use super::drift::RowComparison;
use super::locks::LockKey;
use crate::northbound::rows::{Acl, RowId, Shape, Table};
use crate::northbound::{TouchedParts, TouchedRows, all_rows_touched};

pub struct Resync {
    /// Every difference, in the order in which to commit.
    pub work: Vec<(LockKey, TouchedRows)>,
    /// A transaction is not closed between two of these keys, however large it is.
    pub inseparable: BTreeSet<LockKey>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// Cluster-wide rows that nothing uses yet, or whose change moves no member.
    Preparation,
    Together,
    Namespaces,
    /// At a first start. Any earlier, a Baseline rule would decide what a NetworkPolicy is about to.
    Baseline,
}

impl Resync {
    pub fn plan(comparison: RowComparison) -> Self {
        let desired = comparison.index.desired();
        let mut rows = all_rows_touched(desired, comparison.replica);
        // With no group in the database every port is open, so an allow that comes early changes
        // nothing. Shared groups that only allow can then be created whole, which is far quicker than port by port.
        let is_first_start = !comparison.replica.has_port_groups();
        let may_go_first =
            |id: &RowId| comparison.is_shared_by_namespaces(id) && desired.shape(id).is_some_and(Shape::only_allows);
        let shared: Vec<_> = rows.0.extract_if(.., |id, _| is_first_start && may_go_first(id)).collect();
        let mut work = comparison.differences(&rows);
        work.extend(shared.into_iter().map(|row| (LockKey::Row(row.0.clone()), TouchedRows([row].into()))));

        let entangled = if is_first_start { BTreeSet::new() } else { keys_around_new_and_old_rows(&work, comparison) };
        let turn = |(key, touched): &(LockKey, TouchedRows)| {
            if entangled.contains(key) { Turn::Together } else { turn_of(key, touched, comparison, is_first_start) }
        };
        let mut turns: Vec<_> = work.into_iter().map(|work| (turn(&work), work)).collect();
        turns.sort_by_key(|(turn, _)| *turn);
        let inseparable = turns.iter().filter(|(turn, _)| matches!(turn, Turn::Together | Turn::Baseline));
        Self {
            inseparable: inseparable.map(|(_, (key, _))| key.clone()).collect(),
            work: turns.into_iter().map(|(_, work)| work).collect(),
        }
    }
}

fn turn_of(key: &LockKey, touched: &TouchedRows, comparison: RowComparison, is_first_start: bool) -> Turn {
    let RowComparison { index, replica } = comparison;
    let moves_members_for_others = |(id, parts): (&RowId, &TouchedParts)| {
        let stays = replica.row(id).is_some() && index.desired().shape(id).is_some();
        stays && (parts.every_member || !parts.members.is_empty()) && is_for_others(id, comparison)
    };
    let is_baseline = |id| index.cluster().policy(id).is_some_and(|policy| policy.tier == Tier::Baseline);
    match key {
        LockKey::ClusterPolicy(id) if is_first_start && is_baseline(id) => Turn::Baseline,
        LockKey::ClusterPolicy(_) => Turn::Together,
        _ if touched.0.keys().any(|id| comparison.is_shared_cluster_rule(id)) => Turn::Together,
        _ if touched.0.iter().any(moves_members_for_others) => Turn::Together,
        LockKey::Namespace(_) => Turn::Namespaces,
        LockKey::Row(_) | LockKey::Topology | LockKey::DnsAnswers | LockKey::Backends(_) => Turn::Preparation,
    }
}

fn is_for_others(id: &RowId, comparison: RowComparison) -> bool {
    id.table == Table::AddressSet || matches!(comparison.lock_key_of(id), Some(LockKey::ClusterPolicy(_)))
}

/// A pod can be the first or last member of an address set or of a cluster policy's group, and its change then
/// creates or deletes that row. These are the keys that share such a row, by a member or by an ACL.
fn keys_around_new_and_old_rows(work: &BTreeMap<LockKey, TouchedRows>, comparison: RowComparison) -> BTreeSet<LockKey> {
    let (desired, replica) = (comparison.index.desired(), comparison.replica);
    let comes_or_goes = |id: &RowId| replica.row(id).is_some() != desired.shape(id).is_some();
    let mut keys_of_row = BTreeMap::<RowId, BTreeSet<LockKey>>::new();
    for (key, id) in work.iter().flat_map(|(key, rows)| rows.0.keys().map(move |id| (key, id))) {
        if comes_or_goes(id) && is_for_others(id, comparison) {
            let stored = replica.row(id).into_iter().flat_map(|row| row.members.iter().copied());
            let namespaces = desired.members(id).chain(stored).filter_map(|member| comparison.namespace_of(member));
            let policy = (id.table == Table::PortGroup).then(|| key.clone());
            keys_of_row.entry(id.clone()).or_default().extend(namespaces.chain(policy));
        }
        let stored_acls = replica.row(id).into_iter().flat_map(|row| &row.children).filter_map(|acl| replica.acl(*acl));
        let named =
            desired.shape(id).into_iter().flat_map(Shape::dependencies).chain(stored_acls.flat_map(Acl::dependencies));
        for set in named.filter(|named| named.table == Table::AddressSet && comes_or_goes(named)) {
            keys_of_row.entry(set).or_default().insert(key.clone());
        }
    }
    keys_of_row.into_values().filter(|keys| keys.len() > 1).flatten().collect()
}
