//! Learns when the nodes have installed what was committed.
//!
//! A client increments `nb_cfg` in `NB_Global`, and northd raises `hv_cfg` to that number once every node has installed
//! the rows as they were then. Each increment makes each node write to the southbound database, so they are kept few.

use std::time::{Duration, Instant};

use engine::northbound::SequenceNumbers;
use engine::ovsdb::{Datum, Operation, Verb};

/// The least time between two increments, unless a command is waiting.
const PERIOD: Duration = Duration::from_secs(5);

/// For one writer's time on one connection.
#[derive(Default)]
pub struct Sequence {
    /// When the oldest change arrived that no increment has followed yet.
    uncovered_since: Option<Instant>,
    /// The increment that the database has not answered yet, and its transaction.
    in_flight: Option<(u64, Increment)>,
    /// The oldest increment that some node has not reached, and its number.
    awaited: Option<(i64, Increment)>,
    /// How many of our increments have been committed.
    committed: u64,
    /// The number that the last of them gave.
    last_number: Option<i64>,
    last_sent: Option<Instant>,
    /// When the last increment was sent that the database refused.
    refused: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Increment {
    /// When the oldest change arrived that it is for.
    since: Instant,
    /// Whether it was committed with that change. If not, its time tells nothing of the nodes.
    is_prompt: bool,
}

impl Sequence {
    /// Nodes that lagged under the last writer still count.
    pub fn take_over(numbers: SequenceNumbers, now: Instant) -> Self {
        let lagging = (numbers.requested, Increment { since: now, is_prompt: false });
        Self { awaited: (numbers.installed < numbers.requested).then_some(lagging), ..Self::default() }
    }

    /// Takes note of a transaction that changes rows. Returns an increment for it to end with, if one is due.
    pub fn accompany(&mut self, transaction: u64, now: Instant) -> Option<Operation> {
        let is_prompt = self.uncovered_since.is_none();
        self.uncovered_since.get_or_insert(now);
        self.is_due(now).then(|| self.increment(transaction, is_prompt, now))
    }

    /// An increment for a transaction of its own, if the last changes went without one or a command needs one.
    pub fn follow_up(&mut self, transaction: u64, is_wanted: bool, now: Instant) -> Option<Operation> {
        let is_needed = is_wanted && self.in_flight.is_none() && self.refused.is_none_or(|sent| now - sent >= PERIOD);
        (is_needed || (self.uncovered_since.is_some() && self.is_due(now)))
            .then(|| self.increment(transaction, false, now))
    }

    fn is_due(&self, now: Instant) -> bool {
        self.in_flight.is_none() && self.awaited.is_none() && self.last_sent.is_none_or(|sent| now - sent >= PERIOD)
    }

    fn increment(&mut self, transaction: u64, is_prompt: bool, now: Instant) -> Operation {
        let since = self.uncovered_since.take().unwrap_or(now);
        (self.in_flight, self.last_sent) = (Some((transaction, Increment { since, is_prompt })), Some(now));
        let mutations = vec![("nb_cfg", "+=", Datum::one(1))];
        Operation { table: "NB_Global", verb: Verb::Mutate { r#where: Vec::new(), mutations } }
    }

    /// `numbers` show the transaction's effect, and are `None` if it was refused. Its oldest change `arrived` then.
    pub fn finish(&mut self, transaction: u64, numbers: Option<SequenceNumbers>, arrived: Instant) {
        let Some((_, mut increment)) = self.in_flight.take_if(|(id, _)| *id == transaction) else { return };
        increment.since = increment.since.min(arrived);
        match numbers {
            Some(numbers) => {
                (self.committed, self.last_number) = (self.committed + 1, Some(numbers.requested));
                self.awaited.get_or_insert((numbers.requested, increment));
            }
            None => (self.uncovered_since, self.refused) = (Some(increment.since), self.last_sent),
        }
    }

    /// Returns the time from a change to its flows, if the nodes have just installed one that was measured.
    pub fn observe(&mut self, numbers: SequenceNumbers, now: Instant) -> Option<Duration> {
        let (_, increment) = self.awaited.take_if(|(number, _)| *number <= numbers.installed)?;
        let later = self.last_number.filter(|number| *number > numbers.installed);
        self.awaited = later.zip(self.last_sent).map(|(number, since)| (number, Increment { since, is_prompt: false }));
        increment.is_prompt.then(|| now - increment.since)
    }

    /// For how long some node has lacked a change.
    pub fn lag(&self, now: Instant) -> Duration {
        self.awaited.map_or(Duration::ZERO, |(_, increment)| now - increment.since)
    }

    /// How many increments must have been committed, for the last to come after all the rows sent so far.
    pub fn increments_needed(&self) -> u64 {
        (self.committed + u64::from(self.in_flight.is_some()) + u64::from(self.uncovered_since.is_some())).max(1)
    }

    /// The number for the nodes to reach, once there have been that many.
    pub fn number_after(&self, increments: u64) -> Option<i64> {
        self.last_number.filter(|_| self.committed >= increments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(requested: i64, installed: i64) -> SequenceNumbers {
        SequenceNumbers { requested, installed }
    }

    fn covering_number(sequence: &Sequence) -> Option<i64> {
        sequence.number_after(sequence.increments_needed())
    }

    #[test]
    fn a_burst_costs_two_increments_and_an_idle_cluster_none() {
        let (start, mut sequence) = (Instant::now(), Sequence::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert!(sequence.follow_up(9, false, at(0)).is_none());

        assert!(sequence.accompany(1, at(1)).is_some());
        sequence.finish(1, Some(numbers(7, 6)), at(0));
        assert_eq!(covering_number(&sequence), Some(7));
        assert!(sequence.accompany(2, at(2)).is_none());
        assert_eq!((covering_number(&sequence), sequence.lag(at(2)).as_secs()), (None, 2));
        assert_eq!(sequence.observe(numbers(7, 7), at(3)), Some(Duration::from_secs(3)));
        assert!(sequence.follow_up(9, false, at(5)).is_none());

        assert!(sequence.follow_up(9, false, at(6)).is_some());
        sequence.finish(9, Some(numbers(8, 7)), at(6));
        assert_eq!((covering_number(&sequence), sequence.lag(at(9)).as_secs()), (Some(8), 7));
        assert_eq!(sequence.observe(numbers(8, 8), at(9)), None);
        assert!(sequence.follow_up(9, false, at(99)).is_none());
    }

    #[test]
    fn while_a_node_lags_only_a_waiting_command_causes_an_increment() {
        let start = Instant::now();
        let (mut sequence, later) = (Sequence::take_over(numbers(7, 6), start), start + 10 * PERIOD);
        assert!(sequence.accompany(1, later).is_none() && sequence.follow_up(9, false, later).is_none());

        assert!(sequence.follow_up(9, true, later).is_some());
        sequence.finish(9, Some(numbers(8, 6)), later);

        assert_eq!((covering_number(&sequence), sequence.lag(later)), (Some(8), 10 * PERIOD));
    }
}
