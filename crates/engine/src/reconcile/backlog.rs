//! The lock keys whose rows in the database are not what the cluster asks, beyond a change that is on its way.

use std::collections::{BTreeMap, BTreeSet};

use super::locks::LockKey;

/// A key that is not in here is up to date. A commit takes its keys out.
pub struct Backlog(BTreeMap<LockKey, KeyState>);

enum KeyState {
    /// The resync has found its rows wrong, and it has yet to commit.
    Unsynced,
    /// The same, and the database keeps refusing those rows.
    UnsyncedAndRefused(Refusal),
    /// It was up to date once, but the database keeps refusing its later changes.
    Refused(Refusal),
}

#[derive(Default)]
struct Refusal {
    /// What to tell the key's owner.
    message: String,
    /// The keys of the rows at which its transactions have failed.
    failed_at: BTreeSet<LockKey>,
}

/// What an attempt must allow for when it would change the rows of a key that is behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lag {
    /// The database keeps refusing its changes. The index holds the version that is in force.
    RefusedChanges,
    /// The database lacks or refuses the rows that the index holds for it.
    UnwrittenRows,
}

impl KeyState {
    fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Unsynced => None,
            Self::UnsyncedAndRefused(refusal) | Self::Refused(refusal) => Some(refusal),
        }
    }
}

impl Backlog {
    pub fn of_resync(keys: impl Iterator<Item = LockKey>) -> Self {
        Self(keys.map(|key| (key, KeyState::Unsynced)).collect())
    }

    pub fn note_commit(&mut self, key: &LockKey) {
        self.0.remove(key);
    }

    /// Notes a refusal that has lasted. Returns whether it is the first since the key last committed.
    pub fn note_refusal(&mut self, key: LockKey, message: String, failed_at: Option<LockKey>) -> bool {
        let (state, known): (fn(_) -> _, _) = match self.0.remove(&key) {
            None => (KeyState::Refused, None),
            Some(KeyState::Unsynced) => (KeyState::UnsyncedAndRefused, None),
            Some(KeyState::UnsyncedAndRefused(known)) => (KeyState::UnsyncedAndRefused, Some(known)),
            Some(KeyState::Refused(known)) => (KeyState::Refused, Some(known)),
        };
        let is_first = known.is_none();
        let mut refusal = Refusal { message, ..known.unwrap_or_default() };
        refusal.failed_at.extend(failed_at);
        self.0.insert(key, state(refusal));
        is_first
    }

    pub fn lag(&self, key: &LockKey) -> Option<Lag> {
        self.0.get(key).map(|state| match state {
            KeyState::Unsynced | KeyState::UnsyncedAndRefused(_) => Lag::UnwrittenRows,
            KeyState::Refused(_) => Lag::RefusedChanges,
        })
    }

    /// How another key looks to an attempt for this one, which may have been refused for that key's rows.
    pub fn lag_seen_by(&self, key: &LockKey, other: &LockKey) -> Option<Lag> {
        match self.0.get(key).and_then(KeyState::refusal) {
            _ if key == other => None,
            Some(refusal) if refusal.failed_at.contains(other) => Some(Lag::UnwrittenRows),
            _ => self.lag(other),
        }
    }

    /// Why the database keeps refusing a key.
    pub fn refusal_of(&self, key: &LockKey) -> Option<&str> {
        Some(&self.0.get(key)?.refusal()?.message)
    }

    pub fn refused_keys(&self) -> impl Iterator<Item = &LockKey> {
        self.0.iter().filter(|(_, state)| state.refusal().is_some()).map(|(key, _)| key)
    }

    /// Whether the resync still has keys that can be expected to commit.
    pub fn is_resyncing(&self) -> bool {
        self.0.values().any(|state| matches!(state, KeyState::Unsynced))
    }

    pub fn is_synced(&self) -> bool {
        self.0.values().all(|state| matches!(state, KeyState::Refused(_)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.0.len()
    }
}
