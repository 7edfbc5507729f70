//! Talks to the API server, to OVN's databases, and to our own pods.

pub mod backoff;
pub mod evidence;
mod json_stream;
pub mod kubernetes;
pub mod northbound;
pub mod ovsdb;
pub mod relay;
pub mod southbound;
