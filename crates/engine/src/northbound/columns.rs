//! Translates between our types and the values of OVSDB columns.
use smol_str::ToSmolStr;
use uuid::Uuid;

use super::rows::{Acl, MARK, Member, Pairs, RowId, Table};
use crate::ovsdb::{Atom, Datum};

pub type RowColumns = Vec<(&'static str, Datum)>;

pub fn acl_columns(acl: &Acl, tiers: bool) -> RowColumns {
    let mut row = vec![
        ("name", Datum::set(&acl.name)),
        ("direction", Datum::one(&acl.direction)),
        ("priority", Datum::one(u32::from(acl.priority))),
        ("match", Datum::one(&acl.r#match)),
        ("action", Datum::one(&acl.action)),
        ("log", Datum::one(acl.log)),
        ("severity", Datum::set(&acl.severity)),
        ("meter", Datum::set(&acl.meter)),
        ("label", Datum::one(acl.label)),
        ("options", map(&acl.options)),
        ("external_ids", map(&acl.external_ids)),
    ];
    row.extend(tiers.then(|| ("tier", Datum::one(u32::from(acl.tier)))));
    row
}

pub fn read_acl_column(acl: &mut Acl, column: &str, datum: Datum) {
    match column {
        "name" => acl.name = datum.texts().next(),
        "direction" => acl.direction = datum.text(),
        "tier" => acl.tier = datum.integer(),
        "priority" => acl.priority = datum.integer(),
        "match" => acl.r#match = datum.text(),
        "action" => acl.action = datum.text(),
        "log" => acl.log = datum.boolean(),
        "severity" => acl.severity = datum.texts().next(),
        "meter" => acl.meter = datum.texts().next(),
        "label" => acl.label = datum.integer(),
        "options" => acl.options.patch(datum),
        "external_ids" => acl.external_ids.patch(datum),
        _ => {}
    }
}

/// Applies one element of the difference that a monitor sends for a set.
pub fn toggle<T: PartialEq>(set: &mut Vec<T>, element: T) {
    match set.iter().position(|other| *other == element) {
        Some(at) => drop(set.remove(at)),
        None => set.push(element),
    }
}

/// Matches the row only while it still has our mark.
pub fn ours(uuid: Uuid) -> Vec<(&'static str, &'static str, Datum)> {
    vec![
        ("_uuid", "==", Datum::one(uuid)),
        ("external_ids", "includes", Datum::Map(vec![(MARK.0.into(), MARK.1.into())])),
    ]
}

pub fn member_column(id: &RowId) -> &'static str {
    if id.table == Table::PortGroup { "ports" } else { "addresses" }
}

pub fn map(pairs: &Pairs) -> Datum {
    Datum::Map(pairs.to_vec())
}

pub fn set(members: impl IntoIterator<Item = Member>) -> Datum {
    Datum::set(members.into_iter().map(member_atom))
}

pub fn member_atom(member: Member) -> Atom {
    match member {
        Member::Port(uuid) => Atom::Uuid(uuid),
        Member::Address(address) => Atom::Text(address.to_smolstr()),
    }
}
