//! The policy handler, for policies of every kind.

use std::collections::BTreeMap;

use model::objects::{Id, Name, Policy, Tier};

use super::announce;
use crate::compile::{MAX_POLICIES_FOR_DORMANCY, MergedBlocks, Passing};
use crate::index::state::{Stale, State};

pub fn handle(id: &Id, old: Option<&Policy>, new: Option<&Policy>, state: &mut State, stale: &mut Stale) {
    let _span = tracing::debug_span!("policy", object = %id).entered();
    announce(old, new);
    if old.map(|old| &old.uid) != new.map(|new| &new.uid) {
        state.budgets.forget(id);
    }
    state.priorities.replace(old, new);
    if id.kind.is_namespaced() {
        state.budgets.note_policy_change(&id.namespace);
        stale.joint_rewrites.insert(id.namespace.clone());
        // With this change the namespace gets too many policies for dormant groups, or few enough.
        let others = state.cluster.policies_in(&id.namespace).filter(|(other, _)| *other != id);
        if old.is_some() != new.is_some()
            && others.take(MAX_POLICIES_FOR_DORMANCY + 1).count() == MAX_POLICIES_FOR_DORMANCY
        {
            stale.outdate_policies_in(&id.namespace, state);
        }
    }
    if new.is_some_and(Policy::is_staged) {
        state.staged.entry(id.namespace.clone()).or_default().insert(id.clone());
    } else if let Some(staged) = state.staged.get_mut(&id.namespace) {
        staged.remove(id);
        if staged.is_empty() {
            state.staged.remove(&id.namespace);
            stale.outdate_staging_in(&id.namespace, &state.port_counts);
        }
    }
    let had_logged_deny = state.has_logged_deny(&id.namespace);
    if new.is_some_and(|policy| policy.logs_its_deny() && !policy.is_staged()) {
        state.logged_denies.insert((id.namespace.clone(), id.clone()));
    } else {
        state.logged_denies.remove(&(id.namespace.clone(), id.clone()));
    }
    // The namespace's own default deny must yield to such a policy's.
    if state.has_logged_deny(&id.namespace) != had_logged_deny {
        stale.outdate_policies_in(&id.namespace, state);
    }
    if old.into_iter().chain(new).any(|policy| policy.domain_names().next().is_some()) {
        stale.domain_names = true;
    }
    // The ACLs of staged policies repeat the rules of the Admin tier.
    if old.into_iter().chain(new).any(|policy| policy.tier == Tier::Admin) {
        for namespace in state.staged.keys() {
            state.budgets.note_policy_change(namespace);
            stale.outdate_staging_in(namespace, &state.port_counts);
        }
    }
    if let Some(policy) = new.or(old) {
        stale.outdate_policy(&policy.source, &state.port_counts);
    }
}

/// Decides again which rules pass and which are merged, in the namespaces whose policies or log levels have changed.
pub fn update_joint_rewrites(state: &mut State, stale: &mut Stale) {
    for name in std::mem::take(&mut stale.joint_rewrites) {
        let within_budget = state.cluster.policies_in(&name).filter(|(id, _)| !state.budgets.over().contains_key(id));
        let enforced: Vec<_> = within_budget.map(|(_, it)| &**it).filter(|it| !it.is_staged()).collect();
        let log = state.cluster.namespace(&name).map(|it| it.log).unwrap_or_default();
        let passing = Passing::of(enforced.iter().copied(), log);
        let may_merge = passing == Passing::Always && state.settings.form.is_optimised();
        let merged =
            MergedBlocks::of(enforced.into_iter().filter(|it| may_merge && state.budgets.may_share(&it.source.id())));
        let has_changed = [
            replace(&mut state.passing, &name, passing, Passing::Always),
            replace(&mut state.merged_blocks, &name, merged, MergedBlocks::NONE),
        ];
        if has_changed.contains(&true) {
            stale.outdate_policies_in(&name, state);
        }
    }
}

/// The map has no entry for the `usual` value. Returns whether the value has changed.
fn replace<T: PartialEq>(map: &mut BTreeMap<Name, T>, namespace: &Name, new: T, usual: T) -> bool {
    let has_changed = map.remove(namespace).as_ref().unwrap_or(&usual) != &new;
    map.extend((new != usual).then(|| (namespace.clone(), new)));
    has_changed
}
