//! The records of the objects by which a CNI itself decides what passes. Only the commands go by these.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    Action, Created, DomainName, EndpointKind, Family, NAMESPACE_LABEL, Name, Network, Networks, Operator, PortSet,
    Requirement, Selection, Selector,
};

/// What a pod's annotations ask of Kube-OVN.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkRequest {
    /// These three count only until the CNI has placed the pod.
    pub subnet: Option<Name>,
    /// One in each family, if it asks for fixed ones.
    pub addresses: Box<[IpAddr]>,
    /// Whether it asks for any of several.
    pub has_pool: bool,
    pub memberships: Vec<GroupMembership>,
}

/// A port's place in a security group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupMembership {
    pub group: Name,
    /// As it would be in the default VPC.
    pub network: Network,
}

impl GroupMembership {
    /// The commands give each member this label, so that they can judge members that do not exist. No real label has a space.
    pub fn label(&self) -> Name {
        let network = self.network.name().map(|name| format!(" on {name}")).unwrap_or_default();
        format!("security group {}{network}", self.group).into()
    }

    pub fn selection(&self) -> Selection {
        let labels = Selector::new([Requirement { key: self.label(), operator: Operator::Exists }]);
        Selection { labels, ..Selection::all(EndpointKind::Pod).on(&Networks::only([self.network.clone()])) }
    }
}

/// What a Vpc object says of its router.
#[derive(Clone, Debug, PartialEq)]
pub struct Vpc {
    pub space: Network,
    /// Each VPC that it asks to be peered with, and its own addresses on that link, with their prefix lengths.
    pub peerings: Vec<(Network, Vec<IpNet>)>,
    /// Each prefix with its next hop.
    pub routes: Vec<(IpNet, IpAddr)>,
    /// What it has that steers packets in a way that we do not follow.
    pub unfollowed: Option<&'static str>,
    pub namespaces: Vec<Name>,
    pub default_subnet: Name,
}

/// Whom a Subnet lets in and out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SubnetAccess {
    pub is_private: bool,
    /// The ranges that a private one is open to, in both directions.
    pub allowed: Vec<IpNet>,
    pub acls: Vec<SubnetAcl>,
    /// Whether its own pods reach each other past those of the ACLs that have a low priority.
    pub allows_own_pods: bool,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
pub struct SubnetAcl {
    pub direction: Name,
    pub priority: i64,
    pub r#match: String,
    pub action: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SecurityGroup {
    /// Counted from the first of the two that security groups have.
    pub tier: u8,
    pub allows_own_members: bool,
    /// By direction. An error is the reason why Kube-OVN refuses the group.
    pub rules: Result<[Vec<SecurityRule>; 2], String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SecurityRule {
    /// The lower number goes first.
    pub priority: u16,
    pub action: Action,
    pub family: Family,
    pub remote: SecurityPeer,
    pub local: Option<IpNet>,
    pub ports: PortSet,
    /// As TCP ports, whatever the protocol.
    pub source_ports: PortSet,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SecurityPeer {
    Range(IpNet),
    Group(Name),
}

/// The first rule that matches decides.
#[derive(Clone, Debug, PartialEq)]
pub struct EgressFirewall {
    pub rules: Vec<FirewallRule>,
}

impl EgressFirewall {
    pub fn ranges(&self) -> impl Iterator<Item = &IpNet> {
        self.rules.iter().filter_map(|rule| if let FirewallPeer::Range(net) = &rule.to { Some(net) } else { None })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FirewallRule {
    pub action: Action,
    pub to: FirewallPeer,
    pub ports: PortSet,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FirewallPeer {
    Range(IpNet),
    Nodes(Selector),
    Name(DomainName),
    /// For this reason.
    Invalid(&'static str),
}

/// A UserDefinedNetwork or a ClusterUserDefinedNetwork that is a primary network. No other has a record.
#[derive(Clone, Debug, PartialEq)]
pub struct UserDefinedNetwork {
    pub network: Network,
    /// `None` if it is for its own namespace.
    pub namespaces: Option<Selector>,
    pub subnets: Vec<IpNet>,
    pub created: Created,
}

/// How the name of a ClusterUserDefinedNetwork's network starts.
pub const CLUSTER_NETWORK_PREFIX: &str = "cluster_udn_";

impl UserDefinedNetwork {
    /// Whether it can take a namespace that it does not list by name.
    pub fn selects_by_label(&self) -> bool {
        let lists_names = |it: &Requirement| it.key == NAMESPACE_LABEL && matches!(it.operator, Operator::In(_));
        self.namespaces.as_ref().is_some_and(|selector| !selector.requirements().iter().any(lists_names))
    }
}
