//! Rewrites that make the rows cost OVN less. docs/rows.md describes them for operators.
//!
//! `ovn-controller` expands each ACL on its own, into flows for each address that
//! it names. So a node pays for the number of ACLs times the size of their sets.
//! `sharing` and `last_rules` reduce the number of ACLs, and `subnets` the size of the sets. `guards`
//! keeps the number of ports from multiplying both, and `passing` halves the rest. `dormant` spares northd work.
//! `merging` and `own_priority` leave a node less to expand again when a pod starts. All are pure.
//!
//! `index/recipe.rs` applies them, and also leaves out the groups that have no port.
//! `tests` compares the result with the plain rows, packet by packet.

mod buckets;
mod dormant;
mod guards;
mod last_rules;
mod merging;
mod own_priority;
mod passing;
mod sharing;
mod subnets;
#[cfg(test)]
mod tests;

pub use buckets::{Buckets, Nodes};
pub use dormant::{MAX_POLICIES_FOR_DORMANCY, can_be_dormant, with_own_sets};
pub use guards::guard_fields;
pub use last_rules::{count_disjoint, place_last_rule};
pub use merging::MergedBlocks;
pub use own_priority::own_priority;
pub use passing::Passing;
pub use sharing::{Part, Placement, SharedEffect, SharedRule, count_parts, count_shared_rules, remainder, split};
pub use subnets::PodSubnets;

/// Which rows stand for the policies. All forms give the same verdicts. docs/rows.md lists the few cases at their edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A port group for each policy, an ACL for each rule, and every address listed.
    Plain,
    /// What `run` writes.
    Optimised,
    /// Optimised, but a policy that selects no port keeps its plain rows, so that `render` can show them.
    Preview,
}

impl Form {
    pub fn is_optimised(self) -> bool {
        self != Self::Plain
    }
}
