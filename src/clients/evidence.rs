//! Asks the servers for what `check` needs beside the index and the replica.

use analysis::check::Evidence;
use engine::index::Settings;
use kube::Client;
use model::cni::RowQuery;
use model::kinds;
use model::objects::Object;

use crate::clients::kubernetes::Source;
use crate::clients::northbound::Database;

/// The caller fills in the rest, which differs between the command and the controller.
pub async fn gather(
    client: &Client,
    database: &Database,
    settings: &Settings,
    queries: &[RowQuery],
) -> anyhow::Result<Evidence> {
    let policy_kinds = kinds::POLICIES.iter().map(|descriptor| descriptor.kind);
    let kinds: Vec<_> = policy_kinds.filter(|kind| !settings.kinds.contains(kind)).collect();
    let mut left_out = Vec::new();
    for source in Source::each(client, &kinds, &settings.cni) {
        // We need no right to a kind that we do not enforce.
        let policies = source.list().await.into_iter().flat_map(|list| list.objects);
        let is_enforced = |object: &Object| object.as_policy().is_some_and(|policy| !policy.is_staged());
        left_out.extend(policies.filter(|(_, object)| is_enforced(object)).map(|(id, _)| id));
    }
    Ok(Evidence { rows: database.answer(queries).await?, left_out, ..Evidence::default() })
}
