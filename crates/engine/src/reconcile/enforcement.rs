//! Whether each policy is enforced, and if not, why.

use std::collections::BTreeSet;

use model::objects::{Enforcement, Id, Mode, Policy, Resolution};

use super::locks::LockKey;
use super::writer::Writer;
use crate::index::Index;

/// How many problems a condition's message spells out.
const SHOWN: usize = 5;

/// The verdict on each policy that has a status, and that is not on its way to the database.
pub fn all(index: &Index, writer: &Writer) -> Vec<Enforcement> {
    let committed = index.cluster().policies_with_status();
    // A policy that has never committed is only in the queue.
    let failing = writer.backlog().refused_keys().filter_map(|key| writer.queue().get(key));
    let ids: BTreeSet<_> = committed.chain(failing.flat_map(|work| work.changes.keys())).collect();
    ids.iter().filter_map(|id| enforcement(id, writer.latest(id, index)?.as_policy()?, index, writer)).collect()
}

pub fn count_unenforced(index: &Index, writer: Option<&Writer>) -> usize {
    let is_failing = |id: &Id| {
        !id.kind.is_namespaced()
            && writer.is_some_and(|writer| writer.backlog().refusal_of(&LockKey::of_object(id)).is_some())
    };
    index
        .cluster()
        .policies()
        .filter(|(id, policy)| is_failing(id) || index.shortfalls_of(policy).next().is_some())
        .count()
}

fn enforcement(id: &Id, policy: &Policy, index: &Index, writer: &Writer) -> Option<Enforcement> {
    let key = LockKey::of_object(id);
    let enforcement = |enforced, reason: &str, message: &str| {
        let (reason, message, status) = (reason.to_owned(), message.to_owned(), policy.status.as_deref()?.clone());
        Some(Enforcement {
            policy: policy.source.clone(),
            mode: policy.mode,
            generation: policy.generation,
            status,
            enforced,
            reason,
            message,
        })
    };
    if let Some(message) = writer.backlog().refusal_of(&key) {
        return enforcement(false, "TransactionFailed", message);
    }
    // The names of a policy that is past the budget are never looked up.
    let names = policy.domain_names().filter(|_| !index.over_budget().contains_key(id));
    let resolutions: Vec<_> = names.map(|name| Some(&index.cluster().dns_answer(&name.id())?.resolution)).collect();
    if writer.is_pending(&key) || resolutions.iter().any(|it| it.is_none_or(|it| *it == Resolution::Pending)) {
        return None;
    }
    let problems: Vec<_> = index.shortfalls_of(policy).take(SHOWN).collect();
    let Some(first) = problems.first() else {
        let message = match policy.mode {
            Mode::Enforced if policy.domain_names().any(|name| name.is_wildcard()) => {
                "Every rule is committed to the northbound database. With a DNSNameResolver, * stands for only one label."
            }
            Mode::Enforced => "Every rule is committed to the northbound database.",
            Mode::Staged => "The new connections that it would deny are logged.",
        };
        return enforcement(true, policy.mode.condition_type(), message);
    };
    enforcement(
        false,
        &format!("{:?}", first.kind),
        &problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
    )
}
