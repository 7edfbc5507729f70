//! Parses YAML or JSON into documents, within fixed limits.

use anyhow::{Context, anyhow};
use rayon::prelude::*;

use super::json_text::JsonText;

pub const MAX_BYTES: usize = 128 << 20;
const MAX_DEPTH: usize = 64;
/// YAML events that all of a file's aliases may expand to.
const MAX_ALIAS_EVENTS: usize = 500_000;
/// Each has its own limit on aliases.
const MAX_PARTS: usize = 8;
const MIN_PART_BYTES: usize = 64 << 10;

/// The documents that are not empty, each as JSON text.
pub fn parse(text: &str) -> anyhow::Result<Vec<String>> {
    let documents = parse_text(text)?;
    Ok(documents.into_iter().map(|JsonText(text)| text).filter(|text| text != "null").collect())
}

/// Windows PowerShell saves redirected output as UTF-16.
pub fn decode(bytes: Vec<u8>) -> anyhow::Result<String> {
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

fn parse_text(text: &str) -> anyhow::Result<Vec<JsonText>> {
    if !text.trim_start().starts_with(['{', '[']) {
        // Only the whole text gives an error its right line.
        return parse_yaml_in_parts(text).map_or_else(|| parse_yaml(text), Ok);
    }
    // Text that starts like JSON may still be YAML.
    serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().or_else(|error| {
        if error.is_data() {
            Err(error.into())
        } else {
            parse_yaml(text).map_err(|yaml| anyhow!("invalid JSON: {error}; and {yaml}"))
        }
    })
}

/// Parsing takes most of a command's time, so each core gets some of the documents. `None` if any is invalid.
fn parse_yaml_in_parts(text: &str) -> Option<Vec<JsonText>> {
    let mut parts = Vec::new();
    let mut rest = text;
    while let Some(end) = next_marker(rest, (text.len() / MAX_PARTS).max(MIN_PART_BYTES)) {
        parts.push(&rest[..end]);
        rest = &rest[end..];
    }
    if parts.is_empty() {
        return None;
    }
    parts.push(rest);
    let parsed: Option<Vec<_>> = parts.into_par_iter().map(|part| parse_yaml(part).ok()).collect();
    Some(parsed?.into_iter().flatten().collect())
}

/// Where the first document after this offset starts.
fn next_marker(text: &str, offset: usize) -> Option<usize> {
    memchr::memmem::find(text.as_bytes().get(offset..)?, b"\n---\n").map(|found| offset + found + 1)
}

/// kubectl takes a comment that touches a quote or a bracket, which YAML forbids. The second attempt
/// may put a space into a string too, but no name or label can hold a `#`.
fn parse_yaml(text: &str) -> anyhow::Result<Vec<JsonText>> {
    parse_strict_yaml(text).or_else(|error| {
        let space = |text: String, end| text.replace(&format!("{end}#"), &format!("{end} #"));
        let spaced = ['"', '\'', ']', '}'].into_iter().fold(text.to_owned(), space);
        if spaced == text { Err(error) } else { parse_strict_yaml(&spaced) }
    })
}

fn parse_strict_yaml(text: &str) -> anyhow::Result<Vec<JsonText>> {
    let mut options = serde_saphyr::Options::default();
    options.with_snippet = false;
    options.legacy_octal_numbers = true;
    options.ignore_binary_tag_for_string = true;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::PassThrough;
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
