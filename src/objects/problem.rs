//! What is wrong with an object.

use std::fmt;

/// Something in an object that could not be used as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub kind: ProblemKind,
    pub field: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    InvalidLogAnnotation,
    InvalidPolicy,
    OverBudget,
    UnknownField,
    UnsupportedPeer,
}

impl Problem {
    pub fn affects_enforcement(&self) -> bool {
        self.kind != ProblemKind::InvalidLogAnnotation
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}
