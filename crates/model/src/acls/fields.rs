//! What each field of OVN's match language means for the first packet of a unicast connection.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::match_expr::{MatchExpr, RowName};
use super::tokens::Token;
use crate::objects::{Family, L4Port, PortSet, Protocol, Side};

type ParsedMatch = MatchExpr<RowName>;

/// A connection is taken to come from this port.
const CLIENT_PORT: u16 = 49152;

/// No such packet has these.
const NEVER: &str = "arp rarp nd nd_ns nd_na nd_rs nd_ra igmp mldv1 mldv2 eth.mcast eth.bcast ip4.mcast ip4.src_mcast \
    ip6.mcast ip.is_frag ip.first_frag ip.later_frag flags.loopback ct.est ct.rel ct.rpl ct.inv";

/// The field stands on the left of the operator.
pub struct Relation<'a> {
    pub operator: &'static str,
    pub values: Vec<Token<'a>>,
}

/// A word that stands alone.
pub fn predicate(word: &str, is_negated: bool) -> Result<ParsedMatch, String> {
    let holds = match word {
        "1" | "ct.new" | "ct.trk" => true,
        "0" => false,
        _ if NEVER.split(' ').any(|never| never == word) => false,
        _ => {
            return match protocol_named(word) {
                Some(_) if is_negated => Err(format!("it negates {word}, which OVN refuses")),
                found => Ok(found.unwrap_or_else(|| unknown(word))),
            };
        }
    };
    let is_a_protocol = !(holds || word == "0" || word.contains('.'));
    if is_negated && is_a_protocol {
        return Err(format!("it negates {word}, which OVN refuses"));
    }
    Ok(MatchExpr::constant(holds != is_negated))
}

fn protocol_named(word: &str) -> Option<ParsedMatch> {
    let ping = |family| MatchExpr::all([MatchExpr::Family(family), MatchExpr::Traffic(PortSet::ping())]);
    Some(match word {
        "eth" | "ip" => MatchExpr::TRUE,
        "ip4" => MatchExpr::Family(Family::V4),
        "ip6" => MatchExpr::Family(Family::V6),
        "icmp" => MatchExpr::Traffic(PortSet::ping()),
        "icmp4" => ping(Family::V4),
        "icmp6" => ping(Family::V6),
        _ => MatchExpr::Traffic(PortSet::range(transport(word)?, PortSet::EVERY_PORT)),
    })
}

fn transport(word: &str) -> Option<Protocol> {
    Protocol::ALL.into_iter().find(|protocol| protocol.as_str() == word)
}

fn unknown(field: &str) -> ParsedMatch {
    MatchExpr::Unknown(format!("it tests {field:.40}"))
}

/// A field and what it must be. There are two relations for a range, and otherwise one.
pub fn compare(field: &str, relations: &[Relation], is_negated: bool) -> Result<ParsedMatch, String> {
    let (prefix, part) = field.split_once('.').unwrap_or(("", field));
    let side = if part == "src" || part == "inport" { Side::Source } else { Side::Destination };
    let numbers = |protocol| numbers(relations, protocol, is_negated);
    let has = |ports: &PortSet, port| ports.contains(L4Port { protocol: Protocol::Tcp, port });
    let test = match (prefix, part, transport(prefix)) {
        (_, "dst", Some(protocol)) => MatchExpr::Traffic(numbers(protocol)?),
        (_, "src", Some(_)) => from_ports(&numbers(Protocol::Tcp)?),
        ("ip4" | "ip6", "src" | "dst", _) => {
            let (values, is_equal) = equality(field, relations, is_negated)?;
            let family = if prefix == "ip4" { Family::V4 } else { Family::V6 };
            let among = addresses(side, family, values)?;
            if is_equal { among } else { among.negated() }
        }
        ("", "inport" | "outport", _) => any_of(field, relations, is_negated, |value| match value {
            Token::Quoted(name) => Some(MatchExpr::Among(side, RowName::Port(name.into()))),
            Token::Word(word) => Some(MatchExpr::Among(side, RowName::PortGroup(word.strip_prefix('@')?.into()))),
            Token::Symbol(_) => None,
        })?,
        ("ip", "proto", _) => any_of(field, relations, is_negated, |value| {
            let known = [(1, "icmp4"), (6, "tcp"), (17, "udp"), (58, "icmp6"), (132, "sctp")];
            let number = number(value)?;
            let name = known.into_iter().find(|(own, _)| *own == number);
            name.map_or(Some(MatchExpr::Unusual("a protocol by its number")), |(_, name)| protocol_named(name))
        })?,
        ("eth", "type", _) => any_of(field, relations, is_negated, |value| match number(value)? {
            0x0800 => protocol_named("ip4"),
            0x86dd => protocol_named("ip6"),
            _ => Some(MatchExpr::FALSE),
        })?,
        ("icmp4" | "icmp6", "type" | "code", _) => any_of(field, relations, is_negated, |value| {
            let is_ping = matches!((field, number(value)?), ("icmp4.type", 8) | ("icmp6.type", 128))
                || (part == "code" && number(value)? == 0);
            Some(if is_ping { MatchExpr::TRUE } else { MatchExpr::Unusual("a kind of ICMP other than a ping") })
        })?,
        ("ip", "ttl", _) => {
            let unusual = MatchExpr::Unusual("the time to live");
            if has(&numbers(Protocol::Tcp)?, 64) { unusual.negated() } else { unusual }
        }
        // These are how ovn-kubernetes knows multicast, and how OVN knows its own health checks.
        ("ip6", "dst[120..127]", _) if !is_negated && is_just(relations, "0xff") => MatchExpr::FALSE,
        ("eth", "dst", _) if !is_negated && is_just(relations, "$svc_monitor_mac") => MatchExpr::FALSE,
        _ if NEVER.split(' ').any(|never| never == field) && is_just(relations, "1") => predicate(field, is_negated)?,
        _ if NEVER.split(' ').any(|never| never == field) && is_just(relations, "0") => predicate(field, !is_negated)?,
        _ => unknown(field),
    };
    Ok(MatchExpr::all(protocol_named(prefix).into_iter().chain([test])))
}

