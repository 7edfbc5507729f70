//! What the handlers keep current: the objects, and the little that is derived from them at once.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::objects::{Cluster, Id, Kind, Name, Network, Policy, PolicyRef, Routing, ServiceName};
use uuid::Uuid;

use super::budget::Budgets;
use super::endpoint::EndpointId;
use super::port_counts::PortCounts;
use super::priorities::PriorityAllocation;
use super::ranges::ClusterRanges;
use super::settings::Settings;
use crate::compile::{Compiler, GroupKey, Isolation, MAX_POLICIES_FOR_DORMANCY, MergedBlocks, Passing};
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
    /// The enforced policies that log their own default deny.
    pub logged_denies: BTreeSet<(Name, Id)>,
    /// Which rules pass, for each namespace that logs what it allows.
    pub passing: BTreeMap<Name, Passing>,
    /// For the namespaces that have any.
    pub merged_blocks: BTreeMap<Name, MergedBlocks>,
    /// Each address of a DNS answer, with its name.
    pub answered: BTreeSet<(IpAddr, Name)>,
    pub ranges: ClusterRanges,
    /// The nodes whose ports are in a database that no controller writes to.
    pub dpu_hosts_without_controller: BTreeSet<Name>,
    /// The pods that may use a port named after their KubeVirt VM, as (port, pod).
    pub vm_ports: BTreeSet<(Id, Name)>,
    pub port_counts: PortCounts,
    pub routing: Routing,
    /// The node's own port, which the groups of dormant policies hold.
    pub placeholder: Option<Uuid>,
}

/// What the handlers have outdated.
#[derive(Default)]
pub struct Stale {
    pub endpoints: Vec<EndpointId>,
    /// Addresses whose owner may have changed.
    pub addresses: Vec<(Network, IpAddr)>,
    pub groups: BTreeSet<GroupKey>,
    /// Namespaces in which other rules may pass or be merged now. Both depend on all the policies there.
    pub joint_rewrites: BTreeSet<Name>,
    /// Whether a node, or a port of a node or a router, has changed.
    pub nodes: bool,
    /// Whether the router of a VPC has changed.
    pub routing: bool,
    /// Whether the ranges of the cluster may have changed.
    pub ranges: bool,
    /// Whether the set of domain names in policies may have changed.
    pub domain_names: bool,
    /// The kinds of which a whole list has been loaded.
    pub listed: Vec<Kind>,
}

impl Stale {
    pub fn outdate_staging_in(&mut self, namespace: &Name, ports: &PortCounts) {
        for space in ports.spaces_of(namespace) {
            self.groups.extend(Isolation::all().map(|it| GroupKey::Staging(namespace.clone(), it, space.clone())));
        }
    }

    pub fn outdate_policy(&mut self, policy: &PolicyRef, ports: &PortCounts) {
        self.groups.extend(ports.spaces_of(&policy.namespace).map(|it| GroupKey::Policy(policy.clone(), it.clone())));
    }

    pub fn outdate_policies_in(&mut self, namespace: &Name, state: &State) {
        state.cluster.policies_in(namespace).for_each(|(_, it)| self.outdate_policy(&it.source, &state.port_counts));
    }
}

impl State {
    /// The policy as it applies in an address space. `None` for a namespace's policy where its pods cannot be.
    pub fn policy_in<'a>(&self, policy: &'a Policy, space: &Network) -> Option<Cow<'a, Policy>> {
        self.applies_in(&policy.source.namespace, space).then(|| self.resolve(policy, space))
    }

    /// The policy for the pods of an address space, with the backends that its Services have now.
    pub fn resolve<'a>(&self, policy: &'a Policy, space: &Network) -> Cow<'a, Policy> {
        let targets_of = |it: &ServiceName| self.cluster.backends(&it.id()).map(|backends| backends.targets(it));
        match policy.with_targets(|service| targets_of(service).unwrap_or_default()) {
            Cow::Borrowed(policy) => policy.in_space(space),
            Cow::Owned(policy) => Cow::Owned(policy.in_space(space).into_owned()),
        }
    }

    /// Whether the policies of a namespace, or for the empty name those of the cluster, apply in an address space.
    pub fn applies_in(&self, namespace: &Name, space: &Network) -> bool {
        let cni = &self.settings.cni;
        namespace.is_empty()
            || cni.profile().has_vpcs
            || cni.primary_network(&self.cluster, namespace).address_space() == *space
    }

    /// Whether those policies need rows there. A namespace with no port yet is expected in the default space.
    pub fn needs_rows_in(&self, namespace: &Name, space: &Network) -> bool {
        let is_expected =
            || namespace.is_empty() || !(self.settings.omits_empty_groups() || self.port_counts.has_any(namespace));
        self.port_counts.has(namespace, space) || (!space.is_separate() && is_expected())
    }

    /// Whether a policy of this namespace may keep its rows while it selects no port.
    pub fn may_have_dormant_groups(&self, namespace: &Name, space: &Network) -> bool {
        let Settings { form, cni, .. } = &self.settings;
        form.is_optimised()
            && cni.profile().layout.omits_empty_groups()
            && !(namespace.is_empty() || space.is_separate())
            && self.cluster.policies_in(namespace).nth(MAX_POLICIES_FOR_DORMANCY).is_none()
    }

    /// The addresses from which a node reaches its own pods in an address space.
    pub fn probe_addresses(&self, node: &Name, space: &Network) -> Vec<IpAddr> {
        let mut addresses = self.settings.cni.probe_addresses(&self.cluster, node, space);
        if space.is_separate() && self.settings.cni.profile().has_vpcs {
            addresses.retain(|address| self.routing.lets_node_in(space, *address));
        }
        addresses
    }

    pub fn has_logged_deny(&self, namespace: &Name) -> bool {
        let first = (namespace.clone(), Id::global(Kind::Namespace, ""));
        self.logged_denies.range(first..).next().is_some_and(|(own, _)| own == namespace)
    }

    /// Whether some enforced policy of the namespace logs what it allows. Only then does `passing` have an entry.
    pub fn logs_allows(&self, namespace: &Name) -> bool {
        self.passing.contains_key(namespace)
    }

    pub fn passing_in(&self, namespace: &Name) -> &Passing {
        static NEVER: Passing = Passing::NEVER;
        if self.compiler.passes() { self.passing.get(namespace).unwrap_or(&Passing::Always) } else { &NEVER }
    }

    pub fn has_staged_policy(&self, namespace: &Name) -> bool {
        self.staged.contains_key(namespace)
    }

    pub fn new(settings: Settings, database: DatabaseFacts) -> Self {
        Self {
            compiler: Compiler::new(&*settings.cni, settings.form, &database),
            cluster: Cluster::default(),
            budgets: Budgets::new(settings.budget.clone()),
            priorities: PriorityAllocation::default(),
            staged: BTreeMap::new(),
            logged_denies: BTreeSet::new(),
            passing: BTreeMap::new(),
            merged_blocks: BTreeMap::new(),
            answered: BTreeSet::new(),
            ranges: ClusterRanges::default(),
            dpu_hosts_without_controller: BTreeSet::new(),
            vm_ports: BTreeSet::new(),
            port_counts: PortCounts::default(),
            routing: Routing::default(),
            placeholder: None,
            settings,
            database,
        }
    }
}
