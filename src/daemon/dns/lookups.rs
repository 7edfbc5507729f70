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
use hickory_resolver::proto::rr::{Name as QueryName, RData, Record, RecordType};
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
const MAX_CHAIN: usize = 32;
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

/// One family's addresses, from one server or from all.
#[derive(Debug, Default, PartialEq)]
struct Answer {
    records: Records,
    least_ttl: Option<Duration>,
}

async fn look_up(name: &DomainName, servers: Servers) -> Lookup {
    let of_family =
        async |family| merge(join_all(servers.clone()?.iter().map(|server| query(server, name, family))).await);
    let answers: [_; 2] = futures::join!(of_family(Family::V4), of_family(Family::V6)).into();
    Lookup {
        least_ttl: answers.iter().flatten().filter_map(|answer| answer.least_ttl).min(),
        families: answers.map(|answer| answer.map(|answer| answer.records)),
        servers: servers.map_or(0, |servers| servers.len() as u32),
    }
}

/// Servers may differ, and a pod may ask any of them, so every server's answer counts.
fn merge(answers: Vec<Result<Answer, Name>>) -> Result<Answer, Name> {
    let records: Records = answers.iter().flatten().flat_map(|answer| &answer.records).copied().collect();
    match answers.iter().find_map(|answer| answer.as_ref().err()) {
        // The server that failed may be the only one that knows the name.
        Some(reason) if records.is_empty() => Err(reason.clone()),
        _ => Ok(Answer { records, least_ttl: answers.iter().flatten().filter_map(|answer| answer.least_ttl).min() }),
    }
}

async fn query(server: &TokioResolver, name: &DomainName, family: Family) -> Result<Answer, Name> {
    let record_type = if family == Family::V4 { RecordType::A } else { RecordType::AAAA };
    let name = QueryName::from_ascii(format!("{name}.")).map_err(|error| error.to_string())?;
    let answer = match tokio::time::timeout(LOOKUP_TIMEOUT, server.lookup(name.clone(), record_type)).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(NetError::Dns(DnsError::NoRecordsFound(none))))
            if matches!(none.response_code, ResponseCode::NXDomain | ResponseCode::NoError) =>
        {
            return Ok(Answer::default());
        }
        Ok(Err(NetError::Dns(DnsError::ResponseCode(code)))) => {
            return Err(format!("the DNS server answers: {code}").into());
        }
        // The reason goes into a status, so it must not differ from one attempt to the next.
        _ => return Err("no DNS server answers".into()),
    };
    Ok(follow_aliases(&name, answer.answers(), family))
}

/// Takes the addresses of the name and of its CNAMEs' targets, and no other name's.
fn follow_aliases(name: &QueryName, reply: &[Record], family: Family) -> Answer {
    let target_of = |alias: &&QueryName| {
        reply.iter().find_map(|record| match &record.data {
            RData::CNAME(target) if record.name == **alias => Some(&target.0),
            _ => None,
        })
    };
    let chain: Vec<_> = std::iter::successors(Some(name), target_of).take(MAX_CHAIN).collect();
    let relevant = reply.iter().filter(|record| chain.contains(&&record.name));
    let ttl = |record: &Record| Duration::from_secs(record.ttl.into());
    // A client goes by the least TTL of the chain, or by that of the address. The longer one is safe for a lease.
    let records = relevant.clone().filter_map(|record| Some((record.data.ip_addr()?, ttl(record))));
    Answer {
        records: records.filter(|(address, _): &(IpAddr, _)| Family::of(address.to_canonical()) == family).collect(),
        least_ttl: relevant.map(ttl).min(),
    }
}

#[cfg(test)]
mod tests {
    use hickory_resolver::proto::rr::rdata::{A, CNAME};

    use super::*;

    fn found() -> Answer {
        let records = vec![([192, 0, 2, 1].into(), Duration::from_secs(3600))];
        Answer { records, least_ttl: Some(Duration::from_secs(1)) }
    }

    #[test]
    fn only_the_chain_of_aliases_counts_and_its_least_ttl() {
        let name = |text| QueryName::from_ascii(text).unwrap();
        let reply = [
            Record::from_rdata(name("other.example."), 0, RData::A(A::new(192, 0, 2, 66))),
            Record::from_rdata(name("API.example."), 3600, RData::A(A::new(192, 0, 2, 1))),
            Record::from_rdata(name("www.example."), 1, RData::CNAME(CNAME(name("api.example.")))),
        ];
        assert_eq!(follow_aliases(&name("www.example."), &reply, Family::V4), found());
    }

    #[test]
    fn a_name_is_gone_only_if_every_server_says_so() {
        let silence = || Err("silence".into());
        assert_eq!(merge(vec![Ok(Answer::default()), silence()]), silence());
        assert_eq!(merge(vec![silence(), Ok(found())]), Ok(found()));
    }
}
