//! The pure compiler: policies in, port groups and their ACLs out.
//!
//! Its output names pods by [`Feed`], never one by one, so it depends on no
//! pod. The index fills each feed and links the ACLs to the resulting sets.

mod acl;
mod compiler;
mod domains;
mod expr;
mod group;
mod log_name;
mod names;
mod optimise;
mod priorities;
mod staging;

pub use acl::{AclSpec, Purpose};
pub use compiler::{Compiler, names_ports_by_peer};
use domains::RuleDomain;
pub use expr::{Expr, SetRef, Side, SpecialTraffic};
pub use group::{Feed, Group, GroupKey, Isolation, Sink};
pub use log_name::LogName;
pub use names::{Names, SetVariant};
pub use optimise::{Form, Part, PodSubnets, SharedRule, count_parts, remainder, split};
pub use priorities::allocate;
pub use staging::Staging;
