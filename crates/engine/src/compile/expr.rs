//! ACL matches as typed expressions. This is the only place that writes match
//! text, and all it can write is addresses, numbers and names of our making.

use std::fmt::{self, Write};
use std::hash::Hash;

use ipnet::IpNet;
use model::objects::{Direction, Family, Name, PortSet, Protocol};
use rustc_hash::FxHashSet;

use super::SetEdits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Source,
    Destination,
}

impl Side {
    /// That of the pod which a policy governs.
    pub fn of_subject(direction: Direction) -> Self {
        if direction == Direction::Ingress { Self::Destination } else { Self::Source }
    }

    pub fn of_peer(direction: Direction) -> Self {
        Self::of_subject(direction.opposite())
    }
}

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

impl Expr<SetRef> {
    /// The match as OVN reads it, for an ACL that hangs on this group.
    pub(super) fn text(&self, group: &str, edits: SetEdits) -> String {
        fmt::from_fn(|f| self.write(f, group, edits)).to_string()
    }

    fn write(&self, f: &mut fmt::Formatter, group: &str, edits: SetEdits) -> fmt::Result {
        match self {
            Self::All(terms) if terms.is_empty() => f.write_char('1'),
            Self::Any(terms) if terms.is_empty() => f.write_char('0'),
            Self::All(terms) => operands(f, terms, " && ", group, edits),
            Self::Any(terms) => operands(f, terms, " || ", group, edits),
            Self::InGroup(Side::Source) => write!(f, "inport == @{group}"),
            Self::InGroup(Side::Destination) => write!(f, "outport == @{group}"),
            Self::Ip => f.write_str("ip"),
            Self::Nets(_, family, nets) if nets.iter().any(|net| net.prefix_len() == 0) => {
                write!(f, "ip{}", family.number())
            }
            Self::Nets(side, family, nets) => {
                let text = |net: &IpNet| {
                    if net.prefix_len() == net.max_prefix_len() { net.addr().to_string() } else { net.to_string() }
                };
                write!(f, "{} == {}", field(*side, *family), constants(nets.iter().map(text).collect()))
            }
            Self::Among(side, SetRef { name, family }) if edits.is_address_by_address() => {
                write!(f, "{} == ${name}", field(*side, *family))
            }
            Self::Among(side, SetRef { name, family }) => {
                write!(f, "{} == {{${name}, ${name}}}", field(*side, *family))
            }
            Self::Ports(protocol, ports) => write_ports(f, *protocol, ports),
            Self::Special(traffic) => f.write_str(match traffic {
                SpecialTraffic::Labelled(label) => return write!(f, "ct.est && ct_label.label == {label}"),
                SpecialTraffic::NeighbourDiscovery => "nd || nd_rs || nd_ra",
                SpecialTraffic::HealthCheckReply => "eth.dst == $svc_monitor_mac && (tcp || icmp)",
                SpecialTraffic::Blocked => "ip && ct.est && ct_mark.blocked == 1",
                SpecialTraffic::NewConnection => "ct.new",
                SpecialTraffic::Loopback => "flags.loopback",
                SpecialTraffic::Icmp => "icmp",
                SpecialTraffic::EchoRequest(Family::V4) => "icmp4.type == 8",
                SpecialTraffic::EchoRequest(Family::V6) => "icmp6.type == 128",
                SpecialTraffic::EchoReply(Family::V4) => "icmp4.type == 0",
                SpecialTraffic::EchoReply(Family::V6) => "icmp6.type == 129",
                SpecialTraffic::DhcpRequest => {
                    "(ip4 && udp.src == 68 && udp.dst == 67) || (ip6 && udp.src == 546 && udp.dst == 547)"
                }
                SpecialTraffic::DhcpReply => {
                    "(ip4 && udp.src == 67 && udp.dst == 68) || (ip6 && udp.src == 547 && udp.dst == 546)"
                }
            }),
        }
    }
}

/// OVN gives `&&` and `||` no precedence, so mixing them takes parentheses.
fn operands(
    f: &mut fmt::Formatter,
    terms: &[Expr<SetRef>],
    operator: &str,
    group: &str,
    edits: SetEdits,
) -> fmt::Result {
    for (i, term) in terms.iter().enumerate() {
        let text = term.text(group, edits);
        let separator = if i == 0 { "" } else { operator };
        if text.contains("&&") || text.contains("||") {
            write!(f, "{separator}({text})")?;
        } else {
            write!(f, "{separator}{text}")?;
        }
    }
    Ok(())
}

fn field(side: Side, family: Family) -> &'static str {
    match (family, side) {
        (Family::V4, Side::Source) => "ip4.src",
        (Family::V4, Side::Destination) => "ip4.dst",
        (Family::V6, Side::Source) => "ip6.src",
        (Family::V6, Side::Destination) => "ip6.dst",
    }
}

fn constants(mut values: Vec<String>) -> String {
    if values.len() == 1 { values.remove(0) } else { format!("{{{}}}", values.join(", ")) }
}

fn write_ports(f: &mut fmt::Formatter, protocol: Protocol, ports: &PortSet) -> fmt::Result {
    let (mut singles, mut terms) = (Vec::new(), Vec::new());
    for range in ports.ranges(protocol) {
        match range.into_inner() {
            (0, u16::MAX) => terms.push(protocol.to_string()),
            (first, last) if first == last => singles.push(first.to_string()),
            (first, last) => terms.push(format!("{first} <= {protocol}.dst <= {last}")),
        }
    }
    if !singles.is_empty() {
        terms.insert(0, format!("{protocol}.dst == {}", constants(singles)));
    }
    f.write_str(&terms.join(" || "))
}
