//! One connection that breaks an assertion, and why it gets its verdict.

use engine::compile::Purpose;
use model::objects::{Action, Direction, Family, L4Port, PortSet, Protocol, Side};

use super::invocation::explain_arguments;
use super::pairs::ClassPairs;
use crate::connections::connection::Connection;
use crate::connections::end::End;
use crate::connections::evaluate::Flow;
use crate::connections::query::Traffic;
use crate::connections::reasons::Cause;
use crate::connections::world::World;

/// The port that stands for many.
const USUAL_PORT: L4Port = L4Port { protocol: Protocol::Tcp, port: 80 };

pub struct Counterexample {
    pub from: String,
    pub to: String,
    /// All that breaks the assertion between these two, in words.
    pub ports: String,
    pub is_allowed: bool,
    /// For one of those ports. They are the rules that allow it, or what denies it.
    pub causes: Vec<Cause>,
    /// The arguments with which `explain` shows it. It takes no node, and no protocol without ports but ICMP.
    pub explain: Option<Vec<String>>,
}

impl Counterexample {
    /// For a connection between classes, in one family.
    pub(super) fn of(pairs: &ClassPairs, connection: &Connection, is_allowed: bool) -> Self {
        let (ClassPairs { world, parties, .. }, family) = (pairs, connection.family.unwrap_or(Family::V4));
        let [source, destination] = [connection.from, connection.to].map(|class| &parties.classes[class]);
        let from = &parties.list[source.parties[0]];
        let other = destination.parties.iter().find(|party| **party != source.parties[0]);
        let to = &parties.list[*other.unwrap_or(&destination.parties[0])];
        let ends = source.end(world, family).zip(destination.end(world, family)).map(<[End; 2]>::from);
        let traffic = ends.as_ref().and_then(|[_, to]| sample(&connection.ports, to));
        let sampled = traffic.map_or(connection.ports.clone(), Traffic::as_set);
        let label = Connection { family: connection.family.filter(|it| *it == Family::V6), ..connection.clone() };
        let explain = |(ends, traffic)| explain_arguments(pairs, [from, to], ends, traffic, is_allowed);
        Self {
            from: from.name.clone(),
            to: to.name.clone(),
            ports: label.label(parties.port_names(to.kind)),
            is_allowed,
            causes: ends.iter().flat_map(|ends| causes(world, ends, &sampled, is_allowed)).collect(),
            explain: ends.as_ref().zip(traffic).and_then(explain),
        }
    }
}

/// One of the ports. A port that the destination has comes first.
fn sample(ports: &PortSet, destination: &End) -> Option<Traffic> {
    let own = destination.pod.iter().flat_map(|pod| pod.endpoint.named_ports()).map(|port| port.l4_port);
    let firsts = Protocol::ALL.into_iter().flat_map(|protocol| {
        ports.ranges(protocol).map(move |range| L4Port { protocol, port: *range.start().max(&1) })
    });
    let port = own.chain([USUAL_PORT]).chain(firsts).find(|port| ports.contains(*port));
    port.map(Traffic::Port).or(ports.has_ping().then_some(Traffic::Ping))
}

fn causes(world: &World, ends: &[End; 2], traffic: &PortSet, is_allowed: bool) -> Vec<Cause> {
    let (flow, mut causes) = (Flow::between(&ends[0], &ends[1]), Vec::new());
    let remark = |direction, reason: &str| Cause { direction, policy: None, rule: None, reason: reason.to_owned() };
    if !ends[0].is_connected_to(&ends[1], world.index.routing()) {
        return vec![remark(Direction::Egress, "the pods are on networks that are not connected")];
    }
    for direction in [Direction::Egress, Direction::Ingress] {
        let subject = &ends[Side::of_subject(direction) as usize];
        let Some(pod) = subject.pod else { continue };
        let mut acls = world.acls(subject, direction);
        acls.retain(|acl| !acl.is_exemption());
        let action = if is_allowed { Action::Allow } else { Action::Deny };
        let mut hits = flow.trace(&acls).into_iter();
        match hits.find(|(hit, ports)| hit.action() == action && !ports.intersection(traffic).is_empty()) {
            Some((hit, _)) if hit.ours().is_some_and(|it| it.acl.purpose == Purpose::DefaultDeny) => {
                let own = world.cluster().policies_in(&pod.endpoint.id.namespace);
                let isolating = own.filter(|(_, policy)| {
                    policy.governs(direction) && world.index.policy_for(policy, pod.endpoint).is_some()
                });
                causes.extend(isolating.map(|(id, _)| Cause {
                    policy: Some(id.clone()),
                    ..remark(direction, &format!("{id} isolates the pod, and has no rule for this"))
                }));
            }
            Some((hit, _)) => causes.push(Cause::of(world, hit, direction, flow, traffic)),
            None if is_allowed => causes.push(remark(direction, "no policy decides, so it is allowed")),
            None => {}
        }
    }
    causes
}
