//! Tells whether a watch has caught up with a list that someone else has made.
//!
//! The kinds are watched separately, so an event of one kind says nothing of another. And a watch may never reach
//! the version of a list, which also counts the writes to other kinds.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use model::kinds::Descriptor;
use model::objects::{Cluster, Kind, Name};
use serde::{Deserialize, Serialize};

use super::Source;

/// What identifies the state that one list showed.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListMark {
    pub plural: Name,
    /// Empty for every namespace.
    pub namespace: Name,
    version: u64,
    /// The highest version among its items.
    newest: u64,
    records: usize,
}

impl ListMark {
    /// `None` if the kind's CRD is not installed.
    pub async fn take(source: &Source) -> anyhow::Result<Option<Self>> {
        let list = source.list().await?;
        let Some(version) = list.version else { return Ok(None) };
        let (plural, namespace) = (source.plural().into(), source.namespace.clone());
        Ok(Some(Self {
            plural,
            namespace,
            version: version.parse()?,
            newest: list.newest,
            records: list.objects.len(),
        }))
    }

    /// `cluster` has every event up to the version `seen`.
    ///
    /// Once the newest item has been seen, all that can be missing are deletions, and those leave too many records.
    pub fn is_reached(&self, kind: Kind, seen: Option<u64>, cluster: &Cluster) -> bool {
        let records = || match &*self.namespace {
            "" => cluster.of_kind(kind).count(),
            _ => cluster.within(kind, &self.namespace).count(),
        };
        seen.is_some_and(|seen| seen >= self.version || (seen >= self.newest && records() == self.records))
    }
}

/// For each watched kind, the version up to which its events have been handed on.
#[derive(Clone, Default)]
pub struct Versions(Arc<Mutex<BTreeMap<&'static str, Delivered>>>);

/// The version is `None` until the kind has been listed.
type Delivered = (Kind, Option<u64>);

impl Versions {
    pub fn of(&self, plural: &str) -> Option<Delivered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(plural).copied()
    }

    pub(super) fn set(&self, descriptor: &Descriptor, version: Option<&str>) {
        let entry = (descriptor.kind, version.and_then(|version| version.parse().ok()));
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(descriptor.plural, entry);
    }
}
