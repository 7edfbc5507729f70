//! An inverted index over labels, which both endpoints and selections are filed in.
//!
//! Its keys are the hashes of labels. A lookup gives candidates that are then
//! checked in full, so a collision costs only time.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};

use model::objects::{Labels, Operator, Selector};
use rustc_hash::FxBuildHasher;

pub type LabelHash = u32;

/// The hash that every set of labels has.
pub const ANY: LabelHash = 0;
/// How far to count when looking for a selector's rarest requirement.
pub const MAX_COUNTED: usize = 64;

pub fn label_hash(value: impl Hash) -> LabelHash {
    FxBuildHasher.hash_one(value) as LabelHash
}

pub fn label_hashes(labels: &Labels) -> impl Iterator<Item = LabelHash> {
    labels.iter().map(|(key, value)| label_hash((key, value))).chain([ANY])
}

/// The label hashes of the selector's rarest `In` requirement, going by `count`.
/// Every set of labels that matches the selector has one of them.
pub fn rarest_requirement(selector: &Selector, count: impl Fn(LabelHash) -> usize) -> Box<[LabelHash]> {
    let mut choices: Vec<Box<[LabelHash]>> = (selector.requirements().iter())
        .filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some(values.iter().map(|value| label_hash((&requirement.key, value))).collect()),
            _ => None,
        })
        .collect();
    if choices.len() > 1 {
        choices
            .sort_by_cached_key(|label_hashes| label_hashes.iter().map(|label_hash| count(*label_hash)).sum::<usize>());
    }
    choices.into_iter().next().unwrap_or_else(|| [ANY].into())
}

/// Slots filed under two label hashes.
#[derive(Default)]
pub struct LabelIndex(BTreeSet<(LabelHash, LabelHash, u32)>);

impl LabelIndex {
    fn entry((first, second): (LabelHash, LabelHash), slot: usize) -> (LabelHash, LabelHash, u32) {
        (first, second, slot_as_u32(slot))
    }

    pub fn insert(&mut self, places: impl Iterator<Item = (LabelHash, LabelHash)>, slot: usize) {
        self.0.extend(places.map(|place| Self::entry(place, slot)));
    }

    pub fn remove(&mut self, places: impl Iterator<Item = (LabelHash, LabelHash)>, slot: usize) {
        for place in places {
            self.0.remove(&Self::entry(place, slot));
        }
    }

    pub fn compact(&mut self) {
        self.0 = std::mem::take(&mut self.0).into_iter().collect();
    }

    pub fn under(&self, first: LabelHash) -> impl Iterator<Item = usize> {
        self.0.range((first, 0, 0)..=(first, LabelHash::MAX, u32::MAX)).map(|entry| entry.2 as usize)
    }

    pub fn under_both(&self, first: LabelHash, second: LabelHash) -> impl Iterator<Item = usize> {
        self.0.range((first, second, 0)..=(first, second, u32::MAX)).map(|entry| entry.2 as usize)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

pub fn slot_as_u32(slot: usize) -> u32 {
    slot.try_into().expect("no memory holds 2^32 slots")
}

pub fn distinct(slots: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut slots: Vec<_> = slots.collect();
    slots.sort_unstable();
    slots.dedup();
    slots
}
