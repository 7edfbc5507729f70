//! Gives a shared rule with many ports a priority of its own.
//!
//! ACLs of one priority have one flow for each port that they both name, and for each pod that they both govern. When
//! `ovn-controller` expands one of them again, it does so with all that have a flow in common with it. With many ports
//! that soon means every rule on the node. At a priority of its own a rule has more flows, and is expanded alone.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use model::objects::{Direction, PortSet, Protocol, Rule};

use crate::compile::key::RowKey;

/// The fewest ports and port ranges for which that pays.
const MANY_PORTS: usize = 6;

/// One of the `spare` priorities, which follows from the rule's name. `None` if it stays with the other rules.
///
/// Those priorities are above the CNI's rules for multicast. So a rule gets one only if it is for TCP alone, which
/// has no use for multicast, and if it sends nothing to a multicast address.
pub fn own_priority(name: &str, direction: Direction, rule: &Rule, spare: &Range<u16>) -> Option<u16> {
    let is_tcp = rule.ports.difference(&PortSet::range(Protocol::Tcp, PortSet::EVERY_PORT)).is_empty();
    let has_many_ports = rule.ports.ranges(Protocol::Tcp).count() >= MANY_PORTS;
    if spare.is_empty() || !is_tcp || !has_many_ports || !rule.named_ports.is_empty() {
        return None;
    }
    let mut nets = rule.blocks().flat_map(|block| block.nets());
    let sends_multicast =
        direction == Direction::Egress && nets.any(|net| MULTICAST.iter().any(|it| overlap(it, &net)));
    (!sends_multicast)
        .then(|| spare.start + RowKey::new("priority").text(name).short_number() % (spare.end - spare.start))
}

const MULTICAST: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 4)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8)),
];

fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(b) || b.contains(a)
}
