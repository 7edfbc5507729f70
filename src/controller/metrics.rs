//! Prometheus metrics. No label takes its value from an object, so the number of series is fixed.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::server::{add, register};

type LabelledGauge = Family<[(&'static str, String); 1], Gauge>;

pub struct Metrics {
    pub registry: Registry,
    pub ready: Gauge,
    pub leader: Gauge,
    pub connected: Gauge,
    pub watching: LabelledGauge,
    pub latency: Histogram,
    pub flows_latency: Histogram,
    pub flows_lag: Gauge<f64, std::sync::atomic::AtomicU64>,
    pub busy: Counter<f64, std::sync::atomic::AtomicU64>,
    pub queue_depth: Gauge,
    pub commits: Counter,
    pub operations: Histogram,
    pub failures: Counter,
    pub retries: Counter,
    pub stuck: Gauge,
    pub rows: LabelledGauge,
    pub drift: Counter,
    pub contested: Gauge,
    pub waiting_pods: Gauge,
    pub portless_pods: Gauge,
    pub wrong_cni: Gauge,
    pub unenforced: Gauge,
    pub over_budget: LabelledGauge,
    pub findings: LabelledGauge,
    pub dns_names: LabelledGauge,
    pub dns_addresses: Gauge,
    pub dns_ignored: Gauge,
    pub dns_lookups: Counter,
    pub dns_failures: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("ovn_netpol");
        registry.register("build", "The version of the program", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        let r = &mut registry;
        Self {
            ready: add(r, "ready", "1 while /readyz answers 200"),
            leader: add(r, "leader", "1 while this instance is the one that writes"),
            connected: add(r, "nb_connected", "1 while the northbound database is connected"),
            watching: add(r, "watch_up", "1 while a kind is listed and watched"),
            latency: register(
                r,
                "event_to_commit_seconds",
                "From an event's arrival to its commit",
                Histogram::new(exponential_buckets(0.000_25, 2.0, 18)),
            ),
            flows_latency: register(
                r,
                "event_to_flows_seconds",
                "From an event's arrival until every node has installed its flows, for a sample of the events",
                Histogram::new(exponential_buckets(0.004, 2.0, 16)),
            ),
            flows_lag: add(r, "flows_lag_seconds", "For how long some node has lacked the flows of a committed change"),
            busy: add(r, "busy_seconds", "Time spent on handling, compiling and diffing"),
            queue_depth: add(
                r,
                "queue_depth",
                "Namespaces and other units of work that are queued, in flight or backing off",
            ),
            commits: add(r, "transactions", "Transactions committed"),
            operations: register(
                r,
                "transaction_operations",
                "Operations in a committed transaction",
                Histogram::new(exponential_buckets(1.0, 4.0, 9)),
            ),
            failures: add(r, "transaction_failures", "Transactions that the database refused"),
            retries: add(r, "retries", "Units of work queued again after a refusal"),
            stuck: add(r, "failing_keys", "Units of work that have been refused three times or more in a row"),
            rows: add(r, "rows_owned", "Our rows in the database"),
            drift: add(r, "drift_repairs", "Rows changed by someone else and queued for repair"),
            contested: add(r, "contested_rows", "Rows that another client keeps changing back"),
            waiting_pods: add(r, "pods_waiting_for_port", "Pods that have no switch port yet"),
            portless_pods: add(
                r,
                "running_pods_without_port",
                "Running pods that have no switch port, and so no rules",
            ),
            wrong_cni: add(
                r,
                "cni_mismatch",
                "1 while the other --cni profile would match running pods that this one does not",
            ),
            unenforced: add(r, "policies_not_enforced", "Policies that are not enforced as written"),
            over_budget: add(r, "over_budget", "Policies and pods that are past their namespace's budget"),
            findings: add(r, "findings", "What `ovn-netpol check` would report, as of the last ten minutes"),
            dns_names: add(r, "dns_names", "Domain names in policies, by how they resolve"),
            dns_addresses: add(r, "dns_addresses", "Addresses that those names have"),
            dns_ignored: add(
                r,
                "dns_ignored_addresses",
                "Those of them that are ignored, since they are inside the cluster",
            ),
            dns_lookups: add(r, "dns_lookups", "Lookups of a name, in both families"),
            dns_failures: add(r, "dns_lookup_failures", "Lookups in which no server answered for some family"),
            registry,
        }
    }
}
