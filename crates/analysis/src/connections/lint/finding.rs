//! What `lint` looks for, and one thing that it has found.

use model::kinds::workload_name;
use model::objects::{Direction, Id, Name};
use serde::Serialize;

use crate::files::{Details, Location, ObjectDetails};

/// The names are ids that users rely on. None may change.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LintCheck {
    NotIsolated,
    AnySource,
    AnyPort,
    NoDns,
    IgnoredRule,
    EmptySelector,
    UnknownPort,
    ShadowedRule,
    RedundantRule,
    UnusedRule,
}

impl LintCheck {
    pub fn summary(self) -> &'static str {
        match self {
            Self::NotIsolated => "Nothing isolates a workload for ingress.",
            Self::AnySource => "An ingress rule allows every source.",
            Self::AnyPort => "An ingress rule allows every port.",
            Self::NoDns => "Egress rules keep a workload from the cluster's DNS.",
            Self::IgnoredRule => "A policy has rules for a direction that its policyTypes leaves out.",
            Self::EmptySelector => "A selector matches no pod.",
            Self::UnknownPort => "A rule has a port that no container has.",
            Self::ShadowedRule => "No connection gets as far as a rule.",
            Self::RedundantRule => "Other rules already do all that a rule does.",
            Self::UnusedRule => "A rule has allowed no packet for a long time.",
        }
    }
}

/// A rule's direction, and its index there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{_0}[{_1}]")]
pub struct RulePosition(pub Direction, pub usize);

impl Serialize for RulePosition {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Serialize)]
pub struct LintFinding {
    /// It stays the same while the object keeps its name, and the rule its place.
    pub id: String,
    pub check: LintCheck,
    /// Empty for a cluster policy.
    pub namespace: Name,
    /// `kind/name`, in lower case.
    pub object: Name,
    pub rule: Option<RulePosition>,
    pub message: String,
    pub location: Option<Location>,
    /// Whether an annotation accepts it.
    pub accepted: bool,
}

/// What a finding is about.
pub enum Subject<'a> {
    /// With one of its rules, or as a whole.
    Policy(&'a Id, Option<(Direction, usize)>),
    /// A namespace, a workload's `kind/name` or a pod's, and the name of one of its pods.
    Workload(&'a Name, Name, &'a Name),
    /// With the place of one of its workloads, for files that lack the Namespace.
    Namespace(&'a Name, Option<Location>),
}

impl LintFinding {
    pub(super) fn new(check: LintCheck, subject: Subject, message: String, details: &Details) -> Self {
        let of_namespace = |name: &Name| details.of_workload(&Name::default(), &workload_name("Namespace", name));
        let (namespace, object, rule, location, pod) = match subject {
            Subject::Policy(id, rule) => {
                let object = workload_name(&id.kind.to_string(), &id.name);
                (&id.namespace, object, rule, details.locate(id, rule), None)
            }
            Subject::Workload(namespace, object, pod) => {
                let pod = details.of_workload(namespace, &workload_name("Pod", pod));
                let location = details.of_workload(namespace, &object).or(pod).and_then(ObjectDetails::location);
                (namespace, object, None, location, pod)
            }
            Subject::Namespace(name, fallback) => {
                let location = of_namespace(name).and_then(ObjectDetails::location).or(fallback);
                (name, workload_name("Namespace", name), None, location, None)
            }
        };
        let rule = rule.map(|(direction, index)| RulePosition(direction, index));
        let of_rule = rule.as_ref().map(|rule| format!(":{rule}")).unwrap_or_default();
        let owners = [details.of_workload(namespace, &object), pod, of_namespace(namespace)];
        let mut items = owners.into_iter().flatten().flat_map(|it| &it.accepted);
        let accepted = items.any(|item| item.strip_suffix(&of_rule).unwrap_or(item) == check.to_string());
        let id = format!("{check}:{}{of_rule}", format!("{namespace}/{object}").trim_start_matches('/'));
        Self { id, check, namespace: namespace.clone(), object, rule, message, location, accepted }
    }
}
