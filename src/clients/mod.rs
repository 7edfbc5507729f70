//! Talks to the API server, to OVN's databases, to a node's bridge and log, and to our own pods.

pub mod backoff;
pub mod evidence;
mod json_stream;
pub mod kubernetes;
pub mod log_file;
pub mod northbound;
pub mod openflow;
pub mod ovsdb;
pub mod relay;
pub mod southbound;
