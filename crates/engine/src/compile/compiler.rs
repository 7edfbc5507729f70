//! The port groups that decide: a policy's, a namespace's default deny, a
//! shared rule's, a node's, and the admission gate.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use model::cni::{Cni, Exemptions, Hairpin, Priorities, StartUp, TOP_OF_TIER};
use model::objects::{
    Action, Block, Direction, EndpointKind, Family, Id, Kind, LogLevels, Network, Networks, Peer, Policy, PortRef,
    PortSet, Protocol, Rule, Selection, ServiceTarget, Tier,
};

use super::columns::{ovn_tier, shared_pairs};
use super::expr::SpecialTraffic;
use super::optimise::{Placement, SharedEffect, count_parts, guard_fields, own_priority};
use super::pieces::{Cut, Piece, RuleDomain, pieces};
use super::priorities::{GATE_DROP, GATE_PASS, RECHECK};
use super::{
    AclSpec, Expr, Feed, Form, Group, Isolation, Names, Nodes, Passing, Purpose, RuleRef, SetEdits, SetRef, SharedRule,
    Side, Sink,
};
use crate::northbound::rows::{Acl, NODE, Pairs, RowId, SHARED, key};
use crate::northbound::{DatabaseFacts, owner_pairs};

pub(super) type Match = Expr<Feed>;

/// The most address sets that one egress rule's peers and named ports may multiply to.
const MAX_PAIRS: usize = 64;

/// Whether an egress rule's named ports get address sets for each of its peers, and not one set for all pods.
pub fn names_ports_by_peer(rule: &Rule) -> bool {
    !rule.peers.contains(&Peer::Any) && rule.selections().count() * rule.named_ports.len() <= MAX_PAIRS
}

/// A group's ACLs apply to whole switches, so each must be narrowed to the group.
pub(super) fn in_group(direction: Direction, traffic: Match) -> Match {
    let traffic = if traffic == Expr::TRUE { Expr::Ip } else { traffic };
    Expr::all([Expr::InGroup(Side::of_subject(direction)), traffic])
}

pub(super) fn among(side: Side, selection: &Selection, sink: Sink) -> Match {
    if selection.is_impossible() {
        return Expr::FALSE;
    }
    Expr::Among(side, Feed { selection: selection.clone(), sink })
}

fn all_pods_on(networks: &Networks) -> Selection {
    Selection::all(EndpointKind::Pod).on(networks)
}

/// The `external_ids` pair that names a separate network.
pub(super) fn network_pair(space: &Network) -> Option<(&'static str, &str)> {
    Some((key::NETWORK, space.name()?))
}

pub(super) fn by_number(port: PortRef) -> Sink {
    Sink::Addresses(Some(port))
}

pub(super) fn hosts(side: Side, addresses: &[IpAddr]) -> Match {
    Expr::nets(side, addresses.iter().copied().map(IpNet::from))
}

pub(super) fn unlogged(
    purpose: Purpose,
    direction: Direction,
    (tier, priority): (Tier, u16),
    action: Action,
    when: Match,
) -> AclSpec<Feed> {
    AclSpec {
        purpose,
        direction,
        tier,
        priority,
        action,
        passes: false,
        log: LogLevels::default(),
        when,
        rule: None,
        domain: None,
        piece: 0,
    }
}

/// The traffic that an isolation drops unless something allows it.
pub(super) fn isolated_traffic(isolation: Isolation) -> Match {
    let with_ports = Protocol::ALL.into_iter().map(|protocol| PortSet::range(protocol, PortSet::EVERY_PORT));
    if isolation.is_lax { Expr::ports(&with_ports.collect()) } else { Expr::Ip }
}

fn drop_for(isolation: Isolation, priority: u16, log: LogLevels) -> AclSpec<Feed> {
    let (direction, traffic) = (isolation.direction, isolated_traffic(isolation));
    let when = in_group(direction, traffic);
    AclSpec { log, ..unlogged(Purpose::DefaultDeny, direction, (Tier::Namespace, priority), Action::Deny, when) }
}

