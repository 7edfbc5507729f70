//! Lets the API server vouch for a caller, whatever kind of credentials they have.
//!
//! The caller makes up a secret, and creates an empty object that is named after its hash. RBAC decides whether they
//! may. Whoever is then shown the secret looks for that object. So no credential ever reaches a node.

use anyhow::{Context, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use model::kinds::collection_path;
use model::objects::{Name, is_dns_subdomain};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::request::{get, send};
use super::{RequestError, is_forbidden};

const API_VERSION: &str = "ovn-netpol.io/v1alpha1";
/// A command deletes its tickets within seconds. This covers one that was killed, and leaves room for a wrong clock.
const LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const MAX_NAMESPACES: usize = 64;

/// What a caller may see.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    Cluster,
    Namespaces(Vec<Name>),
}

impl Scope {
    pub fn includes(&self, namespace: &Name) -> bool {
        match self {
            Self::Cluster => true,
            Self::Namespaces(names) => names.contains(namespace),
        }
    }

    /// The empty name stands for the cluster.
    pub fn namespaces(&self) -> Vec<Name> {
        match self {
            Self::Cluster => vec![Name::default()],
            Self::Namespaces(names) => names.clone(),
        }
    }

    fn kind_and_plural(&self) -> (&'static str, &'static str) {
        if *self == Self::Cluster { ("ClusterTicket", "clustertickets") } else { ("Ticket", "tickets") }
    }
}

/// One ClusterTicket, or a Ticket in each of some namespaces.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tickets {
    pub scope: Scope,
    secret: Name,
}

impl Tickets {
    pub async fn create(client: &Client, scope: Scope) -> anyhow::Result<Self> {
        let tickets = Self { scope, secret: Uuid::new_v4().simple().to_string().into() };
        let (kind, plural) = tickets.scope.kind_and_plural();
        let object = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": tickets.name()}});
        for (namespace, path) in tickets.collections()? {
            let Err(error) = send(client, http::Method::POST, "create", plural, &path, &object).await else { continue };
            tickets.delete(client).await;
            let place = if namespace.is_empty() { "the cluster".to_owned() } else { format!("namespace {namespace}") };
            let message = match error.code {
                403 => format!(
                    "you may not create {plural}, and so may not ask about {place}; \
                     that takes the role edit, admin or ovn-netpol-observe"
                ),
                404 if error.message.contains("namespaces \"") => format!("there is no {place}"),
                404 => format!("the cluster has no {kind} CRD; apply manifests/crd, or upgrade the chart"),
                _ => return Err(error.into()),
            };
            bail!(RequestError { message, ..error });
        }
        Ok(tickets)
    }

    /// For the whole cluster or, for a user who may not ask about that, for `own` if there is one.
    pub async fn create_or(client: &Client, own: Vec<Name>) -> anyhow::Result<Self> {
        match Self::create(client, Scope::Cluster).await {
            Err(error) if is_forbidden(&error) && !own.is_empty() => Self::create(client, Scope::Namespaces(own)).await,
            outcome => outcome,
        }
    }

    /// One that stays behind is harmless, since it expires.
    pub async fn delete(&self, client: &Client) {
        for (_, path) in self.collections().unwrap_or_default() {
            let path = format!("{path}/{}", self.name());
            let _ = send(client, http::Method::DELETE, "delete", "tickets", &path, &json!({})).await;
        }
    }

    /// Succeeds only if the API server has each of them, and none has expired.
    pub async fn verify(&self, client: &Client) -> anyhow::Result<()> {
        for (_, path) in self.collections()? {
            let ticket = get(client, "get", self.scope.kind_and_plural().1, format!("{path}/{}", self.name())).await?;
            let ticket = ticket.context("the API server has no such ticket")?;
            let created: Timestamp = ticket["metadata"]["creationTimestamp"].as_str().unwrap_or_default().parse()?;
            ensure!(
                Timestamp::now().duration_since(created) < LIFETIME,
                "the ticket has expired, or this node's clock is ahead of the API server's"
            );
        }
        Ok(())
    }

    fn name(&self) -> String {
        Sha256::digest(&*self.secret).iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Each namespace, and the path of its tickets.
    fn collections(&self) -> anyhow::Result<Vec<(Name, String)>> {
        if let Scope::Namespaces(names) = &self.scope {
            ensure!((1..=MAX_NAMESPACES).contains(&names.len()), "name from 1 to {MAX_NAMESPACES} namespaces");
            // A name becomes part of a URL.
            if let Some(name) = names.iter().find(|name| !is_dns_subdomain(name)) {
                bail!("{name:?} is not the name of a namespace");
            }
        }
        let path = |namespace: &Name| collection_path(API_VERSION, namespace, self.scope.kind_and_plural().1);
        Ok(self.scope.namespaces().iter().map(|namespace| (namespace.clone(), path(namespace))).collect())
    }
}
