//! An OVSDB server in memory, for the tables and operations that we use.
//! `conformance` holds it to the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use model::objects::Name;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::northbound::Monitor;
use crate::northbound::rows::{MARK, Table};
use crate::ovsdb::{Atom, Datum, Failure, Operation, Verb};

/// A set's elements, or a map's pairs. A column at its default is left out of its row.
pub type Cell = BTreeMap<Atom, Option<Name>>;
pub type MemoryRow = BTreeMap<&'static str, Cell>;

pub const PORTS: &str = "Logical_Switch_Port";
const SETS: [&str; 4] = ["ports", "acls", "bands", "addresses"];
const MAPS: [&str; 3] = ["external_ids", "options", "other_config"];
/// Tables whose rows last only while this column of that table refers to them.
const OWNED: [(&str, &str, &str); 3] =
    [("ACL", "Port_Group", "acls"), ("Meter_Band", "Meter", "bands"), (PORTS, "Logical_Switch", "ports")];

#[derive(Clone, Default)]
pub struct MemoryDatabase {
    pub rows: BTreeMap<(&'static str, Uuid), Rc<MemoryRow>>,
    /// How many UUIDs have been given out.
    pub issued: u128,
}

pub fn text<'a>(row: &'a MemoryRow, column: &str) -> &'a str {
    match row.get(column).and_then(|cell| cell.keys().next()) {
        Some(Atom::Text(text)) => text,
        _ => "",
    }
}

pub fn uuids(row: &MemoryRow, column: &str) -> impl Iterator<Item = Uuid> {
    Datum::Set(row.get(column).into_iter().flat_map(Cell::keys).cloned().collect()).uuids()
}

pub fn is_ours(row: &MemoryRow) -> bool {
    row.get("external_ids").is_some_and(|ids| ids.get(&MARK.0.into()) == Some(&Some(MARK.1.into())))
}

pub fn cell(datum: &Datum) -> Cell {
    match datum {
        Datum::Set(atoms) => atoms.iter().map(|atom| (atom.clone(), None)).collect(),
        Datum::Map(pairs) => pairs.iter().map(|(key, value)| (key.into(), Some(value.clone()))).collect(),
    }
}

pub fn store(row: &mut MemoryRow, column: &'static str, cell: Cell) {
    let is_default = |atom: &Atom| {
        [Atom::from(""), 0.into(), false.into()].contains(atom) && !SETS.contains(&column) && column != "fair"
    };
    if cell.keys().all(is_default) {
        row.remove(column)
    } else {
        row.insert(column, cell)
    };
}

fn datum(column: &str, cell: Cell) -> Datum {
    if MAPS.contains(&column) {
        Datum::Map(cell.into_iter().map(|(key, value)| (Datum::one(key).text(), value.unwrap())).collect())
    } else {
        Datum::Set(cell.into_keys().collect())
    }
}

impl MemoryDatabase {
    pub fn table(&self, table: &'static str) -> impl Iterator<Item = (Uuid, &MemoryRow)> {
        self.rows.range((table, Uuid::nil())..=(table, Uuid::max())).map(|((_, uuid), row)| (*uuid, &**row))
    }

    pub fn find(&self, table: &'static str, name: &str) -> Option<(Uuid, &MemoryRow)> {
        self.table(table).find(|(_, row)| text(row, "name") == name)
    }

    /// Each insert takes the next UUID, whether or not the transaction commits.
    pub fn transact(&mut self, operations: &[Operation]) -> Result<(), Failure> {
        let mut next = self.clone();
        self.issued +=
            operations.iter().filter(|operation| matches!(operation.verb, Verb::Insert { .. })).count() as u128;
        let mut named = BTreeMap::new();
        for (index, operation) in operations.iter().enumerate() {
            if !next.execute(operation, &mut named) {
                return Err(Failure { index: Some(index), reason: "timed out".to_owned() });
            }
        }
        next.commit().map_err(|reason| Failure { index: Some(operations.len()), reason: reason.to_owned() })?;
        self.rows = next.rows;
        Ok(())
    }

