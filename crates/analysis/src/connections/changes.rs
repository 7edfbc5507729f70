//! The objects in which two clusters differ, as far as policy can tell.

use std::collections::BTreeSet;

use model::objects::{Cluster, Id, Kind, Name, Object, Policy};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

pub struct Changes {
    pub ids: BTreeSet<Id>,
    /// The namespaces that change, or in which something does. `None` if something changes outside any.
    pub namespaces: Option<BTreeSet<Name>>,
}

impl Changes {
    pub fn between([before, after]: &[Cluster; 2]) -> Self {
        let new_or_changed = after.iter().filter(|(id, new)| before.get(id).is_none_or(|old| !is_same(old, new)));
        let removed = before.iter().filter(|(id, _)| after.get(id).is_none());
        let ids: BTreeSet<_> = new_or_changed.chain(removed).map(|(id, _)| id.clone()).collect();
        let namespaces = ids.iter().map(|id| if id.kind == Kind::Namespace { &id.name } else { &id.namespace });
        Self { namespaces: namespaces.map(|name| (!name.is_empty()).then(|| name.clone())).collect(), ids }
    }

    pub fn contains(&self, id: &Id) -> bool {
        self.ids.contains(id)
    }

    /// The keys of the labels that change on a namespace or a pod that stays.
    pub fn label_keys<'a>(&self, clusters: [&'a Cluster; 2]) -> BTreeSet<&'a Name> {
        let versions =
            self.ids.iter().filter_map(|id| clusters[0].get(id)?.labels().zip(clusters[1].get(id)?.labels()));
        let pairs = versions
            .flat_map(|(old, new)| old.iter().chain(new.iter()).filter(|(key, _)| old.get(key) != new.get(key)));
        pairs.map(|(key, _)| key).collect()
    }

    /// Whether the pods of this namespace may be governed differently.
    pub fn touch(&self, namespace: &Name) -> bool {
        self.namespaces.as_ref().is_none_or(|changed| changed.contains(namespace))
    }
}

fn is_same(old: &Object, new: &Object) -> bool {
    fn meaning(it: &Policy) -> impl PartialEq {
        (it.tier, it.semantics, &it.subject, &it.rules, it.log)
    }
    match (old, new) {
        (Object::Policy(old), Object::Policy(new)) => meaning(old) == meaning(new),
        (Object::Namespace(old), Object::Namespace(new)) => old.labels == new.labels,
        (Object::Pod(old), Object::Pod(new)) => {
            let has_same_place = old.placement == new.placement && old.addresses.is_empty() == new.addresses.is_empty();
            old.labels == new.labels && old.ports == new.ports && has_same_place
        }
        _ => old == new,
    }
}
