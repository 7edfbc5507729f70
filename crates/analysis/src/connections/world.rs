//! A cluster as the controller would compile it. It gives the ACLs that govern any pod, real or possible.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use elsa::sync::FrozenMap;
use engine::compile::{Feed, Form, Group, GroupKey};
use engine::index::{Endpoint, EndpointId, Index, PortFeed, Settings};
use engine::northbound::DatabaseFacts;
use engine::northbound::rows::Member;
use ipnet::IpNet;
use model::acls::ForeignAcl;
use model::objects::{Block, Cluster, Direction, EndpointKind, Family, Id, Kind, Name, Network, Object, Policy};
use rustc_hash::{FxHashMap, FxHashSet};

use super::end::{End, Holder};
use super::foreign::{ForeignAcls, doubts};
use super::governing::{GoverningAcl, OurAcl, sort};
use super::placeholders::{ASSUMED_ADDRESSES, ASSUMED_FOR_NAMES, is_placeholder, placeholder_ports};
use super::prediction::{label_members, label_namespaces, node_ports, predicted_objects};
use super::service_peers::{assumed_senders, policies_with_targets};
use super::stored_acls::{AclWithOrigin, StoredAcls};
use super::subnets::{assumed_endpoints, is_for_pods_only};
use crate::{Gap, Snapshot};

/// Policies are compiled only when a question needs them.
pub struct World {
    pub index: Index,
    /// Those that the cluster uses, and those that a question asks about. There is at least one.
    pub(super) families: BTreeSet<Family>,
    pub(crate) foreign: ForeignAcls,
    /// Whether it is the first of two that are compared.
    pub(super) is_before: bool,
    /// How the pods look that have no address yet, where their Subnet is known. Many may have one address here.
    assumed: FxHashMap<EndpointId, Endpoint>,
    /// How the pods of the default network come under their node's rule for probes, if they do.
    probes: Option<PortFeed>,
    /// By namespace and address space. Those of the cluster policies are under the empty name.
    feeds: FrozenMap<(Name, Network), Box<[PortFeed]>>,
    groups: FrozenMap<GroupKey, Box<Option<Group<Feed>>>>,
}

/// What a world is built for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Rows,
    OurVerdicts,
    /// With the CNI's ACLs too.
    AllVerdicts,
}

impl World {
    /// It has only our own ACLs, as the controller would write them. The plain form fills no rows.
    pub fn new(cluster: &Cluster, settings: Settings, facts: DatabaseFacts, asked: &[Family]) -> Self {
        Self::build(cluster, settings, facts, asked, Purpose::Rows)
    }

    /// For questions about our own ACLs, in the plain form and under the snapshot's settings.
    pub(crate) fn plain(cluster: &Cluster, snapshot: &Snapshot, asked: &[Family]) -> Self {
        Self::build(
            cluster,
            Settings { form: Form::Plain, ..snapshot.settings.clone() },
            snapshot.facts(),
            asked,
            Purpose::OurVerdicts,
        )
    }

    /// With the ACLs that the CNI makes of its own objects too, and those of the database that `is_in_force` picks.
    pub(crate) fn with_cni_acls(
        cluster: &Cluster,
        snapshot: &Snapshot,
        form: Form,
        asked: &[Family],
        is_in_force: Option<&dyn Fn(&AclWithOrigin) -> bool>,
    ) -> Self {
        let world = Self::build(
            cluster,
            Settings { form, ..snapshot.settings.clone() },
            snapshot.facts(),
            asked,
            Purpose::AllVerdicts,
        );
        let stored = snapshot.acl_tables.as_ref().zip(is_in_force).map(|(tables, is_in_force)| {
            StoredAcls::new(tables, tables.rows(&*snapshot.settings.cni).filter(is_in_force), &world.index)
        });
        Self { foreign: ForeignAcls::new(&world.index, stored.unwrap_or_default()), ..world }
    }

    fn build(cluster: &Cluster, settings: Settings, facts: DatabaseFacts, asked: &[Family], purpose: Purpose) -> Self {
        let has_cni_acls = purpose == Purpose::AllVerdicts;
        let families = families_in_use(cluster).into_iter().chain(asked.iter().copied()).collect();
        let build = if settings.form == Form::Plain { Index::without_rows } else { Index::new };
        let mut index = build(settings, facts, cluster);
        index.load(label_namespaces(&index));
        index.load(predicted_objects(&index));
        if has_cni_acls {
            index.load([label_members(index.cluster()), node_ports(&index)].concat());
        }
        if purpose != Purpose::Rows {
            index.load(policies_with_targets(&index));
            index.load(assumed_senders(&index, &families));
        }
        index.load(placeholder_ports(&index, &families));
        let assumed = if has_cni_acls { assumed_endpoints(&index) } else { FxHashMap::default() };
        let (foreign, probes) = (ForeignAcls::default(), index.probes_feed());
        let (feeds, groups) = (FrozenMap::new(), FrozenMap::new());
        Self { index, families, foreign, is_before: false, assumed, probes, feeds, groups }
    }

