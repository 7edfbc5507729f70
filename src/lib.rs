//! The `ovn-netpol` program: a controller, an agent for the nodes, the commands, and the clients through which they reach the servers.
//!
//! The logic is in the crates below `crates/`, which have no I/O. docs/architecture.md has a map.

mod agent;
mod clients;
mod commands;
mod controller;
mod server;

pub use commands::main;
