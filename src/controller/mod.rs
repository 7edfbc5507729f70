//! The running controller: the tasks that do I/O around the engine.
//!
//! ```text
//! watches ---+                        +--> database --> NB
//! database --+--> inputs --> driver --+--> Events, statuses
//! election --+              (engine)  +--> metrics --> HTTP
//! DNS -------+                        +--> lookups
//! ```

mod backends;
mod checkup;
mod database;
mod dns;
mod driver;
mod heartbeat;
mod input;
mod leadership;
mod liveness;
mod metrics;
mod rivals;
mod routes;
mod sequence;
mod takeover;
mod telemetry;
mod waiting;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use dns::Dns;
pub use dns::DnsConfig;
pub use dns::lookups::DNS_PORT;
use driver::Driver;
use engine::index::Settings;
use engine::reconcile::Engine;
use futures::future::{FutureExt, LocalBoxFuture};
use futures::stream::{FuturesUnordered, StreamExt};
use heartbeat::Heartbeat;
use input::INPUT_BACKLOG;
use leadership::Leadership;
use liveness::{Candidacy, Liveness};
use metrics::Metrics;
use model::kinds;
use model::kinds::known::{EXTENDED_NETWORK_POLICY, STAGED_NETWORK_POLICY};
use model::objects::Name;
use routes::Routes;
use telemetry::Telemetry;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use waiting::Waiting;
pub use waiting::{LaggingNode, WaitAnswer, WaitQuestion};

use crate::clients::kubernetes::{
    ApiServer, Candidate, FlagGroup, LeaseOptions, Published, Role, Source, Versions, publish_events, publish_statuses,
};
use crate::clients::northbound::Database;
use crate::clients::southbound::Southbound;

const EVENT_BACKLOG: usize = 4096;

pub struct Config {
    pub cluster: ApiServer,
    pub database: Database,
    pub southbound: Southbound,
    pub settings: Settings,
    pub dns: DnsConfig,
    /// What to tell the commands.
    pub published: [(FlagGroup, Published); 2],
    /// The first of these that can be bound.
    pub listen: Vec<SocketAddr>,
    pub transaction_size: usize,
    /// How long the engine may make no progress before it counts as stuck.
    pub stall_timeout: Duration,
    /// `None` without leader election.
    pub lease: Option<LeaseOptions>,
    /// With a database on each node, this node.
    pub node: Option<Name>,
}

/// Runs until SIGTERM or SIGINT, and leaves every rule in place. If one task ends, all do.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let Config {
        cluster,
        database,
        southbound,
        settings,
        dns,
        published,
        listen,
        transaction_size,
        stall_timeout,
        lease,
        node,
    } = config;
    let client = cluster.client()?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(&listen[..])
        .await
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", listen[0]))?;
    let enforce =
        settings.kinds.iter().filter(|kind| kind.is_policy()).map(ToString::to_string).collect::<Vec<_>>().join(",");
    tracing::info!(version = env!("CARGO_PKG_VERSION"), cni = %settings.cni.profile().name, enforce, listen = %listener.local_addr()?, "starting");

    let metrics = Arc::new(Metrics::new());
    let (inputs, inbox) = mpsc::channel(INPUT_BACKLOG);
    let (notices, notice_inbox) = mpsc::channel(EVENT_BACKLOG);
    let (statuses, status_inbox) = watch::channel(Vec::new());
    let (role, role_inbox) = watch::channel(Role::Unknown);
    let (candidate, heartbeat) = (Arc::new(Candidate::default()), Arc::new(Heartbeat::new(stall_timeout)));
    let leadership = lease.is_some().then(|| Leadership::new(role_inbox, &candidate));
    let candidacy = lease.map(|lease| Candidacy { lease, candidate: candidate.clone(), role });
    let (versions, (installed, installed_inbox)) = (Versions::default(), watch::channel(0));
    let (via_backends, backend_inbox) = mpsc::channel(INPUT_BACKLOG);
    let waiting = Waiting {
        inputs: via_backends.clone(),
        versions: versions.clone(),
        installed: installed_inbox,
        southbound,
        node: node.clone(),
    };
    let routes = Routes { metrics: metrics.clone(), heartbeat: heartbeat.clone(), waiting };
    let liveness = Liveness::start(listener.into_std()?, &cluster, routes, candidacy)?;
    let telemetry = Telemetry::new(metrics, heartbeat, notices, statuses, node.clone(), &settings.kinds);

    let mut tasks = FuturesUnordered::<LocalBoxFuture<anyhow::Result<Infallible>>>::new();
    for source in Source::each(&client, &settings.kinds, &settings.cni) {
        let may_name_services = [EXTENDED_NETWORK_POLICY, STAGED_NETWORK_POLICY].contains(&source.descriptor.kind);
        let events = if may_name_services { &via_backends } else { &inputs };
        tasks.push(source.follow_and_record(events.clone(), versions.clone()).boxed_local());
    }
    let slices = Source::of_slices(&client, &settings.cni);
    tasks.push(backends::run(slices, via_backends, backend_inbox, inputs.clone()).boxed_local());
    let (first_sync, synced) = oneshot::channel();
    let with_status = kinds::all().filter(|descriptor| descriptor.has_status()).map(|descriptor| descriptor.kind);
    let left_out: Vec<_> = with_status.filter(|kind| !settings.kinds.contains(kind)).collect();
    let left_out = Source::each(&client, &left_out, &settings.cni);
    tasks.push(takeover::announce(synced, client.clone(), published, left_out, node).boxed_local());
    tasks.push(checkup::run(client.clone(), database.clone(), settings.clone(), inputs.clone()).boxed_local());
    let ((lookups, names), (edits, edit_inbox)) = (mpsc::unbounded_channel(), watch::channel(None));
    tasks.push(dns::lookups::run(client.clone(), dns.servers, names, inputs.clone()).boxed_local());
    let resolvers = Source::of_resolvers(&client, &dns.namespace, &settings.cni);
    tasks.push(dns::resolvers::run(resolvers, edit_inbox, inputs.clone()).boxed_local());
    tasks.push(database::run(database, settings.strict_admission, inputs).boxed_local());
    tasks.push(
        Driver::new(
            Engine::new(settings, transaction_size),
            Dns::new(dns.limits, lookups, edits),
            leadership,
            telemetry,
            first_sync,
            installed,
        )
        .run(inbox)
        .boxed_local(),
    );
    tasks.push(publish_events(client.clone(), notice_inbox).boxed_local());
    tasks.push(publish_statuses(client, status_inbox).boxed_local());

    let outcome = tokio::select! {
        Some(Err(error)) = tasks.next() => Err(error),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    drop(tasks);
    liveness.stop().await;
    outcome.inspect(|()| tracing::info!("stopped; the rules stay in place"))
}

/// Makes a panic in any task or thread end the process, so that no controller
/// is left half alive.
pub fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::exit(101);
    }));
}

#[cfg(test)]
mod tests {
    const CHILD: &str = "OVN_NETPOL_TEST_PANIC";

    /// The test runs itself as a child, in which a detached task panics. Tokio alone would carry on.
    #[tokio::test]
    async fn a_panic_in_any_task_ends_the_process() {
        if std::env::var_os(CHILD).is_some() {
            super::exit_on_panic();
            tokio::spawn(async { panic!("on purpose") }).await.unwrap_err();
            return;
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child
            .args(["--exact", "controller::tests::a_panic_in_any_task_ends_the_process"])
            .env(CHILD, "1")
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(101));
        assert!(!String::from_utf8_lossy(&output.stdout).contains("test result"));
    }
}
