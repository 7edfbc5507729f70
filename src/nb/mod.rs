//! The northbound database: a replica of it, how that differs from the model,
//! and the operations that close the difference. Only `session` does I/O.

mod diff;
mod hazards;
mod replica;
mod schema;
mod session;
mod signature;
mod topology;
mod write;

pub use diff::{AclEdit, Difference, Edit, compare, everything};
pub use replica::{Changes, Monitor, Replica};
#[cfg(test)]
pub use schema::Supported;
pub use session::{Database, Event, History, Session};
pub use signature::Signature;
pub use write::{Batch, Fence};

pub const DATABASE: &str = "OVN_Northbound";
