//! The objects that files hold, and what applying them does to a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::cni::Cni;
use model::kinds::Reference;
use model::objects::{Cluster, ConnectivityTest, Id, Kind, Labels, Name, Object, Pod, Policy, Services};
use serde_json::Value;

use super::details::Details;
use super::finished::FinishedPod;
use super::lines::{Location, Position};
use super::provenance::{Provenance, with_labels};
use super::rollout::{Rollout, pods_by_workload};
use super::unjudged::{Doubt, PodPlacement, changed_fields};
use super::workloads::{Workload, WorkloadId};
use crate::{Diagnostic, Gap};

#[derive(Default)]
pub struct Manifests {
    /// `None` for a pod that plays no part in policy.
    pub(super) objects: BTreeMap<Id, Option<Object>>,
    /// That of each namespace and pod.
    pub(super) provenances: BTreeMap<Id, Provenance>,
    pub(super) workloads: BTreeMap<WorkloadId, Workload>,
    /// The objects whose effect depends on their current version: namespaces, pods, workloads and the unjudged.
    pub references: BTreeSet<Reference>,
    /// What we cannot judge of each object that bears on traffic. It is null if that is nothing.
    pub(super) unjudged: BTreeMap<Reference, Value>,
    /// For the pods and workloads that have one.
    pub(super) placements: BTreeMap<Reference, PodPlacement>,
    pub(crate) doubts: Vec<Doubt>,
    pub services: Services,
    pub tests: Vec<WrittenTest>,
    pub finished_pods: Vec<FinishedPod>,
    /// Empty unless they were asked for.
    pub details: Details,
    /// The kinds of which the files have objects that were not read.
    pub left_out: BTreeSet<Kind>,
    /// The names of the paths that hold no Kubernetes object.
    pub empty_inputs: Vec<String>,
    pub warnings: Vec<Warning>,
}

/// The labels in a workload's own spec.
pub struct WrittenLabels {
    pub selector: Labels,
    pub templates: Vec<Labels>,
}

pub struct WrittenTest {
    pub test: ConnectivityTest,
    pub(super) position: Option<Position>,
}

impl WrittenTest {
    pub fn locate(&self, assertion: usize) -> Option<Location> {
        Some(self.position.as_ref()?.location_in_spec("assertions", assertion))
    }
}

pub struct Warning {
    pub diagnostic: Diagnostic,
    /// The object that it is about, if that was read.
    pub object: Option<Id>,
    /// Equal for the same warning about the same document, wherever that is.
    pub fingerprint: u64,
}

impl Manifests {
    pub fn defines(&self, id: &Id) -> bool {
        self.objects.contains_key(id)
    }

    pub fn workload_labels(&self) -> BTreeMap<WorkloadId, WrittenLabels> {
        let labels = |Workload { selector, templates, .. }: &Workload| WrittenLabels {
            selector: selector.clone(),
            templates: templates.iter().map(|template| template.labels.clone()).collect(),
        };
        self.workloads.iter().map(|(id, workload)| (id.clone(), labels(workload))).collect()
    }

    /// The warnings about documents that the others do not have.
    pub fn warnings_beyond(&self, others: &Self) -> Vec<&Warning> {
        let known: BTreeSet<_> = others.warnings.iter().map(|warning| warning.fingerprint).collect();
        self.warnings.iter().filter(|warning| !known.contains(&warning.fingerprint)).collect()
    }

    /// Those that its objects are in.
    pub fn namespaces(&self) -> BTreeSet<Name> {
        let namespaces = self.objects.keys().map(|id| &id.namespace).chain(self.workloads.keys().map(|id| &id.0));
        namespaces.filter(|name| !name.is_empty()).cloned().collect()
    }

    pub fn has_domain_names(&self) -> bool {
        self.policies().any(|it| it.domain_names().next().is_some())
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.objects.values().flatten().filter_map(Object::as_policy)
    }

    /// What cannot be judged about a change from `base` to these files. `replaces` says that all they lack is gone,
    /// `removes` that one unjudged object is, and `has_changes` that something which we do judge has changed.
    pub fn gaps_since(
        &self,
        base: &Self,
        replaces: bool,
        removes: impl Fn(&Reference) -> bool,
        has_changes: bool,
    ) -> Vec<Gap> {
        let gone = base.unjudged.keys().filter(|object| removes(object) && !self.unjudged.contains_key(object));
        let objects = self.unjudged.keys().chain(gone).filter_map(|object| {
            let fields = changed_fields(base.unjudged.get(object), self.unjudged.get(object))?;
            Some(Gap::ChangedObject(object.clone(), fields))
        });
        let moved = self.references.iter().filter(|it| self.placements.get(it) != base.placements.get(it));
        let mut gaps: Vec<_> = objects.chain(moved.cloned().map(Gap::ChangedPlacement)).collect();
        let is_in = |others: &Self, doubt: &Doubt| others.doubts.iter().any(|other| other.unread == doubt.unread);
        // What both sides leave unread matters only if something else changes.
        gaps.extend(self.doubts.iter().filter(|it| has_changes || !is_in(base, it)).map(|it| it.gap.clone()));
        let of_base = base.doubts.iter().filter(|it| !is_in(self, it) && (replaces || has_changes));
        gaps.extend(of_base.map(|doubt| doubt.gap.clone()));
        gaps
    }

