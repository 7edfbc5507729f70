//! All that differs between the CNIs that own the switches and ports.

mod annotations;
mod kube_ovn;
pub mod log_names;
mod ovn_kubernetes;
mod survey;

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use annotations::Annotations;
use ipnet::IpNet;
pub use kube_ovn::{GatewayCheck, KubeOvn, NpEnforcement};
pub use ovn_kubernetes::OvnKubernetes;
pub use survey::{Answers, ForeignRow, PolicyGroup, Query, Remark, Survey, Surveyor};

use crate::objects::{
    Attachment, Cluster, EndpointKind, Id, Kind, Labels, LogLevels, Name, Namespace, Network, Networks, NodeNetwork,
    Problem, Scope,
};

/// The keys of a port's or a switch's map columns that some CNI gives a meaning.
pub const ROW_KEYS: [&str; 7] =
    ["pod", "namespace", "iface-id-ver", "vendor", "subnet", "k8s.ovn.org/network", "k8s.ovn.org/nad"];

pub trait Cni: Surveyor + fmt::Debug + Send + Sync {
    fn name(&self) -> CniName;

    /// The kinds of its own that we must watch.
    fn watched_kinds(&self, strict_admission: bool) -> &'static [Kind];

    /// The kinds of policy that only the CNI enforces, and that can drop what ours allow.
    fn cni_only_policy_kinds(&self) -> &'static [Kind];

    /// The name of a pod's port in the database.
    fn port_name(&self, port: &Id) -> String;

    /// The pod or node whose port this is.
    fn identify(&self, port_name: &str, row: RowKeys) -> Option<Id>;

    /// The node of a port that `identify` took for a node's.
    fn node_of<'a>(&self, port: &'a Id) -> &'a str;

    /// The address space that the row of a port or a switch belongs to.
    fn address_space(&self, row: RowKeys) -> Network;

    fn asks_for_own_network(&self, namespace: &Namespace) -> bool;

    /// The network on which a namespace's NetworkPolicies apply.
    fn primary_network(&self, cluster: &Cluster, namespace: &Name) -> PrimaryNetwork;

    /// The network of a pod's attachment. `None` if we do not govern it.
    fn network_of(&self, cluster: &Cluster, namespace: &Name, attachment: &str) -> Option<Network>;

    /// What the CNI's annotations on a policy ask for.
    fn policy_options(&self, annotations: &Annotations, scope: &Scope) -> PolicyOptions;

    /// The rows of its own by which the database shows how the CNI is set up. No two are in one table.
    fn signs(&self) -> &'static [SettingMarker];

    /// Whether an isolated pod still passes ICMP.
    fn allows_icmp(&self, shown: &DetectedSettings) -> bool;

    /// Whether a switch that has no pod yet is going to get some.
    fn awaits_pods(&self, switch: RowKeys, has_node_port: bool) -> bool;

    fn router_port_role(&self, port_name: &str) -> RouterPortRole;

    /// Whether a database may hold the ports of only some nodes.
    fn has_per_node_databases(&self) -> bool;

    /// Whether a node with these labels keeps its database on another machine, and nobody has said that we run there.
    fn lacks_controller_on_dpu(&self, node: &Labels) -> bool;

    /// Whether each node has a switch of its own. Otherwise a switch spans the nodes.
    fn has_switch_per_node(&self) -> bool;

    /// The addresses that the CNI has given a pod, before its status shows them.
    fn annotated_addresses(&self, annotations: &Annotations) -> Box<[IpAddr]>;

    /// The pod's other networks that policy should govern.
    fn attachments(&self, annotations: &Annotations) -> Box<[Attachment]>;

    /// Whether a pod that has attachments is on the default network too.
    fn gives_main_port(&self, annotations: &Annotations) -> bool;

    /// Whether the pod is in a VPC that the nodes are not in.
    fn is_in_custom_vpc(&self, annotations: &Annotations) -> bool;

    /// The KubeVirt VM that the pod's port is named after. `owner` is the instance that owns the pod.
    fn vm_name(&self, annotations: &Annotations, owner: Option<&Name>) -> Option<Name>;

    fn node_network(&self, annotations: &Annotations) -> NodeNetwork;

    /// The addresses from which a node reaches its own pods in this address space.
    fn probe_addresses(&self, cluster: &Cluster, node: &Name, space: &Network) -> Vec<IpAddr>;

    /// The ranges of its own links, which no object tells.
    fn link_ranges(&self) -> &[IpNet];

    /// The namespaces that stand for the nodes, if they exist.
    fn host_network_namespaces(&self) -> &[String];

    /// The addresses that a node has in those namespaces.
    fn host_addresses(&self, cluster: &Cluster, node: &Name, shown: &DetectedSettings) -> Vec<IpAddr>;

    /// What a NetworkPolicy's peer chooses from, which can depend on whether it has a `podSelector`.
    fn peer_kind(&self, has_pod_selector: bool) -> EndpointKind;

    fn priorities(&self) -> Priorities;

    fn hairpin(&self) -> Hairpin<'_>;

    /// `Some` if a pod must reach its gateway and DHCP in order to start.
    fn start_up(&self) -> Option<StartUp<'_>>;

    /// What to tell someone who asks about traffic from a node's own address.
    fn note_on_node_address(&self) -> Option<&'static str>;
}

/// Looks up one of `ROW_KEYS` in a row.
pub type RowKeys<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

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

/// The highest priority that an ACL can have.
pub const TOP_OF_TIER: u16 = 32767;

pub struct Priorities {
    /// These three are in the NetworkPolicy tier.
    pub deny: u16,
    /// For the default deny of a policy that logs it under its own name.
    pub logged_deny: u16,
    pub allow: u16,
    /// Also in that tier, under a CNI whose own ACLs can keep a node from its pods: the allow that outranks those.
    pub probes: Option<u16>,
    /// The highest that we may use in the Baseline tier.
    pub top_of_baseline: u16,
}

pub struct StartUp<'a> {
    /// The gateways and DHCP servers that are outside OVN.
    pub outside_gateways: &'a [IpAddr],
    /// Whether the check of an IPv4 gateway is a ping. That of an IPv6 one always is.
    pub pings_over_ipv4: bool,
}

/// How to know a pod's call to itself through a Service.
pub enum Hairpin<'a> {
    From(&'a [IpAddr]),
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
