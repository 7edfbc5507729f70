//! Turns holding the Lease into the right to write.
//!
//! A leader (1) reads the fence, (2) renews the Lease, and (3) swaps its own
//! token for what it read. A leader that is paused and deposed at any point
//! either fails step 2, or finds at step 3 or in a later transaction that the
//! fence has moved. No clock is trusted.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use engine::compile::Names;
use engine::northbound::{Fence, Replica};
use engine::ovsdb::{Failure, Operation};
use engine::reconcile::Engine;
use model::objects::Name;
use tokio::sync::watch;

use crate::clients::kubernetes::{Candidate, Role};

/// The transaction id of a claim. The engine counts up from 1.
const CLAIM: u64 = 0;
const CLAIM_PAUSE: Duration = Duration::from_millis(500);

struct SeenFence {
    holder: Option<Name>,
    /// A claim goes ahead only once the Lease has been renewed after this moment.
    since: Instant,
}

pub struct Leadership<'a> {
    role: watch::Receiver<Role>,
    candidate: &'a Candidate,
    seen: Option<SeenFence>,
    claiming: bool,
    /// Our token, while the fence holds it.
    token: Option<Name>,
}

impl<'a> Leadership<'a> {
    pub fn new(role: watch::Receiver<Role>, candidate: &'a Candidate) -> Self {
        Self { role, candidate, seen: None, claiming: false, token: None }
    }

    pub fn role(&self) -> Role {
        self.role.borrow().clone()
    }

    pub async fn changed(&mut self) {
        if self.role.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub fn forget_fence(&mut self) {
        (self.seen, self.claiming) = (None, false);
    }

    /// Tells the engine whether it may write. Returns a claim to send, if it is time for one.
    pub fn advance(&mut self, engine: &mut Engine) -> Option<(u64, Vec<Operation>)> {
        let was_warm = self.candidate.can_write.swap(engine.is_warm(), Ordering::Relaxed);
        if engine.is_warm() && !was_warm {
            self.candidate.renew_now.notify_one();
        }
        self.check_fence(engine);
        let Role::Leader { token, confirmed } = self.role() else { return None };
        let (fence, replica) = fence(engine).filter(|_| self.token.is_none() && !self.claiming)?;
        let SeenFence { since, .. } = self.seen.as_ref()?;
        if confirmed <= *since {
            if *since <= Instant::now() {
                self.candidate.renew_now.notify_one();
            }
            return None;
        }
        self.claiming = true;
        Some((CLAIM, fence.claim(replica, &token)))
    }

    /// The operation that must lead each of the engine's transactions.
    pub fn guard(&self, engine: &Engine) -> Option<Operation> {
        let (fence, replica) = fence(engine)?;
        Some(fence.require(replica, self.token.as_ref()?))
    }

    pub fn finish(&mut self, engine: &mut Engine, id: u64, outcome: Result<(), Failure>, now: Instant) {
        if id != CLAIM {
            // If the guard is what failed, the engine stands down here and ignores the reply.
            self.check_fence(engine);
            let unguarded =
                |failure: Failure| Failure { index: failure.index.and_then(|index| index.checked_sub(1)), ..failure };
            return engine.finish(id, outcome.map_err(unguarded), now);
        }
        self.claiming = false;
        if let (Err(failure), Some(SeenFence { since, .. })) = (outcome, &mut self.seen) {
            tracing::warn!(
                reason = failure.reason,
                "cannot claim the leader's row in the northbound database; retrying"
            );
            *since = now + CLAIM_PAUSE;
        }
    }

    pub fn check_fence(&mut self, engine: &mut Engine) {
        let holder = fence(engine).map(|(fence, replica)| fence.holder(replica));
        if holder.as_ref() != self.seen.as_ref().map(|seen| &seen.holder) {
            self.seen = holder.clone().map(|holder| SeenFence { holder, since: Instant::now() });
        }
        let token = holder
            .flatten()
            .filter(|holder| matches!(&*self.role.borrow(), Role::Leader { token, .. } if token == holder));
        match (&self.token, &token) {
            (None, Some(token)) => tracing::info!(%token, "leading"),
            (Some(_), None) => tracing::info!("no longer leading"),
            _ => {}
        }
        engine.set_leading(token.is_some());
        self.token = token;
    }
}

fn fence(engine: &Engine) -> Option<(Fence, &Replica)> {
    let replica = engine.replica()?;
    Some((Fence(Names::new(replica.facts()).fence()), replica))
}
