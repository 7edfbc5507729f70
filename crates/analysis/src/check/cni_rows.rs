//! Who enforces each kind of policy, and what changes when we take one over.

use std::collections::BTreeMap;

use engine::index::Index;
use engine::northbound::Replica;
use model::cni::{CniPolicyGroup, Remark, Survey};
use model::objects::Id;

use super::{Finding, Topic};

pub fn findings(survey: Survey, index: &Index, replica: &Replica, left_out: &[Id]) -> Vec<Finding> {
    let orphans = Remark::about(
        left_out.iter().filter(|policy| !survey.enforces(policy.kind)),
        "Nobody enforces these policies: --enforce leaves their kind out, and the CNI has no rows for it.",
        "Add the kind to --enforce, or turn on the CNI's support for it.",
    );
    let Survey { policy_groups, always_enforced, wrong_flags, unsafe_release, untracked_switches, departures } = survey;
    let is_ours = |kind: &str| index.settings().kinds.iter().any(|enforced| enforced.to_string() == kind);
    let mut groups_by_flag = BTreeMap::<_, Vec<_>>::new();
    for CniPolicyGroup { kind, name, disable_flag } in &policy_groups {
        if is_ours(kind) {
            groups_by_flag.entry(*disable_flag).or_default().push(format!("Port_Group {name}"));
        }
    }
    // The departures are of interest only until the move is over.
    let is_moving = !groups_by_flag.is_empty() || (!always_enforced.is_empty() && !replica.has_port_groups());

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
        .chain(departures.into_iter().filter(|_| is_moving).map(|remark| Topic::VerdictChange.finding(remark)))
        .collect()
}
