//! One end of a connection, as far as an ACL can tell.

use std::net::IpAddr;

use engine::compile::{Feed, Sink};
use engine::index::Endpoint;
use model::objects::{Labels, PortSet, Selection};

/// An endpoint, with the labels of its namespace.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub endpoint: &'a Endpoint,
    pub namespace: &'a Labels,
}

impl Holder<'_> {
    pub fn is_in(self, selection: &Selection) -> bool {
        self.endpoint.is_in(selection, self.namespace)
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
}

impl End<'_> {
    pub fn outside(address: IpAddr) -> Self {
        Self { address, is_assumed: false, pod: None, holders: Vec::new(), is_in_pod_subnets: false }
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
