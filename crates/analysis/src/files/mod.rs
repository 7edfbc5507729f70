//! Reads manifests as people have them, and applies them to a cluster.

mod classify;
mod details;
mod document;
mod documents;
mod finished;
mod json_text;
mod lines;
mod manifests;
mod nulls;
mod provenance;
mod reader;
mod rollout;
mod strict;
mod unjudged;
mod workloads;

pub use details::{ACCEPT_ANNOTATION, Details, ObjectDetails, WEBHOOK_KINDS};
pub use document::Reading;
pub use documents::{MAX_BYTES, decode as decode_text, parse as parse_documents};
pub use finished::FinishedPod;
pub use lines::Location;
pub use manifests::{Manifests, Warning, WrittenLabels, WrittenTest};
pub use reader::{Input, Reader};
pub(crate) use workloads::NAME_LABELS;
