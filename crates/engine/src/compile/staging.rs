//! The port groups that log what staged policies would deny.
//!
//! Their ACLs only pass, at the bottom of tier 0. Nothing follows them there, so they hide no
//! other ACL. And they see a connection before any ACL can allow it, as the enforced version of
//! a staged policy or the CNI's own rules might. The price is that they must repeat the match of
//! each rule that would spare a connection. From the highest priority to the lowest:
//!
//! ```text
//! silent   the namespace's rules as they would be, and essential traffic
//! silent   Accept and Deny rules of the Admin tier    \  in their order, so these
//! logged   Pass rules of the Admin tier               /  two can alternate
//! logged   every other new connection
//! ```

use model::objects::{
    Action, Direction, Id, IndexedRule, Kind, LogLevels, Name, Network, Networks, Policy, Rule, Selection, Selector,
    Severity, Tier,
};

use super::compiler::{Match, among, by_number, hosts, in_group, isolated_traffic, network_pair, unlogged};
use super::pieces::with_names_merged;
use super::{AclSpec, Compiler, Expr, Feed, Group, Isolation, Purpose, RuleRef, Side, Sink, SpecialTraffic};
use crate::northbound::rows::{NODE, Pairs, key};

/// How often the Admin tier's rules may alternate between passing and deciding. Later ones are not
/// repeated, and so what they decide is logged. This keeps us far below the CNI's ACLs in tier 0.
const MAX_ALTERNATIONS: usize = 100;

/// The policies that would decide a namespace's connections if its staged ones were enforced.
pub struct Staging<'a> {
    pub namespace: &'a Name,
    pub isolation: Isolation,
    pub space: &'a Network,
    pub severity: Severity,
    /// Those of the Admin tier that can select the namespace's pods, in their order.
    pub admin: Vec<&'a Policy>,
    pub own: Vec<&'a Policy>,
}

impl Staging<'_> {
    fn rules_of<'a>(&self, policies: &[&'a Policy]) -> Vec<IndexedRule<'a>> {
        policies.iter().flat_map(|policy| policy.indexed_rules(self.isolation.direction)).collect()
    }

    fn acl(&self, purpose: Purpose, priority: u16, traffic: Match) -> AclSpec<Feed> {
        let acl = pass(purpose, self.isolation.direction, priority, traffic);
        match purpose {
            Purpose::StagedDeny => AclSpec { log: LogLevels::default().with(Action::Pass, self.severity), ..acl },
            _ => acl,
        }
    }
}

fn pass(purpose: Purpose, direction: Direction, priority: u16, traffic: Match) -> AclSpec<Feed> {
    let when = in_group(direction, Expr::all([Expr::Special(SpecialTraffic::NewConnection), traffic]));
    unlogged(purpose, direction, (Tier::Namespace, priority), Action::Pass, when)
}

impl Compiler {
    /// The group of a namespace's pods that staged policies would put under one isolation.
    pub fn compile_staging(&self, staging: &Staging) -> Group<Feed> {
        let Staging { namespace, isolation, space, .. } = *staging;
        let isolated = isolated_traffic(isolation);
        let mut acls = vec![staging.acl(Purpose::StagedDeny, 0, isolated.clone()), tracking()];
        let mut add_copy = |purpose, priority, (policy, index, rule): IndexedRule| {
            let only_isolated =
                if isolation.is_lax && purpose == Purpose::StagedDeny { isolated.clone() } else { Expr::TRUE };
            let traffic = Expr::all([only_isolated, self.copy_rule(staging, policy, &with_names_merged(rule))]);
            let rule = Some(RuleRef { policy: policy.source.clone(), index });
            acls.push(AclSpec { rule, ..staging.acl(purpose, priority, traffic) });
        };

        let admin_rules = staging.rules_of(&staging.admin);
        let passes = |(.., rule): &IndexedRule| rule.action == Action::Pass;
        let runs: Vec<_> = admin_rules.chunk_by(|a, b| passes(a) == passes(b)).take(MAX_ALTERNATIONS).collect();
        // A Pass that no other rule follows leads to the log in any case.
        let mut top = 0;
        for run in runs.into_iter().rev().skip_while(|run| passes(&run[0])) {
            top += 1;
            let purpose = if passes(&run[0]) { Purpose::StagedDeny } else { Purpose::StagedAllow };
            run.iter().for_each(|rule| add_copy(purpose, top, *rule));
        }
        // The silent ACLs have the odd priorities.
        let top = top | 1;
        staging.rules_of(&staging.own).into_iter().for_each(|rule| add_copy(Purpose::StagedAllow, top, rule));
        acls.push(staging.acl(Purpose::StagedAllow, top, self.exempt_from(isolation, space)));

        let pairs = [(key::NAMESPACE, namespace.as_str()), (key::DIRECTION, isolation.direction.as_str())];
        let (id, owner) =
            (self.names.staging_group(namespace, isolation, space), Id::global(Kind::Namespace, namespace.clone()));
        Group::new(id, Some(owner), Pairs::marked("staging", pairs.into_iter().chain(network_pair(space))), acls)
    }

    /// Keeps what a node sends to its own pods out of the log. No Admin rule can name a node as a source.
    pub fn compile_staging_node(&self, node: &str, space: &Network, addresses: &[std::net::IpAddr]) -> Group<Feed> {
        let acl = pass(Purpose::StagedAllow, Direction::Ingress, 1, hosts(Side::Source, addresses));
        let external_ids = Pairs::marked(NODE, [(key::NODE, node)].into_iter().chain(network_pair(space)));
        Group::new(
            self.names.staging_node_group(node, space),
            Some(Id::global(Kind::Node, node)),
            external_ids,
            vec![acl],
        )
    }

    /// The rule's match. It hangs on another group than its policy's, so it names the policy's pods by their addresses.
    fn copy_rule(&self, staging: &Staging, policy: &Policy, rule: &Rule) -> Match {
        let direction = staging.isolation.direction;
        let subject = Selection { namespaces: Selector::namespace(staging.namespace), ..policy.subject.clone() };
        let is_whole_namespace =
            subject.labels.requirements().is_empty() && matches!(subject.networks, Networks::Within(_));
        let in_subject = if is_whole_namespace {
            Expr::TRUE
        } else {
            among(Side::of_subject(direction), &subject, Sink::Addresses(None))
        };
        let ports = Expr::ports(&rule.ports);
        match direction {
            // The sets of a named port hold only the subject's pods. OVN would multiply them by another set of destinations.
            Direction::Ingress => self.rule(&subject, direction, rule, Expr::all([in_subject, ports]), by_number),
            Direction::Egress => Expr::all([in_subject, self.rule(&subject, direction, rule, ports, by_number)]),
        }
    }
}

/// OVN knows which connections are new only on a switch that has a stateful ACL or a load balancer.
/// This ACL is in a later tier for a second reason: OVN remembers a connection in a tier where no ACL matches.
fn tracking() -> AclSpec<Feed> {
    let when = in_group(Direction::Ingress, Expr::Special(SpecialTraffic::NeighbourDiscovery));
    unlogged(Purpose::Tracking, Direction::Ingress, (Tier::Namespace, 0), Action::Allow, when)
}
