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

mod labels;
mod logging;
mod net;
mod policy;
mod ports;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::Serialize;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

pub use labels::{Labels, NAMESPACE_LABEL, Requirement, Selector, Test};
pub use logging::{LOG_ANNOTATION, LogLevels};
pub use net::{Block, Family, nth_address};
pub use policy::{Action, CONDITION, Class, Condition, Direction, Peer, Policy, Rule, Selection, Status, Tier};
pub use ports::{NamedPort, PortRef, PortSet, Protocol, Service};

/// Text that is cheap to clone: an object's name, a label, a row's name.
pub type Name = smol_str::SmolStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Uid {
    /// As the API server makes them. As text it would not fit in a `Name` without an allocation.
    Uuid(Uuid),
    Other(Name),
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        text.parse::<Hyphenated>().map_or_else(|_| Self::Other(text.into()), |uuid| Self::Uuid(uuid.into_uuid()))
    }
}

impl Default for Uid {
    fn default() -> Self {
        Self::Other(Name::default())
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Other(text) => text.fmt(f),
        }
    }
}

/// When an object was created, in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Created(pub u32);

impl Created {
    /// For an object in a file, which would be younger than all in the cluster.
    pub const NOT_YET: Self = Self(u32::MAX);
}

impl Default for Created {
    fn default() -> Self {
        Self::NOT_YET
    }
}

/// Owners sort before what they own, which is the order to load them in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Namespace,
    Node,
    NodePort,
    RouterPort,
    Switch,
    PodPort,
    Pod,
    NetworkPolicy,
    ClusterNetworkPolicy,
}

impl Kind {
    /// The kinds that the API server holds.
    pub const WATCHED: [Self; 5] =
        [Self::Namespace, Self::Node, Self::Pod, Self::NetworkPolicy, Self::ClusterNetworkPolicy];
    /// The kinds that the northbound database holds.
    pub const MONITORED: [Self; 4] = [Self::NodePort, Self::RouterPort, Self::Switch, Self::PodPort];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    /// Empty for an object outside any namespace.
    pub namespace: Name,
    pub name: Name,
}

impl Id {
    pub fn new(kind: Kind, namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    pub fn global(kind: Kind, name: impl Into<Name>) -> Self {
        Self::new(kind, "", name)
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        if self.namespace.is_empty() { self.name.to_string() } else { format!("{}/{}", self.namespace, self.name) }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.path())
    }
}

impl Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Something in an object that could not be used as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub kind: ProblemKind,
    pub field: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    InvalidLogAnnotation,
    InvalidPolicy,
    OverBudget,
    UnknownField,
    UnsupportedPeer,
}

impl Problem {
    pub fn affects_enforcement(&self) -> bool {
        self.kind != ProblemKind::InvalidLogAnnotation
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    pub uid: Uid,
    pub labels: Labels,
    pub log: LogLevels,
    pub problems: Vec<Problem>,
}

/// A pod on the pod network that has not finished. No other pod has a record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub labels: Labels,
    pub node: Name,
    /// From the status, or until that has any, from the CNI's annotation.
    pub addresses: Box<[IpAddr]>,
    /// Whether the addresses are from the annotation.
    pub annotated: bool,
    pub created: Created,
    pub terminating: bool,
    /// Sorted and distinct.
    pub ports: Arc<[NamedPort]>,
    /// The KubeVirt machine that the pod runs.
    pub machine: Option<Name>,
    /// `kind/name` of the controller that made the pod.
    pub workload: Option<Name>,
    pub running: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub labels: Labels,
    pub internal: Vec<IpAddr>,
    pub external: Vec<IpAddr>,
    /// ovn-kubernetes: the node's pod subnets.
    pub subnets: Vec<IpNet>,
    /// ovn-kubernetes: the node's place in the join subnet.
    pub number: Option<u32>,
    /// ovn-kubernetes: the gateway router's addresses, where they are annotated.
    pub gateway: Vec<IpAddr>,
}

/// A switch port or a router port.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Port {
    pub uuid: Uuid,
    pub addresses: Box<[IpAddr]>,
    /// The pod that the port was made for, where the CNI records it.
    pub pod: Option<Uid>,
}

/// A switch that pods attach to.
#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    /// Every port on it that is not a pod's main port.
    pub other_ports: Box<[Uuid]>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Namespace(Arc<Namespace>),
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    Policy(Arc<Policy>),
    Port(Arc<Port>),
    Switch(Arc<Switch>),
}

impl Object {
    pub fn problems(&self) -> &[Problem] {
        match self {
            Self::Namespace(namespace) => &namespace.problems,
            Self::Policy(policy) => &policy.problems,
            _ => &[],
        }
    }

    /// The UID of an object that can be told of its problems.
    pub fn uid(&self) -> Option<&Uid> {
        match self {
            Self::Namespace(namespace) => Some(&namespace.uid),
            Self::Pod(pod) => Some(&pod.uid),
            Self::Policy(policy) => Some(&policy.uid),
            _ => None,
        }
    }
}

/// One version of every object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster(BTreeMap<Id, Object>);

macro_rules! getter {
    ($name:ident, $record:ident) => {
        pub fn $name(&self, id: &Id) -> Option<&Arc<$record>> {
            match self.0.get(id)? {
                Object::$record(record) => Some(record),
                _ => None,
            }
        }
    };
}

impl Cluster {
    getter!(node, Node);
    getter!(pod, Pod);
    getter!(policy, Policy);
    getter!(port, Port);
    getter!(switch, Switch);

    pub fn namespace(&self, name: &Name) -> Option<&Namespace> {
        match self.0.get(&Id::global(Kind::Namespace, name.clone()))? {
            Object::Namespace(namespace) => Some(namespace),
            _ => None,
        }
    }

    pub fn get(&self, id: &Id) -> Option<&Object> {
        self.0.get(id)
    }

    /// Stores or removes an object, and returns the version it replaces.
    pub fn set(&mut self, id: Id, object: Option<Object>) -> Option<Object> {
        match object {
            Some(object) => self.0.insert(id, object),
            None => self.0.remove(&id),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Id, &Object)> {
        self.0.iter()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Id, &Object)> {
        self.0.range(Id::global(kind, "")..).take_while(move |(id, _)| id.kind == kind)
    }

    pub fn within<'a>(&'a self, kind: Kind, namespace: &'a Name) -> impl Iterator<Item = (&'a Id, &'a Object)> {
        self.0
            .range(Id::new(kind, namespace.clone(), "")..)
            .take_while(move |(id, _)| id.kind == kind && id.namespace == *namespace)
    }

    pub fn pods(&self) -> impl Iterator<Item = (&Id, &Arc<Pod>)> {
        self.of_kind(Kind::Pod).filter_map(as_pod)
    }

    pub fn pods_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = (&'a Id, &'a Arc<Pod>)> {
        self.within(Kind::Pod, namespace).filter_map(as_pod)
    }

    pub fn policies(&self, kind: Kind) -> impl Iterator<Item = (&Id, &Arc<Policy>)> {
        self.of_kind(kind).filter_map(|(id, object)| match object {
            Object::Policy(policy) => Some((id, policy)),
            _ => None,
        })
    }
}

fn as_pod<'a>((id, object): (&'a Id, &'a Object)) -> Option<(&'a Id, &'a Arc<Pod>)> {
    match object {
        Object::Pod(pod) => Some((id, pod)),
        _ => None,
    }
}

impl Extend<(Id, Object)> for Cluster {
    fn extend<I: IntoIterator<Item = (Id, Object)>>(&mut self, objects: I) {
        self.0.extend(objects);
    }
}
