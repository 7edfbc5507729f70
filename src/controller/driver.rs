//! The one task that owns the engine: it feeds it inputs and sends its transactions.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use analysis::check::findings;
use anyhow::ensure;
use engine::ovsdb::Operation;
use engine::reconcile::{Engine, Report};
use futures::future::OptionFuture;
use model::cni::RowQuery;
use tokio::sync::mpsc::Receiver;
use tokio::sync::{oneshot, watch};
use tokio::time::{MissedTickBehavior, interval, sleep_until};

use super::dns::{Dns, DnsEvent};
use super::input::{INPUT_BACKLOG, Input, Outbox};
use super::leadership::Leadership;
use super::rivals::Rivals;
use super::sequence::Sequence;
use super::telemetry::Telemetry;
use super::waiting::{Nodes, Progress, shortfalls};
use crate::clients::kubernetes::WatchEvent;
use crate::clients::northbound::Event;

/// How long after an event the statuses are derived again, and the gauges that take a walk over the cluster.
/// One pass then serves all the events of that time, and an idle controller makes none.
const STATUS_DELAY: Duration = Duration::from_millis(100);
const SURVEY_DELAY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_secs(1);
/// The transaction id for writing the identity row, whose outcome nobody needs. The engine counts up from 1.
const IDENTITY_ROW: u64 = u64::MAX >> 16;
/// Likewise for an increment of `nb_cfg` that goes with no change.
const INCREMENT: u64 = IDENTITY_ROW - 1;

pub struct Driver<'a> {
    engine: Engine,
    dns: Dns,
    outbox: Option<Outbox>,
    leadership: Option<Leadership<'a>>,
    telemetry: Telemetry,
    rivals: Rivals,
    /// Told when this controller, as the writer, has first brought the database up to date.
    first_sync: Option<oneshot::Sender<()>>,
    waiting_checkup: Option<oneshot::Sender<Vec<RowQuery>>>,
    /// `None` unless this controller writes.
    sequence: Option<Sequence>,
    /// The last number that every node has reached.
    installed: watch::Sender<i64>,
    /// The commands whose changes are committed, each with the count of increments that it waits for.
    waiting_commands: Vec<(u64, oneshot::Sender<Progress>)>,
}

impl<'a> Driver<'a> {
    pub fn new(
        engine: Engine,
        dns: Dns,
        leadership: Option<Leadership<'a>>,
        telemetry: Telemetry,
        first_sync: oneshot::Sender<()>,
        installed: watch::Sender<i64>,
    ) -> Self {
        Self {
            engine,
            dns,
            outbox: None,
            leadership,
            telemetry,
            rivals: Rivals::new(),
            first_sync: Some(first_sync),
            waiting_checkup: None,
            sequence: None,
            installed,
            waiting_commands: Vec::new(),
        }
    }

