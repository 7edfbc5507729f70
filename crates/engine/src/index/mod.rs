//! One version of the cluster and the rows that it compiles to, kept equal change by change.
//!
//! ```text
//! change --> handler --+--> stale endpoints --> feeds --members--> desired rows
//!                      |                          |                    ^
//!                      |                    address sets               |
//!                      |                          v                    |
//!                      +--> stale groups --> compile and link --ACLs---+
//! ```
//!
//! It has no I/O and no clock. The controller and the other commands use the same index.

mod address_claims;
mod budget;
mod derive;
mod endpoint;
mod endpoints;
mod feeds;
mod group_switches;
mod groups;
mod handlers;
mod label_index;
mod membership;
mod port_counts;
mod priorities;
mod queries;
mod ranges;
mod recipe;
mod selections;
mod settings;
mod sharers;
mod staging;
mod state;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

pub use budget::{Budget, Usage};
pub use endpoint::{Endpoint, EndpointId};
pub use endpoints::Endpoints;
use groups::Groups;
use membership::Membership;
pub use membership::TouchedClaims;
use model::kinds::known::NETWORK_POLICY;
use model::objects::{
    Change, Cluster, DomainName, EndpointKind, Id, Kind, Name, Object, Policy, Problem, Routing, Semantics,
};
pub use queries::PortFeed;
pub use ranges::ClusterRanges;
pub use selections::Selections;
pub use settings::{DnsRanges, Settings};
use state::{Stale, State};

use crate::compile::{Compiler, Form, GroupKey, PodSubnets};
use crate::northbound::{DatabaseFacts, DesiredRows, TouchedRows};

pub struct Index {
    state: State,
    stale: Stale,
    membership: Membership,
    groups: Groups,
    has_rows: bool,
}

/// What some changes did.
pub struct Applied {
    pub touched: TouchedRows,
    pub claims: TouchedClaims,
    /// The changes that take these back.
    pub undo: Vec<Change>,
}

impl Index {
    pub fn new(settings: Settings, database: DatabaseFacts, cluster: &Cluster) -> Self {
        Self::build(settings, database, cluster, true)
    }

    /// For questions. It has the endpoints and can compile any group, but fills no row.
    pub fn without_rows(settings: Settings, database: DatabaseFacts, cluster: &Cluster) -> Self {
        Self::build(Settings { form: Form::Plain, ..settings }, database, cluster, false)
    }

    fn build(settings: Settings, database: DatabaseFacts, cluster: &Cluster, has_rows: bool) -> Self {
        let stale = Stale {
            groups: [GroupKey::Admission].into(),
            nodes: true,
            ranges: true,
            domain_names: true,
            ..Stale::default()
        };
        let groups = Groups::default();
        let mut index =
            Self { state: State::new(settings, database), stale, membership: Membership::default(), groups, has_rows };
        index.load(cluster.iter().map(|(id, object)| (id.clone(), Some(object.clone()))));
        index
    }

    /// Applies changes without noting what they touch.
    pub fn load(&mut self, changes: impl IntoIterator<Item = Change>) {
        for (id, object) in changes {
            self.handle(&id, object);
        }
        self.update_rows();
    }

    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> Applied {
        self.membership.desired.track();
        self.membership.claims = Some(TouchedClaims::default());
        let undo = changes.into_iter().map(|(id, object)| (id.clone(), self.handle(&id, object))).collect();
        self.update_rows();
        Applied {
            touched: self.membership.desired.take_touched(),
            claims: self.membership.claims.take().unwrap_or_default(),
            undo,
        }
    }

    /// Stores one change and runs its handler. Returns the version that it replaces.
    /// The rows follow at the next `update_rows`.
    pub fn handle(&mut self, id: &Id, new: Option<Object>) -> Option<Object> {
        let Self { state, stale, membership, .. } = self;
        let replaced = state.cluster.set(id.clone(), new.clone());
        let (old, new) = (replaced.as_ref(), new.as_ref());
        if old == new {
            return replaced;
        }
        let addresses = membership.endpoints.address_claims.replace_object(old, new);
        stale.addresses.extend(addresses);
        match id.kind {
            Kind::Policy(_) => {
                let [old, new] = [old, new].map(|object| object?.as_policy().map(AsRef::as_ref));
                handlers::policy::handle(id, old, new, state, stale);
            }
            Kind::Namespace => {
                let [old, new] = [old, new].map(|object| object?.as_namespace());
                handlers::namespace::handle(id, old, new, state, membership, stale);
            }
            Kind::Pod => handlers::pod::handle(id, old, new, state, stale),
            Kind::PodSwitchPort => handlers::pod::handle_port(id, old, new, state, stale),
            Kind::NetworkAttachmentDefinition => handlers::network::handle_definition(id, old, new, state, stale),
            Kind::DnsAnswer => {
                let [old, new] = [old, new].map(|object| object?.as_dns_answer());
                handlers::dns::handle_answer(id, old, new, state, stale);
            }
            Kind::Backends => {
                let [old, new] = [old, new].map(|object| object?.as_backends());
                handlers::service::handle(id, old, new, state, stale);
            }
            Kind::ServiceCidr | Kind::Subnet => handlers::dns::handle_ranges(id, old, new, stale),
            Kind::Router => handlers::network::handle_router(id, old, new, stale),
            Kind::Vpc
            | Kind::SecurityGroup
            | Kind::UserDefinedNetwork
            | Kind::ClusterUserDefinedNetwork
            | Kind::EgressFirewall
            | Kind::MultiNetworkPolicy
            | Kind::KubeOvnResolver
            | Kind::OpenShiftResolver
            | Kind::EndpointSlice => {}
            Kind::Vip => handlers::network::handle_vip(id, old, new, stale),
            Kind::Node | Kind::NodeSwitchPort | Kind::RouterPort | Kind::Switch => {
                handlers::node::handle(id, old, new, state, stale)
            }
        }
        replaced
    }

