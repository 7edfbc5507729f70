//! The sets of labels that barely match a selector, and those that barely fail.

use std::collections::BTreeMap;

use model::objects::{Name, Operator, Selector};

/// Stands for a value that no selector names, since no real label can have it.
pub const ANY_VALUE: Name = Name::new_inline("*");
/// With more combinations of two lists than this, each item of one is combined only with the first of the other.
const MAX_COMBINATIONS: usize = 256;

pub type LabelMap = BTreeMap<Name, Name>;

pub fn combinations<'a, A, B>(firsts: &'a [A], seconds: &'a [B]) -> impl Iterator<Item = (&'a A, &'a B)> {
    let are_few = firsts.len() * seconds.len() <= MAX_COMBINATIONS;
    firsts.iter().enumerate().flat_map(move |(position, first)| {
        seconds.iter().take(if are_few || position == 0 { usize::MAX } else { 1 }).map(move |second| (first, second))
    })
}

fn with_each(maps: &[LabelMap], key: &Name, values: &[Name]) -> Vec<LabelMap> {
    let with =
        |(value, map): (&Name, &LabelMap)| map.clone().into_iter().chain([(key.clone(), value.clone())]).collect();
    combinations(values, maps).map(with).collect()
}

/// The smallest sets of labels that match.
pub fn fewest_labels(selector: &Selector) -> Vec<LabelMap> {
    selector.requirements().iter().fold(vec![LabelMap::new()], |maps, requirement| match &requirement.operator {
        Operator::In(values) => with_each(&maps, &requirement.key, values),
        Operator::Exists => with_each(&maps, &requirement.key, &[ANY_VALUE]),
        Operator::NotIn(_) | Operator::Absent => maps,
    })
}

/// The same, and then with each label that makes them fail.
pub fn near_matches(selector: &Selector) -> Vec<LabelMap> {
    let matching = fewest_labels(selector);
    let failing = selector.requirements().iter().flat_map(|requirement| match &requirement.operator {
        Operator::NotIn(values) => with_each(&matching, &requirement.key, values),
        Operator::Absent => with_each(&matching, &requirement.key, &[ANY_VALUE]),
        Operator::In(_) | Operator::Exists => Vec::new(),
    });
    matching.iter().cloned().chain(failing).collect()
}
