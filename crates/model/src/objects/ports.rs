//! Transport protocols, ports, and sets of both.

use derive_more::Display;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::IntoStaticStr,
    strum::Display,
    Serialize,
    Deserialize,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    /// Reads the API's spelling, in which a missing protocol is TCP.
    pub fn from_api(text: Option<&str>) -> Option<Self> {
        match text {
            None | Some("TCP") => Some(Self::Tcp),
            Some("UDP") => Some(Self::Udp),
            Some("SCTP") => Some(Self::Sctp),
            Some(_) => None,
        }
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// One port of one protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize)]
#[display("{port}/{protocol}")]
pub struct L4Port {
    pub protocol: Protocol,
    pub port: u16,
}

/// A container port that has a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedPort {
    pub name: Name,
    pub l4_port: L4Port,
}

/// A rule's reference to a named port. Cluster policies give no protocol.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortRef {
    pub name: Name,
    pub protocol: Option<Protocol>,
}

impl PortRef {
    /// `ports` must be sorted.
    pub fn resolve<'a>(&'a self, ports: &'a [NamedPort]) -> impl Iterator<Item = L4Port> + 'a {
        ports[ports.partition_point(|port| port.name < self.name)..]
            .iter()
            .take_while(|port| port.name == self.name)
            .filter(|port| self.protocol.is_none_or(|protocol| protocol == port.l4_port.protocol))
            .map(|port| port.l4_port)
    }
}

impl fmt::Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.protocol {
            Some(protocol) => write!(f, "{}/{protocol}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// Any set of IP traffic, told apart by protocol and destination port.
///
/// The three protocols' ports lie end to end on one number line, followed by one
/// point for a ping and one for every other protocol. The set is the sorted list
/// of the points at which membership flips.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortSet(Vec<u32>);

const SPAN: u32 = 1 << 16;
const PING: u32 = 3 * SPAN;
const OTHER_PROTOCOLS: u32 = PING + 1;

impl PortSet {
    pub const EVERY_PORT: RangeInclusive<u16> = 0..=u16::MAX;

    pub fn all() -> Self {
        Self(vec![0, OTHER_PROTOCOLS + 1])
    }

    /// An echo request, which stands for all of ICMP and ICMPv6.
    pub fn ping() -> Self {
        Self(vec![PING, PING + 1])
    }

    pub fn range(protocol: Protocol, ports: RangeInclusive<u16>) -> Self {
        if ports.is_empty() {
            return Self::default();
        }
        let base = protocol as u32 * SPAN;
        Self(vec![base + u32::from(*ports.start()), base + u32::from(*ports.end()) + 1])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_all(&self) -> bool {
        self.0 == [0, OTHER_PROTOCOLS + 1]
    }

    pub fn contains(&self, l4_port: L4Port) -> bool {
        self.holds(l4_port.protocol as u32 * SPAN + u32::from(l4_port.port))
    }

    pub fn has_ping(&self) -> bool {
        self.holds(PING)
    }

    /// Whether it holds the other protocols that have no ports, such as GRE.
    pub fn has_other_protocols(&self) -> bool {
        self.holds(OTHER_PROTOCOLS)
    }

    /// How many ports it holds, with the other protocols as one.
    pub fn size(&self) -> u32 {
        self.0.chunks_exact(2).map(|run| run[1] - run[0]).sum()
    }

    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a || b)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        if self.is_all() {
            return other.clone();
        }
        self.combine(other, |a, b| a && b)
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a && !b)
    }

    pub fn ranges(&self, protocol: Protocol) -> impl Iterator<Item = RangeInclusive<u16>> {
        let base = protocol as u32 * SPAN;
        self.0.chunks_exact(2).filter_map(move |run| {
            let first = u16::try_from(run[0].saturating_sub(base)).ok()?;
            let last = u16::try_from(run[1].checked_sub(base + 1)?).unwrap_or(u16::MAX);
            Some(first..=last)
        })
    }

    /// The set's parts, as `80/tcp`, `5000-5010/udp`, `sctp`, `icmp`, `other` or `all`. `other` includes ICMP.
    pub fn parts(&self) -> Vec<String> {
        if self.is_all() {
            return vec!["all".to_owned()];
        }
        let ports = Protocol::ALL.into_iter().flat_map(|protocol| {
            self.ranges(protocol).map(move |range| match range.into_inner() {
                (0, u16::MAX) => protocol.to_string(),
                (first, last) if first == last => format!("{first}/{protocol}"),
                (first, last) => format!("{first}-{last}/{protocol}"),
            })
        });
        let without_ports = match (self.has_other_protocols(), self.has_ping()) {
            (true, true) => Some("other"),
            (true, false) => Some("other but icmp"),
            (false, true) => Some("icmp"),
            (false, false) => None,
        };
        ports.chain(without_ports.map(str::to_owned)).collect()
    }

    fn holds(&self, point: u32) -> bool {
        self.0.partition_point(|flip| *flip <= point) % 2 == 1
    }

    fn combine(&self, other: &Self, keep: fn(bool, bool) -> bool) -> Self {
        let mut flips = [&self.0[..], &other.0[..]].concat();
        flips.sort_unstable();
        let mut inside = false;
        flips.retain(|&point| {
            let now = keep(self.holds(point), other.holds(point));
            std::mem::replace(&mut inside, now) != now
        });
        Self(flips)
    }
}

impl From<L4Port> for PortSet {
    fn from(L4Port { protocol, port }: L4Port) -> Self {
        Self::range(protocol, port..=port)
    }
}

/// The union of many sets, in one pass.
impl FromIterator<PortSet> for PortSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        let points: Vec<_> = sets.into_iter().flat_map(|set| set.0).collect();
        let mut runs = points.as_chunks().0.to_vec();
        runs.sort_unstable();
        let mut flips = Vec::new();
        for [start, end] in runs {
            match flips.last_mut() {
                Some(last) if start <= *last => *last = end.max(*last),
                _ => flips.extend([start, end]),
            }
        }
        Self(flips)
    }
}

/// Says "all but …" where the set holds most traffic.
impl fmt::Display for PortSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.has_other_protocols() && !self.is_all() {
            f.write_str("all but ")?;
            return f.write_str(&Self::all().difference(self).parts().join(", "));
        }
        f.write_str(&self.parts().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_ranges_merge_within_a_protocol_only() {
        let set = PortSet::range(Protocol::Tcp, 65000..=65534)
            .union(&PortSet::range(Protocol::Tcp, 65535..=65535))
            .union(&PortSet::range(Protocol::Udp, PortSet::EVERY_PORT));
        assert_eq!(set.parts(), ["65000-65535/tcp", "udp"]);
    }

    proptest::proptest! {
        #[test]
        fn collecting_sets_is_their_union(ranges in proptest::collection::vec((0..3usize, 0..20u16, 0..20u16), 0..8)) {
            let sets = ranges.into_iter().map(|(protocol, first, last)| PortSet::range(Protocol::ALL[protocol], first..=last));
            let union = sets.clone().fold(PortSet::default(), |all, set| all.union(&set));
            proptest::prop_assert_eq!(sets.collect::<PortSet>(), union);
        }
    }

    #[test]
    fn a_hole_splits_a_range() {
        let hole = PortSet::range(Protocol::Sctp, 80..=80);
        assert_eq!(PortSet::range(Protocol::Sctp, 79..=82).difference(&hole).parts(), ["79/sctp", "81-82/sctp"]);
        assert_eq!(PortSet::all().difference(&hole).to_string(), "all but 80/sctp");
    }
}
