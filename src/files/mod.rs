//! Reads manifests as people have them, and applies them to a cluster.

mod classify;
mod documents;
mod manifests;
mod reader;
mod strict;
mod workloads;

pub use manifests::Manifests;
pub use reader::read;
