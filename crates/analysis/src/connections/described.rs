//! A pod that does not exist, as `explain` takes it: `shop/{app=api}`, or `*{team=red}/{}@10.1.2.3`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::ensure;
use model::objects::{NAMESPACE_LABEL, Name, NamedPort, Network, Networks, is_dns_label, is_label_key, is_label_text};

use super::near_matches::{ANY_VALUE, LabelMap};
use super::possible::{PossiblePod, Sketch, labels_in, usual_addresses};
use super::world::World;

#[derive(Clone, Debug)]
pub struct DescribedPod {
    /// `None` is any namespace that nothing names.
    pub namespace: Option<Name>,
    namespace_labels: LabelMap,
    labels: LabelMap,
    pub address: Option<IpAddr>,
    pub ports: Vec<NamedPort>,
}

impl FromStr for DescribedPod {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (text, address) = text.split_once('@').map_or((text, None), |(pod, address)| (pod, Some(address)));
        let address = address.map(|it| it.parse().map_err(|_| format!("{it:?} is not an IP address"))).transpose()?;
        // The key of a label can have a slash too.
        let (namespace, rest) = text.split_at(text.find(['{', '/']).unwrap_or_default());
        let parts = match rest.strip_prefix('{') {
            Some(rest) => rest.split_once("}/"),
            None => rest.strip_prefix('/').map(|labels| ("", labels)),
        };
        let Some((namespace_labels, labels)) = parts.filter(|_| namespace == "*" || is_dns_label(namespace)) else {
            return Err("expected NAMESPACE/{KEY=VALUE,…} for a pod that does not exist".to_owned());
        };
        Ok(Self {
            namespace: (namespace != "*").then(|| namespace.into()),
            namespace_labels: parse_labels(namespace_labels)?,
            labels: parse_labels(labels.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(labels))?,
            address,
            ports: Vec::new(),
        })
    }
}

fn parse_labels(text: &str) -> Result<LabelMap, String> {
    let labels = text.split(',').map(str::trim).filter(|label| !label.is_empty()).map(|label| {
        let is_value = |value: &str| value.is_empty() || value == ANY_VALUE || is_label_text(value);
        let pair = label.split_once('=').filter(|(key, value)| is_label_key(key) && is_value(value));
        pair.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| format!("{label:?} is not a valid KEY=VALUE"))
    });
    labels.collect()
}

impl DescribedPod {
    pub(super) fn of(Sketch { namespace, labels, address, .. }: &Sketch) -> Self {
        let mut namespace_labels = namespace.clone();
        let namespace = namespace_labels.remove(NAMESPACE_LABEL);
        Self { namespace, namespace_labels, labels: labels.clone(), address: address.map(|it| it.0), ports: Vec::new() }
    }

    /// On the network of this name, if there is one.
    pub(super) fn place(&self, world: &World, network: Option<&str>) -> anyhow::Result<PossiblePod> {
        let name = self.namespace.clone().unwrap_or_default();
        if let Some(own) = labels_in(world, &name) {
            let is_so = |(key, value): (&Name, &Name)| own.get(key) == Some(value);
            ensure!(self.namespace_labels.iter().all(is_so), "the namespace {name} exists, and has other labels");
        }
        let mut namespace = self.namespace_labels.clone();
        namespace.extend(self.namespace.clone().map(|name| (NAMESPACE_LABEL.into(), name)));
        let sketch = Sketch {
            namespace,
            labels: self.labels.clone(),
            address: self.address.map(|address| (address, address.into())),
            network: network.and_then(|name| find_network(world, name)).unwrap_or_default(),
            ..Sketch::default()
        };
        let mut ports = self.ports.clone();
        ports.sort();
        let mut pod = PossiblePod::new(&sketch, ports, &usual_addresses(&[world]), &[world]);
        let text = Self { address: None, ..self.clone() }.to_string();
        pod.endpoint.id.name = if name.is_empty() { text.into() } else { braced(&self.labels).into() };
        Ok(pod)
    }
}

fn find_network(world: &World, name: &str) -> Option<Network> {
    let of_pods = world.index.endpoints().iter().map(|endpoint| &endpoint.id.network);
    let of_routers = world.index.routing().routers().map(|router| &router.space);
    let of_policies = world.policies().filter_map(|(_, policy)| match &policy.subject.networks {
        Networks::Only(networks) => Some(networks.iter()),
        _ => None,
    });
    of_pods.chain(of_routers).chain(of_policies.flatten()).find(|network| network.to_string() == name).cloned()
}

fn braced(labels: &LabelMap) -> String {
    format!("{{{}}}", labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
}

impl fmt::Display for DescribedPod {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let of_namespace =
            if self.namespace_labels.is_empty() { String::new() } else { braced(&self.namespace_labels) };
        write!(f, "{}{of_namespace}/{}", self.namespace.as_deref().unwrap_or("*"), braced(&self.labels))?;
        self.address.map_or(Ok(()), |address| write!(f, "@{address}"))
    }
}
