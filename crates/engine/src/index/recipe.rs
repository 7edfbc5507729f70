//! What one group key stands for in the cluster as it is now: the feeds of its ports, and its ACLs.

use std::borrow::Cow;
use std::collections::BTreeSet;

use model::objects::{
    Action, Block, Direction, EndpointKind, LogLevels, Mode, Name, Network, Networks, Policy, PolicyRef, Selection,
    Semantics,
};

use super::membership::Membership;
use super::settings::Settings;
use super::sharers::Sharers;
use super::staging;
use super::state::State;
use crate::compile::{
    Buckets, Expr, Feed, Form, Group, GroupKey, Isolation, MergedBlocks, Nodes, Part, Purpose, RuleRef, SharedRule,
    Side, Sink, can_be_dormant, place_last_rule, remainder, split, with_own_sets,
};
use crate::northbound::rows::RowId;

pub struct Recipe<'a> {
    key: &'a GroupKey,
    state: &'a State,
    /// For the key of a policy that is in force.
    policy: Option<Cow<'a, Policy>>,
    /// For such a policy, if its rules count. One whose rules do not may still isolate its pods.
    own_group: Option<PolicyGroup>,
    ports: PortPresence,
}

/// Which groups are taken to have ports.
#[derive(Clone, Copy, PartialEq)]
pub enum PortPresence {
    AsTheyAre,
    /// All, as a question about a pod that does not exist needs.
    Assumed,
}

struct PolicyGroup {
    id: RowId,
    log: LogLevels,
    first_priority: Option<u16>,
    /// The parts of its rules that can be shared.
    parts: Vec<Part>,
}

impl<'a> Recipe<'a> {
    pub fn new(key: &'a GroupKey, state: &'a State, ports: PortPresence) -> Self {
        let policy =
            if let GroupKey::Policy(source, space) = key { in_force(source, space, state, ports) } else { None };
        let own_group = policy.as_ref().and_then(|policy| PolicyGroup::of(policy, key.address_space(), state));
        Self { key, state, policy, own_group, ports }
    }

    /// The policy's rules that have a part in this shared rule. Several can give it blocks, and each comes with its own.
    pub fn rules_behind(&self, shared: &SharedRule) -> Vec<(RuleRef, Expr<Feed>)> {
        let (Some(policy), Some(group)) = (&self.policy, &self.own_group) else { return Vec::new() };
        let with_blocks = |part: &Part| {
            let nets = policy.rules(shared.direction())[part.index].blocks().flat_map(Block::nets);
            let peers =
                if part.is_of_blocks() { Expr::nets(Side::of_peer(shared.direction()), nets) } else { Expr::TRUE };
            (RuleRef { policy: policy.source.clone(), index: part.index }, peers)
        };
        group.parts.iter().filter(|part| part.shared == *shared).map(with_blocks).collect()
    }

    fn has_ports(&self, group: &RowId, membership: &Membership) -> bool {
        self.ports == PortPresence::Assumed || membership.desired.size(group) > 0
    }

    fn shared_parts(&self) -> BTreeSet<SharedRule> {
        self.own_group.iter().flat_map(|group| &group.parts).map(|part| part.shared.clone()).collect()
    }

    /// The shared rules whose number of groups depends on how many namespaces have them.
    pub fn rules_in_buckets(&self) -> BTreeSet<SharedRule> {
        if self.state.settings.cni.profile().layout.has_buckets() { self.shared_parts() } else { BTreeSet::new() }
    }

    fn logs(&self, namespace: &Name) -> bool {
        let logs_deny = self.state.cluster.namespace(namespace).is_some_and(|it| it.log.of(Action::Deny).is_some());
        logs_deny || self.state.has_logged_deny(namespace) || self.state.logs_allows(namespace)
    }

    fn shared_deny(&self, namespace: &Name, isolation: Isolation) -> SharedRule {
        self.state.compiler.shared_default_deny(isolation, self.key.address_space(), self.logs(namespace))
    }

