//! policy.networking.k8s.io/v1alpha2 ClusterNetworkPolicy.

use std::sync::Arc;

use serde::Deserialize;

use super::selector::LabelSelector;
use super::{Converted, Metadata, Problems, indexed};
use crate::cluster::{
    Action, Block, Class, Condition, Name, Object, Peer, Policy, PortRef, PortSet, ProblemKind, Protocol, Rule,
    Selection, Selector, Tier,
};

const MAX_PRIORITY: u16 = 1000;
const MAX_RULES: usize = 25;

/// Tests install a CRD made from these types.
macro_rules! api_type {
    ($(struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name { $($field: $type),* }
    )*};
}

api_type! {
    struct Spec { tier: String, priority: Option<i32>, subject: Subject, ingress: Vec<IngressRule>, egress: Vec<EgressRule> }
    struct Subject { namespaces: Option<LabelSelector>, pods: Option<Pods> }
    struct Pods { namespace_selector: LabelSelector, pod_selector: Option<LabelSelector> }
    struct IngressRule { name: Option<String>, action: String, from: Vec<Subject>, protocols: Option<Vec<ProtocolSpec>> }
    struct EgressRule { name: Option<String>, action: String, to: Vec<EgressPeer>, protocols: Option<Vec<ProtocolSpec>> }
    struct EgressPeer {
        namespaces: Option<LabelSelector>,
        pods: Option<Pods>,
        nodes: Option<LabelSelector>,
        networks: Option<Vec<String>>,
        domain_names: Option<Vec<String>>,
    }
    struct ProtocolSpec { tcp: Option<Transport>, udp: Option<Transport>, sctp: Option<Transport>, destination_named_port: Option<String> }
    struct Transport { destination_port: PortSpec }
    struct PortSpec { number: Option<i32>, range: Option<Range> }
    struct Range { start: i32, end: i32 }
}

#[derive(Deserialize)]
pub struct ClusterNetworkPolicy {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

impl ClusterNetworkPolicy {
    pub(super) fn convert(self, condition: &str) -> Converted {
        let Self { metadata, spec, status } = self;
        let problems = &mut Problems::default();
        let tier = match spec.tier.as_str() {
            "Admin" => Some(Tier::Admin),
            "Baseline" => Some(Tier::Baseline),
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
            rule(&field, &r.name, &r.action, peers, &r.protocols, problems)
        });
        let ingress: Box<[_]> = ingress.collect();
        let egress = indexed("spec.egress", &spec.egress).map(|(field, r)| {
            let peers =
                every(&format!("{field}.to"), &r.to, problems, |field, peer, problems| peer.convert(field, problems));
            rule(&field, &r.name, &r.action, peers, &r.protocols, problems)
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
            tier: tier.unwrap_or(Tier::Admin),
            // With no place in the order, or no known subject, a policy applies to nothing.
            subject: tier
                .and(priority)
                .and(subject)
                .unwrap_or_else(|| Selection::pods(Selector::nothing(), Selector::default())),
            rules: [Some(ingress), Some(egress)],
            priority: priority.unwrap_or(MAX_PRIORITY),
            log: metadata.log_levels(problems),
            generation: metadata.generation,
            condition: status.conditions.into_iter().find(|found| found.r#type == condition).map(Box::new),
            problems: std::mem::take(&mut problems.0),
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

/// Fails closed as the API defines it: a rule with a part that is not
/// understood matches nothing if it accepts, and otherwise denies everything.
fn rule(
    field: &str,
    name: &Option<String>,
    action: &str,
    peers: Option<Vec<Peer>>,
    protocols: &Option<Vec<ProtocolSpec>>,
    problems: &mut Problems,
) -> Rule {
    let action = match action {
        "Accept" => Some(Action::Allow),
        "Deny" => Some(Action::Deny),
        "Pass" => Some(Action::Pass),
        other => problems.invalid(&format!("{field}.action"), format!("{other:?} is not one of Accept, Deny and Pass")),
    };
    let ports = match protocols {
        None => Some(vec![(PortSet::all(), None)]),
        Some(protocols) => every(&format!("{field}.protocols"), protocols, problems, |field, protocol, problems| {
            Some(vec![protocol.convert(field, problems)?])
        }),
    };
    let name = name.as_deref().map(Name::from);
    if let (Some(action), Some(peers), Some(ports)) = (action, peers, ports) {
        let numbered = ports.iter().fold(PortSet::default(), |all, (ports, _)| all.union(ports));
        let named_ports = ports.into_iter().filter_map(|(_, named)| named).collect();
        return Rule { action, name, peers: peers.into(), ports: numbered, named_ports };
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

const NOT_UNDERSTOOD: &str = "not understood: exactly one known field must be set";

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
                Some(vec![Peer::Selected(Selection { labels, ..Selection::all(Class::Node) })])
            }
            (false, None, Some(networks), None) => {
                every(&format!("{field}.networks"), networks, problems, |field, text, problems| {
                    Some(vec![Peer::Block(Block { cidr: problems.cidr(field, text)?, except: [].into() })])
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

impl ProtocolSpec {
    fn convert(&self, field: &str, problems: &mut Problems) -> Option<(PortSet, Option<PortRef>)> {
        let (protocol, transport) = match (&self.tcp, &self.udp, &self.sctp, &self.destination_named_port) {
            (Some(tcp), None, None, None) => (Protocol::Tcp, tcp),
            (None, Some(udp), None, None) => (Protocol::Udp, udp),
            (None, None, Some(sctp), None) => (Protocol::Sctp, sctp),
            (None, None, None, Some(name)) => {
                return Some((PortSet::default(), Some(PortRef { name: name.into(), protocol: None })));
            }
            _ => return problems.invalid(field, NOT_UNDERSTOOD),
        };
        let field = format!("{field}.{protocol}.destinationPort");
        let (first, last) = match &transport.destination_port {
            PortSpec { number: Some(number), range: None } => (*number, *number),
            PortSpec { number: None, range: Some(range) } if range.start < range.end => (range.start, range.end),
            PortSpec { number: None, range: Some(_) } => {
                return problems.invalid(&format!("{field}.range"), "the start must be below the end");
            }
            _ => return problems.invalid(&field, NOT_UNDERSTOOD),
        };
        Some((
            PortSet::range(protocol, problems.port(&field, first.into())?..=problems.port(&field, last.into())?),
            None,
        ))
    }
}
