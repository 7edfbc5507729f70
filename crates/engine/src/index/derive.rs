//! Works out from the cluster's objects which endpoints there are, and their ports and addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use model::objects::{Cluster, DomainName, EndpointKind, Id, Kind, Labels, Network, Object, Pod, Port, ServiceName};
use uuid::Uuid;

use super::address_claims::Claim;
use super::endpoint::{Endpoint, EndpointId};
use super::state::State;

/// The endpoints of this kind and name, on every network. For those of a pod, the caller
/// must still remove the addresses that they have lost, and fill in `named_ports`.
pub fn endpoints(id: &EndpointId, state: &State) -> Vec<Endpoint> {
    let endpoints = match (id.kind, state.cluster.pod(&id.pod_id())) {
        (EndpointKind::Pod, Some(pod)) => of_pod(&id.pod_id(), pod, state),
        _ => other(id, state).into_iter().collect(),
    };
    endpoints.into_iter().map(|it| Endpoint { exceptions: exceptions(&it, state), ..it }).collect()
}

/// A pod is seen from the VPCs that are routed to it. A VPC's own use of an address hides a node or a domain name.
fn exceptions(endpoint: &Endpoint, State { routing, settings, .. }: &State) -> Box<[(IpAddr, Network)]> {
    let mut exceptions = Vec::new();
    for address in endpoint.addresses() {
        let users = routing.spaces_that_use(address);
        let spaces: Vec<_> = match endpoint.id.kind {
            EndpointKind::Pod => routing.spaces_that_see(endpoint.id.network.address_space(), address).collect(),
            EndpointKind::Node | EndpointKind::SendingNode => {
                users.filter(|(_, is_underlay)| !is_underlay).map(|(space, _)| space).collect()
            }
            EndpointKind::DomainName if !settings.dns.allows(address) => users.map(|(space, _)| space).collect(),
            _ => Vec::new(),
        };
        exceptions.extend(spaces.into_iter().map(|space| (address, space.clone())));
    }
    exceptions.sort();
    exceptions.into()
}

fn of_pod(id: &Id, pod: &Arc<Pod>, State { cluster, settings, .. }: &State) -> Vec<Endpoint> {
    let mut ports = ports_of(id, pod, cluster);
    if !pod.has_only_attachments {
        ports.entry(None).or_default();
    }
    let annotated = settings.cni.profile().layout.annotated_attachments(pod);
    for attachment in annotated {
        ports.entry(Some(&attachment.name)).or_default();
    }
    let endpoint = |(attachment, port): (Option<&str>, Option<&Port>)| {
        let network = match attachment {
            Some(attachment) => settings.cni.network_of(cluster, &id.namespace, attachment)?,
            None => Network::DEFAULT,
        };
        // A tenant can edit the annotations, so they count only while there is no port.
        let network = match port {
            _ if !settings.cni.profile().has_vpcs => network,
            Some(port) => network.moved_to(&port.address_space),
            None => network.moved_to(pod.address_space_of(attachment)),
        };
        // The port has its addresses before the pod's status does.
        let (addresses, claim) = match (port.filter(|port| !port.addresses.is_empty()), attachment) {
            (Some(port), _) => (&port.addresses[..], Claim::by_port(pod)),
            (None, None) => (&pod.addresses[..], Claim::by_record(id, pod)),
            (None, Some(name)) => {
                let entry = annotated.iter().find(|entry| entry.name == name);
                (entry.map_or(&[][..], |entry| &entry.addresses), Claim::by_only_annotation(pod))
            }
        };
        let switch = port.and_then(|port| port.switch);
        let (id, port) = (EndpointId { network, ..EndpointId::pod(id) }, port.map(|port| port.uuid));
        let endpoint = Endpoint::new(id, pod.labels.clone(), port.as_slice(), addresses);
        Some(Endpoint { pod: Some(pod.clone()), claim: Some(claim), switch, ..endpoint })
    };
    ports.into_iter().filter_map(endpoint).collect()
}

