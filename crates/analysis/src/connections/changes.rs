//! The objects in which two clusters differ, as far as policy can tell.

use std::collections::BTreeSet;

use model::objects::{Cluster, Id, Name, Object, Policy};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Added,
    Changed,
    Removed,
}

pub struct Changes {
    pub ids: BTreeSet<Id>,
}

impl Changes {
    pub fn between([before, after]: &[Cluster; 2]) -> Self {
        let new_or_changed = after.iter().filter(|(id, new)| before.get(id).is_none_or(|old| !is_same(old, new)));
        let removed = before.iter().filter(|(id, _)| after.get(id).is_none());
        Self { ids: new_or_changed.chain(removed).map(|(id, _)| id.clone()).collect() }
    }

    pub fn contains(&self, id: &Id) -> bool {
        self.ids.contains(id)
    }

    pub fn has_cluster_policy(&self) -> bool {
        self.ids.iter().any(|id| id.kind.is_policy() && id.namespace.is_empty())
    }

    /// Whether the namespace changes, or something in it, or a cluster policy.
    pub fn touch(&self, namespace: &Name) -> bool {
        self.has_cluster_policy() || self.ids.iter().any(|id| id.namespace == *namespace || id.name == *namespace)
    }
}

fn is_same(old: &Object, new: &Object) -> bool {
    fn meaning(it: &Policy) -> impl PartialEq {
        (it.tier, it.semantics, &it.subject, &it.rules, it.log)
    }
    match (old, new) {
        (Object::Policy(old), Object::Policy(new)) => meaning(old) == meaning(new),
        (Object::Namespace(old), Object::Namespace(new)) => old.labels == new.labels,
        (Object::Pod(old), Object::Pod(new)) => old.labels == new.labels && old.ports == new.ports,
        _ => old == new,
    }
}
