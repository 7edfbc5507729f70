//! The limits of `--namespace-budget`.

use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    /// The rules that can share one OpenFlow flow. About 4,000 fill it, and a node then loses later rules.
    pub rules: usize,
    /// Ports, CIDRs and selectors. They bound the size of the rows, and the time that a node takes to read them.
    pub terms: usize,
    /// Bounds how often the namespace's rows can hold any one pod.
    pub overlap: usize,
    /// How many numbers one port name may have.
    pub numbers_per_pod: usize,
    pub numbers_per_namespace: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { rules: 1500, terms: 25_000, overlap: 2000, numbers_per_pod: 8, numbers_per_namespace: 64 }
    }
}

/// Reads `NAME=NUMBER,...`. A limit that is not named keeps its default.
impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut budget = Self::default();
        for part in text.split(',') {
            let (name, number) = part.trim().split_once('=').unwrap_or((part, ""));
            let limit = match name {
                "rules" => &mut budget.rules,
                "terms" => &mut budget.terms,
                "overlap" => &mut budget.overlap,
                "numbers-per-pod" => &mut budget.numbers_per_pod,
                "numbers-per-namespace" => &mut budget.numbers_per_namespace,
                _ => {
                    return Err(format!(
                        "{name:?} is not one of rules, terms, overlap, numbers-per-pod and numbers-per-namespace"
                    ));
                }
            };
            let number = number.parse().ok().filter(|number| *number > 0);
            *limit = number.ok_or_else(|| format!("{name} needs a number above zero, as in {name}={limit}"))?;
        }
        Ok(budget)
    }
}
