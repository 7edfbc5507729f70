//! One form for NetworkPolicy and ClusterNetworkPolicy.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Block, Created, LogLevels, Name, PortRef, PortSet, Problem, Selector, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Deny,
    Pass,
}

/// In the order of evaluation. The numbers are OVN's ACL tiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Stage {
    Admin = 1,
    NetworkPolicy = 2,
    Baseline = 3,
}

/// What a selection chooses from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EndpointKind {
    Pod,
    /// ovn-kubernetes: a node's addresses on the pod network, standing in the
    /// host-network namespace. A selection of this class takes pods as well.
    Host,
    Node,
    Gateway,
    /// The ports of a pod switch that are not pods.
    NonPodPorts,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selection {
    pub kind: EndpointKind,
    pub namespaces: Selector,
    pub labels: Selector,
}

impl Selection {
    pub fn all(kind: EndpointKind) -> Self {
        Self { kind, namespaces: Selector::default(), labels: Selector::default() }
    }

    pub fn pods(namespaces: Selector, labels: Selector) -> Self {
        Self { kind: EndpointKind::Pod, namespaces, labels }
    }

    pub fn takes(&self, kind: EndpointKind) -> bool {
        self.kind == kind || (self.kind, kind) == (EndpointKind::Host, EndpointKind::Pod)
    }

    pub fn is_impossible(&self) -> bool {
        self.namespaces.is_impossible() || self.labels.is_impossible()
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, namespaces, labels } = self;
        match kind {
            EndpointKind::Pod => write!(f, "pods {{{labels}}} in namespaces {{{namespaces}}}"),
            EndpointKind::Host => write!(f, "everything in namespaces {{{namespaces}}}"),
            EndpointKind::Node => write!(f, "nodes {{{labels}}}"),
            EndpointKind::Gateway => f.write_str("gateways"),
            EndpointKind::NonPodPorts => f.write_str("ports that are not pods"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Any,
    Selected(Selection),
    Block(Block),
}

/// Matches traffic that has one of the peers and one of the ports. An empty
/// list matches nothing, so leaving out what is not understood fails closed.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub action: Action,
    pub name: Option<Name>,
    pub peers: Box<[Peer]>,
    pub ports: PortSet,
    pub named_ports: Box<[PortRef]>,
}

impl Rule {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.peers.iter().filter_map(|peer| if let Peer::Block(block) = peer { Some(block) } else { None })
    }

    pub fn selections(&self) -> impl Iterator<Item = &Selection> {
        self.peers.iter().filter_map(|peer| if let Peer::Selected(selection) = peer { Some(selection) } else { None })
    }
}

/// The part of a status condition that says something.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    pub r#type: Name,
    pub status: Name,
    pub reason: Name,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: Name,
}

impl Condition {
    /// The node that it speaks for.
    pub fn node(&self) -> Option<&str> {
        self.r#type.strip_prefix(CONDITION)?.strip_prefix('-')
    }
}

/// The type of our condition. With a database on each node, `-` and the node's name follow.
pub const CONDITION: &str = "Enforced";

/// What an edit of a policy's status needs to know of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub resource_version: Name,
    /// The conditions of ovn-netpol, each with its index in the list.
    pub ours: Vec<(usize, Condition)>,
    /// How many conditions the list has, whoever wrote them.
    pub length: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub uid: Uid,
    pub created: Created,
    pub tier: Stage,
    pub subject: Selection,
    /// By direction. `None` where the policy does not govern that direction.
    pub rules: [Option<Box<[Rule]>>; 2],
    pub problems: Vec<Problem>,
    /// The rest is for cluster policies only.
    pub priority: u16,
    pub log: LogLevels,
    pub generation: i64,
    pub status: Option<Box<Status>>,
}

impl Policy {
    pub fn governs(&self, direction: Direction) -> bool {
        self.rules[direction as usize].is_some()
    }

    pub fn rules(&self, direction: Direction) -> &[Rule] {
        self.rules[direction as usize].as_deref().unwrap_or_default()
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        Direction::BOTH.into_iter().flat_map(|direction| self.rules(direction)).flat_map(Rule::blocks)
    }
}
