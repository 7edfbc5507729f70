//! Bounds a verdict for someone who may not read the labels of namespaces.
//!
//! A NetworkPolicy's rules only allow. So if a verdict is the same when each peer that asks for such labels matches
//! nothing, and when its demand for them is dropped, then it is the same whatever the labels are.

use std::sync::Arc;

use crate::objects::{Cluster, NAMESPACE_LABEL, Object, Peer, Policy, Selection, Selector, Stage};

/// The cluster that allows least, and the one that allows most.
/// `None` if a cluster policy asks for the labels, since its rules may deny as well.
pub fn extremes(cluster: &Cluster) -> Option<[Cluster; 2]> {
    let mut extremes = [cluster.clone(), cluster.clone()];
    for (id, policy) in cluster.policies().filter(|(_, policy)| policy.selections().any(asks_for_labels)) {
        if policy.stage != Stage::Namespace {
            return None;
        }
        let versions = [with_namespaces(policy, |_| Selector::nothing()), with_namespaces(policy, by_name_alone)];
        for (extreme, version) in extremes.iter_mut().zip(versions) {
            extreme.set(id.clone(), Some(Object::Policy(Arc::new(version))));
        }
    }
    Some(extremes)
}

fn asks_for_labels(selection: &Selection) -> bool {
    by_name_alone(&selection.namespaces) != selection.namespaces
}

fn by_name_alone(selector: &Selector) -> Selector {
    Selector::new(selector.requirements().iter().filter(|requirement| requirement.key == NAMESPACE_LABEL).cloned())
}

/// The policy with another namespace selector in each peer that asks for labels.
fn with_namespaces(policy: &Policy, replace: fn(&Selector) -> Selector) -> Policy {
    let mut policy = policy.clone();
    for peer in policy.rules.iter_mut().flatten().flatten().flat_map(|rule| &mut rule.peers) {
        if let Peer::Selected(selection) = peer
            && asks_for_labels(selection)
        {
            selection.namespaces = replace(&selection.namespaces);
        }
    }
    policy
}
