//! The structural keys whose hashes end the names of rows.
//!
//! A key is made of users' names, numbers and fixed tags, and of no text that is shown to anyone. So rewording a
//! message renames no row. To change a tag or a code here is a change of the row format.

use ipnet::IpNet;
use model::objects::{EndpointKind, L4Port, Networks, Operator, PortRef, PortSet, Protocol, Selection, Selector};
use sha2::{Digest, Sha256};

/// A sequence of parts. Each list is preceded by its length, so no two structures give the same sequence.
pub struct RowKey(Sha256);

impl RowKey {
    pub fn new(tag: &str) -> Self {
        Self(Sha256::new_with_prefix(tag))
    }

    /// No name or label holds a zero byte.
    pub fn text(self, text: &str) -> Self {
        Self(self.0.chain_update([0]).chain_update(text))
    }

    pub fn number(self, number: usize) -> Self {
        self.text(&number.to_string())
    }

    fn list<T>(self, items: impl IntoIterator<Item = T>, add: impl Fn(Self, T) -> Self) -> Self {
        let items = Vec::from_iter(items);
        let key = self.number(items.len());
        items.into_iter().fold(key, add)
    }

    pub fn selection(self, Selection { kind, networks, namespaces, labels }: &Selection) -> Self {
        let code = match kind {
            EndpointKind::Pod => 0,
            EndpointKind::HostNetworkPod => 1,
            EndpointKind::Host => 2,
            EndpointKind::Node => 3,
            EndpointKind::Gateway => 4,
            EndpointKind::NonPodPorts => 5,
            EndpointKind::Vip => 6,
            EndpointKind::DomainName => 7,
            EndpointKind::Backends => 8,
            EndpointKind::SendingNode => 9,
        };
        self.number(code).networks(networks).selector(namespaces).selector(labels)
    }

    pub fn networks(self, networks: &Networks) -> Self {
        match networks {
            Networks::Within(space) => match space.name() {
                Some(name) => self.number(3).text(name),
                None => self.number(0),
            },
            Networks::All => self.number(1),
            Networks::Only(only) => self.number(2).list(only.iter(), |key, network| {
                [network.address_space(), network]
                    .into_iter()
                    .fold(key, |key, it| key.text(it.name().unwrap_or_default()))
            }),
        }
    }

    fn selector(self, selector: &Selector) -> Self {
        self.list(selector.requirements(), |key, requirement| {
            let (code, values) = match &requirement.operator {
                Operator::In(values) => (0, &values[..]),
                Operator::NotIn(values) => (1, &values[..]),
                Operator::Exists => (2, &[][..]),
                Operator::Absent => (3, &[][..]),
            };
            key.text(&requirement.key).number(code).list(values, |key, value| key.text(value))
        })
    }

    pub fn nets(self, nets: &[IpNet]) -> Self {
        self.list(nets, |key, net| key.text(&net.to_string()))
    }

    pub fn ports(self, ports: &PortSet) -> Self {
        self.number(ports.has_other_protocols().into()).list(Protocol::ALL, |key, protocol| {
            key.list(ports.ranges(protocol), |key, run| key.number((*run.start()).into()).number((*run.end()).into()))
        })
    }

    pub fn named_ports<'a>(self, ports: impl IntoIterator<Item = &'a PortRef>) -> Self {
        self.list(ports, |key, port| key.text(&port.name).list(port.protocol, Self::protocol))
    }

    pub fn l4_port(self, port: Option<L4Port>) -> Self {
        self.list(port, |key, port| key.protocol(port.protocol).number(port.port.into()))
    }

    /// By its number in the IP header.
    fn protocol(self, protocol: Protocol) -> Self {
        self.number(match protocol {
            Protocol::Tcp => 6,
            Protocol::Udp => 17,
            Protocol::Sctp => 132,
        })
    }

    pub fn first_byte(self) -> u8 {
        self.0.finalize()[0]
    }

    pub fn short_number(self) -> u16 {
        let bytes = self.0.finalize();
        u16::from_be_bytes([bytes[0], bytes[1]])
    }

    /// 80 bits of SHA-256 in base 32: a tenant cannot craft a name that lands on another's row.
    pub fn hash(self) -> impl Iterator<Item = char> {
        let bits = self.0.finalize().iter().take(10).fold(0u128, |bits, byte| bits << 8 | u128::from(*byte));
        (0..16).rev().filter_map(move |i| char::from_digit((bits >> (5 * i)) as u32 & 31, 32))
    }
}
