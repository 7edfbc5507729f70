//! Paces the attempts to reach a server, and keeps its log lines from repeating.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

/// How many failures in a row `tolerate` lets pass.
const TOLERATED: usize = 4;
const REPEAT_AFTER: Duration = Duration::from_secs(60);

pub struct Backoff {
    first_delay: Duration,
    longest_delay: Duration,
    failures: usize,
    last_warning: Option<(String, Instant)>,
}

impl Backoff {
    /// A connection costs the database little, and nothing is enforced without one.
    pub fn for_database() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(2))
    }

    /// Every node may be asking the same API server.
    pub fn for_api_server() -> Self {
        Self::new(Duration::from_millis(250), Duration::from_secs(30))
    }

    fn new(first_delay: Duration, longest_delay: Duration) -> Self {
        Self { first_delay, longest_delay, failures: 0, last_warning: None }
    }

    /// Whether a failure that is normal for a moment has not yet lasted long enough for a warning.
    pub fn tolerate(&self) -> bool {
        self.failures < TOLERATED
    }

    pub fn succeed(&mut self) {
        self.failures = 0;
        if let Some((warning, _)) = self.last_warning.take() {
            tracing::info!(was = warning, "recovered");
        }
    }

    /// The same warning is repeated at most once a minute.
    pub fn warn_once(&mut self, error: &anyhow::Error) {
        let text = format!("{error:#}");
        if self.last_warning.as_ref().is_none_or(|(last, at)| *last != text || at.elapsed() > REPEAT_AFTER) {
            tracing::warn!("{text}; retrying");
            self.last_warning = Some((text, Instant::now()));
        }
    }

    /// Counts a failure, and waits longer than after the one before.
    pub async fn back_off(&mut self, at_least: Duration) {
        tokio::time::sleep(self.next_delay(at_least)).await;
    }

    /// Counts a failure, and says how long to wait.
    pub fn next_delay(&mut self, at_least: Duration) -> Duration {
        // Jitter adds up to as much again.
        let delays = ExponentialBuilder::new()
            .with_min_delay(self.first_delay)
            .with_max_delay(self.longest_delay / 2)
            .with_jitter()
            .without_max_times();
        let delay = delays.build().nth(self.failures.min(16)).unwrap_or_default();
        self.failures += 1;
        delay.max(at_least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_api_server_is_asked_ever_more_seldom_but_at_least_every_30_seconds() {
        let (mut backoff, mut pauses) = (Backoff::for_api_server(), Vec::new());
        for _ in 0..30 {
            let start = tokio::time::Instant::now();
            backoff.back_off(Duration::ZERO).await;
            pauses.push(start.elapsed().as_secs());
        }
        assert_eq!(pauses[0], 0);
        assert!(pauses[6..].iter().all(|pause| (15..=30).contains(pause)), "{pauses:?}");
    }
}
