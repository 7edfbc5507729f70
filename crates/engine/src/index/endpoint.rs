//! Endpoints: whatever a selection can choose, with its ports and addresses worked out.

use std::net::IpAddr;
use std::sync::Arc;

use model::objects::{
    Cluster, EndpointKind, Id, Kind, Labels, Name, NamedPort, Network, Networks, Pod, PortRef, Ranges, Selection,
};
use uuid::Uuid;

use super::address_claims::Claim;
use crate::northbound::rows::Member;

/// Names an endpoint. A pod has one on each network that we govern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId {
    pub kind: EndpointKind,
    pub network: Network,
    /// Empty for what lives in no namespace.
    pub namespace: Name,
    pub name: Name,
}

impl EndpointId {
    pub fn new(kind: EndpointKind, namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { kind, network: Network::DEFAULT, namespace: namespace.into(), name: name.into() }
    }

    pub fn pod(id: &Id) -> Self {
        Self::new(EndpointKind::Pod, id.namespace.clone(), id.name.clone())
    }

    /// The reverse of `pod`.
    pub fn pod_id(&self) -> Id {
        Id::new(Kind::Pod, self.namespace.clone(), self.name.clone())
    }

    /// All but the network.
    pub(super) fn name_parts(&self) -> (EndpointKind, &Name, &Name) {
        (self.kind, &self.namespace, &self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub id: EndpointId,
    pub labels: Labels,
    /// Its switch ports, then the addresses that it owns.
    pub members: Box<[Member]>,
    pub pod: Option<Arc<Pod>>,
    /// The switch of a pod's port. `None` where each node has one switch.
    pub switch: Option<Uuid>,
    /// A pod's claim to its addresses.
    pub claim: Option<Claim>,
    /// The addresses that it claims, and to which another has a better claim. For a domain name, those inside the cluster.
    pub lost: Box<[IpAddr]>,
    /// An address usually means a pod in the pod's own address space alone, and a node or a domain name in all.
    /// These are the addresses and spaces for which the routers of VPCs make that otherwise. They are sorted.
    pub exceptions: Box<[(IpAddr, Network)]>,
    /// Those of a pod's named ports that are within the budget.
    pub named_ports: Arc<[NamedPort]>,
}

impl Endpoint {
    pub fn new(id: EndpointId, labels: Labels, ports: &[Uuid], addresses: &[IpAddr]) -> Self {
        let members = ports.iter().copied().map(Member::Port).chain(addresses.iter().copied().map(Member::Address));
        Self {
            id,
            labels,
            members: members.collect(),
            pod: None,
            switch: None,
            claim: None,
            lost: Box::default(),
            exceptions: Box::default(),
            named_ports: Arc::default(),
        }
    }

    /// `namespace` has the labels of its namespace.
    pub fn is_in(&self, selection: &Selection, namespace: &Labels) -> bool {
        self.could_be_in(selection) && selection.namespaces.matches(namespace)
    }

    /// The same, whatever its namespace. What is in another address space counts if it can be seen from there.
    pub fn could_be_in(&self, selection: &Selection) -> bool {
        let (networks, space) = (&selection.networks, selection.networks.address_space());
        let is_seen =
            || self.addresses_on(networks).next().is_some() && networks.contains(&self.id.network.moved_to(space));
        selection.includes_kind(self.id.kind)
            && (networks.contains(&self.id.network) || is_seen())
            && selection.labels.matches(&self.labels)
    }

    /// Whether one of its addresses means this endpoint to the pods of an address space.
    pub fn is_meant_in(&self, space: &Network, address: IpAddr) -> bool {
        let is_everywhere = matches!(
            self.id.kind,
            EndpointKind::Node | EndpointKind::SendingNode | EndpointKind::DomainName | EndpointKind::Backends
        );
        let is_exception = self.exceptions.binary_search_by(|(a, s)| (*a, s).cmp(&(address, space))).is_ok();
        (is_everywhere || self.id.network.address_space() == space) != is_exception
    }

    /// The addresses that mean this endpoint on these networks.
    pub fn addresses_on(&self, networks: &Networks) -> impl Iterator<Item = IpAddr> {
        self.addresses().filter(move |it| *networks == Networks::All || self.is_meant_in(networks.address_space(), *it))
    }

    pub fn ports(&self) -> impl Iterator<Item = Uuid> {
        self.members.iter().filter_map(|member| match member {
            Member::Port(port) => Some(*port),
            Member::Address(_) => None,
        })
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.members.iter().filter_map(|member| match member {
            Member::Address(address) => Some(*address),
            Member::Port(_) => None,
        })
    }

    pub fn named_ports(&self) -> &[NamedPort] {
        &self.named_ports
    }

    /// The named ports in the pod's spec, whether or not they are within the budget.
    fn declared_ports(&self) -> &[NamedPort] {
        self.pod.as_ref().map_or(&[], |pod| &pod.ports)
    }

    pub fn has_lost_numbers_of(&self, port: &PortRef) -> bool {
        port.resolve(self.declared_ports()).count() > port.resolve(&self.named_ports).count()
    }

    /// A pod's addresses, whether or not it owns them.
    pub fn claimed(&self) -> impl Iterator<Item = (IpAddr, Claim)> {
        self.addresses().chain(self.lost.iter().copied()).filter_map(|address| Some((address, self.claim?)))
    }

    pub(super) fn remove_lost_addresses(&mut self, lost: Box<[IpAddr]>) {
        if !lost.is_empty() {
            let is_kept = |member: &Member| !matches!(member, Member::Address(address) if lost.contains(address));
            self.members = self.members.iter().copied().filter(is_kept).collect();
            self.lost = lost;
        }
    }

    pub fn node(&self) -> Option<&Name> {
        self.pod.as_ref().map(|pod| &pod.node).filter(|node| !node.is_empty())
    }

    /// Whether OVN translates the address of a Service for it. The database tells that best, and otherwise its Subnet does.
    pub fn has_load_balancer(&self, cluster: &Cluster) -> Option<bool> {
        let of_switch = self.switch.and_then(|uuid| cluster.switch_with(uuid)).map(|switch| switch.has_load_balancer);
        let is_its_own = |subnet: &&Ranges| {
            subnet.address_space == *self.id.network.address_space() && self.addresses().any(|it| subnet.contains(it))
        };
        of_switch
            .or_else(|| cluster.subnets().map(|(_, it)| it).find(is_its_own).map(|subnet| subnet.has_load_balancer))
    }

    /// Whether both would put the same things into any feed that selects them.
    pub fn has_same_members(&self, other: &Self) -> bool {
        self.members == other.members
            && self.named_ports() == other.named_ports()
            && self.declared_ports() == other.declared_ports()
            && self.node() == other.node()
            && self.exceptions == other.exceptions
            && self.switch == other.switch
    }
}
