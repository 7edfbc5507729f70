//! The rules that have allowed no packet for a long time, as the agents have counted.

use jiff::Timestamp;
use model::objects::{Action, Direction};

use super::finding::Subject;
use super::{LintCheck, LintFinding};
use crate::Snapshot;
use crate::agent::Usage;
use crate::connections::is_listed;

/// Adds the rules that have been quiet since `cutoff` or earlier. Returns how many others have never matched.
/// A rule that denies is left out, since it does its job without any packet.
pub fn add_unused_rules(
    findings: &mut Vec<LintFinding>,
    snapshot: &Snapshot,
    namespaces: &[String],
    usage: &Usage,
    cutoff: Timestamp,
) -> usize {
    let mut too_young = 0;
    let policies = snapshot.cluster.policies().filter(|(id, _)| is_listed(namespaces, &id.namespace));
    for ((id, policy), direction) in policies.flat_map(|policy| Direction::BOTH.map(|direction| (policy, direction))) {
        for (_, index, _) in policy.indexed_rules(direction).filter(|(.., rule)| rule.action == Action::Allow) {
            let Some(total) = usage.of(policy, direction, index) else { continue };
            let since = total.quiet_since();
            if since > cutoff {
                too_young += usize::from(total.own.packets + total.shared.packets == 0);
                continue;
            }
            let message = format!("no node has counted a packet for it since {}", since.strftime("%FT%TZ"));
            let subject = Subject::Policy(id, Some((direction, index)));
            findings.push(LintFinding::new(LintCheck::UnusedRule, subject, message, &snapshot.documents.details));
        }
    }
    findings.sort_by(|a, b| super::order(a).cmp(&super::order(b)));
    too_young
}
