//! Reads `ovn-controller`'s ACL log, and suggests policies from it. It has no I/O.
//!
//! ```text
//! text --> Line --> Decoder --> Entry --+--> Summary
//!                   (who, and why)      +--> Suggester --> NetworkPolicies
//! ```

mod decoder;
mod directory;
mod line;
mod manifest;
mod reasons;
mod recorded;
mod selectors;
mod suggest;
mod summary;
mod time;
mod view;

pub use decoder::{DecodedLine, LineDecoder, LogEntry, Verdict};
pub use directory::LoggedEnd;
pub(crate) use directory::neighbourhood;
pub use line::{Line, LoggedTraffic, Parsed};
pub use reasons::Reason;
pub use recorded::add_recorded_pods;
pub use selectors::WorkloadLabels;
pub(crate) use selectors::shared_labels;
pub use suggest::{Suggester, Suggestion};
pub use summary::{Sightings, Summary, SummaryRow};
pub use view::ClusterView;

/// The most distinct connections that are kept. It bounds the memory, whatever a log holds.
pub const MAX_KEPT: usize = 50_000;
