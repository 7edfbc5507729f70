//! A cluster in which every pod has a port and an address, with the ACLs that govern each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use engine::compile::{AclSpec, Group, Purpose, SetRef};
use engine::index::{Endpoint, EndpointId, Index, Settings};
use engine::northbound::DatabaseFacts;
use engine::northbound::rows::{Member, RowId, Table};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use model::cni::PrimaryNetwork;
use model::objects::{
    Block, Change, Cluster, Direction, EndpointKind, Family, Id, Kind, Name, Network, Object, Pod, Policy, Port,
    nth_address,
};
use rustc_hash::FxHashMap;
use uuid::Uuid;

/// Reserved ranges, from which a pod that has no address yet borrows one.
const PLACEHOLDERS: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(255, 0, 0, 0), 9)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 0), 64)),
];

/// Where such a pod lies among CIDRs: in the private ranges that pod networks are
/// usually cut from, and at their very end, so as to be in no smaller block.
const ASSUMED_ADDRESSES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(10, 255, 255, 255)), IpAddr::V6(Ipv6Addr::from_bits(u128::MAX ^ (2 << 120)))];

/// The same for a domain name: public, and in none of the reserved ranges that policies like to deny.
const ASSUMED_FOR_NAMES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(44, 255, 255, 255)), IpAddr::V6(Ipv6Addr::new(0x2fff, 0xffff, 0, 0, 0, 0, 0, 1))];
/// The placeholders of names start here, far beyond those of pods.
const FIRST_OF_NAMES: u32 = 1 << 22;

pub const ASSUMPTION: &str =
    "A pod with no address is taken to be in 10.0.0.0/8 and fd00::/8, but in no smaller block.";

pub fn is_placeholder(address: IpAddr) -> bool {
    PLACEHOLDERS.iter().any(|net| net.contains(&address))
}

/// One in each family.
pub fn name_placeholders(number: u32) -> Vec<IpAddr> {
    PLACEHOLDERS.into_iter().filter_map(|net| nth_address(net, FIRST_OF_NAMES + number)).collect()
}

/// One end of a packet.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub address: IpAddr,
    /// Whether that is only an assumption about a pod that has none.
    pub assumed: bool,
    /// The port groups and the address sets that hold it, each sorted.
    pub groups: &'a [Name],
    pub sets: &'a [Name],
    /// The address sets that hold it by a masked address.
    pub masked_sets: &'a [Name],
}

/// An ACL and its group.
pub type Entry<'a> = (&'a Group<SetRef>, &'a AclSpec<SetRef>);

pub struct World {
    pub index: Index,
    groups: FxHashMap<Name, Group<SetRef>>,
    memberships: FxHashMap<Member, Vec<Name>>,
    /// The sets that hold the pod subnets, by family.
    masked_sets: [Vec<Name>; 2],
}

impl World {
    /// Placeholders come in the families that the cluster uses, and in `asked`.
    pub fn new(cluster: Cluster, settings: Settings, facts: DatabaseFacts, asked: &[Family]) -> Self {
        let families: BTreeSet<_> = Self::families(&cluster).into_iter().chain(asked.iter().copied()).collect();
        let mut index = Index::new(settings, facts, &cluster);
        index.load(stand_in_ports(&index, &families));

        let mut memberships = FxHashMap::<_, Vec<_>>::default();
        for id in index.desired().shapes().map(|(id, _)| id).collect::<BTreeSet<_>>() {
            index.desired().members(id).for_each(|member| memberships.entry(member).or_default().push(id.name.clone()));
        }
        let groups = index.groups().map(|group| (group.id.name.clone(), group)).collect();
        let masked_sets = Family::BOTH.map(|family| {
            let masked = index.pod_subnets().masked_addresses(family);
            let sets = index.desired().shapes().filter(|(_, shape)| shape.masked_addresses.as_ref() == Some(masked));
            sets.map(|(id, _)| id.name.clone()).collect()
        });
        Self { index, groups, memberships, masked_sets }
    }

    pub fn cluster(&self) -> &Cluster {
        self.index.cluster()
    }

    /// The policies whose rules count, which those over budget do not.
    pub fn policies(&self) -> impl Iterator<Item = (&Id, &Arc<Policy>)> {
        self.cluster().policies().filter(|(id, _)| !self.index.over_budget().contains_key(id))
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.policies().flat_map(|(_, policy)| policy.blocks())
    }

    pub fn has_set(&self, name: &Name) -> bool {
        self.index.desired().shape(&RowId { table: Table::AddressSet, name: name.clone() }).is_some()
    }

    pub fn group(&self, name: &str) -> Option<&Group<SetRef>> {
        self.groups.get(name)
    }

    /// `None` too for the default network's endpoint of a pod on a separate network. The CNI locks that port.
    pub fn usable_endpoint(&self, id: &EndpointId) -> Option<&Endpoint> {
        self.usable_endpoints(id).into_iter().find(|endpoint| endpoint.id == *id)
    }

    /// Those of a pod, with the one on its primary network first.
    pub fn usable_endpoints(&self, id: &EndpointId) -> Vec<&Endpoint> {
        let mut endpoints: Vec<_> = self.index.endpoints().on_every_network(id).collect();
        if endpoints.iter().any(|endpoint| endpoint.id.network.is_separate()) {
            endpoints.retain(|endpoint| endpoint.id.network.is_separate());
        }
        endpoints.sort_by_key(|endpoint| &endpoint.id);
        endpoints
    }

