//! The matrix as rows: for a terminal, as CSV, and as Markdown.

use std::borrow::Cow;
use std::io::{self, Write};

use analysis::connections::LineEnd;
use model::objects::first_few;

use super::MatrixReport;
use crate::commands::output::{bold, code, markdown_row, plain};

/// A name that is longer pushes its own line out, and not the others.
const WIDEST_COLUMN: usize = 60;
/// How many of a line's rules a terminal gets.
const SHOWN_RULES: usize = 6;
const NO_RULE: &str = "no policy decides";

impl MatrixReport<'_> {
    /// `None` unless the rules are asked for.
    pub(super) fn rule_names(&self, from: &LineEnd, to: &LineEnd) -> Option<Vec<String>> {
        let names: Vec<_> = self.rules_behind(&from.classes, &to.classes)?.iter().map(ToString::to_string).collect();
        Some(if names.is_empty() { vec![NO_RULE.to_owned()] } else { names })
    }

    pub(super) fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        let widest = |names: &mut dyn Iterator<Item = &String>| {
            names.map(String::len).filter(|length| *length <= WIDEST_COLUMN).fold("FROM".len(), usize::max)
        };
        let [from_width, to_width] = match &self.summary {
            Some(lines) => {
                [widest(&mut lines.iter().map(|it| &it.from.name)), widest(&mut lines.iter().map(|it| &it.to.name))]
            }
            None => [widest(&mut self.matrix.parties.list.iter().map(|party| &party.name)); 2],
        };
        writeln!(out, "{}", bold(format!("{:from_width$}  {:to_width$}  PORTS", "FROM", "TO")))?;
        self.for_each_line(|from, to, ports| {
            writeln!(out, "{:from_width$}  {:to_width$}  {ports}", plain(&from.name), plain(&to.name))?;
            let rules = self.rule_names(from, to).unwrap_or_default();
            rules.iter().take(SHOWN_RULES).try_for_each(|rule| writeln!(out, "    {}", plain(rule)))?;
            match rules.len().saturating_sub(SHOWN_RULES) {
                0 => Ok(()),
                more => writeln!(out, "    and {more} more"),
            }
        })
    }

    pub(super) fn markdown(&self, out: &mut dyn Write, incomplete: &[String]) -> io::Result<()> {
        incomplete.iter().try_for_each(|gap| writeln!(out, "**Not judged:** {}\n", code(gap)))?;
        let (title, rule) = if self.rules.is_some() { (" Rules |", " --- |") } else { ("", "") };
        writeln!(out, "| From | To | Ports |{title}\n| --- | --- | --- |{rule}")?;
        self.for_each_line(|from, to, ports| {
            let rules = self.rule_names(from, to).map(|names| first_few(&names));
            writeln!(out, "{}", markdown_row([&from.name, &to.name, ports].into_iter().chain(rules.as_deref())))
        })
    }

    pub(super) fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        let mut write = |cells: [&str; 3], rules: Option<&str>| {
            let cells = cells.into_iter().chain(rules).map(|cell| as_text(cell).into_owned());
            // A reader that has stopped must still be told from other errors.
            writer.write_record(cells).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })
        };
        write(["from", "to", "ports"], self.rules.as_ref().map(|_| "rules"))?;
        self.for_each_line(|from, to, ports| {
            write([&from.name, &to.name, ports], self.rule_names(from, to).map(|names| names.join("; ")).as_deref())
        })?;
        writer.flush()
    }
}

/// A spreadsheet runs a cell that starts like a formula. One that splits at semicolons finds such a start after each.
fn as_text(cell: &str) -> Cow<'_, str> {
    let starts_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    if !cell.contains(char::is_control) && !cell.split(';').any(starts_formula) {
        return cell.into();
    }
    let cell = plain(cell);
    let parts = cell.split(';').map(|part| if starts_formula(part) { format!("'{part}") } else { part.to_owned() });
    parts.collect::<Vec<_>>().join(";").into()
}
