//! The controller's logic, as a state machine with no I/O and no clock: events in, transactions out.
//!
//! ```text
//! event --> retry queue --> lock --> index --touched rows--> diff --> transaction
//!             ^     ^                  ^                                  |
//!           drift   +---- put back ----+---- undo, if it is refused ------+
//! ```
//!
//! While there is a writer, an event waits in the retry queue and reaches the
//! index only inside an attempt, and a refused attempt is undone. So the index
//! is what is committed plus what is in flight, and each transaction takes the
//! database from the rows of one cluster state to the rows of another. With no
//! writer, events go straight to the index, and the next writer begins with a resync.

mod backlog;
mod barrier;
mod batch;
mod contests;
mod coverage;
mod deferral;
mod drift;
mod enforcement;
mod engine;
mod locks;
mod reports;
mod reshaped_policies;
mod resync;
mod retry_queue;
#[cfg(test)]
mod tests;
mod writer;

pub use coverage::Coverage;
pub use engine::Engine;
pub use reports::{FailureReport, LastingFailure, Report};
