//! `ovn-netpol run`

use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use engine::dns::Limits;

use super::daemon::{Listen, LogOptions, SouthboundOption, exit_status, listen_address};
use super::options::{ClusterOptions, DatabaseOptions, object_name, seconds};
use super::row_options::RowOptions;
use crate::clients::kubernetes::{FlagGroup, LeaseOptions, Published};
use crate::clients::northbound::Database;
use crate::controller::{self, Config, DNS_PORT, DnsConfig};

#[derive(Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:
  ovn-netpol run --nb-db unix:/var/run/ovn/ovnnb_db.sock
  ovn-netpol run --cni kube-ovn --leader-elect --nb-db tcp:10.0.0.1:6641,tcp:10.0.0.2:6641,tcp:10.0.0.3:6641"
)]
pub struct Run {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9430", value_parser = listen_address)]
    listen: Listen,
    #[command(flatten)]
    logging: LogOptions,
    /// Stop adding changes to a transaction once it is about this large
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 20, value_parser = clap::value_parser!(u32).range(1..))]
    transaction_size: u32,
    /// Fail /healthz and give up the Lease once the engine has made no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    stall_timeout: Duration,
    /// With one database for each node: this node, whose name goes into the cluster policies' condition
    #[arg(long, value_name = "NAME", value_parser = object_name, conflicts_with = "leader_elect")]
    node: Option<String>,
    /// Write only while holding the Lease
    #[arg(long, help_heading = "Leader election")]
    leader_elect: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "ovn-netpol", value_parser = object_name, help_heading = "Leader election")]
    lease_name: String,
    /// The Lease's namespace [default: the pod's, or the kubeconfig context's]
    #[arg(long, value_name = "NAME", value_parser = object_name, help_heading = "Leader election")]
    lease_namespace: Option<String>,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds, help_heading = "Leader election")]
    lease_duration: Duration,
    #[command(flatten)]
    dns: DnsOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    database: DatabaseOptions,
    #[command(flatten)]
    southbound: SouthboundOption,
    #[command(flatten)]
    rows: RowOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Domain names")]
struct DnsOptions {
    /// Ask each of these servers, as IP or IP:PORT [default: the cluster's DNS Service]
    #[arg(long, value_name = "ADDR", value_delimiter = ',', value_parser = dns_server)]
    dns_server: Vec<SocketAddr>,
    /// Keep an address for this long after its TTL
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    dns_grace: Duration,
    /// Keep the last answer for this long after its TTL while DNS does not answer
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = seconds)]
    dns_outage: Duration,
    /// The most names that are resolved
    #[arg(long, value_name = "NUMBER", default_value = "500")]
    dns_max_names: NonZeroUsize,
    /// The most addresses that one name keeps
    #[arg(long, value_name = "NUMBER", default_value = "500")]
    dns_max_addresses: NonZeroUsize,
    /// The most queries a second
    #[arg(long, value_name = "NUMBER", default_value = "100")]
    dns_max_rate: NonZeroU32,
}

impl DnsOptions {
    fn config(self, namespace: &str) -> DnsConfig {
        let limits = Limits {
            grace: self.dns_grace,
            outage: self.dns_outage,
            names: self.dns_max_names.get(),
            addresses: self.dns_max_addresses.get(),
            queries_per_second: self.dns_max_rate.get(),
        };
        DnsConfig { servers: self.dns_server, limits, namespace: namespace.into() }
    }
}

fn dns_server(text: &str) -> Result<SocketAddr, &'static str> {
    let without_port = |_| text.parse::<IpAddr>().map(|address| (address, DNS_PORT).into());
    text.parse().or_else(without_port).map_err(|_| "expected IP or IP:PORT, such as 10.96.0.10 or [fd00::a]:5353")
}

impl Run {
    pub async fn execute(self, published: [(FlagGroup, Published); 2]) -> anyhow::Result<ExitCode> {
        self.logging.start();
        controller::exit_on_panic();
        let settings = self.rows.settings();
        let database = Database {
            switches: settings.strict_admission || settings.cni.profile().layout.tracks_switches(),
            writes: true,
            ..self.database.database(settings.cni.clone())?
        };
        let cluster = self.cluster.api_server().await?;
        // Bad credentials are a mistake in the set-up, and get that exit status.
        cluster.client()?;
        let lease =
            LeaseOptions { namespace: self.lease_namespace, name: self.lease_name, duration: self.lease_duration };
        let config = Config {
            lease: self.leader_elect.then_some(lease),
            node: self.node.map(Into::into),
            stall_timeout: self.stall_timeout,
            listen: self.listen.0,
            transaction_size: self.transaction_size as usize,
            dns: self.dns.config(self.rows.dns_resolver_namespace()),
            southbound: self.southbound.beside(&database),
            published,
            cluster,
            database,
            settings,
        };
        Ok(exit_status(controller::run(config).await))
    }
}
