//! Turns differences into the operations of one transaction.
//!
//! Whatever an ACL names is created with it, and deleted only when no ACL will
//! name it any more, so no committed state has a dangling name.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::format_smolstr;

use super::columns::{RowColumns, acl_columns, map, member_atom, member_column, ours, set};
use super::replica::StoredRow;
use super::rows::{Acl, Member, Pairs, RowId, Shape, Table};
use super::{AclEdit, DesiredRows, Difference, Edit, Replica, TouchedRows, compare};
use crate::ovsdb::{Atom, Datum, Operation, Verb};

#[derive(Default)]
pub struct Transaction {
    pub operations: Vec<Operation>,
    /// The row that each operation is for.
    pub rows: Vec<RowId>,
}

impl Transaction {
    pub fn new(touched: &TouchedRows, desired: &DesiredRows, replica: &Replica) -> Self {
        let mut builder = Builder {
            transaction: Self::default(),
            desired,
            replica,
            reference_changes: BTreeMap::new(),
            created: BTreeSet::new(),
        };
        let mut unwanted = Vec::new();
        for (id, touched) in &touched.0 {
            match compare(id, touched, desired, replica) {
                Some(Difference::Missing { shape, members }) => builder.create(id, shape, members),
                Some(Difference::Changed { stored, edit }) => builder.edit(id, stored, edit),
                Some(Difference::Dissolving { stored, leave }) if leave.len() < stored.members.len() => {
                    builder.remove_members(id, stored, leave);
                }
                Some(Difference::Unwanted { stored, leave } | Difference::Dissolving { stored, leave }) => {
                    unwanted.push((id, stored, leave));
                }
                None => {}
            }
        }
        // Groups first: their ACLs go with them, which is what frees the sets.
        for (id, stored, leave) in unwanted.into_iter().rev() {
            builder.retire(id, stored, leave);
        }
        builder.transaction
    }

    /// Removes every row of ours, the fence and the signature too.
    pub fn cleanup(replica: &Replica) -> Self {
        let desired = DesiredRows::default();
        let mut transaction = Self::new(&super::all_rows_touched(&desired, replica), &desired, replica);
        for (id, row) in replica.rows().filter(|(_, row)| row.is_bookkeeping()) {
            transaction.push(id, id.table.as_str(), Verb::Delete { r#where: ours(row.uuid) });
        }
        transaction
    }

    fn push(&mut self, id: &RowId, table: &'static str, verb: Verb) {
        self.operations.push(Operation { table, verb });
        self.rows.push(id.clone());
    }
}

struct Builder<'a> {
    transaction: Transaction,
    desired: &'a DesiredRows,
    replica: &'a Replica,
    /// By how many this transaction changes the number of ACLs that name each row.
    reference_changes: BTreeMap<RowId, isize>,
    created: BTreeSet<RowId>,
}

impl Builder<'_> {
    fn create(&mut self, id: &RowId, shape: &Shape, members: Vec<Member>) {
        if !self.created.insert(id.clone()) {
            return;
        }
        let mut row = vec![("name", Datum::one(&id.name)), ("external_ids", map(&shape.external_ids))];
        let members = members.into_iter().filter(|member| self.replica.can_hold(*member));
        match id.table {
            Table::Meter => row.extend(self.meter(id, shape.rate)),
            Table::AddressSet => row.push((
                "addresses",
                Datum::set(members.map(member_atom).chain(shape.masked_addresses().map(Atom::from))),
            )),
            Table::PortGroup => {
                row.push(("ports", set(members)));
                row.push(("acls", Datum::set(shape.acls.iter().map(|acl| self.add_acl(id, acl)))));
            }
        }
        self.transaction.push(id, id.table.as_str(), Verb::Insert { name: None, row });
    }

