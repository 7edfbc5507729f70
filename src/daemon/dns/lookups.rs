//! Asks the DNS servers.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{Name as QueryName, RecordType};
use tokio::sync::mpsc::{Sender, UnboundedReceiver};

use super::DnsEvent;
use crate::daemon::input::Input;
use crate::dns::{Lookup, Records};
use crate::kubernetes::find_dns_service;
use crate::objects::{DomainName, Family, Name};

pub const DNS_PORT: u16 = 53;
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// For a query with all that it leads to: a retry over TCP, and the targets of CNAMEs.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(8);
/// How long what we know of the cluster's DNS Service is good, if it was found and if it was not.
const SERVICE_PERIODS: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(4)];

/// A resolver for each server, or why there is none.
type Servers = Result<Rc<[TokioResolver]>, Name>;

/// Looks up each name that it is given. With no `addresses` it asks the cluster's DNS.
pub async fn run(
    client: kube::Client,
    addresses: Vec<SocketAddr>,
    mut names: UnboundedReceiver<DomainName>,
    inputs: Sender<Input>,
) -> anyhow::Result<Infallible> {
    let cluster_dns = ClusterDns { client, known: RefCell::new(None) };
    let given: Rc<[_]> = addresses.into_iter().map(resolver).collect::<Result<_, _>>()?;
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
                resolver((address, DNS_PORT).into()).map(|it| [it].into()).map_err(|error| error.to_string().into())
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

/// It keeps no cache and repeats no query, since the tracker decides when to ask.
fn resolver(server: SocketAddr) -> Result<TokioResolver, NetError> {
    let mut config = NameServerConfig::udp_and_tcp(server.ip());
    config.connections.iter_mut().for_each(|connection| connection.port = server.port());
    let mut builder = TokioResolver::builder_with_config(
        ResolverConfig::from_name_servers(vec![config]),
        TokioRuntimeProvider::default(),
    );
    let options = builder.options_mut();
    (options.cache_size, options.attempts, options.timeout) = (0, 0, QUERY_TIMEOUT);
    (options.use_hosts_file, options.preserve_intermediates) = (ResolveHosts::Never, true);
    options.max_active_requests = 1024;
    builder.build()
}

/// Servers may differ, and a pod may ask any of them, so every server's answer counts.
async fn look_up(name: &DomainName, servers: Servers) -> Lookup {
    let of_family = async |family| {
        let answers = join_all(servers.clone()?.iter().map(|server| query(server, name, family))).await;
        match answers.iter().find_map(|answer| answer.as_ref().err()) {
            Some(reason) if answers.iter().all(Result::is_err) => Err(reason.clone()),
            _ => Ok(answers.into_iter().flatten().flatten().collect()),
        }
    };
    let families = futures::join!(of_family(Family::V4), of_family(Family::V6)).into();
    Lookup { families, servers: servers.map_or(0, |servers| servers.len() as u32) }
}

async fn query(server: &TokioResolver, name: &DomainName, family: Family) -> Result<Records, Name> {
    let record_type = if family == Family::V4 { RecordType::A } else { RecordType::AAAA };
    let name = QueryName::from_ascii(format!("{name}.")).map_err(|error| error.to_string())?;
    let answer = match tokio::time::timeout(LOOKUP_TIMEOUT, server.lookup(name, record_type)).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(NetError::Dns(DnsError::NoRecordsFound(none))))
            if matches!(none.response_code, ResponseCode::NXDomain | ResponseCode::NoError) =>
        {
            return Ok(Records::new());
        }
        Ok(Err(NetError::Dns(DnsError::ResponseCode(code)))) => {
            return Err(format!("the DNS server answers: {code}").into());
        }
        // The reason goes into a status, so it must not differ from one attempt to the next.
        _ => return Err("no DNS server answers".into()),
    };
    // A client goes by the least TTL of a chain of CNAMEs, or by that of the address. The longer one is safe.
    let records = answer
        .answers()
        .iter()
        .filter_map(|record| Some((record.data.ip_addr()?, Duration::from_secs(record.ttl.into()))));
    Ok(records.filter(|(address, _): &(IpAddr, _)| Family::of(address.to_canonical()) == family).collect())
}
