//! What the kinds that administrators write have in common: a subject, ordered rules and a status.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::cluster_rules::RuleReader;
use super::{
    Checked, ClusterEgressRule, ClusterIngressRule, Conditions, Dialect, Metadata, Problems, Subject, indexed,
};
use crate::cni::Cni;
use crate::objects::{Action, Mode, Object, Policy, PolicyKind, Rule, Selection, Selector, Semantics, Tier};

/// The spec of one such kind.
pub trait ClusterPolicySpec: DeserializeOwned + Default {
    const KIND: &'static PolicyKind;
    const DIALECT: Dialect;

    /// `None` if the policy has no valid place in the order of evaluation.
    fn place(&self, name: &str, problems: &mut Problems) -> Option<PolicyRank>;

    fn parts(&self) -> (&Subject, &[ClusterIngressRule], &[ClusterEgressRule]);
}

#[derive(Clone, Copy)]
pub struct PolicyRank {
    pub tier: Tier,
    pub priority: u16,
}

impl PolicyRank {
    pub const MAX_PRIORITY: u16 = 1000;

    pub fn read_priority(written: Option<i32>, problems: &mut Problems) -> Option<u16> {
        let priority = written.and_then(|number| number.try_into().ok()).filter(|number| *number <= Self::MAX_PRIORITY);
        priority.or_else(|| {
            problems.invalid("spec.priority", format!("a number from 0 to {} is required", Self::MAX_PRIORITY))
        })
    }
}

#[derive(Deserialize)]
#[serde(bound = "S: ClusterPolicySpec")]
pub struct ClusterPolicy<S> {
    metadata: Metadata,
    #[serde(default)]
    spec: Checked<S>,
    #[serde(default)]
    status: Conditions,
}

impl<S: ClusterPolicySpec> ClusterPolicy<S> {
    pub fn into_record(self, cni: &dyn Cni) -> (Metadata, Object) {
        let Self { metadata, spec, status } = self;
        let mut problems = Problems::default();
        let effect = "the rules of this policy that allow match nothing, and those that pass deny";
        let unknown_outside_rules = spec.unknown_outside_rules();
        problems.add_unknown_fields(&unknown_outside_rules, effect);
        let place = spec.known.place(&metadata.name, &mut problems);
        let (subject, ingress, egress) = spec.known.parts();
        let subject = subject.convert("spec.subject", &S::DIALECT, &mut problems);

        let mut read = |field: String, convert: &dyn Fn(RuleReader) -> Rule| {
            let unknown_fields = spec.unknown_in(&field);
            let rule =
                convert(RuleReader { dialect: &S::DIALECT, field: &field, unknown_fields, problems: &mut problems });
            if unknown_outside_rules.is_empty() { rule } else { only_deny(rule) }
        };
        let ingress: Box<[_]> =
            indexed("spec.ingress", ingress).map(|(field, rule)| read(field, &|reader| reader.ingress(rule))).collect();
        let egress: Box<[_]> =
            indexed("spec.egress", egress).map(|(field, rule)| read(field, &|reader| reader.egress(rule))).collect();
        let max_rules = S::DIALECT.max_rules;
        for (field, rules) in [("spec.ingress", &ingress), ("spec.egress", &egress)] {
            if rules.len() > max_rules {
                problems.invalid::<()>(field, format!("a policy has at most {max_rules} rules a direction"));
            }
        }

        // With no place in the order, or no known subject, a policy applies to nothing.
        let subject = place.and(subject).unwrap_or_else(|| Selection::pods(Selector::nothing(), Selector::default()));
        let PolicyRank { tier, priority } =
            place.unwrap_or(PolicyRank { tier: Tier::Admin, priority: PolicyRank::MAX_PRIORITY });
        let options = cni.policy_options(&metadata.annotations, &S::KIND.scope);
        problems.extend(options.problems);
        let policy = Policy {
            source: metadata.source(S::KIND),
            uid: metadata.uid(),
            created: metadata.created(),
            generation: metadata.generation,
            mode: Mode::Enforced,
            tier,
            semantics: Semantics::Ordered { priority },
            subject,
            rules: [Some(ingress), Some(egress)],
            log: metadata.log_levels(&mut problems).or(options.log),
            problems: problems.into_first_few(),
            status: Some(Box::new(status.convert(&metadata))),
        };
        (metadata, Object::Policy(Arc::new(policy)))
    }
}

fn only_deny(rule: Rule) -> Rule {
    match rule.action {
        Action::Allow => Rule { peers: Box::default(), ..rule },
        Action::Deny | Action::Pass => Rule { action: Action::Deny, ..rule },
    }
}
