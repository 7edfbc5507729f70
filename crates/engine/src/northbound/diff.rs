//! How one row in the database differs from the desired row.

use std::collections::BTreeSet;

use internment::ArcIntern;
use model::objects::Name;
use uuid::Uuid;

use super::replica::StoredRow;
use super::rows::{Acl, Member, RowId, Shape, Table};
use super::{DesiredRows, Replica, TouchedParts, TouchedRows};

pub enum Difference<'a> {
    /// It must be created with these members.
    Missing {
        shape: &'a Shape,
        members: Vec<Member>,
    },
    /// It may be deleted once no ACL names it. Until then these members should leave.
    Unwanted {
        stored: &'a StoredRow,
        leave: Vec<Member>,
    },
    /// A shared group that is no longer wanted. Each namespace takes its
    /// ports out in the commit that gives it a replacement, and the last deletes the row.
    Dissolving {
        stored: &'a StoredRow,
        leave: Vec<Member>,
    },
    Changed {
        stored: &'a StoredRow,
        edit: Edit<'a>,
    },
}

pub struct Edit<'a> {
    pub shape: &'a Shape,
    pub external_ids_differ: bool,
    pub rate_differs: bool,
    pub missing_masked: Vec<&'a Name>,
    pub extra_masked: Vec<&'a Name>,
    pub acls: Vec<AclEdit<'a>>,
    pub join: Vec<Member>,
    pub leave: Vec<Member>,
}

pub enum AclEdit<'a> {
    Add(&'a Acl),
    Update {
        uuid: Uuid,
        old: &'a Acl,
        new: &'a Acl,
    },
    /// With the ACL, if it is ours.
    Remove(Uuid, Option<&'a Acl>),
}

impl<'a> Edit<'a> {
    pub fn changes_shape(&self) -> bool {
        self.external_ids_differ || self.rate_differs || self.changes_masked_addresses() || !self.acls.is_empty()
    }

    pub fn changes_masked_addresses(&self) -> bool {
        !self.missing_masked.is_empty() || !self.extra_masked.is_empty()
    }

    fn of_members(shape: &'a Shape, join: Vec<Member>, leave: Vec<Member>) -> Self {
        let (missing_masked, extra_masked, acls) = Default::default();
        Self { shape, external_ids_differ: false, rate_differs: false, missing_masked, extra_masked, acls, join, leave }
    }

    fn compare_shape(&mut self, table: Table, stored: &'a StoredRow, replica: &'a Replica) {
        static NONE: BTreeSet<Name> = BTreeSet::new();
        let shape = self.shape;
        self.external_ids_differ = shape.external_ids != stored.external_ids;
        match table {
            Table::Meter => self.rate_differs = replica.rate(stored) != Some(shape.rate),
            Table::PortGroup => self.acls = compare_acls(&shape.acls, stored, replica),
            Table::AddressSet => {
                let wanted = shape.masked_addresses.as_deref().unwrap_or(&NONE);
                self.missing_masked = wanted.difference(&stored.masked_addresses).collect();
                self.extra_masked = stored.masked_addresses.difference(wanted).collect();
            }
        }
    }
}

/// Marks every desired row and every stored row as wholly touched.
pub fn all_rows_touched(desired: &DesiredRows, replica: &Replica) -> TouchedRows {
    let ids = desired.shapes().map(|(id, _)| id).chain(replica.rows().map(|(id, _)| id));
    TouchedRows(ids.map(|id| (id.clone(), TouchedParts::WHOLE)).collect())
}

/// Compares the touched parts of a row, in time proportional to their size.
pub fn compare<'a>(
    id: &RowId,
    touched: &TouchedParts,
    desired: &'a DesiredRows,
    replica: &'a Replica,
) -> Option<Difference<'a>> {
    let (shape, stored) = match (desired.shape(id), replica.row(id)) {
        (Some(shape), Some(stored)) => (shape, stored),
        (Some(shape), None) => return missing(id, shape, touched, desired),
        (None, None) => return None,
        (None, Some(stored)) if stored.is_bookkeeping() || replica.is_frozen(stored) => return None,
        (None, Some(stored)) => return unwanted(stored, touched),
    };
    let is_missing = |member: &Member| !stored.members.contains(member) && replica.can_hold(*member);
    let is_unwanted = |member: &Member| !desired.has(id, *member);
    let (join, leave) = if touched.every_member {
        (desired.members(id).filter(is_missing).collect(), stored.members.iter().copied().filter(is_unwanted).collect())
    } else {
        let (leave, join): (Vec<_>, Vec<_>) = touched.members.iter().copied().partition(is_unwanted);
        (
            join.into_iter().filter(is_missing).collect(),
            leave.into_iter().filter(|member| stored.members.contains(member)).collect(),
        )
    };
    let mut edit = Edit::of_members(shape, join, leave);
    if touched.shape {
        edit.compare_shape(id.table, stored, replica);
    }
    (edit.changes_shape() || !edit.join.is_empty() || !edit.leave.is_empty())
        .then_some(Difference::Changed { stored, edit })
}

fn missing<'a>(id: &RowId, shape: &'a Shape, touched: &TouchedParts, desired: &DesiredRows) -> Option<Difference<'a>> {
    if shape.external_ids.is_of_shared_group() && !touched.every_member {
        // The first namespace that needs a shared group creates it, with only its own ports.
        let members: Vec<_> = touched.members.iter().copied().filter(|member| desired.has(id, *member)).collect();
        return (!members.is_empty()).then_some(Difference::Missing { shape, members });
    }
    touched.shape.then(|| Difference::Missing { shape, members: desired.members(id).collect() })
}

fn unwanted<'a>(stored: &'a StoredRow, touched: &TouchedParts) -> Option<Difference<'a>> {
    let leave: Vec<_> = touched.members.iter().copied().filter(|member| stored.members.contains(member)).collect();
    if !stored.external_ids.is_of_shared_group() {
        return Some(Difference::Unwanted { stored, leave });
    }
    let leave = if touched.every_member { stored.members.iter().copied().collect() } else { leave };
    (!leave.is_empty() || stored.members.is_empty()).then_some(Difference::Dissolving { stored, leave })
}

/// An ACL's identity within its group is its `external_ids`.
fn compare_acls<'a>(wanted: &'a [ArcIntern<Acl>], group: &StoredRow, replica: &'a Replica) -> Vec<AclEdit<'a>> {
    let mut unmatched: rustc_hash::FxHashMap<_, _> = wanted.iter().map(|acl| (&acl.external_ids, &**acl)).collect();
    let mut edits = Vec::new();
    for &uuid in &group.children {
        let old = replica.acl(uuid);
        match old.and_then(|old| Some((old, unmatched.remove(&old.external_ids)?))) {
            Some((old, new)) if old == new => {}
            Some((old, new)) => edits.push(AclEdit::Update { uuid, old, new }),
            None => edits.push(AclEdit::Remove(uuid, old)),
        }
    }
    edits.extend(wanted.iter().filter_map(|acl| unmatched.remove(&acl.external_ids)).map(AclEdit::Add));
    edits
}
