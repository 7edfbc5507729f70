//! Connects to the northbound database, loads a replica of it, and sends transactions.

mod session;
mod survey;

pub use session::{Database, Event, History, Session};
