//! Reads Services and their EndpointSlices, from the API server and from files alike.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::anyhow;
use kube::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fields::Metadata;
use super::request::{RequestError, get};
use crate::objects::{
    EndpointSlice, L4Port, Name, NamedPort, Operator, Protocol, Requirement, Selector, Service, ServicePort, Services,
    TargetPort, parse_addresses,
};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    selector: BTreeMap<Name, Name>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Name,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<Name>,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<Name>,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: Name,
    external_name: Name,
    external_traffic_policy: Name,
    ports: Vec<PortSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PortSpec {
    name: Name,
    protocol: Option<Name>,
    port: u16,
    target_port: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: Name,
    hostname: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    addresses: Vec<Name>,
    conditions: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subset {
    addresses: Vec<Address>,
    ports: Vec<PortSpec>,
}

/// The field at a JSON pointer, or the default if there is none.
fn field<T: DeserializeOwned + Default>(document: &Value, pointer: &str) -> anyhow::Result<T> {
    let Some(value) = document.pointer(pointer).filter(|value| !value.is_null()) else { return Ok(T::default()) };
    T::deserialize(value).map_err(|error| anyhow!("{}: {error}", pointer[1..].replace('/', ".")))
}

impl PortSpec {
    fn l4_port(&self) -> Option<L4Port> {
        Some(L4Port { protocol: Protocol::from_api(self.protocol.as_deref())?, port: self.port })
    }

    fn into_named(self) -> Option<NamedPort> {
        Some(NamedPort { l4_port: self.l4_port()?, name: self.name })
    }

    fn convert(self) -> Option<ServicePort> {
        let number = self.target_port.as_u64().and_then(|number| number.try_into().ok()).filter(|number| *number > 0);
        let target = match self.target_port.as_str().filter(|name| !name.is_empty()) {
            Some(name) => TargetPort::Name(name.into()),
            None => TargetPort::Number(number.unwrap_or(self.port)),
        };
        Some(ServicePort { l4_port: self.l4_port()?, name: self.name, target })
    }
}

pub fn decode_service(document: &Value) -> anyhow::Result<Service> {
    let (metadata, spec): (Metadata, ServiceSpec) = (field(document, "/metadata")?, field(document, "/spec")?);
    let ingress: Vec<Address> = field(document, "/status/loadBalancer/ingress")?;
    let external = ingress.iter().map(|it| &it.ip).chain(&spec.external_ips).chain([&spec.load_balancer_ip]);
    let requirements = spec
        .selector
        .iter()
        .map(|(key, value)| Requirement { key: key.clone(), operator: Operator::In([value.clone()].into()) });
    Ok(Service {
        namespace: metadata.namespace,
        name: metadata.name,
        selector: (!spec.selector.is_empty()).then(|| Selector::new(requirements)),
        cluster_addresses: parse_addresses(spec.cluster_ips.iter().chain([&spec.cluster_ip]).map(Name::as_str)).into(),
        external_addresses: parse_addresses(external.map(Name::as_str)).into(),
        external_names: ingress.into_iter().map(|it| it.hostname).filter(|name| !name.is_empty()).collect(),
        is_headless: spec.cluster_ip == "None",
        alias_of: Some(spec.external_name).filter(|name| !name.is_empty()),
        keeps_source: spec.external_traffic_policy == "Local",
        ports: spec.ports.into_iter().filter_map(PortSpec::convert).collect(),
    })
}

pub fn decode_slice(document: &Value) -> anyhow::Result<EndpointSlice> {
    let metadata: Metadata = field(document, "/metadata")?;
    let (endpoints, ports): (Vec<Endpoint>, Vec<PortSpec>) =
        (field(document, "/endpoints")?, field(document, "/ports")?);
    let ready = endpoints.iter().filter(|endpoint| endpoint.conditions["ready"] != false);
    Ok(EndpointSlice {
        service: metadata.labels.get(SERVICE_LABEL).cloned().unwrap_or_default(),
        namespace: metadata.namespace,
        ready: parse_addresses(ready.filter_map(|endpoint| endpoint.addresses.first()).map(Name::as_str)).into(),
        ports: ports.into_iter().filter_map(PortSpec::into_named).collect(),
    })
}

/// The older kind, which a cluster mirrors into EndpointSlices and files do not.
pub fn decode_endpoints(document: &Value) -> anyhow::Result<Vec<EndpointSlice>> {
    let (metadata, subsets): (Metadata, Vec<Subset>) = (field(document, "/metadata")?, field(document, "/subsets")?);
    let slice = |Subset { addresses, ports }| EndpointSlice {
        namespace: metadata.namespace.clone(),
        service: metadata.name.clone(),
        ready: parse_addresses(addresses.iter().map(|address| address.ip.as_str())).into(),
        ports: ports.into_iter().filter_map(PortSpec::into_named).collect(),
    };
    Ok(subsets.into_iter().map(slice).collect())
}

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
