//! Notes of where the desired rows and the replica may differ.

use std::collections::{BTreeMap, BTreeSet};

use super::rows::{Member, RowId};

/// The parts of one row that may differ between the desired rows and the database.
#[derive(Clone, Debug, Default)]
pub struct TouchedParts {
    pub shape: bool,
    pub every_member: bool,
    pub members: BTreeSet<Member>,
}

impl TouchedParts {
    pub const WHOLE: Self = Self { shape: true, every_member: true, members: BTreeSet::new() };
}

/// Where to look for differences. It never says what to write.
#[derive(Clone, Debug, Default)]
pub struct TouchedRows(pub BTreeMap<RowId, TouchedParts>);

impl TouchedRows {
    pub fn row(&mut self, id: &RowId) -> &mut TouchedParts {
        self.0.entry(id.clone()).or_default()
    }

    pub fn touch_whole_row(&mut self, id: &RowId) {
        *self.row(id) = TouchedParts::WHOLE;
    }

    pub fn merge(&mut self, other: Self) {
        for (id, touched) in other.0 {
            let row = self.0.entry(id).or_default();
            row.shape |= touched.shape;
            row.every_member |= touched.every_member;
            row.members.extend(touched.members);
        }
    }

    /// Two namespaces can share one, when an address passes from a pod of one to a pod of the other.
    pub fn shares_member(&self, other: &Self) -> bool {
        other.0.iter().any(|(id, theirs)| self.0.get(id).is_some_and(|ours| !ours.members.is_disjoint(&theirs.members)))
    }
}
