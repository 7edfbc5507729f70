//! The facts about a CNI that no flag changes, and what follows from the way that it lays a cluster out.

use std::ops::Range;

use super::{CniName, SettingMarker};
use crate::objects::{Attachment, Cluster, ENFORCED_ON_DPU, EndpointKind, Id, Kind, Labels, Name, Namespace, Pod};

pub struct Profile {
    pub name: CniName,
    pub layout: Layout,
    pub priorities: Priorities,
    /// The kinds of its own that we must watch, and those that only strict admission needs.
    pub(super) watched_kinds: [&'static [Kind]; 2],
    /// The other kinds by which the CNI decides what passes. Only the commands read them.
    pub traffic_kinds: &'static [Kind],
    /// The rows of its own by which the database shows how the CNI is set up. No two are in one table.
    pub markers: &'static [SettingMarker],
    /// What a NetworkPolicy's peer chooses from if it has a `podSelector`.
    pub peers_with_pod_selector: EndpointKind,
    pub peers_without_pod_selector: EndpointKind,
    /// Whether a pod's switch may lack OVN's load balancers, so that egress rules see the address of a Service.
    pub may_lack_load_balancers: bool,
    /// Whether each router is an address space of its own, and the pods of one namespace can be in several.
    pub has_vpcs: bool,
    /// The label by which a namespace asks for a primary network of its own.
    pub own_network_label: Option<&'static str>,
    /// The database of a node with one of these labels is on its DPU.
    pub(super) dpu_host_labels: &'static [&'static str],
    /// Whether a node reaches its pods from a port of its own on the pod network, and not from its address.
    pub has_management_port: bool,
}

impl Profile {
    pub fn watches(&self, kind: Kind, strict_admission: bool) -> bool {
        let [always, for_strict_admission] = self.watched_kinds;
        always.contains(&kind) || strict_admission && for_strict_admission.contains(&kind)
    }

    pub fn asks_for_own_network(&self, namespace: &Namespace) -> bool {
        self.own_network_label.is_some_and(|key| namespace.labels.get(key).is_some())
    }

    /// Whether a node with these labels keeps its database on another machine, and nobody has said that we run there.
    pub fn lacks_controller_on_dpu(&self, node: &Labels) -> bool {
        self.dpu_host_labels.iter().any(|key| node.get(key).is_some()) && node.get(ENFORCED_ON_DPU).is_none()
    }
}

/// The highest priority that an ACL can have.
pub const TOP_OF_TIER: u16 = 32767;

pub struct Priorities {
    /// These two are in the NetworkPolicy tier.
    pub deny: u16,
    pub allow: u16,
    /// Others of that tier that a rule may have, with none of the CNI's ACLs among them.
    pub spare: Range<u16>,
    /// Also in that tier, under a CNI whose own ACLs can keep a node from its pods: the allow that outranks those.
    pub probes: Option<u16>,
    /// The highest that we may use in the Baseline tier.
    pub top_of_baseline: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// Each node has a switch of its own, and often a database too.
    PerNode,
    /// One database has every port, and a switch spans the nodes.
    Central,
}

impl Layout {
    /// Whether a shared rule divides the nodes among several groups. One group on a switch that spans the nodes would
    /// make every node expand its ACL again whenever a pod joined.
    pub fn has_buckets(self) -> bool {
        self == Self::Central
    }

    /// Whether a group can have ports of one node on several switches, so that we must know each port's switch.
    pub fn tracks_switches(self) -> bool {
        self == Self::Central
    }

    /// A database that serves one node needs no rows for the pods of the others.
    pub fn omits_empty_groups(self) -> bool {
        self == Self::PerNode
    }

    /// Those of a pod's attachments that count though only an annotation tells of them, since their ports may be
    /// in another database.
    pub fn annotated_attachments(self, pod: &Pod) -> &[Attachment] {
        if self == Self::PerNode { &pod.attachments } else { &[] }
    }

    /// Whether the ports of a node's pods belong in the database that the cluster's ports were read from.
    pub fn has_ports_of(self, node: &Name, cluster: &Cluster) -> bool {
        self == Self::Central
            || cluster.of_kind(Kind::NodeSwitchPort).next().is_none()
            || cluster.get(&Id::global(Kind::NodeSwitchPort, node.clone())).is_some()
    }
}
