//! Decides which addresses each domain name has now, and when to ask again. It has no I/O and no clock.
//!
//! ```text
//! names in policies --+                +--> lookups to make
//! lookups, resolvers -+--> Tracker ----+
//! sets found in NB ---+    (leases)    +--> DnsAnswer objects --> engine
//! ```

mod leases;
mod resolvers;
#[cfg(test)]
mod tests;
mod tracker;

use std::net::IpAddr;
use std::time::Duration;

use model::objects::Name;
pub use resolvers::{ResolverEdit, Resolvers};
pub use tracker::Tracker;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long an address stays after its TTL has run out.
    pub grace: Duration,
    /// How long after its TTL the last answer stays, if no other comes.
    pub outage: Duration,
    pub names: usize,
    /// Of one name.
    pub addresses: usize,
    pub queries_per_second: u32,
}

/// The addresses that an answer holds, each with its TTL.
pub type Records = Vec<(IpAddr, Duration)>;

/// What the servers said of one name.
#[derive(Debug)]
pub struct Lookup {
    /// By family: the records, of which there may be none, or why no server answered.
    pub families: [Result<Records, Name>; 2],
    /// Of all the records, with the CNAMEs that led to them.
    pub least_ttl: Option<Duration>,
    /// How many servers were asked.
    pub servers: u32,
}
