//! Connects to the northbound database, loads a replica of it, and sends transactions.

mod hazards;
mod schema;
mod session;

#[cfg(test)]
pub use schema::Supported;
pub use session::{Database, Event, History, Session};
