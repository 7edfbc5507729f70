//! `ovn-netpol explain`

use std::io::{self, Write};

use clap::Args;
use serde::Serialize;
use uuid::Uuid;

use super::output::{Output, acl_line, bold, green, plain, red};
use super::source::{Snapshot, SourceOptions};
use crate::analysis::{Explanation, Outcome, Place, Query, Target, World, explain};
use crate::northbound::Replica;
use crate::northbound::rows::Acl;
use crate::objects::{Action, Direction, Family, L4Port, Name, Protocol};

#[derive(Args)]
#[command(after_help = "Exit status: 0 allowed, 1 denied, 2 error.

Examples:
  ovn-netpol explain --from shop/web --to shop/db --port 5432/tcp
  ovn-netpol explain --from shop/api --to 203.0.113.7 --port 443 -f manifests/")]
pub struct Explain {
    /// The source: a pod, a workload (shop/web or shop/deployment/web), or an address
    #[arg(long, value_name = "NS/POD|IP")]
    from: Target,
    /// The destination. For a Service, give a backend
    #[arg(long, value_name = "NS/POD|IP")]
    to: Target,
    /// The destination port: 80/tcp, 53/udp, 9000/sctp, or 80 for TCP
    #[arg(long, value_name = "PORT", value_parser = l4_port)]
    port: L4Port,
    /// Use the pods' IPv6 addresses
    #[arg(short = '6', long)]
    ipv6: bool,
    /// Take the pods on this network, as `matrix` names it [default: each pod's primary network]
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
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
        let Snapshot { cluster, settings, facts, replica, notes } = self.source.snapshot().await?;
        let given = [&self.from, &self.to].into_iter().find_map(|target| match target {
            Target::Address(address) => Some(Family::of(*address)),
            Target::Named { .. } => None,
        });
        let family = self.ipv6.then_some(Family::V6).or(given);
        let world = World::new(cluster, settings, facts, family.as_slice());
        let mut explanation = explain(
            &world,
            &Query { from: self.from, to: self.to, l4_port: self.port, family, network: self.network },
        )?;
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
    let Explanation { from, to, port, protocol, .. } = explanation;
    let [from, to] =
        [from, to].map(|place| Some((place.address?, place.port.filter(|port| replica.topology.has_port(*port)))));
    let (from, to) = (from?, to?);
    let entry = replica.topology.entry(from, to)?;
    let ip = format!("ip{}", Family::of(from.0).number());
    let flow = format!(
        "inport == {} && eth.src == {} && eth.dst == {} && {ip}.src == {} && {ip}.dst == {} && ip.ttl == 64 && {protocol}.src == 49152 && {protocol}.dst == {port}",
        serde_json::Value::from(entry.port),
        entry.source_mac,
        entry.destination_mac,
        from.0,
        to.0
    );
    // Each switch on the way looks the connection up twice.
    Some(format!("ovn-trace --minimal{} '{}'", " --ct new".repeat(4), flow.replace('\'', r"'\''")))
}

impl Answer<'_> {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Explanation { allowed, from, to, port, protocol, egress, ingress, notes } = self.explanation;
        let [source, destination] = [from, to].map(|place| {
            let name = match (&place.pod, place.address) {
                (Some(pod), Some(address)) => format!("{pod} ({address})"),
                (pod, address) => pod.clone().or(address.map(|address| address.to_string())).unwrap_or_default(),
            };
            place.network.iter().fold(name, |name, network| format!("{name} on {}", plain(network)))
        });
        writeln!(
            out,
            "{}  {source} -> {destination}  {port}/{protocol}",
            bold(if *allowed { green("ALLOWED") } else { red("DENIED") })
        )?;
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
        notes.iter().try_for_each(|note| writeln!(out, "\nNote: {}", plain(note)))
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

fn l4_port(text: &str) -> Result<L4Port, &'static str> {
    let (first, second) = text.split_once('/').unwrap_or((text, "tcp"));
    let parse = |port: &str, protocol: &str| {
        Some(L4Port {
            protocol: Protocol::from_api(Some(&protocol.to_uppercase()))?,
            port: port.parse().ok().filter(|port| *port > 0)?,
        })
    };
    parse(first, second)
        .or_else(|| parse(second, first))
        .ok_or("expected a port from 1 to 65535 and tcp, udp or sctp, as in 80/tcp")
}
