//! The pure compiler: records in, port groups and their ACLs out.
//!
//! Its output names pods by [`Feed`], never one by one, so it depends on no
//! pod. The model fills each feed and links the ACLs to the resulting sets.

mod acl;
mod budget;
mod expr;
mod groups;
mod names;
mod priorities;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cni::Cni;
use crate::northbound::rows::{Pairs, RowId};
use crate::objects::{Direction, Id, Kind, PortRef, Selection};

pub use acl::{AclSpec, Purpose};
pub use budget::Budget;
pub use expr::{Expr, SetRef, Side};
pub use groups::names_ports_by_peer;
pub use names::SetVariant;
pub use priorities::allocate;

/// Everything besides the cluster that decides which rows there are.
#[derive(Clone, Debug)]
pub struct Settings {
    pub cni: Arc<dyn Cni>,
    /// The kinds to watch: those that policies select from, and the policies to enforce.
    pub kinds: Vec<Kind>,
    /// Whether the database has ACL tiers.
    pub tiers: bool,
    pub strict_admission: bool,
    pub budget: Budget,
    /// Logged packets a second, for each ACL.
    pub log_rate: u32,
    /// Rows of other owners whose names look like ours.
    pub taken: BTreeSet<RowId>,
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

#[cfg(test)]
impl Settings {
    pub fn for_tests() -> Self {
        Self {
            cni: crate::cni::CniName::OvnKubernetes.bare(),
            kinds: crate::kubernetes::kinds::all().map(|descriptor| descriptor.kind).collect(),
            tiers: true,
            strict_admission: false,
            budget: Budget::default(),
            log_rate: 20,
            taken: BTreeSet::new(),
        }
    }
}
