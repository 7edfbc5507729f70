//! What a test asks of the probe in a pod, and what it answers. Each line of either is a JSON list.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];
}

/// Sends some bytes once, and waits for their echo.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub protocol: Protocol,
    pub to: SocketAddr,
    pub size: usize,
    pub patience: Duration,
    /// Whether to use the connection of the last such attempt to that address, and to keep it open.
    pub holds_connection: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Echoed,
    Dropped,
    /// A router has answered that the packet does not fit the path.
    TooBig,
    Failed(String),
}
