//! The agent on each node. It only reads, and enforcement never depends on it.
//!
//! ```text
//! watches ---------------+
//! ACL log (a thread) ----+--> State --+--> HTTP: metrics, and the answers for `observe` and `usage`
//! NB, SB --> counters ---+            +--> a file, for the next start
//! ```

mod counting;
mod log;
mod metrics;
mod routes;
mod saved;
mod state;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use engine::index::Settings;
use futures::future::{FutureExt, LocalBoxFuture};
use futures::stream::{FuturesUnordered, StreamExt};
use model::objects::Name;
pub use routes::{AgentAnswer, AgentQuestion, Coverage};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::routes::Routes;
use self::saved::SavedState;
use self::state::{Shared, State};
use crate::clients::backoff::Backoff;
use crate::clients::kubernetes::{Source, WatchEvent};
use crate::clients::northbound::Database;
use crate::clients::southbound::Southbound;
use crate::server;

/// After a crash the log is read again from where it was at the last save, so nothing is lost by saving seldom.
const SAVE_PERIOD: Duration = Duration::from_secs(60);
const EVENT_BACKLOG: usize = 256;

pub struct Config {
    pub client: kube::Client,
    pub settings: Settings,
    pub node: Name,
    /// The first of these that can be bound.
    pub listen: Vec<SocketAddr>,
    pub acl_log: PathBuf,
    pub state_file: Option<PathBuf>,
    pub max_flows: usize,
    pub counting: CountingConfig,
}

pub struct CountingConfig {
    pub northbound: Database,
    pub southbound: Southbound,
    pub bridge_socket: PathBuf,
    pub period: Duration,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let Config { client, settings, node, listen, acl_log, state_file, max_flows, counting } = config;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(&listen[..])
        .await
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", listen[0]))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %node, listen = %listener.local_addr()?, "starting");
    let saved = state_file.as_deref().map(SavedState::load).unwrap_or_default();
    let state = Shared::new(State::new(settings.clone(), node, max_flows, saved));
    log::start(acl_log, state.clone())?;

    let (events, inbox) = mpsc::channel(EVENT_BACKLOG);
    let mut tasks = FuturesUnordered::<LocalBoxFuture<anyhow::Result<Infallible>>>::new();
    for source in Source::each(&client, &settings.kinds, &settings.cni) {
        tasks.push(source.follow(events.clone()).boxed_local());
    }
    tasks.push(apply_events(inbox, &state).boxed_local());
    tasks.push(counting::run(counting, &settings.kinds, &state).boxed_local());
    tasks.push(save_regularly(state_file.as_ref(), &state).boxed_local());
    tasks.push(server::serve(listener, client, Routes::new(state.clone())).map(Ok).boxed_local());
    let outcome = tokio::select! {
        Some(Err(error)) = tasks.next() => Err(error),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    let saved = state.lock().save();
    outcome.and(state_file.as_ref().map_or(Ok(()), |file| saved.write(file)))
}

async fn apply_events(mut inbox: mpsc::Receiver<WatchEvent>, state: &Shared) -> anyhow::Result<Infallible> {
    loop {
        let event = inbox.recv().await.context("every watch has ended")?;
        state.lock().apply(event);
    }
}

async fn save_regularly(file: Option<&PathBuf>, state: &Shared) -> anyhow::Result<Infallible> {
    let (mut warnings, mut ticks) = (Backoff::for_database(), tokio::time::interval(SAVE_PERIOD));
    loop {
        // The first tick comes at once, so a file that cannot be written is told of at the start.
        ticks.tick().await;
        state.lock().forget_what_is_gone();
        let Some(file) = file.cloned() else { continue };
        let saved = state.lock().save();
        match tokio::task::spawn_blocking(move || saved.write(&file)).await? {
            Ok(()) => warnings.succeed(),
            Err(error) => warnings.warn_once(&error),
        }
    }
}
