//! Connects to the northbound database, loads a replica of it, and sends transactions.

mod schema;
mod session;
mod survey;

#[cfg(test)]
pub use schema::Supported;
pub use session::{Database, Event, History, Session};
