//! Flags that several commands share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use tokio::sync::OnceCell;

use super::output::warn;
use crate::analysis::is_listed;
use crate::cni::{Cni, CniOptions};
use crate::compile::Form;
use crate::index::{Budget, DnsRanges, Settings};
use crate::kubernetes::{self, kinds};
use crate::nb_client::Database;
use crate::objects::{Cluster, Kind, is_dns_subdomain};
use crate::ovsdb::client::{Remotes, TlsFiles};

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterOptions {
    pub async fn config(&self) -> anyhow::Result<kube::Config> {
        kubernetes::config(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    /// A process makes only one, since a kubeconfig may run a program for its credentials.
    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        static CLIENT: OnceCell<kube::Client> = OnceCell::const_new();
        CLIENT.get_or_try_init(async || Ok(self.config().await?.try_into()?)).await.cloned()
    }
}

#[derive(Args)]
pub struct NamespaceFilter {
    /// Only what bears on this namespace; may be repeated
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    namespace: Vec<String>,
    /// Every namespace, which is the default; it overrides -n
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl NamespaceFilter {
    /// Empty for all.
    pub fn listed(&self) -> &[String] {
        if self.all_namespaces { &[] } else { &self.namespace }
    }

    pub fn includes(&self, namespace: &str) -> bool {
        is_listed(self.listed(), namespace)
    }

    /// A misspelt namespace would otherwise give a clean answer.
    pub fn warn_of_unknown(&self, cluster: &Cluster) {
        let unknown = self.listed().iter().filter(|name| cluster.namespace(&name.as_str().into()).is_none());
        warn(&unknown.map(|name| format!("There is no namespace {name:?}.")).collect::<Vec<_>>());
    }
}

#[derive(Args)]
#[command(next_help_heading = "Northbound database")]
pub struct DatabaseOptions {
    /// unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT; for a Raft cluster, every member, with commas between
    #[arg(long, env = "OVN_NB_DB", value_name = "REMOTES")]
    nb_db: Option<Remotes>,
    /// For ssl: our private key
    #[arg(long, value_name = "FILE", requires_all = ["certificate", "ca_cert"])]
    private_key: Option<PathBuf>,
    /// For ssl: our certificate
    #[arg(long, value_name = "FILE", requires = "private_key")]
    certificate: Option<PathBuf>,
    /// For ssl: the CA that signed the server's certificate
    #[arg(long, value_name = "FILE", requires = "private_key")]
    ca_cert: Option<PathBuf>,
    /// Probe a server that is silent for this long, and give it up after as long again
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    inactivity_probe: Duration,
}

impl DatabaseOptions {
    pub fn is_given(&self) -> bool {
        self.nb_db.is_some()
    }

    /// The database for a command that only reads.
    pub fn database(&self, cni: Arc<dyn Cni>) -> anyhow::Result<Database> {
        let remotes = self
            .nb_db
            .clone()
            .context("no northbound database: give --nb-db or set OVN_NB_DB, as in unix:/var/run/ovn/ovnnb_db.sock")?;
        let tls = (|| {
            Some(TlsFiles {
                private_key: self.private_key.clone()?,
                certificate: self.certificate.clone()?,
                ca_cert: self.ca_cert.clone()?,
            })
        })();
        ensure!(tls.is_some() || !remotes.use_tls(), "an ssl: remote needs --private-key, --certificate and --ca-cert");
        tls.as_ref().map(TlsFiles::load).transpose()?;
        Ok(Database { remotes, tls, probe_after: self.inactivity_probe, cni, switches: true, writes: false })
    }
}

/// These decide which rows there are, so `run` publishes them for the other commands.
#[derive(Args)]
#[command(next_help_heading = "Rows (on a live cluster, the defaults are the running controller's)")]
pub struct RowOptions {
    /// The kinds of policy to enforce; the others are left to the CNI [default: all; check and verify inherit it]
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = kinds::find_policy_kind)]
    pub enforce: Vec<Kind>,
    #[command(flatten)]
    cni: CniOptions,
    /// Let a new pod pass no IP traffic until its policies are committed (OVN 23.06 or later)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, hide_possible_values = true, hide_default_value = true)]
    strict_admission: bool,
    /// What one namespace's policies may cost [default: rules=1500,terms=10000,overlap=2000,numbers-per-pod=8,numbers-per-namespace=64]
    #[arg(long, value_name = "LIMIT=NUMBER,...")]
    namespace_budget: Option<Budget>,
    /// Packets a second that each ACL may log
    #[arg(long, value_name = "PACKETS", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    acl_log_rate: u32,
    #[command(flatten)]
    dns: DnsRanges,
    /// The namespace of our DNSNameResolver objects, where that kind has one
    #[arg(long, value_name = "NAME", default_value = "ovn-netpol", value_parser = object_name)]
    pub dns_resolver_namespace: String,
}

impl RowOptions {
    pub fn settings(&self) -> Settings {
        let cni = self.cni.profile();
        let is_used = |kind: &Kind| match kind {
            Kind::Policy(_) => self.enforce.is_empty() || self.enforce.contains(kind),
            _ if kinds::OF_CNIS.iter().any(|descriptor| descriptor.kind == *kind) => {
                cni.watched_kinds(self.strict_admission).contains(kind)
            }
            _ => true,
        };
        Settings {
            kinds: kinds::all().map(|descriptor| descriptor.kind).filter(is_used).collect(),
            cni,
            strict_admission: self.strict_admission,
            budget: self.namespace_budget.clone().unwrap_or_default(),
            log_rate: self.acl_log_rate,
            form: Form::Optimised,
            dns: self.dns.clone(),
        }
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok().filter(|seconds| (1..=86_400).contains(seconds));
    seconds.map(Duration::from_secs).ok_or_else(|| "expected a whole number of seconds from 1 to 86400".to_owned())
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    is_dns_subdomain(text)
        .then(|| text.to_owned())
        .ok_or("expected a Kubernetes name: lowercase letters, digits, '-' and '.'")
}
