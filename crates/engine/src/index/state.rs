//! What the handlers keep current: the objects, and the little that is derived from them at once.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::objects::{Cluster, Id, Kind, Name, Network, Networks, Policy};

use super::budget::Budgets;
use super::endpoint::EndpointId;
use super::priorities::PriorityAllocation;
use super::ranges::ClusterRanges;
use super::settings::Settings;
use crate::compile::{Compiler, GroupKey, Isolation};
use crate::northbound::DatabaseFacts;

/// All that members and groups are worked out from.
pub struct State {
    pub settings: Settings,
    pub database: DatabaseFacts,
    pub compiler: Compiler,
    pub cluster: Cluster,
    pub budgets: Budgets,
    pub priorities: PriorityAllocation,
    /// The staged policies, by namespace.
    pub staged: BTreeMap<Name, BTreeSet<Id>>,
    /// Each address of a DNS answer, with its name.
    pub answered: BTreeSet<(IpAddr, Name)>,
    pub ranges: ClusterRanges,
    /// The nodes whose ports are in a database that no controller writes to.
    pub dpu_hosts_without_controller: BTreeSet<Name>,
    /// The pods that may use a port named after their KubeVirt VM, as (port, pod).
    pub vm_ports: BTreeSet<(Id, Name)>,
    /// How many ports of pods each separate network has in this database.
    pub separate_networks: BTreeMap<Network, usize>,
}

/// What the handlers have outdated.
#[derive(Default)]
pub struct Stale {
    pub endpoints: Vec<EndpointId>,
    /// Addresses whose owner may have changed.
    pub addresses: Vec<(Network, IpAddr)>,
    pub groups: BTreeSet<GroupKey>,
    /// Whether a node, or a port of a node or a router, has changed.
    pub nodes: bool,
    /// Whether the ranges of the cluster may have changed.
    pub ranges: bool,
    /// Whether the set of domain names in policies may have changed.
    pub domain_names: bool,
    /// The kinds of which a whole list has been loaded.
    pub listed: Vec<Kind>,
}

impl Stale {
    pub fn outdate_staging_in(&mut self, namespace: &Name) {
        self.groups.extend(Isolation::all().map(|isolation| GroupKey::Staging(namespace.clone(), isolation)));
    }

    pub fn outdate_policies_in(&mut self, namespace: &Name, cluster: &Cluster) {
        self.groups.extend(cluster.policies_in(namespace).map(|(_, policy)| GroupKey::Policy(policy.source.clone())));
    }
}

impl State {
    /// The policy as it applies in an address space. `None` for a namespace's policy outside that of its namespace.
    pub fn policy_in<'a>(&self, policy: &'a Policy, space: &Network) -> Option<Cow<'a, Policy>> {
        let applies = policy.source.own_namespace().is_none_or(|own| self.address_space_of(own) == *space);
        applies.then(|| policy.on(&Networks::within(space)))
    }

    pub fn has_staged_policy(&self, namespace: &Name) -> bool {
        self.staged.contains_key(namespace)
    }

    pub fn address_space_of(&self, namespace: &Name) -> Network {
        self.settings.cni.primary_network(&self.cluster, namespace).address_space()
    }

    pub fn new(settings: Settings, database: DatabaseFacts) -> Self {
        Self {
            compiler: Compiler::new(&*settings.cni, settings.form, &database),
            cluster: Cluster::default(),
            budgets: Budgets::new(settings.budget.clone()),
            priorities: PriorityAllocation::default(),
            staged: BTreeMap::new(),
            answered: BTreeSet::new(),
            ranges: ClusterRanges::default(),
            dpu_hosts_without_controller: BTreeSet::new(),
            vm_ports: BTreeSet::new(),
            separate_networks: BTreeMap::new(),
            settings,
            database,
        }
    }
}
