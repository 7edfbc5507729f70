//! The per-namespace locks, and the exclusive lock.
//!
//! An attempt holds its key's lock until its transaction is answered. One that
//! writes more than its namespace's own rows and its pods' memberships needs the
//! exclusive lock as well. So does one that moves an address between pods, or that
//! touches a member or an address that a transaction in flight touches. It gets that
//! lock only while nothing is in flight. An attempt that cannot have a lock gives
//! up what it holds, so none can deadlock.
//!
//! One task owns the engine, so a lock is an entry in a set and nothing blocks on it.

use derive_more::Display;

use model::objects::{Id, Kind, Name};
use rustc_hash::FxHashSet;

use crate::northbound::Owner;
use crate::northbound::rows::{Pairs, RowId};

/// What is locked, commits and fails as one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum LockKey {
    /// A cluster-wide row, which belongs to no namespace or policy.
    Row(RowId),
    /// Nodes, routers and switches.
    #[display("nodes and switches")]
    Topology,
    #[display("DNS answers")]
    DnsAnswers,
    ClusterPolicy(Id),
    /// Those of one Service.
    Backends(Id),
    /// A namespace with its pods, their ports and its policies.
    #[display("Namespace {_0}")]
    Namespace(Name),
}

impl LockKey {
    pub fn of_object(id: &Id) -> Self {
        match id.kind {
            Kind::Namespace => Self::Namespace(id.name.clone()),
            kind if kind.is_namespaced() => Self::Namespace(id.namespace.clone()),
            Kind::Policy(_) => Self::ClusterPolicy(id.clone()),
            Kind::Backends => Self::Backends(id.clone()),
            Kind::DnsAnswer => Self::DnsAnswers,
            _ => Self::Topology,
        }
    }

    pub fn of_row(id: &RowId, external_ids: &Pairs, kinds: &[Kind]) -> Self {
        match Owner::of(external_ids).and_then(|owner| owner.id(kinds)) {
            Some(owner) if owner.kind != Kind::Node => Self::of_object(&owner),
            _ => Self::Row(id.clone()),
        }
    }

    /// The object to tell when this key's rows are refused.
    pub fn object(&self) -> Option<Id> {
        match self {
            Self::Namespace(name) => Some(Id::global(Kind::Namespace, name.clone())),
            Self::ClusterPolicy(id) => Some(id.clone()),
            Self::Row(_) | Self::Topology | Self::DnsAnswers | Self::Backends(_) => None,
        }
    }
}

#[derive(Default)]
pub struct Locks {
    held: FxHashSet<LockKey>,
    exclusive: bool,
}

impl Locks {
    pub fn is_held(&self, key: &LockKey) -> bool {
        self.held.contains(key)
    }

    pub fn held(&self) -> impl Iterator<Item = &LockKey> {
        self.held.iter()
    }

    /// The retry queue offers only keys that are not locked.
    pub fn lock(&mut self, key: LockKey) {
        let is_new = self.held.insert(key);
        assert!(is_new, "a lock was taken twice");
    }

    pub fn unlock(&mut self, key: &LockKey) {
        self.held.remove(key);
        // The exclusive lock belongs to the only transaction in flight, and ends with the last of its keys.
        if self.held.is_empty() {
            self.exclusive = false;
        }
    }

    pub fn lock_exclusively(&mut self) {
        self.exclusive = true;
    }

    pub fn is_locked_exclusively(&self) -> bool {
        self.exclusive
    }
}
