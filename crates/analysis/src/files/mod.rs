//! Reads manifests as people have them, and applies them to a cluster.

mod classify;
mod document;
mod documents;
mod json_text;
mod manifests;
mod nulls;
mod provenance;
mod reader;
mod rollout;
mod strict;
mod unjudged;
mod workloads;

pub use document::Reading;
pub use documents::MAX_BYTES;
pub use manifests::{Manifests, Warning};
pub use reader::Reader;
pub(crate) use workloads::NAME_LABELS;
