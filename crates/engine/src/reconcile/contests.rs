//! Slows the repair of a row that someone else keeps changing back.
//!
//! Two controllers with different flags would otherwise undo each other's work
//! as fast as the database can commit, and every node would follow each flip.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::northbound::TouchedRows;
use crate::northbound::rows::RowId;

/// How many times in a row a row is repaired at once.
const PROMPT_REPAIRS: u32 = 30;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A row that has been left alone for this long starts afresh.
const RESET_AFTER: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Contests {
    /// How often each row has drifted, and when it last did.
    drifts: BTreeMap<RowId, (u32, Instant)>,
    postponed: TouchedRows,
    due: Option<Instant>,
}

impl Contests {
    /// Takes the contested rows out of `drifted`, to be repaired later. Returns one of them if a new pause begins.
    pub fn postpone(&mut self, drifted: &mut TouchedRows, now: Instant) -> Option<RowId> {
        let mut first = None;
        for (id, touched) in std::mem::take(&mut drifted.0) {
            let (count, last) = self.drifts.entry(id.clone()).or_insert((0, now));
            (*count, *last) = (if now - *last < RESET_AFTER { *count + 1 } else { 1 }, now);
            let Some(pauses) = count.checked_sub(PROMPT_REPAIRS + 1) else {
                drifted.0.insert(id, touched);
                continue;
            };
            if self.due.is_none() {
                self.due = Some(now + LONGEST_PAUSE.min(FIRST_PAUSE.saturating_mul(2u32.saturating_pow(pauses))));
                first = Some(id.clone());
            }
            self.postponed.merge(TouchedRows([(id, touched)].into()));
        }
        first
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// The postponed repairs, once their time has come.
    pub fn take_due(&mut self, now: Instant) -> Option<TouchedRows> {
        self.due.take_if(|due| *due <= now).map(|_| std::mem::take(&mut self.postponed))
    }

    /// Forgets the rows that have been left alone, and returns how many are still contested.
    pub fn prune_and_count(&mut self, now: Instant) -> usize {
        self.drifts.retain(|_, (_, last)| now - *last < RESET_AFTER);
        self.drifts.values().filter(|(count, _)| *count > PROMPT_REPAIRS).count()
    }
}
