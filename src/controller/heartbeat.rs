//! Tells a busy engine from a stuck one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub struct Heartbeat {
    started: Instant,
    /// Milliseconds from `started` to the last beat.
    last: AtomicU64,
    limit: Duration,
}

impl Heartbeat {
    pub fn new(limit: Duration) -> Self {
        Self { started: Instant::now(), last: AtomicU64::new(0), limit }
    }

    pub fn beat(&self) {
        self.last.store(self.started.elapsed().as_millis() as u64, Ordering::Relaxed);
    }

    pub fn has_stopped(&self) -> bool {
        self.started.elapsed() > Duration::from_millis(self.last.load(Ordering::Relaxed)) + self.limit
    }
}
