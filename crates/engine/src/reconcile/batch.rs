//! The attempts that go into one transaction.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Instant;

use model::objects::Change;

use super::locks::LockKey;
use super::retry_queue::RetryHistory;
use crate::northbound::rows::RowId;
use crate::northbound::{DesiredRows, TouchedRows};

/// Generous sizes on the wire, in bytes.
const ROW_SIZE: usize = 400;
const ACL_SIZE: usize = 600;
const MEMBER_SIZE: usize = 48;

/// One key's changes, applied to the index and not yet committed.
pub struct Attempt {
    pub key: LockKey,
    /// The changes that take it back out of the index.
    pub undo: Vec<Change>,
    /// When its oldest change arrived.
    pub since: Option<Instant>,
    pub history: RetryHistory,
}

#[derive(Default)]
pub struct Batch {
    pub attempts: Vec<Attempt>,
    pub touched: TouchedRows,
    /// The addresses whose claims the attempts changed.
    pub addresses: BTreeSet<IpAddr>,
    /// The row that each operation of the transaction is for.
    pub rows: Vec<RowId>,
}

impl Batch {
    /// Whether an attempt touches a member or an address that this batch touches, as when an address
    /// passes between pods of two namespaces. If so, it must wait until this batch is answered.
    pub fn conflicts_with(&self, touched: &TouchedRows, addresses: &BTreeSet<IpAddr>) -> bool {
        self.touched.shares_member(touched) || !self.addresses.is_disjoint(addresses)
    }

    /// Its keys, for a log line.
    pub fn keys(&self) -> String {
        self.attempts.iter().map(|attempt| attempt.key.to_string()).collect::<Vec<_>>().join(", ")
    }
}

/// About how many bytes it takes to write these rows.
pub fn estimate_size(touched: &TouchedRows, desired: &DesiredRows) -> usize {
    let sizes = touched.0.iter().map(|(id, parts)| {
        let acls = desired.shape(id).filter(|_| parts.shape).into_iter().flat_map(|shape| &shape.acls);
        let members = if parts.every_member { desired.size(id) } else { parts.members.len() };
        let masked = desired.shape(id).filter(|_| parts.shape).map_or(0, |shape| shape.masked_addresses().count());
        ROW_SIZE + (members + masked) * MEMBER_SIZE + acls.map(|acl| ACL_SIZE + acl.r#match.len()).sum::<usize>()
    });
    sizes.sum()
}
