//! The policy handler, for policies of every kind.

use super::announce;
use crate::compile::GroupKey;
use crate::index::state::{Stale, State};
use crate::objects::{Id, Policy, Stage};

pub fn handle(id: &Id, old: Option<&Policy>, new: Option<&Policy>, state: &mut State, stale: &mut Stale) {
    let _span = tracing::debug_span!("policy", object = %id).entered();
    announce(old, new);
    if old.map(|old| &old.uid) != new.map(|new| &new.uid) {
        state.budgets.forget(id);
    }
    if let Some(old) = old.filter(|old| old.stage != Stage::Namespace) {
        state.priorities.remove(old);
    }
    match new {
        Some(new) if new.stage != Stage::Namespace => state.priorities.insert(new),
        _ if id.kind.is_namespaced() => state.budgets.note_policy_change(&id.namespace),
        _ => {}
    }
    stale.groups.extend(new.or(old).map(|policy| GroupKey::Policy(policy.source.clone())));
}
