//! Answers questions by evaluating the ACLs that the controller would write.
//! The ACLs of other owners are not considered.

mod caveats;
mod changes;
mod comparison;
mod connection;
mod difference;
mod dns;
mod end;
mod evaluate;
mod examples;
mod explain;
mod fingerprint;
mod lint;
mod locate;
mod matrix;
pub mod names;
mod near_miss;
mod parties;
mod placeholders;
mod possible;
mod qualify;
mod query;
mod reach;
mod service;
mod summary;
pub mod unknown_labels;
mod witness;
mod world;

pub use caveats::caveats;
pub use changes::Verb;
pub use comparison::{Comparison, PolicyChange, Question, compare};
pub use connection::Connection;
pub use difference::ConnectionSet;
pub use dns::DNS_NAMESPACES;
pub(crate) use evaluate::Flow;
pub use explain::{Explanation, Outcome, Place};
pub use matrix::Matrix;
use model::objects::{Id, Problem};
pub use parties::{Parties, Party, PartyKind};
pub use placeholders::is_placeholder;
pub use qualify::Qualifier;
pub use query::{PortQuery, Query, Target, Traffic, is_listed};
pub use service::{ServiceCall, explain, find_service};
pub use summary::{SummaryLine, summarise_connections};
pub use world::World;

/// How many problems a command spells out.
const SHOWN: usize = 10;

/// One line for each of the first few problems, and one that counts the rest.
pub fn summarise<'a>(mut problems: impl Iterator<Item = (&'a Id, Problem)>) -> Vec<String> {
    let mut lines: Vec<_> = problems.by_ref().take(SHOWN).map(|(id, problem)| format!("{id}: {problem}")).collect();
    let more = problems.count();
    lines.extend((more > 0).then(|| format!("There are {more} more such problems.")));
    lines
}

/// Does the same work for the world before a change and the world after it.
fn on_two_cores<T: Send, U: Send>([before, after]: [T; 2], work: impl Fn(T) -> U + Sync) -> [U; 2] {
    std::thread::scope(|scope| {
        let before = scope.spawn(|| work(before));
        let after = work(after);
        [before.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), after]
    })
}
