//! The verdict on one connection, and the reasons for it.

use std::net::IpAddr;

use anyhow::Context;
use engine::compile::{AclSpec, Purpose, RuleRef};
use engine::index::Endpoint;
use engine::northbound::rows::Member;
use model::objects::{Action, Direction, EndpointKind, Family, Id, Network, Policy, Tier};

use super::caveats::caveats;
use super::evaluate::Flow;
use super::explanation::{DirectionVerdict, Explanation, NearRule, Place, TierStep};
use super::locate::{Located, locate};
use super::near_miss::{peer_misses, port_miss};
use super::placeholders::is_placeholder;
use super::query::{Query, Traffic};
use super::world::{GoverningAcl, World};
use crate::Diagnostic;

/// How many of the rules that missed are shown.
const NEAREST: usize = 5;

/// For a connection straight to its destination.
pub fn explain_direct(world: &World, query: &Query) -> anyhow::Result<Explanation> {
    let [from, to] = locate(world, [&query.from, &query.to], query.network.as_deref())?;
    let of_family =
        |ends: &[Located<'_>], family| ends.iter().position(|located| Family::of(located.end.address) == family);
    let families = Family::BOTH.into_iter().filter(|family| query.family.is_none_or(|asked| asked == *family));
    let mut pairs =
        families.filter_map(|family| Some((&from[of_family(&from, family)?], &to[of_family(&to, family)?])));
    let (from, to) = pairs.next().context("the two ends have no address family in common")?;
    let traffic = query.port.on(to.endpoint)?;
    let mut explanation = AskedConnection { world, from, to, traffic }.explain();
    if pairs.any(|(from, to)| AskedConnection { world, from, to, traffic }.explain().allowed != explanation.allowed) {
        explanation.notes.push(Diagnostic::FamiliesDiffer);
    }
    Ok(explanation)
}

struct AskedConnection<'a> {
    world: &'a World,
    from: &'a Located<'a>,
    to: &'a Located<'a>,
    traffic: Traffic,
}

