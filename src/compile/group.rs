//! What the compiler puts out.

use super::acl::AclSpec;
use super::expr::{Expr, SetRef, Side};
use crate::northbound::rows::{Pairs, RowId};
use crate::objects::{Direction, Id, Name, PolicyRef, PortRef, Selection};

/// What is compiled as one, into at most one port group. Compiling one can make later ones stale.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupKey {
    Policy(PolicyRef),
    /// A namespace's default deny.
    Isolation(Name, Direction),
    Admission,
    Node(Name),
}

/// A selection, and what becomes of each endpoint in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Feed {
    pub selection: Selection,
    pub sink: Sink,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Sink {
    /// Its ports join this group.
    Group(RowId),
    /// Its ports join this default-deny group and, for ingress, its node's group.
    Isolate(RowId, Direction),
    /// Its addresses join one set for each family and, if a port is named, for
    /// each number that the name has.
    Addresses(Option<PortRef>),
    /// Its addresses join one set for each family, if the budget has taken numbers of this name from it.
    OverBudget(PortRef),
}

impl Sink {
    pub fn fills_address_sets(&self) -> bool {
        matches!(self, Self::Addresses(_) | Self::OverBudget(_))
    }

    pub fn named_port(&self) -> Option<&PortRef> {
        match self {
            Self::Addresses(port) => port.as_ref(),
            Self::OverBudget(port) => Some(port),
            Self::Group(_) | Self::Isolate(..) => None,
        }
    }
}

/// A port group whose ACLs name addresses by `S`.
pub struct Group<S> {
    pub id: RowId,
    /// The policy, namespace or node that the group is for.
    pub owner: Option<Id>,
    pub external_ids: Pairs,
    /// What fills the group, unless it is filled by other groups' feeds.
    pub members: Vec<Selection>,
    pub acls: Vec<AclSpec<S>>,
}

impl Group<Feed> {
    /// Replaces each feed by what `resolve` makes of it, and drops the ACLs that can then match nothing.
    /// `None` if no ACL is left but those that serve a drop.
    pub fn link(self, mut resolve: impl FnMut(Side, Feed) -> Expr<SetRef>) -> Option<Group<SetRef>> {
        let Self { id, owner, external_ids, members, acls } = self;
        let (serving, deciding): (Vec<_>, Vec<_>) = acls.into_iter().partition(|acl| acl.purpose.serves_a_drop());
        let mut link =
            |acl: AclSpec<Feed>| Some(acl.map(|when| when.link(&mut resolve))).filter(|acl| acl.when != Expr::FALSE);
        let mut acls: Vec<_> = deciding.into_iter().filter_map(&mut link).collect();
        if acls.is_empty() {
            return None;
        }
        acls.extend(serving.into_iter().filter_map(link));
        Some(Group { id, owner, external_ids, members, acls })
    }
}
