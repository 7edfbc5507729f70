//! Answers questions by evaluating the very ACLs that the controller would
//! write, so that an answer and the enforcement cannot disagree.

mod explain;
mod lint;
mod matrix;
mod parties;
mod world;

pub use explain::{Explanation, Outcome, Query, Target, explain};
pub use lint::lint;
pub use matrix::{Connection, Matrix};
pub use parties::{Party, PartyKind};
pub use world::{World, is_placeholder};
