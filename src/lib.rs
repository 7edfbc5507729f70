//! The implementation of the `ovn-netpol` command. It has no other interface.
//!
//! docs/architecture.md has a map of these modules, and `tests/layers.rs` keeps their imports pointing one way.

mod analysis;
mod backoff;
mod check;
mod cli;
mod cni;
mod compile;
mod daemon;
mod dns;
mod evidence;
mod files;
mod index;
mod json_stream;
mod kubernetes;
mod logs;
mod nb_client;
mod northbound;
mod objects;
mod ovsdb;
mod reconcile;
#[cfg(test)]
mod simulation;

pub use cli::main;