    /// The objects that can connect pods, and of which nothing is judged under this CNI.
    pub fn unjudged_connections(&self, cni: &dyn Cni) -> impl Iterator<Item = Reference> {
        let is_read = |kind: &Kind| cni.profile().watches(*kind, true) || cni.profile().traffic_kinds.contains(kind);
        let of_cnis = [Kind::Subnet, Kind::Vpc, Kind::SecurityGroup].into_iter().filter(|kind| !is_read(kind));
        let kinds: Vec<_> = of_cnis.map(|kind| kind.to_string()).chain(["ClusterNetworkConnect".to_owned()]).collect();
        self.unjudged.keys().filter(move |object| kinds.iter().any(|kind| object.kind == *kind)).cloned()
    }

    /// The objects that we cannot judge and that name one of these label keys, each with the first such key.
    pub fn gaps_of_labels(&self, keys: &BTreeSet<&Name>) -> impl Iterator<Item = Gap> {
        self.unjudged.iter().filter(|_| !keys.is_empty()).filter_map(|(object, substance)| {
            let text = substance.to_string();
            let key = keys.iter().find(|key| text.contains(&format!("\"{key}\"")))?;
            Some(Gap::ChangedSelection { key: (*key).clone(), object: object.clone() })
        })
    }

    /// The cluster that has just these objects, and warnings.
    pub fn to_cluster(&self) -> (Cluster, Vec<Diagnostic>) {
        let mut cluster = Cluster::default();
        let warnings = self.apply_to(&mut cluster, &Self::default());
        (cluster, warnings)
    }

    /// The cluster that has just these objects, in place of those of `base`, whose cluster is `old`.
    /// A workload that both have keeps its stand-ins, so that they can be compared.
    pub fn to_cluster_after(&self, base: &Self, old: &Cluster) -> (Cluster, Vec<Diagnostic>) {
        let is_kept = |(id, pod): &(&Id, &Object)| {
            !base.defines(id)
                && pod.workload().is_some_and(|name| self.workloads.contains_key(&(id.namespace.clone(), name.clone())))
        };
        let mut cluster = Cluster::default();
        cluster.extend(old.of_kind(Kind::Pod).filter(is_kept).map(|(id, pod)| (id.clone(), pod.clone())));
        let warnings = self.apply_to(&mut cluster, base);
        (cluster, warnings)
    }

    /// Does to a cluster what `kubectl apply` and the workload controllers would, and returns warnings.
    /// `current` has the documents of the cluster's own objects.
    pub fn apply_to(&self, cluster: &mut Cluster, current: &Self) -> Vec<Diagnostic> {
        for (id, object) in &self.objects {
            let applied = object.as_ref().map(|object| match cluster.get(id) {
                Some(old) => self.with_merged_labels(id, in_place_of(old, object), old, current),
                None => object.clone(),
            });
            cluster.set(id.clone(), applied);
        }
        self.roll_out(cluster, current, |_| true)
    }

    /// Gives stand-ins to those of a live cluster's workloads that have no pod, such as a job between its runs.
    pub fn add_idle_workloads(&self, cluster: &mut Cluster) {
        // One CNI has no record of a pod on the host network.
        let on_hosts = self.objects.iter().filter(|(_, it)| matches!(it, Some(Object::HostNetworkPod(_))));
        on_hosts.for_each(|(id, pod)| drop(cluster.set(id.clone(), cluster.get(id).or(pod.as_ref()).cloned())));
        self.roll_out(cluster, &Self::default(), <[Id]>::is_empty);
    }

    fn with_merged_labels(&self, id: &Id, new: Object, old: &Object, current: &Self) -> Object {
        let Some(((provenance, written), labels)) = self.provenances.get(id).zip(new.labels()).zip(old.labels()) else {
            return new;
        };
        with_labels(&new, provenance.merge(written, labels, current.provenances.get(id)))
    }

    fn roll_out(&self, cluster: &mut Cluster, current: &Self, is_wanted: impl Fn(&[Id]) -> bool) -> Vec<Diagnostic> {
        let selections = cluster.policies().flat_map(|(_, policy)| policy.selections());
        let selected_keys = &selections.flat_map(|it| it.labels.requirements()).map(|it| it.key.clone()).collect();
        let (pods, mut warnings) = (pods_by_workload(cluster), Vec::new());
        for (id, workload) in &self.workloads {
            let pods = pods.get(id).map_or(&[][..], Vec::as_slice);
            if is_wanted(pods) {
                let rollout =
                    Rollout { listed: &self.objects, id, workload, previous: current.workloads.get(id), selected_keys };
                warnings.extend(rollout.run(cluster, pods));
            }
        }
        let namespaces: BTreeSet<_> = cluster.iter().map(|(id, _)| id.namespace.clone()).collect();
        for name in namespaces.iter().filter(|name| !name.is_empty()) {
            cluster.assume_namespace(name, &Labels::default());
        }
        warnings
    }
}

/// The object as the manifest has it, with what the old one has from the cluster.
fn in_place_of(old: &Object, new: &Object) -> Object {
    match (old, new) {
        (Object::Pod(old), Object::Pod(pod)) if pod.addresses.is_empty() => Object::Pod(Arc::new(Pod {
            labels: pod.labels.clone(),
            ports: pod.ports.clone(),
            placement: pod.placement.clone(),
            workload: pod.workload.clone().or_else(|| old.workload.clone()),
            ..Pod::clone(old)
        })),
        (Object::HostNetworkPod(_), Object::HostNetworkPod(pod)) if pod.addresses.is_empty() => {
            with_labels(old, pod.labels.clone())
        }
        // An edit does not cost a policy its place in the namespace's budget.
        (Object::Policy(old), Object::Policy(policy)) => {
            Object::Policy(Arc::new(Policy { created: old.created, ..Policy::clone(policy) }))
        }
        _ => new.clone(),
    }
}
