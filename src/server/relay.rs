//! Answers a command's question: checks its tickets, puts it to every peer, and merges their replies.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures::future::{join_all, ready};
use futures::stream::{self, BoxStream, StreamExt};
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use model::objects::Name;
use tokio::time::timeout;

use super::peers::{self, Peer};
use super::{Outcome, Responder};
use crate::clients::kubernetes::Scope;
use crate::clients::relay::{HEARTBEAT, Lines, Reply, Request, post_to};

const MAX_REQUEST_BYTES: usize = 128 << 10;
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// The most replies under way for one namespace, or for the whole cluster. A question takes two on the pod that relays it.
const MAX_REPLIES_EACH: usize = 16;
/// The most for all namespaces together, so that tenants cannot keep the cluster's operators out.
const MAX_REPLIES_FOR_TENANTS: usize = 128;

pub struct Relay<R> {
    pub responder: R,
    client: kube::Client,
    /// By namespace, a value of which each reply under way holds a clone. The empty name is the cluster.
    replies: Mutex<BTreeMap<Name, Arc<()>>>,
}

impl<R: Responder> Relay<R> {
    pub fn new(client: kube::Client, responder: R) -> Self {
        Self { responder, client, replies: Mutex::default() }
    }

    pub async fn answer(&self, body: Incoming) -> Outcome {
        let request = read::<R>(body).await.map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))?;
        request.tickets.verify(&self.client).await.map_err(|error| (StatusCode::FORBIDDEN, format!("{error:#}")))?;
        let place = self.take_place(&request.tickets.scope);
        let place = place.ok_or((StatusCode::TOO_MANY_REQUESTS, "too many commands are asking at once".to_owned()))?;
        let lines = if request.is_relayed { Ok(self.own_lines(request)) } else { self.lines_of_all(request).await };
        let lines = lines.map_err(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")))?;
        let lines = lines.chain(stream::once(ready(Reply::<()>::End.to_line()))).boxed();
        let with_heartbeats = stream::unfold((lines, place), async |(mut lines, place)| {
            let line = timeout(HEARTBEAT, lines.next()).await.unwrap_or(Some(Bytes::from_static(b"\n")))?;
            Some((line, (lines, place)))
        });
        // A proxy passes the headers on only with the first bytes of the body.
        Ok(stream::once(ready(Bytes::from_static(b"\n"))).chain(with_heartbeats).boxed())
    }

    fn take_place(&self, scope: &Scope) -> Option<Arc<()>> {
        let mut replies = self.replies.lock().unwrap_or_else(PoisonError::into_inner);
        let count = |place: &Arc<()>| Arc::strong_count(place) - 1;
        replies.retain(|_, place| count(place) > 0);
        let is_full = *scope != Scope::Cluster && replies.values().map(count).sum::<usize>() >= MAX_REPLIES_FOR_TENANTS;
        let place = replies.entry(scope.namespaces().into_iter().min()?).or_default();
        (!is_full && count(place) < MAX_REPLIES_EACH).then(|| place.clone())
    }

    fn own_lines(&self, request: Request<R::Question>) -> BoxStream<'static, Bytes> {
        let node = self.responder.node();
        let to_line = move |part: anyhow::Result<R::Part>| match part {
            Ok(part) => Reply::Part(node.clone(), part).to_line(),
            Err(error) => failure(node.clone(), &error),
        };
        self.responder.answer(request.tickets.scope, request.question).map(to_line).boxed()
    }

    async fn lines_of_all(&self, mut request: Request<R::Question>) -> anyhow::Result<BoxStream<'static, Bytes>> {
        let peers = peers::list(&self.client, R::PEERS.label).await?;
        let mut uncovered = self.responder.expected_nodes().await;
        request.is_relayed = true;
        let streams = if peers.is_empty() {
            // This process does not run in a pod.
            uncovered.retain(|node| *node != self.responder.node());
            vec![self.own_lines(request)]
        } else {
            uncovered.retain(|node| peers.iter().all(|peer| peer.node != *node));
            let body = Bytes::from(serde_json::to_vec(&request)?);
            join_all(peers.into_iter().map(|peer| lines_of_peer(peer, R::PEERS.route, body.clone()))).await
        };
        let uncovered = uncovered.into_iter().map(|node| failure(node, &anyhow!("it has no {}", R::PEERS.noun)));
        Ok(stream::iter(uncovered).chain(stream::select_all(streams)).boxed())
    }
}

async fn read<R: Responder>(body: Incoming) -> anyhow::Result<Request<R::Question>> {
    let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    serde_json::from_slice(&body.to_bytes()).context("this is no question that this version of ovn-netpol knows")
}

/// It returns once the peer has checked the tickets, so that the caller may then delete them.
async fn lines_of_peer(Peer { node, address }: Peer, route: &str, body: Bytes) -> BoxStream<'static, Bytes> {
    let open = async {
        let address = address.context("its pod has not started")?.to_string();
        let lines = timeout(PEER_TIMEOUT, post_to(&address, route, body)).await;
        lines.map_err(|_| anyhow!("{address} said nothing within {PEER_TIMEOUT:?}"))?
    };
    let forward = move |lines: Option<anyhow::Result<Lines>>| {
        let node = node.clone();
        async move {
            let outcome = match lines? {
                Ok(mut lines) => lines.next().await.map(|line| (line, lines)),
                Err(error) => Err(error),
            };
            match outcome {
                Ok((line, lines)) => Some((line?, Some(Ok(lines)))),
                Err(error) => Some((failure(node, &error), None)),
            }
        }
    };
    stream::unfold(Some(open.await), forward).boxed()
}

fn failure(node: Name, error: &anyhow::Error) -> Bytes {
    Reply::<()>::Failed(node, format!("{error:#}")).to_line()
}