impl AskedConnection<'_> {
    fn explain(&self) -> Explanation {
        let (from, to) = (Place::of(self.from), Place::of(self.to));
        let mut notes = Vec::new();
        for (sample, pod) in [self.from, self.to]
            .into_iter()
            .filter(|end| end.is_sample)
            .filter_map(|end| Some((end.endpoint?, end.endpoint?.pod.as_ref()?)))
        {
            let mut pods = self.world.cluster().pods_in(&sample.id.namespace);
            if pods.any(|(_, other)| other.workload == pod.workload && other.labels != pod.labels) {
                notes.push(Diagnostic::ReplicasDiffer(sample.id.name.clone()));
            }
        }
        let to_itself = from.pod.is_some() && from.pod == to.pod && !self.from.is_sample && !self.to.is_sample;
        if to_itself {
            notes.push(Diagnostic::ToItself);
        } else if [&from, &to].iter().any(|it| it.pod.is_some() && it.address.is_none())
            && self.world.blocks().next().is_some()
        {
            notes.push(Diagnostic::AssumedPodAddress);
        }
        if to.name.is_some() && to.address.is_none() {
            notes.push(Diagnostic::AssumedNameAddress);
        }
        let pods = [self.from, self.to].into_iter().flat_map(|end| end.endpoint).filter(|it| it.pod.is_some());
        notes.extend(pods.flat_map(|pod| self.lost_addresses(pod)));
        let unassigned =
            [self.from, self.to].into_iter().filter(|it| it.endpoint.is_none() && it.end.is_in_pod_subnets);
        notes.extend(unassigned.map(|located| Diagnostic::VacantAddress(located.end.address)));
        notes.extend(self.shortfalls());
        let endpoints = [self.from.endpoint, self.to.endpoint];
        notes.extend(caveats(self.world, |name| endpoints.iter().flatten().any(|end| end.id.namespace == *name)));
        let separated = self
            .from
            .address_space()
            .zip(self.to.address_space())
            .filter(|_| !self.from.end.is_connected_to(&self.to.end));
        let apart = if self.world.has_vpcs() { Diagnostic::UnconnectedVpcs } else { Diagnostic::SeparateNetworks };
        notes.extend(separated.map(|(from, to)| apart(from.clone(), to.clone())));
        if self.from.endpoint.is_some_and(|from| from.id.kind == EndpointKind::Node) {
            notes.extend(
                self.world.index.settings().cni.profile().has_management_port.then_some(Diagnostic::ManagementPort),
            );
        }
        let [ingress, egress] = Direction::BOTH.map(|direction| {
            if to_itself || separated.is_some() {
                DirectionVerdict { allowed: to_itself, ..DirectionVerdict::default() }
            } else {
                self.outcome(direction)
            }
        });
        let (port, protocol) = self.traffic.port_and_protocol();
        let allowed = egress.allowed && ingress.allowed;
        Explanation { allowed, from, to, port, protocol, egress, ingress, notes, ..Explanation::default() }
    }

    fn lost_addresses(&self, pod: &Endpoint) -> Vec<Diagnostic> {
        let path = |pod: &Endpoint| pod.id.pod_id().path();
        let note = |address: &IpAddr| {
            let is_rival = |owner: &&Endpoint| {
                owner.pod.is_some() && owner.id.network.address_space() == pod.id.network.address_space()
            };
            let owner = self.world.index.endpoints().holders(Member::Address(*address)).find(is_rival);
            Diagnostic::LostAddress { pod: path(pod), address: *address, owner: owner.map(path) }
        };
        // A pod that has lost all its addresses has been given a placeholder in their stead.
        let record =
            pod.pod.as_ref().filter(|_| pod.id.network == Network::DEFAULT && pod.addresses().any(is_placeholder));
        record.map_or(&pod.lost[..], |record| &record.addresses).iter().map(note).collect()
    }

    /// What applies to either end and is not enforced as written.
    fn shortfalls(&self) -> Vec<Diagnostic> {
        let index = &self.world.index;
        let bears_on_it = |id: &Id| match index.cluster().policy(id) {
            Some(policy) => Direction::BOTH.into_iter().any(|direction| self.governs(policy, direction)),
            None => self.to.endpoint.is_some_and(|pod| pod.id.pod_id() == *id),
        };
        Diagnostic::of_problems(index.shortfalls().filter(|(id, _)| bears_on_it(id)))
    }

    fn governs(&self, policy: &Policy, direction: Direction) -> bool {
        let subject = if direction == Direction::Ingress { self.to } else { self.from };
        policy.governs(direction)
            && subject.endpoint.is_some_and(|pod| self.world.index.policy_for(policy, pod).is_some())
    }

    fn outcome(&self, direction: Direction) -> DirectionVerdict {
        let (subject, peer) = if direction == Direction::Ingress { (self.to, self.from) } else { (self.from, self.to) };
        let (world, flow) = (self.world, Flow::between(&self.from.end, &self.to.end));
        let trace = flow.trace(&world.acls(&subject.end, direction), self.traffic);
        let steps: Vec<_> = trace.into_iter().map(|(tier, hit)| self.step(tier, hit)).collect();
        let denied_in = steps.last().filter(|step| step.action == Some(Action::Deny)).map(|step| step.tier);
        let own = subject.end.pod.into_iter().flat_map(|pod| world.cluster().policies_in(&pod.endpoint.id.namespace));
        let isolating: Vec<_> =
            own.filter(|(_, policy)| policy.is_allow_list() && self.governs(policy, direction)).collect();
        let rules = isolating
            .iter()
            .filter(|(id, _)| denied_in == Some(Tier::Namespace) && !world.index.over_budget().contains_key(id))
            .flat_map(|(id, policy)| {
                policy.rules(direction).iter().enumerate().map(move |(index, rule)| {
                    let misses = peer_misses(rule, peer).into_iter().chain(port_miss(rule, self.to, self.traffic));
                    NearRule { policy: (*id).clone(), rule: index, misses: misses.collect() }
                })
            });
        let mut nearest: Vec<_> = rules.collect();
        nearest.sort_by_key(|rule| rule.misses.len());
        nearest.truncate(NEAREST);
        DirectionVerdict {
            allowed: denied_in.is_none(),
            steps,
            isolated_by: isolating.into_iter().map(|(id, _)| id.clone()).collect(),
            nearest,
        }
    }

    fn step(&self, tier: Tier, hit: Option<GoverningAcl>) -> TierStep {
        let rule = hit.and_then(GoverningAcl::rule);
        TierStep {
            tier,
            action: hit.map(|hit| hit.acl.action),
            policy: rule.map(|rule| rule.policy.id()),
            rule: rule.map(|rule| rule.index),
            reason: hit.map_or_else(|| "no rule matches".to_owned(), |hit| self.reason(hit)),
            acl: hit.map(|hit| (hit.group.id.clone(), self.world.index.row(hit.group, hit.acl))),
        }
    }

    fn reason(&self, hit: GoverningAcl) -> String {
        let AclSpec { purpose, direction, domain, .. } = hit.acl;
        let Some(RuleRef { policy, index }) = hit.rule() else {
            return String::from(match purpose {
                Purpose::DefaultDeny => "the pod is isolated and no rule matches",
                Purpose::OwnNode => "the source is the pod's own node",
                _ if self.traffic == Traffic::Ping => "a ping like this one passes whatever the policies say",
                _ => "the source is the address of a pod's own call through a Service",
            });
        };
        let id = policy.id();
        if *purpose == Purpose::OverBudget {
            return format!("{id}, {direction}[{index}], on every port, since the pod's named port is past the budget");
        }
        let name = self.world.cluster().policy(&id).and_then(|it| it.rules(*direction).get(*index)?.name.as_ref());
        let name = name.map(|name| format!(" {name:?}")).unwrap_or_default();
        let domain = domain.as_ref().map(|domain| format!(", for {}", domain.name)).unwrap_or_default();
        format!("{id}, {direction}[{index}]{name}{domain}")
    }
}
