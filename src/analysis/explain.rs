//! The verdict on one connection, and the reasons for it.

use std::net::IpAddr;

use anyhow::Context;
use serde::Serialize;
use uuid::Uuid;

use super::evaluate::matching;
use super::locate::{Located, Target, locate};
use super::world::{ASSUMPTION, World, is_placeholder};
use super::{caveats, summarise};
use crate::compile::{Purpose, SharedRule, split};
use crate::index::Endpoint;
use crate::northbound::rows::{Acl, Member, RowId};
use crate::objects::{
    Action, Direction, EndpointKind, Family, Id, L4Port, Labels, LogLevels, Network, Peer, Policy, Protocol, Rule,
    Selector, Stage,
};

/// How many of the rules that missed are shown.
const NEAREST: usize = 5;

pub struct Query {
    pub from: Target,
    pub to: Target,
    pub l4_port: L4Port,
    pub family: Option<Family>,
    pub network: Option<String>,
}

#[derive(Serialize)]
pub struct Explanation {
    pub allowed: bool,
    pub from: Place,
    pub to: Place,
    pub port: u16,
    pub protocol: &'static str,
    pub egress: Outcome,
    pub ingress: Outcome,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Place {
    pub pod: Option<String>,
    /// `None` for a pod that has none yet.
    pub address: Option<IpAddr>,
    /// The pod's network, unless it is the default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    #[serde(skip)]
    pub port: Option<Uuid>,
}

/// One direction's verdict.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub allowed: bool,
    /// The path through the tiers. The last step decides; with none, nothing governs.
    pub steps: Vec<Step>,
    pub isolated_by: Vec<Id>,
    pub nearest: Vec<NearRule>,
}

#[derive(Serialize)]
pub struct Step {
    pub tier: Stage,
    /// `None` if nothing in the tier matched.
    pub action: Option<Action>,
    pub policy: Option<Id>,
    pub rule: Option<usize>,
    pub reason: String,
    #[serde(skip)]
    pub acl: Option<(RowId, Acl)>,
}

#[derive(Serialize)]
pub struct NearRule {
    pub policy: Id,
    pub rule: usize,
    pub misses: Vec<Miss>,
}

#[derive(Serialize)]
pub struct Miss {
    /// `label`, `namespace`, `address`, `port` or `protocol`.
    pub on: &'static str,
    pub detail: String,
}

pub fn explain(world: &World, query: &Query) -> anyhow::Result<Explanation> {
    let [from, to] = locate(world, [&query.from, &query.to], query.network.as_deref())?;
    let of_family =
        |ends: &[Located<'_>], family| ends.iter().position(|located| Family::of(located.end.address) == family);
    let families = Family::BOTH.into_iter().filter(|family| query.family.is_none_or(|asked| asked == *family));
    let mut pairs = families.filter_map(|family| Some((from[of_family(&from, family)?], to[of_family(&to, family)?])));
    let (from, to) = pairs.next().context("the two ends have no address family in common")?;
    let mut explanation = Packet { world, from, to, l4_port: query.l4_port }.explain();
    if pairs
        .any(|(from, to)| Packet { world, from, to, l4_port: query.l4_port }.explain().allowed != explanation.allowed)
    {
        explanation.notes.push("Over IPv6 the verdict is the opposite; see it with --ipv6.".to_owned());
    }
    Ok(explanation)
}

struct Packet<'a> {
    world: &'a World,
    from: Located<'a>,
    to: Located<'a>,
    l4_port: L4Port,
}

