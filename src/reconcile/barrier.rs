//! The start-up barrier. Nothing is written until every kind is listed, since a
//! missing list looks just like a cluster in which all was deleted.

use std::collections::BTreeSet;

use crate::northbound::{Owner, Replica};
use crate::objects::Kind;

pub struct Barrier {
    unlisted: BTreeSet<Kind>,
    /// Those of them that we have no right to list.
    forbidden: BTreeSet<Kind>,
    /// Whether the database holds rows of a forbidden kind. To write would delete them.
    has_forbidden_rows: bool,
}

impl Barrier {
    pub fn new(kinds: &[Kind]) -> Self {
        Self { unlisted: kinds.iter().copied().collect(), forbidden: BTreeSet::new(), has_forbidden_rows: false }
    }

    pub fn note_list(&mut self, kind: Kind) {
        self.unlisted.remove(&kind);
        self.forbidden.remove(&kind);
    }

    pub fn note_forbidden(&mut self, kind: Kind) {
        if self.unlisted.contains(&kind) {
            self.forbidden.insert(kind);
        }
    }

    pub fn check_for_forbidden_rows(&mut self, replica: Option<&Replica>) {
        let rows = || replica.into_iter().flat_map(Replica::rows).filter_map(|(_, row)| Owner::of(&row.external_ids));
        self.has_forbidden_rows = self.forbidden.iter().any(|kind| rows().any(|owner| owner.is_of_kind(*kind)));
    }

    pub fn is_open(&self) -> bool {
        self.unlisted == self.forbidden && !self.has_forbidden_rows
    }
}
