//! Sends a request, and reads its reply line by line.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{Bytes, BytesMut};
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use http_body_util::{BodyDataStream, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::time::timeout;

use super::Reply;

/// A server that has nothing to say sends an empty line this often.
pub const HEARTBEAT: Duration = Duration::from_secs(3);
const SILENCE: Duration = Duration::from_secs(12);
const MAX_LINE: usize = 1 << 20;

/// Straight to a pod, at `HOST:PORT`.
pub async fn post_to(address: &str, route: &str, body: Bytes) -> anyhow::Result<Lines> {
    let request = http::Request::post(format!("http://{address}{route}")).body(Full::new(body))?;
    let response = Client::builder(TokioExecutor::new()).build_http().request(request).await;
    let response = response.map_err(|error| anyhow!("{address}: {}", anyhow::Error::new(error).root_cause()))?;
    Lines::of(response).await
}

pub struct Lines {
    body: BoxStream<'static, anyhow::Result<Bytes>>,
    buffer: BytesMut,
    last_line: Bytes,
}

impl Lines {
    /// A refusal becomes an error.
    pub async fn of<Body>(response: http::Response<Body>) -> anyhow::Result<Self>
    where
        Body: hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let status = response.status();
        let mut body = BodyDataStream::new(response.into_body()).map_err(anyhow::Error::new).boxed();
        if !status.is_success() {
            let text = body.try_next().await?.unwrap_or_default();
            // The API server words its own refusals as a Status.
            let refusal: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
            bail!("{}", refusal["message"].as_str().unwrap_or(String::from_utf8_lossy(&text).trim()));
        }
        Ok(Self { body, buffer: BytesMut::new(), last_line: Reply::<()>::End.to_line() })
    }

    /// The next line with its line break, or `None` once the reply is complete. It loses nothing if it is cancelled.
    pub async fn next(&mut self) -> anyhow::Result<Option<Bytes>> {
        loop {
            match memchr::memchr(b'\n', &self.buffer).map(|end| self.buffer.split_to(end + 1).freeze()) {
                Some(line) if line == self.last_line => return Ok(None),
                Some(line) if line.len() > 1 => return Ok(Some(line)),
                Some(_) => {}
                None => self.fill().await?,
            }
        }
    }

    async fn fill(&mut self) -> anyhow::Result<()> {
        ensure!(self.buffer.len() < MAX_LINE, "a line of its reply is too long");
        let chunk = timeout(SILENCE, self.body.next()).await.map_err(|_| anyhow!("it was silent for {SILENCE:?}"))?;
        self.buffer.extend_from_slice(&chunk.and_then(Result::ok).context("its reply was cut short")?);
        Ok(())
    }
}
