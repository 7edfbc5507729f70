//! The ordered rules of the kinds that administrators write.

use serde::Deserialize;

use super::cluster_ports::{ClusterPortSpec, ProtocolSpec};
use super::{LabelSelector, NOT_UNDERSTOOD, Ports, Problems, indexed};
use crate::objects::{Action, Block, EndpointKind, Name, Peer, PortSet, ProblemKind, Rule, Selection, Selector};

/// How one kind's rules differ from the others'.
pub struct Dialect {
    pub actions: &'static [(&'static str, Action)],
    /// Whether a rule may list its ports in `protocols`. It always may in `ports`.
    pub has_protocols: bool,
    pub has_domain_names: bool,
    /// Whether `pods` may leave out its `namespaceSelector`, and then means every namespace.
    pub has_optional_namespace_selector: bool,
    pub max_rules: usize,
}

api_type! {
    struct Subject { namespaces: Option<LabelSelector>, pods: Option<Pods> }
    struct Pods { namespace_selector: Option<LabelSelector>, pod_selector: Option<LabelSelector> }
    struct ClusterIngressRule { name: Option<String>, action: String, from: Vec<Subject>, protocols: Option<Vec<ProtocolSpec>>, ports: Option<Vec<ClusterPortSpec>> }
    struct ClusterEgressRule { name: Option<String>, action: String, to: Vec<EgressPeer>, protocols: Option<Vec<ProtocolSpec>>, ports: Option<Vec<ClusterPortSpec>> }
    struct EgressPeer {
        namespaces: Option<LabelSelector>,
        pods: Option<Pods>,
        nodes: Option<LabelSelector>,
        networks: Option<Vec<String>>,
        domain_names: Option<Vec<String>>,
    }
}

/// Reads one rule.
pub struct RuleReader<'a> {
    pub dialect: &'a Dialect,
    /// The rule's path, such as `spec.ingress[0]`.
    pub field: &'a str,
    pub unknown_fields: &'a [String],
    pub problems: &'a mut Problems,
}