impl Packet<'_> {
    fn explain(&self) -> Explanation {
        let place = |Located { endpoint, end, .. }: Located| Place {
            pod: endpoint
                .filter(|endpoint| endpoint.pod.is_some())
                .map(|pod| format!("{}/{}", pod.id.namespace, pod.id.name)),
            address: (!end.assumed).then_some(end.address),
            network: endpoint.and_then(|endpoint| endpoint.id.network.name()).map(str::to_owned),
            port: endpoint.and_then(|endpoint| endpoint.ports().next()),
        };
        let (from, to) = (place(self.from), place(self.to));
        let mut notes = Vec::new();
        for (sample, pod) in [self.from, self.to]
            .into_iter()
            .filter(|end| end.is_sample)
            .filter_map(|end| Some((end.endpoint?, end.endpoint?.pod.as_ref()?)))
        {
            let mut pods = self.world.cluster().pods_in(&sample.id.namespace);
            if pods.any(|(_, other)| other.workload == pod.workload && other.labels != pod.labels) {
                notes.push(format!(
                    "The pods of this workload differ in their labels. The verdict is that of {}.",
                    sample.id.name
                ));
            }
        }
        let to_itself = from.pod.is_some() && from.pod == to.pod && !self.from.is_sample && !self.to.is_sample;
        if to_itself {
            notes.push("A pod's traffic to itself never leaves it, so no policy applies.".to_owned());
        } else if from.address.and(to.address).is_none() && self.world.blocks().next().is_some() {
            notes.push(ASSUMPTION.to_owned());
        }
        notes.extend(
            [self.from, self.to].into_iter().flat_map(|end| end.endpoint).flat_map(|pod| self.lost_addresses(pod)),
        );
        let unassigned =
            [self.from, self.to].into_iter().filter(|it| it.endpoint.is_none() && !it.end.masked_sets.is_empty());
        notes.extend(unassigned.map(|located| {
            format!(
                "No pod has {} now, but only a pod can get it. So a rule for all pods matches it.",
                located.end.address
            )
        }));
        notes.extend(self.shortfalls());
        let endpoints = [self.from.endpoint, self.to.endpoint];
        notes.extend(caveats(self.world, |name| endpoints.iter().flatten().any(|end| end.id.namespace == *name)));
        let separated = self.from.address_space().zip(self.to.address_space()).filter(|(from, to)| from != to);
        notes.extend(separated.map(|(from, to)| {
            format!("The pods are on the separate networks {from} and {to}. No policy can connect them.")
        }));
        if self.from.endpoint.is_some_and(|from| from.id.kind == EndpointKind::Node) {
            notes.extend(self.world.index.settings().cni.note_on_node_address().map(str::to_owned));
        }
        let [ingress, egress] = Direction::BOTH.map(|direction| {
            if to_itself || separated.is_some() {
                Outcome { allowed: to_itself, steps: Vec::new(), isolated_by: Vec::new(), nearest: Vec::new() }
            } else {
                self.outcome(direction)
            }
        });
        let L4Port { protocol, port } = self.l4_port;
        Explanation {
            allowed: egress.allowed && ingress.allowed,
            from,
            to,
            port,
            protocol: protocol.as_str(),
            egress,
            ingress,
            notes,
        }
    }

    fn lost_addresses(&self, pod: &Endpoint) -> Vec<String> {
        let path = |pod: &Endpoint| format!("{}/{}", pod.id.namespace, pod.id.name);
        let note = |address: &IpAddr| {
            let is_rival = |owner: &&Endpoint| {
                owner.pod.is_some() && owner.id.network.address_space() == pod.id.network.address_space()
            };
            let owner = self.world.index.endpoints().holders(Member::Address(*address)).find(is_rival);
            let owner = owner.map_or_else(|| "a node or another port".to_owned(), path);
            format!(
                "{} names the address {address}, but {owner} owns it, so no rule takes it for this pod's.",
                path(pod)
            )
        };
        // A pod that has lost all its addresses has been given a placeholder in their stead.
        let record =
            pod.pod.as_ref().filter(|_| pod.id.network == Network::DEFAULT && pod.addresses().any(is_placeholder));
        record.map_or(&pod.lost[..], |record| &record.addresses).iter().map(note).collect()
    }

    /// What applies to either end and is not enforced as written.
    fn shortfalls(&self) -> Vec<String> {
        let index = &self.world.index;
        let ends = [(self.from, Direction::Egress), (self.to, Direction::Ingress)];
        let bears_on_it = |id: &Id| match index.cluster().policy(id) {
            Some(policy) => ends.iter().any(|(end, direction)| {
                policy.governs(*direction) && end.endpoint.is_some_and(|pod| index.policy_for(policy, pod).is_some())
            }),
            None => self.to.endpoint.is_some_and(|pod| pod.id.pod_id() == *id),
        };
        summarise(index.shortfalls().filter(|(id, _)| bears_on_it(id)))
    }

    fn outcome(&self, direction: Direction) -> Outcome {
        let (subject, peer) = if direction == Direction::Ingress { (self.to, self.from) } else { (self.from, self.to) };
        let (world, family) = (self.world, Family::of(subject.end.address));
        let mut acls = world.acls(subject.end, direction);
        acls.retain(|(_, acl)| !matches!(acl.purpose, Purpose::Admitted | Purpose::NotAdmitted));
        let mut steps = Vec::new();
        for tier in acls.chunk_by(|a, b| a.1.stage == b.1.stage) {
            let hit = tier.iter().find(|(group, acl)| {
                matching(&acl.when, &group.id.name, family, Some(self.from.end), Some(self.to.end))
                    .contains(self.l4_port)
            });
            let Some((group, acl)) = hit else {
                steps.push(Step {
                    tier: tier[0].1.stage,
                    action: None,
                    policy: None,
                    rule: None,
                    reason: "no rule matches".to_owned(),
                    acl: None,
                });
                continue;
            };
            let (policy, rule) = match (&group.shared, acl.purpose.rule()) {
                (Some(shared), _) => subject.endpoint.and_then(|pod| self.origin(shared, pod)).unzip(),
                (None, rule) => (rule.and(group.owner.clone()), rule),
            };
            let reason = match (policy.as_ref().zip(rule), acl.purpose) {
                (Some((id, index)), Purpose::OverBudget(_)) => {
                    format!("{id}, {direction}[{index}], on every port, since the pod's named port is past the budget")
                }
                (Some((id, index)), _) => {
                    let name =
                        world.cluster().policy(id).and_then(|policy| policy.rules(direction).get(index)?.name.as_ref());
                    format!("{id}, {direction}[{index}]{}", name.map(|name| format!(" {name:?}")).unwrap_or_default())
                }
                (_, Purpose::DefaultDeny) => "the pod is isolated and no rule matches".to_owned(),
                (_, Purpose::OwnNode) => "the source is the pod's own node".to_owned(),
                _ => "the source is the address of a pod's own call through a Service".to_owned(),
            };
            let columns = world.index.compiler().row(group, acl);
            steps.push(Step {
                tier: acl.stage,
                action: Some(acl.action),
                policy,
                rule,
                reason,
                acl: Some((group.id.clone(), columns)),
            });
            if acl.action != Action::Pass {
                break;
            }
        }

        let denied_in = steps.last().filter(|step| step.action == Some(Action::Deny)).map(|step| step.tier);
        let governs = |policy: &Policy| {
            policy.governs(direction)
                && subject.endpoint.is_some_and(|pod| world.index.policy_for(policy, pod).is_some())
        };
        let isolating: Vec<_> = world
            .cluster()
            .policies()
            .filter(|(_, policy)| policy.stage == Stage::Namespace && governs(policy))
            .collect();
        let rules = isolating
            .iter()
            .filter(|(id, _)| denied_in == Some(Stage::Namespace) && !world.index.over_budget().contains_key(id))
            .flat_map(|(id, policy)| {
                policy.rules(direction).iter().enumerate().map(move |(index, rule)| {
                    let misses = self.peer_misses(rule, peer).into_iter().chain(self.port_miss(rule));
                    NearRule { policy: (*id).clone(), rule: index, misses: misses.collect() }
                })
            });
        let mut nearest: Vec<_> = rules.collect();
        nearest.sort_by_key(|rule| rule.misses.len());
        nearest.truncate(NEAREST);
        Outcome {
            allowed: denied_in.is_none(),
            steps,
            isolated_by: isolating.into_iter().map(|(id, _)| id.clone()).collect(),
            nearest,
        }
    }

    /// The first of the pod's policies that has this shared rule, and the index of the rule that it comes from.
    fn origin(&self, shared: &SharedRule, pod: &Endpoint) -> Option<(Id, usize)> {
        let index = &self.world.index;
        let shares_it = |policy: &Policy| {
            let group = self.world.group(&index.compiler().names.policy_group(&policy.source, &Network::DEFAULT).name);
            group.is_some_and(|group| group.shares(shared))
        };
        let mut policies = index.cluster().policies_in(&pod.id.namespace).filter(|(_, policy)| shares_it(policy));
        let (id, policy) = policies.find_map(|(id, policy)| Some((id, index.policy_for(policy, pod)?)))?;
        let part = split(&policy, LogLevels::default()).into_iter().find(|part| part.shared == *shared)?;
        Some((id.clone(), part.index))
    }

    /// Why the rule's closest peer does not take this one.
    fn peer_misses(&self, rule: &Rule, peer: Located) -> Vec<Miss> {
        let address = peer.end.address;
        let misses = |wanted: &Peer| match (wanted, peer.endpoint.filter(|endpoint| !endpoint.id.namespace.is_empty()))
        {
            (Peer::Any, _) => Vec::new(),
            (Peer::Block(block), _) if block.contains(address) => Vec::new(),
            (Peer::Block(block), _) => {
                let detail = match block.except.iter().find(|hole| hole.contains(&address)) {
                    Some(hole) if peer.end.assumed => format!(
                        "the pod has no address yet, and is taken to be in {hole}, an exception to {}",
                        block.cidr
                    ),
                    None if peer.end.assumed => format!("wants an address in {}, and the pod has none yet", block.cidr),
                    Some(hole) => format!("{address} is in {hole}, an exception to {}", block.cidr),
                    None => format!("{address} is not in {}", block.cidr),
                };
                vec![Miss { on: "address", detail }]
            }
            (Peer::Selected(_), None) => {
                vec![Miss { on: "address", detail: format!("wants pods, and {address} is not a pod's") }]
            }
            (Peer::Selected(selection), Some(pod))
                if !pod.id.network.is_separate() && !selection.networks.contains(&pod.id.network) =>
            {
                let detail = format!("wants pods{}, and this address is on {}", selection.networks, pod.id.network);
                vec![Miss { on: "address", detail }]
            }
            (Peer::Selected(selection), Some(pod)) => {
                let namespace = &pod.id.namespace;
                let labels = self.world.index.endpoints().namespace_labels(namespace).cloned().unwrap_or_default();
                let of_namespace =
                    label_miss("namespace", &selection.namespaces, &labels, &format!("namespace {namespace}"));
                of_namespace
                    .into_iter()
                    .chain(label_miss("label", &selection.labels, &pod.labels, &format!("{namespace}/{}", pod.id.name)))
                    .collect()
            }
        };
        rule.peers
            .iter()
            .map(misses)
            .min_by_key(Vec::len)
            .unwrap_or_else(|| vec![Miss { on: "address", detail: "has no valid peer".to_owned() }])
    }

    fn port_miss(&self, rule: &Rule) -> Option<Miss> {
        let defined = self.to.endpoint.map(Endpoint::named_ports).unwrap_or_default();
        let (mut ports, mut parts) = (rule.ports.clone(), rule.ports.parts());
        for port in &rule.named_ports {
            let l4_ports: Vec<_> = port.resolve(defined).collect();
            ports = l4_ports.iter().fold(ports, |ports, l4_port| ports.union(&(*l4_port).into()));
            parts.push(l4_ports.first().map_or_else(
                || format!("{port} (which the destination does not define)"),
                |l4_port| format!("{port} ({})", l4_port.port),
            ));
        }
        let has_protocol = ports.ranges(self.l4_port.protocol).next().is_some()
            || rule.named_ports.iter().any(|port| port.protocol == Some(self.l4_port.protocol));
        let on_another = Protocol::ALL.into_iter().any(|protocol| ports.contains(L4Port { protocol, ..self.l4_port }));
        let on = if has_protocol && !on_another { "port" } else { "protocol" };
        (!ports.contains(self.l4_port))
            .then(|| Miss { on, detail: format!("allows {}, not {}", parts.join(", "), self.l4_port) })
    }
}

fn label_miss(on: &'static str, selector: &Selector, labels: &Labels, whose: &str) -> Option<Miss> {
    let failed = selector.requirements().iter().find(|requirement| !requirement.matches(labels))?;
    let has = labels
        .get(&failed.key)
        .map_or_else(|| format!("no label {}", failed.key), |value| format!("{}={}", failed.key, value.escape_debug()));
    Some(Miss { on, detail: format!("wants {failed}, and {whose} has {has}") })
}
