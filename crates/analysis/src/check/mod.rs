//! Finds what is unsafe or left out in a cluster, before or after an install. It has no I/O.
//!
//! `ovn-netpol check` prints the findings, and the controller logs and counts them.

mod cni_rows;
mod coverage;
mod hazards;
mod policies;
mod services;
mod upkeep;
mod verdicts;

use derive_more::Display;

use engine::index::Index;
use engine::northbound::Replica;
use model::cni::{Answers, Remark};
use model::objects::{Id, first_few};
use serde::Serialize;
pub use upkeep::{ControllerPresence, Drift, drift};

use crate::Answer;
use crate::connections::Preflight;

/// What must be asked for beside the index and the replica.
#[derive(Default)]
pub struct Evidence {
    /// The answers to the CNI profile's queries.
    pub rows: Answers,
    /// The policies of the kinds that `--enforce` leaves out.
    pub left_out: Vec<Id>,
    pub missing_rights: Option<MissingRights>,
    pub controller: ControllerPresence,
    /// Only the command fills this in, since the controller repairs drift by itself.
    pub drift: Drift,
    /// Only the command fills this in too, since it takes long in a large cluster.
    pub preflight: Option<Answer<Preflight>>,
}

pub struct MissingRights {
    pub user: String,
    /// Each is a verb and a resource.
    pub rights: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    WrongFlag,
    UnsafeRelease,
    UnsafeOption,
    MissingRights,
    CniRows,
    NoController,
    Drift,
    NotEnforced,
    OpenAtStart,
    UngovernedPort,
    UntrackedSwitch,
    NoLoadBalancer,
    LostSamples,
    NearBudget,
    VerdictChange,
}

impl Topic {
    /// Those that a running controller can find.
    pub const OF_CONTROLLER: [Self; 13] = [
        Self::WrongFlag,
        Self::UnsafeRelease,
        Self::UnsafeOption,
        Self::MissingRights,
        Self::CniRows,
        Self::NotEnforced,
        Self::OpenAtStart,
        Self::UngovernedPort,
        Self::UntrackedSwitch,
        Self::NoLoadBalancer,
        Self::LostSamples,
        Self::NearBudget,
        Self::VerdictChange,
    ];

    fn finding(self, Remark { message, objects, fix }: Remark) -> Finding {
        Finding { topic: self, message, objects, fix, has_own_warning: false }
    }
}

#[derive(Serialize, Display)]
#[display("{message} ({}) {fix}", first_few(objects))]
pub struct Finding {
    pub topic: Topic,
    pub message: String,
    pub objects: Vec<String>,
    pub fix: String,
    /// Whether the controller warns of it anyway, as soon as it comes about.
    #[serde(skip)]
    pub has_own_warning: bool,
}

impl Finding {
    /// Takes out the objects of other namespaces, and returns whether any are left.
    pub fn narrow(&mut self, is_meant: impl Fn(&str) -> bool) -> bool {
        let had_objects = !self.objects.is_empty();
        self.objects.retain(|object| namespace_of(object).is_none_or(&is_meant));
        !(had_objects && self.objects.is_empty())
    }

    fn with_own_warning(self) -> Self {
        Self { has_own_warning: true, ..self }
    }
}

/// The findings, sorted by topic.
pub fn findings(index: &Index, replica: &Replica, evidence: &Evidence) -> Vec<Finding> {
    let settings = index.settings();
    let survey = settings.cni.survey(index.cluster(), &index.database().cni_settings, &evidence.rows);
    let mut findings = hazards::findings(&evidence.rows.global.options);
    findings.extend(coverage::findings(index, replica));
    findings.extend(policies::findings(index));
    findings.extend(services::finding(index));
    findings.extend(upkeep::findings(&survey, index, replica, evidence));
    findings.extend(cni_rows::findings(survey, index, evidence));
    findings.extend(evidence.preflight.iter().flat_map(verdicts::findings));
    findings.extend(evidence.missing_rights.iter().map(|MissingRights { user, rights }| {
        let message = format!("RBAC does not give {user} every right that the controller needs.");
        Topic::MissingRights.finding(Remark::new(
            message,
            rights.clone(),
            "Apply manifests/base/rbac.yaml of this version.",
        ))
    }));
    if settings.strict_admission && !index.database().tiers {
        let (message, fix) = ("This OVN has no ACL tiers.", "Upgrade to OVN 23.06 or later, or drop the flag.");
        findings.push(Topic::WrongFlag.finding(Remark::new(message, vec!["--strict-admission".to_owned()], fix)));
    }
    findings.sort_by_key(|finding| finding.topic);
    findings
}

/// An object of Kubernetes is listed as `Kind namespace/name` or `Namespace name`, and perhaps more after that.
fn namespace_of(object: &str) -> Option<&str> {
    match object.split([' ', ':']).collect::<Vec<_>>()[..] {
        ["Namespace", name, ..] => Some(name),
        [kind, path, ..] if kind.starts_with(char::is_uppercase) => {
            path.split_once('/').map(|(namespace, _)| namespace)
        }
        _ => None,
    }
}
