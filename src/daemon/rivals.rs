//! Lets two controllers that fight over rows name each other.

use crate::northbound::{Replica, Signature};
use crate::ovsdb::protocol::Operation;

pub struct Rivals {
    identity: String,
    /// The signature as last seen. One that was there when we connected may be from a fight long over.
    seen: Option<String>,
    /// The rival that the log has already named.
    named: Option<String>,
}

impl Rivals {
    pub fn new() -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let arguments: Vec<_> = std::env::args_os().skip(1).map(|text| text.to_string_lossy().into_owned()).collect();
        let identity = format!(
            "ovn-netpol {} on host {}, process {}, with the arguments: {:.1000}",
            env!("CARGO_PKG_VERSION"),
            host.trim(),
            std::process::id(),
            arguments.join(" ")
        );
        Self { identity, seen: None, named: None }
    }

    pub fn connected(&mut self, replica: &Replica) {
        self.seen = Signature::read(replica).map(str::to_owned);
    }

    pub fn sign(&self) -> Vec<Operation> {
        Signature::write(&self.identity)
    }

    /// Warns of a controller that has signed since the last look.
    pub fn look(&mut self, replica: &Replica) {
        let signature = Signature::read(replica);
        if signature == self.seen.as_deref() {
            return;
        }
        self.seen = signature.map(str::to_owned);
        if let Some(other) = signature.filter(|other| *other != self.identity && self.seen != self.named) {
            tracing::warn!(other, "another controller wants different rows; stop one, or give both the same flags");
            self.named.clone_from(&self.seen);
        }
    }
}
