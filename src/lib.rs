//! The implementation of the `ovn-netpol` command. It has no other interface.
//!
//! Imports point one way, from the bottom of this list to the top:
//!
//! - pure: `cluster`, `rows`, `cni`, `api`, `compile`, `model`, `analysis`
//! - a state machine over those and the replica in `nb`: `engine`
//! - I/O: `ovsdb`, `nb::session`, `k8s`, `manifest`, `controller`, `cli`

mod analysis;
mod api;
mod cli;
mod cluster;
mod cni;
mod compile;
mod controller;
mod engine;
mod frame;
mod k8s;
mod manifest;
mod model;
mod nb;
mod ovsdb;
mod retry;
mod rows;
#[cfg(test)]
mod sim;

pub use cli::main;
