//! One query to one DNS server.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use engine::dns::Records;
use futures::future::{Either, select};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{Name as QueryName, RData, Record, RecordType};
use model::objects::{DomainName, Family, Name};
use tokio::time::{sleep, timeout};

/// As long as a pod's C library waits.
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// For a query with all that it leads to: a retry over TCP, and the targets of CNAMEs.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
/// The library ignores a truncated reply that ends inside a record. So after this much silence, TCP is tried too.
const HEAD_START_OF_UDP: Duration = Duration::from_secs(1);
const MAX_CHAIN: usize = 32;

/// One family's addresses, from one server or from all.
#[derive(Debug, Default, PartialEq)]
pub struct DnsReply {
    pub records: Records,
    pub least_ttl: Option<Duration>,
}

pub struct Server {
    udp_first: TokioResolver,
    tcp_only: TokioResolver,
}

impl Server {
    pub fn new(address: SocketAddr) -> Result<Self, NetError> {
        Ok(Self {
            udp_first: resolver(NameServerConfig::udp_and_tcp(address.ip()), address.port())?,
            tcp_only: resolver(NameServerConfig::tcp(address.ip()), address.port())?,
        })
    }

    pub async fn query(&self, name: &DomainName, family: Family) -> Result<DnsReply, Name> {
        let name = QueryName::from_ascii(format!("{name}.")).map_err(|error| error.to_string())?;
        let over_udp = Box::pin(ask(&self.udp_first, &name, family));
        let over_tcp = Box::pin(async {
            sleep(HEAD_START_OF_UDP).await;
            ask(&self.tcp_only, &name, family).await
        });
        let reply = match select(over_udp, over_tcp).await {
            Either::Left((None, over_tcp)) => over_tcp.await,
            Either::Right((None, over_udp)) => over_udp.await,
            Either::Left((reply, _)) | Either::Right((reply, _)) => reply,
        };
        // The reason goes into a status, so it must not differ from one attempt to the next.
        reply.unwrap_or(Err("no DNS server answers".into()))
    }
}

/// It keeps no cache and repeats no query, since the tracker decides when to ask.
fn resolver(mut config: NameServerConfig, port: u16) -> Result<TokioResolver, NetError> {
    config.connections.iter_mut().for_each(|connection| connection.port = port);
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

/// `None` if no reply comes.
async fn ask(resolver: &TokioResolver, name: &QueryName, family: Family) -> Option<Result<DnsReply, Name>> {
    let record_type = if family == Family::V4 { RecordType::A } else { RecordType::AAAA };
    match timeout(LOOKUP_TIMEOUT, resolver.lookup(name.clone(), record_type)).await.ok()? {
        Ok(reply) => Some(Ok(follow_aliases(name, reply.answers(), family))),
        Err(NetError::Dns(DnsError::NoRecordsFound(none)))
            if matches!(none.response_code, ResponseCode::NXDomain | ResponseCode::NoError) =>
        {
            Some(Ok(DnsReply::default()))
        }
        Err(NetError::Dns(DnsError::ResponseCode(code))) => Some(Err(format!("the DNS server answers: {code}").into())),
        Err(_) => None,
    }
}

/// Takes the addresses of the name and of its CNAMEs' targets, and no other name's.
fn follow_aliases(name: &QueryName, reply: &[Record], family: Family) -> DnsReply {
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
    DnsReply {
        records: records.filter(|(address, _): &(IpAddr, _)| Family::of(address.to_canonical()) == family).collect(),
        least_ttl: relevant.map(ttl).min(),
    }
}

#[cfg(test)]
mod tests {
    use hickory_resolver::proto::rr::rdata::{A, CNAME};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn only_the_chain_of_aliases_counts_and_its_least_ttl() {
        let name = |text| QueryName::from_ascii(text).unwrap();
        let reply = [
            Record::from_rdata(name("other.example."), 0, RData::A(A::new(192, 0, 2, 66))),
            Record::from_rdata(name("API.example."), 3600, RData::A(A::new(192, 0, 2, 1))),
            Record::from_rdata(name("www.example."), 1, RData::CNAME(CNAME(name("api.example.")))),
        ];
        let records = vec![([192, 0, 2, 1].into(), Duration::from_secs(3600))];
        let expected = DnsReply { records, least_ttl: Some(Duration::from_secs(1)) };
        assert_eq!(follow_aliases(&name("www.example."), &reply, Family::V4), expected);
    }

    /// The query's ID and question, with these flags and the one record `A 192.0.2.1`.
    fn reply_to(query: &[u8], flags: u8) -> Vec<u8> {
        let question = &query[12..12 + b"\x03api\x07example\x00".len() + 4];
        let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 30, 0, 4, 192, 0, 2, 1];
        [&query[..2], &[flags, 0x80, 0, 1, 0, 1, 0, 0, 0, 0], question, &record].concat()
    }

    async fn assert_resolves(address: SocketAddr, server: impl Future) {
        let (client, name) = (Server::new(address).unwrap(), DomainName::parse("api.example").unwrap());
        let serve = async {
            server.await;
            std::future::pending().await
        };
        let answer = tokio::select! { answer = client.query(&name, Family::V4) => answer, never = serve => never };
        assert_eq!(answer.unwrap().records, [([192, 0, 2, 1].into(), Duration::from_secs(30))]);
    }

    #[tokio::test]
    async fn a_truncated_reply_that_ends_inside_a_record_is_retried_over_tcp() {
        let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let udp = UdpSocket::bind(tcp.local_addr().unwrap()).await.unwrap();
        let server = async {
            let mut query = [0; 512];
            let (_, client) = udp.recv_from(&mut query).await.unwrap();
            let truncated = reply_to(&query, 0x83);
            udp.send_to(&truncated[..truncated.len() - 2], client).await.unwrap();

            let (mut stream, _) = tcp.accept().await.unwrap();
            let length = stream.read_u16().await.unwrap();
            stream.read_exact(&mut query[..length.into()]).await.unwrap();
            let whole = reply_to(&query, 0x81);
            stream.write_all(&[&[0, whole.len() as u8], &whole[..]].concat()).await.unwrap();
        };
        assert_resolves(udp.local_addr().unwrap(), server).await;
    }

    #[tokio::test]
    async fn a_server_that_takes_two_and_a_half_seconds_is_waited_for() {
        let udp = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let server = async {
            let mut query = [0; 512];
            let (_, client) = udp.recv_from(&mut query).await.unwrap();
            sleep(Duration::from_millis(2500)).await;
            udp.send_to(&reply_to(&query, 0x81), client).await.unwrap();
        };
        assert_resolves(udp.local_addr().unwrap(), server).await;
    }
}
