//! What one end may send to another.

use model::objects::{Family, NamedPort, PortSet, Side};

use super::parties::{Parties, PartyKind};

/// The ends go by their index: that of a party or, until it is expanded, that of a class.
#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    pub from: usize,
    pub to: usize,
    /// `None` if it holds for every family that both have.
    pub family: Option<Family>,
    pub ports: PortSet,
}

impl Connection {
    /// Takes the ports of each family that both ends have, and gives one connection unless they differ.
    pub(super) fn of_families(from: usize, to: usize, ports: [Option<PortSet>; 2]) -> impl Iterator<Item = Self> {
        let parts = match ports {
            [Some(v4), Some(v6)] if v4 != v6 => [(Some(Family::V4), v4), (Some(Family::V6), v6)],
            [v4, v6] => [(None, v4.or(v6).unwrap_or_default()), (None, PortSet::default())],
        };
        parts.into_iter().filter(|(_, ports)| !ports.is_empty()).map(move |(family, ports)| Self {
            from,
            to,
            family,
            ports,
        })
    }

    pub(super) fn end(&self, side: Side) -> usize {
        if side == Side::Source { self.from } else { self.to }
    }

    /// The ports in words. `names` has the numbers that stand for port names at the destination.
    pub fn label(&self, names: &[NamedPort]) -> String {
        let text = self.ports.to_string();
        let (prefix, list) = text.strip_prefix("all but ").map_or(("", &*text), |list| ("all but ", list));
        let ports = list.split(", ").map(|part| with_name(part, names)).collect::<Vec<_>>().join(", ");
        let family = self.family.map(|family| format!(" (IPv{})", family.number())).unwrap_or_default();
        format!("{prefix}{ports}{family}")
    }

    /// The parts of `ports`, with names as in `label`.
    pub fn parts(&self, names: &[NamedPort]) -> Vec<String> {
        self.ports.parts().iter().map(|part| with_name(part, names)).collect()
    }
}

fn with_name(part: &str, names: &[NamedPort]) -> String {
    let named = names.iter().find(|port| port.l4_port.to_string() == part);
    named.map_or_else(|| part.to_owned(), |port| format!("{}/{}", port.name, port.l4_port.protocol))
}

impl Parties {
    /// One party's connections to other parties, in their order, given those of its class.
    pub(super) fn expand(&self, from: usize, of_class: &[Connection]) -> Vec<Connection> {
        let mut connections = Vec::new();
        for connection in of_class {
            let parties =
                self.classes[connection.to].parties.iter().filter(|to| **to != from || self.list[from].replicated);
            connections.extend(parties.map(|&to| Connection { from, to, ..connection.clone() }));
        }
        connections.sort_by_key(|connection| connection.to);
        connections
    }

    /// How many connections between parties this one between classes stands for.
    pub(super) fn count(&self, Connection { from, to, .. }: &Connection) -> usize {
        let (sources, destinations) = (&self.classes[*from].parties, &self.classes[*to].parties);
        let alone = if from == to { sources.iter().filter(|party| !self.list[**party].replicated).count() } else { 0 };
        sources.len() * destinations.len() - alone
    }

    /// The numbers that stand for port names at a destination of this kind.
    pub fn port_names(&self, kind: PartyKind) -> &[NamedPort] {
        if kind == PartyKind::Possible { &self.possible_ports } else { &[] }
    }
}