/// The addresses that a name has now, and the connections that were opened to those that it had.
fn to_domain(domain: &RuleDomain, ports: &PortSet, space: &Network) -> Match {
    let addresses = among(Side::Destination, &domain.name.selection().in_space(space), Sink::Addresses(None));
    Expr::all([Expr::any([addresses, Expr::Special(SpecialTraffic::Labelled(domain.label()))]), Expr::ports(ports)])
}

/// What a DHCP client receives or sends.
fn dhcp(direction: Direction) -> Match {
    Expr::Special(if direction == Direction::Ingress { SpecialTraffic::DhcpReply } else { SpecialTraffic::DhcpRequest })
}

pub struct Compiler {
    pub names: Names,
    priorities: &'static Priorities,
    exemptions: Exemptions,
    /// Whether the database has ACL tiers.
    tiers: bool,
    form: Form,
    /// Whether the rules of NetworkPolicies may be written as `pass`.
    passes: bool,
    /// Those of the default network, which nearly every policy needs.
    default_denies: BTreeMap<Isolation, SharedRule>,
}

impl Compiler {
    pub fn new(cni: &dyn Cni, form: Form, database: &DatabaseFacts) -> Self {
        // If northd put all tiers into one, the allow for what is passed would outrank the default deny.
        let passes = form.is_optimised() && database.tiers && database.keeps_tiers_apart;
        Self {
            names: Names::new(database),
            exemptions: cni.exemptions(&database.cni_settings),
            priorities: &cni.profile().priorities,
            tiers: database.tiers,
            form,
            passes,
            default_denies: Isolation::all()
                .map(|isolation| (isolation, SharedRule::default_deny(isolation, &Network::DEFAULT, passes)))
                .collect(),
        }
    }

    /// The row for one of a group's ACLs.
    pub fn row<S>(&self, group: &Group<S>, acl: &AclSpec<SetRef>) -> Acl {
        let edits = SetEdits::for_match(&acl.when, group.spans_switches);
        let when = match self.form {
            Form::Plain => acl.when.text(&group.id.name, edits),
            Form::Optimised | Form::Preview => guard_fields(&acl.when).text(&group.id.name, edits),
        };
        acl.columns(group, when, &self.names, self.tiers)
    }

    pub fn passes(&self) -> bool {
        self.passes
    }

    /// The highest OVN priority that we use for the ordered policies of a tier.
    pub fn top_of(&self, tier: Tier) -> u16 {
        // The priority above is for the logs of the rules that pass.
        if tier == Tier::Baseline { self.priorities.top_of_baseline - 1 } else { TOP_OF_TIER }
    }

    /// Logs and allows what the shared parts of a policy's rule have passed.
    pub fn rule_log(&self, policy: &Policy, direction: Direction, index: usize, log: LogLevels) -> AclSpec<Feed> {
        let when = in_group(direction, Expr::ports(&policy.rules(direction)[index].ports));
        let place = (Tier::Baseline, self.priorities.top_of_baseline);
        let rule = Some(RuleRef { policy: policy.source.clone(), index });
        AclSpec { log, rule, ..unlogged(Purpose::RuleLog, direction, place, Action::Allow, when) }
    }

