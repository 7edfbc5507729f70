//! An ACL that bears on a pod, whoever wrote it, and its place in OVN's order.

use std::cmp::Reverse;

use engine::compile::{AclSpec, Feed, Group, Purpose, RuleRef, ovn_tier};
use engine::index::PortFeed;
use model::acls::{ForeignAcl, Phase};
use model::objects::{Action, Direction, Selection};

#[derive(Clone, Copy)]
pub enum GoverningAcl<'a> {
    Ours(OurAcl<'a>),
    Foreign(&'a ForeignAcl),
}

/// An ACL, and the way in which a policy puts pods under it.
#[derive(Clone, Copy)]
pub struct OurAcl<'a> {
    pub acl: &'a AclSpec<Feed>,
    pub group: &'a Group<Feed>,
    pub feed: &'a PortFeed,
}

impl<'a> OurAcl<'a> {
    pub fn subject(self) -> &'a Selection {
        &self.feed.subject
    }

    pub fn rule(self) -> Option<&'a RuleRef> {
        self.acl.rule.as_ref().or(self.feed.rule.as_ref())
    }
}

/// A phase, with whether it is on the switch that joins the nodes. A connection must get past each.
pub type Checkpoint = (bool, Phase);

/// Where the rules of policies are.
pub fn checkpoint_of_policies(direction: Direction) -> Checkpoint {
    (false, if direction == Direction::Egress { Phase::AfterLoadBalancer } else { Phase::ToPort })
}

impl<'a> GoverningAcl<'a> {
    pub fn ours(self) -> Option<OurAcl<'a>> {
        if let Self::Ours(ours) = self { Some(ours) } else { None }
    }

    pub fn foreign(self) -> Option<&'a ForeignAcl> {
        if let Self::Foreign(acl) = self { Some(acl) } else { None }
    }

    pub fn checkpoint(self) -> Checkpoint {
        match self {
            Self::Ours(ours) => checkpoint_of_policies(ours.acl.direction),
            Self::Foreign(acl) => (acl.is_on_join_switch, acl.phase),
        }
    }

    /// OVN's number for it.
    pub fn tier(self) -> u8 {
        match self {
            Self::Ours(ours) => ovn_tier(ours.acl.tier),
            Self::Foreign(acl) => acl.tier,
        }
    }

    pub fn action(self) -> Action {
        match self {
            Self::Ours(ours) => ours.acl.action,
            Self::Foreign(acl) => acl.action,
        }
    }

    /// OVN tries the lower first. Of two that are equal it may try either.
    pub fn rank(self) -> (Checkpoint, u8, Reverse<u16>) {
        let priority = match self {
            Self::Ours(ours) => ours.acl.priority,
            Self::Foreign(acl) => acl.priority,
        };
        (self.checkpoint(), self.tier(), Reverse(priority))
    }

    /// Whether it is for the traffic that no policy can stop, which the lists of connections leave out.
    pub fn is_exemption(self) -> bool {
        match self {
            Self::Ours(ours) => matches!(ours.acl.purpose, Purpose::Essential | Purpose::OwnNode | Purpose::Probes),
            Self::Foreign(acl) => acl.origin.is_exemption,
        }
    }

    /// Whether both are the same ACL, reached in the same way.
    pub fn is(self, other: GoverningAcl) -> bool {
        match (self, other) {
            (Self::Ours(a), GoverningAcl::Ours(b)) => std::ptr::eq(a.acl, b.acl) && std::ptr::eq(a.feed, b.feed),
            (Self::Foreign(a), GoverningAcl::Foreign(b)) => std::ptr::eq(a, b),
            _ => false,
        }
    }

    /// Whether both, from two worlds, do the same at the same place in their lists.
    pub fn acts_like(self, other: GoverningAcl) -> bool {
        let has_same_match = match (self, other) {
            (Self::Ours(a), GoverningAcl::Ours(b)) => a.acl.when == b.acl.when,
            (Self::Foreign(a), GoverningAcl::Foreign(b)) => a.when == b.when,
            _ => false,
        };
        has_same_match
            && (self.checkpoint(), self.tier(), self.action()) == (other.checkpoint(), other.tier(), other.action())
    }
}

/// Puts ACLs in OVN's order. A tie goes to the one that lets most through, so that no answer hides a connection that may work.
pub fn sort(acls: &mut [GoverningAcl]) {
    acls.sort_by_key(|acl| (acl.rank(), acl.action() != Action::Allow, acl.action() == Action::Deny));
}