/// The pod's ports, by attachment. The port is `None` if it was made for another pod of that name.
fn ports_of<'a>(id: &Id, pod: &Pod, cluster: &'a Cluster) -> BTreeMap<Option<&'a str>, Option<&'a Port>> {
    // The pod's own name goes last and so wins, or a pod could leave its port open by posing as a KubeVirt VM.
    let ports = pod.vm_name.iter().chain([&id.name]).flat_map(|name| cluster.ports_of(&id.namespace, name));
    let is_its_own = |port: &&Port| port.pod.as_ref().is_none_or(|uid| *uid == pod.uid);
    ports.map(|(attachment, port)| (attachment, Some(port).filter(is_its_own))).collect()
}

fn other(id: &EndpointId, State { cluster, settings, database, .. }: &State) -> Option<Endpoint> {
    let object = |kind| Id::global(kind, id.name.clone());
    let with_addresses = |labels, addresses: &[IpAddr]| Endpoint::new(id.clone(), labels, &[], addresses);
    let with_ports = |ports: &[Uuid]| Endpoint::new(id.clone(), Labels::default(), ports, &[]);
    match id.kind {
        EndpointKind::Pod => None,
        EndpointKind::HostNetworkPod => {
            let pod = cluster.host_network_pod(&id.pod_id())?;
            Some(with_addresses(pod.labels.clone(), &pod.addresses))
        }
        EndpointKind::Node => {
            let node = cluster.node(&object(Kind::Node))?;
            Some(with_addresses(node.labels.clone(), &node.host_addresses()))
        }
        EndpointKind::SendingNode => {
            let node = cluster.node(&object(Kind::Node))?;
            let of_port = settings.cni.probe_addresses(cluster, &id.name, &Network::DEFAULT);
            let addresses = BTreeSet::from_iter([node.host_addresses(), node.network.port.clone(), of_port].concat());
            Some(with_addresses(node.labels.clone(), &Vec::from_iter(addresses)))
        }
        EndpointKind::Backends => {
            let record = Id::global(Kind::Backends, id.name.split(' ').next()?);
            let service = ServiceName::of_id(&record);
            let group = cluster.backends(&record)?.groups.iter().find(|group| group.name(&service) == id.name)?;
            Some(with_addresses(group.labels(&service), &group.addresses))
        }
        EndpointKind::Host => {
            let addresses = settings.cni.host_addresses(cluster, &id.name, &database.cni_settings);
            (!addresses.is_empty()).then(|| with_addresses(Labels::default(), &addresses))
        }
        EndpointKind::DomainName => {
            let id = object(Kind::DnsAnswer);
            Some(with_addresses(DomainName::of_id(&id).labels(), &cluster.dns_answer(&id)?.addresses))
        }
        EndpointKind::Gateway => {
            let port = cluster.port(&object(Kind::RouterPort))?;
            let id = EndpointId { network: port.address_space.clone(), ..id.clone() };
            Some(Endpoint::new(id, Labels::default(), &[], &port.addresses))
        }
        EndpointKind::NonPodPorts => {
            let switch = cluster.switch(&object(Kind::Switch))?;
            // The gate comes to a switch with these ports. On an undefined network it would hold the pods for ever.
            (settings.cni.profile().has_vpcs || is_governed(&switch.address_space, cluster))
                .then(|| with_ports(&switch.other_ports))
        }
        EndpointKind::Vip => {
            let Object::Vip(namespace) = cluster.get(&object(Kind::Vip))? else { return None };
            Some(with_ports(&cluster.ports_of(namespace, &id.name).map(|(_, port)| port.uuid).collect::<Vec<_>>()))
        }
    }
}

fn is_governed(space: &Network, cluster: &Cluster) -> bool {
    let objects = cluster.of_kind(Kind::NetworkAttachmentDefinition);
    !space.is_separate() || objects.filter_map(|(_, it)| it.as_network_definition()).any(|it| it.network == *space)
}
