//! The annotations by which Kube-OVN's users adjust a policy.

use crate::cni::{Annotations, PolicyOptions};
use crate::objects::{
    Action, LogLevels, Network, Networks, Problem, ProblemKind, Severity, is_dns_label, is_dns_subdomain,
};

const POLICY_FOR: &str = "ovn.kubernetes.io/network_policy_for";
const ENFORCEMENT: &str = "ovn.kubernetes.io/network_policy_enforcement";
const ENABLE_LOG: &str = "ovn.kubernetes.io/enable_log";
const LOG_ACTIONS: &str = "ovn.kubernetes.io/log_acl_actions";
const LOG_RATE: &str = "ovn.kubernetes.io/acl_log_meter_rate";
pub const POLICY_ANNOTATIONS: [&str; 5] = [POLICY_FOR, ENFORCEMENT, ENABLE_LOG, LOG_ACTIONS, LOG_RATE];
/// The provider of the default network. That of an attachment is `<name>.<namespace>.ovn`.
pub const DEFAULT_PROVIDER: &str = "ovn";

/// Tenants choose the rate, so it needs a bound.
const MAX_LOG_RATE: u16 = 1000;
/// Each selection of the policy repeats the list.
const MAX_NETWORKS: usize = 16;

pub fn of_network_policy(annotations: &Annotations, is_lax_by_default: bool) -> PolicyOptions {
    let mut problems = Vec::new();
    let networks = networks(annotations.get(POLICY_FOR).trim(), &mut problems);
    let is_lax = annotations.find(ENFORCEMENT).map_or(is_lax_by_default, |mode| mode == "lax");
    let log = match (annotations.get(ENABLE_LOG), annotations.get(LOG_ACTIONS)) {
        // The default deny logs whichever actions are listed.
        ("true", actions) => levels(actions).with(Action::Deny, Severity::WARNING),
        _ => LogLevels::default(),
    };
    let rate = rate(annotations.get(LOG_RATE).trim(), &mut problems).filter(|_| log != LogLevels::default());
    PolicyOptions {
        allows_nothing: networks.is_none(),
        networks: networks.unwrap_or_default(),
        is_lax,
        log: log.at_rate(rate),
        problems,
    }
}

pub fn of_cluster_policy(annotations: &Annotations) -> PolicyOptions {
    PolicyOptions { log: levels(annotations.get(LOG_ACTIONS)), ..PolicyOptions::default() }
}

/// `None` if the list is too long to use.
fn networks(list: &str, problems: &mut Vec<Problem>) -> Option<Networks> {
    if list.is_empty() {
        return Some(Networks::default());
    }
    if list.split(',').count() > MAX_NETWORKS {
        let message =
            format!("it has more than {MAX_NETWORKS} entries, so the policy isolates every network and allows nothing");
        problems.push(Problem::of_annotation(ProblemKind::InvalidAnnotation, POLICY_FOR, message));
        return None;
    }
    let (mut networks, mut invalid) = (Vec::new(), None);
    for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        match entry.split_once('/') {
            None if entry.eq_ignore_ascii_case(DEFAULT_PROVIDER) => networks.push(Network::DEFAULT),
            Some((namespace, name)) if is_dns_label(namespace) && is_dns_subdomain(name) => {
                networks.push(Network::attachment(entry));
            }
            _ => invalid = invalid.or(Some(entry)),
        }
    }
    let message = match (networks.is_empty(), invalid) {
        (true, _) => Some("no entry is ovn or NAMESPACE/NAME, so the policy selects nothing".to_owned()),
        (false, entry) => entry.map(|entry| format!("{entry:.60?} is neither ovn nor NAMESPACE/NAME, and is ignored")),
    };
    problems.extend(message.map(|message| Problem::of_annotation(ProblemKind::InvalidAnnotation, POLICY_FOR, message)));
    Some(Networks::only(networks))
}

/// Kube-OVN logs a drop as a warning, and leaves the rest at OVN's default severity.
fn levels(actions: &str) -> LogLevels {
    actions.split(',').fold(LogLevels::default(), |levels, action| match action.trim() {
        "allow" | "allow-related" => levels.with(Action::Allow, Severity::INFO),
        "pass" => levels.with(Action::Pass, Severity::INFO),
        "drop" => levels.with(Action::Deny, Severity::WARNING),
        _ => levels,
    })
}

fn rate(text: &str, problems: &mut Vec<Problem>) -> Option<u16> {
    let (rate, message) = match text.parse::<u64>() {
        _ if text.is_empty() => return None,
        Ok(rate) if rate > MAX_LOG_RATE.into() => {
            (Some(MAX_LOG_RATE), format!("the most is {MAX_LOG_RATE} packets a second, which is used instead"))
        }
        Ok(rate @ 1..) => return rate.try_into().ok(),
        _ => (None, format!("{text:.40?} is not a number above zero, so --acl-log-rate applies")),
    };
    problems.push(Problem::of_annotation(ProblemKind::InvalidLogAnnotation, LOG_RATE, message));
    rate
}
