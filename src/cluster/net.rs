//! Address families and CIDR arithmetic.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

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

    pub fn number(self) -> u8 {
        match self {
            Self::V4 => 4,
            Self::V6 => 6,
        }
    }
}

/// A CIDR with holes in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub cidr: IpNet,
    pub except: Box<[IpNet]>,
}

impl Block {
    /// The same addresses as plain CIDRs, in order. Negating the holes instead
    /// would cost OVN a number of flows exponential in their count.
    pub fn nets(&self) -> Vec<IpNet> {
        let mut nets = Vec::new();
        subtract(self.cidr.trunc(), &self.except, &mut nets);
        nets
    }
}

fn subtract(net: IpNet, holes: &[IpNet], out: &mut Vec<IpNet>) {
    if holes.iter().any(|hole| hole.contains(&net)) {
        return;
    }
    let inside: Vec<_> = holes.iter().copied().filter(|hole| net.contains(hole)).collect();
    if inside.is_empty() {
        return out.push(net);
    }
    for half in net.subnets(net.prefix_len() + 1).into_iter().flatten() {
        subtract(half, &inside, out);
    }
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

    fn net() -> impl Strategy<Value = IpNet> {
        (any::<u8>(), 24..=32u8).prop_map(|(host, length)| IpNet::new([10, 0, 0, host].into(), length).unwrap())
    }

    proptest! {
        #[test]
        fn subtraction_covers_each_remaining_address_once(cidr in net(), except in prop::collection::vec(net(), 0..5)) {
            let nets = Block { cidr, except: except.clone().into() }.nets();
            for host in 0..=255 {
                let address = IpAddr::from([10, 0, 0, host]);
                let expected = cidr.contains(&address) && !except.iter().any(|hole| hole.contains(&address));
                prop_assert_eq!(nets.iter().filter(|net| net.contains(&address)).count(), usize::from(expected));
            }
        }
    }
}
