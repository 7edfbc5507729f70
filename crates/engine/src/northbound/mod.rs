//! The northbound database as data: the rows that should exist, a replica of those
//! that do, and the operations that close the difference. Nothing here does I/O.

mod columns;
mod desired;
mod diff;
mod fence;
mod identity_row;
mod owner;
mod release;
mod replica;
pub mod rows;
mod schema;
mod topology;
mod touched;
mod write;

pub use desired::{DesiredRows, Listing, Step};
pub use diff::{AclEdit, Difference, Edit, all_rows_touched, compare};
pub use fence::Fence;
pub use identity_row::IdentityRow;
pub use owner::{Owner, implied_kind, owner_pairs};
pub use release::{Release, VERSION_OPTION};
pub use replica::{DatabaseFacts, Monitor, Replica, ReplicaChanges, SequenceNumbers};
pub use schema::{Supported, marked};
pub use touched::{TouchedParts, TouchedRows};
pub use write::Transaction;

pub const DATABASE: &str = "OVN_Northbound";
