//! Leader election on a Lease. The Lease decides who should write; the fence
//! in the database is what stops anyone else.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, DeleteParams, ObjectMeta, PostParams};
use model::objects::Name;
use tokio::sync::{Notify, watch};

use super::{RequestError, request};
use crate::clients::backoff::Backoff;

/// How often a standby looks at the Lease.
const POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Role {
    /// The Lease cannot be read or renewed, or this instance cannot write.
    #[default]
    Unknown,
    Standby,
    Leader {
        /// Different for each term of each leader.
        token: Name,
        /// The Lease was still ours at some moment after this.
        confirmed: Instant,
    },
}

/// What the controller tells its election.
#[derive(Default)]
pub struct Candidate {
    /// Whether it has its lists and its database, and so could write.
    pub can_write: AtomicBool,
    /// Asks for a look at the Lease at once, at which a leader renews it.
    pub renew_now: Notify,
}

pub struct LeaseOptions {
    /// `None` for the client's own.
    pub namespace: Option<String>,
    pub name: String,
    pub duration: Duration,
}

enum LeaseHolder {
    Us,
    Another,
}

pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    /// The Lease as last seen, and since when. Expiry goes by our own clock alone.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub fn new(client: kube::Client, LeaseOptions { namespace, name, duration }: LeaseOptions) -> Self {
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().to_owned());
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| super::NAME.to_owned());
        Self {
            api: Api::namespaced(client, &namespace),
            name,
            identity: format!("{host}_{}", uuid::Uuid::new_v4()),
            duration,
            seen: None,
        }
    }

    pub async fn run(
        &mut self,
        role: watch::Sender<Role>,
        candidate: &Candidate,
        is_stuck: impl Fn() -> bool,
    ) -> Infallible {
        let (mut backoff, mut term, mut last_able) = (Backoff::for_api_server(), 0, Instant::now());
        loop {
            let started = Instant::now();
            let current = role.borrow().clone();
            let leading = matches!(current, Role::Leader { .. });
            if candidate.can_write.load(Ordering::Relaxed) && !is_stuck() {
                last_able = started;
            } else if !leading || last_able.elapsed() > self.duration {
                // An instance that cannot write must not keep the Lease from one that can.
                role.send_replace(Role::Unknown);
                if leading {
                    tracing::warn!(
                        "giving up the Lease after {:?} without the northbound database or a working engine",
                        self.duration
                    );
                    self.resign().await;
                }
                let _ = tokio::time::timeout(POLL, candidate.renew_now.notified()).await;
                continue;
            }
            let outcome = self.try_to_hold().await;
            match &outcome {
                Ok(_) => backoff.succeed(),
                // Someone else wrote first, and the next round will show who.
                Err(error) if error.code == 409 => {}
                Err(error) => backoff.warn_once(&anyhow::anyhow!("{error}")),
            }
            let (next, pause) = match (outcome, current) {
                (Ok(LeaseHolder::Us), Role::Leader { token, .. }) => {
                    (Role::Leader { token, confirmed: started }, self.duration / 5)
                }
                (Ok(LeaseHolder::Us), _) => {
                    term += 1;
                    (
                        Role::Leader { token: format!("{}/{term}", self.identity).into(), confirmed: started },
                        self.duration / 5,
                    )
                }
                (Ok(LeaseHolder::Another), _) => (Role::Standby, POLL),
                (Err(_), Role::Leader { token, confirmed }) if confirmed.elapsed() < self.duration * 2 / 3 => {
                    (Role::Leader { token, confirmed }, POLL)
                }
                (Err(error), Role::Standby) if error.code == 409 => (Role::Standby, POLL),
                (Err(_), _) => (Role::Unknown, POLL),
            };
            role.send_replace(next);
            let _ = tokio::time::timeout(pause, candidate.renew_now.notified()).await;
        }
    }

    /// Gives the Lease up if it is ours, so that a standby need not wait for it to expire.
    pub async fn resign(&self) {
        if let Err(error) = self.release().await {
            tracing::warn!("{error}; the Lease is left to expire");
        }
    }

    async fn release(&self) -> Result<(), RequestError> {
        let Some(mut lease) = request("get", "leases", self.api.get_opt(&self.name)).await? else { return Ok(()) };
        if let Some(spec) = lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity)) {
            spec.holder_identity = None;
            request("update", "leases", self.api.replace(&self.name, &PostParams::default(), &lease)).await?;
        }
        Ok(())
    }

    async fn try_to_hold(&mut self) -> Result<LeaseHolder, RequestError> {
        let found = request("get", "leases", self.api.get_opt(&self.name)).await?;
        let mut spec = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let since = self.seen.take().filter(|(seen, _)| *seen == spec).map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((spec.clone(), since));

        let now = Some(MicroTime(Timestamp::now()));
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            let theirs = spec
                .lease_duration_seconds
                .and_then(|seconds| seconds.try_into().ok())
                .map_or(self.duration, Duration::from_secs);
            if !holder.is_empty() && since.elapsed() < theirs {
                return Ok(LeaseHolder::Another);
            }
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = self.duration.as_secs().try_into().ok();
        spec.renew_time = now;

        let params = PostParams::default();
        match found {
            Some(lease) => {
                request("update", "leases", self.api.replace(&self.name, &params, &Lease { spec: Some(spec), ..lease }))
                    .await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                request("create", "leases", self.api.create(&params, &Lease { metadata, spec: Some(spec) })).await?
            }
        };
        Ok(LeaseHolder::Us)
    }
}

/// Returns the Lease's namespace and name, if it existed.
pub async fn delete_lease(
    client: kube::Client,
    namespace: Option<&str>,
    name: &str,
    dry_run: bool,
) -> Result<Option<String>, RequestError> {
    let namespace = namespace.unwrap_or(client.default_namespace()).to_owned();
    let (api, params) =
        (Api::<Lease>::namespaced(client, &namespace), DeleteParams { dry_run, ..DeleteParams::default() });
    match request("delete", "leases", api.delete(name, &params)).await {
        Err(error) if error.code == 404 => Ok(None),
        outcome => outcome.map(|_| Some(format!("{namespace}/{name}"))),
    }
}
