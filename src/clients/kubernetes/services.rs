//! Lists Services and their EndpointSlices.

use std::net::IpAddr;

use kube::Client;
use model::kinds::{SERVICE_LABEL, decode_service, decode_slice};
use model::objects::{EndpointSlice, Service, Services};
use serde_json::Value;

use super::request::{RequestError, get};

/// Those of these namespaces or, given none, of all.
pub async fn list_services(client: &Client, namespaces: &[&str]) -> anyhow::Result<Services> {
    let mut scopes: Vec<_> = namespaces.iter().map(|namespace| format!("/namespaces/{namespace}")).collect();
    scopes.extend(scopes.is_empty().then(String::new));
    let mut services = Services::default();
    for scope in scopes {
        let listed = list(client, "services", &format!("/api/v1{scope}/services?"), decode_service).await?;
        listed.into_iter().for_each(|service| services.add(service));
    }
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

/// `path` must be ready for more parameters.
async fn list<T>(
    client: &Client,
    plural: &str,
    path: &str,
    decode: fn(&Value) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let (mut records, mut token) = (Vec::new(), String::new());
    loop {
        let page = get(client, "list", plural, format!("{path}limit=500&continue={token}")).await;
        // Our own manifests grant no such right, so the usual advice would mislead.
        let page = page.map_err(|error| match error.code {
            403 => RequestError { message: format!("you may not list {plural}"), ..error },
            _ => error,
        })?;
        let page = page.unwrap_or_default();
        for item in page["items"].as_array().into_iter().flatten() {
            records.push(decode(item)?);
        }
        match page["metadata"]["continue"].as_str().filter(|next| !next.is_empty()) {
            Some(next) => token = next.to_owned(),
            None => return Ok(records),
        }
    }
}
