//! Who reaches whom, and how that differs between two worlds.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::evaluate::allowed;
use super::parties::{Party, PartyKind, parties};
use super::world::{End, World};
use crate::compile::{Expr, Purpose, SetRef, Side};
use crate::objects::{Direction, Family, Name, PortSet};

/// Parties by their index.
#[derive(Debug, PartialEq)]
pub struct Connection {
    pub from: usize,
    pub to: usize,
    /// `None` if it holds for every family that both have.
    pub family: Option<Family>,
    pub ports: PortSet,
}

pub struct Matrix {
    pub parties: Vec<Party>,
    /// For each world, by family.
    tables: Vec<[Table; 2]>,
}

impl Matrix {
    pub fn new(worlds: &[&World]) -> Self {
        let parties = parties(worlds);
        let tables =
            worlds.iter().map(|world| Family::BOTH.map(|family| Table::new(world, &parties, family))).collect();
        Self { parties, tables }
    }

    /// What the first world allows.
    pub fn allowed(&self, shown: &[bool]) -> Vec<Connection> {
        self.connections(0, None, shown)
    }

    /// What the second world allows and the first does not.
    pub fn opened(&self, shown: &[bool]) -> Vec<Connection> {
        self.connections(1, Some(0), shown)
    }

    /// What the first world allows and the second does not.
    pub fn closed(&self, shown: &[bool]) -> Vec<Connection> {
        self.connections(0, Some(1), shown)
    }

    /// What one world allows and, if given, another does not, for pairs with an end that is `shown`.
    fn connections(&self, world: usize, unless: Option<usize>, shown: &[bool]) -> Vec<Connection> {
        let mut connections = Vec::new();
        let every: Vec<_> = (0..self.parties.len()).collect();
        let few: Vec<_> = every.iter().copied().filter(|index| shown[*index]).collect();
        for (from, source) in self.parties.iter().enumerate().filter(|(_, party)| party.kind != PartyKind::Nodes) {
            for &to in if shown[from] { &every } else { &few } {
                if (from == to && !source.replicated) || source.is_separated_from(&self.parties[to]) {
                    continue;
                }
                let ports = Family::BOTH.map(|family| {
                    let ports = self.tables[world][family as usize].between(from, to)?;
                    let excluded = unless
                        .filter(|_| !ports.is_empty())
                        .and_then(|other| self.tables[other][family as usize].between(from, to));
                    Some(excluded.map_or_else(|| ports.clone(), |excluded| ports.difference(&excluded)))
                });
                let mut add = |family, ports: PortSet| {
                    connections.extend((!ports.is_empty()).then_some(Connection { from, to, family, ports }))
                };
                match ports {
                    [Some(v4), Some(v6)] if v4 != v6 => {
                        add(Some(Family::V4), v4);
                        add(Some(Family::V6), v6);
                    }
                    [v4, v6] => add(None, v4.or(v6).unwrap_or_default()),
                }
            }
        }
        connections
    }
}

/// One party's verdicts in one direction.
struct Verdicts {
    /// For every peer that its ACLs do not name.
    usual: PortSet,
    named: FxHashMap<usize, PortSet>,
}

impl Verdicts {
    fn towards(&self, peer: usize) -> &PortSet {
        self.named.get(&peer).unwrap_or(&self.usual)
    }
}

/// One world in one family. A party that does not exist there is `None`.
struct Table(Vec<Option<[Verdicts; 2]>>);

impl Table {
    fn new(world: &World, parties: &[Party], family: Family) -> Self {
        let ends: Vec<_> = parties.iter().map(|party| party.end(world, family)).collect();
        let mut peers = Peers::default();
        for (index, end) in ends.iter().enumerate().filter_map(|(index, end)| Some((index, (*end)?))) {
            end.sets.iter().for_each(|set| peers.by_set.entry(set).or_default().push(index));
            peers.by_address.entry(end.address).or_default().push(index);
        }
        let verdicts = |subject: End, direction| {
            let mut acls = world.acls(subject, direction);
            acls.retain(|(_, acl)| !matches!(acl.purpose, Purpose::Essential | Purpose::OwnNode));
            let side = if direction == Direction::Ingress { Side::Source } else { Side::Destination };
            let verdict = |peer| match side {
                Side::Source => allowed(&acls, family, peer, Some(subject)),
                Side::Destination => allowed(&acls, family, Some(subject), peer),
            };
            let mut named = Vec::new();
            acls.iter().for_each(|(_, acl)| peers.named_by(&acl.when, side, &mut named));
            named.sort_unstable();
            named.dedup();
            Verdicts {
                usual: verdict(None),
                named: named.into_iter().map(|peer| (peer, verdict(ends[peer]))).collect(),
            }
        };
        Self(ends.iter().map(|end| end.map(|end| Direction::BOTH.map(|direction| verdicts(end, direction)))).collect())
    }

    fn between(&self, from: usize, to: usize) -> Option<PortSet> {
        let ([_, egress], [ingress, _]) = (self.0[from].as_ref()?, self.0[to].as_ref()?);
        let (out, into) = (egress.towards(to), ingress.towards(from));
        Some(if out.is_empty() || into.is_empty() { PortSet::default() } else { out.intersection(into) })
    }
}

#[derive(Default)]
struct Peers<'a> {
    by_set: FxHashMap<&'a Name, Vec<usize>>,
    by_address: BTreeMap<std::net::IpAddr, Vec<usize>>,
}

impl Peers<'_> {
    fn named_by(&self, expr: &Expr<SetRef>, peer_side: Side, found: &mut Vec<usize>) {
        match expr {
            Expr::All(terms) | Expr::Any(terms) => terms.iter().for_each(|term| self.named_by(term, peer_side, found)),
            Expr::Among(side, set) if *side == peer_side => {
                found.extend(self.by_set.get(&set.name).into_iter().flatten())
            }
            Expr::Nets(side, _, nets) if *side == peer_side => {
                let within = nets
                    .iter()
                    .filter(|net| net.prefix_len() > 0)
                    .flat_map(|net| self.by_address.range(net.network()..=net.broadcast()));
                found.extend(within.flat_map(|(_, parties)| parties));
            }
            _ => {}
        }
    }
}
