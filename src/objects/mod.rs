//! Compact records of everything that policy depends on.
//!
//! ```text
//! Policy --subject, peers--> Selection --labels--> Namespace, Pod, Node
//!                                                              |    |
//!                           northbound database:         PodPort  NodePort
//! ```
//!
//! A record holds only what the compiler reads, so two versions of an object
//! that differ in anything else are equal and cause no work.

mod addresses;
mod cluster;
mod id;
mod labels;
mod logging;
mod policy;
mod ports;
mod problem;
mod records;

pub use addresses::{Block, Family, nth_address};
pub use labels::{Labels, NAMESPACE_LABEL, Requirement, Selector, Test};
pub use logging::{LOG_ANNOTATION, LogLevels};
pub use policy::{Action, CONDITION, Class, Condition, Direction, Peer, Policy, Rule, Selection, Status, Tier};
pub use ports::{NamedPort, PortRef, PortSet, Protocol, Service};

pub use cluster::{Change, Cluster};
pub use id::{Created, Id, Kind, Name, Uid};
pub use problem::{Problem, ProblemKind};
pub use records::{Namespace, Node, Object, Pod, Port, Switch};
