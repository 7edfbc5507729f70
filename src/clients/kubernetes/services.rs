//! Lists Services and their EndpointSlices.

use std::collections::BTreeSet;
use std::net::IpAddr;

use kube::Client;
use model::kinds::{SERVICE_LABEL, SLICES, collection_path, decode_service, decode_slice};
use model::objects::{EndpointSlice, Id, Object, Service, ServiceName, Services};

use super::Source;
use super::lookup::list;
use super::request::{get, is_forbidden};

/// An empty namespace means all.
pub async fn list_services(client: &Client, namespace: &str) -> anyhow::Result<Services> {
    let (mut services, path) = (Services::default(), collection_path("v1", namespace, "services") + "?");
    list(client, "services", &path, decode_service).await?.into_iter().for_each(|service| services.add(service));
    Ok(services)
}

/// The controller's account may list only the slices, and those are all that the rows depend on.
pub async fn list_services_with_slices(client: &Client, namespace: &str) -> anyhow::Result<Services> {
    let slices = list(client, SLICES.plural, &(SLICES.collection_path(namespace) + "?"), decode_slice).await?;
    let mut services = match list_services(client, namespace).await {
        Err(error) if is_forbidden(&error) => Services::default(),
        services => services?,
    };
    services.slices = slices;
    Ok(services)
}

/// The Services by which clusters offer DNS. manifests/base/rbac.yaml lets us get just these.
const DNS_SERVICES: [(&str, &str); 4] = [
    ("kube-system", "kube-dns"),
    ("openshift-dns", "dns-default"),
    ("kube-system", "coredns"),
    ("kube-system", "rke2-coredns-rke2-coredns"),
];

/// The address at which pods ask for names, if the cluster has one of the usual Services.
pub async fn find_dns_service(client: &Client) -> anyhow::Result<Option<IpAddr>> {
    for (namespace, name) in DNS_SERVICES {
        let service = get(client, "get", "services", format!("/api/v1/namespaces/{namespace}/services/{name}")).await?;
        // That is the one in its first family.
        if let Some(address) = service.and_then(|service| service["spec"]["clusterIP"].as_str()?.parse().ok()) {
            return Ok(Some(address));
        }
    }
    Ok(None)
}

/// With more namespaces than this, one list of the whole cluster is quicker than one of each.
const MAX_LISTS: usize = 4;

/// The slices of these Services.
pub async fn list_slices_of(source: &Source, services: &BTreeSet<ServiceName>) -> anyhow::Result<Vec<(Id, Object)>> {
    let namespaces: BTreeSet<_> = services.iter().map(ServiceName::namespace).collect();
    let is_wanted =
        |object: &Object| matches!(object, Object::EndpointSlice(it) if services.contains(&it.service_name()));
    let mut slices = Vec::new();
    for namespace in if namespaces.len() > MAX_LISTS { [""].into() } else { namespaces } {
        let list = Source { namespace: namespace.into(), ..source.clone() }.list().await?;
        slices.extend(list.objects.into_iter().filter(|(_, object)| is_wanted(object)));
    }
    Ok(slices)
}

pub async fn list_slices(
    client: &Client,
    Service { namespace, name, .. }: &Service,
) -> anyhow::Result<Vec<EndpointSlice>> {
    let path = format!(
        "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector={SERVICE_LABEL}%3D{name}&"
    );
    list(client, "endpointslices", &path, decode_slice).await
}
