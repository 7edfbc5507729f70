//! Row names: a readable part, then a hash of the full identity.

use std::collections::BTreeSet;

use model::objects::{
    DomainName, EndpointKind, Family, L4Port, Name, Network, Operator, PolicyRef, PortRef, Scope, Selection, Selector,
};
use sha2::{Digest, Sha256};

use super::{Isolation, SharedRule};
use crate::northbound::rows::{PREFIX, Pairs, RowId, Table, key};
use crate::northbound::{DatabaseFacts, owner_pairs};

const WORD_LIMIT: usize = 24;
/// How much of its selector a set repeats in its `external_ids`, in bytes.
const SELECTOR_LIMIT: usize = 1000;

/// Which of a feed's address sets an address belongs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetVariant {
    /// What the feed's named port means on the pods in this set.
    pub l4_port: Option<L4Port>,
    pub family: Family,
}

pub struct Names {
    /// Rows of other owners whose names look like ours.
    taken: BTreeSet<RowId>,
}

impl Names {
    pub fn new(database: &DatabaseFacts) -> Self {
        Self { taken: database.taken.clone() }
    }

    /// Only a cluster policy has a group for each address space. That of any other is named for the default.
    pub fn policy_group(&self, policy: &PolicyRef, space: &Network) -> RowId {
        let scope = match policy.kind.scope {
            Scope::Namespace => &policy.namespace,
            Scope::Cluster { tag } => tag,
        };
        let id = policy.id();
        let kind = owner_pairs(&id).into_iter().filter(|(key, _)| *key == key::KIND).map(|(_, kind)| kind);
        let identity: Vec<_> = ["policy", &policy.namespace, &policy.name].into_iter().chain(kind).collect();
        self.group_in(space, &[scope, &policy.name], &identity)
    }

    pub fn isolation_group(&self, namespace: &str, isolation: Isolation) -> RowId {
        let (kind, direction) =
            (if isolation.is_lax { "lax isolation" } else { "isolation" }, isolation.direction.as_str());
        self.name(
            Table::PortGroup,
            &[&[namespace, direction], isolation.words()].concat(),
            &[kind, namespace, direction],
        )
    }

    pub fn node_group(&self, node: &str, space: &Network) -> RowId {
        self.group_in(space, &["node", node], &["node", node])
    }

    pub fn probes_group(&self, node: &str) -> RowId {
        self.name(Table::PortGroup, &["node", node, "probes"], &["probes", node])
    }

    pub fn staging_group(&self, namespace: &str, isolation: Isolation) -> RowId {
        let (kind, direction) = (if isolation.is_lax { "lax_staged" } else { "staged" }, isolation.direction.as_str());
        self.name(Table::PortGroup, &[namespace, direction, kind], &[kind, namespace, direction])
    }

    pub fn staging_node_group(&self, node: &str, space: &Network) -> RowId {
        self.group_in(space, &["node", node, "staged"], &["staged node", node])
    }

    /// The group of a shared rule. `node` is empty if one group serves all nodes.
    pub fn shared_group(&self, rule: &SharedRule, node: &str) -> RowId {
        let name = rule.name();
        let suffix = || hashed_name(&[node], &[name, node]).split_off(PREFIX.len());
        self.unclaimed(
            Table::PortGroup,
            if node.is_empty() { name.clone() } else { format!("{name}_{}", suffix()).into() },
        )
    }

    pub fn admission_group(&self) -> RowId {
        self.name(Table::PortGroup, &["admitted"], &["admission"])
    }

    /// `None` stands for the rate of `--acl-log-rate`.
    pub fn meter(&self, rate: Option<u16>) -> RowId {
        match rate.map(|rate| rate.to_string()) {
            Some(rate) => self.name(Table::Meter, &["acl_logging", &rate], &["meter", &rate]),
            None => self.name(Table::Meter, &["acl_logging"], &["meter"]),
        }
    }

    /// The row in which the leader writes its token.
    pub fn fence(&self) -> RowId {
        self.name(Table::AddressSet, &["leader"], &["fence"])
    }

