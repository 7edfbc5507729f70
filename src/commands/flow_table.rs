//! Prints the flows that `logs` and `observe` have decoded: as a table, as a stream of lines, or as one JSON object a line.

use std::collections::BTreeSet;
use std::io::{self, Write};

use analysis::logs::{LogEntry, LoggedEnd, LoggedTraffic, MAX_KEPT, Reason, Sightings, SummaryRow, Verdict};
use jiff::Timestamp;
use model::objects::Name;
use serde_json::{Value, json};

use super::output::{MAX_COLUMN, Output, bold, green, plain, print, red, yellow};

const HEADINGS: [&str; 9] = ["COUNT", "FIRST", "LAST", "VERDICT", "FROM", "TO", "PORT", "NODE", "RULE"];
const VERDICT: usize = 3;
const NODE: usize = 7;
/// JSON has them all.
const SHOWN_NODES: usize = 2;

pub fn print_rows(rows: &[SummaryRow], output: &Output) -> anyhow::Result<()> {
    print(|out| match rows {
        rows if output.is_json() => rows.iter().try_for_each(|row| write_json(out, row)),
        [] => writeln!(out, "No connection was logged."),
        rows => write_table(out, rows),
    })
}

/// Returns false once nobody reads the output.
pub fn print_now(row: &SummaryRow, output: &Output) -> anyhow::Result<bool> {
    let out = &mut anstream::stdout().lock();
    let written = if output.is_json() { write_json(out, row) } else { write_line(out, row) };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

/// The warning about the lines for which there was no room.
pub fn overflow(lines: u64) -> Option<String> {
    (lines > 0).then(|| format!("The log has more than {MAX_KEPT} different connections, so {lines} lines are left out. Narrow it with -n, or to a shorter time."))
}

fn write_table(out: &mut dyn Write, rows: &[SummaryRow]) -> io::Result<()> {
    // The date is said once if all the lines have the same.
    let mut dates =
        rows.iter().flat_map(|row| row.seen.times).flat_map(<[_; 2]>::from).map(|time| time.strftime("%F").to_string());
    let date = dates.next().filter(|first| dates.all(|date| date == *first));
    let time = |time: Option<Timestamp>| {
        time.map_or("-".to_owned(), |time| time.strftime(if date.is_some() { "%T" } else { "%FT%T" }).to_string())
    };
    let cells = |SummaryRow { entry, seen: Sightings { count, times, nodes } }: &SummaryRow| {
        let (first, last) = times.unzip();
        let [from, to, port, rule] = describe(entry);
        [
            count.to_string(),
            time(first),
            time(last),
            entry.verdict.as_str().to_owned(),
            from,
            to,
            port,
            list(nodes),
            rule,
        ]
    };
    let mut widths = HEADINGS.map(str::len);
    for row in rows {
        widths
            .iter_mut()
            .zip(cells(row))
            .filter(|(_, cell)| cell.len() <= MAX_COLUMN)
            .for_each(|(width, cell)| *width = cell.len().max(*width));
    }
    let pad = |cells: [String; 9]| std::array::from_fn::<_, 9, _>(|at| format!("{:1$}", cells[at], widths[at]));
    let has_nodes = rows.iter().any(|row| !row.seen.nodes.is_empty());
    let join = |cells: [String; 9]| {
        let shown = cells.into_iter().enumerate().filter(|(at, _)| has_nodes || *at != NODE).map(|(_, cell)| cell);
        shown.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    writeln!(out, "{}", bold(join(pad(HEADINGS.map(str::to_owned)))))?;
    for row in rows {
        let mut cells = pad(cells(row));
        cells[VERDICT] = paint(row.entry.verdict, &cells[VERDICT]);
        writeln!(out, "{}", join(cells))?;
    }
    writeln!(out, "\nTimes are in UTC{}.", date.as_ref().map(|date| format!(", on {date}")).unwrap_or_default())
}

/// For `--follow`.
fn write_line(
    out: &mut dyn Write,
    SummaryRow { entry, seen: Sightings { times, nodes, .. } }: &SummaryRow,
) -> io::Result<()> {
    let time = times.map_or("-".to_owned(), |(time, _)| time.strftime("%FT%TZ").to_string());
    let ([from, to, port, rule], verdict) = (describe(entry), format!("{:7}", entry.verdict.as_str()));
    let node = if nodes.is_empty() { String::new() } else { format!("on {}  ", list(nodes)) };
    writeln!(out, "{time}  {}  {from} -> {to}  {port}  {node}{rule}", paint(entry.verdict, &verdict))
}

fn write_json(
    out: &mut dyn Write,
    SummaryRow { entry, seen: Sightings { count, times, nodes } }: &SummaryRow,
) -> io::Result<()> {
    let LogEntry { verdict, from, to, traffic, service, direction, reason, is_midstream } = entry;
    let (protocol, port) = match traffic {
        LoggedTraffic::Port(port) => (port.protocol.as_str(), Some(port.port)),
        LoggedTraffic::Other(protocol) => (protocol.as_str(), None),
    };
    let rule = if let Reason::Rule { index, .. } = reason { Some(index) } else { None };
    let (first, last) = times.map(|(first, last)| (first.to_string(), last.to_string())).unzip();
    let mut object = json!({
        "count": count, "first": first, "last": last, "verdict": verdict.as_str(), "direction": direction,
        "from": party(from), "to": party(to), "protocol": protocol, "port": port, "service": service,
        "policies": reason.policies(), "rule": rule, "reason": reason.to_string(), "midstream": is_midstream,
    });
    if !nodes.is_empty() {
        object["nodes"] = json!(nodes);
    }
    writeln!(out, "{object}")
}

fn list(nodes: &BTreeSet<Name>) -> String {
    let more = nodes.len().checked_sub(SHOWN_NODES).filter(|more| *more > 0).map(|more| format!("+{more}"));
    nodes.iter().take(SHOWN_NODES).map(|node| plain(node)).chain(more).collect::<Vec<_>>().join(",")
}

fn party(party: &LoggedEnd) -> Value {
    let (name, address) = match party {
        LoggedEnd::Workload(_) | LoggedEnd::Service(..) | LoggedEnd::Domain(_) => (Some(party.to_string()), None),
        LoggedEnd::Node(name, address) => (Some(name.to_string()), Some(address)),
        LoggedEnd::Reused(address, _)
        | LoggedEnd::Vacant(address)
        | LoggedEnd::Unseen(address)
        | LoggedEnd::Ambiguous(address)
        | LoggedEnd::Outside(address) => (None, Some(address)),
    };
    json!({"kind": <&str>::from(party), "name": name, "address": address})
}

/// From, to, the port and the rule.
fn describe(LogEntry { from, to, traffic, service, reason, is_midstream, .. }: &LogEntry) -> [String; 4] {
    let service = service.as_ref().and_then(|service| service.split_once('/')).map(|(_, name)| format!(" ({name})"));
    let port = format!("{traffic}{}", if *is_midstream { " (already open)" } else { "" });
    [from.to_string(), format!("{to}{}", service.unwrap_or_default()), port, reason.to_string()]
        .map(|text| plain(&text))
}

fn paint(verdict: Verdict, text: &str) -> String {
    match verdict {
        Verdict::Denied => red(text),
        Verdict::Staged => yellow(text),
        Verdict::Passed => text.to_owned(),
        Verdict::Allowed => green(text),
    }
}
