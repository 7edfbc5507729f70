//! What is wrong with a policy or one of its rules, whatever the other policies say.

use engine::index::Endpoint;
use ipnet::IpNet;
use model::objects::{
    Action, Block, Direction, Id, L4Port, Peer, Pod, Policy, PortSet, Protocol, Rule, Service, ServiceTarget, first_few,
};

use super::finding::Subject;
use super::{LintCheck, Linter};
use crate::Mistake;
use crate::connections::mistakes::anywhere;

impl Linter<'_> {
    pub(super) fn check_rules(&mut self) {
        for (id, policy) in self.policies() {
            self.check_policy_types(id, policy);
            for mistake in self.inventory.mistakes(policy) {
                let check = match mistake {
                    Mistake::UndefinedPort(..) => LintCheck::UnknownPort,
                    _ => LintCheck::EmptySelector,
                };
                self.report(check, Subject::Policy(id, mistake.rule()), mistake.to_string());
            }
            // What its rules would let in does not matter, and that has been said.
            if self.inventory.governs_nothing(policy) && self.inventory.knows_namespaces_of(&policy.subject) {
                continue;
            }
            for direction in Direction::BOTH {
                for (index, rule) in policy.rules(direction).iter().enumerate() {
                    let too_open = too_open(policy, direction, rule).filter(|_| !self.is_for_webhooks(policy, rule));
                    let findings = [too_open, self.unknown_ports(policy, direction, rule)];
                    for (check, message) in findings.into_iter().flatten() {
                        self.report(check, Subject::Policy(id, Some((direction, index))), message);
                    }
                }
            }
        }
    }

    fn check_policy_types(&mut self, id: &Id, policy: &Policy) {
        let written = self.details.of(id).into_iter().flat_map(|details| &details.written_directions);
        for direction in written.filter(|direction| policy.is_allow_list() && !policy.governs(**direction)) {
            let listed = if *direction == Direction::Ingress { "Ingress" } else { "Egress" };
            let message = format!("its {direction} rules have no effect, since policyTypes lacks {listed}");
            self.report(LintCheck::IgnoredRule, Subject::Policy(id, Some((*direction, 0))), message);
        }
    }

    /// Whether an ingress rule has only ports that the API server calls. No peer can name that server.
    fn is_for_webhooks(&self, policy: &Policy, rule: &Rule) -> bool {
        let endpoints = self.inventory.world.index.endpoints();
        let is_called_on_all = |endpoint: &Endpoint| {
            let Some(pod) = &endpoint.pod else { return true };
            let own = self.details.webhooks().filter(|(namespace, _)| *namespace == endpoint.id.namespace);
            let services = own.filter_map(|(namespace, name)| self.inventory.services.get(namespace, name));
            let called: PortSet = targets(services, pod).map(PortSet::from).collect();
            let mut named = rule.named_ports.iter().flat_map(|name| name.resolve(&pod.ports));
            !called.is_empty() && rule.ports.difference(&called).is_empty() && named.all(|port| called.contains(port))
        };
        self.inventory.has_pod_of(&policy.subject) && endpoints.select(&anywhere(&policy.subject)).all(is_called_on_all)
    }

    /// A container need not list its ports, so this judges only the pods that list some.
    fn unknown_ports(&self, policy: &Policy, direction: Direction, rule: &Rule) -> Option<(LintCheck, String)> {
        let misses = |it: &ServiceTarget| it.named_ports.is_empty() && it.ports.intersection(&rule.ports).is_empty();
        if rule.targets().next().is_some() && rule.targets().all(misses) {
            let message = "its ports narrow the target ports of its Services, and leave none; remove them";
            return Some((LintCheck::UnknownPort, message.to_owned()));
        }
        let is_to_pods = direction == Direction::Ingress || rule.peers.iter().all(|peer| peer.selection().is_some());
        if rule.action != Action::Allow || rule.ports.is_all() || !is_to_pods {
            return None;
        }
        let singles = Protocol::ALL.into_iter().flat_map(|protocol| {
            let ranges = rule.ports.ranges(protocol).filter(|range| range.start() == range.end());
            ranges.map(move |range| L4Port { protocol, port: *range.start() })
        });
        let (mut unknown, mut has_pod): (Vec<_>, _) = (singles.collect(), false);
        let destinations = self.inventory.known_destinations(policy, direction, rule)?;
        for pod in destinations.iter().flat_map(|it| self.inventory.world.index.endpoints().select(it)) {
            let ports = self.ports_of(pod).filter(|_| !unknown.is_empty())?;
            unknown.retain(|port| !ports.contains(port));
            has_pod = true;
        }
        let message = format!("no container or Service of the destination has the port {}", first_few(&unknown));
        (has_pod && !unknown.is_empty()).then_some((LintCheck::UnknownPort, message))
    }

    /// Those of its containers and those that its Services lead to. `None` if its containers list none.
    fn ports_of(&self, endpoint: &Endpoint) -> Option<Vec<L4Port>> {
        let (pod, namespace) = (endpoint.pod.as_ref()?, &endpoint.id.namespace);
        let of_workload = || self.details.of_workload(namespace, pod.workload.as_ref()?);
        let listed = &self.details.of(&endpoint.id.pod_id()).or_else(of_workload)?.container_ports;
        let of_services = targets(self.inventory.services.within(namespace), pod);
        (!listed.is_empty()).then(|| listed.iter().copied().chain(of_services).collect())
    }
}

/// The ports of a pod that these Services of its namespace lead to.
fn targets<'a>(services: impl Iterator<Item = &'a Service>, pod: &Pod) -> impl Iterator<Item = L4Port> {
    let services = services.filter(|it| it.selector.as_ref().is_some_and(|it| it.matches(&pod.labels)));
    services.flat_map(|it| &it.ports).filter_map(|port| port.target_on(pod))
}

fn too_open(policy: &Policy, direction: Direction, rule: &Rule) -> Option<(LintCheck, String)> {
    if direction == Direction::Egress || rule.action != Action::Allow || rule.peers.is_empty() {
        return None;
    }
    let nets = IpNet::aggregate(&rule.blocks().flat_map(Block::nets).collect());
    let has_every_source = rule.peers.contains(&Peer::Any) || nets.iter().any(|net| net.prefix_len() == 0);
    let has_every_port = PortSet::range(Protocol::Tcp, 1..=u16::MAX).difference(&rule.ports).is_empty();
    // A namespace whose pods all trust each other is the usual first step, and no oversight.
    let is_among_themselves = |peer: &Peer| {
        peer.selection()
            .is_some_and(|it| it.namespaces == policy.subject.namespaces && it.labels == policy.subject.labels)
    };
    match (has_every_source, has_every_port) {
        (true, true) => Some((LintCheck::AnySource, "it allows every source on every port".to_owned())),
        (true, false) => Some((LintCheck::AnySource, "it allows every source, outside the cluster too".to_owned())),
        (false, true) if !policy.is_allow_list() || !rule.peers.iter().all(is_among_themselves) => {
            Some((LintCheck::AnyPort, "it allows every port".to_owned()))
        }
        _ => None,
    }
}
