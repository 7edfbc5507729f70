//! Labels, and selectors in a normal form. Both repeat across a cluster, so each distinct one is stored once.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use internment::ArcIntern;
use serde::{Deserialize, Serialize, Serializer};

use super::Name;

/// The label in which the API server repeats each namespace's name.
pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// A pod's record has its service account in this label, unless that is `default`. Whatever the pod itself says under
/// this key is dropped.
pub const SERVICE_ACCOUNT_LABEL: &str = "ovn-netpol.io/service-account";

/// Pairs sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Name, Name>")]
pub struct Labels(ArcIntern<Box<[(Name, Name)]>>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        self.0.binary_search_by(|(k, _)| k.as_str().cmp(key)).ok().map(|at| &self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.0.iter()
    }
}

impl From<BTreeMap<Name, Name>> for Labels {
    fn from(labels: BTreeMap<Name, Name>) -> Self {
        Self(ArcIntern::new(labels.into_iter().collect()))
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, value)| (key, value)))
    }
}

/// What a selector asks of one key. The values are sorted and distinct.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operator {
    In(Box<[Name]>),
    NotIn(Box<[Name]>),
    Exists,
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
}

impl Requirement {
    pub fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        match &self.operator {
            Operator::In(values) => value.is_some_and(|value| values.binary_search(value).is_ok()),
            Operator::NotIn(values) => value.is_none_or(|value| values.binary_search(value).is_err()),
            Operator::Exists => value.is_some(),
            Operator::Absent => value.is_none(),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let key = &self.key;
        match &self.operator {
            Operator::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
            Operator::In(values) => write!(f, "{key} in ({})", values.join(",")),
            Operator::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
            Operator::Exists => write!(f, "{key}"),
            Operator::Absent => write!(f, "!{key}"),
        }
    }
}

/// Selectors that mean the same are equal, however they were written, so
/// their policies share address sets. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(ArcIntern<Box<[Requirement]>>);

impl Selector {
    pub fn new(requirements: impl IntoIterator<Item = Requirement>) -> Self {
        let mut keys = BTreeMap::<Name, Vec<Operator>>::new();
        for Requirement { key, operator } in requirements {
            keys.entry(key).or_default().push(operator);
        }
        let normal = keys.into_iter().flat_map(|(key, operators)| {
            merge(operators).into_iter().map(move |operator| Requirement { key: key.clone(), operator })
        });
        Self(ArcIntern::new(normal.collect()))
    }

    /// Selects the namespace of this name.
    pub fn namespace(name: &Name) -> Self {
        Self(ArcIntern::new(
            [Requirement { key: NAMESPACE_LABEL.into(), operator: Operator::In([name.clone()].into()) }].into(),
        ))
    }

    /// The one namespace that it can select, if it names one.
    pub fn only_namespace(&self) -> Option<&Name> {
        self.0.iter().find_map(|requirement| match &requirement.operator {
            Operator::In(names) if requirement.key == NAMESPACE_LABEL && names.len() == 1 => names.first(),
            _ => None,
        })
    }

    pub fn nothing() -> Self {
        Self::new([Requirement { key: Name::default(), operator: Operator::In([].into()) }])
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    /// Whether one more label can make it fail.
    pub fn refuses_labels(&self) -> bool {
        self.0.iter().any(|requirement| matches!(requirement.operator, Operator::NotIn(_) | Operator::Absent))
    }

    /// Whether no labels can satisfy both.
    pub fn excludes(&self, other: &Self) -> bool {
        Self::new(self.0.iter().chain(other.0.iter()).cloned()).is_impossible()
    }

    /// Whether no labels can satisfy it.
    pub fn is_impossible(&self) -> bool {
        self.0.iter().any(|r| matches!(&r.operator, Operator::In(values) if values.is_empty()))
    }
}

/// The shortest list of operators on one key that means the same as `operators`.
fn merge(operators: Vec<Operator>) -> Vec<Operator> {
    let mut allowed: Option<BTreeSet<Name>> = None;
    let mut refused = BTreeSet::new();
    let (mut exists, mut absent) = (false, false);
    for operator in operators {
        match operator {
            Operator::In(values) => {
                let kept = values.into_iter().filter(|v| allowed.as_ref().is_none_or(|a| a.contains(v)));
                allowed = Some(kept.collect());
            }
            Operator::NotIn(values) => refused.extend(values),
            Operator::Exists => exists = true,
            Operator::Absent => absent = true,
        }
    }
    if absent {
        let contradicted = exists || allowed.is_some();
        return vec![if contradicted { Operator::In([].into()) } else { Operator::Absent }];
    }
    if let Some(allowed) = allowed {
        return vec![Operator::In(allowed.difference(&refused).cloned().collect())];
    }
    let not_in = (!refused.is_empty()).then(|| Operator::NotIn(refused.into_iter().collect()));
    exists.then_some(Operator::Exists).into_iter().chain(not_in).collect()
}

/// In the syntax of `kubectl --selector`.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(Requirement::to_string).collect();
        f.write_str(&parts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn requirement() -> impl Strategy<Value = Requirement> {
        let values = || prop::collection::btree_set("[xyz]".prop_map(Name::from), 1..3).prop_map(Box::from_iter);
        let operator = prop_oneof![
            values().prop_map(Operator::In),
            values().prop_map(Operator::NotIn),
            Just(Operator::Exists),
            Just(Operator::Absent)
        ];
        ("[ab]", operator).prop_map(|(key, operator)| Requirement { key: key.into(), operator })
    }

    proptest! {
        #[test]
        fn the_normal_form_keeps_the_meaning_and_ignores_the_order(
            written in prop::collection::vec(requirement(), 0..5),
            labels in prop::collection::btree_map("[ab]".prop_map(Name::from), "[wxyz]".prop_map(Name::from), 0..3),
        ) {
            let labels = Labels::from(labels);
            let selector = Selector::new(written.clone());
            prop_assert_eq!(selector.matches(&labels), written.iter().all(|r| r.matches(&labels)));
            prop_assert_eq!(selector, Selector::new(written.into_iter().rev()));
        }
    }
}
