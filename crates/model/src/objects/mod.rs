//! Compact records of everything that policy depends on.
//!
//! ```text
//! Policy --subject, peers--> Selection --labels--> Namespace, Pod, Node
//!                                                              |    |
//!                     northbound database:         PodSwitchPort  NodeSwitchPort
//! ```
//!
//! A record holds only what policy depends on, so two versions of an object
//! that differ in anything else are equal and cause no work.

mod address_text;
mod addresses;
mod assertion;
mod backends;
mod cluster;
mod cni_records;
mod domain;
mod id;
mod labels;
mod logging;
mod names;
mod network;
mod policy;
mod policy_terms;
mod ports;
mod problem;
mod records;
mod routing;
mod selection;
mod service;
mod status;

pub use address_text::{Cidr, parse_addresses};
pub use addresses::{Block, Family, PRIVATE_RANGES, address_bits, is_private, nth_address};
pub use assertion::{Assertion, ConnectivityTest, Expectation, PeerSet};
pub use backends::{BackendGroup, Backends, MAX_BACKEND_PORTS, ServiceName, ServicePeer, ServiceTarget};
pub use cluster::{Change, Cluster};
pub use cni_records::{
    CLUSTER_NETWORK_PREFIX, EgressFirewall, FirewallPeer, FirewallRule, GroupMembership, NetworkRequest, SecurityGroup,
    SecurityPeer, SecurityRule, SubnetAccess, SubnetAcl, UserDefinedNetwork, Vpc,
};
pub use domain::{DnsAnswer, DomainName, NameResolver, Resolution, SeenRecord, Wildcards};
pub use id::{Created, Id, Kind, Name, PolicyKind, PolicyRef, Scope, Uid};
pub use labels::{Labels, NAMESPACE_LABEL, Operator, Requirement, SERVICE_ACCOUNT_LABEL, Selector};
pub use logging::{LOG_ANNOTATION, LogLevels, Severity};
pub use names::{first_few, is_dns_label, is_dns_subdomain, is_label_key, is_label_text, is_port_name, shortened};
pub use network::{Network, Networks};
pub use policy::{IndexedRule, Peer, Policy, Rule};
pub use policy_terms::{Action, Direction, Mode, Semantics, Side, Tier};
pub use ports::{L4Port, NamedPort, PortRef, PortSet, Protocol};
pub use problem::{ENFORCED_ON_DPU, Problem, ProblemKind};
pub use records::{
    Attachment, HostNetworkPod, Namespace, NetworkDefinition, Node, NodeNetwork, Object, Pod, Port, Ranges, Switch,
};
pub use routing::{NextHop, Router, Routing};
pub use selection::{EndpointKind, Selection};
pub use service::{EndpointSlice, Service, ServicePort, Services, TargetPort};
pub use status::{Condition, Enforcement, Status};
