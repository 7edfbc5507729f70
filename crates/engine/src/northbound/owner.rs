//! How a row's `external_ids` name the object that it is for.

use std::fmt;

use model::objects::{Id, Kind};

use super::rows::{Pairs, key};

/// Rows of the first release name no kind. It had one kind of policy in namespaces, and one outside them.
pub fn implied_kind(namespace: &str) -> &'static str {
    if namespace.is_empty() { "ClusterNetworkPolicy" } else { "NetworkPolicy" }
}

/// The pairs that attribute a row to an object.
pub fn owner_pairs(owner: &Id) -> Vec<(&str, &str)> {
    match owner.kind {
        Kind::Policy(kind) => {
            let kind = (kind.name != implied_kind(&owner.namespace)).then_some((key::KIND, kind.name));
            let namespace = (!owner.namespace.is_empty()).then_some((key::NAMESPACE, owner.namespace.as_str()));
            kind.into_iter().chain(namespace).chain([(key::POLICY, owner.name.as_str())]).collect()
        }
        Kind::Node => vec![(key::NODE, &owner.name)],
        _ => vec![(key::NAMESPACE, &owner.name)],
    }
}

/// An owner as a row names it. Its kind may be one that this controller does not enforce.
pub struct Owner<'a> {
    kind: &'a str,
    /// Empty for an object outside any namespace.
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Owner<'a> {
    pub fn of(external_ids: &'a Pairs) -> Option<Self> {
        let [kind, namespace, policy, node] =
            [key::KIND, key::NAMESPACE, key::POLICY, key::NODE].map(|key| external_ids.get(key));
        match (policy, namespace) {
            (Some(name), namespace) => {
                let namespace = namespace.unwrap_or_default();
                Some(Self { kind: kind.unwrap_or(implied_kind(namespace)), namespace, name })
            }
            (None, Some(name)) => Some(Self { kind: "Namespace", namespace: "", name }),
            (None, None) => node.map(|name| Self { kind: "Node", namespace: "", name }),
        }
    }

    pub fn is_of_kind(&self, kind: Kind) -> bool {
        match kind {
            Kind::Policy(kind) => self.kind == kind.name,
            Kind::Namespace => self.kind == "Namespace",
            Kind::Node => self.kind == "Node",
            _ => false,
        }
    }

    /// `None` unless it is of one of these kinds.
    pub fn id(&self, kinds: &[Kind]) -> Option<Id> {
        let kind = kinds.iter().find(|kind| self.is_of_kind(**kind))?;
        Some(Id::new(*kind, self.namespace, self.name))
    }
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.kind, self.namespace, self.name)
    }
}

/// Whether a row is for one object of this kind, or for a rule that several policies of this kind share.
pub(super) fn is_for_kind(external_ids: &Pairs, kind: Kind) -> bool {
    match (Owner::of(external_ids), kind) {
        (Some(owner), _) => owner.is_of_kind(kind),
        (None, Kind::Policy(kind)) => external_ids.get(key::KIND) == Some(kind.name),
        (None, _) => false,
    }
}
