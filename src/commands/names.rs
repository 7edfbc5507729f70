//! Reads what a cluster's DNSNameResolver objects tell about domain names.

use analysis::NameFacts;
use model::objects::{Cluster, Object, Wildcards};

use super::row_options::RowOptions;
use crate::clients::kubernetes::Source;

pub async fn read_name_facts(client: &kube::Client, rows: &RowOptions, cluster: &Cluster) -> anyhow::Result<NameFacts> {
    let unsupported = |reason| NameFacts { wildcards: Wildcards::Unsupported(reason), seen: Vec::new() };
    if cluster.is_openshift() {
        return Ok(unsupported(Wildcards::ON_OPENSHIFT));
    }
    let mut facts = unsupported(Wildcards::NO_RESOLVER);
    let namespace = rows.dns_resolver_namespace().into();
    for source in &Source::of_resolvers(client, &namespace, &rows.settings().cni) {
        let objects = match source.list().await {
            Ok(list) if list.version.is_none() => continue,
            Ok(list) => list.objects,
            // It is installed, and that is all that a verdict depends on.
            Err(error) if source.missing_rights(&error).is_some() => Vec::new(),
            Err(error) => return Err(error),
        };
        facts.wildcards = Wildcards::OneLabel;
        for (_, object) in &objects {
            let Object::NameResolver(resolver) = object else { continue };
            facts.seen.extend(resolver.records.iter().map(|record| (record.name.clone(), record.address)));
        }
    }
    Ok(facts)
}
