//! The agent's metrics. Anyone on the nodes' network can read them, so no label takes its value from an object.

use std::sync::atomic::AtomicU64;

use analysis::logs::{Line, Verdict};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::server::add;

type LabelledCounter = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Copy, VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum LossCause {
    /// The history was full.
    NoRoom,
    /// The line is cut short, or is not about IP.
    Unreadable,
    /// A command that follows the flows did not keep up. The history has them all the same.
    SlowFollower,
}

pub struct Metrics {
    pub registry: Registry,
    lines: LabelledCounter,
    lost_lines: LabelledCounter,
    pub log_gaps: Counter,
    flows: Gauge,
    packets: LabelledCounter,
    pub reading_log: Gauge,
    pub counting: Gauge,
    pub reading_time: Gauge<f64, AtomicU64>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("ovn_netpol_agent");
        let r = &mut registry;
        let metrics = Self {
            lines: add(r, "logged_packets", "Lines of the ACL log"),
            lost_lines: add(r, "lost_lines", "Lines of the ACL log that an answer may lack"),
            log_gaps: add(r, "log_gaps", "Times that a part of the log may have gone unread"),
            flows: add(r, "flows", "Records in the history"),
            packets: add(r, "acl_packets", "Packets that rules and default denies have decided, logged or not"),
            reading_log: add(r, "reading_log", "1 while the ACL log is open"),
            counting: add(r, "counting", "1 while the flows' counters can be read"),
            reading_time: add(r, "counter_reading_seconds", "How long the last reading of the counters took"),
            registry,
        };
        // A series that starts at zero has a rate from its first event.
        Verdict::VARIANTS
            .iter()
            .for_each(|verdict| drop(metrics.lines.get_or_create(&[("verdict", verdict.as_str())])));
        LossCause::VARIANTS.iter().for_each(|cause| metrics.count_lost(*cause, 0));
        metrics.count_packets([0; 2]);
        metrics
    }

    pub fn count_line(&self, line: &Line) {
        self.lines.get_or_create(&[("verdict", line.verdict().as_str())]).inc();
    }

    pub fn count_lost(&self, cause: LossCause, lines: u64) {
        self.lost_lines.get_or_create(&[("cause", cause.into())]).inc_by(lines);
    }

    pub fn count_packets(&self, [allowed, denied]: [u64; 2]) {
        for (verdict, packets) in [(Verdict::Allowed, allowed), (Verdict::Denied, denied)] {
            self.packets.get_or_create(&[("verdict", verdict.as_str())]).inc_by(packets);
        }
    }

    pub fn note_size(&self, records: usize) {
        self.flows.set(records.try_into().unwrap_or(i64::MAX));
    }
}
