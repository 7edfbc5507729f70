//! What a live cluster knows of a destination that is a Service or a domain name.

use crate::analysis::{Query, Target, find_service};
use crate::kubernetes::{is_forbidden, list_services, list_slices};
use crate::northbound::Replica;
use crate::objects::{DomainName, Services, Wildcards};

/// Fails if a rule has the name and the database has no address for it. Gives a note if that is so of its wildcard.
pub fn check_stored(name: &DomainName, replica: &Replica) -> anyhow::Result<Option<String>> {
    let stored = replica.domain_addresses();
    if let Some(addresses) = stored.get(name) {
        let advice = "it does not resolve, or only to addresses inside the cluster; the policy's status tells which";
        anyhow::ensure!(!addresses.is_empty(), "the database has no address for {name}: {advice}");
        return Ok(None);
    }
    let empty =
        stored.iter().find(|(other, addresses)| addresses.is_empty() && other.covers(name, Wildcards::AnyDepth));
    Ok(empty.map(|(wildcard, _)| {
        format!("The database has no address for {wildcard}. It matches nothing until a DNSNameResolver reports a pod's lookup.")
    }))
}

/// Those that the destination may be, with the EndpointSlices of the one that it is.
pub async fn live_services(client: &kube::Client, query: &Query, notes: &mut Vec<String>) -> anyhow::Result<Services> {
    let mut services = match &query.to {
        Target::Named { namespace, name } if name.starts_with("svc/") => list_services(client, &[namespace]).await?,
        Target::Named { namespace, .. } => list_services(client, &[namespace]).await.unwrap_or_default(),
        Target::Address(_) => list_services(client, &[]).await.unwrap_or_else(|error| {
            notes.push(format!("The address is taken not to be a Service's, since {error:#}."));
            Services::default()
        }),
        Target::Host(_) if let Some(namespace) = query.to.own_namespace() => {
            list_services(client, &[&namespace]).await?
        }
        Target::Host(host) => services_for_host(client, host).await.unwrap_or_else(|error| {
            notes.push(format!("The name is taken not to be a Service's, since {error:#}."));
            Services::default()
        }),
        Target::Domain(_) | Target::Pod(_) => Services::default(),
    };
    if let Ok(Some(service)) = find_service(&services, query) {
        match list_slices(client, service).await {
            Ok(slices) => services.slices = slices,
            Err(error) => notes.push(format!("The backends are found by the Service's selector, since {error:#}.")),
        }
    }
    Ok(services)
}

/// Any Service may have a host name. A tenant cannot list them all, but may still mean `NAME.NAMESPACE`.
async fn services_for_host(client: &kube::Client, host: &str) -> anyhow::Result<Services> {
    match (list_services(client, &[]).await, &host.split('.').collect::<Vec<_>>()[..]) {
        (Err(error), [_, namespace]) if is_forbidden(&error) => list_services(client, &[namespace]).await,
        (outcome, _) => outcome,
    }
}
