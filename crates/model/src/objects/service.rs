//! Services and their EndpointSlices.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{L4Port, Name, NamedPort, Pod, PortRef, Selector, ServiceName};

#[derive(Clone, Default)]
pub struct Services {
    by_path: BTreeMap<(Name, Name), Service>,
    pub slices: Vec<EndpointSlice>,
}

#[derive(Clone)]
pub struct Service {
    pub namespace: Name,
    pub name: Name,
    pub selector: Option<Selector>,
    pub cluster_addresses: Vec<IpAddr>,
    /// Those of its load balancer, and its external IPs.
    pub external_addresses: Vec<IpAddr>,
    /// The host names of its load balancer.
    pub external_names: Vec<Name>,
    pub is_headless: bool,
    /// The host name that an ExternalName Service stands for.
    pub alias_of: Option<Name>,
    /// Whether traffic from outside keeps its source address, by `externalTrafficPolicy: Local`.
    pub keeps_source: bool,
    pub ports: Vec<ServicePort>,
}

#[derive(Clone)]
pub struct ServicePort {
    pub name: Name,
    pub l4_port: L4Port,
    pub target: TargetPort,
}

#[derive(Clone)]
pub enum TargetPort {
    Number(u16),
    Name(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct EndpointSlice {
    pub namespace: Name,
    pub service: Name,
    /// Whether Kubernetes keeps it equal to the pods of the Service's selector.
    pub follows_selector: bool,
    pub ready: Vec<IpAddr>,
    /// Those that are starting or terminating.
    pub unready: Vec<IpAddr>,
    /// The backends' ports, by the names of the Service's ports.
    pub ports: Vec<NamedPort>,
}

impl Services {
    pub fn add(&mut self, service: Service) {
        self.by_path.insert((service.namespace.clone(), service.name.clone()), service);
    }

    pub fn extend(&mut self, others: Self) {
        self.by_path.extend(others.by_path);
        self.slices.extend(others.slices);
    }

    /// As `extend`, but the slices of a Service that the others have slices for are dropped.
    pub fn replace_with(&mut self, others: Self) {
        self.slices.retain(|old| others.slices.iter().all(|new| new.service_name() != old.service_name()));
        self.extend(others);
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Service> {
        self.by_path.get(&(namespace.into(), name.into()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Service> {
        self.by_path.values()
    }

    pub fn within<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Service> {
        let from_first = self.by_path.range((namespace.clone(), Name::default())..).map(|(_, service)| service);
        from_first.take_while(move |service| service.namespace == *namespace)
    }

    pub fn slices_of<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a EndpointSlice> {
        self.slices.iter().filter(|slice| slice.namespace == service.namespace && slice.service == service.name)
    }
}

impl EndpointSlice {
    pub fn service_name(&self) -> ServiceName {
        ServiceName::new(&self.namespace, &self.service)
    }
}

impl Service {
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl ServicePort {
    /// `None` if the pod does not define the name, and so is no backend.
    pub fn target_on(&self, pod: &Pod) -> Option<L4Port> {
        let protocol = self.l4_port.protocol;
        match &self.target {
            TargetPort::Number(port) => Some(L4Port { protocol, port: *port }),
            TargetPort::Name(name) => {
                PortRef { name: name.clone(), protocol: Some(protocol) }.resolve(&pod.ports).next()
            }
        }
    }
}
