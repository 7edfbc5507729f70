//! Lists Services and their EndpointSlices.

use std::net::IpAddr;

use kube::Client;
use model::kinds::{SERVICE_LABEL, collection_path, decode_service, decode_slice};
use model::objects::{EndpointSlice, Service, Services};

use super::lookup::list;
use super::request::get;

/// An empty namespace means all.
pub async fn list_services(client: &Client, namespace: &str) -> anyhow::Result<Services> {
    let (mut services, path) = (Services::default(), collection_path("v1", namespace, "services") + "?");
    list(client, "services", &path, decode_service).await?.into_iter().for_each(|service| services.add(service));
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

pub async fn list_slices(
    client: &Client,
    Service { namespace, name, .. }: &Service,
) -> anyhow::Result<Vec<EndpointSlice>> {
    let path = format!(
        "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector={SERVICE_LABEL}%3D{name}&"
    );
    list(client, "endpointslices", &path, decode_slice).await
}
