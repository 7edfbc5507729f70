//! Lets two controllers that fight over rows name each other.

use engine::northbound::{IdentityRow, Replica};
use engine::ovsdb::Operation;

pub struct Rivals {
    identity: String,
    /// The identity last seen in the row. One that was there when we connected may be from a fight long over.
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
        self.seen = IdentityRow::read(replica).map(str::to_owned);
    }

    pub fn announce(&self) -> Vec<Operation> {
        IdentityRow::write(&self.identity)
    }

    /// Warns of a controller that has put its identity in the row since the last call.
    pub fn warn_of_new_rival(&mut self, replica: &Replica) {
        let identity_row = IdentityRow::read(replica);
        if identity_row == self.seen.as_deref() {
            return;
        }
        self.seen = identity_row.map(str::to_owned);
        if let Some(other) = identity_row.filter(|other| *other != self.identity && self.seen != self.named) {
            tracing::warn!(other, "another controller wants different rows; stop one, or give both the same flags");
            self.named.clone_from(&self.seen);
        }
    }
}
