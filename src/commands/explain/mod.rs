//! `ovn-netpol explain`

mod answer;
mod destination;
mod tenant;

use analysis::connections::names::{asked_name, look_up};
use analysis::connections::{PortQuery, Qualifier, Query, Target, World, explain, find_service};
use analysis::files::Manifests;
use anyhow::ensure;
use clap::Args;
use model::objects::{Cluster, Family, Name, Services};

use self::answer::Answer;
use self::destination::{check_stored, live_services, namespace_of_service};
use super::options::object_name;
use super::output::Output;
use super::progress::Progress;
use super::source::{Snapshot, SourceOptions};
use super::staged::StagedOption;
use crate::clients::kubernetes::{is_forbidden, list_services};

#[derive(Args)]
#[command(after_help = "Exit status: 0 allowed, 1 denied, 2 error.

Examples:
  ovn-netpol explain --from shop/web --to shop/db --port 5432/tcp
  ovn-netpol explain -n shop --from deploy/web --to svc/api --port http
  ovn-netpol explain --from shop/api --to 203.0.113.7 --port 443 -f manifests/")]
pub struct Explain {
    /// The source: a pod, a workload (shop/web, shop/deploy/web, or deploy/web with -n), or an address
    #[arg(long, value_name = "NS/POD|IP")]
    from: Target,
    /// The destination: one of those, a Service (shop/svc/api, api.shop.svc, or one of its addresses), or a domain name
    #[arg(long, value_name = "NS/POD|SERVICE|NAME|IP")]
    to: Target,
    /// The destination port: 80/tcp, 53/udp, 9000/sctp, 80 for TCP, a port's name, or icmp
    #[arg(long, value_name = "PORT")]
    port: PortQuery,
    /// Use the pods' IPv6 addresses
    #[arg(short = '6', long)]
    ipv6: bool,
    /// Take the pods on this network, as `matrix` names it [default: each pod's primary network]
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
        let namespace = self.default_namespace().await?;
        let (snapshot, of_files) = self.snapshot(namespace.as_deref()).await?;
        snapshot.check_staged(&self.staged)?;
        let Snapshot { mut cluster, settings, facts, replica, mut notes, names, visibility, .. } = snapshot;
        if let Some(name) = &self.namespace {
            ensure!(
                of_files.is_some() || !visibility.has_all_namespaces() || cluster.namespace(&name.into()).is_some(),
                "there is no namespace {name}"
            );
        }
        // Such policies change the rows that we would write, so those differ from the database's.
        let has_policies_of_cni = !self.source.live.kinds_of_cni(&cluster).is_empty();
        let staged = self.staged.apply(&mut cluster);
        // The database does not hold the ACLs that staged policies would bring.
        let replica = replica.filter(|_| !self.staged.staged);
        let given = [&self.from, &self.to].into_iter().find_map(|target| match target {
            Target::Address(address) => Some(Family::of(*address)),
            _ => None,
        });
        let family = self.ipv6.then_some(Family::V6).or(given);
        let (from, to) = self
            .ends(&cluster, of_files.as_ref().map(|files| &files.services), namespace.as_deref(), &mut notes)
            .await?;
        let mut query = Query { from, to, port: self.port, family, network: self.network };
        let services = match of_files {
            Some(manifests) => manifests.services,
            None => {
                live_services(&self.source.live.client().await?, &query, &visibility.namespaces, &mut notes).await?
            }
        };
        if let Some(name) = asked_name(&query, &cluster, &services)? {
            notes.extend(replica.as_ref().map(|replica| check_stored(&name, replica)).transpose()?.flatten());
            look_up(&name, &mut cluster, names.wildcards);
            query.to = Target::Domain(name);
        }
        let families = find_service(&services, &query)?.into_iter().flat_map(|service| &service.cluster_addresses);
        let families: Vec<_> = families.copied().map(Family::of).chain(family).collect();
        let compile = |cluster| World::new(&cluster, settings.clone(), facts.clone(), &families);
        let is_allowed = |cluster| Ok(explain(&compile(cluster), &services, &query)?.allowed);
        notes.extend(tenant::check_labels(&cluster, &visibility, is_allowed)?);
        let world = Progress::during("Compiling the policies", || compile(cluster));
        let mut explanation = explain(&world, &services, &query)?;
        let pods = [&explanation.from.pod, &explanation.to.pod];
        let namespaces: Vec<_> = pods.into_iter().flatten().filter_map(|pod| pod.split('/').next()).collect();
        notes.extend(self.staged.note(&staged, |id| namespaces.contains(&id.namespace.as_str())));
        explanation.notes.extend(notes);
        if let Some(replica) = &replica {
            let portless = [&explanation.from, &explanation.to]
                .into_iter()
                .filter(|place| place.port.is_some_and(|port| !replica.topology.has_port(port)));
            let notes: Vec<_> = portless
                .filter_map(|place| {
                    Some(format!(
                        "{} has no port in this database, so its rules are not enforced here.",
                        place.pod.as_ref()?
                    ))
                })
                .collect();
            explanation.notes.extend(notes);
        }
        let mut answer = Answer::new(&explanation, replica.as_ref(), &visibility);
        if has_policies_of_cni {
            answer.acls = None;
        }
        self.output.show(&answer, |out| answer.write(out))?;
        Ok(explanation.allowed)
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

    async fn snapshot(&self, default: Option<&str>) -> anyhow::Result<(Snapshot, Option<Manifests>)> {
        let SourceOptions { files, reading, live } = &self.source;
        if !files.is_empty() {
            let (snapshot, manifests) = reading.snapshot(files, self.namespace.as_slice(), &live.rows)?;
            return Ok((snapshot, Some(manifests)));
        }
        let home = |end: &Target| end.own_namespace().or(default.filter(|_| end.lacks_namespace()).map(Name::from));
        let mut namespaces: Vec<_> = [&self.from, &self.to].into_iter().filter_map(home).collect();
        namespaces.dedup();
        namespaces.extend(default.filter(|_| namespaces.is_empty()).map(Name::from));
        let snapshot = match live.snapshot().await {
            Err(error) if is_forbidden(&error) && namespaces.is_empty() => {
                Err(error.context("you may not read every namespace, so name yours with -n"))
            }
            Err(error) if is_forbidden(&error) => {
                namespaces.extend(namespace_of_service(&live.client().await?, &self.to).await);
                namespaces.dedup();
                tenant::snapshot(live, &namespaces).await
            }
            outcome => outcome,
        };
        Ok((snapshot?, None))
    }

    /// Both ends, each with its namespace.
    async fn ends(
        &self,
        cluster: &Cluster,
        of_files: Option<&Services>,
        namespace: Option<&str>,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<(Target, Target)> {
        let (mut listed, prefers_kinds) = (Services::default(), self.namespace.is_some() || self.all_namespaces);
        let from = Qualifier { cluster, services: &listed, namespace, prefers_kinds }.source(self.from.clone())?;
        if of_files.is_none() && self.to.lacks_namespace() {
            let of_source = from.own_namespace();
            let namespaces: Vec<_> =
                namespace.into_iter().flat_map(|it| of_source.as_deref().into_iter().chain([it])).collect();
            match list_services(&self.source.live.client().await?, &namespaces).await {
                Ok(services) => listed = services,
                Err(error) if matches!(self.to, Target::Host(_)) => {
                    notes.push(format!("The destination is taken not to be a Service, since {error:#}."));
                }
                Err(_) => {}
            }
        }
        let to = Qualifier { cluster, services: of_files.unwrap_or(&listed), namespace, prefers_kinds }
            .destination(self.to.clone(), &from)?;
        Ok((from, to))
    }
}
