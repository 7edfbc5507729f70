//! Finds files and parses them into documents, within fixed limits.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const MAX_BYTES: usize = 128 << 20;
const MAX_DEPTH: usize = 64;
/// YAML events that all of a file's aliases may expand to.
const MAX_ALIAS_EVENTS: usize = 500_000;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// The path itself, or the manifests below a folder in the order of their names.
pub fn files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible) {
        let entry = entry?;
        if entry.file_type().is_file()
            && entry
                .path()
                .extension()
                .is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
        {
            files.push(entry.into_path());
        }
    }
    ensure!(!files.is_empty(), "the folder {} holds no .yaml, .yml or .json file", path.display());
    Ok(files)
}

/// The documents of a file that are not empty. `-` is standard input.
pub fn read(path: &Path) -> anyhow::Result<Vec<Value>> {
    let too_large = || format!("the input is larger than the limit of {} MiB", MAX_BYTES >> 20);
    let input: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        let file = std::fs::File::open(path)?;
        ensure!(file.metadata()?.len() <= MAX_BYTES as u64, too_large());
        Box::new(file)
    };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, too_large());
    let mut documents = parse(&decode(bytes)?)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// Windows PowerShell saves redirected output as UTF-16.
fn decode(bytes: Vec<u8>) -> anyhow::Result<String> {
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            let key = if bytes[0] == 0xff { u16::from_le_bytes } else { u16::from_be_bytes };
            let (pairs, rest) = bytes.as_chunks();
            String::from_utf16(&pairs.iter().copied().map(key).collect::<Vec<_>>()).ok().filter(|_| rest.is_empty())
        }
        _ => String::from_utf8(bytes).ok(),
    };
    // Files joined with `cat` have a byte order mark each.
    Ok(text
        .context("the input is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")?
        .replace('\u{feff}', ""))
}

fn parse(text: &str) -> anyhow::Result<Vec<Value>> {
    if text.trim_start().starts_with(['{', '[']) {
        let json: Result<_, _> = serde_json::Deserializer::from_str(text)
            .into_iter()
            .map(|document| document.map(|Unique(value)| value))
            .collect();
        // Text that starts like JSON may still be YAML.
        return json.or_else(|error| {
            if error.is_data() {
                Err(error.into())
            } else {
                parse_yaml(text).map_err(|yaml| anyhow!("invalid JSON: {error}; and {yaml}"))
            }
        });
    }
    parse_yaml(text)
}

fn parse_yaml(text: &str) -> anyhow::Result<Vec<Value>> {
    let mut options = serde_saphyr::Options::default();
    options.with_snippet = false;
    options.legacy_octal_numbers = true;
    options.ignore_binary_tag_for_string = true;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    let budget = options.budget.get_or_insert_default();
    budget.max_depth = MAX_DEPTH;
    budget.enforce_alias_anchor_ratio = false;
    // The size of the file already bounds these.
    [budget.max_documents, budget.max_nodes, budget.max_events, budget.max_merge_keys, budget.max_total_scalar_bytes] =
        [MAX_BYTES; 5];
    serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| anyhow!("invalid YAML: {}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
}

/// JSON in which no key repeats. The second would silently replace the first.
struct Unique(Value);

impl<'de> Deserialize<'de> for Unique {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueVisitor).map(Self)
    }
}

struct UniqueVisitor;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueVisitor {
    type Value = Value;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose()).map(|item| item.map(|Unique(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((key, Unique(value))) = map.next_entry::<String, _>()? {
            if fields.contains_key(&key) {
                return Err(de::Error::custom(format!("duplicate key {key:?}")));
            }
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}
