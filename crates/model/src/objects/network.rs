//! The networks that pods attach to.

use derive_more::Display;
use std::collections::BTreeSet;
use std::fmt;

use internment::ArcIntern;

use super::Name;

/// The default network, a separate network, or an attachment beside either.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", self.name().unwrap_or("default"))]
pub struct Network(Option<ArcIntern<Named>>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Named {
    name: Name,
    /// For an attachment, the network whose address space it shares.
    beside: Option<Network>,
}

impl Network {
    /// The cluster's own pod network.
    pub const DEFAULT: Self = Self(None);

    /// A further network of a pod, which the same policies govern as they do its first one.
    pub fn attachment(name: &str) -> Self {
        Self(Some(ArcIntern::new(Named { name: name.into(), beside: Some(Self::DEFAULT) })))
    }

    /// A VPC or a user-defined network. Another network may use the same addresses.
    pub fn separate(name: &str) -> Self {
        Self(Some(ArcIntern::new(Named { name: name.into(), beside: None })))
    }

    /// Whether it is outside the default address space.
    pub fn is_separate(&self) -> bool {
        *self.address_space() != Self::DEFAULT
    }

    pub fn is_attachment(&self) -> bool {
        self.address_space() != self
    }

    /// The network within which its addresses are unique.
    pub fn address_space(&self) -> &Self {
        self.0.as_ref().and_then(|named| named.beside.as_ref()).unwrap_or(self)
    }

    /// The same attachment in another address space or, if this is no attachment, that space itself.
    pub fn moved_to(&self, space: &Self) -> Self {
        match self.0.as_deref() {
            Some(Named { name, beside: Some(_) }) => {
                Self(Some(ArcIntern::new(Named { name: name.clone(), beside: Some(space.clone()) })))
            }
            _ => space.clone(),
        }
    }

    /// `None` for the default network.
    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|named| named.name.as_str())
    }
}

/// The networks that a selection chooses from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Networks {
    /// This address space, with every attachment in it.
    Within(Network),
    /// They share an address space.
    Only(ArcIntern<BTreeSet<Network>>),
    All,
}

impl Default for Networks {
    fn default() -> Self {
        Self::Within(Network::DEFAULT)
    }
}

impl Networks {
    pub fn only(networks: impl IntoIterator<Item = Network>) -> Self {
        Self::Only(ArcIntern::new(networks.into_iter().collect()))
    }

    /// `All` and the empty set give the default one.
    pub fn address_space(&self) -> &Network {
        match self {
            Self::Within(space) => space,
            Self::Only(networks) => networks.first().map_or(&Network::DEFAULT, Network::address_space),
            Self::All => &Network::DEFAULT,
        }
    }

    pub fn moved_to(&self, space: &Network) -> Self {
        match self {
            Self::Within(_) => Self::Within(space.clone()),
            Self::Only(networks) => Self::only(networks.iter().map(|network| network.moved_to(space))),
            Self::All => Self::All,
        }
    }

    pub fn contains(&self, network: &Network) -> bool {
        match self {
            Self::Within(space) => network.address_space() == space,
            Self::Only(networks) => networks.contains(network),
            Self::All => true,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Only(networks) if networks.is_empty())
    }
}

/// The words that follow a selection, with a space before them. The usual networks go without saying.
impl fmt::Display for Networks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Within(space) => space.name().map_or(Ok(()), |name| write!(f, " on network {name}")),
            Self::Only(networks) if networks.is_empty() => f.write_str(" on no network"),
            Self::Only(networks) => {
                write!(f, " on network {}", networks.iter().map(Network::to_string).collect::<Vec<_>>().join(" and "))
            }
            Self::All => f.write_str(" on every network"),
        }
    }
}
