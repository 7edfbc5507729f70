//! Judges a packet by the text of the rows, so that two sets of rows can be compared by their effect.
//! It shares no code with the compiler. `tests/stack/oracle.rs` asks OVN itself.

use std::collections::BTreeSet;
use std::net::IpAddr;

use model::objects::address_bits;
use uuid::Uuid;

use super::database::{MemoryRow, text};
use super::picture::{Entry, Picture};
use crate::ovsdb::Atom;

/// An address, and its port if the database has one.
pub type PacketEnd = (IpAddr, Option<Uuid>);

#[derive(Debug)]
pub struct Packet<'a> {
    pub from: PacketEnd,
    pub to: PacketEnd,
    pub protocol: &'a str,
    pub port: u16,
    /// Other terms of a match that hold for it, such as `nd`.
    pub facts: &'a [&'a str],
}

/// What can become of a packet in one direction: the action that decides, if one does, and the log lines on the way.
/// There are several where OVN may take any of the ACLs that match at one priority.
pub type Outcomes = BTreeSet<(Option<String>, Vec<String>)>;

type Test = Box<dyn Fn(&Packet) -> bool>;

/// The ACLs of a switch that has every port.
pub struct SimSwitch {
    acls: Vec<(MemoryRow, Test)>,
    /// The releases of OVN that keep the tiers apart allow neighbour discovery ahead of every ACL.
    allows_neighbour_discovery: bool,
}

impl SimSwitch {
    pub fn new(picture: &Picture) -> Self {
        Self::on_release(picture, false)
    }

    pub fn on_release(picture: &Picture, keeps_tiers_apart: bool) -> Self {
        let groups = picture.0.values().filter(|group| !group.members.is_empty());
        let acls = groups.flat_map(|group| &group.acls);
        let acls = acls.map(|acl| (acl.clone(), parse(&mut text(acl, "match"), picture))).collect();
        Self { acls, allows_neighbour_discovery: keeps_tiers_apart }
    }

    /// Whether the packet gets past both directions.
    pub fn delivers(&self, packet: &Packet) -> bool {
        self.judge(packet).iter().flatten().all(|(action, _)| action.as_deref() != Some("drop"))
    }

    /// The actions that can decide as the packet reaches its port.
    pub fn ingress_actions(&self, packet: &Packet) -> BTreeSet<String> {
        let [_, ingress] = self.judge(packet);
        ingress.into_iter().map(|(action, _)| action.unwrap_or_default()).collect()
    }

    /// For egress, and for ingress.
    pub fn judge(&self, packet: &Packet) -> [Outcomes; 2] {
        if self.allows_neighbour_discovery && packet.facts.contains(&"nd") {
            return [(); 2].map(|()| [(Some("allow".to_owned()), Vec::new())].into());
        }
        let matching: Vec<_> = self.acls.iter().filter(|(_, test)| test(packet)).map(|(acl, _)| acl).collect();
        ["from-lport", "to-lport"].map(|direction| {
            let acls: Vec<_> = matching.iter().copied().filter(|acl| text(acl, "direction") == direction).collect();
            outcomes_from(0, &acls)
        })
    }
}

fn outcomes_from(tier: i64, matching: &[&MemoryRow]) -> Outcomes {
    let number = |acl: &MemoryRow, column| match acl.get(column).and_then(|cell| cell.keys().next()) {
        Some(Atom::Integer(number)) => *number,
        _ => 0,
    };
    let rank = |acl: &MemoryRow| (number(acl, "tier"), -number(acl, "priority"));
    let Some(first) = matching.iter().map(|acl| rank(acl)).filter(|rank| rank.0 >= tier).min() else {
        return [(None, Vec::new())].into();
    };
    let outcomes_of = |acl: &&MemoryRow| {
        let line = acl.contains_key("log").then(|| ["name", "severity", "action"].map(|it| text(acl, it)).join(" "));
        let rest = match text(acl, "action") {
            "pass" => outcomes_from(first.0 + 1, matching),
            action => [(Some(action.to_owned()), Vec::new())].into(),
        };
        rest.into_iter().map(move |(action, lines)| (action, line.iter().cloned().chain(lines).collect()))
    };
    matching.iter().filter(|acl| rank(acl) == first).flat_map(outcomes_of).collect()
}

