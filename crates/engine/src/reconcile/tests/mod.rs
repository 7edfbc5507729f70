//! Forced orderings on the real engine. The simulation checks the invariants after every commit as well.

mod networks;
mod races;
mod resync;
mod sharing;
mod vpcs;
