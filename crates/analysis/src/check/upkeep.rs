//! Whether a controller keeps the database up to date, and whether the rows show that.

use std::collections::BTreeSet;

use engine::index::Index;
use engine::northbound::rows::{Member, RowId};
use engine::northbound::{Difference, Replica, all_rows_touched, compare};
use model::cni::{Remark, Survey};

use super::{Evidence, Finding, Topic};

/// Whether a controller is connected to the database.
#[derive(Clone, Default, PartialEq)]
pub enum ControllerPresence {
    #[default]
    Connected,
    Absent,
    /// The server that takes writes could not be asked, for this reason.
    Unknown(String),
    /// A release before format 3 wrote the rows, and its controller does not show itself.
    OfEarlierRelease,
}

/// Each row that is missing, stale or changed, with each member that differs. `None` stands for the rest of the row.
pub type Drift = BTreeSet<(RowId, Option<Member>)>;

pub fn drift(index: &Index, replica: &Replica) -> Drift {
    let mut drift = Drift::new();
    for (id, parts) in all_rows_touched(index.desired(), replica).0 {
        match compare(&id, &parts, index.desired(), replica) {
            Some(Difference::Changed { edit, .. }) => {
                drift.extend(edit.join.iter().chain(&edit.leave).map(|member| (id.clone(), Some(*member))));
                drift.extend(edit.changes_shape().then_some((id, None)));
            }
            Some(_) => drop(drift.insert((id, None))),
            None => {}
        }
    }
    drift
}

pub fn findings(survey: &Survey, index: &Index, replica: &Replica, evidence: &Evidence) -> Vec<Finding> {
    let unattended = match &evidence.controller {
        ControllerPresence::Connected => None,
        ControllerPresence::Unknown(reason) => Some(Remark::new(
            format!("It is not known whether a controller is connected: {reason}."),
            Vec::new(),
            "Give --nb-db every member of the database, as the controller has it.",
        )),
        ControllerPresence::OfEarlierRelease => Some(Remark::new(
            "An earlier release wrote the rows, so it is not known whether they are right or its controller is running.",
            Vec::new(),
            "Upgrade. Until then, use that release's `verify`.",
        )),
        ControllerPresence::Absent if replica.has_port_groups() => Some(Remark::new(
            "No controller is connected to this database. Its rules stay as they are, and follow no change of the pods or \
             the policies.",
            Vec::new(),
            "Start ovn-netpol, or remove the rules with `ovn-netpol cleanup`.",
        )),
        ControllerPresence::Absent => {
            let policies = index.cluster().policies().map(|(id, _)| id);
            Remark::about(
                policies.filter(|policy| !survey.enforces(policy.kind)),
                "Nobody enforces or stages these policies, whatever their status says: no controller is connected to this database, \
                 and it has no rows for them.",
                "Install ovn-netpol, or turn on the CNI's support for them.",
            )
        }
    };
    let drift = Remark::about(
        BTreeSet::from_iter(evidence.drift.iter().map(|(row, _)| row)),
        "These rows are not what the cluster asks under these flags.",
        "See how they differ with `ovn-netpol verify`, and look for the cause in the controller's log.",
    );
    let unattended = unattended.map(|remark| Topic::NoController.finding(remark));
    unattended.into_iter().chain(drift.map(|remark| Topic::Drift.finding(remark))).collect()
}
