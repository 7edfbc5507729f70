//! Answers questions about a cluster, from the ACLs that the controller would write. It has no I/O and no clock.
//!
//! ```text
//! Snapshot --question--> Answer { result, diagnostics, completeness }
//! ```
//!
//! This crate is a part of the program `ovn-netpol`, and its items may change in any release.

pub mod agent;
mod answer;
pub mod check;
pub mod connections;
pub mod conversion;
mod diagnostic;
pub mod files;
pub mod logs;
pub mod promotion;
mod snapshot;
mod staged;

pub use answer::{Answer, Completeness, Gap};
pub use diagnostic::{Diagnostic, Mistake};
pub use snapshot::{Extent, NameFacts, Snapshot, Unread};
pub use staged::ENFORCED_KINDS;
