//! The objects that files hold, and what applying them does to a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::objects::{Cluster, HostNetworkPod, Id, Kind, NAMESPACE_LABEL, Name, Namespace, Object, Pod, Policy};

/// A workload: its namespace, and `kind/name`.
type Workload = (Name, Name);

#[derive(Default)]
pub struct Manifests {
    /// `None` for a pod that plays no part in policy.
    pub(super) objects: BTreeMap<Id, Option<Object>>,
    /// The pods that each workload would make.
    pub(super) templates: BTreeMap<Workload, Vec<(Name, Arc<Pod>)>>,
    /// The kinds of which the files have objects that were not read.
    pub left_out: BTreeSet<Kind>,
    pub warnings: Vec<String>,
}

impl Manifests {
    pub fn defines(&self, id: &Id) -> bool {
        self.objects.contains_key(id)
    }

    /// Does to a cluster what `kubectl apply` and the workload controllers would.
    pub fn apply_to(&self, cluster: &mut Cluster) {
        for (id, object) in &self.objects {
            let object = match object {
                Some(Object::Pod(pod)) => Some(placed(pod, cluster.pod(id))),
                // A manifest has no status, so the pod keeps its node's addresses.
                Some(Object::HostNetworkPod(pod)) if pod.addresses.is_empty() => {
                    let addresses = cluster.host_network_pod(id).map(|old| old.addresses.clone()).unwrap_or_default();
                    Some(Object::HostNetworkPod(Arc::new(HostNetworkPod { addresses, ..(**pod).clone() })))
                }
                // An edit does not cost a policy its place in the namespace's budget.
                Some(Object::Policy(policy)) => {
                    let created = cluster.policy(id).map_or(policy.created, |old| old.created);
                    Some(Object::Policy(Arc::new(Policy { created, ..Policy::clone(policy) })))
                }
                other => other.clone(),
            };
            cluster.set(id.clone(), object);
        }
        self.roll_out(cluster, |_, _| true);
        let namespaces: BTreeSet<_> =
            cluster.iter().map(|(id, _)| &id.namespace).filter(|name| !name.is_empty()).collect();
        let missing: Vec<_> =
            namespaces.into_iter().filter(|name| cluster.namespace(name).is_none()).cloned().collect();
        for name in missing {
            let labels = BTreeMap::from([(NAMESPACE_LABEL.into(), name.clone())]).into();
            let namespace = Namespace { labels, ..Namespace::default() };
            cluster.set(Id::global(Kind::Namespace, name), Some(Object::Namespace(Arc::new(namespace))));
        }
    }

    /// Takes the jobs that have no pod in a live cluster to be between runs, and not new.
    pub fn assume_idle_jobs(&self, cluster: &mut Cluster) {
        self.roll_out(cluster, |workload, pods| {
            pods.is_empty() && ["job/", "cronjob/"].iter().any(|kind| workload.starts_with(kind))
        });
    }

    /// A workload's pods take on its template and keep their places. One with no pods gets stand-ins.
    fn roll_out(&self, cluster: &mut Cluster, wanted: impl Fn(&Name, &[Id]) -> bool) {
        let mut existing = BTreeMap::<Workload, Vec<Id>>::new();
        for (id, workload) in cluster.pods().filter_map(|(id, pod)| Some((id, pod.workload.clone()?))) {
            existing.entry((id.namespace.clone(), workload)).or_default().push(id.clone());
        }
        for (workload, pods) in &self.templates {
            let running = existing.remove(workload).unwrap_or_default();
            // Pods that the same files list are the truth, as in the output of `kubectl get all`,
            // unless the template has since been given a label that they lack.
            let is_current = |pod: &Arc<Pod>| {
                pods.iter().any(|(_, new)| new.labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value)))
            };
            if running.iter().any(|id| self.defines(id) && cluster.pod(id).is_some_and(is_current))
                || !wanted(&workload.1, &running)
            {
                continue;
            }
            let old: BTreeMap<_, _> =
                running.into_iter().filter_map(|id| Some((id.name.clone(), cluster.pod(&id)?.clone()))).collect();
            let id = |name: Name| Id::new(Kind::Pod, workload.0.clone(), name);
            for name in old.keys() {
                cluster.set(id(name.clone()), None);
            }
            let replicas = pods.first().filter(|_| !old.is_empty() && !workload.1.starts_with("statefulset/"));
            let new = replicas
                .map_or_else(|| pods.clone(), |(_, pod)| old.keys().map(|name| (name.clone(), pod.clone())).collect());
            for (name, pod) in new {
                let object = placed(&pod, old.get(&name));
                let name = if cluster.get(&id(name.clone())).is_some() { workload.1.clone() } else { name };
                cluster.set(id(name), Some(object));
            }
        }
    }
}

/// The pod as the manifest has it, where the old one ran.
fn placed(pod: &Arc<Pod>, old: Option<&Arc<Pod>>) -> Object {
    Object::Pod(match old.filter(|_| pod.addresses.is_empty()) {
        Some(old) => Arc::new(Pod {
            uid: old.uid.clone(),
            node: old.node.clone(),
            addresses: old.addresses.clone(),
            annotated: old.annotated,
            attachments: old.attachments.clone(),
            has_only_attachments: old.has_only_attachments,
            created: old.created,
            terminating: old.terminating,
            ..Pod::clone(pod)
        }),
        None => pod.clone(),
    })
}
