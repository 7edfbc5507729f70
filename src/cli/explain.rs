//! `ovn-netpol explain`

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};

use clap::Args;
use serde::Serialize;
use uuid::Uuid;

use super::options::object_name;
use super::output::{Output, acl_line, bold, green, plain, red};
use super::progress::Progress;
use super::source::{Snapshot, SourceOptions};
use super::staged::StagedOption;
use crate::analysis::names::{asked_name, look_up};
use crate::analysis::{
    Explanation, Outcome, Place, PortQuery, Qualifier, Query, ServiceCall, Target, World, explain, find_service,
};
use crate::files::Manifests;
use crate::kubernetes::{list_services, list_slices};
use crate::northbound::Replica;
use crate::northbound::rows::Acl;
use crate::objects::{Action, Cluster, Direction, DomainName, Family, Name, Services, Wildcards};

/// How many of a Service's backends the text lists. JSON has them all.
const SHOWN_BACKENDS: usize = 10;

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
    source: SourceOptions,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation,
    /// Given a database.
    acls: Option<Vec<Row<'a>>>,
    trace: Option<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    port_group: &'a Name,
    /// `None` if the database lacks the ACL as it should be.
    uuid: Option<Uuid>,
    #[serde(flatten)]
    acl: &'a Acl,
    /// Whether the pod that it governs has its port in this database.
    #[serde(skip)]
    is_local: bool,
}

impl Explain {
    pub async fn execute(self) -> anyhow::Result<bool> {
        let namespace = self.default_namespace().await?;
        let (snapshot, of_files) = self.snapshot(namespace.as_deref()).await?;
        snapshot.check_staged(&self.staged)?;
        let Snapshot { mut cluster, settings, facts, replica, mut notes, names, .. } = snapshot;
        let staged = self.staged.apply(&mut cluster);
        // The database does not hold the ACLs that staged policies would bring.
        let replica = replica.filter(|_| !self.staged.staged);
        let given = [&self.from, &self.to].into_iter().find_map(|target| match target {
            Target::Address(address) => Some(Family::of(*address)),
            _ => None,
        });
        let family = self.ipv6.then_some(Family::V6).or(given);
        let (from, to) =
            self.ends(&cluster, of_files.as_ref().map(|files| &files.services), namespace.as_deref()).await?;
        let mut query = Query { from, to, port: self.port, family, network: self.network };
        let services = match of_files {
            Some(manifests) => manifests.services,
            None => live_services(&self.source.live.client().await?, &query, &mut notes).await?,
        };
        if let Some(name) = asked_name(&query, &cluster, &services)? {
            notes.extend(replica.as_ref().map(|replica| check_stored(&name, replica)).transpose()?.flatten());
            look_up(&name, &mut cluster, names.wildcards);
            query.to = Target::Domain(name);
        }
        let families = find_service(&services, &query)?.into_iter().flat_map(|service| &service.cluster_addresses);
        let families: Vec<_> = families.copied().map(Family::of).chain(family).collect();
        let world = Progress::during("Compiling the policies", || World::new(cluster, settings, facts, &families));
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
        let replica = replica.as_ref();
        let answer = Answer {
            explanation: &explanation,
            acls: replica.map(|r| rows(&explanation, r)),
            trace: replica.and_then(|r| trace(&explanation, r)),
        };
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
        Ok((live.snapshot_or_namespaces(&namespaces).await?, None))
    }

    /// Both ends, each with its namespace.
    async fn ends(
        &self,
        cluster: &Cluster,
        of_files: Option<&Services>,
        namespace: Option<&str>,
    ) -> anyhow::Result<(Target, Target)> {
        let mut listed = Services::default();
        let from = Qualifier { cluster, services: &listed, namespace }.source(self.from.clone())?;
        if of_files.is_none() && self.to.lacks_namespace() {
            let of_source = from.own_namespace();
            let namespaces: Vec<_> =
                namespace.into_iter().flat_map(|it| of_source.as_deref().into_iter().chain([it])).collect();
            listed = list_services(&self.source.live.client().await?, &namespaces).await.unwrap_or_default();
        }
        let to = Qualifier { cluster, services: of_files.unwrap_or(&listed), namespace }
            .destination(self.to.clone(), &from)?;
        Ok((from, to))
    }
}

