//! Address families and CIDR arithmetic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn every_address(self) -> IpNet {
        match self {
            Self::V4 => IpNet::V4(Default::default()),
            Self::V6 => IpNet::V6(Default::default()),
        }
    }

    pub fn number(self) -> u8 {
        match self {
            Self::V4 => 4,
            Self::V6 => 6,
        }
    }
}

/// A CIDR with holes in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub cidr: IpNet,
    /// Sorted, and of the same family.
    pub except: Box<[IpNet]>,
    /// How many CIDRs `nets` gives. That can be a hundred times the number of holes.
    pub size: u32,
}

impl Block {
    pub fn new(cidr: IpNet, mut except: Vec<IpNet>) -> Self {
        except.sort_unstable();
        let block = Self { cidr, except: except.into(), size: 0 };
        Self { size: block.gaps().map(cidrs_between).fold(0, u32::saturating_add), ..block }
    }

    /// CIDRs nest or are disjoint. So each, less those directly inside it, is a region that none of them cuts.
    pub fn regions(cidrs: &BTreeSet<IpNet>) -> Vec<Self> {
        let mut inside: BTreeMap<_, Vec<_>> = cidrs.iter().map(|net| (*net, Vec::new())).collect();
        for net in cidrs {
            let parent = std::iter::successors(net.supernet(), IpNet::supernet).find(|parent| cidrs.contains(parent));
            if let Some(children) = parent.and_then(|parent| inside.get_mut(&parent)) {
                children.push(*net);
            }
        }
        inside.into_iter().map(|(cidr, except)| Self::new(cidr, except)).collect()
    }

    /// The CIDR and, if they are few, its holes.
    pub fn describe(&self) -> String {
        match &self.except.iter().map(IpNet::to_string).collect::<Vec<_>>()[..] {
            [] => self.cidr.to_string(),
            holes @ ([_] | [_, _] | [_, _, _]) => format!("{} except {}", self.cidr, holes.join(", ")),
            holes => format!("{} except {} other blocks", self.cidr, holes.len()),
        }
    }

    /// Its holes, and its own CIDR.
    pub fn bounds(&self) -> impl Iterator<Item = IpNet> {
        self.except.iter().copied().chain([self.cidr])
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.cidr.contains(&address) && !self.except.iter().any(|hole| hole.contains(&address))
    }

    /// The same addresses as plain CIDRs, in order. Negating the holes instead
    /// would cost OVN a number of flows exponential in their count.
    pub fn nets(&self) -> impl Iterator<Item = IpNet> {
        self.gaps().flat_map(move |(first, last)| {
            // Each CIDR is the largest that starts at its address and ends within the gap.
            let largest = move |start: u128| {
                let fits = (last - start).checked_add(1).map_or(u128::BITS, u128::ilog2);
                self.net_at(start, fits.min(start.trailing_zeros()))
            };
            std::iter::successors(largest(first), move |net| {
                Some(address_bits(net.broadcast())).filter(|end| *end < last).and_then(|end| largest(end + 1))
            })
        })
    }

    fn net_at(&self, start: u128, host_bits: u32) -> Option<IpNet> {
        let address = match self.cidr {
            IpNet::V4(_) => Ipv4Addr::from_bits(start.try_into().ok()?).into(),
            IpNet::V6(_) => Ipv6Addr::from_bits(start).into(),
        };
        IpNet::new(address, self.cidr.max_prefix_len() - u8::try_from(host_bits).ok()?).ok()
    }

    /// The first and last address of each run between the holes.
    fn gaps(&self) -> impl Iterator<Item = (u128, u128)> {
        let (mut next, last) = (Some(address_bits(self.cidr.network())), address_bits(self.cidr.broadcast()));
        self.except.iter().map(Some).chain([None]).filter_map(move |hole| {
            let first = next.filter(|first| *first <= last)?;
            let Some(hole) = hole else { return Some((first, last)) };
            next = address_bits(hole.broadcast()).checked_add(1).map(|after| after.max(first));
            let start = address_bits(hole.network());
            (first < start).then(|| (first, last.min(start - 1)))
        })
    }
}

/// The ranges that pod networks are usually cut from.
pub const PRIVATE_RANGES: [IpNet; 5] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 8)),
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10)),
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(172, 16, 0, 0), 12)),
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 0, 0), 16)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0), 7)),
];

pub fn is_private(address: IpAddr) -> bool {
    PRIVATE_RANGES.iter().any(|range| range.contains(&address))
}

/// An address as a number.
pub fn address_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// How many CIDRs it takes to cover a run of addresses.
fn cidrs_between((first, last): (u128, u128)) -> u32 {
    let differing = first ^ last;
    let is_one_cidr = differing & differing.wrapping_add(1) == 0 && first & differing == 0;
    if is_one_cidr {
        return 1;
    }
    // CIDRs grow up to the roundest address of the run, and shrink after it.
    let roundest = last >> differing.ilog2() << differing.ilog2();
    (roundest - first).count_ones() + (last - roundest + 1).count_ones()
}

/// The address `n` places after the start of `net`, if the network is that large.
pub fn nth_address(net: IpNet, n: u32) -> Option<IpAddr> {
    let address = match net.network() {
        IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits().checked_add(n)?).into(),
        IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits().checked_add(n.into())?).into(),
    };
    Some(address).filter(|address| net.contains(address))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The 256 addresses at each end of each family, where arithmetic could overflow.
    const AREAS: [&str; 4] =
        ["0.0.0.0/24", "255.255.255.0/24", "::/120", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ff00/120"];

    proptest! {
        #[test]
        fn subtraction_covers_each_remaining_address_once(
            area in prop::sample::select(&AREAS[..]),
            places in prop::collection::vec((0..256u32, 0..=8u8), 1..7),
        ) {
            let area: IpNet = area.parse().unwrap();
            let net = |(host, length): (u32, u8)| IpNet::new(nth_address(area, host).unwrap(), area.prefix_len() + length).unwrap().trunc();
            let block = Block::new(net(places[0]), places[1..].iter().copied().map(net).collect());
            let nets: Vec<_> = block.nets().collect();
            prop_assert_eq!(nets.len(), block.size as usize);
            for address in (0..256).map(|host| nth_address(area, host).unwrap()) {
                prop_assert_eq!(nets.iter().filter(|net| net.contains(&address)).count(), usize::from(block.contains(address)));
            }
        }
    }

    #[test]
    fn a_whole_family_is_one_cidr_and_one_hole_in_it_makes_one_for_each_bit() {
        for (all, hole, bits) in [("0.0.0.0/0", "1.2.3.4/32", 32), ("::/0", "::/128", 128)] {
            let whole = Block::new(all.parse().unwrap(), Vec::new());
            assert_eq!((whole.nets().collect(), whole.size), (vec![whole.cidr], 1));
            let holed = Block::new(whole.cidr, vec![hole.parse().unwrap()]);
            assert_eq!((holed.nets().count(), holed.size as usize), (bits, bits));
        }
    }
}
