//! What a workload's controller does to its pods when the workload is applied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::objects::{Cluster, Id, Kind, Labels, Name, NamedPort, Object, Pod, SERVICE_ACCOUNT_LABEL};

use super::provenance::{overlay, with_labels};
use super::workloads::{ORDINAL_LABELS, Template, Workload, WorkloadId};
use crate::Diagnostic;

/// The pods of each workload, on the pod network or the host's.
pub fn pods_by_workload(cluster: &Cluster) -> BTreeMap<WorkloadId, Vec<Id>> {
    let mut pods = BTreeMap::<_, Vec<_>>::new();
    for (id, workload) in cluster.of_kind(Kind::Pod).filter_map(|(id, pod)| Some((id, pod.workload()?))) {
        pods.entry((id.namespace.clone(), workload.clone())).or_default().push(id.clone());
    }
    pods
}

pub struct Rollout<'a> {
    /// The objects that the files hold.
    pub listed: &'a BTreeMap<Id, Option<Object>>,
    pub id: &'a WorkloadId,
    pub workload: &'a Workload,
    /// The workload as it is now, where that is known.
    pub previous: Option<&'a Workload>,
    /// The label keys that policies select pods by.
    pub selected_keys: &'a BTreeSet<Name>,
}

impl Rollout<'_> {
    /// Its pods keep their places, and the labels that others gave them. A template with no pod gets
    /// stand-ins. Returns a warning if the outcome is a guess.
    pub fn run(&self, cluster: &mut Cluster, pods: &[Id]) -> Option<Diagnostic> {
        let path = format!("{}/{}", self.id.0, self.id.1);
        let (mut warning, mut in_use) = (None, BTreeSet::new());
        for id in pods {
            let Some(pod) = cluster.get(id).cloned() else { continue };
            let (labels, is_listed) = (pod.labels().cloned().unwrap_or_default(), self.listed.contains_key(id));
            let index = self.previous.into_iter().chain([self.workload]).find_map(|it| template_of(it, &labels));
            let index = index.unwrap_or(0);
            let Some(new) = self.workload.templates.get(index).filter(|_| is_listed || !self.drops(&id.name)) else {
                cluster.set(id.clone(), None);
                continue;
            };
            let is_current = has_all(&labels, &new.labels);
            match self.previous.and_then(|previous| previous.templates.get(index)) {
                Some(old) if is_same(old, new) && (is_current || !is_listed) => {}
                // The listed pod differed from its template in the base too, so it stays and gets a stand-in beside it.
                Some(old) if is_same(old, new) => continue,
                None if is_listed && is_current => {}
                None if is_listed => {
                    warning = Some(Diagnostic::PodsLackLabels { workload: path.clone() });
                    continue;
                }
                old => {
                    let renewed = renew(&pod, old, new);
                    if is_listed && renewed != pod {
                        warning = Some(Diagnostic::PodsReplaced { workload: path.clone() });
                    } else if old.is_none() {
                        warning = warning.or_else(|| self.warn_of_kept_labels(&path, &labels, new));
                    }
                    cluster.set(id.clone(), Some(renewed));
                }
            }
            in_use.insert(index);
        }
        let may_grow = self.is_scaled() && !pods.iter().any(|id| self.listed.contains_key(id));
        for (index, template) in self.workload.templates.iter().enumerate() {
            let is_missing = |name: &Name| may_grow && !pods.iter().any(|pod| pod.name == *name);
            for (name, pod) in
                template.stand_ins.iter().filter(|(name, _)| !in_use.contains(&index) || is_missing(name))
            {
                self.add_stand_in(cluster, name, pod);
            }
        }
        warning
    }

    /// Whether a StatefulSet is to have other pods than before, and a policy can tell them apart.
    fn is_scaled(&self) -> bool {
        let names = |workload: &Workload| workload.stand_ins().map(|(name, _)| name.clone()).collect::<Vec<_>>();
        self.workload.names_its_pods
            && ORDINAL_LABELS.iter().any(|key| self.selected_keys.contains(*key))
            && self.previous.is_none_or(|previous| names(previous) != names(self.workload))
    }

    fn drops(&self, pod: &Name) -> bool {
        self.workload.names_its_pods && self.workload.stand_ins().all(|(name, _)| name != pod) && self.is_scaled()
    }

    fn add_stand_in(&self, cluster: &mut Cluster, name: &Name, pod: &Object) {
        let (namespace, workload) = self.id;
        // No real pod has a slash in its name.
        let names = [name.clone(), workload.clone(), format!("{workload}/{name}").into()];
        let ids = names.map(|name| Id::new(Kind::Pod, namespace.clone(), name));
        if let Some(id) = ids.into_iter().find(|id| cluster.get(id).is_none()) {
            cluster.set(id, Some(pod.clone()));
        }
    }

    /// Without the old template, a label that was taken out of it looks like one that an operator set.
    fn warn_of_kept_labels(&self, path: &str, labels: &Labels, template: &Template) -> Option<Diagnostic> {
        let own = template.stand_ins.first()?.1.labels()?;
        let keys = labels.iter().map(|(key, _)| key);
        let keys: Vec<_> =
            keys.filter(|key| own.get(key).is_none() && self.selected_keys.contains(*key)).cloned().collect();
        (!keys.is_empty()).then(|| Diagnostic::LabelsKept { workload: path.to_owned(), keys })
    }
}

fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// The index of the template that a pod with these labels was made from: the one that accounts for most of them.
fn template_of(workload: &Workload, labels: &Labels) -> Option<usize> {
    let fitting = workload.templates.iter().enumerate().filter(|(_, template)| has_all(labels, &template.labels));
    fitting.rev().max_by_key(|(_, template)| template.labels.iter().count()).map(|(index, _)| index)
}

fn merged_labels(old: &Template, new: &Template) -> Labels {
    new.provenance.merge(&new.labels, &old.labels, Some(&old.provenance))
}

fn is_same(old: &Template, new: &Template) -> bool {
    merged_labels(old, new) == old.labels
        && old.ports == new.ports
        && old.is_on_host_network == new.is_on_host_network
        && old.placement == new.placement
}

/// The pod that takes this one's place.
fn renew(pod: &Object, old: Option<&Template>, new: &Template) -> Object {
    let written = old.map_or_else(|| new.labels.clone(), |old| merged_labels(old, new));
    let was_written = |key: &Name| key == SERVICE_ACCOUNT_LABEL || old.is_some_and(|old| old.labels.get(key).is_some());
    let labels = overlay(&written, &pod.labels().cloned().unwrap_or_default(), was_written);
    match (pod, new.is_on_host_network) {
        (Object::Pod(pod), false) => {
            // The other ports are those of injected containers.
            let is_written = |port: &&NamedPort| {
                old.into_iter().chain([new]).flat_map(|it| &*it.ports).any(|it| it.name == port.name)
            };
            let ports: BTreeSet<_> =
                pod.ports.iter().filter(|port| !is_written(port)).chain(&*new.ports).cloned().collect();
            let subnet_of = |template: &Template| template.placement.as_ref().and_then(|it| it.subnet.clone());
            let is_moved = old.is_some_and(|old| subnet_of(old) != subnet_of(new));
            let addresses = if is_moved { Box::default() } else { pod.addresses.clone() };
            let (ports, placement) = (ports.into_iter().collect(), new.placement.clone());
            Object::Pod(Arc::new(Pod { labels, ports, addresses, placement, ..Pod::clone(pod) }))
        }
        (Object::HostNetworkPod(_), true) => with_labels(pod, labels),
        _ => with_labels(new.stand_ins.first().map_or(pod, |(_, stand_in)| stand_in), labels),
    }
}
