//! The northbound database as data: the rows that should exist, a replica of those
//! that do, and the operations that close the difference. Nothing here does I/O.

mod desired;
mod diff;
mod replica;
pub mod rows;
mod signature;
mod topology;
mod write;

pub use desired::{Counted, DesiredRows, Step};
pub use diff::{AclEdit, Difference, Edit, compare, everything};
pub use replica::{Changes, Monitor, Replica};
pub use signature::Signature;
pub use write::{Fence, Transaction};

pub const DATABASE: &str = "OVN_Northbound";
