//! Reads a few namespaces for someone who may not read the whole cluster, and says what stays unseen.

use analysis::connections::unknown_labels::strictest_and_laxest;
use anyhow::bail;
use engine::northbound::DatabaseFacts;
use model::kinds::{NETWORK_POLICY, STAGED_NETWORK_POLICY};
use model::objects::{Cluster, Id, Kind, Labels, Name, Object};

use crate::clients::kubernetes::{Source, is_forbidden, retry_while_busy};
use crate::commands::live::LiveOptions;
use crate::commands::names::NameFacts;
use crate::commands::source::{Snapshot, Visibility, kinds_to_read};

pub async fn snapshot(live: &LiveOptions, namespaces: &[Name]) -> anyhow::Result<Snapshot> {
    let settings = live.rows.settings();
    let (mut cluster, mut unseen, mut staged_error) = (Cluster::default(), Vec::new(), None);
    for source in Source::each(&live.client().await?, &kinds_to_read(&settings), &settings.cni) {
        let (kind, plural) = (source.descriptor.kind, source.descriptor.plural);
        match list_within(&source, namespaces).await {
            Ok(objects) => cluster.extend(objects),
            Err(error) if !is_forbidden(&error) => return Err(error),
            Err(error) if kind == Kind::Pod || kind == NETWORK_POLICY.kind => {
                return Err(error.context(format!("this answer needs the {plural} of {}", namespaces.join(" and "))));
            }
            Err(_) if kind == STAGED_NETWORK_POLICY.kind => staged_error = Some(format!("You may not list {plural}.")),
            // These bear on no verdict between two pods.
            Err(_) if matches!(kind, Kind::ServiceCidr | Kind::Subnet | Kind::Vip | Kind::EgressFirewall) => {}
            Err(_) => unseen.push(kind),
        }
    }
    namespaces.iter().for_each(|namespace| cluster.assume_namespace(namespace, &Labels::default()));
    let notes = [notes(namespaces, &unseen), live.notes_on_policies_of_cni(&cluster)].concat();
    let visibility = Visibility { namespaces: namespaces.to_vec(), unseen_kinds: unseen };
    let (facts, names) = (DatabaseFacts::default(), NameFacts::default());
    Ok(Snapshot { cluster, settings, facts, replica: None, notes, staged_error, names, visibility })
}

/// The objects of a kind that are in these namespaces or have none, or those of the namespaces that the tenant may get.
async fn list_within(source: &Source, namespaces: &[Name]) -> anyhow::Result<Vec<(Id, Object)>> {
    let (kind, mut objects) = (source.descriptor.kind, Vec::new());
    let list = async |source: &Source| anyhow::Ok(retry_while_busy(|| source.list()).await?.objects);
    if kind != Kind::Namespace && !kind.is_namespaced() {
        return list(source).await;
    }
    for namespace in namespaces {
        if kind != Kind::Namespace {
            objects.extend(list(&Source { namespace: namespace.clone(), ..source.clone() }).await?);
            continue;
        }
        match source.get_object(namespace).await {
            Err(error) if is_forbidden(&error) => {}
            object => objects.extend(object?),
        }
    }
    Ok(objects)
}

fn notes(namespaces: &[Name], unseen: &[Kind]) -> Vec<String> {
    let names_of = |policies: bool| {
        let kinds = unseen.iter().filter(|kind| kind.is_policy() == policies).map(Kind::to_string);
        Some(kinds.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
    };
    let scope = format!(
        "You may not read the whole cluster, so this answer sees only {}. \
         The address of a pod or a Service in any other namespace is judged as an outside address.",
        namespaces.join(" and ")
    );
    let policies = names_of(true)
        .map(|kinds| format!("You may not read {kinds}. A policy of such a kind can overrule this verdict."));
    let others =
        names_of(false).map(|kinds| format!("You may not read {kinds}, so this answer assumes that there is none."));
    [Some(scope), policies, others].into_iter().flatten().collect()
}

/// Fails if the verdict could depend on the labels of a namespace that the tenant may not get.
/// Gives a note if there is such a namespace and the verdict cannot.
pub fn check_labels(
    cluster: &Cluster,
    visibility: &Visibility,
    is_allowed: impl Fn(Cluster) -> anyhow::Result<bool>,
) -> anyhow::Result<Option<String>> {
    let is_unknown = |name: &&Name| cluster.namespace(name).is_some_and(|namespace| namespace.is_assumed);
    let unknown: Vec<_> = visibility.namespaces.iter().filter(is_unknown).cloned().collect();
    if unknown.is_empty() {
        return Ok(None);
    }
    let names = unknown.join(" and ");
    if let Some([strictest, laxest]) = strictest_and_laxest(cluster, &unknown)
        && is_allowed(strictest)? == is_allowed(laxest)?
    {
        return Ok(Some(format!(
            "You may not read the labels of the namespace {names}. No selector for them changes this verdict."
        )));
    }
    bail!(
        "the verdict may depend on the labels of the namespace {names}, which you may not read; \
         ask for the RBAC verb \"get\" on \"namespaces\" in a Role there"
    )
}
