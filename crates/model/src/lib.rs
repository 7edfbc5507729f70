//! The objects that policy depends on, how to read them from Kubernetes' JSON, and what differs between the CNIs.
//!
//! This crate is a part of the program `ovn-netpol`, and its items may change in any release.

#[macro_use]
pub mod fields;

pub mod acls;
pub mod cni;
pub mod kinds;
pub mod objects;

/// How the program names itself to the API server.
pub const NAME: &str = "ovn-netpol";
