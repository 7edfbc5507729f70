//! An inverted index over labels, which both endpoints and selections are filed in.
//!
//! A *term* is the hash of one label. A lookup gives candidates that are then
//! checked in full, so a collision costs only time.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use crate::objects::{Labels, Operator, Selector};

pub type Term = u32;

/// The term that every set of labels has.
pub const ANY: Term = 0;
/// How far to count when looking for a selector's rarest requirement.
pub const SAMPLE: usize = 64;

pub fn term(value: impl Hash) -> Term {
    FxBuildHasher.hash_one(value) as Term
}

pub fn terms(labels: &Labels) -> impl Iterator<Item = Term> {
    labels.iter().map(|(key, value)| term((key, value))).chain([ANY])
}

/// Terms of which any labels that match the selector have one: those of the
/// requirement with the smallest `count`.
pub fn anchor(selector: &Selector, count: impl Fn(Term) -> usize) -> Box<[Term]> {
    let mut choices: Vec<Box<[Term]>> = (selector.requirements().iter())
        .filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some(values.iter().map(|value| term((&requirement.key, value))).collect()),
            _ => None,
        })
        .collect();
    if choices.len() > 1 {
        choices.sort_by_cached_key(|terms| terms.iter().map(|term| count(*term)).sum::<usize>());
    }
    choices.into_iter().next().unwrap_or_else(|| [ANY].into())
}

/// Slots filed under two terms.
#[derive(Default)]
pub struct Postings(BTreeSet<(Term, Term, u32)>);

impl Postings {
    fn entry((first, second): (Term, Term), slot: usize) -> (Term, Term, u32) {
        (first, second, narrow(slot))
    }

    pub fn insert(&mut self, places: impl Iterator<Item = (Term, Term)>, slot: usize) {
        self.0.extend(places.map(|place| Self::entry(place, slot)));
    }

    pub fn remove(&mut self, places: impl Iterator<Item = (Term, Term)>, slot: usize) {
        for place in places {
            self.0.remove(&Self::entry(place, slot));
        }
    }

    pub fn under(&self, first: Term) -> impl Iterator<Item = usize> {
        self.0.range((first, 0, 0)..=(first, Term::MAX, u32::MAX)).map(|entry| entry.2 as usize)
    }

    pub fn under_both(&self, first: Term, second: Term) -> impl Iterator<Item = usize> {
        self.0.range((first, second, 0)..=(first, second, u32::MAX)).map(|entry| entry.2 as usize)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

pub fn narrow(slot: usize) -> u32 {
    slot.try_into().expect("no memory holds 2^32 slots")
}

pub fn distinct(slots: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut slots: Vec<_> = slots.collect();
    slots.sort_unstable();
    slots.dedup();
    slots
}
