//! Reads the counters of our ACLs' flows at intervals, and follows the two databases to know which flows those are.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use analysis::agent::AclOrigins;
use anyhow::Context;
use engine::northbound::DATABASE;
use jiff::Timestamp;
use model::objects::Kind;
use serde_json::Value;
use tokio::time::sleep;

use super::CountingConfig;
use super::state::Shared;
use crate::clients::backoff::Backoff;
use crate::clients::openflow::read_counters;
use crate::clients::ovsdb::{Message, RpcConnection};
use crate::clients::southbound;

const MONITOR: &str = "origins";
/// How late a reading may be before the counts have a gap. It leaves time for a restart.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const LIST_POLL: Duration = Duration::from_millis(100);

/// OpenFlow goes on counting while this fails, so the next reading makes up for it, but for the flows that have gone.
pub async fn run(config: CountingConfig, kinds: &[Kind], state: &Shared) -> anyhow::Result<Infallible> {
    // Every node may be asking the same servers.
    let mut backoff = Backoff::for_api_server();
    while !state.lock().has_listed_all() {
        sleep(LIST_POLL).await;
    }
    loop {
        let Err(error) = count_until_failure(&config, kinds, state, &mut backoff).await;
        backoff.warn_once(&error);
        state.lock().counter_problem = Some(format!("{error:#}"));
        state.lock().metrics.counting.set(0);
        backoff.back_off(Duration::ZERO).await;
    }
}

async fn count_until_failure(
    config: &CountingConfig,
    kinds: &[Kind],
    state: &Shared,
    backoff: &mut Backoff,
) -> anyhow::Result<Infallible> {
    // No rows are loaded for a bridge that cannot be read.
    read_counters(&config.bridge_socket, &[]).await?;
    let origins = RefCell::new(AclOrigins::default());
    let northbound =
        load(config.northbound.connect().await?, DATABASE, AclOrigins::northbound_request(), &origins).await?;
    let southbound = config.southbound.connect().await?;
    let southbound = load(southbound, southbound::DATABASE, AclOrigins::southbound_request(), &origins).await?;
    let count = async {
        loop {
            let (started, cookies) = (Instant::now(), origins.borrow().cookies(kinds));
            let flows = read_counters(&config.bridge_socket, &Vec::from_iter(cookies.keys().copied())).await?;
            {
                let mut state = state.lock();
                state.counters.note_pause(config.period + LONGEST_PAUSE, Timestamp::now());
                state.count(&flows, &cookies);
                state.counter_problem = None;
                state.metrics.counting.set(1);
                state.metrics.reading_time.set(started.elapsed().as_secs_f64());
            }
            drop((flows, cookies));
            backoff.succeed();
            sleep(config.period).await;
        }
    };
    tokio::select! {
        outcome = count => outcome,
        outcome = follow(northbound, &origins) => outcome.context("lost the northbound database"),
        outcome = follow(southbound, &origins) => outcome.context("lost the southbound database"),
    }
}

async fn load(
    mut connection: RpcConnection,
    database: &str,
    request: Value,
    origins: &RefCell<AclOrigins>,
) -> anyhow::Result<RpcConnection> {
    let rows = connection.call("monitor_cond", (database, MONITOR, request)).await?;
    origins.borrow_mut().update(&rows)?;
    Ok(connection)
}

async fn follow(mut connection: RpcConnection, origins: &RefCell<AclOrigins>) -> anyhow::Result<Infallible> {
    loop {
        if let Message::Update { monitor, tables } = connection.recv().await?
            && monitor == MONITOR
        {
            origins.borrow_mut().update(&tables)?;
        }
    }
}
