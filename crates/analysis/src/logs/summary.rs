//! Counts the lines that tell of the same connection.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;
use model::objects::Name;
use rustc_hash::FxHashMap;

use super::{LogEntry, MAX_KEPT};
use crate::agent::FlowRecord;

pub struct SummaryRow {
    pub entry: LogEntry,
    pub seen: Sightings,
}

#[derive(Default)]
pub struct Sightings {
    pub count: u64,
    /// The first and the last time, if any line has one.
    pub times: Option<(Timestamp, Timestamp)>,
    /// Those that logged it. A file does not tell.
    pub nodes: BTreeSet<Name>,
}

impl Sightings {
    pub fn of_line(time: Option<Timestamp>) -> Self {
        Self { count: 1, times: time.zip(time), nodes: BTreeSet::new() }
    }

    pub fn of_record(record: &FlowRecord, node: Name) -> Self {
        Self { count: record.count, times: Some((record.first, record.last)), nodes: [node].into() }
    }
}

#[derive(Default)]
pub struct Summary {
    rows: FxHashMap<LogEntry, Sightings>,
    /// The lines for which there was no room.
    pub left_out: u64,
}

impl Summary {
    pub fn add(&mut self, entry: LogEntry, new: Sightings) {
        if self.rows.len() >= MAX_KEPT && !self.rows.contains_key(&entry) {
            self.left_out += new.count;
            return;
        }
        let seen = self.rows.entry(entry).or_default();
        seen.count += new.count;
        seen.times = seen.times.into_iter().chain(new.times).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        seen.nodes.extend(new.nodes);
    }

    /// What was denied comes first, and within a verdict what is most frequent.
    pub fn into_rows(self) -> Vec<SummaryRow> {
        let mut rows: Vec<_> = self.rows.into_iter().map(|(entry, seen)| SummaryRow { entry, seen }).collect();
        rows.sort_unstable_by(|a, b| {
            (a.entry.verdict, Reverse(a.seen.count), &a.entry).cmp(&(b.entry.verdict, Reverse(b.seen.count), &b.entry))
        });
        rows
    }
}
