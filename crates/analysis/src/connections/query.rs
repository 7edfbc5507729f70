//! A question about one connection, as the command line words it.

use derive_more::Display;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Context;
use engine::index::Endpoint;
use model::objects::{
    DomainName, Family, Id, L4Port, Name, PortRef, PortSet, Protocol, is_dns_label, is_dns_subdomain,
};

use super::described::DescribedPod;
use super::possible::PossiblePod;
use super::world::World;

#[derive(Clone)]
pub struct Query {
    pub from: Target,
    pub to: Target,
    pub port: PortQuery,
    pub family: Option<Family>,
    pub network: Option<String>,
}

impl Query {
    /// Gives the pods that do not exist their place in a world.
    pub(super) fn placed_in(&self, world: &World) -> anyhow::Result<Self> {
        let place = |target: &Target| match target {
            Target::Described(pod) => anyhow::Ok(Target::Possible(pod.place(world, self.network.as_deref())?.into())),
            other => Ok(other.clone()),
        };
        Ok(Self { from: place(&self.from)?, to: place(&self.to)?, ..self.clone() })
    }
}

#[derive(Clone, Debug)]
pub enum Target {
    /// A pod's name, a workload's, or `kind/name`. The kind `svc` is a Service.
    Named {
        namespace: Name,
        name: Name,
    },
    Address(IpAddr),
    /// A DNS name, of a Service or of something outside the cluster.
    Host(Name),
    /// A `Host` that has turned out to be no Service.
    Domain(DomainName),
    /// A backend of a Service.
    Pod(Id),
    /// A pod that does not exist, before it has its place in a world.
    Described(Box<DescribedPod>),
    /// The same once it has, or a backend that the files lack.
    Possible(Box<PossiblePod>),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains(['{', '=']) {
            return text.parse().map(|pod| Self::Described(Box::new(pod)));
        }
        // A StatefulSet's pod, under its headless Service.
        if let [pod, _, namespace, "svc", ..] = text.split('.').collect::<Vec<_>>()[..]
            && is_dns_label(namespace)
            && is_dns_label(pod)
        {
            return Ok(Self::Named { namespace: namespace.into(), name: pod.into() });
        }
        let address = text.parse().ok().map(|address: IpAddr| Self::Address(address.to_canonical()));
        let named = text
            .split_once('/')
            .filter(|(namespace, name)| is_dns_subdomain(&namespace.to_lowercase()) && !name.is_empty());
        let named = named.map(|(namespace, name)| Self::Named { namespace: namespace.into(), name: name.into() });
        let host = Some(text.trim_end_matches('.').to_lowercase()).filter(|host| {
            (is_dns_subdomain(host) || DomainName::parse(host).is_some()) && host.contains(char::is_alphabetic)
        });
        address.or(named).or(host.map(|host| Self::Host(host.into()))).ok_or_else(|| {
            "expected NAMESPACE/POD, NAMESPACE/WORKLOAD, a Service, a domain name or an IP address".into()
        })
    }
}

#[derive(Clone, Debug)]
pub enum PortQuery {
    Traffic(Traffic),
    /// A port of the destination pod, or of the Service.
    Name(PortRef),
}

#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum Traffic {
    Port(L4Port),
    /// An echo request of ICMP or ICMPv6.
    #[display("icmp")]
    Ping,
}

impl FromStr for PortQuery {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("icmp") {
            return Ok(Self::Traffic(Traffic::Ping));
        }
        let protocol = |text: &str| Protocol::from_api(Some(&text.to_uppercase()));
        let (port, protocol) = match text.split_once('/') {
            None if protocol(text).is_none() => Some((text, None)),
            None => None,
            Some((first, second)) => {
                protocol(second).map(|it| (first, Some(it))).or(protocol(first).map(|it| (second, Some(it))))
            }
        }
        .ok_or(EXPECTED_PORT)?;
        match port.parse() {
            Ok(port @ 1..) => {
                Ok(Self::Traffic(Traffic::Port(L4Port { protocol: protocol.unwrap_or(Protocol::Tcp), port })))
            }
            _ if is_dns_label(port) && port.contains(char::is_alphabetic) => {
                Ok(Self::Name(PortRef { name: port.into(), protocol }))
            }
            _ => Err(EXPECTED_PORT),
        }
    }
}

const EXPECTED_PORT: &str =
    "expected icmp, a port's name, or a port from 1 to 65535 and tcp, udp or sctp, as in 80/tcp";

impl PortQuery {
    /// Looks a name up on the destination.
    pub fn on(&self, destination: Option<&Endpoint>) -> anyhow::Result<Traffic> {
        let name = match self {
            Self::Traffic(traffic) => return Ok(*traffic),
            Self::Name(name) => name,
        };
        let ports = destination.map_or(&[][..], |it| it.pod.as_ref().map_or(it.named_ports(), |pod| &pod.ports));
        name.resolve(ports).next().map(Traffic::Port).with_context(|| {
            let hint = did_you_mean(&name.name, ports.iter().map(|port| port.name.to_string()));
            format!("the destination has no port named {name}{}", hint.unwrap_or_default())
        })
    }
}

impl Traffic {
    pub fn is_in(self, ports: &PortSet) -> bool {
        match self {
            Self::Port(l4_port) => ports.contains(l4_port),
            Self::Ping => ports.has_ping(),
        }
    }

    pub fn as_set(self) -> PortSet {
        if let Self::Port(l4_port) = self { l4_port.into() } else { PortSet::ping() }
    }

    pub fn port_and_protocol(self) -> (u16, &'static str) {
        match self {
            Self::Port(L4Port { protocol, port }) => (port, protocol.as_str()),
            Self::Ping => (0, "icmp"),
        }
    }
}

/// The end of an error message that offers the closest known name, if one is close.
pub fn did_you_mean(unknown: &str, known: impl Iterator<Item = String>) -> Option<String> {
    let last_part = |name: &str| name.rsplit('/').next().unwrap_or_default().to_owned();
    let most_edits = last_part(unknown).len().div_ceil(3).min(3);
    let ranked = known.map(|name| (strsim::osa_distance(unknown, &name), name));
    // The right name in the wrong namespace is close too.
    let (_, closest) =
        ranked.filter(|(edits, name)| *edits <= most_edits || last_part(name) == last_part(unknown)).min()?;
    Some(format!("; did you mean {}?", closest.escape_debug()))
}

/// Whether a namespace is among those that `--namespace` lists. An empty list means all.
pub fn is_listed(namespaces: &[String], namespace: &str) -> bool {
    namespaces.is_empty() || namespaces.iter().any(|listed| listed == namespace)
}
