//! Answers questions about a cluster, from the ACLs that the controller would write. It has no I/O and no clock.
//!
//! This crate is a part of the program `ovn-netpol`, and its items may change in any release.

pub mod check;
pub mod connections;
pub mod files;
pub mod logs;
