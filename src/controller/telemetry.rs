//! Tells the outside what the engine is doing: logs, metrics, Events and statuses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use analysis::check::{Finding, Topic};
use engine::dns::Lookup;
use engine::index::Index;
use engine::northbound::rows::Table;
use engine::reconcile::{Coverage, Engine, FailureReport, LastingFailure, Report};
use model::objects::{Kind, Name, Resolution};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{mpsc, watch};

use super::Metrics;
use super::heartbeat::Heartbeat;
use crate::clients::kubernetes::{Notice, Reporter, Role, StatusUpdate};

/// How long no running pod at all may have a port before that is a warning.
const PORTLESS_GRACE: Duration = Duration::from_secs(30);

pub struct Telemetry {
    metrics: Arc<Metrics>,
    heartbeat: Arc<Heartbeat>,
    /// With a database on each node, this node.
    node: Option<Name>,
    notices: mpsc::Sender<Notice>,
    statuses: watch::Sender<Vec<StatusUpdate>>,
    coverage: Coverage,
    portless_since: Option<Instant>,
    warned: bool,
    /// The messages of the findings that stand, each of which has been logged.
    findings: BTreeSet<String>,
    /// Likewise the problems of domain names.
    name_problems: BTreeSet<String>,
}

impl Telemetry {
    pub fn new(
        metrics: Arc<Metrics>,
        heartbeat: Arc<Heartbeat>,
        notices: mpsc::Sender<Notice>,
        statuses: watch::Sender<Vec<StatusUpdate>>,
        node: Option<Name>,
        kinds: &[Kind],
    ) -> Self {
        let mut telemetry = Self {
            metrics,
            heartbeat,
            node,
            notices,
            statuses,
            coverage: Coverage::default(),
            portless_since: None,
            warned: false,
            findings: BTreeSet::new(),
            name_problems: BTreeSet::new(),
        };
        kinds.iter().for_each(|kind| telemetry.watching(*kind, false));
        telemetry.note_findings(&[]);
        telemetry
    }

    pub fn watching(&self, kind: Kind, up: bool) {
        self.metrics.watching.get_or_create(&[("kind", kind.to_string())]).set(up.into());
    }

    /// `role` is `None` without leader election.
    pub fn publish(&mut self, engine: &mut Engine, reports: Vec<Report>, role: Option<Role>, busy: Duration) {
        self.heartbeat.beat();
        for report in reports {
            self.report(report);
        }
        let ready = engine.is_synced() || (role == Some(Role::Standby) && engine.is_warm());
        if ready && self.metrics.ready.get() == 0 {
            self.survey(engine);
            tracing::info!("ready");
        }
        self.metrics.ready.set(ready.into());
        self.metrics.leader.set(engine.is_leading().into());
        self.metrics.connected.set(engine.replica().is_some().into());
        self.metrics.busy.inc_by(busy.as_secs_f64());
        set(&self.metrics.queue_depth, engine.queue_depth());
        set(&self.metrics.stuck, engine.lasting_failures());
    }

    /// Works out what each status should say, and hands over those that say something else.
    pub fn derive_statuses(&self, engine: &Engine) {
        let reporter = Reporter::new(self.node.as_ref(), engine.index().cluster());
        let updates: Vec<_> =
            engine.enforcement().iter().filter_map(|enforcement| reporter.update(enforcement)).collect();
        if *self.statuses.borrow() != updates {
            self.statuses.send_replace(updates);
        }
    }

    /// Brings up to date what changes with time alone.
    pub fn tick(&mut self, engine: &mut Engine) {
        set(&self.metrics.contested, engine.contested_rows(Instant::now()));
        self.warn_of_portless_pods(engine);
    }

    /// Brings up to date what takes a walk over the cluster to know.
    pub fn survey(&mut self, engine: &Engine) {
        let rows = |table: &str| self.metrics.rows.get_or_create(&[("table", table.to_owned())]).clone();
        let replica = engine.replica();
        for table in Table::ALL {
            set(
                &rows(table.as_str()),
                replica.map_or(0, |replica| replica.rows().filter(|(id, _)| id.table == table).count()),
            );
        }
        set(&rows("ACL"), replica.map_or(0, |replica| replica.acl_count()));
        self.coverage = engine.coverage();
        set(&self.metrics.waiting_pods, self.coverage.waiting);
        set(&self.metrics.portless_pods, self.coverage.running_without_port.len());
        set(&self.metrics.unenforced, engine.unenforced_policies());
        let has_budget = |kind: &Kind| *kind == Kind::Pod || (kind.is_policy() && kind.is_namespaced());
        for kind in engine.index().settings().kinds.iter().copied().filter(has_budget) {
            let count = engine.index().over_budget().keys().filter(|id| id.kind == kind).count();
            set(&self.metrics.over_budget.get_or_create(&[("kind", kind.to_string())]), count);
        }
        self.survey_names(engine.index());
        self.metrics.wrong_cni.set(self.coverage.better_profile.is_some().into());
        self.warn_of_portless_pods(engine);
    }

