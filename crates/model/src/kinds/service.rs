//! Services and their EndpointSlices.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::anyhow;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{
    EndpointSlice, Kind, L4Port, Name, NamedPort, Object, Operator, Protocol, Requirement, Selector, Service,
    ServicePort, TargetPort, parse_addresses,
};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// ovn-kubernetes copies the slices of a Service on a user-defined network, with the addresses there, under this label.
const LABEL_OF_MIRROR: &str = "k8s.ovn.org/service-name";
const SLICE_MANAGER: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io");

pub const SLICES: Descriptor = Descriptor {
    kind: Kind::EndpointSlice,
    api_version: "discovery.k8s.io/v1",
    plural: "endpointslices",
    installation: Installation::BuiltIn,
    list_limits: &[],
    decoder: Decoder::of::<SliceResource>(),
};

#[derive(Deserialize)]
struct SliceResource {
    metadata: Metadata,
    endpoints: Option<Vec<SliceEndpoint>>,
    ports: Option<Vec<ServicePortSpec>>,
}

impl SliceResource {
    fn record(&self) -> EndpointSlice {
        let addresses = |is_ready| {
            let endpoints = self.endpoints.iter().flatten().filter(|it| (it.conditions["ready"] != false) == is_ready);
            parse_addresses(endpoints.filter_map(|endpoint| endpoint.addresses.first()).map(Name::as_str)).into()
        };
        let labels = &self.metadata.labels;
        EndpointSlice {
            namespace: self.metadata.namespace.clone(),
            service: labels.get(SERVICE_LABEL).or(labels.get(LABEL_OF_MIRROR)).cloned().unwrap_or_default(),
            follows_selector: labels.get(SLICE_MANAGER.0).is_some_and(|manager| manager == SLICE_MANAGER.1),
            ready: addresses(true),
            unready: addresses(false),
            ports: self.ports.iter().flatten().filter_map(ServicePortSpec::named).collect(),
        }
    }
}

impl Resource for SliceResource {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let slice = self.record();
        (self.metadata, Some(Object::EndpointSlice(Arc::new(slice))))
    }
}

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
    ports: Vec<ServicePortSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServicePortSpec {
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
struct SliceEndpoint {
    addresses: Vec<Name>,
    conditions: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subset {
    addresses: Vec<Address>,
    not_ready_addresses: Vec<Address>,
    ports: Vec<ServicePortSpec>,
}

/// The field at a JSON pointer, or the default if there is none.
fn field<T: DeserializeOwned + Default>(document: &Value, pointer: &str) -> anyhow::Result<T> {
    let Some(value) = document.pointer(pointer).filter(|value| !value.is_null()) else { return Ok(T::default()) };
    T::deserialize(value).map_err(|error| anyhow!("{}: {error}", pointer[1..].replace('/', ".")))
}

impl ServicePortSpec {
    fn l4_port(&self) -> Option<L4Port> {
        Some(L4Port { protocol: Protocol::from_api(self.protocol.as_deref())?, port: self.port })
    }

    fn named(&self) -> Option<NamedPort> {
        Some(NamedPort { l4_port: self.l4_port()?, name: self.name.clone() })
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
        ports: spec.ports.into_iter().filter_map(ServicePortSpec::convert).collect(),
    })
}

pub fn decode_slice(document: &Value) -> anyhow::Result<EndpointSlice> {
    let (endpoints, ports) = (field(document, "/endpoints")?, field(document, "/ports")?);
    Ok(SliceResource { metadata: field(document, "/metadata")?, endpoints, ports }.record())
}

/// The older kind, which a cluster mirrors into EndpointSlices and files do not.
pub fn decode_endpoints(document: &Value) -> anyhow::Result<Vec<EndpointSlice>> {
    let (metadata, subsets): (Metadata, Vec<Subset>) = (field(document, "/metadata")?, field(document, "/subsets")?);
    let slice = |Subset { addresses, not_ready_addresses, ports }| EndpointSlice {
        namespace: metadata.namespace.clone(),
        service: metadata.name.clone(),
        follows_selector: false,
        ready: parse_addresses(addresses.iter().map(|address| address.ip.as_str())).into(),
        unready: parse_addresses(not_ready_addresses.iter().map(|address| address.ip.as_str())).into(),
        ports: ports.iter().filter_map(ServicePortSpec::named).collect(),
    };
    Ok(subsets.into_iter().map(slice).collect())
}