    fn edit(&mut self, id: &RowId, stored: &StoredRow, edit: Edit) {
        let mut row = Vec::new();
        if edit.external_ids_differ {
            row.push(("external_ids", map(&edit.shape.external_ids)));
        }
        if edit.rate_differs {
            row.extend(self.meter(id, edit.shape.rate));
        }
        if !row.is_empty() {
            self.transaction.push(id, id.table.as_str(), Verb::Update { r#where: ours(stored.uuid), row });
        }
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for acl in edit.acls {
            match acl {
                AclEdit::Add(acl) => added.push(self.add_acl(id, acl)),
                AclEdit::Update { uuid, old, new } => {
                    self.release(old);
                    self.acquire(new);
                    let row = acl_columns(new, self.replica.facts().tiers);
                    self.transaction.push(id, "ACL", Verb::Update { r#where: ours(uuid), row });
                }
                // The database deletes an ACL that nothing refers to.
                AclEdit::Remove(uuid, old) => {
                    old.into_iter().for_each(|old| self.release(old));
                    removed.push(uuid);
                }
            }
        }
        let members = member_column(id);
        self.mutate(
            id,
            stored,
            [
                (members, "delete", Datum::set(edit.extra_masked)),
                (members, "insert", Datum::set(edit.missing_masked)),
                (members, "delete", set(edit.leave)),
                (members, "insert", set(edit.join)),
                ("acls", "delete", Datum::set(removed)),
                ("acls", "insert", Datum::Set(added)),
            ],
        );
    }

    fn retire(&mut self, id: &RowId, stored: &StoredRow, leave: Vec<Member>) {
        let named =
            self.replica.times_named(id).saturating_add_signed(self.reference_changes.get(id).copied().unwrap_or(0));
        if named > 0 {
            return self.remove_members(id, stored, leave);
        }
        for acl in stored.children.iter().filter_map(|uuid| self.replica.acl(*uuid)) {
            self.release(acl);
        }
        self.transaction.push(id, id.table.as_str(), Verb::Delete { r#where: ours(stored.uuid) });
    }

    fn remove_members(&mut self, id: &RowId, stored: &StoredRow, leave: Vec<Member>) {
        self.mutate(id, stored, [(member_column(id), "delete", set(leave))]);
    }

    fn mutate<const N: usize>(
        &mut self,
        id: &RowId,
        stored: &StoredRow,
        mutations: [(&'static str, &'static str, Datum); N],
    ) {
        let mutations: Vec<_> =
            mutations.into_iter().filter(|(_, _, datum)| *datum != Datum::Set(Vec::new())).collect();
        if !mutations.is_empty() {
            self.transaction.push(id, id.table.as_str(), Verb::Mutate { r#where: ours(stored.uuid), mutations });
        }
    }

    fn insert_child(&mut self, parent: &RowId, table: &'static str, row: RowColumns) -> Atom {
        let name = format_smolstr!("r{}", self.transaction.operations.len());
        self.transaction.push(parent, table, Verb::Insert { name: Some(name.clone()), row });
        Atom::Named(name)
    }

    fn add_acl(&mut self, group: &RowId, acl: &Acl) -> Atom {
        self.acquire(acl);
        let mut row = acl_columns(acl, self.replica.facts().tiers);
        // A new row has these defaults anyway, and the server's time goes by the column.
        let defaults = [Datum::Set(Vec::new()), Datum::Map(Vec::new()), Datum::one(false), Datum::one(0)];
        row.retain(|(_, datum)| !defaults.contains(datum));
        self.insert_child(group, "ACL", row)
    }

    /// Counts an ACL among the users of the rows that it names, and creates those that are missing.
    fn acquire(&mut self, acl: &Acl) {
        for id in acl.dependencies() {
            if let (None, Some(shape)) = (self.replica.row(&id), self.desired.shape(&id)) {
                self.create(&id, shape, self.desired.members(&id).collect());
            }
            *self.reference_changes.entry(id).or_default() += 1;
        }
    }

    fn release(&mut self, acl: &Acl) {
        for id in acl.dependencies() {
            *self.reference_changes.entry(id).or_default() -= 1;
        }
    }

    fn meter(&mut self, id: &RowId, rate: u32) -> RowColumns {
        let band = vec![
            ("action", Datum::one("drop")),
            ("rate", Datum::one(rate)),
            ("external_ids", map(&Pairs::marked("logging", []))),
        ];
        let band = self.insert_child(id, "Meter_Band", band);
        // A fair meter gives each ACL a budget of its own.
        vec![("unit", Datum::one("pktps")), ("fair", Datum::one(true)), ("bands", Datum::one(band))]
    }
}
