//! Divides a shared rule's pods among several port groups, where one switch spans the nodes.
//!
//! When a port joins a group, each node with a port in that group expands its ACLs again. So a rule that many
//! namespaces have gets a group for each of several buckets of nodes. A node's bucket follows from its name alone,
//! and the number of buckets from the policies alone, so a node that comes or goes moves no other.

use std::fmt;

use model::objects::Name;

use crate::compile::key::RowKey;

/// Each group is an ACL more for northd, and for every node to parse.
const MAX_BUCKETS: usize = 64;

/// How many buckets a shared rule divides the nodes into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Buckets(u8);

impl Buckets {
    pub const ONE: Self = Self(1);

    /// At most one for every two namespaces, since northd starts over whenever a group runs empty.
    /// It is a power of two, and so it seldom changes.
    pub fn for_namespaces(count: usize) -> Self {
        Self(1 << (count / 2).clamp(1, MAX_BUCKETS).ilog2())
    }

    pub fn of(self, node: &str) -> Nodes {
        if self == Self::ONE {
            return Nodes::All;
        }
        Nodes::Bucket { index: RowKey::new("bucket").text(node).first_byte() % self.0, of: self }
    }
}

/// The nodes whose pods one group of a shared rule holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Nodes {
    All,
    One(Name),
    Bucket { index: u8, of: Buckets },
}

/// As in the name of the group.
impl fmt::Display for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => Ok(()),
            Self::One(name) => f.write_str(name),
            Self::Bucket { index, of } => write!(f, "{} of {}", index + 1, of.0),
        }
    }
}
