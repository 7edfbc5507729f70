//! The two ways in which a cluster policy's rule lists its ports.

use serde::Deserialize;

use super::{NOT_UNDERSTOOD, Ports, Problems};
use crate::objects::{PortRef, PortSet, Protocol};

// An item of `protocols`.
api_type! {
    struct ProtocolSpec { tcp: Option<Transport>, udp: Option<Transport>, sctp: Option<Transport>, destination_named_port: Option<String> }
    struct Transport { destination_port: DestinationPort }
    struct DestinationPort { number: Option<i32>, range: Option<Range> }
    struct Range { start: i32, end: i32 }
}

// An item of `ports`.
api_type! {
    struct ClusterPortSpec { port_number: Option<PortNumber>, port_range: Option<PortRange>, named_port: Option<String> }
    struct PortNumber { protocol: Option<String>, port: i32 }
    struct PortRange { protocol: Option<String>, start: i32, end: i32 }
}

impl ProtocolSpec {
    pub fn convert(&self, field: &str, problems: &mut Problems) -> Option<Ports> {
        let (protocol, transport) = match (&self.tcp, &self.udp, &self.sctp, &self.destination_named_port) {
            (Some(tcp), None, None, None) => (Protocol::Tcp, tcp),
            (None, Some(udp), None, None) => (Protocol::Udp, udp),
            (None, None, Some(sctp), None) => (Protocol::Sctp, sctp),
            (None, None, None, Some(name)) => return Some(named(name)),
            _ => return problems.invalid(field, NOT_UNDERSTOOD),
        };
        let field = format!("{field}.{protocol}.destinationPort");
        match &transport.destination_port {
            DestinationPort { number: Some(number), range: None } => single(&field, protocol, *number, problems),
            DestinationPort { number: None, range: Some(Range { start, end }) } => {
                range(&format!("{field}.range"), protocol, *start, *end, problems)
            }
            _ => problems.invalid(&field, NOT_UNDERSTOOD),
        }
    }
}

impl ClusterPortSpec {
    pub fn convert(&self, field: &str, problems: &mut Problems) -> Option<Ports> {
        match (&self.port_number, &self.port_range, &self.named_port) {
            (Some(PortNumber { protocol, port }), None, None) => {
                let protocol = problems.protocol(&format!("{field}.portNumber.protocol"), protocol.as_deref())?;
                single(&format!("{field}.portNumber.port"), protocol, *port, problems)
            }
            (None, Some(PortRange { protocol, start, end }), None) => {
                let protocol = problems.protocol(&format!("{field}.portRange.protocol"), protocol.as_deref())?;
                // The CRDs of v1alpha1 store a range of one port.
                if start == end {
                    return single(&format!("{field}.portRange"), protocol, *start, problems);
                }
                range(&format!("{field}.portRange"), protocol, *start, *end, problems)
            }
            (None, None, Some(name)) => Some(named(name)),
            _ => problems.invalid(field, NOT_UNDERSTOOD),
        }
    }
}

fn named(name: &str) -> Ports {
    Ports::Named(PortRef { name: name.into(), protocol: None })
}

fn single(field: &str, protocol: Protocol, number: i32, problems: &mut Problems) -> Option<Ports> {
    let port = problems.port(field, number.into())?;
    Some(Ports::Numbered(PortSet::range(protocol, port..=port)))
}

fn range(field: &str, protocol: Protocol, start: i32, end: i32, problems: &mut Problems) -> Option<Ports> {
    if start >= end {
        return problems.invalid(field, "the start must be below the end");
    }
    let ports = problems.port(field, start.into())?..=problems.port(field, end.into())?;
    Some(Ports::Numbered(PortSet::range(protocol, ports)))
}
