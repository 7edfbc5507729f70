//! Finds the line on which an object, a rule or an assertion starts.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_saphyr::granit_parser::{Event, Parser};

/// The lists whose items can be asked for, beside a document that is itself a list.
const LISTS: [&str; 4] = ["items", "ingress", "egress", "assertions"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Location {
    pub file: String,
    /// `None` for what a Kustomization builds.
    pub line: Option<usize>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// The lines, by the number of a document and a path in it, such as `.items[0].spec.ingress[1]`.
type Lines = FxHashMap<(usize, String), usize>;

/// Its lines are worked out when the first is asked for.
pub struct InputText {
    file: String,
    text: String,
    lines: OnceLock<Lines>,
}

impl InputText {
    pub fn new(file: String, text: String) -> Arc<Self> {
        Arc::new(Self { file, text, lines: OnceLock::new() })
    }
}

/// Where an object is written.
#[derive(Clone)]
pub struct Position {
    pub input: Arc<InputText>,
    /// Counts from 1, and leaves out the empty documents.
    pub document: usize,
    /// Empty unless the object is an item of a list.
    pub path: String,
}

impl Position {
    pub fn item(&self, list: &str, index: usize) -> Self {
        Self { path: format!("{}{list}[{index}]", self.path), ..self.clone() }
    }

    pub fn location(&self) -> Location {
        Location { file: self.input.file.clone(), line: self.line() }
    }

    /// That of an item in one of the spec's lists. If an alias brings the list, it is that of the object.
    pub fn location_in_spec(&self, list: &str, index: usize) -> Location {
        Location { line: self.item(&format!(".spec.{list}"), index).line().or(self.line()), ..self.location() }
    }

    fn line(&self) -> Option<usize> {
        let lines = self.input.lines.get_or_init(|| find_lines(&self.input.text));
        lines.get(&(self.document, self.path.clone())).copied()
    }
}

/// A collection whose end has not come yet.
enum Open {
    /// With the key whose value comes next, or `None` if a key does.
    Mapping(Option<String>),
    /// With the index of the next item.
    Sequence(usize),
}

/// It stops where the text is no YAML, as a second JSON value is not.
fn find_lines(text: &str) -> Lines {
    let (mut lines, mut open, mut document) = (Lines::default(), Vec::new(), 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let started = match &event {
            Event::MappingStart(..) => Some(Open::Mapping(None)),
            Event::SequenceStart(..) => Some(Open::Sequence(0)),
            Event::Scalar(..) | Event::Alias(_) => None,
            Event::MappingEnd | Event::SequenceEnd => {
                open.pop();
                step_past(&mut open, "");
                continue;
            }
            _ => continue,
        };
        // A document that is a scalar is empty, or has been refused.
        document += usize::from(open.is_empty() && started.is_some());
        let is_wanted = match &open[..] {
            [] => started.is_some(),
            [.., Open::Mapping(Some(key)), Open::Sequence(_)] => LISTS.contains(&key.as_str()),
            [.., last] => matches!(last, Open::Sequence(_)),
        };
        if is_wanted {
            lines.insert((document, open.iter().map(Open::step).collect()), span.start.line());
        }
        match (started, &event) {
            (Some(collection), _) => open.push(collection),
            (None, Event::Scalar(text, ..)) => step_past(&mut open, text),
            (None, _) => step_past(&mut open, ""),
        }
    }
    lines
}

/// Moves on from a key, a value or an item.
fn step_past(open: &mut [Open], text: &str) {
    match open.last_mut() {
        Some(Open::Mapping(key)) => *key = key.is_none().then(|| text.to_owned()),
        Some(Open::Sequence(index)) => *index += 1,
        None => {}
    }
}

impl Open {
    /// Its part of a path.
    fn step(&self) -> String {
        match self {
            Self::Mapping(key) => format!(".{}", key.as_deref().unwrap_or_default()),
            Self::Sequence(index) => format!("[{index}]"),
        }
    }
}