/// Fails if a rule has the name and the database has no address for it. Gives a note if that is so of its wildcard.
fn check_stored(name: &DomainName, replica: &Replica) -> anyhow::Result<Option<String>> {
    let stored = replica.domain_addresses();
    if let Some(addresses) = stored.get(name) {
        let advice = "it does not resolve, or only to addresses inside the cluster; the policy's status tells which";
        anyhow::ensure!(!addresses.is_empty(), "the database has no address for {name}: {advice}");
        return Ok(None);
    }
    let empty =
        stored.iter().find(|(other, addresses)| addresses.is_empty() && other.covers(name, Wildcards::AnyDepth));
    Ok(empty.map(|(wildcard, _)| {
        format!("The database has no address for {wildcard}. It matches nothing until a DNSNameResolver reports a pod's lookup.")
    }))
}

/// Those that the destination may be, with the EndpointSlices of the one that it is.
async fn live_services(client: &kube::Client, query: &Query, notes: &mut Vec<String>) -> anyhow::Result<Services> {
    let mut services = match &query.to {
        Target::Named { namespace, name } if name.starts_with("svc/") => list_services(client, &[namespace]).await?,
        Target::Named { namespace, .. } => list_services(client, &[namespace]).await.unwrap_or_default(),
        Target::Address(_) => list_services(client, &[]).await.unwrap_or_else(|error| {
            notes.push(format!("The address is taken not to be a Service's, since {error:#}."));
            Services::default()
        }),
        Target::Host(_) if let Some(namespace) = query.to.own_namespace() => {
            list_services(client, &[&namespace]).await?
        }
        Target::Host(_) => list_services(client, &[]).await.unwrap_or_else(|error| {
            notes.push(format!("The name is taken not to be a Service's, since {error:#}."));
            Services::default()
        }),
        Target::Domain(_) | Target::Pod(_) => Services::default(),
    };
    if let Ok(Some(service)) = find_service(&services, query) {
        match list_slices(client, service).await {
            Ok(slices) => services.slices = slices,
            Err(error) => notes.push(format!("The backends are found by the Service's selector, since {error:#}.")),
        }
    }
    Ok(services)
}

fn rows<'a>(explanation: &'a Explanation, replica: &Replica) -> Vec<Row<'a>> {
    let ends = [(&explanation.egress, &explanation.from), (&explanation.ingress, &explanation.to)];
    let acls = ends
        .into_iter()
        .flat_map(|(outcome, pod)| outcome.steps.iter().filter_map(move |step| Some((step.acl.as_ref()?, pod))));
    let row = |((group, acl), pod): (&'a (_, Acl), &Place)| {
        let mut stored = replica.row(group).into_iter().flat_map(|group| group.children.iter().copied());
        Row {
            port_group: &group.name,
            uuid: stored.find(|uuid| replica.acl(*uuid).is_some_and(|found| found == acl)),
            acl,
            is_local: pod.port.is_some_and(|port| replica.topology.has_port(port)),
        }
    };
    acls.map(row).collect()
}

fn trace(explanation: &Explanation, replica: &Replica) -> Option<String> {
    let Explanation { from, to, port, protocol, service, .. } = explanation;
    // `ovn-trace` does not replace the source of a pod's call to itself, as OVN does.
    if service.is_some() && from.pod == to.pod {
        return None;
    }
    let [from, to] =
        [from, to].map(|place| Some((place.address?, place.port.filter(|port| replica.topology.has_port(*port)))));
    let (from, mut to, mut port, mut backend) = (from?, to?, *port, String::new());
    // The load balancer is on the caller's switch, so it shows only if the caller is in this database.
    if let Some(ServiceCall { address: Some(address), port: service_port, .. }) =
        service.as_ref().filter(|_| from.1.is_some())
    {
        backend = format!(" --lb-dst={}", SocketAddr::new(to.0, port));
        (to, port) = ((*address, None), *service_port);
    }
    let entry = replica.topology.entry(from, to)?;
    let ip = format!("ip{}", Family::of(from.0).number());
    let transport = match (*protocol, from.0) {
        ("icmp", IpAddr::V4(_)) => "icmp4.type == 8".to_owned(),
        ("icmp", IpAddr::V6(_)) => "icmp6.type == 128".to_owned(),
        _ => format!("{protocol}.src == 49152 && {protocol}.dst == {port}"),
    };
    let flow = format!(
        "inport == {} && eth.src == {} && eth.dst == {} && {ip}.src == {} && {ip}.dst == {} && ip.ttl == 64 && {transport}",
        serde_json::Value::from(entry.port),
        entry.source_mac,
        entry.destination_mac,
        from.0,
        to.0
    );
    // Each switch on the way looks the connection up twice.
    Some(format!("ovn-trace --minimal{}{backend} '{}'", " --ct new".repeat(4), flow.replace('\'', r"'\''")))
}

fn describe(pod: Option<&String>, address: Option<IpAddr>) -> String {
    plain(&match (pod, address) {
        (Some(pod), Some(address)) => format!("{pod} ({address})"),
        (pod, address) => pod.cloned().or(address.map(|address| address.to_string())).unwrap_or_default(),
    })
}

