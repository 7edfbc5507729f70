//! Lets the flows that agents have recorded be judged like the lines of a log, even if their pods are gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::objects::{Created, Id, Kind, Labels, Pod};

use crate::Snapshot;
use crate::agent::{FlowRecord, SeenEnd};
use crate::files::FinishedPod;

/// Adds a pod for each workload of the records that the snapshot lacks, and its namespace if that is missing too.
pub fn add_recorded_pods<'a>(snapshot: &mut Snapshot, records: impl Iterator<Item = &'a FlowRecord>) {
    let workloads = snapshot.cluster.pods().map(|(id, pod)| (id, pod.workload.as_ref().unwrap_or(&id.name)));
    let known: BTreeSet<_> = workloads.map(|(id, workload)| (id.namespace.clone(), workload.clone())).collect();
    let mut added = std::collections::HashSet::new();
    for record in records {
        for seen in record.ends.iter().filter_map(SeenEnd::pod) {
            let workload = (seen.namespace.clone(), seen.workload_or_name().clone());
            // Each set of labels counts, since only a label that all of them have can stand for the workload.
            if known.contains(&workload) || !added.insert((workload, seen.labels.clone())) {
                continue;
            }
            let pod = Pod {
                labels: seen.labels.clone(),
                ports: seen.ports.clone(),
                workload: seen.workload.clone(),
                created: Created::NOT_YET,
                ..Pod::default()
            };
            let mut id = Id::new(Kind::Pod, seen.namespace.clone(), seen.name.clone());
            // A pod of another workload has taken its name.
            if snapshot.cluster.get(&id).is_some() {
                id.name = format!("{}.gone", id.name).into();
            }
            snapshot.cluster.assume_namespace(&seen.namespace, &Labels::default());
            snapshot.documents.finished_pods.push(FinishedPod { id, pod: Arc::new(pod), ended: record.last });
        }
    }
}