impl RuleReader<'_> {
    pub fn ingress(mut self, rule: &ClusterIngressRule) -> Rule {
        let peers = every(&format!("{}.from", self.field), &rule.from, self.problems, |field, peer, problems| {
            Some(vec![Peer::Selected(peer.convert(field, self.dialect, problems)?)])
        });
        let ports = self.ports(&rule.protocols, &rule.ports);
        self.finish(&rule.name, &rule.action, peers.zip(ports))
    }

    pub fn egress(mut self, rule: &ClusterEgressRule) -> Rule {
        let allows = self.dialect.actions.contains(&(&rule.action, Action::Allow));
        let peers = every(&format!("{}.to", self.field), &rule.to, self.problems, |field, peer, problems| {
            peer.convert(field, self.dialect, allows, problems)
        });
        let ports = self.ports(&rule.protocols, &rule.ports);
        self.finish(&rule.name, &rule.action, peers.zip(ports))
    }

    fn ports(
        &mut self,
        protocols: &Option<Vec<ProtocolSpec>>,
        ports: &Option<Vec<ClusterPortSpec>>,
    ) -> Option<Vec<Ports>> {
        let [protocols_field, ports_field] = ["protocols", "ports"].map(|key| format!("{}.{key}", self.field));
        match (protocols, ports) {
            (None, None) => Some(vec![Ports::Numbered(PortSet::all())]),
            (Some(_), _) if !self.dialect.has_protocols => self.problems.invalid(&protocols_field, "unknown field"),
            (Some(items), None) => every(&protocols_field, items, self.problems, |field, item, problems| {
                Some(vec![item.convert(field, problems)?])
            }),
            (None, Some(items)) => every(&ports_field, items, self.problems, |field, item, problems| {
                Some(vec![item.convert(field, problems)?])
            }),
            (Some(_), Some(_)) => self.problems.invalid(self.field, "a rule has either protocols or ports, not both"),
        }
    }

    fn action(&mut self, written: &str) -> Option<Action> {
        let known = self.dialect.actions.iter().find(|(name, _)| *name == written);
        known.map(|(_, action)| *action).or_else(|| {
            let names: Vec<_> = self.dialect.actions.iter().map(|(name, _)| *name).collect();
            let (last, others) = names.split_last()?;
            let message = format!("{written:?} is not one of {} and {last}", others.join(", "));
            self.problems.invalid(&format!("{}.action", self.field), message)
        })
    }

    /// Fails closed as the API defines it: a rule with a part that is not
    /// understood matches nothing if it allows, and otherwise denies everything.
    fn finish(mut self, name: &Option<String>, action: &str, traffic: Option<(Vec<Peer>, Vec<Ports>)>) -> Rule {
        let (name, action) = (name.as_deref().map(Name::from), self.action(action));
        if let Some(field) = self.unknown_fields.first() {
            self.problems.add(ProblemKind::UnknownField, &format!("{field:.200}"), "unknown field");
        } else if let (Some(action), Some((peers, ports))) = (action, traffic) {
            let (ports, named_ports) = Ports::split(ports);
            return Rule { action, name, peers: peers.into(), ports, named_ports };
        }
        let (action, peers, effect) = match action {
            Some(Action::Allow) => (Action::Allow, Vec::new(), "the rule fails closed and matches nothing"),
            _ => (Action::Deny, vec![Peer::Any], "the rule fails closed and denies all traffic"),
        };
        self.problems.add_effect(effect);
        Rule { action, name, peers: peers.into(), ports: PortSet::all(), named_ports: [].into() }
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

impl Subject {
    pub fn convert(&self, field: &str, dialect: &Dialect, problems: &mut Problems) -> Option<Selection> {
        pods(field, &self.namespaces, &self.pods, dialect, problems)
    }
}

fn pods(
    field: &str,
    namespaces: &Option<LabelSelector>,
    pods: &Option<Pods>,
    dialect: &Dialect,
    problems: &mut Problems,
) -> Option<Selection> {
    match (namespaces, pods) {
        (Some(namespaces), None) => {
            Some(Selection::pods(namespaces.convert(&format!("{field}.namespaces"), problems)?, Selector::default()))
        }
        (None, Some(Pods { namespace_selector: None, .. })) if !dialect.has_optional_namespace_selector => {
            problems.invalid(&format!("{field}.pods.namespaceSelector"), "a namespaceSelector is required")
        }
        (None, Some(Pods { namespace_selector, pod_selector: Some(pod_selector) })) => Some(Selection::pods(
            namespace_selector
                .as_ref()
                .unwrap_or(&LabelSelector::default())
                .convert(&format!("{field}.pods.namespaceSelector"), problems)?,
            pod_selector.convert(&format!("{field}.pods.podSelector"), problems)?,
        )),
        (None, Some(_)) => problems.invalid(&format!("{field}.pods.podSelector"), "a podSelector is required"),
        _ => problems.invalid(field, NOT_UNDERSTOOD),
    }
}

impl EgressPeer {
    /// `allows` says whether its rule does.
    fn convert(&self, field: &str, dialect: &Dialect, allows: bool, problems: &mut Problems) -> Option<Vec<Peer>> {
        let selects_pods = self.namespaces.is_some() || self.pods.is_some();
        match (selects_pods, &self.nodes, &self.networks, &self.domain_names) {
            (true, None, None, None) => {
                Some(vec![Peer::Selected(pods(field, &self.namespaces, &self.pods, dialect, problems)?)])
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
            (.., Some(_)) if !dialect.has_domain_names => {
                problems.invalid(&format!("{field}.domainNames"), "unknown field")
            }
            (false, None, None, Some(names)) if allows => {
                every(&format!("{field}.domainNames"), names, problems, |field, text, problems| {
                    Some(vec![Peer::Selected(problems.domain_name(field, text)?.selection())])
                })
            }
            (false, None, None, Some(_)) => {
                let message = "only a rule that allows may have domainNames";
                problems.add(ProblemKind::UnsupportedPeer, &format!("{field}.domainNames"), message);
                None
            }
            _ => problems.invalid(field, NOT_UNDERSTOOD),
        }
    }
}
