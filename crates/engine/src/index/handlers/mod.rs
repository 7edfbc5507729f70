//! One handler for each kind of object.
//!
//! A handler is given an object's old and new version, and notes what that
//! outdates: endpoints, or port groups. The index then brings those up to date
//! once, however many changes outdated them. Each handler runs in a tracing
//! span for its object.

pub mod dns;
pub mod namespace;
pub mod network;
pub mod node;
pub mod pod;
pub mod policy;
pub mod service;

/// Logs which of the three things has happened to the object of the current span.
fn announce<T>(old: Option<T>, new: Option<T>) {
    match (old, new) {
        (None, _) => tracing::debug!("added"),
        (_, None) => tracing::debug!("deleted"),
        _ => tracing::debug!("changed"),
    }
}
