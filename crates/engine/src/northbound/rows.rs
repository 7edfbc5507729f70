//! The rows we own, in the one form that both the compiler's output and the
//! database's contents take. ACLs and maps are interned, so the two share them.

use derive_more::Display;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use internment::ArcIntern;
use model::objects::Name;
use serde::Serialize;
use uuid::Uuid;

use crate::ovsdb::Datum;

/// The `external_ids` pair that makes a row ours.
pub const MARK: (&str, &str) = ("ovn-netpol/managed", "true");
/// The version of the row format.
pub const FORMAT: (&str, &str) = ("ovn-netpol/format", "3");
/// Each start of ovn-kubernetes 1.0 deletes the ACLs and address sets that lack this key, and fails on such a port group.
const OWNER_CONTROLLER: (&str, &str) = ("k8s.ovn.org/owner-controller", "ovn-netpol");

/// The other `external_ids` keys.
pub mod key {
    pub const PURPOSE: &str = "ovn-netpol/purpose";
    pub const NAMESPACE: &str = "ovn-netpol/namespace";
    pub const KIND: &str = "ovn-netpol/kind";
    pub const POLICY: &str = "ovn-netpol/policy";
    pub const DIRECTION: &str = "ovn-netpol/direction";
    pub const RULE: &str = "ovn-netpol/rule";
    pub const PIECE: &str = "ovn-netpol/piece";
    pub const COPY_OF: &str = "ovn-netpol/copy-of";
    pub const DOMAIN_NAME: &str = "ovn-netpol/domain-name";
    pub const TIER: &str = "ovn-netpol/tier";
    pub const NODE: &str = "ovn-netpol/node";
    pub const BUCKET: &str = "ovn-netpol/bucket";
    pub const NETWORK: &str = "ovn-netpol/network";
    pub const SELECTS: &str = "ovn-netpol/selects";
    pub const ONLY_FOR: &str = "ovn-netpol/only-for";
    pub const PORT: &str = "ovn-netpol/port";
    /// On a policy's or a namespace's group: the shared rules that act for it, with spaces between.
    pub const SHARES: &str = "ovn-netpol/shares";
    /// Beside it on a policy's group: for each of those, the policy's rules that it stands for, as in `ingress:0,ingress:2`.
    pub const SHARES_FOR: &str = "ovn-netpol/shares-for";
    pub const SHARED_RULE: &str = "ovn-netpol/shared-rule";
    pub const ALLOWS: &str = "ovn-netpol/allows";
    pub const WRITER: &str = "ovn-netpol/writer";
    pub const LEADER: &str = "ovn-netpol/leader";
}

/// The address set in which northd keeps the MAC of its health checks. It is in the southbound database only.
pub const HEALTH_CHECK_MAC: &str = "svc_monitor_mac";

/// The purposes of the rows that controllers keep for each other, and not for any policy.
pub const FENCE: &str = "fence";
pub const SIGNATURE: &str = "signature";

/// The purposes of a shared rule's port group and of a node's.
pub const SHARED: &str = "shared";
pub const NODE: &str = "node";

/// Every name we choose starts with this.
pub const PREFIX: &str = "np_";

/// The tables whose rows have names, in the order that they depend on each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    Meter,
    AddressSet,
    PortGroup,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Meter, Self::AddressSet, Self::PortGroup];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Meter => "Meter",
            Self::AddressSet => "Address_Set",
            Self::PortGroup => "Port_Group",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{} {name}", table.as_str())]
pub struct RowId {
    pub table: Table,
    pub name: Name,
}

/// An element of a port group or an address set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Member {
    Port(Uuid),
    Address(IpAddr),
}

/// An OVSDB map of strings, sorted by key. It is packed into one text, with a
/// NUL, which OVSDB cannot store, after each string.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pairs(ArcIntern<str>);

impl Pairs {
    /// The `external_ids` of a row of ours.
    pub fn marked<'a>(purpose: &'a str, more: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        [MARK, FORMAT, OWNER_CONTROLLER, (key::PURPOSE, purpose)].into_iter().chain(more).collect()
    }

    /// With one more pair.
    pub fn with(&self, key: &str, value: &str) -> Self {
        self.iter().chain([(key, value)]).collect()
    }

    /// Applies the difference that a monitor sends for a map.
    pub fn patch(&mut self, difference: Datum) {
        let mut map = self.to_vec();
        difference.patch(&mut map);
        *self = map.into_iter().collect();
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(k, _)| *k == key).map(|(_, value)| value)
    }

    /// Whether these are the `external_ids` of a port group that does a part of several namespaces' work.
    pub fn is_of_shared_group(&self) -> bool {
        matches!(self.get(key::PURPOSE), Some(SHARED | NODE))
    }

    /// Whether they are those of a shared group that acts for cluster policies.
    pub fn is_of_shared_cluster_rule(&self) -> bool {
        self.is_of_shared_group() && self.get(key::KIND).is_some()
    }

    pub fn to_vec(&self) -> Vec<(Name, Name)> {
        self.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut strings = self.0.split('\0');
        std::iter::from_fn(move || strings.next().zip(strings.next()))
    }
}

impl<T: AsRef<str> + Ord> FromIterator<(T, T)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort_unstable();
        let strings = pairs.iter().flat_map(|(key, value)| [key.as_ref(), value.as_ref()]);
        Self(strings.flat_map(|text| text.split('\0').chain(["\0"])).collect::<String>().into())
    }
}

impl Serialize for Pairs {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// An ACL's columns. They are plain text because someone else may have edited them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Acl {
    pub name: Option<Name>,
    pub direction: Name,
    pub tier: u8,
    pub priority: u16,
    pub r#match: Name,
    pub action: Name,
    pub log: bool,
    pub severity: Option<Name>,
    pub meter: Option<Name>,
    pub label: u32,
    pub options: Pairs,
    pub external_ids: Pairs,
}

impl Acl {
    /// The address sets and the meter that the ACL names.
    pub fn dependencies(&self) -> impl Iterator<Item = RowId> {
        let sets = self.r#match.split('$').skip(1).map(|rest| {
            let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
            RowId { table: Table::AddressSet, name: rest[..end.unwrap_or(rest.len())].into() }
        });
        sets.filter(|set| set.name != HEALTH_CHECK_MAC)
            .chain(self.meter.clone().map(|name| RowId { table: Table::Meter, name }))
    }
}

/// All of a row but its members. Members change often and one by one, and the shape seldom and whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub external_ids: Pairs,
    /// For a port group.
    pub acls: Box<[ArcIntern<Acl>]>,
    /// For an address set: the masked addresses that it holds beside its members.
    pub masked_addresses: Option<Arc<BTreeSet<Name>>>,
    /// For a meter: packets a second.
    pub rate: u32,
}

impl Shape {
    pub fn masked_addresses(&self) -> impl Iterator<Item = &Name> {
        self.masked_addresses.iter().flat_map(|entries| entries.iter())
    }

    /// Whether its ACLs allow, and need no others beside them. A `pass` and the allow in the next tier need each other.
    pub fn only_allows(&self) -> bool {
        self.acls.iter().all(|acl| acl.action == "allow-related" && acl.tier < 3)
    }

    pub fn dependencies(&self) -> impl Iterator<Item = RowId> {
        self.acls.iter().flat_map(|acl| acl.dependencies())
    }
}
