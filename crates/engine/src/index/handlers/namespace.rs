//! The namespace handler.

use model::objects::{Id, Namespace};

use super::announce;
use super::network::outdate_primary_network;
use crate::index::membership::Membership;
use crate::index::state::{Stale, State};

pub fn handle(
    id: &Id,
    old: Option<&Namespace>,
    new: Option<&Namespace>,
    state: &mut State,
    membership: &mut Membership,
    stale: &mut Stale,
) {
    let _span = tracing::debug_span!("namespace", object = %id).entered();
    announce(old, new);
    // Its policies take their log levels from it, and have no rows without it.
    if old.map(|old| old.log) != new.map(|new| new.log) {
        stale.outdate_policies_in(&id.name, state);
        stale.joint_rewrites.insert(id.name.clone());
    }
    // Its labels decide which of the Admin tier's rules its staged policies repeat.
    if state.has_staged_policy(&id.name) {
        state.budgets.note_policy_change(&id.name);
        stale.outdate_staging_in(&id.name, &state.port_counts);
    }
    let [had_own_network, has_own_network] =
        [old, new].map(|namespace| namespace.is_some_and(|it| state.settings.cni.profile().asks_for_own_network(it)));
    if had_own_network != has_own_network {
        outdate_primary_network(&id.name, state, stale);
    }
    membership.relabel_namespace(&id.name, new.map(|new| &new.labels), state, stale);
}