    /// Those that its pods really have.
    pub fn addresses_of_default_network(&self) -> impl Iterator<Item = IpAddr> {
        self.cluster()
            .pods()
            .filter(|(_, pod)| !pod.address_space.is_separate())
            .flat_map(|(_, pod)| &pod.addresses)
            .copied()
    }

    /// The ACLs that are not ours, and whose effect is in doubt.
    pub fn doubts(&self) -> Vec<Gap> {
        [doubts(self.foreign.iter()), self.foreign.ties(&self.index.settings().cni.profile().priorities)].concat()
    }

    /// Whether some pod has no address yet.
    pub fn has_assumed_addresses(&self) -> bool {
        let pods = self.index.endpoints().iter().filter(|it| it.pod.is_some());
        pods.flat_map(Endpoint::addresses).any(is_placeholder)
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

    /// Whether the CNI lets ICMP past every default deny.
    pub fn exempts_icmp(&self) -> bool {
        self.index.settings().cni.exemptions(&self.index.database().cni_settings).icmp
    }

    pub fn has_vpcs(&self) -> bool {
        self.index.settings().cni.profile().has_vpcs
    }

    /// That of its primary network. Under a CNI with VPCs its pods can be in any other too.
    pub fn address_space_of(&self, namespace: &Name) -> Network {
        self.index.settings().cni.primary_network(self.cluster(), namespace).address_space()
    }

    /// `None` too for the default network's endpoint of a pod on a user-defined network. The CNI locks that port.
    pub fn usable_endpoint(&self, id: &EndpointId) -> Option<&Endpoint> {
        self.usable_endpoints(id).into_iter().find(|endpoint| endpoint.id == *id)
    }

    /// Those of a pod, with the one on its primary network first.
    pub fn usable_endpoints(&self, id: &EndpointId) -> Vec<&Endpoint> {
        let mut endpoints: Vec<_> = self.index.endpoints().on_every_network(id).collect();
        if !self.has_vpcs() && endpoints.iter().any(|endpoint| endpoint.id.network.is_separate()) {
            endpoints.retain(|endpoint| endpoint.id.network.is_separate());
        }
        endpoints.sort_by_key(|endpoint| (endpoint.id.network.is_attachment(), &endpoint.id));
        endpoints
    }

    pub fn end<'a>(&'a self, endpoint: Option<&'a Endpoint>, address: IpAddr) -> End<'a> {
        let endpoints = self.index.endpoints();
        let holder = |endpoint: &'a Endpoint| {
            Some(Holder { endpoint, address, namespace: endpoints.namespace_labels(&endpoint.id.namespace)? })
        };
        let is_assumed = endpoint.is_some() && is_placeholder(address);
        let in_its_subnet =
            endpoint.filter(|_| is_assumed).and_then(|it| self.assumed.get(&it.id)).and_then(|endpoint| {
                let address = endpoint.addresses().find(|own| Family::of(*own) == Family::of(address))?;
                Some(Holder { address, ..holder(endpoint)? })
            });
        if let Some(pod) = in_its_subnet {
            return End { is_assumed, pod: Some(pod), holders: vec![pod], ..End::outside(pod.address) };
        }
        let is_name = endpoint.is_some_and(|endpoint| endpoint.id.kind == EndpointKind::DomainName);
        let assumptions = if is_name { ASSUMED_FOR_NAMES } else { ASSUMED_ADDRESSES };
        let pod = endpoint.filter(|endpoint| endpoint.pod.is_some());
        // Whatever has a pod's address in another address space has nothing to do with it.
        let is_the_same =
            |other: &&Endpoint| pod.is_none_or(|pod| other.is_meant_in(pod.id.network.address_space(), address));
        End {
            address: if is_assumed { assumptions[Family::of(address) as usize] } else { address },
            is_assumed,
            stored_sets: self.foreign.stored.sets_with(address),
            pod: pod.and_then(holder),
            holders: endpoints.holders(Member::Address(address)).filter(is_the_same).filter_map(holder).collect(),
            is_in_pod_subnets: self.index.pod_subnets().contains(address),
        }
    }

    /// Whether one end is a pod, and the other an address that only a pod could have there and that none has.
    pub fn has_vacant_end(&self, a: &End, b: &End) -> bool {
        let is_vacant = |viewer: &End, seen: &End| {
            viewer.pod.is_some_and(|pod| seen.holders.is_empty() && self.is_for_pods_only(pod.space(), seen.address))
        };
        is_vacant(a, b) || is_vacant(b, a)
    }

