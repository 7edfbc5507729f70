//! Our rows without their UUIDs, so that the database can be compared with a fresh compile.

use std::collections::{BTreeMap, BTreeSet};

use model::objects::Name;
use uuid::Uuid;

use super::database::{Cell, MemoryDatabase, MemoryRow, cell, is_ours, store, text, uuids};
use crate::index::Index;
use crate::northbound::rows::{Acl, HEALTH_CHECK_MAC, Member, Pairs, Table, key};
use crate::ovsdb::{Atom, Datum};

#[derive(Debug, Default, PartialEq)]
pub struct Entry {
    external_ids: Cell,
    pub members: BTreeSet<Atom>,
    pub acls: BTreeSet<MemoryRow>,
}

#[derive(Debug, PartialEq)]
pub struct Picture(pub BTreeMap<Name, Entry>);

/// An ACL's `external_ids`, its group's ports, and the addresses of each set that it names.
type Effect<'a> = (Option<&'a Cell>, &'a BTreeSet<Atom>, BTreeMap<&'a str, &'a BTreeSet<Atom>>);

fn map(pairs: &Pairs) -> Datum {
    Datum::Map(pairs.to_vec())
}

fn acl_row(acl: &Acl) -> MemoryRow {
    let mut row = MemoryRow::new();
    for (column, datum) in [
        ("name", Datum::set(&acl.name)),
        ("direction", Datum::one(&acl.direction)),
        ("tier", Datum::one(u32::from(acl.tier))),
        ("priority", Datum::one(u32::from(acl.priority))),
        ("match", Datum::one(&acl.r#match)),
        ("action", Datum::one(&acl.action)),
        ("log", Datum::one(acl.log)),
        ("severity", Datum::set(&acl.severity)),
        ("meter", Datum::set(&acl.meter)),
        ("label", Datum::one(acl.label)),
        ("options", map(&acl.options)),
        ("external_ids", map(&acl.external_ids)),
    ] {
        store(&mut row, column, cell(&datum));
    }
    row
}

fn sets_named(acl: &MemoryRow) -> impl Iterator<Item = &str> {
    text(acl, "match")
        .split([' ', '(', ')', '{', '}', ','])
        .filter_map(|word| word.strip_prefix('$'))
        .filter(|set| *set != HEALTH_CHECK_MAC)
}

impl Picture {
    pub fn stored(database: &MemoryDatabase) -> Self {
        let rows =
            Table::ALL.into_iter().flat_map(|table| database.table(table.as_str())).filter(|(_, row)| is_ours(row));
        let entries = rows.map(|(_, row)| {
            let members = ["ports", "addresses"]
                .into_iter()
                .filter_map(|column| row.get(column))
                .flat_map(Cell::keys)
                .cloned()
                .collect();
            let acls = uuids(row, "acls").map(|uuid| MemoryRow::clone(&database.rows[&("ACL", uuid)])).collect();
            (text(row, "name").into(), Entry { external_ids: row["external_ids"].clone(), members, acls })
        });
        Self(entries.collect())
    }

    /// The desired rows, less the ports that no longer exist.
    pub fn of(index: &Index, port_exists: impl Fn(Uuid) -> bool) -> Self {
        let entries = index.desired().shapes().map(|(id, shape)| {
            let members = index.desired().members(id).filter_map(|member| match member {
                Member::Port(uuid) => port_exists(uuid).then_some(Atom::Uuid(uuid)),
                Member::Address(address) => Some(address.to_string().as_str().into()),
            });
            let members = members.chain(shape.masked_addresses().map(Atom::from));
            let acls = shape.acls.iter().map(|acl| acl_row(acl)).collect();
            (id.name.clone(), Entry { external_ids: cell(&map(&shape.external_ids)), members: members.collect(), acls })
        });
        Self(entries.collect())
    }

    pub fn dangling(&self) -> Vec<&str> {
        let named =
            self.0.values().flat_map(|entry| &entry.acls).flat_map(|acl| sets_named(acl).chain([text(acl, "meter")]));
        named.filter(|name| !name.is_empty() && !self.0.contains_key(*name)).collect()
    }

    pub fn has_acl_with_priority(&self, priority: u16) -> bool {
        let wanted = cell(&Datum::one(u32::from(priority)));
        self.0.values().flat_map(|group| &group.acls).any(|acl| acl.get("priority") == Some(&wanted))
    }

    /// Essential traffic does not count, since nearly every namespace has it.
    pub fn has_a_rule_that_namespaces_share(&self) -> bool {
        let mut namespaces = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in self.0.values() {
            let value = |key: &str| entry.external_ids.get(&key.into()).and_then(Option::as_deref);
            for rule in value(key::SHARES).into_iter().flat_map(str::split_whitespace) {
                namespaces.entry(rule).or_default().insert(value(key::NAMESPACE));
            }
        }
        namespaces.iter().any(|(rule, namespaces)| !rule.contains("essential") && namespaces.len() > 1)
    }

    /// Who each ACL applies to and names, without the rows that are empty or unused.
    pub fn effect(&self) -> BTreeSet<Effect<'_>> {
        let acls = self
            .0
            .values()
            .filter(|group| !group.members.is_empty())
            .flat_map(|group| group.acls.iter().map(move |acl| (group, acl)));
        let effects = acls.filter_map(|(group, acl)| {
            let sets: BTreeMap<_, _> = sets_named(acl)
                .map(|set| (set, &self.0[set].members))
                .filter(|(_, members)| !members.is_empty())
                .collect();
            let is_void = sets.is_empty() && sets_named(acl).next().is_some();
            (!is_void).then_some((acl.get("external_ids"), &group.members, sets))
        });
        effects.collect()
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Self, when: &str) {
        for name in self.0.keys().chain(expected.0.keys()) {
            assert_eq!(
                self.0.get(name),
                expected.0.get(name),
                "{when}, the database (left) and a fresh compile (right) differ in {name}"
            );
        }
    }
}