    /// A policy's rules. `first_priority` is the OVN priority of a cluster policy's first rule.
    /// `may_share` tells that its namespace's budget has room for an ACL for each part that could be shared.
    pub fn compile_policy(
        &self,
        id: &RowId,
        policy: &Policy,
        log: LogLevels,
        first_priority: Option<u16>,
        may_share: bool,
        passing: &Passing,
    ) -> Group<Feed> {
        let (space, mut acls) = (policy.subject.networks.address_space(), Vec::new());
        for direction in Direction::BOTH {
            let mut may_drop = false;
            for (index, rule) in policy.rules(direction).iter().enumerate() {
                let priority = first_priority.map_or(self.priorities.allow, |first| first - index as u16);
                let mut add = |purpose, action, traffic, domain, piece| {
                    let when = in_group(direction, traffic);
                    acls.push(AclSpec {
                        purpose,
                        direction,
                        tier: policy.tier,
                        priority,
                        action,
                        passes: passing.includes_own(policy, rule),
                        log,
                        when,
                        rule: Some(RuleRef { policy: policy.source.clone(), index }),
                        domain,
                        piece,
                    });
                    may_drop |= action == Action::Deny;
                };
                let has_parts = may_share && count_parts(policy, direction, rule) > 0;
                let stands_alone = |peer: &Selection| {
                    !policy.is_allow_list() || has_parts && peer.looks_outside(&policy.source.namespace)
                };
                let cut = if self.form.is_optimised() { Cut::ByPortAndPeer(&stands_alone) } else { Cut::NoFurther };
                for Piece { rule, domain, number } in pieces(rule, cut) {
                    let traffic = match &domain {
                        Some(domain) => to_domain(domain, &rule.ports, space),
                        None => self.rule(&policy.subject, direction, &rule, Expr::ports(&rule.ports), by_number),
                    };
                    add(Purpose::Rule, rule.action, traffic, domain, number);
                }
                // To miss a port that the budget has taken would fail open, so drop on all of that pod's ports.
                if rule.action != Action::Allow && !rule.named_ports.is_empty() {
                    let traffic = self.rule(&policy.subject, direction, rule, Expr::FALSE, Sink::OverBudget);
                    add(Purpose::OverBudget, Action::Deny, traffic, None, 0);
                }
            }
            if may_drop {
                let when = in_group(direction, self.essential(direction, Networks::Within(space.clone())));
                acls.push(unlogged(
                    Purpose::Essential,
                    direction,
                    (policy.tier, self.top_of(policy.tier)),
                    Action::Allow,
                    when,
                ));
                acls.extend(self.rechecks(direction, policy.tier));
            }
        }
        if policy.logs_its_deny() {
            acls.extend(Isolation::by(policy).map(|isolation| drop_for(isolation, self.priorities.deny, policy.log)));
        }
        let owner = policy.source.id();
        let external_ids = Pairs::marked("policy", owner_pairs(&owner).into_iter().chain(network_pair(space)));
        Group::new(id.clone(), Some(owner), external_ids, acls)
    }

    /// The default deny for a namespace's isolated pods. One that `yields` ranks just below those of single policies.
    pub fn compile_isolation(
        &self,
        namespace: &str,
        isolation: Isolation,
        space: &Network,
        log: LogLevels,
        yields: bool,
    ) -> Group<Feed> {
        let pairs = [(key::NAMESPACE, namespace), (key::DIRECTION, isolation.direction.as_str())];
        let external_ids = Pairs::marked("isolation", pairs.into_iter().chain(network_pair(space)));
        let (id, owner) =
            (self.names.isolation_group(namespace, isolation, space), Id::global(Kind::Namespace, namespace));
        let drop = drop_for(isolation, self.priorities.deny - u16::from(yields), log);
        Group::new(id, Some(owner), external_ids, [vec![drop], self.beside_drop(isolation, space)].concat())
    }

    /// The shared rule that can stand for a namespace's default deny and for its pods' place in `compile_node`.
    /// A namespace that `logs` keeps its drop, since a log line names it. And its exemptions must not pass, or they
    /// would be logged as a rule.
    pub fn shared_default_deny(&self, isolation: Isolation, space: &Network, logs: bool) -> SharedRule {
        if logs {
            SharedRule::exemptions(isolation, space, self.passes)
        } else if space.is_separate() {
            SharedRule::default_deny(isolation, space, self.passes)
        } else {
            self.default_denies[&isolation].clone()
        }
    }