/// A test of the source port, for these TCP ports.
pub fn from_ports<E>(ports: &PortSet) -> MatchExpr<E> {
    let unusual = MatchExpr::Unusual("the source port");
    if ports.ranges(Protocol::Tcp).any(|range| *range.start() <= 1 && *range.end() == u16::MAX) {
        MatchExpr::TRUE
    } else if ports.contains(L4Port { protocol: Protocol::Tcp, port: CLIENT_PORT }) {
        unusual.negated()
    } else {
        unusual
    }
}

fn is_just(relations: &[Relation], word: &str) -> bool {
    matches!(relations, [Relation { operator: "==", values }] if values[..] == [Token::Word(word)])
}

/// The values, and whether the field must be one of them and not none.
fn equality<'a>(field: &str, relations: &'a [Relation], is_negated: bool) -> Result<(&'a [Token<'a>], bool), String> {
    match relations {
        [Relation { operator: operator @ ("==" | "!="), values }] => Ok((values, (*operator == "==") != is_negated)),
        _ => Err(format!("it compares {field} by size")),
    }
}

/// For a field that OVN lets a match test only for equality.
fn any_of(
    field: &str,
    relations: &[Relation],
    is_negated: bool,
    read: impl Fn(Token) -> Option<ParsedMatch>,
) -> Result<ParsedMatch, String> {
    let (values, true) = equality(field, relations, is_negated)? else {
        return Err(format!("it tests {field} for inequality, which OVN refuses"));
    };
    let terms = values.iter().map(|value| read(*value).ok_or_else(|| format!("{value:.40} is no value of {field}")));
    Ok(MatchExpr::any(terms.collect::<Result<Vec<_>, _>>()?))
}

fn number(value: Token) -> Option<u16> {
    let Token::Word(word) = value else { return None };
    match word.strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16).ok(),
        None => word.parse().ok().filter(|_| word == "0" || !word.starts_with('0')),
    }
}

/// The numbers that satisfy the relations, as ports of this protocol.
fn numbers(relations: &[Relation], protocol: Protocol, is_negated: bool) -> Result<PortSet, String> {
    let ports = |range: RangeInclusive<u16>| PortSet::range(protocol, range);
    let others = |some: PortSet| ports(PortSet::EVERY_PORT).difference(&some);
    let mut all = ports(PortSet::EVERY_PORT);
    for Relation { operator, values } in relations {
        let read = |value: &Token| number(*value).ok_or_else(|| format!("{value:.40} is no number up to 65535"));
        let numbers = values.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let each = || numbers.iter().map(|number| ports(*number..=*number)).collect();
        all = all.intersection(&match (*operator, &numbers[..]) {
            ("==", _) => each(),
            ("!=", _) => others(each()),
            ("<=", [limit]) => ports(0..=*limit),
            (">", [limit]) => others(ports(0..=*limit)),
            (">=", [limit]) => ports(*limit..=u16::MAX),
            ("<", [limit]) => others(ports(*limit..=u16::MAX)),
            _ => return Err(format!("{operator} has several values, which OVN refuses")),
        });
    }
    Ok(if is_negated { others(all) } else { all })
}

fn addresses(side: Side, family: Family, values: &[Token]) -> Result<ParsedMatch, String> {
    let (mut nets, mut sets) = (Vec::new(), Vec::new());
    for value in values {
        match value {
            Token::Word(word) if let Some(name) = word.strip_prefix('$') => {
                sets.push(MatchExpr::Among(side, RowName::AddressSet(name.into())));
            }
            Token::Word(word) if let Some(net) = net(word).filter(|net| Family::of(net.addr()) == family) => {
                nets.push(net)
            }
            _ => return Err(format!("{value:.60} is no IPv{} address or range", family.number())),
        }
    }
    Ok(MatchExpr::any(sets.into_iter().chain([MatchExpr::nets(side, nets)])))
}

/// An address, alone or with a length or a mask after a slash.
pub fn net(text: &str) -> Option<IpNet> {
    let Some((address, mask)) = text.split_once('/') else { return text.parse::<IpAddr>().ok().map(IpNet::from) };
    let with_mask = || IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok();
    Some(text.parse().ok().or_else(with_mask)?.trunc())
}