    pub fn is_for_pods_only(&self, viewer: &Network, address: IpAddr) -> bool {
        is_for_pods_only(self.cluster(), self.index.routing(), viewer, address)
    }

    /// The ACLs that govern the new connections of this end, in the order that OVN tries them.
    pub fn acls(&self, subject: &End, direction: Direction) -> Vec<GoverningAcl<'_>> {
        let Some(pod) = subject.pod else { return Vec::new() };
        let (id, mut sinks) = (&pod.endpoint.id, FxHashSet::default());
        let foreign = self.foreign.of_pod(subject, direction);
        // The rule for probes changes no verdict of a policy.
        let probes = self.probes.as_ref().filter(|_| !foreign.is_empty()).map(|feed| (Name::default(), feed));
        let feeds = self.feeds([&id.namespace], id.network.address_space()).chain(probes);
        let feeds = feeds.filter(|(_, feed)| pod.is_in(&feed.subject) && sinks.insert((&feed.sink, &feed.peers)));
        self.acls_behind(feeds, foreign, pod.endpoint.node(), id.network.address_space(), direction)
    }

    /// The same for all pods of these namespaces at once. Each ACL holds only for its own subject.
    pub fn acls_in(&self, namespaces: &[Name], space: &Network, direction: Direction) -> Vec<GoverningAcl<'_>> {
        let foreign = self.foreign.in_namespaces(namespaces, space);
        self.acls_behind(self.feeds(namespaces, space), foreign, None, space, direction)
    }

    /// Those of the cluster policies and of these namespaces, each with its namespace.
    fn feeds<'a>(
        &self,
        namespaces: impl IntoIterator<Item = &'a Name>,
        space: &Network,
    ) -> impl Iterator<Item = (Name, &PortFeed)> {
        let namespaces = namespaces.into_iter().filter(|name| !name.is_empty()).cloned();
        [Name::default()].into_iter().chain(namespaces).flat_map(move |namespace| {
            let policies = self.cluster().policies_in(&namespace);
            let compile = || policies.flat_map(|(_, policy)| self.index.port_feeds(&policy.source, space)).collect();
            let feeds = self.feeds.insert_with((namespace.clone(), space.clone()), compile);
            feeds.iter().map(move |feed| (namespace.clone(), feed))
        })
    }

    fn acls_behind<'a>(
        &'a self,
        feeds: impl Iterator<Item = (Name, &'a PortFeed)>,
        foreign: Vec<&'a ForeignAcl>,
        node: Option<&Name>,
        space: &Network,
        direction: Direction,
    ) -> Vec<GoverningAcl<'a>> {
        let mut acls = Vec::new();
        for (namespace, feed) in feeds {
            let Some(key) = feed.sink.group_key(&namespace, node, space) else { continue };
            let Some(group) = self.groups.insert_with_key(key, |key| self.index.compile(key).into()) else { continue };
            let deciding = group.acls.iter().filter(|acl| acl.purpose.decides() && acl.direction == direction);
            acls.extend(deciding.map(|acl| GoverningAcl::Ours(OurAcl { acl, group, feed })));
        }
        acls.extend(foreign.into_iter().filter(|acl| acl.direction == direction).map(GoverningAcl::Foreign));
        sort(&mut acls);
        acls
    }
}

/// The address families of the pods and of their networks. With no pod to go by, also IPv4 and those that rules name.
pub fn families_in_use(cluster: &Cluster) -> BTreeSet<Family> {
    let mut families: BTreeSet<_> =
        cluster.pods().flat_map(|(_, pod)| &pod.addresses).copied().map(Family::of).collect();
    let (has_addresses, of_net) = (!families.is_empty(), |net: &IpNet| Family::of(net.addr()));
    families.extend((!has_addresses).then_some(Family::V4));
    for (id, object) in cluster.iter() {
        match object {
            Object::Ranges(subnet) if id.kind == Kind::Subnet => families.extend(subnet.nets.iter().map(of_net)),
            Object::UserDefinedNetwork(network) => families.extend(network.subnets.iter().map(of_net)),
            _ if has_addresses => {}
            Object::Policy(policy) => families.extend(policy.blocks().map(|block| of_net(&block.cidr))),
            Object::SecurityGroup(group) => {
                families.extend(group.rules.iter().flatten().flatten().map(|rule| rule.family))
            }
            Object::EgressFirewall(firewall) => families.extend(firewall.ranges().map(of_net)),
            _ => {}
        }
    }
    families
}
