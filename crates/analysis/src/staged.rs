//! An answer about verdicts either leaves the staged policies out or takes them as enforced.

use std::sync::Arc;

use model::kinds::{Descriptor, EXTENDED_NETWORK_POLICY, NETWORK_POLICY, STAGED_NETWORK_POLICY};
use model::objects::{Cluster, Created, Id, Kind, Mode, Object, Policy};

use crate::Diagnostic;

/// The staged policies that have been taken out of a cluster.
pub struct StagedPolicies(pub Vec<Arc<Policy>>);

impl StagedPolicies {
    pub fn take_from(cluster: &mut Cluster) -> Self {
        let staged = cluster.of_kind(STAGED_NETWORK_POLICY.kind).filter_map(|(_, object)| object.as_policy());
        let staged: Vec<_> = staged.cloned().collect();
        staged.iter().for_each(|policy| drop(cluster.set(policy.source.id(), None)));
        Self(staged)
    }

    /// For a comparison that leaves the staged policies out, if some are new or changed.
    pub fn note_on_changes(&self, new: &Self) -> Option<Diagnostic> {
        let is_unchanged = |policy: &Policy| {
            let old = self.0.binary_search_by_key(&&policy.source, |old| &old.source).map(|at| &self.0[at]);
            old.is_ok_and(|old| old.subject == policy.subject && old.rules == policy.rules)
        };
        let ids: Vec<_> = new.0.iter().filter(|it| !is_unchanged(it)).map(|it| it.source.id()).collect();
        (!ids.is_empty()).then_some(Diagnostic::StagedChange(ids))
    }

    /// Says what became of those that bear on the answer.
    pub fn note(&self, are_enforced: bool, bears_on_it: impl Fn(&Id) -> bool) -> Option<Diagnostic> {
        let ids: Vec<_> = self.0.iter().map(|policy| policy.source.id()).filter(bears_on_it).collect();
        let note = if are_enforced { Diagnostic::StagedAsEnforced } else { Diagnostic::StagedLeftOut };
        (!ids.is_empty()).then(|| note(ids))
    }

    /// The same policies, which only isolate their pods.
    pub fn without_rules(&self) -> Self {
        let bare = |policy: &Arc<Policy>| {
            let rules = policy.rules.each_ref().map(|rules| rules.as_ref().map(|_| Box::default()));
            Arc::new(Policy { rules, ..Policy::clone(policy) })
        };
        Self(self.0.iter().map(bare).collect())
    }

    /// Does what promoting them would.
    pub fn enforce_in(&self, cluster: &mut Cluster) {
        for staged in &self.0 {
            let replaced = ENFORCED_KINDS.map(|it| cluster.set(Id { kind: it.kind, ..staged.source.id() }, None));
            let Kind::Policy(kind) = promoted_kind(staged, replaced[1].is_some()).kind else { continue };
            let mut policy = Policy { mode: Mode::Enforced, status: None, ..Policy::clone(staged) };
            policy.source.kind = kind;
            let created = replaced.iter().flatten().filter_map(Object::as_policy).map(|old| old.created);
            policy.created = created.min().unwrap_or(Created::NOT_YET);
            cluster.set(policy.source.id(), Some(Object::Policy(Arc::new(policy))));
        }
    }
}

/// The kinds whose policies a staged one with their name replaces.
pub const ENFORCED_KINDS: [&Descriptor; 2] = [&NETWORK_POLICY, &EXTENDED_NETWORK_POLICY];

/// A staged policy becomes a NetworkPolicy if it can, unless the caller has a reason for the other kind.
pub fn promoted_kind(staged: &Policy, is_extended: bool) -> &'static Descriptor {
    ENFORCED_KINDS[usize::from(is_extended || staged.has_extended_peers())]
}
