//! All that differs between the CNIs that own the switches and ports.

mod annotations;
mod kube_ovn;
pub mod log_names;
mod ovn_kubernetes;
mod profile;
mod read_annotations;
mod survey;
mod traffic_objects;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use annotations::Annotations;
use ipnet::IpNet;
pub use kube_ovn::{GatewayCheck, JOIN_SUBNET, KubeOvn, NpEnforcement};
pub use ovn_kubernetes::OvnKubernetes;
pub use profile::{Layout, Priorities, Profile, TOP_OF_TIER};
pub use survey::{Answers, CniPolicyGroup, ForeignRow, Remark, RowQuery, SAMPLED_ACLS, Survey, Surveyor};
pub use traffic_objects::{
    bears_on_traffic, is_annotation_of_a_cni, is_judged_annotation, is_judged_field, places_a_pod,
};

use crate::acls::{AclList, Origin};
use crate::objects::{
    Cluster, Family, Id, LogLevels, Name, Network, Networks, NodeNetwork, Pod, Port, Problem, Scope, parse_addresses,
};

/// The keys of a port's or a switch's map columns that some CNI gives a meaning.
pub const ROW_KEYS: [&str; 7] =
    ["pod", "namespace", "iface-id-ver", "vendor", "subnet", "k8s.ovn.org/network", "k8s.ovn.org/nad"];

/// What a CNI does. What it merely is, is in its [`Profile`].
pub trait Cni: RowAuthor + Surveyor + fmt::Debug + Send + Sync {
    fn profile(&self) -> &'static Profile;

    /// Adds to a pod's record what the CNI's annotations say of it. `instance` is the KubeVirt instance that owns it.
    fn complete_pod(&self, pod: &mut Pod, annotations: &Annotations, instance: Option<&Name>);

    fn exemptions(&self, shown: &DetectedSettings) -> Exemptions;

    /// The name of a pod's port in the database.
    fn port_name(&self, port: &Id) -> String;

    /// The pod or node whose port this is.
    fn identify(&self, port_name: &str, row: RowKeys) -> Option<Id>;

    /// The node of a port that `identify` took for a node's.
    fn node_of<'a>(&self, port: &'a Id) -> &'a str;

    /// The address space that the row of a port or a switch belongs to.
    fn address_space(&self, row: RowKeys) -> Network;

    /// The address space of the VPC or the router with this name. An empty name is the default VPC's.
    fn vpc(&self, name: &str) -> Network;

    /// The network on which a namespace's NetworkPolicies apply.
    fn primary_network(&self, cluster: &Cluster, namespace: &Name) -> PrimaryNetwork;

    /// The network of a pod's attachment. `None` if we do not govern it.
    fn network_of(&self, cluster: &Cluster, namespace: &Name, attachment: &str) -> Option<Network>;

    /// What the CNI's annotations on a policy ask for.
    fn policy_options(&self, annotations: &Annotations, scope: &Scope) -> PolicyOptions;

    /// Whether a switch that has no pod yet is going to get some.
    fn awaits_pods(&self, switch: RowKeys, has_node_port: bool) -> bool;

    fn router_port_role(&self, port_name: &str) -> RouterPortRole;

    fn node_network(&self, annotations: &Annotations) -> NodeNetwork;

    /// The addresses from which a node reaches its own pods in this address space.
    fn probe_addresses(&self, cluster: &Cluster, node: &Name, space: &Network) -> Vec<IpAddr>;

    /// The ranges of its own links, which no object tells.
    fn link_ranges(&self) -> &[IpNet];

    /// The namespaces that stand for the nodes, if they exist.
    fn host_network_namespaces(&self) -> &[String];

    /// The addresses that a node has in those namespaces.
    fn host_addresses(&self, cluster: &Cluster, node: &Name, shown: &DetectedSettings) -> Vec<IpAddr>;
}

/// What a CNI writes to the database, for the commands that must foresee or explain it.
pub trait RowAuthor {
    /// The ACLs that it makes of those of its objects that are no policies of ours.
    fn acls_of_objects(&self, cluster: &Cluster) -> Vec<AclList>;

    /// The ports that it would give the nodes, for the networks and nodes whose ports the cluster lacks.
    fn missing_node_ports(&self, cluster: &Cluster) -> BTreeMap<Id, Port>;

    /// What an ACL on a switch or a port group is there for. `None` if it does not look like one of the CNI's.
    fn origin(&self, acl: &ForeignRow, holder: &ForeignRow) -> Option<Origin>;
}

/// Looks up one of `ROW_KEYS` in a row.
pub type RowKeys<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

/// A pod has one address in each family on a network, however many its annotation names.
fn one_of_each_family<'a>(texts: impl IntoIterator<Item = &'a str>) -> Box<[IpAddr]> {
    let addresses = parse_addresses(texts);
    let first = |family| addresses.iter().copied().find(|address| Family::of(*address) == family);
    Family::BOTH.into_iter().filter_map(first).collect()
}

pub enum PrimaryNetwork {
    Default,
    /// With the name of the attachment by which the namespace's pods are on it.
    Separate(Network, Name),
    /// The namespace is labelled as having one of its own, but we have not seen its definition.
    Unknown,
}

impl PrimaryNetwork {
    /// An unknown one counts as the default network.
    pub fn address_space(self) -> Network {
        if let Self::Separate(network, _) = self { network } else { Network::DEFAULT }
    }
}

#[derive(Default)]
pub struct PolicyOptions {
    pub networks: Networks,
    /// Whether the policy must fail closed, since it is not clear where it applies.
    pub allows_nothing: bool,
    pub is_lax: bool,
    pub log: LogLevels,
    pub problems: Vec<Problem>,
}

/// A setting of the CNI that changes what a policy means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    AllowsIcmp,
    NoOverlay,
}

/// The settings that a database shows to be on.
pub type DetectedSettings = BTreeSet<Setting>;

/// The setting is on if this table has a row with these `external_ids`.
pub struct SettingMarker {
    pub table: &'static str,
    pub external_ids: &'static [(&'static str, &'static str)],
    pub setting: Setting,
}

/// The traffic that gets past an isolation, because the CNI needs it to or lets it.
pub struct Exemptions {
    pub icmp: bool,
    pub hairpin: Hairpin,
    /// `Some` if a pod must reach its gateway and DHCP in order to start.
    pub start_up: Option<StartUp>,
}

pub struct StartUp {
    /// The gateways and DHCP servers that are outside OVN.
    pub outside_gateways: Vec<IpAddr>,
    /// Whether the check of an IPv4 gateway is a ping. That of an IPv6 one always is.
    pub pings_over_ipv4: bool,
}

/// How to know a pod's call to itself through a Service.
pub enum Hairpin {
    From(Vec<IpAddr>),
    /// The switch marks the packet when it turns it back to its sender.
    Loopback,
}

pub enum RouterPortRole {
    /// Its addresses are the gateways of pods.
    Gateway,
    /// Its addresses are this node's.
    Node(Name),
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum CniName {
    #[default]
    OvnKubernetes,
    KubeOvn,
}

impl CniName {
    /// The profile without the addresses that flags give it, which is enough to recognise ports.
    pub fn bare(self) -> Arc<dyn Cni> {
        match self {
            Self::OvnKubernetes => Arc::new(OvnKubernetes::default()),
            Self::KubeOvn => Arc::new(KubeOvn::default()),
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::OvnKubernetes => Self::KubeOvn,
            Self::KubeOvn => Self::OvnKubernetes,
        }
    }
}