    fn survey_names(&mut self, index: &Index) {
        let names = index.cluster().domain_names();
        let answers: Vec<_> =
            names.iter().filter_map(|name| Some((name, index.cluster().dns_answer(&name.id())?))).collect();
        for state in Resolution::STATES {
            let count = answers.iter().filter(|(_, answer)| answer.resolution.state() == state).count();
            set(&self.metrics.dns_names.get_or_create(&[("state", state.to_owned())]), count);
        }
        set(&self.metrics.dns_addresses, answers.iter().map(|(_, answer)| answer.addresses.len()).sum());
        set(&self.metrics.dns_ignored, names.iter().map(|name| index.ignored_addresses(name).len()).sum());
        let problems: BTreeSet<_> =
            names.iter().flat_map(|name| index.problems_of_name(name)).map(|problem| problem.message).collect();
        problems.difference(&self.name_problems).for_each(|message| tracing::warn!("{message}"));
        self.name_problems = problems;
    }

    /// `latency` is that of a change whose flows have just been installed.
    pub fn note_flows(&self, latency: Option<Duration>, lag: Duration) {
        latency.iter().for_each(|latency| self.metrics.flows_latency.observe(latency.as_secs_f64()));
        self.metrics.flows_lag.set(lag.as_secs_f64());
    }

    pub fn count_lookup(&self, lookup: &Lookup) {
        self.metrics.dns_lookups.inc();
        self.metrics.dns_failures.inc_by(lookup.families.iter().any(Result::is_err).into());
    }

    pub fn note_findings(&mut self, findings: &[Finding]) {
        for topic in Topic::OF_CONTROLLER {
            let count = findings.iter().filter(|finding| finding.topic == topic).count();
            set(&self.metrics.findings.get_or_create(&[("topic", topic.to_string())]), count);
        }
        for finding in findings.iter().filter(|it| !it.has_own_warning && !self.findings.contains(&it.message)) {
            tracing::warn!(topic = %finding.topic, "{finding}");
        }
        self.findings = findings.iter().map(|finding| finding.message.clone()).collect();
    }

    pub fn is_ready(&self) -> bool {
        self.metrics.ready.get() == 1
    }

    fn warn_of_portless_pods(&mut self, engine: &Engine) {
        let Coverage { with_port, better_profile, .. } = self.coverage;
        let pods = self.coverage.running_without_port.len();
        self.portless_since = (pods > 0 && with_port == 0).then(|| self.portless_since.unwrap_or_else(Instant::now));
        let advice = match better_profile {
            Some(other) => Some(format!("their ports match --cni {other}")),
            None => self
                .portless_since
                .filter(|since| since.elapsed() > PORTLESS_GRACE)
                .map(|_| "check --nb-db and --cni".to_owned()),
        };
        if let (Some(advice), false) = (&advice, self.warned) {
            let cni = engine.index().settings().cni.profile().name;
            tracing::warn!(
                "{pods} running pods have no port under --cni {cni}, so no policy is enforced on them; {advice}"
            );
        }
        self.warned = advice.is_some();
    }

    fn report(&self, report: Report) {
        match report {
            Report::Committed { operations, waited } => {
                self.metrics.commits.inc();
                self.metrics.operations.observe(operations as f64);
                waited.iter().for_each(|waited| self.metrics.latency.observe(waited.as_secs_f64()));
            }
            Report::Drift { rows } => {
                tracing::info!(rows, "repairing rows that someone else changed");
                self.metrics.drift.inc_by(rows as u64);
            }
            Report::Contested(row) => {
                tracing::warn!(%row, "another client keeps changing our rows back; repairing them more slowly");
            }
            Report::Problem { object, uid, problem } => {
                tracing::warn!(%object, "{problem}");
                self.notify(Notice {
                    object,
                    uid,
                    reason: format!("{:?}", problem.kind),
                    message: problem.to_string(),
                });
            }
            Report::Failed(FailureReport { subject, row, reason, keys, lasting }) => {
                tracing::warn!(
                    object = subject,
                    row = row.map(tracing::field::display),
                    reason,
                    "the northbound database refused a transaction; retrying"
                );
                self.metrics.failures.inc();
                self.metrics.retries.inc_by(keys as u64);
                if let Some(LastingFailure { object, uid, message }) = lasting {
                    self.notify(Notice { object, uid, reason: "TransactionFailed".to_owned(), message });
                }
            }
        }
    }

    /// When Events fall behind, the newest are dropped. Each has its log line.
    fn notify(&self, notice: Notice) {
        let _ = self.notices.try_send(notice);
    }
}

fn set(gauge: &Gauge, count: usize) {
    gauge.set(count.try_into().unwrap_or(i64::MAX));
}
