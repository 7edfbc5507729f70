//! ACL matches as typed expressions.

use std::hash::Hash;

use ipnet::IpNet;
pub use model::objects::Side;
use model::objects::{Family, Name, PortSet, Protocol};
use rustc_hash::FxHashSet;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SetRef {
    pub name: Name,
    pub family: Family,
}

/// Traffic that is told apart by more than its addresses and ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SpecialTraffic {
    NeighbourDiscovery,
    /// A packet that the switch turned back to the port it came from.
    Loopback,
    Icmp,
    EchoRequest(Family),
    EchoReply(Family),
    DhcpRequest,
    DhcpReply,
    /// A pod's answer to a load balancer's health check. OVN consumes these, so they reach no other port.
    HealthCheckReply,
    /// A packet of an open connection that a drop has matched before.
    Blocked,
    /// The first packet of a connection.
    NewConnection,
    /// A packet of an open connection that an ACL with this label has allowed.
    Labelled(u32),
}

/// `S` names a set of addresses: a feed before linking, a row after.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr<S> {
    All(Vec<Self>),
    Any(Vec<Self>),
    /// The packet's port on that side is in the group that the ACL hangs on. OVN lets it name no other.
    InGroup(Side),
    Ip,
    /// CIDRs of one family, at least one.
    Nets(Side, Family, Vec<IpNet>),
    Among(Side, S),
    /// Some ports of one protocol.
    Ports(Protocol, PortSet),
    Special(SpecialTraffic),
}

impl<S: Eq + Hash> Expr<S> {
    pub const TRUE: Self = Self::All(Vec::new());
    pub const FALSE: Self = Self::Any(Vec::new());

    pub fn all(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Self::All(inner) => flat.extend(inner),
                term if term == Self::FALSE => return term,
                term => flat.push(term),
            }
        }
        Self::join(flat, Self::All)
    }

    pub fn any(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Self::Any(inner) => flat.extend(inner),
                term if term == Self::TRUE => return term,
                term => flat.push(term),
            }
        }
        if flat.len() > 1 {
            let mut seen = FxHashSet::default();
            let mut is_first = flat.iter().map(|term| seen.insert(term)).collect::<Vec<_>>().into_iter();
            flat.retain(|_| is_first.next() == Some(true));
        }
        Self::join(flat, Self::Any)
    }

    fn join(mut terms: Vec<Self>, operator: fn(Vec<Self>) -> Self) -> Self {
        if terms.len() == 1 { terms.remove(0) } else { operator(terms) }
    }

    pub fn nets(side: Side, nets: impl IntoIterator<Item = IpNet>) -> Self {
        let nets = IpNet::aggregate(&nets.into_iter().collect());
        Self::any(Family::BOTH.into_iter().filter_map(|family| {
            let nets: Vec<_> = nets.iter().copied().filter(|net| Family::of(net.addr()) == family).collect();
            (!nets.is_empty()).then_some(Self::Nets(side, family, nets))
        }))
    }

    pub fn ports(ports: &PortSet) -> Self {
        if ports.is_all() {
            return Self::TRUE;
        }
        Self::any(Protocol::ALL.into_iter().filter_map(|protocol| {
            let ports = ports.intersection(&PortSet::range(protocol, PortSet::EVERY_PORT));
            (!ports.is_empty()).then_some(Self::Ports(protocol, ports))
        }))
    }

    /// The single tests that it is made of.
    pub fn tests(&self) -> Vec<&Self> {
        match self {
            Self::All(terms) | Self::Any(terms) => terms.iter().flat_map(Self::tests).collect(),
            test => vec![test],
        }
    }

    /// Replaces each set by what `resolve` makes of it.
    ///
    /// A conjunction is resolved from its last term, where the ports are, and
    /// stops at one that is false. So an undefined named port costs no peer set.
    pub fn link<T: Eq + Hash>(self, resolve: &mut impl FnMut(Side, S) -> Expr<T>) -> Expr<T> {
        match self {
            Self::All(terms) => {
                let mut linked = Vec::new();
                for term in terms.into_iter().rev() {
                    match term.link(resolve) {
                        term if term == Expr::FALSE => return term,
                        term => linked.push(term),
                    }
                }
                Expr::all(linked.into_iter().rev())
            }
            Self::Any(terms) => Expr::any(terms.into_iter().map(|term| term.link(resolve))),
            Self::Among(side, set) => resolve(side, set),
            Self::InGroup(side) => Expr::InGroup(side),
            Self::Ip => Expr::Ip,
            Self::Nets(side, family, nets) => Expr::Nets(side, family, nets),
            Self::Ports(protocol, ports) => Expr::Ports(protocol, ports),
            Self::Special(traffic) => Expr::Special(traffic),
        }
    }
}
