//! A logged flow, with its two ends as they were when it happened.

use std::sync::Arc;

use jiff::Timestamp;
use model::objects::{Cluster, Direction, Labels, Name, NamedPort};
use serde::{Deserialize, Serialize};

use crate::logs::{Line, shared_labels};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FlowRecord {
    /// The latest of its lines.
    pub line: Line,
    /// The source and the destination.
    pub ends: [SeenEnd; 2],
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SeenEnd {
    Pod(Arc<SeenPod>),
    Node(Name),
    /// An address inside the cluster that no pod was known to have.
    Vacant,
    /// An address that several pods had, or that only a pod of another network had.
    Ambiguous,
    Outside,
}

/// All that a suggestion needs to know of a pod that may be gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenPod {
    pub namespace: Name,
    /// A later namespace of the same name may be another tenant's.
    pub namespace_uid: Name,
    pub name: Name,
    pub workload: Option<Name>,
    pub labels: Labels,
    pub ports: Arc<[NamedPort]>,
    /// Whether its status had the address. Otherwise only an annotation did, which the pod's author can write.
    pub is_confirmed: bool,
}

impl SeenEnd {
    pub fn pod(&self) -> Option<&SeenPod> {
        if let Self::Pod(pod) = self { Some(pod) } else { None }
    }
}

impl SeenPod {
    /// `kind/name`, or the name of a pod that nothing owns.
    pub fn workload_or_name(&self) -> &Name {
        self.workload.as_ref().unwrap_or(&self.name)
    }

    /// Its labels, but for those that its controller changes with each pod or revision.
    pub fn shared_labels(&self) -> Labels {
        shared_labels(&self.labels, self.workload_or_name())
    }
}

impl FlowRecord {
    /// The namespace of the pod that the ACL governs. It is empty if that pod is not known.
    pub fn owner(&self) -> Name {
        let subject = &self.ends[usize::from(self.line.direction != Some(Direction::Egress))];
        subject.pod().map(|pod| pod.namespace.clone()).unwrap_or_default()
    }

    /// Whether the ACL is for a pod of this namespace, even if that pod is not known.
    pub fn is_governed_in(&self, namespace: &Name) -> bool {
        let owner = self.owner();
        if owner.is_empty() { self.line.is_of_namespace(namespace) } else { owner == *namespace }
    }

    /// Whether it has an end in one of these namespaces.
    pub fn is_visible_to(&self, namespaces: &[Name], cluster: &Cluster) -> bool {
        self.ends.iter().filter_map(SeenEnd::pod).any(|pod| {
            namespaces.contains(&pod.namespace)
                && (pod.is_confirmed || self.line.is_of_namespace(&pod.namespace))
                && cluster.namespace(&pod.namespace).is_some_and(|now| now.uid.to_string() == pod.namespace_uid)
        })
    }
}
