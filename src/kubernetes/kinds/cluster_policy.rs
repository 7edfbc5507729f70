//! policy.networking.k8s.io/v1alpha2 ClusterNetworkPolicy.

use std::sync::Arc;

use serde::Deserialize;

use super::cluster_ports::{PortSpec, ProtocolSpec};
use super::selector::LabelSelector;
use super::spec::Checked;
use super::{Converted, Metadata, NOT_UNDERSTOOD, Ports, Problems, indexed};
use crate::objects::{
    Action, Block, CONDITION, Condition, EndpointKind, Name, Object, Peer, Policy, PortSet, ProblemKind, Rule,
    Selection, Selector, Stage, Status,
};

const MAX_PRIORITY: u16 = 1000;
const MAX_RULES: usize = 25;

api_type! {
    struct Spec { tier: String, priority: Option<i32>, subject: Subject, ingress: Vec<IngressRule>, egress: Vec<EgressRule> }
    struct Subject { namespaces: Option<LabelSelector>, pods: Option<Pods> }
    struct Pods { namespace_selector: LabelSelector, pod_selector: Option<LabelSelector> }
    struct IngressRule { name: Option<String>, action: String, from: Vec<Subject>, protocols: Option<Vec<ProtocolSpec>>, ports: Option<Vec<PortSpec>> }
    struct EgressRule { name: Option<String>, action: String, to: Vec<EgressPeer>, protocols: Option<Vec<ProtocolSpec>>, ports: Option<Vec<PortSpec>> }
    struct EgressPeer {
        namespaces: Option<LabelSelector>,
        pods: Option<Pods>,
        nodes: Option<LabelSelector>,
        networks: Option<Vec<String>>,
        domain_names: Option<Vec<String>>,
    }
}

#[derive(Deserialize)]
pub struct ClusterNetworkPolicy {
    metadata: Metadata,
    #[serde(default)]
    spec: Checked<Spec>,
    #[serde(default)]
    status: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    conditions: Vec<Condition>,
}

