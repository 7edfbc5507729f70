//! Flags that several commands share.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use analysis::Diagnostic;
use analysis::connections::is_listed;
use anyhow::{Context, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use model::cni::Cni;
use model::objects::{Cluster, Name, is_dns_subdomain};
use strum::VariantNames;
use tokio::sync::OnceCell;

use super::output::warn;
use crate::clients::kubernetes::ApiServer;
use crate::clients::northbound::Database;
use crate::clients::ovsdb::{Remotes, TlsFiles};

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
    pub async fn api_server(&self) -> anyhow::Result<ApiServer> {
        ApiServer::find(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    /// A process makes only one, since a kubeconfig may run a program for its credentials.
    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        static CLIENT: OnceCell<kube::Client> = OnceCell::const_new();
        CLIENT.get_or_try_init(async || self.api_server().await?.client()).await.cloned()
    }
}

#[derive(Args, Default)]
pub struct NamespaceFilter {
    /// Only what bears on this namespace; may be repeated
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    namespace: Vec<String>,
    /// Every namespace, which is the default; it overrides -n
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl NamespaceFilter {
    pub fn only(namespace: &str) -> Self {
        Self { namespace: vec![namespace.to_owned()], all_namespaces: false }
    }

    pub fn is_given(&self) -> bool {
        self.all_namespaces || !self.namespace.is_empty()
    }

    /// Empty for all.
    pub fn listed(&self) -> &[String] {
        if self.all_namespaces { &[] } else { &self.namespace }
    }

    pub fn includes(&self, namespace: &str) -> bool {
        is_listed(self.listed(), namespace)
    }

    /// The namespaces to read for a tenant: those that are listed, or else their own. `-A` gives none.
    pub fn or_own(&self, own: &str) -> Vec<Name> {
        let listed = self.listed().iter().map(Name::from);
        listed.chain((self.namespace.is_empty() && !self.all_namespaces).then(|| own.into())).collect()
    }

    pub fn warn_of_unknown(&self, cluster: &Cluster) {
        warn(Diagnostic::of_unknown_namespaces(cluster, self.listed()));
    }
}

#[derive(Args)]
pub struct StagedOption {
    /// Answer as if every StagedNetworkPolicy were enforced
    #[arg(long)]
    pub staged: bool,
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
    /// Probe a server that is silent for this long, and give it up after as long again [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    inactivity_probe: Option<Duration>,
}

impl DatabaseOptions {
    pub fn is_given(&self) -> bool {
        self.nb_db.is_some()
    }

    /// Fills in the flags that were not given from the controller's. Returns their names.
    pub fn inherit(&mut self, controller: Self) -> Vec<String> {
        // The controller's certificates are for its database, and for no other.
        if self.is_given() && self.nb_db != controller.nb_db {
            return Vec::new();
        }
        fill_in!(self from controller: nb_db, private_key, certificate, ca_cert, inactivity_probe)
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
        let probe_after = self.inactivity_probe.unwrap_or(Duration::from_secs(10));
        Ok(Database { remotes, tls, probe_after, cni, switches: true, writes: false })
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok().filter(|seconds| (1..=86_400).contains(seconds));
    seconds.map(Duration::from_secs).ok_or_else(|| "expected a whole number of seconds from 1 to 86400".to_owned())
}

/// Such as `90s`, `10m`, `1h30m` or `7d`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let duration = text.parse::<jiff::Span>().and_then(|span| span.to_duration(days_are_24_hours)?.try_into());
    duration.map_err(|_| "expected a length of time with its unit, such as 90s, 10m, 2h or 7d")
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    is_dns_subdomain(text)
        .then(|| text.to_owned())
        .ok_or("expected a Kubernetes name: lowercase letters, digits, '-' and '.'")
}

/// Reads one of an enum's values, and lists them all in the help.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse())
}
