//! Label selectors, as objects and as `kubectl` write them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Problems, indexed};
use crate::objects::{Name, Operator, Requirement, Selector, is_label_key, is_label_text};

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: BTreeMap<Name, Name>,
    match_expressions: Vec<Expression>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
struct Expression {
    key: Name,
    operator: Name,
    values: Vec<Name>,
}

impl LabelSelector {
    pub fn convert(&self, field: &str, problems: &mut Problems) -> Option<Selector> {
        let mut requirements = Vec::new();
        let mut add = |field: &str, checked| match checked {
            Ok(requirement) => requirements.push(Some(requirement)),
            Err(message) => requirements.push(problems.invalid(field, message)),
        };
        for (key, value) in &self.match_labels {
            add(&format!("{field}.matchLabels"), requirement(key, "In", std::slice::from_ref(value)));
        }
        for (field, Expression { key, operator, values }) in
            indexed(&format!("{field}.matchExpressions"), &self.match_expressions)
        {
            add(&field, requirement(key, operator, values));
        }
        Some(Selector::new(requirements.into_iter().collect::<Option<Vec<_>>>()?))
    }
}

fn requirement(key: &str, operator: &str, values: &[Name]) -> Result<Requirement, String> {
    if !is_label_key(key) {
        return Err(format!("the key {key:?} is not a valid label key"));
    }
    if let Some(value) = values.iter().find(|value| !value.is_empty() && !is_label_text(value)) {
        return Err(format!("{value:?} is not a valid label value"));
    }
    let operator = match (operator, values.is_empty()) {
        ("In", false) => Operator::In(values.into()),
        ("NotIn", false) => Operator::NotIn(values.into()),
        ("Exists", true) => Operator::Exists,
        ("DoesNotExist", true) => Operator::Absent,
        ("In" | "NotIn", true) => return Err(format!("the operator {operator} needs values")),
        ("Exists" | "DoesNotExist", false) => return Err(format!("the operator {operator} takes no values")),
        _ => return Err(format!("the operator {operator:?} is not one of In, NotIn, Exists and DoesNotExist")),
    };
    Ok(Requirement { key: key.into(), operator })
}

/// Reads the syntax of `kubectl --selector`.
pub fn parse_selector(text: &str) -> Result<Selector, String> {
    let mut in_list = false;
    let terms = text.split(|c| {
        in_list = c == '(' || (in_list && c != ')');
        c == ',' && !in_list
    });
    let requirements = terms.map(str::trim).filter(|term| !term.is_empty()).map(|term| {
        let list = |text: &str| text.split(',').map(|value| value.trim().into()).collect::<Vec<Name>>();
        if let Some((head, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
            return match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => requirement(key, "In", &list(values)),
                [key, "notin"] => requirement(key, "NotIn", &list(values)),
                _ => Err(format!("{term:?} is not of the form `key in (a,b)` or `key notin (a,b)`")),
            };
        }
        let comparison = [("!=", "NotIn"), ("==", "In"), ("=", "In")]
            .into_iter()
            .find_map(|(sign, operator)| Some((term.split_once(sign)?, operator)));
        match (comparison, term.strip_prefix('!')) {
            (Some(((key, value), operator)), _) => requirement(key.trim(), operator, &list(value)),
            (None, Some(key)) => requirement(key.trim(), "DoesNotExist", &[]),
            (None, None) => requirement(term, "Exists", &[]),
        }
    });
    Ok(Selector::new(requirements.collect::<Result<Vec<_>, _>>()?))
}
