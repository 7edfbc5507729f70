//! Connections to an OVSDB server.

mod connection;
mod remote;
mod server;
mod tls;

pub use connection::{Connection, Message};
pub use remote::{Remote, Remotes};
pub use server::{Progress, SERVER_MONITOR, ServerState};
pub use tls::TlsFiles;