    /// One of a shared rule's groups. `node_addresses` are those of its node, if it is for one.
    pub fn compile_shared(&self, shared: &SharedRule, nodes: &Nodes, node_addresses: &[IpAddr]) -> Group<Feed> {
        let (direction, space) = (shared.direction(), shared.networks().address_space());
        let exemptions = |isolation| {
            let own_node = (direction == Direction::Ingress).then(|| self.own_node(node_addresses));
            self.beside_drop(isolation, space).into_iter().chain(own_node)
        };
        let acls = match shared.effect() {
            SharedEffect::DefaultDeny(isolation) => {
                let drop = drop_for(*isolation, self.priorities.deny, LogLevels::default());
                let passes = |acl: &AclSpec<Feed>| {
                    self.passes && !isolation.is_lax && matches!(acl.purpose, Purpose::Essential | Purpose::OwnNode)
                };
                let exemptions = exemptions(*isolation).map(|acl| AclSpec { passes: passes(&acl), ..acl });
                [drop].into_iter().chain(exemptions).collect()
            }
            SharedEffect::Exemptions(isolation) => exemptions(*isolation).collect(),
            SharedEffect::Part(rule, placement) => {
                // Only a named port of an ingress rule looks at the subject's labels, and such a rule is never shared.
                let subject = all_pods_on(shared.networks());
                let place = match *placement {
                    Placement::Allow | Placement::Pass => {
                        let own = own_priority(shared.name(), direction, rule, &self.priorities.spare);
                        (Tier::Namespace, own.unwrap_or(self.priorities.allow))
                    }
                    Placement::Ordered { tier, priority, .. } => (tier, priority),
                };
                let acl_of = |Piece { rule, number, .. }| {
                    let traffic = self.rule(&subject, direction, &rule, Expr::ports(&rule.ports), by_number);
                    AclSpec {
                        piece: number,
                        passes: *placement == Placement::Pass,
                        ..unlogged(Purpose::SharedRule, direction, place, rule.action, in_group(direction, traffic))
                    }
                };
                pieces(rule, Cut::ByPortAndPeer(&|_| false)).into_iter().map(acl_of).collect()
            }
        };
        let words = nodes.to_string();
        let nodes_pair = match nodes {
            Nodes::All => None,
            Nodes::One(_) => Some((key::NODE, words.as_str())),
            Nodes::Bucket { .. } => Some((key::BUCKET, words.as_str())),
        };
        let kind_pair = shared.cluster_kind().map(|kind| (key::KIND, kind.name));
        let pairs = shared_pairs(shared).into_iter().chain(nodes_pair).chain(kind_pair).chain(network_pair(space));
        let group = Group::new(self.names.shared_group(shared, nodes), None, Pairs::marked(SHARED, pairs), acls);
        Group { shared: Some(shared.clone()), ..group }
    }

    /// Lets a node reach the pods on it that their namespace's own group isolates for ingress.
    pub fn compile_node(&self, node: &str, space: &Network, addresses: &[IpAddr]) -> Group<Feed> {
        let id = self.names.node_group(node, space);
        let external_ids = Pairs::marked(NODE, [(key::NODE, node)].into_iter().chain(network_pair(space)));
        Group::new(id, Some(Id::global(Kind::Node, node)), external_ids, vec![self.own_node(addresses)])
    }

    /// Lets a node reach every pod on it, past the CNI's own ACLs. `None` under a CNI that has no need of that.
    pub fn compile_probes(&self, node: &str, addresses: &[IpAddr]) -> Option<Group<Feed>> {
        let acl = AclSpec { purpose: Purpose::Probes, priority: self.priorities.probes?, ..self.own_node(addresses) };
        let (owner, external_ids) = (Id::global(Kind::Node, node), Pairs::marked(NODE, [(key::NODE, node)]));
        Some(Group::new(self.names.probes_group(node), Some(owner), external_ids, vec![acl]))
    }