    /// Brings up to date all that the handlers have outdated.
    pub fn update_rows(&mut self) {
        let Self { state, stale, membership, groups, has_rows } = self;
        if std::mem::take(&mut stale.nodes) && state.settings.form.is_optimised() {
            let (feeds, mut context) = membership.feeds(state, stale);
            feeds.set_subnets(PodSubnets::of(&state.cluster), &mut context);
        }
        handlers::network::update_routing(state, stale);
        handlers::dns::update_ranges(state, stale);
        let may_move_last_rules = state.settings.shares_last_rules() && !state.database.has_frozen_policies;
        let moved = state.priorities.reallocate(&state.compiler, &state.cluster, may_move_last_rules);
        for policy in moved.into_iter().chain(state.budgets.recharge_policies(&state.cluster)) {
            stale.outdate_policy(&policy, &state.port_counts);
            stale.domain_names |=
                state.cluster.policy(&policy.id()).is_some_and(|it| it.domain_names().next().is_some());
            stale.joint_rewrites.extend(policy.own_namespace().cloned());
        }
        stale.endpoints.extend(state.budgets.recheck_named_ports(&state.cluster).iter().map(EndpointId::pod));
        handlers::policy::update_joint_rewrites(state, stale);
        membership.refresh_stale(state, stale);
        // This goes before the groups, which then reuse the memory that it frees.
        for kind in stale.listed.drain(..) {
            state.cluster.compact(kind);
            if matches!(kind, Kind::Pod | Kind::PodSwitchPort) {
                membership.endpoints.compact();
            }
        }
        if !*has_rows {
            stale.groups.clear();
        }
        groups.rebuild_stale(state, membership, stale);
    }

    /// Says that a whole list of this kind comes next, after which the trees are worth compacting.
    pub fn expect_list(&mut self, kind: Kind) {
        self.stale.listed.push(kind);
    }

    pub fn settings(&self) -> &Settings {
        &self.state.settings
    }

    pub fn database(&self) -> &DatabaseFacts {
        &self.state.database
    }

    pub fn compiler(&self) -> &Compiler {
        &self.state.compiler
    }

    pub fn cluster(&self) -> &Cluster {
        &self.state.cluster
    }

    pub fn endpoints(&self) -> &Endpoints {
        &self.membership.endpoints
    }

    pub fn desired(&self) -> &DesiredRows {
        &self.membership.desired
    }

    pub fn routing(&self) -> &Routing {
        &self.state.routing
    }

    /// The addresses that the sets of all pods hold as masked addresses.
    pub fn pod_subnets(&self) -> &PodSubnets {
        self.membership.feeds.subnets()
    }

    /// The names in the policies that are within the budget, or `None` if they are the same as at the last call.
    pub fn take_domain_names(&mut self) -> Option<Vec<DomainName>> {
        std::mem::take(&mut self.stale.domain_names)
            .then(|| self.cluster().domain_names_of(|id| !self.over_budget().contains_key(id)))
    }

    /// The addresses of a name's answer that are inside the cluster for every VPC, and so in no set.
    pub fn ignored_addresses(&self, name: &DomainName) -> &[IpAddr] {
        let endpoint = self.endpoints().get(&EndpointId::new(EndpointKind::DomainName, "", name.as_str()));
        endpoint.map_or(&[], |endpoint| &endpoint.lost)
    }

    /// Why a rule with this name does not work as written.
    pub fn problems_of_name(&self, name: &DomainName) -> Vec<Problem> {
        let unresolved = self.cluster().dns_answer(&name.id()).and_then(|answer| answer.resolution.problem(name));
        let ignored = (!self.ignored_addresses(name).is_empty()).then(|| Problem::ignored_answer(name.as_str()));
        unresolved.into_iter().chain(ignored).collect()
    }

