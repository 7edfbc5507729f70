//! Asks the DNS servers.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use engine::dns::{Lookup, Records};
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use model::objects::{DomainName, Family, Name};
use tokio::sync::mpsc::{Sender, UnboundedReceiver};

use super::DnsEvent;
use super::server::{DnsReply, Server};
use crate::clients::kubernetes::find_dns_service;
use crate::controller::input::Input;

pub const DNS_PORT: u16 = 53;
/// How long what we know of the cluster's DNS Service is good, if it was found and if it was not.
const SERVICE_PERIODS: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(4)];

/// The servers to ask, or why there is none.
type Servers = Result<Rc<[Server]>, Name>;

/// Looks up each name that it is given. With no `addresses` it asks the cluster's DNS.
pub async fn run(
    client: kube::Client,
    addresses: Vec<SocketAddr>,
    mut names: UnboundedReceiver<DomainName>,
    inputs: Sender<Input>,
) -> anyhow::Result<Infallible> {
    let cluster_dns = ClusterDns { client, known: RefCell::new(None) };
    let given: Rc<[_]> = addresses.into_iter().map(Server::new).collect::<Result<_, _>>()?;
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            name = names.recv() => {
                let (name, given, cluster_dns) = (name.context("the controller has stopped")?, &given, &cluster_dns);
                running.push(async move {
                    let servers = if given.is_empty() { cluster_dns.servers().await } else { Ok(given.clone()) };
                    let lookup = look_up(&name, servers).await;
                    DnsEvent::LookedUp(name, lookup)
                });
            }
            Some(event) = running.next() => inputs.send(Input::Dns(event)).await.ok().context("the controller has stopped")?,
        }
    }
}

struct ClusterDns {
    client: kube::Client,
    /// What was found, and until when that is good.
    known: RefCell<Option<(Servers, Instant)>>,
}

impl ClusterDns {
    async fn servers(&self) -> Servers {
        let earlier = self.known.borrow().clone();
        if let Some((servers, _)) = earlier.clone().filter(|(_, until)| Instant::now() < *until) {
            return servers;
        }
        let servers = match (find_dns_service(&self.client).await, earlier) {
            (Ok(Some(address)), _) => {
                Server::new((address, DNS_PORT).into()).map(|it| [it].into()).map_err(|error| error.to_string().into())
            }
            // An outage of the API server must not become one of DNS.
            (Err(_), Some((Ok(servers), _))) => Ok(servers),
            (Ok(None), _) => Err("the cluster has none of the usual DNS Services; give --dns-server".into()),
            (Err(error), _) => Err(format!("the cluster's DNS Service is not known: {error:#}").into()),
        };
        self.known.replace(Some((servers.clone(), Instant::now() + SERVICE_PERIODS[usize::from(servers.is_err())])));
        servers
    }
}

async fn look_up(name: &DomainName, servers: Servers) -> Lookup {
    let of_family =
        async |family| merge(join_all(servers.clone()?.iter().map(|server| server.query(name, family))).await);
    let answers: [_; 2] = futures::join!(of_family(Family::V4), of_family(Family::V6)).into();
    Lookup {
        least_ttl: answers.iter().flatten().filter_map(|answer| answer.least_ttl).min(),
        families: answers.map(|answer| answer.map(|answer| answer.records)),
        servers: servers.map_or(0, |servers| servers.len() as u32),
    }
}

/// Servers may differ, and a pod may ask any of them, so every server's answer counts.
fn merge(answers: Vec<Result<DnsReply, Name>>) -> Result<DnsReply, Name> {
    let records: Records = answers.iter().flatten().flat_map(|answer| &answer.records).copied().collect();
    match answers.iter().find_map(|answer| answer.as_ref().err()) {
        // The server that failed may be the only one that knows the name.
        Some(reason) if records.is_empty() => Err(reason.clone()),
        _ => Ok(DnsReply { records, least_ttl: answers.iter().flatten().filter_map(|answer| answer.least_ttl).min() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_gone_only_if_every_server_says_so() {
        let silence = || Err("silence".into());
        let found = || DnsReply { records: vec![([192, 0, 2, 1].into(), Duration::ZERO)], least_ttl: None };
        assert_eq!(merge(vec![Ok(DnsReply::default()), silence()]), silence());
        assert_eq!(merge(vec![silence(), Ok(found())]), Ok(found()));
    }
}
