//! How one row in the database differs from the desired row.

use internment::ArcIntern;
use uuid::Uuid;

use super::replica::StoredRow;
use super::rows::{Acl, Member, RowId, Shape, Table};
use super::{DesiredRows, Replica, TouchedParts, TouchedRows};

pub enum Difference<'a> {
    Missing(&'a Shape),
    /// It may be deleted once no ACL names it; until then these members should leave.
    Unwanted(&'a StoredRow, Vec<Member>),
    Changed(&'a StoredRow, Edit<'a>),
}

pub struct Edit<'a> {
    pub shape: &'a Shape,
    pub external_ids: bool,
    pub meter: bool,
    pub unexpected: bool,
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

impl Edit<'_> {
    pub fn changes_shape(&self) -> bool {
        self.external_ids || self.meter || self.unexpected || !self.acls.is_empty()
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
        (Some(shape), None) => return touched.shape.then_some(Difference::Missing(shape)),
        (None, None) => return None,
        (None, Some(stored)) if stored.is_bookkeeping() || replica.is_frozen(stored) => {
            return None;
        }
        (None, Some(stored)) => {
            return Some(Difference::Unwanted(
                stored,
                touched.members.iter().copied().filter(|member| stored.members.contains(member)).collect(),
            ));
        }
    };
    let missing = |member: &Member| !stored.members.contains(member) && replica.can_hold(*member);
    let unwanted = |member: &Member| !desired.has(id, *member);
    let (join, leave) = if touched.every_member {
        (desired.members(id).filter(missing).collect(), stored.members.iter().copied().filter(unwanted).collect())
    } else {
        let (leave, join): (Vec<_>, Vec<_>) = touched.members.iter().copied().partition(unwanted);
        (
            join.into_iter().filter(missing).collect(),
            leave.into_iter().filter(|member| stored.members.contains(member)).collect(),
        )
    };
    let edit = Edit {
        shape,
        external_ids: touched.shape && shape.external_ids != stored.external_ids,
        meter: touched.shape && id.table == Table::Meter && replica.rate(stored) != Some(shape.rate),
        unexpected: touched.shape && !stored.unexpected.is_empty(),
        acls: if touched.shape && id.table == Table::PortGroup {
            compare_acls(&shape.acls, stored, replica)
        } else {
            Vec::new()
        },
        join,
        leave,
    };
    (edit.changes_shape() || !edit.join.is_empty() || !edit.leave.is_empty())
        .then_some(Difference::Changed(stored, edit))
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
