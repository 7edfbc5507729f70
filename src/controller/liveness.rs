//! A thread of their own for the probes and the Lease, so that they never wait for a busy engine.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::{oneshot, watch};

use super::routes::Routes;
use crate::clients::kubernetes::{ApiServer, Candidate, Election, LeaseOptions, Role};
use crate::server;

const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Candidacy {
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
        cluster: &ApiServer,
        routes: Routes,
        candidacy: Option<Candidacy>,
    ) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // A listener and a client do their I/O on the runtime that they were made in.
        let (listener, client) = {
            let _inside = runtime.enter();
            (tokio::net::TcpListener::from_std(listener)?, cluster.client()?)
        };
        let mut election = candidacy
            .map(|Candidacy { lease, candidate, role }| (Election::new(client.clone(), lease), candidate, role));
        let ((stop, stopping), (done, stopped)) = (oneshot::channel(), oneshot::channel());
        let heartbeat = routes.heartbeat.clone();
        let tasks = async move {
            let standing = election
                .as_mut()
                .map(|(election, candidate, role)| election.run(role.clone(), candidate, || heartbeat.has_stopped()));
            tokio::select! {
                never = server::serve(listener, client, routes) => match never {},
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