    fn execute(&mut self, Operation { table, verb }: &Operation, named: &mut BTreeMap<Atom, Atom>) -> bool {
        if let Verb::Insert { name, .. } = verb {
            self.issued += 1;
            let uuid = Uuid::from_u128(self.issued);
            named.extend(name.clone().map(|name| (Atom::Named(name), uuid.into())));
            self.rows.insert((table, uuid), Rc::default());
        }
        let resolve = |datum| {
            cell(datum)
                .into_iter()
                .map(|(atom, value)| (named.get(&atom).cloned().unwrap_or(atom), value))
                .collect::<Cell>()
        };
        let targets: Vec<_> = match verb {
            Verb::Insert { .. } => vec![Uuid::from_u128(self.issued)],
            Verb::Update { r#where, .. }
            | Verb::Mutate { r#where, .. }
            | Verb::Delete { r#where }
            | Verb::Require { r#where, .. } => {
                let holds = |uuid: Uuid, row: &MemoryRow, (column, function, wanted): &(&str, &str, Datum)| match (
                    *column, *function,
                ) {
                    ("_uuid", "==") => *wanted == Datum::one(uuid),
                    (_, "==") => row.get(column).cloned().unwrap_or_default() == cell(wanted),
                    (_, "includes") => cell(wanted)
                        .iter()
                        .all(|(key, value)| row.get(column).and_then(|cell| cell.get(key)) == Some(value)),
                    other => panic!("{other:?} is not simulated"),
                };
                self.table(table)
                    .filter(|(uuid, row)| r#where.iter().all(|clause| holds(*uuid, row, clause)))
                    .map(|(uuid, _)| uuid)
                    .collect()
            }
        };
        for uuid in &targets {
            let row = Rc::make_mut(self.rows.get_mut(&(*table, *uuid)).unwrap());
            match verb {
                Verb::Insert { row: columns, .. } | Verb::Update { row: columns, .. } => {
                    columns.iter().for_each(|(column, datum)| store(row, column, resolve(datum)))
                }
                Verb::Mutate { mutations, .. } => {
                    for (column, mutator, datum) in mutations {
                        let (mut cell, mut change) = (row.remove(column).unwrap_or_default(), resolve(datum));
                        if *mutator == "insert" {
                            cell.append(&mut change)
                        } else {
                            cell.retain(|atom, _| !change.contains_key(atom))
                        }
                        store(row, column, cell);
                    }
                }
                Verb::Delete { .. } => drop(self.rows.remove(&(*table, *uuid))),
                Verb::Require { .. } => {}
            }
        }
        !targets.is_empty() || !matches!(verb, Verb::Require { .. })
    }

    fn commit(&mut self) -> Result<(), &'static str> {
        for (table, owner, column) in OWNED {
            let held: BTreeSet<_> = self.table(owner).flat_map(|(_, row)| uuids(row, column)).collect();
            if held.iter().any(|uuid| !self.rows.contains_key(&(table, *uuid))) {
                return Err("referential integrity violation");
            }
            self.rows.retain(|(of, uuid), _| *of != table || held.contains(uuid));
        }
        let ports: BTreeSet<_> = self.table(PORTS).map(|(uuid, _)| Atom::Uuid(uuid)).collect();
        for (_, group) in self.rows.range_mut(("Port_Group", Uuid::nil())..=("Port_Group", Uuid::max())) {
            if let Some(cell) = group.get("ports").filter(|cell| cell.keys().any(|port| !ports.contains(port))) {
                let kept = cell.clone().into_iter().filter(|(port, _)| ports.contains(port)).collect();
                store(Rc::make_mut(group), "ports", kept);
            }
        }
        let mut names = BTreeSet::new();
        let mut indexed = self
            .rows
            .iter()
            .filter(|((table, _), _)| *table == PORTS || Table::ALL.iter().any(|named| named.as_str() == *table));
        if indexed.all(|((table, _), row)| names.insert((*table, text(row, "name")))) {
            Ok(())
        } else {
            Err("constraint violation")
        }
    }

    /// What a monitor is told of the way from `before` to this state, if anything.
    pub fn update(&self, before: &Self, monitor: Monitor) -> Option<Value> {
        let mut tables = json!({});
        for key @ (table, uuid) in self.rows.keys().chain(before.rows.keys().filter(|key| !self.rows.contains_key(key)))
        {
            let is_named = Table::ALL.iter().any(|named| named.as_str() == *table);
            let is_seen = |row: &&Rc<MemoryRow>| match monitor {
                Monitor::Main => is_ours(row) || !(is_named || *table == "ACL"),
                Monitor::Foreign => is_named && !is_ours(row),
                Monitor::Markers => false,
            };
            let (old, new) = (before.rows.get(key).filter(is_seen), self.rows.get(key).filter(is_seen));
            let change = match (old, new) {
                _ if old == new => continue,
                (Some(old), Some(new)) => json!({"modify": difference(old, new, monitor)}),
                (None, Some(new)) => json!({"insert": difference(&MemoryRow::new(), new, monitor)}),
                (_, None) => json!({"delete": null}),
            };
            tables[*table][uuid.to_string()] = change;
        }
        (tables != json!({})).then_some(tables)
    }
}

fn difference(old: &MemoryRow, new: &MemoryRow, monitor: Monitor) -> Value {
    let columns: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|column| monitor == Monitor::Main || **column == "name").collect();
    let changed = columns.into_iter().filter(|column| old.get(**column) != new.get(**column)).map(|column| {
        let [old, mut new] = [old, new].map(|row| row.get(column).cloned().unwrap_or_default());
        for (key, value) in old.into_iter().filter(|_| SETS.contains(column) || MAPS.contains(column)) {
            if new.get(&key) == Some(&value) {
                new.remove(&key);
            } else {
                new.entry(key).or_insert(value);
            }
        }
        (*column, json!(datum(column, new)))
    });
    changed.collect()
}
