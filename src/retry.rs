//! Paces the attempts to reach a server, and keeps its log lines from repeating.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
const EXCUSES: usize = 10;
const REPEAT_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Retry {
    failures: usize,
    said: Option<(String, Instant)>,
}

impl Retry {
    /// Counts a failure that is not worth a warning unless it lasts. Returns false once it has.
    pub fn excuse(&mut self) -> bool {
        self.failures += 1;
        self.failures <= EXCUSES
    }

    pub fn succeed(&mut self) {
        self.failures = 0;
        if let Some((said, _)) = self.said.take() {
            tracing::info!(was = said, "recovered");
        }
    }

    pub fn complain(&mut self, error: &anyhow::Error) {
        let text = format!("{error:#}");
        if self.said.as_ref().is_none_or(|(said, at)| *said != text || at.elapsed() > REPEAT_AFTER) {
            tracing::warn!("{text}; retrying");
            self.said = Some((text, Instant::now()));
        }
    }

    pub async fn wait(&mut self, error: &anyhow::Error) {
        self.complain(error);
        tokio::time::sleep(BACKOFF.build().nth(self.failures.min(16)).unwrap_or_default()).await;
        self.failures += 1;
    }
}
