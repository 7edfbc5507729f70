//! Answers questions by evaluating the ACLs that the controller would write.
//! The ACLs of other owners are not considered.

mod caveats;
mod evaluate;
mod explain;
mod lint;
mod locate;
mod matrix;
mod parties;
mod world;

pub use caveats::caveats;
pub use explain::{Explanation, Outcome, Place, Query, explain};
pub use lint::lint;
pub use locate::Target;
pub use matrix::{Connection, Matrix};
pub use parties::{Party, PartyKind};
pub use world::{World, is_placeholder};

use crate::objects::{Id, Problem};

/// How many problems a command spells out.
const SHOWN: usize = 10;

/// One line for each of the first few problems, and one that counts the rest.
pub fn summarise<'a>(mut problems: impl Iterator<Item = (&'a Id, Problem)>) -> Vec<String> {
    let mut lines: Vec<_> = problems.by_ref().take(SHOWN).map(|(id, problem)| format!("{id}: {problem}")).collect();
    let more = problems.count();
    lines.extend((more > 0).then(|| format!("There are {more} more such problems.")));
    lines
}
