//! Turns a cluster into rows, and events into transactions. It has no I/O and no clock.
//!
//! This crate is a part of the program `ovn-netpol`, and its items may change in any release.

#![cfg_attr(
    test,
    allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "tests may use clocks and servers")
)]

pub mod compile;
pub mod dns;
pub mod index;
pub mod northbound;
pub mod ovsdb;
pub mod reconcile;
#[cfg(test)]
mod simulation;
