//! A connection between two parties, as `matrix`, `plan` and `diff` show it.

use analysis::connections::{Connection, Parties};
use serde::{Serialize, Serializer};

use super::located::LocatedCause;

#[derive(Serialize)]
pub struct ConnectionLine<'a> {
    from: &'a str,
    to: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    family: Option<String>,
    ports: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<LocatedCause<'a>>>,
}

impl<'a> ConnectionLine<'a> {
    pub fn new(connection: &Connection, parties: &'a Parties) -> Self {
        let (from, to) = (&parties.list[connection.from], &parties.list[connection.to]);
        Self {
            from: &from.name,
            to: &to.name,
            family: connection.family.map(|family| format!("IPv{}", family.number())),
            ports: connection.parts(parties.port_names(to.kind)),
            rules: None,
        }
    }
}

/// A JSON array that is written as its items are made, so that none is held in memory.
pub struct Streamed<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Streamed<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}
