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

mod address_text;
mod addresses;
mod cluster;
mod id;
mod labels;
mod logging;
mod policy;
mod ports;
mod problem;
mod records;

pub use address_text::{Cidr, parse_addresses};
pub use addresses::{Block, Family, nth_address};
pub use labels::{Labels, NAMESPACE_LABEL, Operator, Requirement, Selector};
pub use logging::{LOG_ANNOTATION, LogLevels};
pub use policy::{Action, CONDITION, Condition, Direction, EndpointKind, Peer, Policy, Rule, Selection, Stage, Status};
pub use ports::{L4Port, NamedPort, PortRef, PortSet, Protocol};

pub use cluster::{Change, Cluster};
pub use id::{Created, Id, Kind, Name, Uid};
pub use problem::{Problem, ProblemKind};
pub use records::{Namespace, Node, NodeNetwork, Object, Pod, Port, Switch};