    pub fn end(&self, endpoint: Option<&Endpoint>, address: IpAddr) -> End<'_> {
        let rows = |member| self.memberships.get(&member).map_or(&[][..], Vec::as_slice);
        let port = endpoint.and_then(|endpoint| endpoint.ports().next());
        let assumed = endpoint.is_some() && is_placeholder(address);
        let is_in_subnets = self.index.pod_subnets().contains(address);
        let is_name = endpoint.is_some_and(|endpoint| endpoint.id.kind == EndpointKind::DomainName);
        let assumptions = if is_name { ASSUMED_FOR_NAMES } else { ASSUMED_ADDRESSES };
        End {
            address: if assumed { assumptions[Family::of(address) as usize] } else { address },
            assumed,
            groups: port.map_or(&[], |port| rows(Member::Port(port))),
            sets: rows(Member::Address(address)),
            masked_sets: if is_in_subnets { &self.masked_sets[Family::of(address) as usize] } else { &[] },
        }
    }

    /// The ACLs that govern the new connections of this end, in the order that OVN tries them.
    pub fn acls(&self, subject: End, direction: Direction) -> Vec<Entry<'_>> {
        let groups = subject.groups.iter().filter_map(|name| self.groups.get(name));
        let mut acls: Vec<_> = groups
            .flat_map(|group| group.acls.iter().filter(|acl| acl.direction == direction).map(move |acl| (group, acl)))
            .filter(|(_, acl)| !matches!(acl.purpose, Purpose::Recheck { .. } | Purpose::Probes))
            .collect();
        acls.sort_by_key(|(_, acl)| (acl.tier, Reverse(acl.priority)));
        acls
    }

    /// The address families of the pods. With none to go by, IPv4 and those of the policies' blocks.
    pub fn families(cluster: &Cluster) -> Vec<Family> {
        let mut families: BTreeSet<_> =
            cluster.pods().flat_map(|(_, pod)| &pod.addresses).copied().map(Family::of).collect();
        if families.is_empty() {
            families.extend(
                cluster
                    .policies()
                    .flat_map(|(_, policy)| policy.blocks())
                    .map(|block| Family::of(block.cidr.addr()))
                    .chain([Family::V4]),
            );
        }
        families.into_iter().collect()
    }
}

/// A port for each pod on each of its networks, where it lacks a port or an address.
fn stand_in_ports(index: &Index, families: &BTreeSet<Family>) -> Vec<Change> {
    let pods = index.cluster().pods();
    let places = pods.flat_map(|(id, pod)| places_of(id, pod, index).into_iter().map(move |place| (id, pod, place)));
    let is_free = |address: &IpAddr| index.endpoints().holders(Member::Address(*address)).next().is_none();
    let ports = places.zip(1..).filter_map(|((id, pod, (network, (attachment, annotated))), number)| {
        let address_space = network.address_space().clone();
        let endpoint = index.endpoints().get(&EndpointId { network, ..EndpointId::pod(id) });
        let port = endpoint.and_then(|endpoint| endpoint.ports().next());
        let has_address = endpoint.is_some_and(|endpoint| endpoint.addresses().next().is_some());
        let addresses = match endpoint {
            _ if has_address && port.is_some() => return None,
            // A port with no address leaves the pod those that it has, and no better claim to them.
            _ if has_address => Box::default(),
            None if !annotated.is_empty() && annotated.iter().all(is_free) => annotated.into(),
            _ => families.iter().filter_map(|family| nth_address(PLACEHOLDERS[*family as usize], number)).collect(),
        };
        let uuid = port.unwrap_or(Uuid::from_u128(number.into()));
        let switch = endpoint.and_then(|endpoint| endpoint.switch);
        let port = Port { uuid, addresses, pod: Some(pod.uid.clone()), address_space, switch };
        Some((Id::pod_port(&id.namespace, &id.name, attachment.as_deref()), Some(Object::Port(Arc::new(port)))))
    });
    ports.collect()
}

/// The networks on which a pod should have a port, each with its attachment and that attachment's annotated addresses.
fn places_of<'a>(id: &Id, pod: &'a Pod, index: &Index) -> BTreeMap<Network, (Option<Name>, &'a [IpAddr])> {
    let (cluster, cni) = (index.cluster(), &index.settings().cni);
    let mut places = BTreeMap::new();
    if !pod.has_only_attachments {
        places.insert(Network::DEFAULT, (None, &[][..]));
    }
    if let PrimaryNetwork::Separate(network, attachment) = cni.primary_network(cluster, &id.namespace) {
        places.insert(network, (Some(attachment), &[]));
    }
    let has_read_ports = cluster.of_kind(Kind::PodSwitchPort).next().is_some();
    for attachment in if has_read_ports { cni.profile().layout.annotated_attachments(pod) } else { &pod.attachments } {
        let network = cni.network_of(cluster, &id.namespace, &attachment.name);
        places.extend(network.map(|network| (network, (Some(attachment.name.clone()), &attachment.addresses[..]))));
    }
    places
}
