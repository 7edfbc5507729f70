//! The records of everything but policies.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::{
    Backends, Created, DnsAnswer, EgressFirewall, EndpointSlice, GroupMembership, Labels, LogLevels, Name,
    NameResolver, NamedPort, Network, NetworkRequest, Policy, Problem, Router, SecurityGroup, Selector, SubnetAccess,
    Uid, UserDefinedNetwork, Vpc,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    pub uid: Uid,
    pub labels: Labels,
    pub log: LogLevels,
    pub problems: Vec<Problem>,
    /// Whether files only imply it, so that its labels are not known.
    pub is_assumed: bool,
}

/// A pod on the pod network that has not finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub labels: Labels,
    pub node: Name,
    /// From the status, or until that has any, from the CNI's annotation.
    pub addresses: Box<[IpAddr]>,
    /// Whether the addresses are from the annotation.
    pub annotated: bool,
    /// Its other networks that policy can govern, as the CNI's annotations tell them.
    pub attachments: Box<[Attachment]>,
    /// Whether those are all that the CNI gives it.
    pub has_only_attachments: bool,
    /// That of its VPC, as the CNI's annotations tell it.
    pub address_space: Network,
    /// `None` if it asks for nothing, as most pods do.
    pub placement: Option<Box<NetworkRequest>>,
    pub created: Created,
    pub terminating: bool,
    /// Sorted and distinct.
    pub ports: Arc<[NamedPort]>,
    /// The KubeVirt VM that the pod runs.
    pub vm_name: Option<Name>,
    /// `kind/name` of the controller that made the pod.
    pub workload: Option<Name>,
    pub running: bool,
}

impl Pod {
    /// Before that, the CNI's annotations on it are only its author's wish.
    pub fn is_scheduled(&self) -> bool {
        !self.node.is_empty()
    }

    pub fn wanted_subnet(&self) -> Option<&Name> {
        self.placement.as_ref()?.subnet.as_ref()
    }

    pub fn wanted_addresses(&self) -> &[IpAddr] {
        self.placement.as_ref().map_or(&[], |placement| &placement.addresses)
    }

    pub fn memberships(&self) -> &[GroupMembership] {
        self.placement.as_ref().map_or(&[], |placement| &placement.memberships)
    }

    /// That of an attachment or, given none, of its first network.
    pub fn address_space_of(&self, attachment: Option<&str>) -> &Network {
        let found = self.attachments.iter().find(|it| Some(&*it.name) == attachment);
        found.map_or(&self.address_space, |it| &it.address_space)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// `namespace/name` of its NetworkAttachmentDefinition.
    pub name: Name,
    pub addresses: Box<[IpAddr]>,
    /// That of its VPC.
    pub address_space: Network,
    /// The ranges that its addresses are from, where the annotations tell. Only the commands go by these.
    pub subnets: Box<[IpNet]>,
}

/// A NetworkAttachmentDefinition that gives its namespace a primary network. No other has a record.
#[derive(Clone, Debug, PartialEq)]
pub struct NetworkDefinition {
    pub network: Network,
    pub created: Created,
}

/// No policy governs such a pod. It has a record only under a CNI that takes it as a peer.
#[derive(Clone, Debug, PartialEq)]
pub struct HostNetworkPod {
    pub labels: Labels,
    pub workload: Option<Name>,
    pub addresses: Box<[IpAddr]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub labels: Labels,
    pub internal: Vec<IpAddr>,
    pub external: Vec<IpAddr>,
    /// Those of its spec, which not every CNI goes by.
    pub pod_cidrs: Vec<IpNet>,
    pub network: NodeNetwork,
}

/// A node's addresses on the pod network, as far as the CNI's annotations tell them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeNetwork {
    /// The subnets from which only this node's pods get their addresses.
    pub subnets: Vec<IpNet>,
    /// Those of the router that the node's pods use.
    pub router: Vec<IpAddr>,
    /// Those of the node's own switch port.
    pub port: Vec<IpAddr>,
    /// Those of its port on the switch that joins the nodes. Only the commands go by these.
    pub join: Vec<IpAddr>,
    /// Those of the router through which outside traffic enters at this node.
    pub gateway_router: Vec<IpAddr>,
    /// Those through which pods reach the nodes of a hybrid overlay.
    pub hybrid_overlay: Vec<IpAddr>,
    /// Those of the node's primary interface, which are outside the pod network.
    pub primary: Vec<IpAddr>,
    /// The addresses of all the host's interfaces.
    pub interfaces: Vec<IpAddr>,
}

