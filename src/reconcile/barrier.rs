//! The start-up barrier. Nothing is written until every kind is listed, since a
//! missing list looks just like a cluster in which all was deleted.

use std::collections::BTreeSet;

use crate::objects::Kind;

pub struct Barrier {
    unlisted: BTreeSet<Kind>,
}

impl Barrier {
    pub fn new(kinds: &[Kind]) -> Self {
        Self { unlisted: kinds.iter().copied().collect() }
    }

    pub fn note_list(&mut self, kind: Kind) {
        self.unlisted.remove(&kind);
    }

    pub fn is_open(&self) -> bool {
        self.unlisted.is_empty()
    }
}
