//! Keeps a policy's rows in place while it selects no pod in this database.
//!
//! northd computes all its flows again when a group or an ACL comes or goes, and when a group gains its first port on a
//! switch or loses its last. It follows any other change of a group's ports, and of an address set, cheaply. So a
//! dormant policy keeps its ACLs, its group holds the node's own port, and its address sets are empty.
//! The ACLs then match nothing and make no flow. The policy's first pod takes the place of that port, and fills the sets.

use model::objects::{Peer, Policy};

use crate::compile::{AclSpec, Expr, Feed, Group, Purpose, Sink};

/// Dormant policies cost northd and the node some memory, and no two of them share an address set.
/// These limits keep both small, whatever a namespace has.
pub const MAX_POLICIES_FOR_DORMANCY: usize = 24;
const MAX_PEERS: usize = 4;

/// Whether the policy is small, and each ACL of its group needs the address of a pod of its own namespace in order to
/// match. A named port would need sets that depend on the pods.
/// `rest` is the policy without the parts that it shares.
pub fn can_be_dormant(rest: &Policy, group: &Group<Feed>) -> bool {
    let peers = || rest.all_rules().flat_map(|rule| &rule.peers);
    let is_in_namespace = |peer: &Peer| matches!(peer, Peer::Selected(it) if !it.looks_outside(&rest.source.namespace));
    // A policy for the whole namespace has a port whenever the namespace has one.
    !rest.subject.labels.requirements().is_empty()
        && peers().count() <= MAX_PEERS
        && peers().all(is_in_namespace)
        && rest.all_rules().all(|rule| rule.named_ports.is_empty() || rule.peers.is_empty())
        && group.acls.iter().all(|acl| acl.purpose == Purpose::Rule)
}

/// The group with address sets that no other group names, so that they can be emptied for it.
pub fn with_own_sets(group: Group<Feed>) -> Group<Feed> {
    let mut own_set = |side, feed| Expr::Among(side, Feed { sink: Sink::PeersOf(group.id.clone()), ..feed });
    let with_own_set = |acl: AclSpec<Feed>| acl.map(|when| when.link(&mut own_set));
    Group { acls: group.acls.into_iter().map(with_own_set).collect(), ..group }
}
