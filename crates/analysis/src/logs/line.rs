//! One line of the ACL log, such as:
//!
//! ```text
//! 2026-01-05T10:00:00.123Z|00007|acl_log(ovn_pinctrl0)|INFO|name="shop:ingress:default-deny", verdict=drop,
//! severity=alert, direction=to-lport: tcp,nw_src=10.128.0.11,nw_dst=10.128.0.13,tp_src=41234,tp_dst=5432,tcp_flags=syn
//! ```

use derive_more::Display;
use std::net::IpAddr;

use engine::compile::Purpose;
use jiff::{Timestamp, Zoned};
use model::objects::{Action, Direction, L4Port, Name, Protocol};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Verdict, time};

const MODULE: &str = "|acl_log";
/// The second is OpenShift's.
const DNS_PORTS: [u16; 2] = [53, 5353];
/// Linux gives clients their ports from here on.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub time: Option<Timestamp>,
    /// The name of the ACL.
    pub name: Name,
    pub action: Action,
    pub direction: Option<Direction>,
    pub from: IpAddr,
    pub to: IpAddr,
    pub traffic: LoggedTraffic,
    /// Whether it is a packet that opens no connection. It may be a reply, so its port says little.
    pub is_midstream: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LoggedTraffic {
    Port(L4Port),
    /// A protocol that has no ports, or a later fragment of one that has.
    Other(Name),
}

#[derive(Debug, PartialEq)]
pub enum Parsed {
    Line(Line),
    /// A line of the ACL log that is cut short, or is not about an IP packet.
    Unreadable,
    /// Any other line.
    Unrelated,
}

impl Line {
    /// `now` gives the year and the time zone to a time that lacks them.
    pub fn parse(text: &str, now: &Zoned) -> Parsed {
        let text = text.trim();
        let Some((prefix, rest)) = text.split_once(MODULE) else { return Parsed::Unrelated };
        let line = match text.chars().next() {
            Some('{') => Self::from_json(text, now),
            // One field of an indented record.
            Some('"') => Self::from_json(&format!("{{{}}}", text.trim_end_matches(',')), now),
            _ => Self::read(prefix, rest, now),
        };
        line.map_or(Parsed::Unreadable, Parsed::Line)
    }

    pub fn verdict(&self) -> Verdict {
        match self.action {
            Action::Allow => Verdict::Allowed,
            Action::Deny => Verdict::Denied,
            Action::Pass if self.name.ends_with(Purpose::StagedDeny.as_str()) => Verdict::Staged,
            Action::Pass => Verdict::Passed,
        }
    }

    /// Whether the name is that of one of our ACLs for this namespace, or for a policy in it.
    pub fn is_of_namespace(&self, namespace: &str) -> bool {
        let Some(rest) = self.name.strip_prefix(namespace) else { return false };
        // The name of a cluster policy's ACL has one more part.
        rest.starts_with('/') || (rest.starts_with(':') && rest.matches(':').count() == 2)
    }

    /// An entry of `journalctl -o json`, of a container runtime or of a log collector.
    fn from_json(text: &str, now: &Zoned) -> Option<Self> {
        let entry: Value = serde_json::from_str(text).ok()?;
        let message = ["MESSAGE", "message", "log"].into_iter().find_map(|key| entry[key].as_str())?;
        let (prefix, rest) = message.trim().split_once(MODULE)?;
        let line = Self::read(prefix, rest, now)?;
        let of_journal = || Timestamp::from_microsecond(entry["__REALTIME_TIMESTAMP"].as_str()?.parse().ok()?).ok();
        Some(Self { time: line.time.or_else(of_journal), ..line })
    }

    fn read(prefix: &str, rest: &str, now: &Zoned) -> Option<Self> {
        // A quote that is still escaped is in JSON that we have not understood, so the line's end is not known either.
        let (_, rest) = rest.split_once("|name=").filter(|(_, rest)| !rest.starts_with('\\'))?;
        let (name, rest) = rest.rsplit_once(", verdict=")?;
        let (settings, packet) = rest.split_once(": ")?;
        let action = match settings.split(',').next()? {
            "allow" => Action::Allow,
            "drop" | "reject" => Action::Deny,
            "pass" => Action::Pass,
            _ => return None,
        };
        let direction = match settings.rsplit_once("direction=") {
            Some((_, "to-lport")) => Some(Direction::Ingress),
            Some((_, "from-lport")) => Some(Direction::Egress),
            _ => None,
        };
        let packet = LoggedPacket::read(packet)?;
        Some(Self {
            time: time::find(prefix, now),
            name: name.trim_matches('"').into(),
            action,
            direction,
            from: packet.source.parse().ok()?,
            to: packet.destination.parse().ok()?,
            traffic: packet.traffic()?,
            is_midstream: packet.is_midstream(),
        })
    }
}

/// The fields of a packet, as Open vSwitch prints them. Those that it lacks are empty.
#[derive(Default)]
struct LoggedPacket<'a> {
    protocol: &'a str,
    protocol_number: &'a str,
    source: &'a str,
    destination: &'a str,
    source_port: &'a str,
    port: &'a str,
    tcp_flags: &'a str,
    fragment: &'a str,
}

impl<'a> LoggedPacket<'a> {
    fn read(text: &'a str) -> Option<Self> {
        let mut fields = text.split(',');
        let mut packet = Self { protocol: fields.next()?.trim_end_matches('6'), ..Self::default() };
        for (key, value) in fields.filter_map(|field| field.split_once('=')) {
            match key {
                "nw_src" | "ipv6_src" => packet.source = value,
                "nw_dst" | "ipv6_dst" => packet.destination = value,
                "nw_proto" => packet.protocol_number = value,
                "nw_frag" => packet.fragment = value,
                "tp_src" => packet.source_port = value,
                "tp_dst" => packet.port = value,
                "tcp_flags" => packet.tcp_flags = value,
                _ => {}
            }
        }
        Some(packet)
    }

    fn traffic(&self) -> Option<LoggedTraffic> {
        Some(match Protocol::ALL.into_iter().find(|protocol| protocol.as_str() == self.protocol) {
            Some(protocol) if self.fragment == "later" => LoggedTraffic::Other(format!("{protocol} fragment").into()),
            // The flags come last. Without them the line is cut short, perhaps within the port.
            Some(Protocol::Tcp) if self.tcp_flags.is_empty() => return None,
            Some(protocol) => LoggedTraffic::Port(L4Port { protocol, port: self.port.parse().ok()? }),
            None if self.protocol == "icmp" => LoggedTraffic::Other(self.protocol.into()),
            None if self.protocol == "igmp" => LoggedTraffic::Other(self.protocol.into()),
            None => LoggedTraffic::Other(format!("protocol {}", self.protocol_number.parse::<u8>().ok()?).into()),
        })
    }

    fn is_midstream(&self) -> bool {
        let has = |flag| self.tcp_flags.split('|').any(|set| set == flag);
        !self.tcp_flags.is_empty() && (has("ack") || !has("syn")) || self.is_udp_reply()
    }

    /// A reply that comes after the connection has timed out is logged as a new one. Only its ports tell.
    fn is_udp_reply(&self) -> bool {
        let (Ok(source), Ok(destination)) = (self.source_port.parse::<u16>(), self.port.parse::<u16>()) else {
            return false;
        };
        // Resolvers choose their ports from a wider range than the kernel does.
        let first_of_clients = if DNS_PORTS.contains(&source) { 1024 } else { FIRST_EPHEMERAL_PORT };
        self.protocol == "udp"
            && source < FIRST_EPHEMERAL_PORT
            && destination >= first_of_clients
            && source != destination
    }
}
