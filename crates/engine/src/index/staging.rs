//! What a namespace's staged policies stand for in the cluster as it is now: whose connections
//! are watched, and which policies would decide them.

use model::objects::Network;
use std::borrow::Cow;

use model::objects::{Action, Direction, Mode, Name, Policy, Selection, Severity, Tier};

use super::membership::Membership;
use super::state::State;
use crate::compile::{Feed, Group, GroupKey, Isolation, Sink, Staging};

/// The feeds of the pods whose connections are logged.
pub fn port_feeds(namespace: &Name, isolation: Isolation, space: &Network, state: &State) -> Vec<Feed> {
    let has_rows = state.applies_in(namespace, space) && state.needs_rows_in(namespace, space);
    if !(has_rows && state.has_staged_policy(namespace) && state.database.can_stage()) {
        return Vec::new();
    }
    let key = GroupKey::Staging(namespace.clone(), isolation, space.clone());
    let group = Sink::Group(state.compiler.names.staging_group(namespace, isolation, space), key.into());
    let own_node = (isolation.direction == Direction::Ingress).then_some(Sink::OwnNode(Mode::Staged));
    let feeds = |selection: Selection| {
        [group.clone()].into_iter().chain(own_node.clone()).map(move |sink| Feed { selection: selection.clone(), sink })
    };
    watched_pods(namespace, isolation, space, state).into_iter().flat_map(feeds).collect()
}

/// The pods that would be isolated, and for which the staged policies can make a difference.
fn watched_pods(namespace: &Name, isolation: Isolation, space: &Network, state: &State) -> Vec<Selection> {
    let State { cluster, budgets, .. } = state;
    let (staged, kept): (Vec<_>, Vec<_>) =
        cluster.policies_after_staging(namespace).partition(|policy| policy.is_staged());
    // A pod that the next version of its policy no longer governs may stay isolated by another.
    let releases_pods = cluster.policies_in(namespace).any(|(_, old)| {
        let next = staged.binary_search_by_key(&&old.source.name, |policy| &policy.source.name).map(|at| staged[at]);
        old.governs(isolation.direction)
            && next.is_ok_and(|next| next.subject != old.subject || !Isolation::by(next).any(|it| it == isolation))
    });
    let policies = staged.iter().chain(kept.iter().filter(|_| releases_pods));
    let isolating = policies.filter(|policy| Isolation::by(policy).any(|it| it == isolation));
    isolating.map(|policy| budgets.subject_of(&policy.in_space(space))).collect()
}

/// `None` while it has no port.
pub fn group(
    namespace: &Name,
    isolation: Isolation,
    space: &Network,
    state: &State,
    membership: &Membership,
) -> Option<Group<Feed>> {
    let State { cluster, compiler, budgets, priorities, .. } = state;
    if !state.has_staged_policy(namespace)
        || membership.desired.size(&compiler.names.staging_group(namespace, isolation, space)) == 0
    {
        return None;
    }
    let record = cluster.namespace(namespace)?;
    let admin = priorities.in_order(Tier::Admin).filter_map(|source| cluster.policy(&source.id()));
    // A staged policy that fits the budget has paid for the copies of the Admin tier's rules.
    let is_paid = state.staged.get(namespace)?.iter().any(|policy| !budgets.over().contains_key(policy));
    let admin = admin.filter(|policy| is_paid && policy.subject.namespaces.matches(&record.labels));
    let own = cluster.policies_after_staging(namespace).filter(|it| !budgets.over().contains_key(&it.source.id()));
    let admin: Vec<Cow<Policy>> = admin.map(|policy| policy.in_space(space)).collect();
    let own: Vec<Cow<Policy>> = own.map(|policy| state.resolve(policy, space)).collect();
    Some(compiler.compile_staging(&Staging {
        namespace,
        isolation,
        space,
        severity: record.log.of(Action::Deny).unwrap_or(Severity::INFO),
        admin: admin.iter().map(AsRef::as_ref).collect(),
        own: own.iter().map(AsRef::as_ref).collect(),
    }))
}
