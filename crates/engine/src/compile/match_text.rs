//! The only place that writes the text of a match. All it can write is addresses, numbers and names of our making.

use std::fmt::{self, Write};

use ipnet::IpNet;
use model::objects::{Family, PortSet, Protocol};

use super::{Expr, SetEdits, SetRef, Side, SpecialTraffic};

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
                SpecialTraffic::Blocked => "ct.est && ct_mark.blocked == 1",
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
