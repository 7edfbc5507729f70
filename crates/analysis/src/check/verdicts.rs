//! The findings of the preflight: one for each pair of causes by which connections open or close.

use model::cni::Remark;
use model::objects::first_few;

use super::{Finding, Topic};
use crate::Answer;
use crate::connections::{Preflight, VerdictChange, VerdictShift};

pub fn findings(preflight: &Answer<Preflight>) -> Vec<Finding> {
    let mut changes: Vec<_> = preflight.result.connections.iter().collect();
    let causes = |it: &&VerdictChange| (it.change, it.now.clone(), it.after.clone());
    changes.sort_by_key(causes);
    let has_both_families = changes.iter().any(|it| it.family == 6);
    let line = |VerdictChange { from, to, ports, family, .. }: &&VerdictChange| {
        let family = if has_both_families { format!(" (IPv{family})") } else { String::new() };
        format!("{} -> {}: {ports}{family}", first_few(from), first_few(to))
    };
    let finding = |changes: &[&VerdictChange]| {
        let VerdictChange { change, now, after, .. } = changes[0];
        let (message, fix) = match change {
            VerdictShift::Opens => (
                format!("The move opens these connections. They are dropped now ({now}), and will pass ({after})."),
                "If they are not meant, narrow the policy before the move.",
            ),
            VerdictShift::Closes => (
                format!("The move closes these connections. They pass now ({now}), and will be dropped ({after})."),
                "Add a rule for those that are needed, before the move.",
            ),
        };
        Topic::VerdictChange.finding(Remark::new(message, changes.iter().map(line).collect(), fix))
    };
    let unjudged = Remark::about(
        preflight.completeness.gaps(),
        "Some ACLs are not fully judged, so the move may open or close more than is listed.",
        "Read them, and compare their priorities with those in docs/rows.md.",
    );
    changes
        .chunk_by(|a, b| causes(a) == causes(b))
        .map(finding)
        .chain(unjudged.map(|it| Topic::VerdictChange.finding(it)))
        .collect()
}
