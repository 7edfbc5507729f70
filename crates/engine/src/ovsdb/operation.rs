//! The operations of a transaction, and its outcome.

use serde::{Deserialize, Serialize, Serializer};
use smol_str::SmolStr;

use super::Datum;

type Row = Vec<(&'static str, Datum)>;
/// A column, a function or mutator, and a value.
type Clause = (&'static str, &'static str, Datum);

#[derive(Debug, Serialize)]
pub struct Operation {
    pub table: &'static str,
    #[serde(flatten)]
    pub verb: Verb,
}

#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Verb {
    Insert {
        #[serde(rename = "uuid-name", skip_serializing_if = "Option::is_none")]
        name: Option<SmolStr>,
        #[serde(serialize_with = "as_object")]
        row: Row,
    },
    Update {
        r#where: Vec<Clause>,
        #[serde(serialize_with = "as_object")]
        row: Row,
    },
    Mutate {
        r#where: Vec<Clause>,
        mutations: Vec<Clause>,
    },
    Delete {
        r#where: Vec<Clause>,
    },
    /// Fails the transaction unless some row matches.
    #[serde(rename = "wait")]
    Require {
        r#where: Vec<Clause>,
        #[serde(flatten, serialize_with = "until_not_empty")]
        until: (),
    },
}

fn as_object<S: Serializer>(row: &Row, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(row.iter().map(|(column, datum)| (column, datum)))
}

fn until_not_empty<S: Serializer>((): &(), serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::json!({"timeout": 0, "columns": ["_uuid"], "until": "!=", "rows": []}).serialize(serializer)
}

/// Why the server refused a transaction. None of it was applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// The operation at fault. Past the last one, or `None`, if it was the whole.
    pub index: Option<usize>,
    pub reason: String,
}

#[derive(Deserialize)]
struct Outcome {
    error: Option<String>,
    details: Option<String>,
}

/// Reads the reply to a `transact`.
pub fn outcome(reply: Result<&[u8], &String>) -> serde_json::Result<Result<(), Failure>> {
    let results: Vec<Option<Outcome>> = match reply {
        Ok(result) => serde_json::from_slice(result)?,
        Err(reason) => return Ok(Err(Failure { index: None, reason: reason.clone() })),
    };
    let failure = results.into_iter().enumerate().find_map(|(index, outcome)| {
        let Outcome { error, details } = outcome?;
        let reason = [error?].into_iter().chain(details).collect::<Vec<_>>().join(": ");
        Some(Failure { index: Some(index), reason })
    });
    Ok(failure.map_or(Ok(()), Err))
}
