//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::Metrics;

const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) -> Infallible {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = metrics.clone();
        let service = service_fn(move |request| std::future::ready(respond(request.uri().path(), &metrics)));
        tokio::spawn(timeout(
            CONNECTION_LIMIT,
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service),
        ));
    }
}

fn respond(path: &str, metrics: &Metrics) -> http::Result<Response<String>> {
    let (status, text) = match path {
        "/metrics" => return Response::builder().header(header::CONTENT_TYPE, OPEN_METRICS).body(metrics.render()),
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