impl Node {
    /// The addresses that a `nodes` peer matches.
    pub fn host_addresses(&self) -> Vec<IpAddr> {
        let mut addresses = [&self.internal[..], &self.external].concat();
        addresses.extend(self.network.interfaces.iter().filter(|it| !addresses.contains(it)).collect::<Vec<_>>());
        addresses
    }
}

impl NodeNetwork {
    /// Every address on the pod network that is the node's, and so not a pod's.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        [&self.router, &self.port, &self.gateway_router, &self.hybrid_overlay].into_iter().flatten().copied()
    }
}

/// A switch port or a router port.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Port {
    pub uuid: Uuid,
    pub addresses: Box<[IpAddr]>,
    /// The pod that the port was made for, where the CNI records it.
    pub pod: Option<Uid>,
    pub address_space: Network,
    /// The port's switch. `None` where each node has one switch.
    pub switch: Option<Uuid>,
}

/// A switch that pods attach to.
#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    /// Every port on it that is not a pod's.
    pub other_ports: Box<[Uuid]>,
    pub address_space: Network,
    pub has_load_balancer: bool,
}

/// Ranges from which Services or pods get their addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranges {
    pub nets: Vec<IpNet>,
    /// False for a Subnet that turns OVN's load balancers off.
    pub has_load_balancer: bool,
    /// That of a Subnet's VPC.
    pub address_space: Network,
    pub is_underlay: bool,
    /// The namespaces whose pods a Subnet gets unless they ask for another.
    pub namespaces: Vec<Selector>,
    /// Whether it gets the pods of its VPC's other namespaces.
    pub is_default: bool,
    pub access: SubnetAccess,
}

impl Ranges {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.nets.iter().any(|net| net.contains(&address))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Namespace(Arc<Namespace>),
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    HostNetworkPod(Arc<HostNetworkPod>),
    Policy(Arc<Policy>),
    Port(Arc<Port>),
    Switch(Arc<Switch>),
    Router(Arc<Router>),
    Vpc(Arc<Vpc>),
    NetworkDefinition(Arc<NetworkDefinition>),
    /// A virtual IP that has a port, by the namespace that is in the port's name.
    Vip(Arc<Name>),
    SecurityGroup(Arc<SecurityGroup>),
    EgressFirewall(Arc<EgressFirewall>),
    UserDefinedNetwork(Arc<UserDefinedNetwork>),
    /// A policy that only the CNI enforces, and that we do not judge.
    CniPolicy,
    Ranges(Arc<Ranges>),
    DnsAnswer(Arc<DnsAnswer>),
    NameResolver(Arc<NameResolver>),
    Backends(Arc<Backends>),
    EndpointSlice(Arc<EndpointSlice>),
}

impl Object {
    pub fn as_namespace(&self) -> Option<&Namespace> {
        if let Self::Namespace(namespace) = self { Some(namespace) } else { None }
    }

    pub fn as_node(&self) -> Option<&Node> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }

    pub fn as_port(&self) -> Option<&Port> {
        if let Self::Port(port) = self { Some(port) } else { None }
    }

    pub fn as_network_definition(&self) -> Option<&NetworkDefinition> {
        if let Self::NetworkDefinition(definition) = self { Some(definition) } else { None }
    }

    pub fn as_dns_answer(&self) -> Option<&DnsAnswer> {
        if let Self::DnsAnswer(answer) = self { Some(answer) } else { None }
    }

    pub fn as_backends(&self) -> Option<&Backends> {
        if let Self::Backends(backends) = self { Some(backends) } else { None }
    }

    pub fn as_pod(&self) -> Option<&Arc<Pod>> {
        if let Self::Pod(pod) = self { Some(pod) } else { None }
    }

    pub fn as_policy(&self) -> Option<&Arc<Policy>> {
        if let Self::Policy(policy) = self { Some(policy) } else { None }
    }

    /// Those of a namespace or a pod.
    pub fn labels(&self) -> Option<&Labels> {
        match self {
            Self::Namespace(namespace) => Some(&namespace.labels),
            Self::Pod(pod) => Some(&pod.labels),
            Self::HostNetworkPod(pod) => Some(&pod.labels),
            _ => None,
        }
    }

    /// `kind/name` of the controller that made a pod.
    pub fn workload(&self) -> Option<&Name> {
        match self {
            Self::Pod(pod) => pod.workload.as_ref(),
            Self::HostNetworkPod(pod) => pod.workload.as_ref(),
            _ => None,
        }
    }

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
