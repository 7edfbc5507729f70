//! Answers questions by evaluating the ACLs that the controller would write, together with those of other owners.

mod assertions;
mod caveats;
mod changes;
mod cni_changes;
mod comparison;
mod connection;
mod described;
mod difference;
mod dns;
mod end;
mod evaluate;
mod examples;
mod explain;
mod explanation;
mod fingerprint;
mod foreign;
mod governing;
mod isolation;
mod lint;
mod locate;
mod matrix;
mod mistakes;
mod names;
mod near_matches;
mod near_miss;
mod parties;
mod pattern;
mod placeholders;
mod possible;
mod prediction;
mod preflight;
mod present;
mod proposal;
mod qualify;
mod query;
mod question;
mod reach;
mod reasons;
mod rule_uses;
mod service;
mod service_peers;
mod stored;
mod stored_acls;
mod subnets;
mod summary;
mod unknown_labels;
mod witness;
mod world;

pub use assertions::{Counterexample, Outcome, prove};
pub use changes::ChangeKind;
pub use comparison::{Comparison, ComparisonReasons, PolicyChange, compare};
pub use connection::Connection;
pub use difference::ConnectionSet;
pub use dns::DNS_NAMESPACES;
pub(crate) use evaluate::Flow;
pub use explanation::{DirectionVerdict, Explanation, Place, ServiceCall, StoredAcl};
pub use isolation::IsolatedDirections;
pub use lint::{LintCheck, LintFinding, add_unused_rules, lint};
pub use matrix::{Listing, Matrix, MatrixQuestion};
pub use names::add_stored_answers;
pub use parties::{Parties, Party, PartyKind};
pub use pattern::PartyPattern;
pub use placeholders::is_placeholder;
pub use preflight::{Preflight, VerdictChange, VerdictShift};
pub use proposal::Proposal;
pub use query::{PortQuery, Query, Target, Traffic, is_listed};
pub use question::Question;
pub use reasons::Cause;
pub use rule_uses::RuleUses;
pub use service_peers::{add_backends, unknown_services};
pub use stored_acls::AclTables;
pub use summary::{EndShape, LineEnd, SummaryLine};
pub use world::World;

/// Does the same work for both sides of a comparison.
fn on_two_cores<T: Send, U: Send>([before, after]: [T; 2], work: impl Fn(T) -> U + Sync) -> [U; 2] {
    rayon::join(|| work(before), || work(after)).into()
}
