//! Bounds a verdict for someone who may not read the labels of some namespaces.
//!
//! A NetworkPolicy's rules only allow. So if a verdict is the same when those namespaces fail every demand
//! for a label, and when they meet every one, then it is the same whatever their labels are.

use std::sync::Arc;

use model::objects::{
    Cluster, Kind, NAMESPACE_LABEL, Name, Object, Operator, Peer, Policy, Requirement, Selection, Selector,
};

/// The cluster as it would allow least and most, for any labels of the `unknown` namespaces.
/// `None` if a cluster policy that may apply asks for labels, since its rules can deny as well.
pub fn strictest_and_laxest(cluster: &Cluster, unknown: &[Name]) -> Option<[Cluster; 2]> {
    let by_name = |operator| Requirement { key: NAMESPACE_LABEL.into(), operator };
    let among_known = |selector: &Selector| narrow(selector, by_name(Operator::NotIn(unknown.into())));
    let among_unknown = |selector: &Selector| narrow(&by_name_alone(selector), by_name(Operator::In(unknown.into())));
    let (mut strictest, mut laxest) = (cluster.clone(), cluster.clone());
    for (id, policy) in cluster.policies().filter(|(_, policy)| policy.selections().any(asks_for_labels)) {
        if policy.is_allow_list() {
            strictest.set(id.clone(), Some(with_peers(policy, |it| vec![among_known(it)])));
            laxest.set(id.clone(), Some(with_peers(policy, |it| vec![among_known(it), among_unknown(it)])));
        } else if may_apply(policy, cluster) {
            return None;
        }
    }
    Some([strictest, laxest])
}

fn may_apply(policy: &Policy, cluster: &Cluster) -> bool {
    let selector = by_name_alone(&policy.subject.namespaces);
    cluster.of_kind(Kind::Namespace).filter_map(|(_, it)| it.as_namespace()).any(|it| selector.matches(&it.labels))
}

/// Whether it asks for more of a namespace than its name.
pub fn asks_for_labels(selection: &Selection) -> bool {
    by_name_alone(&selection.namespaces) != selection.namespaces
}

fn by_name_alone(selector: &Selector) -> Selector {
    Selector::new(selector.requirements().iter().filter(|requirement| requirement.key == NAMESPACE_LABEL).cloned())
}

fn narrow(selector: &Selector, requirement: Requirement) -> Selector {
    Selector::new(selector.requirements().iter().cloned().chain([requirement]))
}

/// In place of each peer that asks for labels, the policy gets one for each namespace selector that `replace` gives.
fn with_peers(policy: &Policy, replace: impl Fn(&Selector) -> Vec<Selector>) -> Object {
    let replacements = |peer: &Peer| match peer {
        Peer::Selected(selection) if asks_for_labels(selection) => {
            let selectors = replace(&selection.namespaces).into_iter();
            selectors.map(|namespaces| Peer::Selected(Selection { namespaces, ..selection.clone() })).collect()
        }
        _ => vec![peer.clone()],
    };
    let mut policy = policy.clone();
    for rule in policy.rules.iter_mut().flatten().flatten() {
        rule.peers = rule.peers.iter().flat_map(replacements).collect();
    }
    Object::Policy(Arc::new(policy))
}
