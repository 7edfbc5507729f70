//! What a live cluster knows of a destination that is a Service or a domain name.

use analysis::connections::{Query, Target, find_service};
use engine::northbound::Replica;
use model::objects::{DomainName, Name, Services, Wildcards, is_dns_label};

use crate::clients::kubernetes::{list_services, list_slices};

/// Fails if a rule has the name and the database has no address for it. Gives a note if that is so of its wildcard.
pub fn check_stored(name: &DomainName, replica: &Replica) -> anyhow::Result<Option<String>> {
    let stored = replica.domain_addresses();
    if let Some(addresses) = stored.get(name) {
        let advice = "it does not resolve, or only to addresses inside the cluster; the policy's status tells which";
        anyhow::ensure!(!addresses.is_empty(), "the database has no address for {name}: {advice}");
        return Ok(None);
    }
    let empty =
        stored.iter().find(|(other, addresses)| addresses.is_empty() && other.covers(name, Wildcards::OneLabel));
    Ok(empty.map(|(wildcard, _)| {
        format!("The database has no address for {wildcard}. It matches nothing until a DNSNameResolver reports a pod's lookup.")
    }))
}

/// The Services that the destination may be, with the EndpointSlices of the one that it is.
/// `visible` has the namespaces that a tenant sees, and is otherwise empty.
pub async fn live_services(
    client: &kube::Client,
    query: &Query,
    visible: &[Name],
    notes: &mut Vec<String>,
) -> anyhow::Result<Services> {
    let visible: Vec<_> = visible.iter().map(Name::as_str).collect();
    let mut services = match &query.to {
        Target::Named { namespace, name } if name.starts_with("svc/") => list_services(client, &[namespace]).await?,
        Target::Named { namespace, .. } => list_services(client, &[namespace]).await.unwrap_or_default(),
        Target::Address(_) => list_services(client, &visible).await.unwrap_or_else(|error| {
            notes.push(format!("The address is taken not to be a Service's, since {error:#}."));
            Services::default()
        }),
        Target::Host(_) if let Some(namespace) = query.to.own_namespace() => {
            list_services(client, &[&namespace]).await?
        }
        Target::Host(_) => list_services(client, &visible).await.unwrap_or_else(|error| {
            notes.push(format!("The name is taken not to be a Service's, since {error:#}."));
            Services::default()
        }),
        Target::Domain(_) | Target::Pod(_) | Target::Possible(_) => Services::default(),
    };
    if let Ok(Some(service)) = find_service(&services, query) {
        match list_slices(client, service).await {
            Ok(slices) => services.slices = slices,
            Err(error) => notes.push(format!("The backends are found by the Service's selector, since {error:#}.")),
        }
    }
    Ok(services)
}

/// The namespace in `NAME.NAMESPACE`, if it has such a Service. Otherwise the name is a domain's.
pub async fn namespace_of_service(client: &kube::Client, destination: &Target) -> Option<Name> {
    let Target::Host(host) = destination else { return None };
    let (name, namespace) = host.split_once('.').filter(|(_, namespace)| is_dns_label(namespace))?;
    list_services(client, &[namespace]).await.ok()?.get(namespace, name).map(|_| namespace.into())
}
