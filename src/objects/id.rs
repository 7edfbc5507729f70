//! What names an object and tells it from another of the same name.

use std::fmt;

use serde::Serialize;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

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
