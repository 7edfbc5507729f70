//! Replaces the addresses of all pods with the nodes' subnets.
//!
//! Where a CNI gives each node a subnet, only a pod can get an address in it, except
//! for a few that are the node's own. What is left of a /24 is thirteen CIDRs, which
//! lie at the same place in every subnet. OVN takes any bit mask, so thirteen masked
//! addresses cover a whole aligned run of subnets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;
use model::objects::{Block, Cluster, Family, Kind, Name, Node, address_bits};

/// The CNI hands out no more than the first 65,536 addresses of a subnet.
const MAX_HOST_BITS: u8 = 16;

/// The addresses that only a pod can have.
#[derive(Debug, Default, PartialEq)]
pub struct PodSubnets {
    /// One for each subnet, by its first address.
    blocks: BTreeMap<IpAddr, Block>,
    /// The same addresses as entries of an address set, by family.
    masked_addresses: [Arc<BTreeSet<Name>>; 2],
}

impl PodSubnets {
    pub fn of(cluster: &Cluster) -> Self {
        let nodes: Vec<&Node> = cluster.of_kind(Kind::Node).filter_map(|(_, object)| object.as_node()).collect();
        let ports = [Kind::NodeSwitchPort, Kind::RouterPort].into_iter().flat_map(|kind| cluster.of_kind(kind));
        let of_ports = ports.filter_map(|(_, object)| object.as_port()).flat_map(|port| port.addresses.iter().copied());
        let reserved = nodes.iter().flat_map(|node| node.network.addresses()).chain(of_ports).collect();
        let physical = nodes.iter().flat_map(|node| node.internal.iter().chain(&node.external)).copied().collect();
        let subnets = nodes.iter().flat_map(|node| &node.network.subnets).map(IpNet::trunc).collect();
        Self::new(trusted(subnets, &physical), &reserved)
    }

    fn new(subnets: Vec<IpNet>, reserved: &BTreeSet<IpAddr>) -> Self {
        let mut blocks = BTreeMap::new();
        let mut stretches = BTreeMap::<Stretch, Vec<IpNet>>::new();
        for subnet in subnets {
            let block = assignable(subnet, reserved);
            block.nets().for_each(|net| stretches.entry(Stretch::new(subnet, net)).or_default().push(subnet));
            blocks.insert(subnet.network(), block);
        }
        let mut masked_addresses = [BTreeSet::new(), BTreeSet::new()];
        for (stretch, subnets) in stretches {
            let entries = IpNet::aggregate(&subnets).into_iter().map(|neighbours| stretch.across(neighbours));
            masked_addresses[stretch.family as usize].extend(entries);
        }
        Self { blocks, masked_addresses: masked_addresses.map(Arc::new) }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.blocks.range(..=address).next_back().is_some_and(|(_, block)| block.contains(address))
    }

    pub fn masked_addresses(&self, family: Family) -> &Arc<BTreeSet<Name>> {
        &self.masked_addresses[family as usize]
    }
}

/// Leaves out a subnet that overlaps another or holds a node's physical address, since
/// something other than its node's pods may be in it. Its pods are then listed one by one.
fn trusted(mut subnets: Vec<IpNet>, physical: &BTreeSet<IpAddr>) -> Vec<IpNet> {
    subnets.sort_unstable();
    // In this order a subnet is followed by all those inside it.
    let (mut trusted, mut rest) = (Vec::new(), &subnets[..]);
    while let Some((subnet, later)) = rest.split_first() {
        let inside = later.iter().take_while(|other| subnet.contains(*other)).count();
        if inside == 0 && physical.range(subnet.network()..=subnet.broadcast()).next().is_none() {
            trusted.push(*subnet);
        }
        rest = &later[inside..];
    }
    trusted
}

/// The addresses of a subnet that the CNI can give to pods.
fn assignable(subnet: IpNet, reserved: &BTreeSet<IpAddr>) -> Block {
    let length = subnet.prefix_len().max(subnet.max_prefix_len() - MAX_HOST_BITS);
    let used = IpNet::new_assert(subnet.network(), length);
    // A broadcast reaches the node too.
    let broadcast = matches!(subnet, IpNet::V4(_)).then(|| subnet.broadcast());
    let holes = reserved.range(used.network()..=used.broadcast()).copied().chain([used.network()]).chain(broadcast);
    Block::new(used, holes.filter(|hole| used.contains(hole)).map(IpNet::from).collect())
}

/// Where a CIDR lies within its subnet: the values of some host bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stretch {
    family: Family,
    /// Only subnets of one size have the same host bits.
    subnet_length: u8,
    value: u128,
    mask: u128,
}

impl Stretch {
    fn new(subnet: IpNet, net: IpNet) -> Self {
        let host_bits = address_bits(subnet.hostmask());
        Self {
            family: Family::of(subnet.addr()),
            subnet_length: subnet.prefix_len(),
            value: address_bits(net.network()) & host_bits,
            mask: address_bits(net.netmask()) & host_bits,
        }
    }

    /// This stretch of every subnet within `neighbours`, as OVN writes a masked address.
    fn across(self, neighbours: IpNet) -> Name {
        let [value, mask] =
            [(neighbours.network(), self.value), (neighbours.netmask(), self.mask)].map(|(high, low)| match high {
                IpAddr::V4(high) => IpAddr::V4(Ipv4Addr::from_bits(high.to_bits() | low as u32)),
                IpAddr::V6(high) => IpAddr::V6(Ipv6Addr::from_bits(high.to_bits() | low)),
            });
        match ipnet::ip_mask_to_prefix(mask) {
            Ok(length) => format!("{value}/{length}").into(),
            Err(_) => format!("{value}/{mask}").into(),
        }
    }
}
