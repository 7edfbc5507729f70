//! What names an object and tells it from another of the same name.

use derive_more::Display;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use serde::Serialize;
use smol_str::format_smolstr;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// Text that is cheap to clone: an object's name, a label, a row's name.
pub type Name = smol_str::SmolStr;

#[derive(Clone, Debug, PartialEq, Eq, Display)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Kind {
    Namespace,
    Node,
    NodeSwitchPort,
    RouterPort,
    Switch,
    /// The router of a VPC, in a cluster that has a custom one.
    Router,
    Vpc,
    SecurityGroup,
    UserDefinedNetwork,
    ClusterUserDefinedNetwork,
    NetworkAttachmentDefinition,
    /// A virtual IP of Kube-OVN.
    Vip,
    /// These two give address ranges of the cluster. A Subnet is Kube-OVN's.
    #[display("ServiceCIDR")]
    ServiceCidr,
    Subnet,
    DnsAnswer,
    /// Those of a Service that some policy names.
    #[display("Service")]
    Backends,
    PodSwitchPort,
    Pod,
    #[display("{}", _0.name)]
    Policy(&'static PolicyKind),
    /// These two are enforced by ovn-kubernetes alone.
    EgressFirewall,
    MultiNetworkPolicy,
    /// The two forms of DNSNameResolver. They lead to answers, and never reach the index.
    #[display("DNSNameResolver")]
    KubeOvnResolver,
    #[display("DNSNameResolver")]
    OpenShiftResolver,
    /// It leads to backends, and never reaches the index either.
    EndpointSlice,
}

impl Kind {
    /// The kinds that the northbound database holds.
    pub const MONITORED: [Self; 5] =
        [Self::NodeSwitchPort, Self::RouterPort, Self::Switch, Self::Router, Self::PodSwitchPort];

    pub fn is_policy(self) -> bool {
        matches!(self, Self::Policy(_))
    }

    pub fn is_namespaced(self) -> bool {
        match self {
            Self::Policy(kind) => matches!(kind.scope, Scope::Namespace),
            Self::Pod | Self::PodSwitchPort | Self::NetworkAttachmentDefinition | Self::EndpointSlice => true,
            Self::EgressFirewall | Self::MultiNetworkPolicy | Self::UserDefinedNetwork | Self::OpenShiftResolver => {
                true
            }
            Self::SecurityGroup | Self::ClusterUserDefinedNetwork | Self::Backends => false,
            Self::Router | Self::Vpc | Self::ServiceCidr | Self::Subnet | Self::DnsAnswer | Self::KubeOvnResolver => {
                false
            }
            Self::Namespace | Self::Node | Self::NodeSwitchPort | Self::RouterPort | Self::Switch | Self::Vip => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{kind} {}", self.path())]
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

    /// A pod's main port, or the port of one of its attachments. No pod's name holds a space.
    pub fn pod_port(namespace: &str, pod: &str, attachment: Option<&str>) -> Self {
        let name = attachment.map_or_else(|| pod.into(), |attachment| format_smolstr!("{pod} on {attachment}"));
        Self::new(Kind::PodSwitchPort, namespace, name)
    }

    /// The pod and the attachment that `pod_port` was given.
    pub fn pod_and_attachment(&self) -> (&str, Option<&str>) {
        self.name.split_once(" on ").map_or((&self.name, None), |(pod, attachment)| (pod, Some(attachment)))
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        if self.namespace.is_empty() { self.name.to_string() } else { format!("{}/{}", self.namespace, self.name) }
    }
}

impl Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What the rest of the program knows of one API for policies.
#[derive(Debug)]
pub struct PolicyKind {
    pub name: &'static str,
    pub scope: Scope,
    /// No two kinds share it. Of two policies with the same priority, that of the lower rank decides first.
    pub rank: u8,
}

#[derive(Debug)]
pub enum Scope {
    Namespace,
    /// The tag stands where a namespace would, in the names of rows and in ACL logs.
    Cluster {
        tag: &'static str,
    },
}

impl PartialEq for PolicyKind {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for PolicyKind {}

impl PartialOrd for PolicyKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for PolicyKind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank)
    }
}

impl Hash for PolicyKind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.rank.hash(state);
    }
}

/// The object that a policy was read from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PolicyRef {
    pub kind: &'static PolicyKind,
    /// Empty for a cluster policy.
    pub namespace: Name,
    pub name: Name,
}

impl PolicyRef {
    /// `None` for a cluster policy.
    pub fn own_namespace(&self) -> Option<&Name> {
        matches!(self.kind.scope, Scope::Namespace).then_some(&self.namespace)
    }

    pub fn id(&self) -> Id {
        Id::new(Kind::Policy(self.kind), self.namespace.clone(), self.name.clone())
    }
}
