//! Reads a few namespaces for someone who may not read the whole cluster, and says what stays unseen.

use crate::cli::live::LiveOptions;
use crate::cli::names::NameFacts;
use crate::cli::source::{Snapshot, kinds_to_read};
use crate::kubernetes::kinds::{NETWORK_POLICY, STAGED_NETWORK_POLICY};
use crate::kubernetes::{Source, is_forbidden, retry_while_busy};
use crate::northbound::DatabaseFacts;
use crate::objects::{Cluster, Id, Kind, Labels, Name, Object};

pub const NEEDS_LABELS: &str = "the verdict depends on the labels of a namespace, which you may not read; \
     ask for the RBAC verb \"get\" on \"namespaces\" in a Role of that namespace";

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
    let (facts, names, notes) = (DatabaseFacts::default(), NameFacts::default(), notes(namespaces, &unseen));
    Ok(Snapshot { cluster, settings, facts, replica: None, notes, staged_error, names, unseen })
}

/// The objects of a kind that are these namespaces, are in them, or have none.
async fn list_within(source: &Source, namespaces: &[Name]) -> anyhow::Result<Vec<(Id, Object)>> {
    let (kind, mut objects) = (source.descriptor.kind, Vec::new());
    let list = async |source: &Source| anyhow::Ok(retry_while_busy(|| source.list()).await?.objects);
    if kind != Kind::Namespace && !kind.is_namespaced() {
        return list(source).await;
    }
    for namespace in namespaces {
        if kind == Kind::Namespace {
            objects.extend(source.get_object(namespace).await?);
        } else {
            objects.extend(list(&Source { namespace: namespace.clone(), ..source.clone() }).await?);
        }
    }
    Ok(objects)
}

fn notes(namespaces: &[Name], unseen: &[Kind]) -> Vec<String> {
    let names_of = |is_meant: fn(Kind) -> bool| {
        let kinds = unseen.iter().filter(|kind| is_meant(**kind)).map(Kind::to_string);
        Some(kinds.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
    };
    let scope = format!(
        "You may not read the whole cluster, so this answer sees only {}. It takes a pod elsewhere for an outside address.",
        namespaces.join(" and ")
    );
    let policies = names_of(Kind::is_policy)
        .map(|kinds| format!("You may not read {kinds}. A policy of such a kind can overrule this verdict."));
    let labels = unseen.contains(&Kind::Namespace).then(|| {
        "You may not read the labels of namespaces, so the reasons assume none. No rule that asks for one changes the verdict."
            .to_owned()
    });
    let others = names_of(|kind| !kind.is_policy() && kind != Kind::Namespace)
        .map(|kinds| format!("You may not read {kinds}, so what depends on those is left out."));
    [Some(scope), policies, labels, others].into_iter().flatten().collect()
}
