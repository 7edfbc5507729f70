//! The start-up barrier. Nothing is written until every kind is listed, since a
//! partial view of the cluster would delete rows that are still needed.

use std::collections::BTreeSet;

use model::objects::Kind;

pub struct Barrier {
    unlisted: BTreeSet<Kind>,
    /// Those of them that we have no right to list. We go on without them, and leave their rows alone.
    forbidden: BTreeSet<Kind>,
}

impl Barrier {
    pub fn new(kinds: &[Kind]) -> Self {
        Self { unlisted: kinds.iter().copied().collect(), forbidden: BTreeSet::new() }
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

    pub fn forbidden(&self) -> &BTreeSet<Kind> {
        &self.forbidden
    }

    pub fn is_open(&self) -> bool {
        self.unlisted == self.forbidden
    }
}
