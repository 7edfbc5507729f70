//! An upper bound on how heavily some selections can match any one pod.
//!
//! Selections that ask for different values of the same labels, such as `app=a`
//! and `app=b`, have no pod in common. So the weights are summed for each
//! combination of values, and only the greatest sum counts for those labels.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use model::objects::{Operator, Selection};
use rustc_hash::FxHashMap;

/// A label that would give one selection more combinations than this is treated as if it could have any value.
const MAX_COMBINATIONS: usize = 16;

/// A hash of the keys of the labels for which a selection lists the values.
type Keys = u64;
/// A hash of one value for each of those labels.
type Values = u64;

#[derive(Default)]
pub struct Overlap {
    sums: FxHashMap<(Keys, Values), usize>,
    greatest: FxHashMap<Keys, usize>,
    /// The sum of `greatest`, since one pod can have one combination of each set of keys.
    total: usize,
}

impl Overlap {
    pub fn total(&self) -> usize {
        self.total
    }

    /// The entries that change if each selection is added with its weight. It stops early once it is past the limit.
    pub fn with<'a>(&self, charges: impl IntoIterator<Item = (&'a Selection, usize)>, limit: usize) -> Self {
        let mut changed = Self { total: self.total, ..Self::default() };
        for (selection, weight) in charges {
            let (keys, combinations) = combinations(selection);
            let greatest = changed.greatest.entry(keys).or_insert(self.greatest.get(&keys).copied().unwrap_or(0));
            for values in combinations {
                let before = self.sums.get(&(keys, values)).copied().unwrap_or(0);
                let sum = changed.sums.entry((keys, values)).or_insert(before);
                *sum += weight;
                changed.total += sum.saturating_sub(*greatest);
                *greatest = (*greatest).max(*sum);
            }
            if changed.total > limit {
                break;
            }
        }
        changed
    }

    /// Takes in what `with` has returned.
    pub fn commit(&mut self, changed: Self) {
        self.sums.extend(changed.sums);
        self.greatest.extend(changed.greatest);
        self.total = changed.total;
    }
}

fn combinations(selection: &Selection) -> (Keys, Vec<Values>) {
    let (mut keys, mut combinations) = (0, vec![0]);
    for (side, selector) in [&selection.namespaces, &selection.labels].into_iter().enumerate() {
        for requirement in selector.requirements() {
            if let Operator::In(values) = &requirement.operator
                && combinations.len() * values.len() <= MAX_COMBINATIONS
            {
                keys = hash((keys, side, &requirement.key));
                let extend = |so_far| values.iter().map(move |value| hash((so_far, value)));
                combinations = combinations.into_iter().flat_map(extend).collect();
            }
        }
    }
    (keys, combinations)
}

/// This is SipHash, because a tenant who could make two sets of keys collide would be charged for only one.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
