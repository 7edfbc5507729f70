//! The annotation that sets ACL log levels.

use serde_json::{Map, Value};

use super::Action;

pub const LOG_ANNOTATION: &str = "k8s.ovn.org/acl-logging";

const LEVELS: [&str; 5] = ["alert", "warning", "notice", "info", "debug"];

/// One of OVN's ACL severities, by its place in `LEVELS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Severity(u8);

impl Severity {
    pub const WARNING: Self = Self(1);
    pub const INFO: Self = Self(3);

    pub fn as_str(self) -> &'static str {
        LEVELS[usize::from(self.0)]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogLevels {
    /// By action.
    levels: [Option<Severity>; 3],
    /// Packets a second, where an annotation takes the place of `--acl-log-rate`.
    pub rate: Option<u16>,
}

impl LogLevels {
    pub fn of(self, action: Action) -> Option<Severity> {
        self.levels[action as usize]
    }

    pub fn with(mut self, action: Action, severity: Severity) -> Self {
        self.levels[action as usize] = Some(severity);
        self
    }

    pub fn without(mut self, action: Action) -> Self {
        self.levels[action as usize] = None;
        self
    }

    pub fn at_rate(self, rate: Option<u16>) -> Self {
        Self { rate, ..self }
    }

    /// These levels, and where they are off, the other's.
    pub fn or(self, other: Self) -> Self {
        Self { levels: std::array::from_fn(|action| self.levels[action].or(other.levels[action])), rate: self.rate }
    }

    /// A bad value turns off its own key, and bad JSON turns off all of them. Also returns what was wrong.
    pub fn parse(annotation: &str) -> (Self, Option<String>) {
        let mut levels = Self::default();
        if matches!(annotation.trim(), "" | "\"\"") {
            return (levels, None);
        }
        let mut faults = Vec::new();
        let entries = serde_json::from_str::<Map<String, Value>>(annotation).unwrap_or_else(|_| {
            faults.push(r#"not a JSON object such as {"deny": "alert", "allow": "notice"}"#.to_owned());
            Map::new()
        });
        for (key, value) in entries {
            let action = match key.as_str() {
                "allow" => Action::Allow,
                "deny" => Action::Deny,
                "pass" => Action::Pass,
                _ => {
                    faults.push(format!("{key:.40?} is not one of the keys allow, deny and pass"));
                    continue;
                }
            };
            let level = (0..).zip(LEVELS).find_map(|(at, level)| (value == level).then_some(at));
            levels.levels[action as usize] = level.map(Severity);
            if level.is_none() && value != "" && !value.is_null() {
                faults.push(format!("{:.40} is not a level for {key}", value.to_string()));
            }
        }
        faults.truncate(3);
        let problem =
            (!faults.is_empty()).then(|| format!("{}; the valid levels are {}", faults.join("; "), LEVELS.join(", ")));
        (levels, problem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_forms_mean_off() {
        for text in ["", "\"\"", "{}", r#"{"deny": "", "allow": null}"#] {
            assert_eq!(LogLevels::parse(text), (LogLevels::default(), None), "{text}");
        }
    }

    #[test]
    fn a_bad_value_turns_off_only_its_own_key() {
        let (levels, problem) = LogLevels::parse(r#"{"deny": "loud", "allow": "info"}"#);
        assert_eq!((levels.of(Action::Deny), levels.of(Action::Allow).map(Severity::as_str)), (None, Some("info")));
        assert!(problem.unwrap().contains("alert, warning, notice, info, debug"));
    }

    #[test]
    fn bad_json_turns_off_every_key() {
        let (levels, problem) = LogLevels::parse(r#"{"deny": "alert""#);
        assert_eq!(levels, LogLevels::default());
        assert!(problem.is_some());
    }
}
