//! A connection as `matrix` and `plan` show it.

use serde::Serialize;

use crate::analysis::{Connection, Party};

#[derive(Serialize)]
pub struct ConnectionLine<'a> {
    pub from: &'a str,
    pub to: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    family: Option<String>,
    ports: Vec<String>,
    #[serde(skip)]
    pub connection: &'a Connection,
}

impl<'a> ConnectionLine<'a> {
    pub fn list(connections: &'a [Connection], parties: &'a [Party]) -> Vec<Self> {
        let line = |connection: &'a Connection| Self {
            from: &parties[connection.from].name,
            to: &parties[connection.to].name,
            family: connection.family.map(|family| format!("IPv{}", family.number())),
            ports: connection.ports.parts(),
            connection,
        };
        connections.iter().map(line).collect()
    }

    pub fn label(&self) -> String {
        format!(
            "{}{}",
            self.connection.ports,
            self.family.as_ref().map(|family| format!(" ({family})")).unwrap_or_default()
        )
    }

    /// The widths of the `from` and `to` columns.
    pub fn widths<'b>(lines: impl Iterator<Item = &'b ConnectionLine<'b>>) -> (usize, usize) {
        lines.fold((4, 2), |(from, to), line| (from.max(line.from.len()), to.max(line.to.len())))
    }
}
