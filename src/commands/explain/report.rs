//! An explanation as text or JSON.

use std::io::{self, Write};
use std::net::IpAddr;

use analysis::connections::{DirectionVerdict, Explanation, ServiceCall, StoredAcl};
use analysis::{Answer, Gap, Snapshot};
use model::objects::{Action, Direction, Kind};
use serde::Serialize;

use crate::clients::kubernetes::LastChange;
use crate::commands::output::{acl_line, bold, gaps, green, plain, red, remarks};

/// How many of a Service's backends the text lists. JSON has them all.
const SHOWN_BACKENDS: usize = 10;

#[derive(Serialize)]
pub struct ExplainReport<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation,
    /// On a live cluster, of the policies that bear on the verdict. The newest comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changes: Vec<LastChange>,
    notes: Vec<String>,
    /// Those of the notes that tell what was not judged.
    incomplete: Vec<String>,
    /// The kinds that the user may not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unseen: Vec<String>,
    /// Whether something that the user may not read could change the verdict.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
}

fn describe(pod: Option<&String>, address: Option<IpAddr>) -> String {
    plain(&match (pod, address) {
        (Some(pod), Some(address)) => format!("{pod} ({address})"),
        (pod, address) => pod.cloned().or(address.map(|address| address.to_string())).unwrap_or_default(),
    })
}

impl<'a> ExplainReport<'a> {
    pub fn new(answer: &'a Answer<Explanation>, snapshot: &Snapshot, changes: Vec<LastChange>) -> Self {
        Self {
            changes,
            explanation: &answer.result,
            notes: remarks(answer),
            incomplete: gaps(answer),
            unseen: snapshot.forbidden_kinds().map(|kind| kind.to_string()).collect(),
            partial: answer.completeness.gaps().contains(&Gap::UnreadEnd)
                || snapshot.forbidden_kinds().any(Kind::is_policy),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Explanation { allowed, from, to, port, protocol, service, .. } = self.explanation;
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
        self.notes.iter().try_for_each(|note| writeln!(out, "\nNote: {}", plain(note)))
    }

    fn write_reasons(&self, out: &mut dyn Write) -> io::Result<()> {
        let Explanation { from, to, egress, ingress, acls, trace, .. } = self.explanation;
        write_outcome(out, Direction::Egress, from.pod.as_deref(), egress)?;
        write_outcome(out, Direction::Ingress, to.pod.as_deref(), ingress)?;
        if !self.changes.is_empty() {
            writeln!(out, "\n{}", bold("Last changed"))?;
        }
        for LastChange { policy, time, manager } in &self.changes {
            let by =
                manager.as_ref().map_or("created then; it has no managed fields".to_owned(), |it| format!("by {it}"));
            writeln!(out, "  {time}  {}, {}", plain(&policy.to_string()), plain(&by))?;
        }
        for (index, StoredAcl { port_group, uuid, acl, is_local }) in acls.iter().flatten().enumerate() {
            let uuid = match uuid {
                Some(uuid) => uuid.to_string(),
                None if *is_local => red("NOT IN THE DATABASE"),
                None => "of another database,".to_owned(),
            };
            writeln!(out, "{}ACL {uuid} on {port_group}\n  {}", if index == 0 { "\n" } else { "" }, acl_line(acl))?;
        }
        if let Some(trace) = trace {
            writeln!(out, "\nAsk OVN itself:\n  {}", plain(trace))?;
        }
        Ok(())
    }
}

fn write_outcome(
    out: &mut dyn Write,
    direction: Direction,
    pod: Option<&str>,
    outcome: &DirectionVerdict,
) -> io::Result<()> {
    let heading = if direction == Direction::Egress { "Egress" } else { "Ingress" };
    writeln!(out, "\n{}: {}", bold(heading), if outcome.allowed { green("allowed") } else { red("denied") })?;
    for step in &outcome.steps {
        let verb = match step.action {
            Some(Action::Allow) => "allow: ",
            Some(Action::Deny) => "deny: ",
            Some(Action::Pass) => "pass: ",
            None => "",
        };
        let row = step.row.map(|uuid| format!(" (ACL {:.8})", uuid.to_string())).unwrap_or_default();
        writeln!(out, "  {:<14} {verb}{}{row}", step.tier.to_string(), plain(&step.reason))?;
    }
    if outcome.allowed && outcome.steps.iter().all(|step| step.action != Some(Action::Allow)) {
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
