//! Whether a controller keeps the database up to date, and whether the rows show that.

use std::collections::BTreeSet;

use super::{Evidence, Finding, Topic};
use crate::cni::{Remark, Survey};
use crate::index::Index;
use crate::northbound::rows::RowId;
use crate::northbound::{Replica, all_rows_touched, compare};

/// Whether a controller is connected to the database.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Controller {
    #[default]
    Connected,
    Absent,
    Unknown,
}

/// The rows that are missing, stale or changed.
pub fn differing_rows(index: &Index, replica: &Replica) -> BTreeSet<RowId> {
    let rows = all_rows_touched(index.desired(), replica).0.into_iter();
    rows.filter(|(id, parts)| compare(id, parts, index.desired(), replica).is_some()).map(|(id, _)| id).collect()
}

pub fn findings(survey: &Survey, index: &Index, replica: &Replica, evidence: &Evidence) -> Vec<Finding> {
    let unattended = match evidence.controller {
        Controller::Connected | Controller::Unknown => None,
        Controller::Absent if replica.has_port_groups() => Some(Remark::new(
            "No controller is connected to this database. Its rules stay as they are, and follow no change of the pods or \
             the policies.",
            Vec::new(),
            "Start ovn-netpol, or remove the rules with `ovn-netpol cleanup`.",
        )),
        Controller::Absent => {
            let policies = index.cluster().policies().filter(|(_, policy)| !policy.is_staged()).map(|(id, _)| id);
            Remark::about(
                policies.filter(|policy| !survey.enforces(policy.kind)),
                "Nobody enforces these policies, whatever their status says: no controller is connected to this database, \
                 and it has no rows for them.",
                "Install ovn-netpol, or turn on the CNI's support for them.",
            )
        }
    };
    let drift = Remark::about(
        &evidence.drift,
        "These rows are not what the cluster asks under these flags.",
        "See how they differ with `ovn-netpol verify`, and look for the cause in the controller's log.",
    );
    let unattended = unattended.map(|remark| Topic::NoController.finding(remark));
    unattended.into_iter().chain(drift.map(|remark| Topic::Drift.finding(remark))).collect()
}
