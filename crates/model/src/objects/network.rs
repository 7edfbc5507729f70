//! The networks that pods attach to.

use derive_more::Display;
use std::collections::BTreeSet;
use std::fmt;

use internment::ArcIntern;

use super::Name;

/// The default network, an attachment beside it, or a separate network.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", self.name().unwrap_or("default"))]
pub struct Network(Option<ArcIntern<Named>>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Named {
    name: Name,
    is_separate: bool,
}

impl Network {
    /// The cluster's own pod network.
    pub const DEFAULT: Self = Self(None);

    /// A further network of a pod, which the same policies govern as they do the default one.
    pub fn attachment(name: &str) -> Self {
        Self(Some(ArcIntern::new(Named { name: name.into(), is_separate: false })))
    }

    /// A network whose pods reach only each other, and whose addresses another network may use too.
    pub fn separate(name: &str) -> Self {
        Self(Some(ArcIntern::new(Named { name: name.into(), is_separate: true })))
    }

    pub fn is_separate(&self) -> bool {
        self.0.as_ref().is_some_and(|named| named.is_separate)
    }

    /// The network within which its addresses are unique.
    pub fn address_space(&self) -> &Self {
        if self.is_separate() { self } else { &Self::DEFAULT }
    }

    /// `None` for the default network.
    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|named| named.name.as_str())
    }
}

/// The networks that a selection chooses from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Networks {
    /// The default network and every attachment.
    #[default]
    NotSeparate,
    Only(ArcIntern<BTreeSet<Network>>),
    All,
}

impl Networks {
    pub fn only(networks: impl IntoIterator<Item = Network>) -> Self {
        Self::Only(ArcIntern::new(networks.into_iter().collect()))
    }

    /// Those that have this address space.
    pub fn within(space: &Network) -> Self {
        if space.is_separate() { Self::only([space.clone()]) } else { Self::NotSeparate }
    }

    /// The address space that these networks share. `All` and the empty set give the default one.
    pub fn address_space(&self) -> &Network {
        let Self::Only(networks) = self else { return &Network::DEFAULT };
        networks.first().map_or(&Network::DEFAULT, Network::address_space)
    }

    pub fn contains(&self, network: &Network) -> bool {
        match self {
            Self::NotSeparate => !network.is_separate(),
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
            Self::NotSeparate => Ok(()),
            Self::Only(networks) if networks.is_empty() => f.write_str(" on no network"),
            Self::Only(networks) => {
                write!(f, " on network {}", networks.iter().map(Network::to_string).collect::<Vec<_>>().join(" and "))
            }
            Self::All => f.write_str(" on every network"),
        }
    }
}
