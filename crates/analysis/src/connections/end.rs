//! One end of a connection, as far as an ACL can tell.

use std::net::IpAddr;

use engine::compile::{Feed, Sink};
use engine::index::Endpoint;
use model::acls::Ends;
use model::objects::{Labels, Network, Peer, PeerSet, PortSet, Routing, Selection};

/// An endpoint, with one of its addresses and the labels of its namespace.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub endpoint: &'a Endpoint,
    pub address: IpAddr,
    pub namespace: &'a Labels,
}

impl<'a> Holder<'a> {
    pub fn space(self) -> &'a Network {
        self.endpoint.id.network.address_space()
    }

    pub fn is_in(self, selection: &Selection) -> bool {
        self.is_meant_in(selection.networks.address_space()) && self.endpoint.is_in(selection, self.namespace)
    }

    /// The same for a CNI's own rule, which knows nothing of address spaces.
    pub fn is_anywhere_in(self, Selection { kind, networks, namespaces, labels }: &Selection) -> bool {
        let Endpoint { id, labels: own, .. } = self.endpoint;
        id.kind == *kind
            && networks.contains(&id.network.moved_to(&Network::DEFAULT))
            && labels.matches(own)
            && namespaces.matches(self.namespace)
    }

    fn is_meant_in(self, space: &Network) -> bool {
        self.endpoint.is_meant_in(space, self.address)
    }
}

#[derive(Clone)]
pub struct End<'a> {
    pub address: IpAddr,
    /// Whether that is only an assumption about a pod or a domain name that has none.
    pub is_assumed: bool,
    /// The pod whose policies govern this end.
    pub pod: Option<Holder<'a>>,
    /// All that has the address. A node shares its own with the pods on its host network.
    pub holders: Vec<Holder<'a>>,
    /// Whether the address sets of all pods hold it by its subnet, whether or not a pod has it.
    pub is_in_pod_subnets: bool,
    /// The numbers of the database's sets that hold the address, sorted.
    pub stored_sets: &'a [usize],
}

impl<'a> End<'a> {
    pub fn outside(address: IpAddr) -> Self {
        Self { address, is_assumed: false, pod: None, holders: Vec::new(), is_in_pod_subnets: false, stored_sets: &[] }
    }

    /// False for two pods whose address spaces have no route to each other's address.
    pub fn is_connected_to(&self, other: &End, routing: &Routing) -> bool {
        let reaches = |from: Holder, to: Holder| {
            from.space() == to.space() || routing.reaches(from.space(), to.space(), to.address)
        };
        self.pod.zip(other.pod).is_none_or(|(a, b)| reaches(a, b) && reaches(b, a))
    }

    /// For a pod, the other VPCs that reach it. For a node or a domain name, the VPCs that use its address themselves.
    pub fn exceptions(&self, routing: &Routing) -> Vec<Network> {
        let of = |holder: &Holder<'a>| {
            let (address, exceptions) = (holder.address, holder.endpoint.exceptions.iter());
            exceptions.filter(move |(own, _)| *own == address).map(|(_, space)| space.clone())
        };
        let reaches = |from: &Network| self.pod.is_none_or(|pod| routing.reaches(from, pod.space(), pod.address));
        self.holders.iter().flat_map(of).filter(reaches).collect()
    }

    /// Whether a peer of an assertion takes it. A selector looks at every network, and a block takes no pod.
    pub fn is_taken_by(&self, peer: &Peer) -> bool {
        match peer {
            Peer::Any => true,
            // An assertion has no such peer.
            Peer::Service(_) => false,
            Peer::Block(block) => self.pod.is_none() && block.contains(self.address),
            Peer::Selected(selection) => self.holders.iter().any(|Holder { endpoint, namespace, .. }| {
                selection.includes_kind(endpoint.id.kind)
                    && selection.labels.matches(&endpoint.labels)
                    && selection.namespaces.matches(namespace)
            }),
        }
    }

    pub fn is_in(&self, PeerSet { peers, except }: &PeerSet) -> bool {
        peers.iter().any(|peer| self.is_taken_by(peer)) && !except.iter().any(|peer| self.is_taken_by(peer))
    }

    pub fn is_among(&self, ends: &Ends) -> bool {
        match ends {
            Ends::Selected(selection) => self.holders.iter().any(|holder| holder.is_anywhere_in(selection)),
            Ends::Stored(number) => self.stored_sets.binary_search(number).is_ok(),
        }
    }

    /// The traffic for which this end is in a feed's address sets. That is all or none, unless the feed names a port.
    pub fn traffic_in(&self, feed: &Feed) -> PortSet {
        if self.is_in_pod_subnets && feed.is_of_all_pods() {
            return PortSet::all();
        }
        let traffic = |Holder { endpoint, .. }: &Holder| match &feed.sink {
            Sink::Addresses(Some(port)) => port.resolve(endpoint.named_ports()).map(PortSet::from).collect(),
            Sink::OverBudget(port) if !endpoint.has_lost_numbers_of(port) => PortSet::default(),
            _ => PortSet::all(),
        };
        self.holders.iter().filter(|holder| holder.is_in(&feed.selection)).map(traffic).collect()
    }
}