    /// The name and `external_ids` of one of a selection's address sets.
    pub fn address_set(&self, selection: &Selection, port: Option<&PortRef>, variant: SetVariant) -> (RowId, Pairs) {
        let more = if selection.kind == EndpointKind::HostNetworkPod { ", on the host network too" } else { "" };
        let selects = format!("{selection}{more}");
        let port = port.map(|port| match variant.l4_port {
            Some(l4_port) => format!("{port}={l4_port}"),
            None => format!("{port}=over-budget"),
        });
        let family = format!("v{}", variant.family.number());
        let [scope, labels] = gist_of_selection(selection);
        let words: Vec<_> = [&scope, &labels].into_iter().chain(&port).chain([&family]).map(String::as_str).collect();
        // Selector text is unambiguous: keys and values are validated, and hold no punctuation of its syntax.
        let id = self.name(Table::AddressSet, &words, &["set", &selects, port.as_deref().unwrap_or(""), &family]);
        let domain = DomainName::selected_by(selection);
        let ids = [(key::SELECTS, &selects[..selects.floor_char_boundary(SELECTOR_LIMIT)])]
            .into_iter()
            .chain(domain.as_ref().map(|name| (key::DOMAIN_NAME, name.as_str())))
            .chain(port.as_deref().map(|port| (key::PORT, port)));
        (id, Pairs::marked("peers", ids))
    }

    fn group_in(&self, space: &Network, words: &[&str], identity: &[&str]) -> RowId {
        match space.name() {
            Some(network) => {
                self.name(Table::PortGroup, &[words, &[network]].concat(), &[identity, &["", network]].concat())
            }
            None => self.name(Table::PortGroup, words, identity),
        }
    }

    fn name(&self, table: Table, words: &[&str], identity: &[&str]) -> RowId {
        self.unclaimed(table, hashed_name(words, identity).into())
    }

    /// The name, with a number after it if another owner has taken it.
    fn unclaimed(&self, table: Table, name: Name) -> RowId {
        let mut id = RowId { table, name: name.clone() };
        let mut attempt = 1;
        while self.taken.contains(&id) {
            attempt += 1;
            id.name = format!("{name}_{attempt}").into();
        }
        id
    }
}

pub fn hashed_name(words: &[&str], identity: &[&str]) -> String {
    let mut text = PREFIX.to_owned();
    for word in words {
        text.extend(word.chars().take(WORD_LIMIT).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }));
        text.push('_');
    }
    text.extend(hash(identity));
    text
}

/// A few words for where a selection looks, and a few for its labels.
pub fn gist_of_selection(selection: &Selection) -> [String; 2] {
    let scope = match selection.kind {
        EndpointKind::Pod | EndpointKind::HostNetworkPod | EndpointKind::Host => gist(&selection.namespaces),
        EndpointKind::Node => "nodes".to_owned(),
        EndpointKind::DomainName => "dns".to_owned(),
        EndpointKind::Gateway | EndpointKind::NonPodPorts | EndpointKind::Vip => "gateways".to_owned(),
    };
    [scope, gist(&selection.labels)]
}

/// A few words that remind a reader of a selector.
fn gist(selector: &Selector) -> String {
    let words: Vec<_> = (selector.requirements().iter())
        .map(|requirement| match &requirement.operator {
            Operator::In(values) => values.join("_"),
            Operator::NotIn(values) => format!("not_{}", values.join("_")),
            Operator::Exists => requirement.key.to_string(),
            Operator::Absent => format!("no_{}", requirement.key),
        })
        .collect();
    if words.is_empty() { "all".to_owned() } else { words.join("_") }
}

/// 80 bits of SHA-256 in base 32: a tenant cannot craft a name that lands on another's row.
pub(super) fn hash(identity: &[&str]) -> impl Iterator<Item = char> {
    let digest = Sha256::digest(identity.join("\0"));
    let bits = digest.iter().take(10).fold(0u128, |bits, byte| bits << 8 | u128::from(*byte));
    (0..16).rev().filter_map(move |i| char::from_digit((bits >> (5 * i)) as u32 & 31, 32))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(namespace: &str, name: &str) -> Name {
        let kind = &model::objects::PolicyKind { name: "NetworkPolicy", scope: Scope::Namespace, rank: 0 };
        Names::new(&DatabaseFacts::default())
            .policy_group(&PolicyRef { kind, namespace: namespace.into(), name: name.into() }, &Network::DEFAULT)
            .name
    }

    #[test]
    fn punctuation_and_truncation_do_not_collide() {
        let long = "x".repeat(252);
        assert_ne!(group("shop", "a.b"), group("shop", "a-b"));
        assert_ne!(group("a-b", "c"), group("a", "b-c"));
        assert_ne!(group("shop", &format!("{long}1")), group("shop", &format!("{long}2")));
    }

    /// Later versions must find the rows of earlier ones under the same names.
    #[test]
    fn names_are_stable() {
        assert_eq!(group("shop", "web"), "np_shop_web_3jjhvvtimkrvbavr");
    }
}
