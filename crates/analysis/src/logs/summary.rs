//! Counts the lines that tell of the same connection.

use std::cmp::Reverse;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{LogEntry, MAX_KEPT};

pub struct SummaryRow {
    pub entry: LogEntry,
    pub count: u64,
    /// The first and the last time, if any line has one.
    pub times: Option<(Timestamp, Timestamp)>,
}

#[derive(Default)]
pub struct Summary {
    rows: FxHashMap<LogEntry, (u64, Option<(Timestamp, Timestamp)>)>,
    /// The lines for which there was no room.
    pub left_out: u64,
}

impl Summary {
    pub fn add(&mut self, entry: LogEntry, time: Option<Timestamp>) {
        if self.rows.len() >= MAX_KEPT && !self.rows.contains_key(&entry) {
            self.left_out += 1;
            return;
        }
        let (count, times) = self.rows.entry(entry).or_default();
        *count += 1;
        if let Some(time) = time {
            *times = Some(times.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        }
    }

    /// What was denied comes first, and within a verdict what is most frequent.
    pub fn into_rows(self) -> Vec<SummaryRow> {
        let mut rows: Vec<_> =
            self.rows.into_iter().map(|(entry, (count, times))| SummaryRow { entry, count, times }).collect();
        rows.sort_unstable_by(|a, b| {
            (a.entry.verdict, Reverse(a.count), &a.entry).cmp(&(b.entry.verdict, Reverse(b.count), &b.entry))
        });
        rows
    }
}