    /// The pods and policies that are past their namespace's budget.
    pub fn over_budget(&self) -> &BTreeMap<Id, Problem> {
        self.state.budgets.over()
    }

    /// The policy as it applies to this endpoint, if it governs it.
    pub fn policy_for<'a>(&self, policy: &'a Policy, endpoint: &Endpoint) -> Option<Cow<'a, Policy>> {
        let policy = self.state.policy_in(policy, endpoint.id.network.address_space())?;
        self.endpoints().selects(&self.state.budgets.subject_of(&policy), endpoint).then_some(policy)
    }

    /// The pods that are on a primary network whose definition is missing, by namespace.
    pub fn ungoverned_pods(&self) -> &BTreeMap<Name, BTreeSet<Name>> {
        &self.membership.ungoverned
    }

    /// How much of its budget a namespace's policies use.
    pub fn budget_usage(&self, namespace: &Name) -> [Usage; 3] {
        self.state.budgets.usage(namespace, self.cluster())
    }

    /// The pods and policies that have gone past the budget since the last call.
    pub fn take_newly_over_budget(&mut self) -> Vec<(Id, Problem)> {
        self.state.budgets.take_unreported()
    }

    /// Every reason why a pod or a policy is not enforced as written.
    pub fn shortfalls(&self) -> impl Iterator<Item = (&Id, Problem)> {
        let policies = self
            .cluster()
            .policies()
            .flat_map(|(id, policy)| self.shortfalls_of(policy).map(move |problem| (id, problem)));
        self.over_budget()
            .iter()
            .filter(|(id, _)| !id.kind.is_policy())
            .map(|(id, problem)| (id, problem.clone()))
            .chain(policies)
    }

    /// Every reason why this policy is not enforced as written, with the gravest first.
    pub fn shortfalls_of<'a>(&self, policy: &'a Policy) -> impl Iterator<Item = Problem> + use<'a> {
        let whole = match policy.semantics {
            _ if policy.is_staged() && !self.database().can_stage() => Some(Problem::staging_unsupported()),
            Semantics::AllowList { .. } => self.over_budget().get(&policy.source.id()).cloned(),
            _ if !self.database().tiers => Some(Problem::tiers_unsupported(policy.source.kind)),
            _ if self.state.priorities.of(&policy.source).is_none() => Some(Problem::tier_full()),
            _ => None,
        };
        let is_in_subject = |namespace: &&Name| {
            self.endpoints().namespace_labels(namespace).is_some_and(|labels| policy.subject.namespaces.matches(labels))
        };
        let ungoverned = match policy.source.own_namespace() {
            None => self.ungoverned_pods().keys().find(is_in_subject),
            own => own.filter(|own| self.ungoverned_pods().contains_key(*own)),
        };
        let names: BTreeSet<_> = policy.domain_names().collect();
        let of_names: Vec<_> = names.iter().flat_map(|name| self.problems_of_name(name)).collect();
        let services: BTreeSet<_> = policy.services().collect();
        let of_services = services.into_iter().filter_map(|service| match self.cluster().backends(&service.id()) {
            Some(backends) => backends.has_too_many_ports.then(|| Problem::too_many_ports(service)),
            None => Some(Problem::unknown_service(service)),
        });
        let of_peers = [of_names, of_services.collect()].concat();
        let whole = whole.into_iter().chain(ungoverned.map(|namespace| Problem::unknown_network(namespace)));
        // The CNI goes on enforcing NetworkPolicy there.
        let needs_us = policy.source.id().kind != NETWORK_POLICY;
        let unattended = self.state.dpu_hosts_without_controller.first().filter(|_| needs_us);
        let whole = whole.chain(unattended.map(|node| Problem::no_controller_on_dpu(node)));
        whole.chain(policy.problems.iter().filter(|problem| problem.affects_enforcement()).cloned()).chain(of_peers)
    }

    /// The number of entries in every collection, to show that nothing outlives its object.
    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        let Self { state, stale, membership, groups, .. } = self;
        let objects = state.cluster.iter().count()
            + state.vm_ports.len()
            + state.dpu_hosts_without_controller.len()
            + state.staged.len()
            + state.logged_denies.len()
            + state.passing.len()
            + state.merged_blocks.len()
            + state.answered.len()
            + state.port_counts.footprint()
            + membership.ungoverned.len()
            + state.budgets.footprint()
            + state.priorities.footprint();
        let membership = membership.endpoints.footprint()
            + membership.feeds.footprint()
            + membership.desired.footprint()
            + membership.switches.footprint();
        objects + membership + groups.footprint() + stale.endpoints.len() + stale.addresses.len() + stale.groups.len()
    }
}
