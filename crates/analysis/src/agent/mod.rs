//! What the agent on a node knows. `src/agent` does its I/O.
//!
//! ```text
//! ACL log ---> AddressBook (who had the address then) ---> FlowHistory
//! OpenFlow's counters ---> AclOrigins (which rules a cookie is for) ---> RuleCounters
//! ```

mod address_book;
mod counters;
mod history;
mod origins;
mod record;
mod usage;

pub use address_book::AddressBook;
pub use counters::{FlowCounter, RuleCounters, RuleUsage, SavedCounters, Tally};
pub use history::{FlowHistory, Loss, SavedHistory};
pub use origins::{AclOrigins, Cookies};
pub use record::{FlowRecord, SeenEnd, SeenPod};
pub use usage::{RuleTotal, Usage};
