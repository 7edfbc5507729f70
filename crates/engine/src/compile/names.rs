//! Row names: a readable part, then the hash of a structural key.

use std::collections::BTreeSet;

use model::objects::{DomainName, EndpointKind, Family, L4Port, Mode, Name, Network, PolicyRef, Scope};

use super::key::RowKey;
use super::name_text::{gist_of_selection, hashed_name};
use super::{Feed, GroupKey, Isolation, Nodes, SharedRule, Sink};
use crate::northbound::rows::{PREFIX, Pairs, RowId, Table, key};
use crate::northbound::{DatabaseFacts, owner_pairs};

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

    pub fn policy_group(&self, policy: &PolicyRef, space: &Network) -> RowId {
        let scope = match policy.kind.scope {
            Scope::Namespace => &policy.namespace,
            Scope::Cluster { tag } => tag,
        };
        let id = policy.id();
        let kind = owner_pairs(&id).into_iter().filter(|(key, _)| *key == key::KIND).map(|(_, kind)| kind);
        let key = kind.fold(RowKey::new("policy").text(&policy.namespace).text(&policy.name), RowKey::text);
        self.group_in(space, &[scope, &policy.name], key)
    }

    pub fn isolation_group(&self, namespace: &str, isolation: Isolation, space: &Network) -> RowId {
        let (kind, direction) =
            (if isolation.is_lax { "lax isolation" } else { "isolation" }, isolation.direction.as_str());
        self.group_in(
            space,
            &[&[namespace, direction], isolation.words()].concat(),
            RowKey::new(kind).text(namespace).text(direction),
        )
    }

    pub fn node_group(&self, node: &str, space: &Network) -> RowId {
        self.group_in(space, &["node", node], RowKey::new("node").text(node))
    }

    pub fn probes_group(&self, node: &str) -> RowId {
        self.name(Table::PortGroup, &["node", node, "probes"], RowKey::new("probes").text(node))
    }

    pub fn staging_group(&self, namespace: &str, isolation: Isolation, space: &Network) -> RowId {
        let (kind, direction) = (if isolation.is_lax { "lax_staged" } else { "staged" }, isolation.direction.as_str());
        self.group_in(space, &[namespace, direction, kind], RowKey::new(kind).text(namespace).text(direction))
    }

    pub fn staging_node_group(&self, node: &str, space: &Network) -> RowId {
        self.group_in(space, &["node", node, "staged"], RowKey::new("staged node").text(node))
    }

    pub fn shared_group(&self, rule: &SharedRule, nodes: &Nodes) -> RowId {
        let (name, words) = (rule.name(), nodes.to_string());
        let suffix = || hashed_name(&[&words], RowKey::new(name).text(&words)).split_off(PREFIX.len());
        let name = if *nodes == Nodes::All { name.clone() } else { format!("{name}_{}", suffix()).into() };
        self.unclaimed(Table::PortGroup, name)
    }

    pub fn admission_group(&self) -> RowId {
        self.name(Table::PortGroup, &["admitted"], RowKey::new("admission"))
    }

    /// `None` stands for the rate of `--acl-log-rate`.
    pub fn meter(&self, rate: Option<u16>) -> RowId {
        match rate.map(|rate| rate.to_string()) {
            Some(rate) => self.name(Table::Meter, &["acl_logging", &rate], RowKey::new("meter").text(&rate)),
            None => self.name(Table::Meter, &["acl_logging"], RowKey::new("meter")),
        }
    }

    /// The row in which the leader writes its token.
    pub fn fence(&self) -> RowId {
        self.name(Table::AddressSet, &["leader"], RowKey::new("fence"))
    }

    pub fn group(&self, key: &GroupKey) -> RowId {
        match key {
            GroupKey::Admission => self.admission_group(),
            GroupKey::Policy(policy, space) => self.policy_group(policy, space),
            GroupKey::Isolation(namespace, isolation, space) => self.isolation_group(namespace, *isolation, space),
            GroupKey::Staging(namespace, isolation, space) => self.staging_group(namespace, *isolation, space),
            GroupKey::Node(node, space, Mode::Enforced) => self.node_group(node, space),
            GroupKey::Node(node, space, Mode::Staged) => self.staging_node_group(node, space),
            GroupKey::Probes(node) => self.probes_group(node),
            GroupKey::Shared(rule, nodes) => self.shared_group(rule, nodes),
        }
    }

    /// The name and `external_ids` of one of a feed's address sets.
    pub fn address_set(&self, Feed { selection, sink }: &Feed, variant: SetVariant) -> (RowId, Pairs) {
        let port = sink.named_port();
        let only_for = if let Sink::PeersOf(group) = sink { Some(group.name.as_str()) } else { None };
        let row_key = RowKey::new("set").selection(selection).named_ports(port).l4_port(variant.l4_port);
        let row_key = only_for.into_iter().fold(row_key, RowKey::text);
        let more = if selection.kind == EndpointKind::HostNetworkPod { ", on the host network too" } else { "" };
        let selects = format!("{selection}{more}");
        let port = port.map(|port| match variant.l4_port {
            Some(l4_port) => format!("{port}={l4_port}"),
            None => format!("{port}=over-budget"),
        });
        let family = format!("v{}", variant.family.number());
        let [scope, labels] = gist_of_selection(selection);
        let words: Vec<_> = [&scope, &labels].into_iter().chain(&port).chain([&family]).map(String::as_str).collect();
        let id = self.name(Table::AddressSet, &words, row_key.number(variant.family.number().into()));
        let domain = DomainName::selected_by(selection);
        let ids = [(key::SELECTS, &selects[..selects.floor_char_boundary(SELECTOR_LIMIT)])]
            .into_iter()
            .chain(domain.as_ref().map(|name| (key::DOMAIN_NAME, name.as_str())))
            .chain(port.as_deref().map(|port| (key::PORT, port)))
            .chain(only_for.map(|group| (key::ONLY_FOR, group)));
        (id, Pairs::marked("peers", ids))
    }

    fn group_in(&self, space: &Network, words: &[&str], key: RowKey) -> RowId {
        match space.name() {
            Some(network) => self.name(Table::PortGroup, &[words, &[network]].concat(), key.text("").text(network)),
            None => self.name(Table::PortGroup, words, key),
        }
    }

    fn name(&self, table: Table, words: &[&str], key: RowKey) -> RowId {
        self.unclaimed(table, hashed_name(words, key).into())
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

#[cfg(test)]
mod tests {
    use model::objects::{Selection, Selector};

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
        let variant = SetVariant { l4_port: None, family: Family::V4 };
        let pods = Selection::pods(Selector::namespace(&"shop".into()), Selector::default());
        let (set, _) = Names::new(&DatabaseFacts::default())
            .address_set(&Feed { selection: pods, sink: Sink::Addresses(None) }, variant);
        assert_eq!(set.name, "np_shop_all_v4_29u1prpr14acar9p");
        let isolation = Isolation { direction: model::objects::Direction::Ingress, is_lax: false };
        assert_eq!(
            SharedRule::default_deny(isolation, &Network::DEFAULT, false).name(),
            "np_shared_ingress_deny_f2b89rca0iasn4ll"
        );
    }
}