    /// The feeds that put ports into groups. A policy fills its own, its namespace's, and those that it shares.
    pub fn port_feeds(&self, sharers: &Sharers) -> Vec<Feed> {
        let State { compiler, settings, budgets, .. } = self.state;
        let own = |group: &RowId| Sink::Group(group.clone(), self.key.clone().into());
        if *self.key == GroupKey::Admission && settings.strict_admission {
            let sink = own(&compiler.names.admission_group());
            let feed = |kind| Feed {
                selection: Selection { networks: Networks::All, ..Selection::all(kind) },
                sink: sink.clone(),
            };
            return [EndpointKind::Pod, EndpointKind::NonPodPorts, EndpointKind::Vip].map(feed).into();
        }
        if let GroupKey::Staging(namespace, isolation, space) = self.key {
            return staging::port_feeds(namespace, *isolation, space, self.state);
        }
        let Some(policy) = &self.policy else { return Vec::new() };
        let (namespace, space) = (&policy.source.namespace, self.key.address_space());
        let isolate = |isolation| Sink::Isolate(compiler.names.isolation_group(namespace, isolation, space), isolation);
        let mut sinks: Vec<_> = Isolation::by(policy).map(isolate).collect();
        for isolation in Isolation::by(policy) {
            if settings.form.is_optimised() {
                sinks.push(Sink::Shared(self.shared_deny(namespace, isolation), Buckets::ONE));
            } else if isolation.direction == Direction::Ingress {
                sinks.push(Sink::OwnNode(Mode::Enforced));
            }
        }
        sinks.extend(self.own_group.as_ref().map(|group| own(&group.id)));
        sinks.extend(self.shared_parts().iter().map(|rule| Sink::Shared(rule.clone(), sharers.buckets(rule))));
        let selection = budgets.subject_of(policy);
        let feeds = sinks.into_iter().map(|sink| Feed { selection: selection.clone(), sink });
        feeds.chain(probes_feed(policy, settings)).collect()
    }

    /// The group, once the feeds of its ports are running.
    pub fn group(&self, membership: &Membership) -> Option<Group<Feed>> {
        let group = self.compile(membership)?;
        Some(Group { spans_switches: membership.switches.spans_switches(&group.id), ..group })
    }

    fn compile(&self, membership: &Membership) -> Option<Group<Feed>> {
        let State { compiler, settings, .. } = self.state;
        let if_it_has_ports = |group: Group<Feed>| self.has_ports(&group.id, membership).then_some(group);
        let addresses_of = |node, space| self.state.probe_addresses(node, space);
        match self.key {
            GroupKey::Policy(..) => self.policy_group(membership),
            GroupKey::Isolation(namespace, isolation, _) => self.isolation_group(namespace, *isolation, membership),
            GroupKey::Shared(rule, nodes) => {
                let addresses = match nodes {
                    Nodes::One(node) => addresses_of(node, self.key.address_space()),
                    Nodes::All | Nodes::Bucket { .. } => Vec::new(),
                };
                if_it_has_ports(compiler.compile_shared(rule, nodes, &addresses))
            }
            GroupKey::Staging(namespace, isolation, space) => {
                staging::group(namespace, *isolation, space, self.state, membership)
            }
            GroupKey::Node(node, space, Mode::Staged) => {
                if_it_has_ports(compiler.compile_staging_node(node, space, &addresses_of(node, space)))
            }
            GroupKey::Node(node, space, Mode::Enforced) => {
                if_it_has_ports(compiler.compile_node(node, space, &addresses_of(node, space)))
            }
            GroupKey::Probes(node) => {
                if_it_has_ports(compiler.compile_probes(node, &addresses_of(node, &Network::DEFAULT))?)
            }
            GroupKey::Admission => settings.strict_admission.then(|| compiler.compile_admission()),
        }
    }

    fn policy_group(&self, membership: &Membership) -> Option<Group<Feed>> {
        let (policy, PolicyGroup { id, log, first_priority, parts }) =
            (self.policy.as_ref()?, self.own_group.as_ref()?);
        let treatment = self.treatment(id, membership);
        let may_have_dormant_groups =
            self.state.may_have_dormant_groups(&policy.source.namespace, self.key.address_space());
        if treatment == Treatment::Omit && !may_have_dormant_groups {
            return None;
        }
        let shared = if treatment == Treatment::KeepEveryAcl { &[][..] } else { parts };
        let (rest, may_share) = (remainder(policy, shared), self.state.budgets.may_share(&policy.source.id()));
        let (compiler, passing) = (&self.state.compiler, self.state.passing_in(&policy.source.namespace));
        let mut group = compiler.compile_policy(id, &rest, *log, *first_priority, may_share, passing);
        if policy.is_allow_list() && log.of(Action::Allow).is_some() {
            let rules: BTreeSet<_> = shared.iter().map(|part| (part.shared.direction(), part.index)).collect();
            group.acls.extend(rules.into_iter().map(|(direction, at)| compiler.rule_log(policy, direction, at, *log)));
        }
        let group = group.sharing_parts(shared);
        match (treatment, may_have_dormant_groups && can_be_dormant(&rest, &group)) {
            (Treatment::Omit, false) => None,
            (Treatment::Omit, true) => {
                Some(Group { placeholder: Some(self.state.placeholder?), ..with_own_sets(group) })
            }
            (_, false) => Some(group),
            (_, true) => Some(with_own_sets(group)),
        }
    }