impl Answer<'_> {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Explanation { allowed, from, to, port, protocol, service, notes, .. } = self.explanation;
        let verdict = |allowed| if allowed { green("ALLOWED") } else { red("DENIED") };
        let traffic = |port| if *protocol == "icmp" { protocol.to_string() } else { format!("{port}/{protocol}") };
        let [source, destination] = [from, to].map(|place| {
            let name = describe(place.pod.as_ref().or(place.name.as_ref()), place.address);
            place.network.iter().fold(name, |name, network| format!("{name} on {}", plain(network)))
        });
        if let Some(ServiceCall { name, address, port: service_port, backends }) = service {
            let service = describe(Some(name), *address);
            writeln!(out, "{}  {source} -> Service {service}  {}", bold(verdict(*allowed)), traffic(*service_port))?;
            for backend in backends.iter().take(SHOWN_BACKENDS) {
                let verdict = if backend.allowed { green("allowed") } else { red("denied") };
                writeln!(
                    out,
                    "  Backend {}  {}  {verdict}",
                    describe(backend.pod.as_ref(), backend.address),
                    traffic(backend.port)
                )?;
            }
            if backends.len() > SHOWN_BACKENDS {
                writeln!(out, "  and {} more, which -o json lists", backends.len() - SHOWN_BACKENDS)?;
            }
            if backends.len() > 1 {
                writeln!(out, "\nThe reasons are those for {destination}.")?;
            }
        } else {
            writeln!(out, "{}  {source} -> {destination}  {}", bold(verdict(*allowed)), traffic(*port))?;
        }
        if service.as_ref().is_none_or(|service| !service.backends.is_empty()) {
            self.write_reasons(out)?;
        }
        notes.iter().try_for_each(|note| writeln!(out, "\nNote: {}", plain(note)))
    }

    fn write_reasons(&self, out: &mut dyn Write) -> io::Result<()> {
        let Explanation { from, to, egress, ingress, .. } = self.explanation;
        write_outcome(out, Direction::Egress, from.pod.as_deref(), egress)?;
        write_outcome(out, Direction::Ingress, to.pod.as_deref(), ingress)?;
        for (index, Row { port_group, uuid, acl, is_local }) in self.acls.iter().flatten().enumerate() {
            let uuid = match uuid {
                Some(uuid) => uuid.to_string(),
                None if *is_local => red("NOT IN THE DATABASE"),
                None => "of another database,".to_owned(),
            };
            writeln!(out, "{}ACL {uuid} on {port_group}\n  {}", if index == 0 { "\n" } else { "" }, acl_line(acl))?;
        }
        if let Some(trace) = &self.trace {
            writeln!(out, "\nAsk OVN itself:\n  {}", plain(trace))?;
        }
        Ok(())
    }
}

fn write_outcome(out: &mut dyn Write, direction: Direction, pod: Option<&str>, outcome: &Outcome) -> io::Result<()> {
    let heading = if direction == Direction::Egress { "Egress" } else { "Ingress" };
    writeln!(out, "\n{}: {}", bold(heading), if outcome.allowed { green("allowed") } else { red("denied") })?;
    for step in &outcome.steps {
        let verb = match step.action {
            Some(Action::Allow) => "allow: ",
            Some(Action::Deny) => "deny: ",
            Some(Action::Pass) => "pass: ",
            None => "",
        };
        writeln!(out, "  {:<14} {verb}{}", step.tier.to_string(), step.reason)?;
    }
    if outcome.allowed
        && outcome.steps.last().is_none_or(|step| step.action.is_none_or(|action| action == Action::Pass))
    {
        let why =
            pod.map_or("this end is not a pod".to_owned(), |pod| format!("no policy decides {direction} for {pod}"));
        writeln!(out, "  {:<14} allow: {why}", "Default")?;
    }
    if !outcome.allowed && !outcome.isolated_by.is_empty() {
        writeln!(
            out,
            "  {:<14} {}",
            "Isolated by",
            outcome.isolated_by.iter().map(|id| id.path()).collect::<Vec<_>>().join(", ")
        )?;
    }
    for (index, near) in outcome.nearest.iter().enumerate() {
        writeln!(
            out,
            "  {:<14} {}, {direction}[{}]",
            if index == 0 { "Nearest rules" } else { "" },
            near.policy.path(),
            near.rule
        )?;
        near.misses.iter().try_for_each(|miss| writeln!(out, "{:19}{}: {}", "", miss.on, miss.detail))?;
    }
    Ok(())
}
