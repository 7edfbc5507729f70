//! `ovn-netpol explain`

mod report;

use std::cmp::Reverse;

use analysis::connections::{Explanation, PortQuery, Query, Question, Target, Traffic};
use analysis::{Diagnostic, Snapshot};
use anyhow::{bail, ensure};
use clap::Args;
use futures::stream::{self, StreamExt, TryStreamExt};
use model::kinds::known::STAGED_NETWORK_POLICY;
use model::objects::{Family, Id, Name, NamedPort, is_dns_label};

use self::report::ExplainReport;
use super::options::{StagedOption, object_name};
use super::output::{Output, warn};
use super::progress::Progress;
use super::source::SourceOptions;
use crate::clients::kubernetes::{LastChange, last_change, list_services, list_slices};

const CONCURRENT_REQUESTS: usize = 8;

#[derive(Args)]
#[command(after_help = "Exit status: 0 allowed, 1 denied, 2 error.

Examples:
  ovn-netpol explain --from shop/web --to shop/db --port 5432/tcp
  ovn-netpol explain -n shop --from deploy/web --to svc/api --port http
  ovn-netpol explain --from 'other/{app=api}' --to shop/db --port 5432
  ovn-netpol explain --from shop/api --to 203.0.113.7 --port 443 -f manifests/")]
pub struct Explain {
    /// The source: a pod, a workload (shop/web, shop/deploy/web, or deploy/web with -n), an address, or a pod that does not exist (shop/{app=api})
    #[arg(long, value_name = "NS/POD|IP")]
    from: Target,
    /// The destination: one of those, a Service (shop/svc/api, api.shop.svc, or one of its addresses), or a domain name
    #[arg(long, value_name = "NS/POD|SERVICE|NAME|IP")]
    to: Target,
    /// The destination port: 80/tcp, 53/udp, 9000/sctp, 80 for TCP, a port's name, or icmp
    #[arg(long, value_name = "PORT")]
    port: PortQuery,
    /// A name that the destination gives to that port, if it is a pod that does not exist; may be repeated
    #[arg(long, value_name = "NAME")]
    port_name: Vec<Name>,
    /// Use the pods' IPv6 addresses
    #[arg(short = '6', long)]
    ipv6: bool,
    /// Take the pods on this network, as `matrix` names it, or in this VPC [default: each pod's primary network]
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
    /// The namespace of an end that names none [default: that of the kubeconfig's context]
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// Look for such an end in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    staged: StagedOption,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub source: SourceOptions,
}

impl Explain {
    pub async fn execute(self) -> anyhow::Result<bool> {
        let question = self.question().await?;
        let SourceOptions { files, reading, live } = &self.source;
        let snapshot = match &files[..] {
            [] => self.read_live(&question).await?,
            files => reading.snapshot(files, self.namespace.as_slice(), &live.rows)?,
        };
        let answer = Progress::during("Compiling the policies", || question.answer(&snapshot))?;
        let report = ExplainReport::new(&answer, &snapshot, self.last_changes(&answer.result, &snapshot).await);
        self.output.show(&report, |out| report.write(out))?;
        Ok(answer.result.allowed)
    }

    /// Of the policies that bear on the verdict, the newest first. Files do not tell.
    async fn last_changes(&self, explanation: &Explanation, snapshot: &Snapshot) -> Vec<LastChange> {
        if !self.source.files.is_empty() {
            return Vec::new();
        }
        let last_change_of = async |id: &Id| {
            let staged = Id { kind: STAGED_NETWORK_POLICY, ..id.clone() };
            let is_staged = self.staged.staged && id.kind.is_namespaced() && snapshot.cluster.get(&staged).is_some();
            last_change(&self.source.live.client().await?, if is_staged { &staged } else { id }).await
        };
        let changes =
            stream::iter(explanation.policies()).map(last_change_of).buffered(CONCURRENT_REQUESTS).try_collect();
        let changes: Vec<_> = changes.await.unwrap_or_else(|error| {
            warn([format!("It is not known when the policies last changed: {error:#}")]);
            Vec::new()
        });
        let mut changes: Vec<_> = changes.into_iter().flatten().collect();
        changes.sort_by_key(|change| Reverse(change.time));
        changes
    }

    async fn question(&self) -> anyhow::Result<Question> {
        let given = [&self.from, &self.to].into_iter().find_map(|target| match target {
            Target::Address(address) => Some(Family::of(*address)),
            Target::Described(pod) => pod.address.map(Family::of),
            _ => None,
        });
        let (from, mut to, family) = (self.from.clone(), self.to.clone(), self.ipv6.then_some(Family::V6).or(given));
        for name in &self.port_name {
            let (Target::Described(pod), PortQuery::Traffic(Traffic::Port(l4_port))) = (&mut to, &self.port) else {
                bail!("--port-name needs a number for --port, and a pod that does not exist for --to");
            };
            pod.ports.push(NamedPort { name: name.clone(), l4_port: *l4_port });
        }
        Ok(Question {
            query: Query { from, to, port: self.port.clone(), family, network: self.network.clone() },
            namespace: self.default_namespace().await?,
            prefers_kinds: self.namespace.is_some() || self.all_namespaces,
            enforces_staged: self.staged.staged,
        })
    }

    /// Where to look for an end that names no namespace. `None` is everywhere.
    async fn default_namespace(&self) -> anyhow::Result<Option<String>> {
        Ok(match &self.namespace {
            _ if self.all_namespaces => None,
            Some(namespace) => Some(namespace.clone()),
            None if self.source.files.is_empty() => Some(self.source.live.default_namespace().await?),
            None => Some(self.source.reading.namespace(&[]).unwrap_or("default").to_owned()),
        })
    }

    async fn read_live(&self, question: &Question) -> anyhow::Result<Snapshot> {
        let (live, default) = (&self.source.live, question.namespace.as_deref().map(Name::from));
        let (client, home) = (live.client().await?, |end: &Target| {
            end.own_namespace().or(default.clone().filter(|_| end.lacks_namespace()))
        });
        let mut homes: Vec<_> = [&self.from, &self.to].into_iter().filter_map(home).collect();
        homes.extend(default.clone().filter(|_| homes.is_empty()));
        homes.dedup();
        let of_tenant = async || {
            let of_service =
                namespace_of_service(&client, &self.to).await.filter(|it| !homes.is_empty() && !homes.contains(it));
            Ok(homes.iter().cloned().chain(of_service).collect())
        };
        let mut snapshot = live.snapshot_or(of_tenant).await?;
        if let Some(name) = &self.namespace {
            ensure!(snapshot.cluster.namespace(&name.into()).is_some(), "there is no namespace {name}");
        }
        live.add_acl_tables(&mut snapshot).await?;
        // An address or a domain name can be that of a Service in any namespace.
        live.add_services(&mut snapshot, if home(&self.to).is_some() { &homes } else { &[] }).await?;
        if let Some(service) = question.called_service(&snapshot) {
            match list_slices(&client, service).await {
                Ok(slices) => snapshot.services.slices = slices,
                Err(error) => snapshot.diagnostics.push(Diagnostic::SlicesUnread { cause: format!("{error:#}") }),
            }
        }
        Ok(snapshot)
    }
}

/// The namespace in `NAME.NAMESPACE`, if it has such a Service. Otherwise the name is a domain's.
async fn namespace_of_service(client: &kube::Client, destination: &Target) -> Option<Name> {
    let Target::Host(host) = destination else { return None };
    let (name, namespace) = host.split_once('.').filter(|(_, namespace)| is_dns_label(namespace))?;
    list_services(client, namespace).await.ok()?.get(namespace, name).map(|_| namespace.into())
}