    pub async fn run(mut self, mut inbox: Receiver<Input>) -> anyhow::Result<Infallible> {
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut inputs, mut statuses_due, mut survey_due) = (Vec::new(), None, Some(Instant::now()));
        let at = |due: Option<Instant>| OptionFuture::from(due.map(|due| sleep_until(due.into())));
        loop {
            let retry = self.engine.next_retry().into_iter().chain(self.dns.due()).min();
            let role = OptionFuture::from(self.leadership.as_mut().map(Leadership::changed));
            let has_input = tokio::select! {
                count = inbox.recv_many(&mut inputs, INPUT_BACKLOG) => {
                    ensure!(count > 0, "every source of events has ended");
                    true
                }
                Some(()) = at(retry) => true,
                Some(()) = role => true,
                Some(()) = at(statuses_due.into_iter().chain(survey_due).min()) => false,
                _ = tick.tick() => {
                    self.telemetry.tick(&mut self.engine);
                    false
                }
            };
            let started = Instant::now();
            for input in inputs.drain(..) {
                self.handle(input, started);
            }
            self.write();
            self.follow_nodes();
            if has_input || retry.is_some_and(|due| due <= Instant::now()) {
                statuses_due.get_or_insert(started + STATUS_DELAY);
                survey_due.get_or_insert(started + SURVEY_DELAY);
            }
            if statuses_due.take_if(|due| *due <= started).is_some() {
                self.telemetry.derive_statuses(&self.engine);
            }
            if survey_due.take_if(|due| *due <= started).is_some() {
                self.telemetry.survey(&self.engine);
            }
            if let Some(first_sync) = self.first_sync.take_if(|_| self.engine.is_synced()) {
                let _ = first_sync.send(());
            }
            let reports = self.engine.take_reports();
            if reports.iter().any(|report| matches!(report, Report::Contested(_))) {
                self.send(IDENTITY_ROW, self.rivals.announce());
            }
            self.telemetry.publish(
                &mut self.engine,
                reports,
                self.leadership.as_ref().map(Leadership::role),
                started.elapsed(),
            );
            if let Some(checkup) = self.waiting_checkup.take_if(|_| self.telemetry.is_ready()) {
                let index = self.engine.index();
                let _ = checkup.send(index.settings().cni.queries(index.cluster()));
            }
        }
    }

    fn handle(&mut self, input: Input, now: Instant) {
        match input {
            Input::Watch(WatchEvent::Changed(changes)) => self.engine.observe(changes, now),
            Input::Watch(WatchEvent::Listed(kind, objects)) => {
                self.telemetry.watching(kind, true);
                self.engine.relist(&[kind], objects, now);
            }
            Input::Watch(WatchEvent::Absent(kind)) => self.handle(WatchEvent::Listed(kind, Vec::new()).into(), now),
            Input::Dns(event) => {
                if let DnsEvent::LookedUp(_, lookup) = &event {
                    self.telemetry.count_lookup(lookup);
                }
                self.dns.handle(event, now);
            }
            Input::Watch(WatchEvent::Interrupted(kind)) => self.telemetry.watching(kind, false),
            Input::Watch(WatchEvent::Resumed(kind)) => self.telemetry.watching(kind, true),
            Input::Watch(WatchEvent::Forbidden(kind)) => self.engine.note_forbidden_kind(kind),
            Input::Connected(replica, outbox) => {
                self.rivals.connected(&replica);
                self.engine.connect(*replica, now);
                self.outbox = Some(outbox);
            }
            Input::Disconnected => self.disconnect(),
            Input::WantsQueries(reply) => self.waiting_checkup = Some(reply),
            Input::WantsNodes(reply) => drop(reply.send(Nodes::of(self.engine.index().cluster()))),
            Input::WantsShortfalls(scope, reply) => drop(reply.send(shortfalls(self.engine.index(), &scope))),
            Input::WantsProgress(marks, reply) => match (Progress::short_of(&marks, &self.engine), &self.sequence) {
                (None, Some(sequence)) => self.waiting_commands.push((sequence.increments_needed(), reply)),
                (progress, _) => drop(reply.send(progress.unwrap_or(Progress::Standby))),
            },
            Input::Evidence(evidence) => {
                if let Some(replica) = self.engine.replica() {
                    self.telemetry.note_findings(&findings(self.engine.index(), replica, &evidence));
                }
            }
            Input::Database(Event::Update(monitor, tables)) => {
                if let Err(error) = self.engine.apply_monitor_update(monitor, &tables, now) {
                    tracing::error!(%error, "cannot read an update from the northbound database");
                    self.disconnect();
                }
                if let Some(replica) = self.engine.replica() {
                    self.rivals.warn_of_new_rival(replica);
                }
                // What a successor writes after taking the fence is not drift.
                if let Some(leadership) = &mut self.leadership {
                    leadership.check_fence(&mut self.engine);
                }
            }
            Input::Database(Event::Reply(id, outcome)) => {
                let numbers = self.engine.replica().map(|replica| replica.sequence).filter(|_| outcome.is_ok());
                if let Some(sequence) = &mut self.sequence {
                    sequence.finish(id, numbers, self.engine.oldest_change_in(id).unwrap_or(now));
                }
                match &mut self.leadership {
                    Some(leadership) => leadership.finish(&mut self.engine, id, outcome, now),
                    None => self.engine.finish(id, outcome, now),
                }
            }
        }
    }

    fn disconnect(&mut self) {
        self.engine.disconnect();
        (self.outbox, self.sequence) = (None, None);
        self.waiting_commands.drain(..).for_each(|(_, command)| drop(command.send(Progress::Standby)));
        if let Some(leadership) = &mut self.leadership {
            leadership.forget_fence();
        }
    }

    fn write(&mut self) {
        let claim = self.leadership.as_mut().and_then(|leadership| leadership.advance(&mut self.engine));
        if let Some((outbox, claim)) = self.outbox.as_ref().zip(claim) {
            let _ = outbox.send(claim);
        }
        let numbers = self.engine.replica().filter(|_| self.engine.is_leading()).map(|replica| replica.sequence);
        self.sequence =
            numbers.map(|it| self.sequence.take().unwrap_or_else(|| Sequence::take_over(it, Instant::now())));
        // A policy reaches the index only in its attempt, so the first round can bring new names.
        for _ in 0..2 {
            self.dns.advance(&mut self.engine, Instant::now());
            while let Some((id, mut operations)) = self.engine.next_transaction(Instant::now()) {
                operations.extend(self.sequence.as_mut().and_then(|sequence| sequence.accompany(id, Instant::now())));
                self.send(id, operations);
            }
        }
    }

    /// Keeps track of what the nodes have installed, for the metrics and for the commands that wait.
    fn follow_nodes(&mut self) {
        let now = Instant::now();
        let (Some(sequence), Some(replica)) = (&mut self.sequence, self.engine.replica()) else {
            self.waiting_commands.drain(..).for_each(|(_, command)| drop(command.send(Progress::Standby)));
            return self.telemetry.note_flows(None, Duration::ZERO);
        };
        self.installed.send_replace(replica.sequence.installed);
        self.telemetry.note_flows(sequence.observe(replica.sequence, now), sequence.lag(now));
        for (increments, command) in std::mem::take(&mut self.waiting_commands) {
            match sequence.number_after(increments) {
                Some(number) => drop(command.send(Progress::Committed(number))),
                None if command.is_closed() => {}
                None => self.waiting_commands.push((increments, command)),
            }
        }
        if let Some(increment) = sequence.follow_up(INCREMENT, !self.waiting_commands.is_empty(), now) {
            self.send(INCREMENT, vec![increment]);
        }
    }

    fn send(&self, id: u64, mut operations: Vec<Operation>) {
        operations.splice(..0, self.leadership.as_ref().and_then(|leadership| leadership.guard(&self.engine)));
        // This fails only if the session has ended, and then `Disconnected` is on its way.
        let _ = self.outbox.as_ref().map(|outbox| outbox.send((id, operations)));
    }
}
