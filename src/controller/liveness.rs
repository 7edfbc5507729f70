//! A thread of their own for the probes and the Lease, so that they never wait for a busy engine.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::{oneshot, watch};

use super::heartbeat::Heartbeat;
use super::{Metrics, http};
use crate::clients::kubernetes::{ApiServer, Candidate, Election, LeaseOptions, Role};

const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Candidacy {
    pub cluster: ApiServer,
    pub lease: LeaseOptions,
    pub candidate: Arc<Candidate>,
    pub role: watch::Sender<Role>,
}

pub struct Liveness {
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Liveness {
    pub fn start(
        listener: std::net::TcpListener,
        metrics: Arc<Metrics>,
        heartbeat: Arc<Heartbeat>,
        candidacy: Option<Candidacy>,
    ) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // A listener and a client do their I/O on the runtime that they were made in.
        let (listener, mut election) = {
            let _inside = runtime.enter();
            let election = candidacy.map(|Candidacy { cluster, lease, candidate, role }| {
                anyhow::Ok((Election::new(cluster.client()?, lease), candidate, role))
            });
            (tokio::net::TcpListener::from_std(listener)?, election.transpose()?)
        };
        let ((stop, stopping), (done, stopped)) = (oneshot::channel(), oneshot::channel());
        let tasks = async move {
            let standing = election
                .as_mut()
                .map(|(election, candidate, role)| election.run(role.clone(), candidate, || heartbeat.has_stopped()));
            tokio::select! {
                never = http::serve(listener, metrics, heartbeat.clone()) => match never {},
                Some(never) = OptionFuture::from(standing) => match never {},
                _ = stopping => {}
            }
            if let Some((election, ..)) = election {
                election.resign().await;
            }
            let _ = done.send(());
        };
        std::thread::Builder::new().name("liveness".to_owned()).spawn(move || runtime.block_on(tasks))?;
        Ok(Self { stop, stopped })
    }

    /// Gives up the Lease, if the API server answers in time.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(RESIGN_TIMEOUT, self.stopped).await;
    }
}
