//! Endpoints: whatever a selection can choose, with its ports and addresses worked out.

use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use super::address_claims::Claim;
use crate::cni::Cni;
use crate::northbound::rows::Member;
use crate::objects::{Cluster, EndpointKind, Id, Kind, Labels, Name, NamedPort, Network, Pod, Port, PortRef};

/// Names an endpoint. A pod can have one on each network, but only the default network is governed.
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub id: EndpointId,
    pub labels: Labels,
    /// Its switch ports, then the addresses that it owns.
    pub members: Box<[Member]>,
    pub pod: Option<Arc<Pod>>,
    /// A pod's claim to its addresses.
    pub claim: Option<Claim>,
    /// The addresses that it claims, and to which another has a better claim.
    pub lost: Box<[IpAddr]>,
    /// Those of a pod's named ports that are within the budget.
    pub named_ports: Arc<[NamedPort]>,
}

impl Endpoint {
    pub(super) fn new(id: EndpointId, labels: Labels, ports: &[Uuid], addresses: &[IpAddr]) -> Self {
        let members = ports.iter().copied().map(Member::Port).chain(addresses.iter().copied().map(Member::Address));
        Self {
            id,
            labels,
            members: members.collect(),
            pod: None,
            claim: None,
            lost: Box::default(),
            named_ports: Arc::default(),
        }
    }

    /// What the cluster says of this endpoint, if it exists. For a pod, the caller must
    /// still remove the addresses that it has lost, and fill in `named_ports`.
    pub(super) fn derive(id: &EndpointId, cluster: &Cluster, cni: &dyn Cni) -> Option<Self> {
        let object = |kind| Id::global(kind, id.name.clone());
        let endpoint = |labels, ports: &[Uuid], addresses: &[IpAddr]| Self::new(id.clone(), labels, ports, addresses);
        Some(match id.kind {
            EndpointKind::Pod => {
                let pod = cluster.pod(&Id::new(Kind::Pod, id.namespace.clone(), id.name.clone()))?;
                let port = pod_port(cluster, id, pod);
                // The port has its addresses before the pod's status does.
                let (addresses, claim) = match port.filter(|port| !port.addresses.is_empty()) {
                    Some(port) => (&port.addresses, Claim::by_port(pod)),
                    None => (&pod.addresses, Claim::by_record(id, pod)),
                };
                let port = port.map(|port| port.uuid);
                Self {
                    pod: Some(pod.clone()),
                    claim: Some(claim),
                    ..endpoint(pod.labels.clone(), port.as_slice(), addresses)
                }
            }
            EndpointKind::HostNetworkPod => {
                let pod = cluster.host_network_pod(&Id::new(Kind::Pod, id.namespace.clone(), id.name.clone()))?;
                endpoint(pod.labels.clone(), &[], &pod.addresses)
            }
            EndpointKind::Node => {
                let node = cluster.node(&object(Kind::Node))?;
                endpoint(node.labels.clone(), &[], &[&node.internal[..], &node.external].concat())
            }
            EndpointKind::Host => {
                let (_, addresses) = cni.host_network(cluster, &id.name)?;
                Some(endpoint(Labels::default(), &[], &addresses)).filter(|_| !addresses.is_empty())?
            }
            EndpointKind::Gateway => {
                endpoint(Labels::default(), &[], &cluster.port(&object(Kind::RouterPort))?.addresses)
            }
            EndpointKind::NonPodPorts => {
                endpoint(Labels::default(), &cluster.switch(&object(Kind::Switch))?.other_ports, &[])
            }
        })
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

    /// Whether both would put the same things into any feed that selects them.
    pub fn has_same_members(&self, other: &Self) -> bool {
        self.members == other.members
            && self.named_ports() == other.named_ports()
            && self.declared_ports() == other.declared_ports()
            && self.node() == other.node()
    }
}

/// The pod's own name comes first, or a pod could leave its port open by posing as a KubeVirt VM.
fn pod_port<'a>(cluster: &'a Cluster, id: &EndpointId, pod: &Pod) -> Option<&'a Arc<Port>> {
    let mut names = [&id.name].into_iter().chain(&pod.vm_name);
    let port =
        names.find_map(|name| cluster.port(&Id::new(Kind::PodSwitchPort, id.namespace.clone(), name.clone())))?;
    port.pod.as_ref().is_none_or(|uid| *uid == pod.uid).then_some(port)
}
