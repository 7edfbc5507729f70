//! The verdict on one connection, and the reasons for it.

use std::net::IpAddr;

use anyhow::Context;
use engine::compile::Purpose;
use engine::index::Endpoint;
use engine::northbound::rows::Member;
use model::objects::{Action, Direction, EndpointKind, Family, Id, Network, Policy, PortSet, Tier};

use super::caveats::{assumed_address, caveats, unfollowed_routes};
use super::evaluate::{Flow, Judge};
use super::explanation::{DirectionVerdict, Explanation, NearRule, Place, StepTier, TierStep};
use super::foreign::doubts;
use super::governing::{GoverningAcl, OurAcl};
use super::locate::{Located, locate};
use super::near_miss::{peer_misses, port_miss};
use super::placeholders::is_placeholder;
use super::query::{Query, Traffic};
use super::reasons::reason;
use super::world::World;
use crate::{Diagnostic, Gap};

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
        let is_one_pod = |end: &Located| !end.is_sample && end.endpoint.is_some_and(|it| it.pod.is_some());
        let to_itself = from.pod == to.pod && is_one_pod(self.from) && is_one_pod(self.to);
        if to_itself {
            notes.push(Diagnostic::ToItself);
        } else if [&from, &to].iter().any(|it| it.pod.is_some() && it.address.is_none())
            && self.world.blocks().next().is_some()
        {
            notes.push(assumed_address(self.world));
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
            .filter(|_| !self.from.end.is_connected_to(&self.to.end, self.world.index.routing()));
        let apart = if self.world.has_vpcs() { Diagnostic::UnconnectedVpcs } else { Diagnostic::SeparateNetworks };
        notes.extend(separated.map(|(from, to)| apart(from.clone(), to.clone())));
        if self.from.endpoint.is_some_and(|from| from.id.kind == EndpointKind::Node) {
            notes.extend(
                self.world.index.settings().cni.profile().has_management_port.then_some(Diagnostic::ManagementPort),
            );
        }
        let pods = [self.from, self.to].map(|it| it.end.pod.map(|pod| pod.endpoint));
        let is_own = |vpc: &Network| pods.iter().flatten().any(|pod| pod.id.network.address_space() == vpc);
        let mut gaps = unfollowed_routes(self.world.cluster(), is_own);
        let [ingress, egress] = Direction::BOTH.map(|direction| {
            if to_itself || separated.is_some() {
                DirectionVerdict { allowed: to_itself, ..DirectionVerdict::default() }
            } else {
                self.outcome(direction, &mut gaps)
            }
        });
        let (port, protocol) = self.traffic.port_and_protocol();
        let allowed = egress.allowed && ingress.allowed;
        Explanation { allowed, from, to, port, protocol, egress, ingress, notes, gaps, ..Explanation::default() }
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

    fn outcome(&self, direction: Direction, gaps: &mut Vec<Gap>) -> DirectionVerdict {
        let (subject, peer) = if direction == Direction::Ingress { (self.to, self.from) } else { (self.from, self.to) };
        let (world, acls) = (self.world, self.world.acls(&subject.end, direction));
        gaps.extend(doubts(acls.iter().filter_map(|acl| acl.foreign())));
        let steps = self.steps(&acls, gaps);
        let denied_in = steps.last().filter(|step| step.action == Some(Action::Deny)).map(|step| step.tier);
        let own = subject.end.pod.into_iter().flat_map(|pod| world.cluster().policies_in(&pod.endpoint.id.namespace));
        let isolating: Vec<_> =
            own.filter(|(_, policy)| policy.is_allow_list() && self.governs(policy, direction)).collect();
        let rules = isolating
            .iter()
            .filter(|(id, _)| {
                denied_in == Some(StepTier::Policies(Tier::Namespace)) && !world.index.over_budget().contains_key(id)
            })
            .flat_map(|(id, policy)| {
                policy.rules(direction).iter().enumerate().map(move |(index, rule)| {
                    let misses =
                        peer_misses(rule, peer, self.traffic).into_iter().chain(port_miss(rule, self.to, self.traffic));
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

    /// The ACLs that take the traffic, and the tiers of policies that it goes through with no match.
    fn steps(&self, acls: &[GoverningAcl], gaps: &mut Vec<Gap>) -> Vec<TierStep> {
        let (flow, traffic) = (Flow::between(&self.from.end, &self.to.end), self.traffic.as_set());
        let takes_it = |ports: &PortSet| self.traffic.is_in(ports);
        let hits: Vec<_> =
            flow.trace(acls).into_iter().filter(|(_, ports)| takes_it(ports)).map(|(hit, _)| hit).collect();
        let (mut steps, mut decided_at) = (Vec::new(), None);
        let reason = |hit| reason(self.world, hit, flow, &traffic);
        for tier in acls.chunk_by(|a, b| (a.checkpoint(), a.tier()) == (b.checkpoint(), b.tier())) {
            let checkpoint = tier[0].checkpoint();
            let Some(hit) =
                hits.iter().copied().find(|hit| (hit.checkpoint(), hit.tier()) == (checkpoint, tier[0].tier()))
            else {
                let is_of_a_policy = |it: &OurAcl| !matches!(it.acl.purpose, Purpose::Probes | Purpose::AllowPassed);
                let ours = tier.iter().filter_map(|acl| acl.ours()).find(is_of_a_policy);
                steps.extend(
                    ours.filter(|_| decided_at != Some(checkpoint)).map(|ours| TierStep::without_match(ours.acl.tier)),
                );
                continue;
            };
            let is_rival = |acl: &&GoverningAcl| acl.rank() == hit.rank() && acl.action() != hit.action();
            let rival = tier.iter().filter(is_rival).find(|acl| takes_it(&flow.matching(**acl)));
            gaps.extend(rival.map(|rival| Gap::Tie { causes: [hit, *rival].map(reason) }));
            let (ours, rule) = (hit.ours(), hit.ours().and_then(OurAcl::rule));
            steps.push(TierStep {
                tier: ours.map_or(StepTier::Cni, |ours| StepTier::Policies(ours.acl.tier)),
                action: Some(hit.action()),
                policy: rule.map(|rule| rule.policy.id()),
                rule: rule.map(|rule| rule.index),
                reason: reason(hit),
                row: hit.foreign().and_then(|acl| acl.row),
                acl: ours.map(|ours| (ours.group.id.clone(), self.world.index.row(ours.group, ours.acl))),
            });
            match hit.action() {
                Action::Allow => decided_at = Some(checkpoint),
                Action::Deny => break,
                Action::Pass => {}
            }
        }
        steps
    }
}
