//! Which pods, nodes or ports a policy means.

use std::fmt;

use internment::ArcIntern;

use super::Selector;

/// A network that pods attach to. Two networks may use the same addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Network(Option<ArcIntern<String>>);

impl Network {
    /// The cluster's own pod network.
    pub const DEFAULT: Self = Self(None);

    #[cfg(test)]
    pub fn named(name: &str) -> Self {
        Self(Some(ArcIntern::new(name.to_owned())))
    }
}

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
    pub network: Network,
    pub namespaces: Selector,
    pub labels: Selector,
}

impl Selection {
    pub fn all(kind: EndpointKind) -> Self {
        Self { kind, network: Network::DEFAULT, namespaces: Selector::default(), labels: Selector::default() }
    }

    pub fn pods(namespaces: Selector, labels: Selector) -> Self {
        Self { namespaces, labels, ..Self::all(EndpointKind::Pod) }
    }

    pub fn includes_kind(&self, kind: EndpointKind, network: &Network) -> bool {
        self.network == *network && (self.kind == kind || (kind == EndpointKind::Pod && self.kind.includes_pods()))
    }

    /// Whether it equals `Selection::all` of its kind.
    pub fn is_all(&self) -> bool {
        let is_open = |selector: &Selector| selector.requirements().is_empty();
        self.network == Network::DEFAULT && is_open(&self.namespaces) && is_open(&self.labels)
    }

    pub fn is_impossible(&self) -> bool {
        self.namespaces.is_impossible() || self.labels.is_impossible()
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, network, namespaces, labels } = self;
        match kind {
            EndpointKind::Pod | EndpointKind::HostNetworkPod => {
                write!(f, "pods {{{labels}}} in namespaces {{{namespaces}}}")
            }
            EndpointKind::Host => write!(f, "everything in namespaces {{{namespaces}}}"),
            EndpointKind::Node => write!(f, "nodes {{{labels}}}"),
            EndpointKind::Gateway => f.write_str("gateways"),
            EndpointKind::NonPodPorts => f.write_str("ports that are not pods"),
        }?;
        network.0.iter().try_for_each(|name| write!(f, " on network {name}"))
    }
}
