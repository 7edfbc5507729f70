//! A cluster as the controller would compile it. It gives the ACLs that govern any pod, real or possible.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use elsa::sync::FrozenMap;
use engine::compile::{AclSpec, Feed, Form, Group, GroupKey, Purpose, RuleRef};
use engine::index::{Endpoint, EndpointId, Index, PortFeed, Settings};
use engine::northbound::DatabaseFacts;
use engine::northbound::rows::Member;
use model::objects::{Block, Cluster, Direction, EndpointKind, Family, Id, Name, Network, Policy, Selection};
use rustc_hash::FxHashSet;

use super::end::{End, Holder};
use super::placeholders::{ASSUMED_ADDRESSES, ASSUMED_FOR_NAMES, is_placeholder, placeholder_ports};
use super::vpcs::routers;
use crate::Snapshot;

/// An ACL, and the way in which a policy puts pods under it.
#[derive(Clone, Copy)]
pub struct GoverningAcl<'a> {
    pub acl: &'a AclSpec<Feed>,
    pub group: &'a Group<Feed>,
    feed: &'a PortFeed,
}

impl<'a> GoverningAcl<'a> {
    pub fn subject(self) -> &'a Selection {
        &self.feed.subject
    }

    pub fn rule(self) -> Option<&'a RuleRef> {
        self.acl.rule.as_ref().or(self.feed.rule.as_ref())
    }

    /// Whether it is for the traffic that no policy can stop, which the lists of connections leave out.
    pub fn is_exemption(self) -> bool {
        matches!(self.acl.purpose, Purpose::Essential | Purpose::OwnNode)
    }
}

/// Policies are compiled only when a question needs them.
pub struct World {
    pub index: Index,
    /// Those that the cluster uses, and those that a question asks about. There is at least one.
    pub(super) families: BTreeSet<Family>,
    /// By namespace and address space. Those of the cluster policies are under the empty name.
    feeds: FrozenMap<(Name, Network), Box<[PortFeed]>>,
    groups: FrozenMap<GroupKey, Box<Option<Group<Feed>>>>,
}

impl World {
    /// The plain form fills no rows.
    pub fn new(cluster: &Cluster, settings: Settings, facts: DatabaseFacts, asked: &[Family]) -> Self {
        let families = families_in_use(cluster).into_iter().chain(asked.iter().copied()).collect();
        let build = if settings.form == Form::Plain { Index::without_rows } else { Index::new };
        let mut index = build(settings, facts, cluster);
        index.load(routers(cluster));
        index.load(placeholder_ports(&index, &families));
        Self { index, families, feeds: FrozenMap::new(), groups: FrozenMap::new() }
    }

    /// In the plain form, under the snapshot's settings.
    pub(crate) fn plain(cluster: &Cluster, snapshot: &Snapshot, asked: &[Family]) -> Self {
        Self::new(cluster, Settings { form: Form::Plain, ..snapshot.settings.clone() }, snapshot.facts(), asked)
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
        let is_name = endpoint.is_some_and(|endpoint| endpoint.id.kind == EndpointKind::DomainName);
        let assumptions = if is_name { ASSUMED_FOR_NAMES } else { ASSUMED_ADDRESSES };
        let pod = endpoint.filter(|endpoint| endpoint.pod.is_some());
        // Whatever has a pod's address in another address space has nothing to do with it.
        let is_the_same =
            |other: &&Endpoint| pod.is_none_or(|pod| other.is_meant_in(pod.id.network.address_space(), address));
        End {
            address: if is_assumed { assumptions[Family::of(address) as usize] } else { address },
            is_assumed,
            pod: pod.and_then(holder),
            holders: endpoints.holders(Member::Address(address)).filter(is_the_same).filter_map(holder).collect(),
            is_in_pod_subnets: self.index.pod_subnets().contains(address),
        }
    }

    /// The ACLs that govern the new connections of this end, in the order that OVN tries them.
    pub fn acls(&self, subject: &End, direction: Direction) -> Vec<GoverningAcl<'_>> {
        let Some(pod) = subject.pod else { return Vec::new() };
        let (id, mut sinks) = (&pod.endpoint.id, FxHashSet::default());
        let feeds = self.feeds([&id.namespace], id.network.address_space());
        let feeds = feeds.filter(|(_, feed)| pod.is_in(&feed.subject) && sinks.insert(&feed.sink));
        self.acls_behind(feeds, pod.endpoint.node(), id.network.address_space(), direction)
    }

    /// The same for all pods of these namespaces at once. Each ACL holds only for its own subject.
    pub fn acls_in<'a>(
        &self,
        namespaces: impl IntoIterator<Item = &'a Name>,
        space: &Network,
        direction: Direction,
    ) -> Vec<GoverningAcl<'_>> {
        self.acls_behind(self.feeds(namespaces, space), None, space, direction)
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
        node: Option<&Name>,
        space: &Network,
        direction: Direction,
    ) -> Vec<GoverningAcl<'a>> {
        let (layout, mut acls) = (self.index.settings().cni.profile().layout, Vec::new());
        for (namespace, feed) in feeds {
            let Some(key) = feed.sink.group_key(&namespace, node, space, layout) else { continue };
            let Some(group) = self.groups.insert_with_key(key, |key| self.index.compile(key).into()) else { continue };
            let deciding = group.acls.iter().filter(|acl| !matches!(acl.purpose, Purpose::Recheck { .. }));
            acls.extend(deciding.filter(|acl| acl.direction == direction).map(|acl| GoverningAcl { acl, group, feed }));
        }
        acls.sort_by_key(|it| (it.acl.tier, Reverse(it.acl.priority)));
        acls
    }
}

/// The address families of the pods. With none to go by, IPv4 and those of the policies' blocks.
pub fn families_in_use(cluster: &Cluster) -> BTreeSet<Family> {
    let of_pods: BTreeSet<_> = cluster.pods().flat_map(|(_, pod)| &pod.addresses).copied().map(Family::of).collect();
    if !of_pods.is_empty() {
        return of_pods;
    }
    let blocks = cluster.policies().flat_map(|(_, policy)| policy.blocks());
    blocks.map(|block| Family::of(block.cidr.addr())).chain([Family::V4]).collect()
}
