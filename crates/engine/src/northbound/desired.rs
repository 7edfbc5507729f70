//! The rows that should exist, and a note of what changed in them.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::TouchedRows;
use super::rows::{Member, RowId, Shape, Table};

#[derive(Default)]
struct DesiredRow {
    /// `None` while the row has members but no reason to exist.
    shape: Option<Shape>,
    /// How many reasons each member has to be here. Two pods can claim one
    /// address, and two policies can isolate one pod.
    members: FxHashMap<Member, Count>,
    listing: Listing,
}

/// What the database is to hold as a row's members.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Listing {
    #[default]
    Members,
    /// For the address sets of a dormant policy.
    Nothing,
    /// For its port group.
    Placeholder(Uuid),
}

impl DesiredRow {
    /// A port group with no ACL only names the shared rules that act for it. Its ports
    /// are counted, but not written, since northd goes through every port of every group.
    fn listing(&self, id: &RowId) -> Listing {
        match &self.shape {
            Some(shape) if id.table != Table::PortGroup || !shape.acls.is_empty() => self.listing,
            _ => Listing::Nothing,
        }
    }
}

/// A member has 17 bytes, which an aligned number would pad to 20.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
struct Count(u32);

#[derive(Default)]
pub struct DesiredRows {
    rows: FxHashMap<RowId, Box<DesiredRow>>,
    /// `Some` only between `track` and `take_touched`.
    touched: Option<TouchedRows>,
}

impl DesiredRows {
    pub fn shape(&self, id: &RowId) -> Option<&Shape> {
        self.rows.get(id)?.shape.as_ref()
    }

    pub fn shapes(&self) -> impl Iterator<Item = (&RowId, &Shape)> {
        self.rows.iter().filter_map(|(id, row)| Some((id, row.shape.as_ref()?)))
    }

    /// The members that the database should hold.
    pub fn members(&self, id: &RowId) -> impl Iterator<Item = Member> + use<'_> {
        let (counted, placeholder) = match self.rows.get(id).map(|row| row.listing(id)) {
            Some(Listing::Members) => (Some(self.counted_members(id)), None),
            Some(Listing::Placeholder(port)) => (None, Some(Member::Port(port))),
            Some(Listing::Nothing) | None => (None, None),
        };
        counted.into_iter().flatten().chain(placeholder)
    }

    /// The members that are counted, whether or not they are written.
    pub fn counted_members(&self, id: &RowId) -> impl Iterator<Item = Member> + use<'_> {
        self.rows.get(id).into_iter().flat_map(|row| row.members.keys().copied())
    }

    /// How many members are counted, whether or not they are written.
    pub fn size(&self, id: &RowId) -> usize {
        self.rows.get(id).map_or(0, |row| row.members.len())
    }

    pub fn has(&self, id: &RowId, member: Member) -> bool {
        self.rows.get(id).is_some_and(|row| match row.listing(id) {
            Listing::Members => row.members.contains_key(&member),
            Listing::Nothing => false,
            Listing::Placeholder(port) => member == Member::Port(port),
        })
    }

    pub fn track(&mut self) {
        self.touched = Some(TouchedRows::default());
    }

    pub fn take_touched(&mut self) -> TouchedRows {
        self.touched.take().unwrap_or_default()
    }

    /// Makes, changes or removes a row, and returns its old shape.
    pub fn define(&mut self, id: &RowId, shape: Option<Shape>) -> Option<Shape> {
        let row = self.rows.entry(id.clone()).or_default();
        if let Some(touched) = self.touched.as_mut().filter(|_| row.shape != shape) {
            match (&row.shape, &shape) {
                (Some(old), Some(new)) if old.acls.is_empty() == new.acls.is_empty() => touched.row(id).shape = true,
                (Some(_), None) if id.table != Table::PortGroup => touched.row(id).shape = true,
                _ => touched.touch_whole_row(id),
            }
        }
        let old = std::mem::replace(&mut row.shape, shape);
        if row.shape.is_none() && row.members.is_empty() {
            self.rows.remove(id);
        }
        old
    }

    pub fn set_listing(&mut self, id: &RowId, listing: Listing) {
        let Some(row) = self.rows.get_mut(id).filter(|row| row.listing != listing) else { return };
        row.listing = listing;
        if let Some(touched) = &mut self.touched {
            touched.row(id).every_member = true;
        }
    }

    /// Counts a member in or out. Returns whether it was the row's first or last.
    pub fn update_member(&mut self, id: &RowId, member: Member, step: Step) -> bool {
        let row = match self.rows.get_mut(id) {
            Some(row) => row,
            None => self.rows.entry(id.clone()).or_default(),
        };
        match (row.members.entry(member), step) {
            (Entry::Occupied(mut entry), Step::Join) => {
                entry.get_mut().0 += 1;
                return false;
            }
            (Entry::Occupied(mut entry), Step::Leave) if { entry.get().0 } > 1 => {
                entry.get_mut().0 -= 1;
                return false;
            }
            (Entry::Vacant(entry), Step::Join) => drop(entry.insert(Count(1))),
            (Entry::Occupied(entry), Step::Leave) => drop(entry.remove()),
            (Entry::Vacant(_), Step::Leave) => unreachable!("{member:?} leaves {id} without having joined"),
        }
        if let Some(touched) = self.touched.as_mut().filter(|_| row.listing(id) == Listing::Members) {
            touched.row(id).members.insert(member);
        }
        let is_first_or_last = match step {
            Step::Join => row.members.len() == 1,
            Step::Leave => row.members.is_empty(),
        };
        if row.members.is_empty() && row.shape.is_none() {
            self.rows.remove(id);
        }
        is_first_or_last
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.rows.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Join,
    Leave,
}
