//! Which pods, nodes or ports a policy means.

use std::fmt;

use super::{Name, Network, Networks, Selector};

/// What a selection chooses from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EndpointKind {
    Pod,
    /// A pod that has its node's addresses. A selection of this kind takes the other pods as well.
    HostNetworkPod,
    /// A node's addresses on the pod network, standing in the host-network
    /// namespace. A selection of this kind takes pods as well.
    Host,
    Node,
    /// A router port that pods use as their gateway.
    Gateway,
    /// The ports of a pod switch that are not pods.
    NonPodPorts,
    /// A port that looks like a pod's, but that Kube-OVN made for a virtual IP.
    Vip,
    /// A name in DNS, with the addresses that it resolves to.
    DomainName,
    /// The backends of a Service that have the same ports.
    Backends,
    /// A node with every address that it sends from, on the pod network too.
    SendingNode,
}

impl EndpointKind {
    /// The kinds of selection that take the pods on the pod network.
    pub const WITH_PODS: [Self; 3] = [Self::Pod, Self::HostNetworkPod, Self::Host];

    pub fn includes_pods(self) -> bool {
        Self::WITH_PODS.contains(&self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selection {
    pub kind: EndpointKind,
    pub networks: Networks,
    pub namespaces: Selector,
    pub labels: Selector,
}

impl Selection {
    pub fn all(kind: EndpointKind) -> Self {
        Self { kind, networks: Networks::default(), namespaces: Selector::default(), labels: Selector::default() }
    }

    pub fn pods(namespaces: Selector, labels: Selector) -> Self {
        Self { namespaces, labels, ..Self::all(EndpointKind::Pod) }
    }

    /// The same on these networks. A selection of pods loses the nodes and host-network pods that it also took.
    pub fn on(&self, networks: &Networks) -> Self {
        let kind = if self.kind.includes_pods() { EndpointKind::Pod } else { self.kind };
        Self { kind, networks: networks.clone(), ..self.clone() }
    }

    /// The same, for the pods of another address space than the default one.
    pub fn in_space(&self, space: &Network) -> Self {
        if space.is_separate() { self.on(&self.networks.moved_to(space)) } else { self.clone() }
    }

    pub fn includes_kind(&self, kind: EndpointKind) -> bool {
        self.kind == kind || (kind == EndpointKind::Pod && self.kind.includes_pods())
    }

    /// Whether it equals `Selection::all` of its kind.
    pub fn is_all(&self) -> bool {
        let is_open = |selector: &Selector| selector.requirements().is_empty();
        self.networks == Networks::default() && is_open(&self.namespaces) && is_open(&self.labels)
    }

    /// Whether it can take anything but the pods of this namespace.
    pub fn looks_outside(&self, namespace: &Name) -> bool {
        !self.is_impossible() && self.namespaces.only_namespace() != Some(namespace)
    }

    pub fn is_impossible(&self) -> bool {
        self.namespaces.is_impossible() || self.labels.is_impossible() || self.networks.is_empty()
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, networks, namespaces, labels } = self;
        match kind {
            EndpointKind::Pod | EndpointKind::HostNetworkPod => {
                write!(f, "pods {{{labels}}} in namespaces {{{namespaces}}}")
            }
            EndpointKind::Host => write!(f, "everything in namespaces {{{namespaces}}}"),
            EndpointKind::Node => write!(f, "nodes {{{labels}}}"),
            EndpointKind::Gateway => f.write_str("gateways"),
            EndpointKind::NonPodPorts => f.write_str("ports that are not pods"),
            EndpointKind::DomainName => write!(f, "the addresses of {labels}"),
            EndpointKind::Backends => write!(f, "the backends of {labels}"),
            EndpointKind::SendingNode => write!(f, "nodes {{{labels}}} as sources"),
            EndpointKind::Vip => f.write_str("virtual IPs"),
        }?;
        networks.fmt(f)
    }
}
