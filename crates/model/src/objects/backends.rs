//! The Services that policies name as peers, and their backends.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use smol_str::format_smolstr;

use super::{
    EndpointKind, EndpointSlice, Id, Kind, L4Port, Labels, Name, Operator, Peer, PortRef, PortSet, Requirement,
    Selection, Selector,
};

/// Each port costs every node flows for every backend. So a Service's owner cannot make another namespace's rule dear.
pub const MAX_BACKEND_PORTS: usize = 32;

/// The labels by which a selection finds the endpoint of some backends.
const SERVICE_KEY: &str = "service";
const PORTS_KEY: &str = "target-ports";

/// `namespace/name`
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceName(Name);

impl ServiceName {
    /// The API server keeps its own endpoints in this Service.
    pub const API_SERVER: Self = Self(Name::new_inline("default/kubernetes"));

    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format_smolstr!("{namespace}/{name}"))
    }

    /// The reverse of `id`.
    pub fn of_id(id: &Id) -> Self {
        Self(id.name.clone())
    }

    /// That of its backends.
    pub fn id(&self) -> Id {
        Id::global(Kind::Backends, self.0.clone())
    }

    pub fn namespace(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::API_SERVER { f.write_str("the API server") } else { write!(f, "Service {}", self.0) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServicePeer {
    pub service: ServiceName,
    /// What the Service leads to. A policy is read without these, and gets them before it is compiled.
    pub targets: Option<Box<[ServiceTarget]>>,
}

/// Some backends, and the ports on which they serve.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServiceTarget {
    pub peer: Peer,
    pub ports: PortSet,
    pub named_ports: Box<[PortRef]>,
}

/// What the EndpointSlices of one Service say. A Service with none has no record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backends {
    /// Sorted by their ports. Most Services have one.
    pub groups: Box<[BackendGroup]>,
    /// Whether some ports are left out, since there are over `MAX_BACKEND_PORTS`.
    pub has_too_many_ports: bool,
    /// The pods of the Service's selector. Only the commands go by these, so as to judge pods that do not exist yet.
    pub pods: Option<ServiceTarget>,
    /// The addresses that are in a slice whatever the selector says. These are for the commands too.
    pub unselected: BTreeSet<IpAddr>,
}

/// The backends that have the same target ports. They share an address set.
#[derive(Clone, Debug, PartialEq)]
pub struct BackendGroup {
    /// Sorted.
    pub ports: Box<[L4Port]>,
    /// Sorted.
    pub addresses: Box<[IpAddr]>,
}

impl Backends {
    /// `None` if there is no slice.
    pub fn of<'a>(slices: impl IntoIterator<Item = &'a EndpointSlice>) -> Option<Self> {
        let mut by_ports = BTreeMap::<BTreeSet<_>, BTreeSet<_>>::new();
        for slice in slices {
            // A port with no number would mean every port. To leave it out fails closed.
            let ports = slice.ports.iter().map(|port| port.l4_port).filter(|port| port.port != 0);
            by_ports.entry(ports.collect()).or_default().extend(slice.ready.iter().chain(&slice.unready).copied());
        }
        let (mut room, mut groups) = (MAX_BACKEND_PORTS, Vec::new());
        for (ports, addresses) in &by_ports {
            let ports: Box<[_]> = ports.iter().copied().take(room).collect();
            room -= ports.len();
            groups.extend(
                (!ports.is_empty()).then(|| BackendGroup { ports, addresses: addresses.iter().copied().collect() }),
            );
        }
        let has_too_many_ports = by_ports.keys().map(BTreeSet::len).sum::<usize>() > MAX_BACKEND_PORTS;
        (!by_ports.is_empty()).then(|| Self { groups: groups.into(), has_too_many_ports, ..Self::default() })
    }

    /// One for each group, as the rows have them.
    pub fn targets(&self, service: &ServiceName) -> Box<[ServiceTarget]> {
        let target = |group: &BackendGroup| {
            let has = |(key, value): &(Name, Name)| Requirement {
                key: key.clone(),
                operator: Operator::In([value.clone()].into()),
            };
            let labels = Selector::new(group.labels(service).iter().map(has));
            group.target(Peer::Selected(Selection { labels, ..Selection::all(EndpointKind::Backends) }))
        };
        self.groups.iter().map(target).collect()
    }
}

impl BackendGroup {
    pub fn target(&self, peer: Peer) -> ServiceTarget {
        ServiceTarget {
            peer,
            ports: self.ports.iter().copied().map(PortSet::from).collect(),
            named_ports: Box::default(),
        }
    }

    /// That of its endpoint. It starts with the name of the Service's record and a space.
    pub fn name(&self, service: &ServiceName) -> Name {
        format_smolstr!("{} {}", service.0, self.ports_as_label())
    }

    pub fn labels(&self, service: &ServiceName) -> Labels {
        BTreeMap::from([(SERVICE_KEY.into(), service.0.clone()), (PORTS_KEY.into(), self.ports_as_label().into())])
            .into()
    }

    /// The name of its address set depends on this, so it is a part of the row format.
    fn ports_as_label(&self) -> String {
        Vec::from_iter(self.ports.iter().map(|it| format!("{}/{}", it.port, it.protocol))).join("+")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::{NamedPort, Protocol};

    fn slice(host: u8, ports: impl IntoIterator<Item = u16>) -> EndpointSlice {
        let named = |port| NamedPort { name: Name::default(), l4_port: L4Port { protocol: Protocol::Tcp, port } };
        EndpointSlice {
            namespace: "shop".into(),
            service: "db".into(),
            follows_selector: true,
            ready: vec![[10, 0, 0, host].into()],
            unready: Vec::new(),
            ports: ports.into_iter().map(named).collect(),
        }
    }

    #[test]
    fn slices_with_the_same_ports_make_one_group_and_the_ports_are_bounded() {
        let sizes =
            |backends: &Backends| Vec::from_iter(backends.groups.iter().map(|it| (it.ports.len(), it.addresses.len())));

        let usual = Backends::of(&[slice(1, [80, 81]), slice(2, [81, 80]), slice(3, [82]), slice(4, [0])]).unwrap();
        assert_eq!((sizes(&usual), usual.has_too_many_ports), (vec![(2, 2), (1, 1)], false));
        let crowded = Backends::of(&[slice(1, 1..=30), slice(2, 31..=60), slice(3, [61])]).unwrap();
        assert_eq!((sizes(&crowded), crowded.has_too_many_ports), (vec![(30, 1), (2, 1)], true));
        assert_eq!(Backends::of(&[]), None);
    }
}
