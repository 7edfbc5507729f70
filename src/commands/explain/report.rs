//! An explanation as text or JSON, with its ACLs and the `ovn-trace` command that checks it.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};

use analysis::connections::{Explanation, Outcome, Place, ServiceCall};
use engine::northbound::Replica;
use engine::northbound::rows::Acl;
use model::objects::{Action, Direction, Family, Kind, Name};
use serde::Serialize;
use uuid::Uuid;

use crate::commands::output::{acl_line, bold, green, plain, red};
use crate::commands::source::Visibility;

/// How many of a Service's backends the text lists. JSON has them all.
const SHOWN_BACKENDS: usize = 10;

#[derive(Serialize)]
pub struct Answer<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation,
    /// Given a database.
    pub acls: Option<Vec<Row<'a>>>,
    trace: Option<String>,
    /// The kinds that the user may not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unseen: Vec<String>,
    /// Whether something that the user may not read could change the verdict.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
}

#[derive(Serialize)]
pub struct Row<'a> {
    port_group: &'a Name,
    /// `None` if the database lacks the ACL as it should be.
    uuid: Option<Uuid>,
    #[serde(flatten)]
    acl: &'a Acl,
    /// Whether the pod that it governs has its port in this database.
    #[serde(skip)]
    is_local: bool,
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

impl<'a> Answer<'a> {
    pub fn new(explanation: &'a Explanation, replica: Option<&Replica>, visibility: &Visibility) -> Self {
        let unseen = &visibility.unseen_kinds;
        let backends = explanation.service.iter().flat_map(|service| &service.backends).map(|backend| &backend.pod);
        // To a tenant, a pod of another namespace looks like an outside address.
        let has_unknown_end = !visibility.has_all_namespaces()
            && [&explanation.from.pod, &explanation.to.pod].into_iter().chain(backends).any(Option::is_none);
        Self {
            explanation,
            acls: replica.map(|replica| rows(explanation, replica)),
            trace: replica.and_then(|replica| trace(explanation, replica)),
            unseen: unseen.iter().map(Kind::to_string).collect(),
            partial: has_unknown_end || unseen.iter().any(|kind| kind.is_policy()),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Explanation { allowed, from, to, port, protocol, service, notes, .. } = self.explanation;
        let verdict = bold(if *allowed { green("ALLOWED") } else { red("DENIED") });
        let doubt = if self.partial { "  (by what you may read)" } else { "" };
        let traffic = |port| if *protocol == "icmp" { protocol.to_string() } else { format!("{port}/{protocol}") };
        let [source, destination] = [from, to].map(|place| {
            let name = describe(place.pod.as_ref().or(place.name.as_ref()), place.address);
            place.network.iter().fold(name, |name, network| format!("{name} on {}", plain(network)))
        });
        if let Some(ServiceCall { name, address, port: service_port, backends }) = service {
            let service = describe(Some(name), *address);
            writeln!(out, "{verdict}  {source} -> Service {service}  {}{doubt}", traffic(*service_port))?;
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
            writeln!(out, "{verdict}  {source} -> {destination}  {}{doubt}", traffic(*port))?;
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