impl Conditions {
    fn convert(self, metadata: &Metadata) -> Status {
        let length = self.conditions.len();
        let ours = self.conditions.into_iter().enumerate().filter(|(_, c)| c.r#type == CONDITION || c.node().is_some());
        Status { resource_version: metadata.resource_version.clone(), ours: ours.collect(), length }
    }
}

impl ClusterNetworkPolicy {
    pub(super) fn convert(self) -> Converted {
        let Self { metadata, spec: checked, status } = self;
        let (spec, problems) = (&checked.known, &mut Problems::default());
        let effect = "an Accept of this policy matches nothing, and a Pass denies";
        let is_understood = problems.unknown_fields(&checked.unknown_outside_rules(), effect);
        let restrict = |rule: Rule| match rule.action {
            _ if is_understood => rule,
            Action::Allow => Rule { peers: Box::default(), ..rule },
            Action::Deny | Action::Pass => Rule { action: Action::Deny, ..rule },
        };
        let tier = match spec.tier.as_str() {
            "Admin" => Some(Stage::Admin),
            "Baseline" => Some(Stage::Baseline),
            other => problems.invalid("spec.tier", format!("{other:?} is neither Admin nor Baseline")),
        };
        let priority = spec
            .priority
            .and_then(|priority| u16::try_from(priority).ok())
            .filter(|priority| *priority <= MAX_PRIORITY);
        let priority = priority
            .or_else(|| problems.invalid("spec.priority", format!("a number from 0 to {MAX_PRIORITY} is required")));
        let subject = pods("spec.subject", &spec.subject.namespaces, &spec.subject.pods, problems);

        let ingress = indexed("spec.ingress", &spec.ingress).map(|(field, r)| {
            let peers = every(&format!("{field}.from"), &r.from, problems, |field, peer, problems| {
                Some(vec![Peer::Selected(pods(field, &peer.namespaces, &peer.pods, problems)?)])
            });
            let ports = ports(&field, &r.protocols, &r.ports, problems);
            restrict(rule(&field, &r.name, &r.action, peers.zip(ports), checked.unknown_in(&field), problems))
        });
        let ingress: Box<[_]> = ingress.collect();
        let egress = indexed("spec.egress", &spec.egress).map(|(field, r)| {
            let peers =
                every(&format!("{field}.to"), &r.to, problems, |field, peer, problems| peer.convert(field, problems));
            let ports = ports(&field, &r.protocols, &r.ports, problems);
            restrict(rule(&field, &r.name, &r.action, peers.zip(ports), checked.unknown_in(&field), problems))
        });
        let egress: Box<[_]> = egress.collect();
        for (field, _) in [("spec.ingress", &ingress), ("spec.egress", &egress)]
            .into_iter()
            .filter(|(_, rules)| rules.len() > MAX_RULES)
        {
            problems.invalid::<()>(field, format!("a policy has at most {MAX_RULES} rules a direction"));
        }

        let policy = Policy {
            uid: metadata.uid(),
            tier: tier.unwrap_or(Stage::Admin),
            // With no place in the order, or no known subject, a policy applies to nothing.
            subject: tier
                .and(priority)
                .and(subject)
                .unwrap_or_else(|| Selection::pods(Selector::nothing(), Selector::default())),
            rules: [Some(ingress), Some(egress)],
            priority: priority.unwrap_or(MAX_PRIORITY),
            log: metadata.log_levels(problems),
            generation: metadata.generation,
            status: Some(Box::new(status.convert(&metadata))),
            created: metadata.created(),
            problems: std::mem::take(problems).into_first_few(),
        };
        (metadata, Some(Object::Policy(Arc::new(policy))))
    }
}

/// Converts a list that must not be empty, and in which one bad item spoils all.
fn every<T, U>(
    field: &str,
    items: &[T],
    problems: &mut Problems,
    convert: impl Fn(&str, &T, &mut Problems) -> Option<Vec<U>>,
) -> Option<Vec<U>> {
    if items.is_empty() {
        return problems.invalid(field, "at least one item is required");
    }
    let converted: Vec<_> = indexed(field, items).map(|(field, item)| convert(&field, item, problems)).collect();
    Some(converted.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// The CRD of December 2025 has `ports` where later ones have `protocols`.
fn ports(
    field: &str,
    protocols: &Option<Vec<ProtocolSpec>>,
    ports: &Option<Vec<PortSpec>>,
    problems: &mut Problems,
) -> Option<Vec<Ports>> {
    match (protocols, ports) {
        (None, None) => Some(vec![Ports::Numbered(PortSet::all())]),
        (Some(protocols), None) => {
            every(&format!("{field}.protocols"), protocols, problems, |field, item, problems| {
                Some(vec![item.convert(field, problems)?])
            })
        }
        (None, Some(ports)) => every(&format!("{field}.ports"), ports, problems, |field, item, problems| {
            Some(vec![item.convert(field, problems)?])
        }),
        (Some(_), Some(_)) => problems.invalid(field, "a rule has either protocols or ports, not both"),
    }
}

/// Fails closed as the API defines it: a rule with a part that is not
/// understood matches nothing if it accepts, and otherwise denies everything.
fn rule(
    field: &str,
    name: &Option<String>,
    action: &str,
    traffic: Option<(Vec<Peer>, Vec<Ports>)>,
    unknown_fields: &[String],
    problems: &mut Problems,
) -> Rule {
    let action = match action {
        "Accept" => Some(Action::Allow),
        "Deny" => Some(Action::Deny),
        "Pass" => Some(Action::Pass),
        other => problems.invalid(&format!("{field}.action"), format!("{other:?} is not one of Accept, Deny and Pass")),
    };
    let name = name.as_deref().map(Name::from);
    if let Some(field) = unknown_fields.first() {
        problems.add(ProblemKind::UnknownField, &format!("{field:.200}"), "unknown field");
    } else if let (Some(action), Some((peers, ports))) = (action, traffic) {
        let (ports, named_ports) = Ports::split(ports);
        return Rule { action, name, peers: peers.into(), ports, named_ports };
    }
    let (action, peers, effect) = match action {
        Some(Action::Allow) => (Action::Allow, Vec::new(), "the rule fails closed and matches nothing"),
        _ => (Action::Deny, vec![Peer::Any], "the rule fails closed and denies all traffic"),
    };
    // Whatever spoilt the rule has just been noted.
    if let Some(problem) = problems.0.last_mut() {
        problem.message = format!("{}; {effect}", problem.message);
    }
    Rule { action, name, peers: peers.into(), ports: PortSet::all(), named_ports: [].into() }
}

fn pods(
    field: &str,
    namespaces: &Option<LabelSelector>,
    pods: &Option<Pods>,
    problems: &mut Problems,
) -> Option<Selection> {
    match (namespaces, pods) {
        (Some(namespaces), None) => {
            Some(Selection::pods(namespaces.convert(&format!("{field}.namespaces"), problems)?, Selector::default()))
        }
        (None, Some(Pods { namespace_selector, pod_selector: Some(pod_selector) })) => Some(Selection::pods(
            namespace_selector.convert(&format!("{field}.pods.namespaceSelector"), problems)?,
            pod_selector.convert(&format!("{field}.pods.podSelector"), problems)?,
        )),
        (None, Some(_)) => problems.invalid(&format!("{field}.pods.podSelector"), "a podSelector is required"),
        _ => problems.invalid(field, NOT_UNDERSTOOD),
    }
}

impl EgressPeer {
    fn convert(&self, field: &str, problems: &mut Problems) -> Option<Vec<Peer>> {
        let selects_pods = self.namespaces.is_some() || self.pods.is_some();
        match (selects_pods, &self.nodes, &self.networks, &self.domain_names) {
            (true, None, None, None) => {
                Some(vec![Peer::Selected(pods(field, &self.namespaces, &self.pods, problems)?)])
            }
            (false, Some(nodes), None, None) => {
                let labels = nodes.convert(&format!("{field}.nodes"), problems)?;
                Some(vec![Peer::Selected(Selection { labels, ..Selection::all(EndpointKind::Node) })])
            }
            (false, None, Some(networks), None) => {
                every(&format!("{field}.networks"), networks, problems, |field, text, problems| {
                    Some(vec![Peer::Block(Block::new(problems.cidr(field, text)?.net, Vec::new()))])
                })
            }
            (false, None, None, Some(_)) => {
                problems.add(
                    ProblemKind::UnsupportedPeer,
                    &format!("{field}.domainNames"),
                    "domainNames is not supported",
                );
                None
            }
            _ => problems.invalid(field, NOT_UNDERSTOOD),
        }
    }
}
