//! Who enforces each kind of policy.

use std::collections::BTreeMap;

use engine::index::Index;
use model::cni::{CniPolicyGroup, Remark, Survey};

use super::{Evidence, Finding, Topic};

pub fn findings(survey: Survey, index: &Index, evidence: &Evidence) -> Vec<Finding> {
    let orphans = Remark::about(
        evidence.left_out.iter().filter(|policy| !survey.enforces(policy.kind)),
        "Nobody enforces these policies: --enforce leaves their kind out, and the CNI has no rows for it.",
        "Add the kind to --enforce, or turn on the CNI's support for it.",
    );
    let Survey { policy_groups, sampled_kinds, wrong_flags, unsafe_release, untracked_switches, .. } = survey;
    let is_ours = |kind: &str| index.settings().kinds.iter().any(|enforced| enforced.to_string() == kind);
    let lost_samples = Remark::about(
        sampled_kinds.into_iter().filter(|kind| is_ours(kind)),
        "The CNI samples its own ACLs for these kinds. Ours outrank or replace those and send no samples, so tools that \
         read them will no longer show what these policies allow and drop.",
        "Use `ovn-netpol observe` and `usage` in their place, or leave the kinds to the CNI with --enforce.",
    );
    let mut groups_by_flag = BTreeMap::<_, Vec<_>>::new();
    for CniPolicyGroup { kind, name, disable_flag } in &policy_groups {
        if is_ours(kind) {
            groups_by_flag.entry(*disable_flag).or_default().push(format!("Port_Group {name}"));
        }
    }
    let preflight_hint = (!groups_by_flag.is_empty() && evidence.preflight.is_none()).then(|| {
        let message = "Connections may open or close when the CNI stops enforcing the policies.";
        Topic::VerdictChange.finding(Remark::new(message, Vec::new(), "Run `ovn-netpol check`, which lists them."))
    });

    let still_there = groups_by_flag.into_iter().map(|(disable_flag, groups)| {
        let message = "The CNI has rows of its own for policies that we enforce. They are in force even if its \
                       controller no longer updates them, so what they allow is allowed.";
        let fix = match disable_flag {
            Some(flag) => format!(
                "Once ovn-netpol is ready, run the CNI with {flag}. Delete any of these groups that stay, with \
                 `ovn-nbctl pg-del NAME`."
            ),
            None => "OpenShift cannot hand these kinds over, so leave them to it with --enforce=np,snp,cnp.".to_owned(),
        };
        Topic::CniRows.finding(Remark::new(message, groups, fix))
    });
    still_there
        .chain(orphans.map(|remark| Topic::NotEnforced.finding(remark)))
        .chain(wrong_flags.into_iter().map(|remark| Topic::WrongFlag.finding(remark)))
        .chain(unsafe_release.map(|remark| Topic::UnsafeRelease.finding(remark)))
        .chain(untracked_switches.map(|remark| Topic::UntrackedSwitch.finding(remark)))
        .chain(lost_samples.map(|remark| Topic::LostSamples.finding(remark)))
        .chain(preflight_hint)
        .collect()
}
