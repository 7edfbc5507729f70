//! `ovn-netpol agent`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use model::cni::CniName;

use super::daemon::{Listen, LogOptions, SouthboundOption, exit_status, listen_address};
use super::options::{ClusterOptions, DatabaseOptions, object_name, one_of, seconds};
use super::row_options::RowOptions;
use crate::agent::{self, Config, CountingConfig};
use crate::controller::exit_on_panic;

#[derive(Args)]
#[command(
    args_override_self = true,
    after_help = "The chart runs it on each node, given --set agent.enabled=true.

Example:
  ovn-netpol agent --node n1 --nb-db unix:/var/run/ovn/ovnnb_db.sock --state-file /var/lib/ovn-netpol/agent.json"
)]
pub struct Agent {
    /// The node that it runs on
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    node: String,
    /// The CNI that owns the switches and ports [default: ovn-kubernetes]
    #[arg(long, value_parser = one_of::<CniName>())]
    cni: Option<CniName>,
    /// The file in which ovn-controller logs the packets of ACLs
    #[arg(long, value_name = "FILE", default_value = "/var/log/ovn/ovn-controller.log")]
    acl_log: PathBuf,
    /// The OpenFlow socket of OVN's bridge
    #[arg(long, value_name = "FILE", default_value = "/var/run/openvswitch/br-int.mgmt")]
    bridge_socket: PathBuf,
    /// Keep the flows and the counts in this file, so that they survive a restart
    #[arg(long, value_name = "FILE")]
    state_file: Option<PathBuf>,
    /// The most flows that are kept
    #[arg(long, value_name = "NUMBER", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    max_flows: u32,
    /// How often to read the counters
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    count_every: Duration,
    /// Where to serve /healthz, /readyz, /metrics and the commands
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9431", value_parser = listen_address)]
    listen: Listen,
    #[command(flatten)]
    logging: LogOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    database: DatabaseOptions,
    #[command(flatten)]
    southbound: SouthboundOption,
}

impl Agent {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        self.logging.start();
        exit_on_panic();
        let mut settings = RowOptions::for_cni(self.cni).settings();
        // A staged policy has no rule to count.
        settings.kinds.retain(|kind| *kind != model::kinds::known::STAGED_NETWORK_POLICY);
        let northbound = self.database.database(settings.cni.clone())?;
        let southbound = self.southbound.beside(&northbound);
        let config = Config {
            client: self.cluster.client().await?,
            settings,
            node: self.node.into(),
            listen: self.listen.0,
            acl_log: self.acl_log,
            state_file: self.state_file,
            max_flows: self.max_flows as usize,
            counting: CountingConfig {
                northbound,
                southbound,
                bridge_socket: self.bridge_socket,
                period: self.count_every,
            },
        };
        Ok(exit_status(agent::run(config).await))
    }
}