    fn isolation_group(&self, namespace: &Name, isolation: Isolation, membership: &Membership) -> Option<Group<Feed>> {
        let State { compiler, cluster, .. } = self.state;
        let space = self.key.address_space();
        let id = compiler.names.isolation_group(namespace, isolation, space);
        let treatment = self.treatment(&id, membership);
        // Unless it logs, it has no ACL, and so it can stay as it is.
        let stays = self.state.may_have_dormant_groups(namespace, space)
            && self.state.placeholder.is_some()
            && !self.logs(namespace);
        if (treatment == Treatment::Omit && !stays)
            || (self.ports == PortPresence::AsTheyAre && !membership.feeds.isolates(&id))
        {
            return None;
        }
        let (log, yields) = (cluster.namespace(namespace)?.log, self.state.has_logged_deny(namespace));
        let mut group = compiler.compile_isolation(namespace, isolation, space, log, yields);
        if treatment == Treatment::KeepEveryAcl {
            return Some(group);
        }
        group.acls.retain(|acl| acl.purpose == Purpose::DefaultDeny && self.logs(namespace));
        Some(group.sharing([&self.shared_deny(namespace, isolation)]))
    }

    fn treatment(&self, group: &RowId, membership: &Membership) -> Treatment {
        let settings = &self.state.settings;
        match self.has_ports(group, membership) {
            false if settings.omits_empty_groups() => Treatment::Omit,
            // A cluster policy selects pods in few of the VPCs.
            false if settings.form == Form::Optimised && self.key.address_space().is_separate() => Treatment::Omit,
            // With no port, the groups of its shared rules may not exist, and `render` would show nothing.
            false if settings.form == Form::Preview => Treatment::KeepEveryAcl,
            _ if settings.form.is_optimised() => Treatment::Share,
            _ => Treatment::KeepEveryAcl,
        }
    }
}

/// Kube-OVN lets each node reach all its pods while any NetworkPolicy exists, and stops once we enforce that kind.
pub fn probes_feed(policy: &Policy, settings: &Settings) -> Option<Feed> {
    let lets_probes_in = policy.is_allow_list() && settings.cni.profile().priorities.probes.is_some();
    let selection = || Selection::all(EndpointKind::Pod).on(&Networks::only([Network::DEFAULT]));
    lets_probes_in.then(|| Feed { selection: selection(), sink: Sink::Probes })
}

/// What becomes of the group of a policy or of a default deny.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Treatment {
    Omit,
    KeepEveryAcl,
    Share,
}

impl PolicyGroup {
    /// `None` if the policy has no ACL of its own or is past the budget, or is a cluster policy that has no tier to go in.
    fn of(policy: &Policy, space: &Network, state: &State) -> Option<Self> {
        let (source, budgets) = (&policy.source, &state.budgets);
        let has_rules = policy.all_rules().next().is_some();
        if !(has_rules || policy.logs_its_deny()) || budgets.over().contains_key(&source.id()) {
            return None;
        }
        let (log, priorities) = match policy.semantics {
            Semantics::AllowList { .. } => (policy.log.or(state.cluster.namespace(&source.namespace)?.log), None),
            _ if !state.database.tiers => return None,
            _ if state.database.logs_pass => (policy.log, Some(state.priorities.of(source)?)),
            _ => (policy.log.without(Action::Pass), Some(state.priorities.of(source)?)),
        };
        let parts = match priorities {
            Some(priorities) if state.settings.shares_last_rules() => {
                let placement = |direction, index| place_last_rule(policy, log, priorities.shared, direction, index);
                split(policy, &MergedBlocks::NONE, placement)
            }
            None if state.settings.form.is_optimised() && budgets.may_share(&source.id()) => {
                let (passing, merged) =
                    (state.passing_in(&source.namespace), state.merged_blocks.get(&source.namespace));
                split(policy, merged.unwrap_or(&MergedBlocks::NONE), |direction, index| {
                    passing.placement(policy, log, direction, index)
                })
            }
            _ => Vec::new(),
        };
        let first_priority = priorities.map(|priorities| priorities.first);
        Some(Self { id: state.compiler.names.policy_group(source, space), log, first_priority, parts })
    }
}

/// `None` if the policy is staged, if it or its namespace is gone, or if it can select no port of this database.
fn in_force<'a>(source: &PolicyRef, space: &Network, state: &'a State, ports: PortPresence) -> Option<Cow<'a, Policy>> {
    let policy = state.cluster.policy(&source.id()).filter(|it| !it.is_staged() && !it.subject.is_impossible())?;
    let is_orphan = source.own_namespace().is_some_and(|own| state.cluster.namespace(own).is_none());
    let is_elsewhere = ports == PortPresence::AsTheyAre && !state.needs_rows_in(&source.namespace, space);
    if is_orphan || is_elsewhere { None } else { state.policy_in(policy, space) }
}
