//! Makes the cluster as it is and as it would be after a change.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::kinds::{Reference, find_policy_kind};
use model::objects::{Cluster, Id, Kind, Labels, Object, Pod, Services};

use super::is_listed;
use super::service_peers::add_backends;
use super::subnets::restart_moved_pods;
use crate::files::{Manifests, NAME_LABELS};
use crate::staged::StagedPolicies;
use crate::{Diagnostic, Snapshot};

pub struct Proposal<'a> {
    pub files: &'a Manifests,
    /// Whether the files take the place of the snapshot's, so that what they lack is gone. Otherwise they are applied.
    pub replaces: bool,
    /// Whether applying deletes the policies that the files lack.
    pub prunes: bool,
    pub enforces_staged: bool,
    /// Only these are pruned, and only connections with an end there count. Empty means all.
    pub namespaces: &'a [String],
    /// Whether the answer should have the rule behind each connection, and what is isolated.
    pub wants_reasons: bool,
}

impl Proposal<'_> {
    /// Before and after, with only the enforced policies.
    pub(super) fn clusters(&self, snapshot: &Snapshot) -> anyhow::Result<([Cluster; 2], Vec<Diagnostic>)> {
        let (mut old, base) = (snapshot.cluster.clone(), &snapshot.documents);
        // A change is made to the objects, so those must stand for the database's routers.
        if old.vpcs().next().is_some() {
            snapshot.cluster.of_kind(Kind::Router).for_each(|(id, _)| drop(old.set(id.clone(), None)));
        }
        let (mut new, mut notes) =
            if self.replaces { self.files.to_cluster_after(base, &old) } else { self.apply(&old, base) };
        let mut services = if self.replaces { Services::default() } else { snapshot.named_services.clone() };
        services.replace_with(self.files.services.clone());
        add_backends(&mut new, &services);
        let (old_staged, new_staged) =
            (StagedPolicies::take_from(&mut old), snapshot.settle_staged(&mut new, self.enforces_staged)?);
        notes.extend(old_staged.note_on_changes(&new_staged).filter(|_| !self.enforces_staged));
        restart_moved_pods(&old, &mut new);
        follow_renames(&mut old, &new);
        Ok(([old, new], notes))
    }

    /// Whether an object that we cannot judge goes if the files lack it.
    pub(super) fn removes(&self, object: &Reference) -> bool {
        self.replaces
            || (self.prunes && is_listed(self.namespaces, &object.namespace) && find_policy_kind(&object.kind).is_ok())
    }

    fn apply(&self, old: &Cluster, base: &Manifests) -> (Cluster, Vec<Diagnostic>) {
        let mut new = old.clone();
        let is_pruned = |id: &Id| self.prunes && is_listed(self.namespaces, &id.namespace) && !self.files.defines(id);
        old.policies().filter(|(id, _)| is_pruned(id)).for_each(|(id, _)| drop(new.set(id.clone(), None)));
        let notes = self.files.apply_to(&mut new, base);
        (new, notes)
    }
}

/// Where one pod goes and another with its labels comes, the old one gets the new name, so that the two are compared.
fn follow_renames(old: &mut Cluster, new: &Cluster) {
    let likeness = |id: &Id, pod: &Object| {
        let labels =
            pod.labels().into_iter().flat_map(Labels::iter).filter(|(key, _)| !NAME_LABELS.contains(&key.as_str()));
        (id.namespace.clone(), pod.as_pod().is_some(), labels.cloned().collect::<Vec<_>>())
    };
    let mut gone = BTreeMap::<_, Vec<_>>::new();
    for (id, pod) in old.of_kind(Kind::Pod).filter(|(id, _)| new.get(id).is_none()) {
        gone.entry(likeness(id, pod)).or_default().push(id.clone());
    }
    gone.values_mut().for_each(|ids| ids.reverse());
    for (id, pod) in new.of_kind(Kind::Pod) {
        let former = old.get(id).map_or_else(|| gone.get_mut(&likeness(id, pod))?.pop(), |_| None);
        let renamed = former.and_then(|former| old.set(former, None)).map(|former| match former {
            Object::Pod(it) => Object::Pod(Arc::new(Pod { workload: pod.workload().cloned(), ..Pod::clone(&it) })),
            on_host_network => on_host_network,
        });
        old.extend(renamed.map(|pod| (id.clone(), pod)));
    }
}
