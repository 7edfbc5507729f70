//! Accepts connections, bounds what they can cost, and routes their requests.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http::{Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Responder;
use super::relay::Relay;

/// Those of callers who have shown a ticket do not count. `relay.rs` bounds them.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// A connection serves one request, and gets this long for it or for showing a ticket.
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// The client must have been made on the runtime that runs this.
pub async fn serve(listener: TcpListener, client: kube::Client, responder: impl Responder) -> Infallible {
    let relay = Arc::new(Relay::new(client, responder));
    let mut connections = VecDeque::<(JoinHandle<()>, Arc<AtomicBool>)>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|(task, has_ticket)| !task.is_finished() && !has_ticket.load(Ordering::Relaxed));
        // The oldest makes room. To turn the newest away would let idle connections fail the probes.
        if connections.len() == MAX_CONNECTIONS
            && let Some((oldest, _)) = connections.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let has_ticket = Arc::<AtomicBool>::default();
        connections.push_back((tokio::spawn(converse(stream, relay.clone(), has_ticket.clone())), has_ticket));
    }
}

async fn converse(stream: TcpStream, relay: Arc<Relay<impl Responder>>, has_ticket: Arc<AtomicBool>) {
    let service = service_fn(|request| respond(request, &relay, &has_ticket));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if timeout(MAX_CONNECTION_TIME, &mut connection).await.is_err() && has_ticket.load(Ordering::Relaxed) {
        let _ = connection.await;
    }
}

async fn respond<R: Responder>(
    request: Request<Incoming>,
    relay: &Relay<R>,
    has_ticket: &AtomicBool,
) -> http::Result<Response<Body>> {
    let of_probe = |outcome: Result<(), &str>| match outcome {
        Ok(()) => (StatusCode::OK, "ok".to_owned()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause.to_owned()),
    };
    let (status, text) = match request.uri().path() {
        "/metrics" => {
            let mut text = String::new();
            // Writing to a string cannot fail.
            let _ = encode(&mut text, relay.responder.metrics());
            return Response::builder().header(header::CONTENT_TYPE, OPEN_METRICS).body(whole(text));
        }
        "/healthz" => of_probe(relay.responder.health()),
        "/readyz" => of_probe(relay.responder.health().and(relay.responder.readiness())),
        path if path == R::PEERS.route => match relay.answer(request.into_body()).await {
            Ok(lines) => {
                has_ticket.store(true, Ordering::Relaxed);
                let body = StreamBody::new(lines.map(|line| Ok(Frame::data(line)))).boxed_unsync();
                return Response::builder().header(header::CONTENT_TYPE, "application/jsonl").body(body);
            }
            Err(refusal) => refusal,
        },
        _ => (StatusCode::NOT_FOUND, format!("the routes are /healthz, /readyz, /metrics and {}", R::PEERS.route)),
    };
    Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain").body(whole(text + "\n"))
}

fn whole(text: String) -> Body {
    Full::new(text.into()).boxed_unsync()
}
