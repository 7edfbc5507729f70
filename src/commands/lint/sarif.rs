//! The findings of `lint` as SARIF 2.1.0.

use analysis::connections::{LintCheck, LintFinding};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use strum::VariantArray;

use super::subject;

const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(findings: &[&LintFinding]) -> Value {
    let rules =
        LintCheck::VARIANTS.iter().map(|check| json!({"id": check, "shortDescription": {"text": check.summary()}}));
    let driver = json!({"name": model::NAME, "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Value>()});
    let results: Value = findings.iter().map(|finding| result(finding)).collect();
    json!({"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]})
}

fn result(finding: &LintFinding) -> Value {
    let mut location = json!({"logicalLocations": [{"fullyQualifiedName": subject(finding)}]});
    if let Some(place) = &finding.location {
        let uri = utf8_percent_encode(place.file.trim_start_matches("./"), NOT_IN_A_PATH).to_string();
        location["physicalLocation"] =
            json!({"artifactLocation": {"uri": uri}, "region": {"startLine": place.line.unwrap_or(1)}});
    }
    // In a message, square brackets make a link and braces an argument.
    let text = format!("{}: {}.", subject(finding), finding.message);
    let text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}");
    json!({
        "ruleId": finding.check,
        "level": "warning",
        "message": {"text": text},
        "locations": [location],
        "partialFingerprints": {"findingId/v1": finding.id},
    })
}