    /// Drops IP traffic of every port on a pod switch that is not yet in the group.
    pub fn compile_admission(&self) -> Group<Feed> {
        let id = self.names.admission_group();
        let acls = Direction::BOTH.into_iter().flat_map(|direction| {
            let admitted =
                Expr::any([Expr::InGroup(Side::of_subject(direction)), self.essential(direction, Networks::All)]);
            [
                unlogged(Purpose::Admitted, direction, (Tier::Admin, GATE_PASS), Action::Pass, admitted),
                unlogged(Purpose::NotAdmitted, direction, (Tier::Admin, GATE_DROP), Action::Deny, Expr::Ip),
            ]
        });
        // The gate's drop is for the ports outside the group, so its recheck is for every port.
        let rechecks = self.rechecks(Direction::Ingress, Tier::Admin).into_iter();
        let acls = acls.chain(rechecks.map(|acl| acl.map(|_| Expr::Special(SpecialTraffic::Blocked)))).collect();
        Group::new(id, None, Pairs::marked("admission", []), acls)
    }

    /// What an isolated pod needs beside its drop. The allows also make
    /// its switch track connections, without which replies would be dropped.
    fn beside_drop(&self, isolation: Isolation, space: &Network) -> Vec<AclSpec<Feed>> {
        let direction = isolation.direction;
        let when = in_group(direction, self.exempt_from(isolation, space));
        let mut acls = vec![self.allow(Purpose::Essential, direction, when)];
        acls.extend(self.rechecks(direction, Tier::Namespace));
        if self.passes {
            // To say `ip` would double its flows, and what is not IP is allowed anyway.
            let traffic = if isolation.is_lax { isolated_traffic(isolation) } else { Expr::TRUE };
            let when = Expr::all([Expr::InGroup(Side::of_subject(direction)), traffic]);
            let place = (Tier::Baseline, self.top_of(Tier::Baseline));
            acls.push(unlogged(Purpose::AllowPassed, direction, place, Action::Allow, when));
        }
        acls
    }

    /// What an isolation never drops, apart from the traffic of a pod's own node.
    pub(super) fn exempt_from(&self, isolation: Isolation, space: &Network) -> Match {
        let Isolation { direction, is_lax } = isolation;
        let exempt =
            [is_lax.then(|| dhcp(direction)), self.exemptions.icmp.then_some(Expr::Special(SpecialTraffic::Icmp))];
        let hairpin = match (direction, &self.exemptions.hairpin) {
            (Direction::Egress, _) => Expr::FALSE,
            (Direction::Ingress, Hairpin::From(sources)) => hosts(Side::Source, sources),
            (Direction::Ingress, Hairpin::Loopback) => {
                Expr::all([Expr::InGroup(Side::Source), Expr::Special(SpecialTraffic::Loopback)])
            }
        };
        // The releases on which rules pass allow neighbour discovery ahead of every ACL.
        let essential = if self.passes { Self::checks_and_start_up } else { Self::essential };
        let essential = essential(self, direction, Networks::Within(space.clone()));
        Expr::any([essential, hairpin].into_iter().chain(exempt.into_iter().flatten()))
    }

    fn own_node(&self, addresses: &[IpAddr]) -> AclSpec<Feed> {
        self.allow(Purpose::OwnNode, Direction::Ingress, in_group(Direction::Ingress, hosts(Side::Source, addresses)))
    }

    /// An unlogged allow that ranks with NetworkPolicy rules.
    fn allow(&self, purpose: Purpose, direction: Direction, when: Match) -> AclSpec<Feed> {
        unlogged(purpose, direction, (Tier::Namespace, self.priorities.allow), Action::Allow, when)
    }

