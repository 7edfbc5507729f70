//! A command's end of the relay.

use std::marker::PhantomData;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::client::Body;
use model::objects::Name;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Lines, Reply, Request, Responders, post_to};
use crate::clients::kubernetes::{Published, Scope, Tickets};

/// The pod that relays gives its peers half of this.
const FIRST_BYTE: Duration = Duration::from_secs(10);
/// The API server picks a pod at random, and that pod's node may be down.
const TRIES: usize = 3;

pub struct Asker {
    client: kube::Client,
    responders: &'static Responders,
    /// One pod's, in place of the API server's proxy.
    address: Option<String>,
    pub scope: Scope,
    unused_tickets: Option<Tickets>,
}

impl Asker {
    /// It asks about the `listed` namespaces. If there are none it asks about the cluster or, failing that, about `own`.
    pub async fn new(
        client: kube::Client,
        responders: &'static Responders,
        address: Option<String>,
        listed: Vec<Name>,
        own: Vec<Name>,
    ) -> anyhow::Result<Self> {
        let tickets = if listed.is_empty() {
            Tickets::create_or(&client, own).await?
        } else {
            Tickets::create(&client, Scope::Namespaces(listed)).await?
        };
        Ok(Self { client, responders, address, scope: tickets.scope.clone(), unused_tickets: Some(tickets) })
    }

    pub async fn ask<Part>(&mut self, question: &impl Serialize) -> anyhow::Result<Replies<Part>> {
        let tickets = match self.unused_tickets.take() {
            Some(tickets) => tickets,
            None => Tickets::create(&self.client, self.scope.clone()).await?,
        };
        let body = serde_json::to_vec(&Request { tickets: tickets.clone(), is_relayed: false, question })?;
        let mut outcome = self.post(&body).await;
        for _ in 1..TRIES {
            if outcome.is_err() && self.address.is_none() {
                outcome = self.post(&body).await;
            }
        }
        // Every pod has checked the tickets before the reply begins.
        tickets.delete(&self.client).await;
        let Responders { noun, advice, .. } = self.responders;
        let lines = outcome.map_err(|error| anyhow!("no {noun} answers: {error:#}; {advice}"))?;
        Ok(Replies { lines, parts: PhantomData })
    }

    async fn post(&self, body: &[u8]) -> anyhow::Result<Lines> {
        let post = async {
            if let Some(address) = &self.address {
                return post_to(address, self.responders.route, body.to_vec().into()).await;
            }
            Lines::of(self.responders.post_through_proxy(&self.client, body).await?).await
        };
        tokio::time::timeout(FIRST_BYTE, post).await.map_err(|_| anyhow!("nothing came within {FIRST_BYTE:?}"))?
    }
}

impl Responders {
    /// Whether their Service exists and is open to us. To find that out takes no ticket, and so writes nothing.
    pub async fn are_installed(&self, client: &kube::Client) -> bool {
        let reply = tokio::time::timeout(FIRST_BYTE, self.post_through_proxy(client, &[])).await;
        reply.map_or(true, |reply| reply.is_ok_and(|reply| !matches!(reply.status().as_u16(), 403 | 404)))
    }

    async fn post_through_proxy(&self, client: &kube::Client, body: &[u8]) -> anyhow::Result<http::Response<Body>> {
        let (namespace, Self { service, route, .. }) = (Published::namespace(client).await?, self);
        let path = format!("/api/v1/namespaces/{namespace}/services/{service}:metrics/proxy{route}");
        Ok(client.send(http::Request::post(path).body(Body::from(body.to_vec()))?).await?)
    }
}

pub struct Replies<Part> {
    lines: Lines,
    parts: PhantomData<Part>,
}

impl<Part: DeserializeOwned> Replies<Part> {
    /// A node, with a part of its answer or the cause of its failure. `None` once every node has finished.
    pub async fn next(&mut self) -> anyhow::Result<Option<(Name, Result<Part, String>)>> {
        let Some(line) = self.lines.next().await.context("lost the pod that relays the answers")? else {
            return Ok(None);
        };
        let reply =
            serde_json::from_slice(&line).context("cannot read a reply; use the cluster's version of ovn-netpol");
        Ok(match reply? {
            Reply::Part(node, part) => Some((node, Ok(part))),
            Reply::Failed(node, cause) => Some((node, Err(cause))),
            Reply::End => None,
        })
    }
}
