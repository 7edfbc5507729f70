//! The pure compiler: policies in, port groups and their ACLs out.
//!
//! Its output names pods by [`Feed`], never one by one, so it depends on no
//! pod. The index fills each feed and links the ACLs to the resulting sets.

mod acl;
mod columns;
mod compiler;
mod expr;
mod group;
mod isolation;
mod key;
mod log_name;
mod match_text;
mod name_text;
mod names;
mod optimise;
mod pieces;
mod priorities;
mod set_edits;
mod staging;

pub use acl::{AclSpec, Purpose, RuleRef};
pub use columns::ovn_tier;
pub use compiler::{Compiler, names_ports_by_peer};
pub use expr::{Expr, SetRef, Side, SpecialTraffic};
pub use group::{Feed, Group, GroupKey, Sink};
pub use isolation::Isolation;
pub use log_name::LogName;
pub use names::{Names, SetVariant};
pub use optimise::{
    Buckets, Form, MAX_POLICIES_FOR_DORMANCY, MergedBlocks, Nodes, Part, Passing, PodSubnets, SharedRule,
    can_be_dormant, count_disjoint, count_parts, count_shared_rules, place_last_rule, remainder, split, with_own_sets,
};
pub use pieces::MAX_CIDRS;
use pieces::RuleDomain;
pub use priorities::{LOWEST_OF_RULES, allocate};
use set_edits::SetEdits;
pub use staging::Staging;