/// Reads up to the end of the text, or of the parenthesis that it is in.
fn parse(rest: &mut &str, picture: &Picture) -> Test {
    let (mut terms, mut operators) = (Vec::new(), BTreeSet::new());
    loop {
        if let Some(inside) = rest.strip_prefix('(') {
            *rest = inside;
            terms.push(parse(rest, picture));
            *rest = rest.strip_prefix(')').unwrap();
        } else {
            let end = [" && ", " || ", ")"].into_iter().filter_map(|stop| rest.find(stop)).min().unwrap_or(rest.len());
            terms.push(parse_term(&rest[..end], picture));
            *rest = &rest[end..];
        }
        let Some(operator) = [" && ", " || "].into_iter().find(|operator| rest.starts_with(operator)) else { break };
        operators.insert(operator);
        *rest = &rest[operator.len()..];
    }
    assert!(operators.len() < 2, "OVN refuses && beside || without parentheses");
    match operators.contains(" || ") {
        true => Box::new(move |packet| terms.iter().any(|term| term(packet))),
        false => Box::new(move |packet| terms.iter().all(|term| term(packet))),
    }
}

fn parse_term(term: &str, picture: &Picture) -> Test {
    let is_protocol = |word: &str| ["tcp", "udp", "sctp", "icmp"].contains(&word);
    let on_ports = |field: &str, ranges: Vec<(u16, u16)>| -> Test {
        let protocol = field.strip_suffix(".dst").unwrap().to_owned();
        Box::new(move |p| {
            p.protocol == protocol && ranges.iter().any(|(first, last)| (*first..=*last).contains(&p.port))
        })
    };
    let (field, value) = term.split_once(" == ").unwrap_or((term, ""));
    let values = || value.trim_matches(['{', '}']).split(", ");
    let term = term.to_owned();
    match field.split(' ').collect::<Vec<_>>()[..] {
        ["ip"] => Box::new(|_| true),
        ["ip4" | "ip6"] => Box::new(move |packet| packet.from.0.is_ipv4() == (term == "ip4")),
        [word] if is_protocol(word) => Box::new(move |packet| packet.protocol == term),
        [first, "<=", field, "<=", last] => on_ports(field, vec![(first.parse().unwrap(), last.parse().unwrap())]),
        [field] if field.strip_suffix(".dst").is_some_and(is_protocol) => {
            on_ports(field, values().map(|port| port.parse().unwrap()).map(|port| (port, port)).collect())
        }
        ["inport" | "outport"] => {
            let ports = picture.0[value.strip_prefix('@').unwrap()].members.clone();
            let port = move |packet: &Packet| if term.starts_with("inport") { packet.from.1 } else { packet.to.1 };
            Box::new(move |packet| port(packet).is_some_and(|port| ports.contains(&port.into())))
        }
        ["ip4.src" | "ip4.dst" | "ip6.src" | "ip6.dst"] => {
            let entries: Vec<_> = match values().next().and_then(|first| first.strip_prefix('$')) {
                Some(set) if values().any(|other| other[1..] != *set) => panic!("{term} has two sets"),
                Some(set) => entries_of(&picture.0[set]).map(MaskedAddress::parse).collect(),
                None => values().map(MaskedAddress::parse).collect(),
            };
            assert!(
                entries.iter().all(|entry| entry.value.is_ipv4() == field.starts_with("ip4")),
                "{term} mixes families"
            );
            let is_source = field.ends_with("src");
            Box::new(move |p| entries.iter().any(|entry| entry.contains(if is_source { p.from.0 } else { p.to.0 })))
        }
        _ => Box::new(move |packet| packet.facts.contains(&term.as_str())),
    }
}

fn entries_of(set: &Entry) -> impl Iterator<Item = &str> {
    set.members.iter().map(|member| if let Atom::Text(text) = member { text.as_str() } else { panic!("{member:?}") })
}

pub struct MaskedAddress {
    value: IpAddr,
    mask: u128,
}

impl MaskedAddress {
    /// An address, alone or with a prefix length or a mask.
    pub fn parse(text: &str) -> Self {
        let (value, mask) = match (text.parse::<ipnet::IpNet>(), text.split_once('/')) {
            (Ok(net), _) => (net.addr(), address_bits(net.netmask())),
            (_, Some((value, mask))) => (value.parse().unwrap(), address_bits(mask.parse().unwrap())),
            (_, None) => (text.parse().unwrap(), u128::MAX),
        };
        assert_eq!(address_bits(value) & !mask, 0, "OVN refuses {text}, which has bits outside its mask");
        Self { value, mask }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        address.is_ipv4() == self.value.is_ipv4() && address_bits(address) & self.mask == address_bits(self.value)
    }
}
