//! What the commands know of domain names. They ask no DNS server, since its answers need not be the cluster's.

use std::net::IpAddr;

use analysis::connections::names;
use engine::northbound::Replica;
use model::objects::{Cluster, DomainName, Object, Wildcards};

use super::live::LiveOptions;
use crate::clients::kubernetes::Source;

/// What a cluster's DNSNameResolver objects tell. Files are taken to be for a cluster that has the CRD.
#[derive(Default)]
pub struct NameFacts {
    pub wildcards: Wildcards,
    /// Each name that a pod has asked for, with an address that it got.
    pub seen: Vec<(DomainName, IpAddr)>,
}

impl NameFacts {
    pub async fn read(live: &LiveOptions, cluster: &Cluster) -> anyhow::Result<Self> {
        if cluster.domain_names().is_empty() {
            return Ok(Self::default());
        }
        if cluster.is_openshift() {
            return Ok(Self { wildcards: Wildcards::Unsupported(Wildcards::ON_OPENSHIFT), seen: Vec::new() });
        }
        let mut facts = Self { wildcards: Wildcards::Unsupported(Wildcards::NO_RESOLVER), seen: Vec::new() };
        let namespace = live.rows.dns_resolver_namespace().into();
        let sources = Source::of_resolvers(&live.client().await?, &namespace, &live.rows.settings().cni);
        for source in &sources {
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

    /// Takes the answers from the database, which has those that the controller last got.
    pub fn add_answers(&self, cluster: &mut Cluster, replica: Option<&Replica>) {
        let mut stored = replica.map(Replica::domain_addresses).unwrap_or_default();
        for name in cluster.domain_names() {
            let addresses = stored.remove(&name).unwrap_or_default();
            // A wildcard's addresses outlast its CRD for a while.
            let wildcards = if addresses.is_empty() { self.wildcards } else { Wildcards::OneLabel };
            cluster.set(name.id(), Some(names::answer(&name, addresses, wildcards)));
        }
    }
}