    /// The rule's peers, on the `numbered` ports and on whatever `sink` makes of its named ports.
    pub(super) fn rule(
        &self,
        subject: &Selection,
        direction: Direction,
        rule: &Rule,
        numbered: Match,
        sink: fn(PortRef) -> Sink,
    ) -> Match {
        let side = Side::of_peer(direction);
        let blocks = Expr::nets(side, rule.blocks().flat_map(Block::nets));
        let to_target = |ServiceTarget { peer, ports, named_ports }: &ServiceTarget| {
            let (peers, ports, named_ports) = ([peer.clone()].into(), ports.clone(), named_ports.clone());
            let rule = Rule { action: rule.action, name: None, peers, ports, named_ports };
            self.rule(subject, direction, &rule, Expr::ports(&rule.ports), sink)
        };
        let open = rule.peers.contains(&Peer::Any);
        let peers = if open {
            Expr::TRUE
        } else {
            Expr::any(
                rule.selections()
                    .map(|selection| among(side, selection, Sink::Addresses(None)))
                    .chain([blocks.clone()])
                    .chain(rule.targets().map(to_target)),
            )
        };
        let named = |pods: &Selection| {
            // Only a pod on the pod network gives a name a number.
            let pods = pods.on(&pods.networks);
            Expr::any(rule.named_ports.iter().map(|port| among(Side::Destination, &pods, sink(port.clone()))))
        };
        if direction == Direction::Ingress {
            return Expr::all([peers, Expr::any([numbered, named(subject)])]);
        }
        // For egress the peers are the pods that give a name its number.
        let every_pod = named(&all_pods_on(&subject.networks));
        let named = if !names_ports_by_peer(rule) {
            Expr::all([peers.clone(), every_pod])
        } else {
            Expr::any(rule.selections().map(named).chain([Expr::all([blocks, every_pod])]))
        };
        Expr::any([Expr::all([peers, numbered]), named])
    }

    /// Keeps an open connection cut once an ingress drop in `tier` has blocked it.
    ///
    /// OVN has a built-in flow that unblocks any connection that no ACL of the
    /// current tier matches. A `pass` in each lower tier gets there first. There
    /// is none in the drop's own tier, so that the connection resumes when the
    /// drop no longer matches.
    fn rechecks(&self, direction: Direction, tier: Tier) -> Vec<AclSpec<Feed>> {
        if direction == Direction::Egress || !self.tiers {
            return Vec::new();
        }
        let when = in_group(direction, Expr::Special(SpecialTraffic::Blocked));
        let pass =
            |lower| unlogged(Purpose::Recheck { tier: lower }, direction, (tier, RECHECK), Action::Pass, when.clone());
        (0..ovn_tier(tier)).map(pass).collect()
    }

    /// What must get past every drop on these networks. ARP is not IP, so no drop of ours sees it.
    fn essential(&self, direction: Direction, networks: Networks) -> Match {
        Expr::any([Expr::Special(SpecialTraffic::NeighbourDiscovery), self.checks_and_start_up(direction, networks)])
    }

    fn checks_and_start_up(&self, direction: Direction, networks: Networks) -> Match {
        // OVN exempts its health checks from every ACL but those after the load balancer.
        let health_checks = (direction == Direction::Egress).then_some(SpecialTraffic::HealthCheckReply);
        let always = Expr::any(health_checks.map(Expr::Special));
        let Some(StartUp { outside_gateways, pings_over_ipv4 }) = &self.exemptions.start_up else { return always };
        let side = Side::of_peer(direction);
        let gateways = Expr::any([
            among(side, &Selection { networks, ..Selection::all(EndpointKind::Gateway) }, Sink::Addresses(None)),
            hosts(side, outside_gateways),
        ]);
        let broadcast = hosts(side, &[[255; 4].into(), [0xff02, 0, 0, 0, 0, 0, 1, 2].into()]);
        let (echo, servers): (fn(_) -> _, _) = match direction {
            Direction::Ingress => (SpecialTraffic::EchoReply, gateways.clone()),
            Direction::Egress => (SpecialTraffic::EchoRequest, Expr::any([gateways.clone(), broadcast])),
        };
        let families = [Family::V6].into_iter().chain(pings_over_ipv4.then_some(Family::V4));
        let pings = families.map(|family| Expr::all([gateways.clone(), Expr::Special(echo(family))]));
        Expr::any([always].into_iter().chain(pings).chain([Expr::all([servers, dhcp(direction)])]))
    }
}
