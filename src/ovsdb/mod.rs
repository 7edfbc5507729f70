//! An OVSDB client (RFC 7047 and the extensions in ovsdb-server(7)) that knows
//! nothing of OVN or Kubernetes.

mod connection;
mod datum;
mod operation;
mod remote;
mod server;
mod tls;
mod update;

pub use connection::{Connection, Message};
pub use datum::{Atom, Datum};
pub use operation::{Failure, Operation, Verb, outcome};
pub use remote::{Remote, Remotes};
pub use server::{Progress, SERVER_MONITOR, ServerState};
pub use tls::TlsFiles;
#[cfg(test)]
pub use update::RowUpdate;
pub use update::{Columns, for_each_row};
