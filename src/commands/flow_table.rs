//! Prints what `logs` has decoded: as a table, as a stream of lines, or as one JSON object a line.

use std::io::{self, Write};

use analysis::logs::{LogEntry, LoggedEnd, LoggedTraffic, Reason, SummaryRow, Verdict};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::commands::output::{MAX_COLUMN, bold, green, plain, red, yellow};

const HEADINGS: [&str; 8] = ["COUNT", "FIRST", "LAST", "VERDICT", "FROM", "TO", "PORT", "RULE"];

pub fn write_table(out: &mut dyn Write, rows: &[SummaryRow]) -> io::Result<()> {
    // The date is said once if all the lines have the same.
    let mut dates =
        rows.iter().flat_map(|row| row.times).flat_map(<[_; 2]>::from).map(|time| time.strftime("%F").to_string());
    let date = dates.next().filter(|first| dates.all(|date| date == *first));
    let time = |time: Option<Timestamp>| {
        time.map_or("-".to_owned(), |time| time.strftime(if date.is_some() { "%T" } else { "%FT%T" }).to_string())
    };
    let cells = |SummaryRow { entry, count, times }: &SummaryRow| {
        let (first, last) = times.unzip();
        let [from, to, port, rule] = describe(entry);
        [count.to_string(), time(first), time(last), entry.verdict.as_str().to_owned(), from, to, port, rule]
    };
    let mut widths = HEADINGS.map(str::len);
    for row in rows {
        widths
            .iter_mut()
            .zip(cells(row))
            .filter(|(_, cell)| cell.len() <= MAX_COLUMN)
            .for_each(|(width, cell)| *width = cell.len().max(*width));
    }
    let pad = |cells: [String; 8]| std::array::from_fn::<_, 8, _>(|at| format!("{:1$}", cells[at], widths[at]));
    writeln!(out, "{}", bold(pad(HEADINGS.map(str::to_owned)).join("  ").trim_end()))?;
    for row in rows {
        let mut cells = pad(cells(row));
        cells[3] = paint(row.entry.verdict, &cells[3]);
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    writeln!(out, "\nTimes are in UTC{}.", date.as_ref().map(|date| format!(", on {date}")).unwrap_or_default())
}

/// For `--follow`.
pub fn write_line(out: &mut dyn Write, SummaryRow { entry, times, .. }: &SummaryRow) -> io::Result<()> {
    let time = times.map_or("-".to_owned(), |(time, _)| time.strftime("%FT%TZ").to_string());
    let ([from, to, port, rule], verdict) = (describe(entry), format!("{:7}", entry.verdict.as_str()));
    writeln!(out, "{time}  {}  {from} -> {to}  {port}  {rule}", paint(entry.verdict, &verdict))
}

pub fn write_json(out: &mut dyn Write, SummaryRow { entry, count, times }: &SummaryRow) -> io::Result<()> {
    let LogEntry { verdict, from, to, traffic, service, direction, reason, is_midstream } = entry;
    let (protocol, port) = match traffic {
        LoggedTraffic::Port(port) => (port.protocol.as_str(), Some(port.port)),
        LoggedTraffic::Other(protocol) => (protocol.as_str(), None),
    };
    let rule = if let Reason::Rule { index, .. } = reason { Some(index) } else { None };
    let (first, last) = times.map(|(first, last)| (first.to_string(), last.to_string())).unzip();
    let object = json!({
        "count": count, "first": first, "last": last, "verdict": verdict.as_str(), "direction": direction,
        "from": party(from), "to": party(to), "protocol": protocol, "port": port, "service": service,
        "policies": reason.policies(), "rule": rule, "reason": reason.to_string(), "midstream": is_midstream,
    });
    writeln!(out, "{object}")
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
