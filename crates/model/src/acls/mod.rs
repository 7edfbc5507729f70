//! The ACLs that we do not write: those that a CNI makes of its own objects, and those that anyone has put into the database.

mod fields;
mod match_expr;
mod parser;
mod routes;
#[cfg(test)]
mod tests;
mod tokens;

pub use fields::{from_ports, net as parse_net};
use ipnet::IpNet;
pub use match_expr::{Ends, MatchExpr, RowName};
pub use parser::parse_match;
pub use routes::missing_routes;
use uuid::Uuid;

use crate::objects::{Action, Cluster, Direction, Family, Network, Selection, Side};

/// The OVN tier in which both CNIs write all but their cluster policies.
pub const USUAL_TIER: u8 = 2;

/// The points at which a packet can be dropped. It must get past each, and each has its own tiers and priorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// The router of the pod's VPC, which has no ACLs but may lack a route.
    Routing,
    /// The ACLs with the direction `from-lport`.
    FromPort,
    /// Those of them with the option `apply-after-lb`.
    AfterLoadBalancer,
    /// The ACLs with the direction `to-lport`.
    ToPort,
}

impl Phase {
    /// The direction in which this phase governs the switch's own pods.
    pub fn own_direction(self) -> Direction {
        if self == Self::ToPort { Direction::Ingress } else { Direction::Egress }
    }
}

/// An ACL, as it acts on the connections of a pod in one direction.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignAcl {
    pub direction: Direction,
    /// Whether it is on the switch that joins the nodes, and not on the pod's own.
    pub is_on_join_switch: bool,
    pub phase: Phase,
    pub tier: u8,
    pub priority: u16,
    pub action: Action,
    pub when: MatchExpr<Ends>,
    pub origin: Origin,
    /// Why `when` may not be all that it matches.
    pub doubt: Option<String>,
    /// `None` if it was worked out from an object.
    pub row: Option<Uuid>,
}

/// What an ACL is there for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// In the user's terms, such as "Subnet vault is private".
    pub cause: String,
    /// Whether the CNI has chosen its match. What that says of source ports or rare protocols is then only about
    /// DHCP and the like.
    pub is_built_in: bool,
    /// Whether it lets through what every pod needs, which the lists of connections leave out.
    pub is_exemption: bool,
    /// The kind of policy whose support the CNI must be told to turn off for the ACL to go.
    pub policy_kind: Option<&'static str>,
}

impl Origin {
    pub fn new(cause: String) -> Self {
        Self { cause, ..Self::default() }
    }
}

impl ForeignAcl {
    /// In the usual tier, and for the direction that goes with its phase.
    pub fn new(phase: Phase, priority: u16, action: Action, when: MatchExpr<Ends>, origin: Origin) -> Self {
        let (direction, doubt) = (phase.own_direction(), when.doubt(origin.is_built_in));
        Self {
            direction,
            is_on_join_switch: false,
            phase,
            tier: USUAL_TIER,
            priority,
            action,
            when,
            origin,
            doubt,
            row: None,
        }
    }

    /// The same in one direction, and only for the peers that `is_meant` gives for their side.
    pub fn narrowed(&self, direction: Direction, is_meant: impl Fn(Side) -> MatchExpr<Ends>) -> Self {
        let when = MatchExpr::all([is_meant(Side::of_peer(direction)), self.when.clone()]);
        Self { direction, when, ..self.clone() }
    }

    /// What an ACL of a switch does to a pod's connections in the other direction. It sees those too, at the router's
    /// port or a host's. Where the peer is a pod of the same switch, the ACL counts at that end.
    pub fn in_other_direction(&self, is_pod_of_switch: impl Fn(Side) -> MatchExpr<Ends>) -> Self {
        self.narrowed(self.direction.opposite(), |side| is_pod_of_switch(side).negated())
    }

    /// What an ACL of the switch that joins the nodes does. It sees all between a pod and what is no pod, unless the
    /// pod is on a physical network.
    pub fn on_join_switch(&self, cluster: &Cluster) -> [Self; 2] {
        let physical =
            || cluster.subnets().filter(|(_, it)| it.is_underlay).flat_map(|(_, it)| it.nets.iter().copied());
        Direction::BOTH.map(|direction| {
            let is_on_the_wire = MatchExpr::nets(Side::of_subject(direction), physical());
            let narrowed = self.narrowed(direction, |side| {
                MatchExpr::any([MatchExpr::any_pod(side), is_on_the_wire.clone()]).negated()
            });
            Self { is_on_join_switch: true, ..narrowed }
        })
    }

    /// Whether both can match one packet and then disagree, as far as their top levels tell.
    pub fn may_tie_with(&self, other: &Self) -> bool {
        let rank = |acl: &Self| (acl.direction, acl.is_on_join_switch, acl.phase, acl.tier, acl.priority);
        let families = |nets: &[IpNet]| nets.iter().map(|net| Family::of(net.addr())).collect::<Vec<_>>();
        let excludes = |a: &MatchExpr<Ends>, b: &MatchExpr<Ends>| match (a, b) {
            (MatchExpr::Family(a), MatchExpr::Family(b)) => a != b,
            (MatchExpr::Family(a), MatchExpr::Nets(_, b)) => !families(b).contains(a),
            (MatchExpr::Traffic(a), MatchExpr::Traffic(b)) => a.intersection(b).is_empty(),
            (MatchExpr::Nets(ours, a), MatchExpr::Nets(theirs, b)) => {
                ours == theirs && !a.iter().any(|a| b.iter().any(|b| a.contains(b) || b.contains(a)))
            }
            (a, _) => a.is_false(),
        };
        rank(self) == rank(other)
            && self.action != other.action
            && !self.when.terms().iter().any(|a| other.when.terms().iter().any(|b| excludes(a, b) || excludes(b, a)))
    }
}

/// The action of an ACL's row. `None` for a word that OVN does not have.
pub fn action_of(word: &str) -> Option<Action> {
    match word {
        "allow" | "allow-related" | "allow-stateless" => Some(Action::Allow),
        "drop" | "reject" => Some(Action::Deny),
        "pass" => Some(Action::Pass),
        _ => None,
    }
}

/// The ACLs that one object puts some pods under.
pub struct AclList {
    pub subjects: Subjects,
    pub acls: Vec<ForeignAcl>,
}

pub enum Subjects {
    /// In any address space.
    Selected(Selection),
    /// The pods of one address space that have an address in these ranges.
    Within(Network, Vec<IpNet>),
}

impl AclList {
    /// Narrows each match to the subjects, as far as a match can tell them.
    pub fn new(subjects: Subjects, acls: impl IntoIterator<Item = ForeignAcl>) -> Self {
        let narrow = |acl: ForeignAcl| {
            let side = Side::of_subject(acl.direction);
            let is_subject = match &subjects {
                Subjects::Selected(selection) => MatchExpr::selected(side, selection.clone()),
                Subjects::Within(_, nets) => MatchExpr::nets(side, nets.iter().copied()),
            };
            ForeignAcl { when: MatchExpr::all([is_subject, acl.when]), ..acl }
        };
        Self { acls: acls.into_iter().map(narrow).collect(), subjects }
    }
}
