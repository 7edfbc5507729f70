//! Talks to the API server and to the northbound database.

pub mod backoff;
pub mod evidence;
mod json_stream;
pub mod kubernetes;
pub mod northbound;
pub mod ovsdb;
