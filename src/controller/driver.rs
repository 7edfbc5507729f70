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
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval, sleep_until};

use super::dns::{Dns, DnsEvent};
use super::input::{INPUT_BACKLOG, Input, Outbox};
use super::leadership::Leadership;
use super::rivals::Rivals;
use super::telemetry::Telemetry;
use crate::clients::kubernetes::WatchEvent;
use crate::clients::northbound::Event;

/// How long after an event the statuses are derived again, and the gauges that take a walk over the cluster.
/// One pass then serves all the events of that time, and an idle controller makes none.
const STATUS_DELAY: Duration = Duration::from_millis(100);
const SURVEY_DELAY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_secs(1);
/// The transaction id for writing the identity row, whose outcome nobody needs. The engine counts up from 1.
const IDENTITY_ROW: u64 = u64::MAX >> 16;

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
}

impl<'a> Driver<'a> {
    pub fn new(
        engine: Engine,
        dns: Dns,
        leadership: Option<Leadership<'a>>,
        telemetry: Telemetry,
        first_sync: oneshot::Sender<()>,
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
            Input::Database(Event::Reply(id, outcome)) => match &mut self.leadership {
                Some(leadership) => leadership.finish(&mut self.engine, id, outcome, now),
                None => self.engine.finish(id, outcome, now),
            },
        }
    }

    fn disconnect(&mut self) {
        self.engine.disconnect();
        self.outbox = None;
        if let Some(leadership) = &mut self.leadership {
            leadership.forget_fence();
        }
    }

    fn write(&mut self) {
        let claim = self.leadership.as_mut().and_then(|leadership| leadership.advance(&mut self.engine));
        if let Some((outbox, claim)) = self.outbox.as_ref().zip(claim) {
            let _ = outbox.send(claim);
        }
        // A policy reaches the index only in its attempt, so the first round can bring new names.
        for _ in 0..2 {
            self.dns.advance(&mut self.engine, Instant::now());
            while let Some((id, operations)) = self.engine.next_transaction(Instant::now()) {
                self.send(id, operations);
            }
        }
    }

    fn send(&self, id: u64, mut operations: Vec<Operation>) {
        operations.splice(..0, self.leadership.as_ref().and_then(|leadership| leadership.guard(&self.engine)));
        // This fails only if the session has ended, and then `Disconnected` is on its way.
        let _ = self.outbox.as_ref().map(|outbox| outbox.send((id, operations)));
    }
}
