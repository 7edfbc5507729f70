//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Metrics;
use super::heartbeat::Heartbeat;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// A connection serves one request, and gets this long for it.
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>, heartbeat: Arc<Heartbeat>) -> Infallible {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes room. To turn the newest away would let idle connections fail the probes.
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let (metrics, heartbeat) = (metrics.clone(), heartbeat.clone());
        let service =
            service_fn(move |request| std::future::ready(respond(request.uri().path(), &metrics, &heartbeat)));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(timeout(MAX_CONNECTION_TIME, connection)));
    }
}

fn respond(path: &str, metrics: &Metrics, heartbeat: &Heartbeat) -> http::Result<Response<String>> {
    let (status, text) = match path {
        "/metrics" => return Response::builder().header(header::CONTENT_TYPE, OPEN_METRICS).body(metrics.render()),
        "/healthz" | "/readyz" if heartbeat.has_stopped() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the engine has made no progress within --stall-timeout")
        }
        "/healthz" => (StatusCode::OK, "ok"),
        "/readyz" if metrics.ready.get() == 1 => (StatusCode::OK, "ok"),
        "/readyz" if metrics.connected.get() == 0 => {
            (StatusCode::SERVICE_UNAVAILABLE, "not connected to the northbound database")
        }
        "/readyz" => {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the API server, the Lease or the first reconciliation")
        }
        _ => (StatusCode::NOT_FOUND, "the routes are /healthz, /readyz and /metrics"),
    };
    Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain").body(format!("{text}\n"))
}
