//! Standard output: text or JSON, with colour only on a terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use analysis::Answer;
use anstyle::{AnsiColor, Style};
use clap::{Args, ValueEnum};
use engine::northbound::rows::Acl;
use serde::Serialize;

/// A name that is longer pushes its own line out, and not the others.
pub const MAX_COLUMN: usize = 48;
const SCREEN_WIDTH: usize = 120;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Output {
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "text", help_heading = None)]
    output: Format,
}

impl Output {
    pub fn is_json(&self) -> bool {
        matches!(self.output, Format::Json)
    }

    pub fn show(
        &self,
        value: &impl Serialize,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        match self.output {
            Format::Text => print(text),
            Format::Json => print(|out| json(out, value)),
        }
    }
}

/// A reader that stops early, as `head` does, is no error and changes no exit status.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, anstream::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// All that an answer says beside its result, in words. What was not judged comes last.
pub fn remarks<T>(answer: &Answer<T>) -> Vec<String> {
    answer.diagnostics.iter().map(ToString::to_string).chain(gaps(answer)).collect()
}

pub fn gaps<T>(answer: &Answer<T>) -> Vec<String> {
    answer.completeness.gaps().iter().map(ToString::to_string).collect()
}

/// "1 finding" or "2 findings".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Breaks text that is wider than a screen at its spaces, and indents the later lines.
pub fn fitted(text: &str) -> String {
    let options = textwrap::Options::new(SCREEN_WIDTH).subsequent_indent("    ").break_words(false);
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

pub fn warn(warnings: impl IntoIterator<Item: Display>) {
    for warning in warnings {
        // A warning that cannot be written must not change the exit status.
        let _ = writeln!(anstream::stderr(), "{} {}", yellow("warning:"), plain(&warning.to_string()));
    }
}

/// Text from outside, without what would steer a terminal or start a line.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Text from outside as a Markdown code span, in which it can be no link, image or mention.
pub fn code(text: &str) -> String {
    format!("`{}`", plain(text).replace('`', "'").replace('|', "¦"))
}

/// Columns for a terminal. The cells must be plain already.
pub fn table<const N: usize>(out: &mut dyn Write, headings: [&str; N], rows: &[[String; N]]) -> io::Result<()> {
    let widths: [_; N] = std::array::from_fn(|at| {
        rows.iter().map(|row| row[at].len()).filter(|length| *length <= MAX_COLUMN).fold(headings[at].len(), usize::max)
    });
    let line = |cells: [&str; N]| {
        let padded: Vec<_> = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        padded.join("  ").trim_end().to_owned()
    };
    writeln!(out, "{}", bold(line(headings)))?;
    rows.iter().try_for_each(|row| writeln!(out, "{}", line(row.each_ref().map(String::as_str))))
}

/// A row of a Markdown table. An empty cell stays empty.
pub fn markdown_row(cells: impl IntoIterator<Item: AsRef<str>>) -> String {
    let cells = cells.into_iter().map(|it| if it.as_ref().is_empty() { String::new() } else { code(it.as_ref()) });
    format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
}

fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub fn red(text: impl Display) -> String {
    paint(AnsiColor::Red.on_default(), text)
}

pub fn yellow(text: impl Display) -> String {
    paint(AnsiColor::Yellow.on_default(), text)
}

pub fn green(text: impl Display) -> String {
    paint(AnsiColor::Green.on_default(), text)
}

pub fn bold(text: impl Display) -> String {
    paint(Style::new().bold(), text)
}

/// Much as `ovn-nbctl acl-list` prints it.
pub fn acl_line(acl: &Acl) -> String {
    let log = acl.severity.as_ref().filter(|_| acl.log).map(|severity| format!(" log({severity})")).unwrap_or_default();
    plain(&format!("{} tier {} {} ({}) {}{log}", acl.direction, acl.tier, acl.priority, acl.r#match, acl.action))
}
