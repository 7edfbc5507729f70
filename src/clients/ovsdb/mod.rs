//! Connections to an OVSDB server.

mod connection;
mod remote;
mod server;
mod tls;

pub use connection::{Message, RpcConnection};
pub use remote::{Remote, Remotes};
pub use server::{SERVER_MONITOR, ServerProgress, ServerState};
pub use tls::TlsFiles;
