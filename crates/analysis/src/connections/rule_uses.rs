//! Which rules allow which connections.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use model::objects::{Direction, Side};
use rustc_hash::FxHashMap;

use super::connection::Connection;
use super::reach::Reach;
use super::reasons::Cause;

/// Classes go by their index.
pub struct RuleUses {
    pub causes: Vec<Cause>,
    /// For each class, the indexes of the causes that govern it, each with the classes at the other end.
    pub by_class: Vec<BTreeMap<usize, FixedBitSet>>,
}

impl RuleUses {
    /// `reach` is by family.
    pub(super) fn of(reach: &[Reach; 2], class_count: usize, connections: impl Iterator<Item = Connection>) -> Self {
        let mut uses = Self { causes: Vec::new(), by_class: vec![BTreeMap::new(); class_count] };
        let (mut numbers, mut by_place) = (FxHashMap::default(), FxHashMap::default());
        for connection in connections {
            let families = reach.iter().filter(|it| connection.family.is_none_or(|family| family == it.family));
            for (reach, direction) in families.flat_map(|reach| Direction::BOTH.map(|direction| (reach, direction))) {
                let [subject, peer] = [Side::of_subject, Side::of_peer].map(|side| connection.end(side(direction)));
                for at in reach.allowing(&connection, direction) {
                    let number = *by_place.entry((reach.family, subject, direction, at)).or_insert_with(|| {
                        *numbers.entry(reach.cause(&connection, direction, at)).or_insert_with_key(|cause| {
                            uses.causes.push(cause.clone());
                            uses.causes.len() - 1
                        })
                    });
                    uses.by_class[subject].entry(number).or_default().grow_and_insert(peer);
                }
            }
        }
        uses
    }

    /// Those that allow a connection from one of these classes to one of those. Ingress comes first.
    pub fn behind(&self, from: &[usize], to: &[usize]) -> Vec<&Cause> {
        let of_side = |subjects: &[usize], others: &[usize], direction| {
            let uses = subjects.iter().flat_map(|class| &self.by_class[*class]);
            let used = uses.filter(|(number, peers)| {
                self.causes[**number].direction == direction && others.iter().any(|other| peers.contains(*other))
            });
            used.map(|(number, _)| &self.causes[*number]).collect::<Vec<_>>()
        };
        let mut causes = [of_side(to, from, Direction::Ingress), of_side(from, to, Direction::Egress)].concat();
        causes.sort();
        causes.dedup();
        causes
    }
}
