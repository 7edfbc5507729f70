//! The two kinds from which ovn-kubernetes makes NetworkAttachmentDefinitions. A cluster has those, so only files need these.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::{LabelSelector, Metadata, Problems};
use crate::objects::{CLUSTER_NETWORK_PREFIX, Cidr, Kind, Name, Network, Object, Selector, UserDefinedNetwork};

pub const OF_NAMESPACE: Descriptor = Descriptor {
    kind: Kind::UserDefinedNetwork,
    api_version: "k8s.ovn.org/v1",
    plural: "userdefinednetworks",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<NetworkResource<NetworkSpec>>(),
};

pub const OF_CLUSTER: Descriptor = Descriptor {
    kind: Kind::ClusterUserDefinedNetwork,
    plural: "clusteruserdefinednetworks",
    decoder: Decoder::of::<NetworkResource<ClusterNetworkSpec>>(),
    ..OF_NAMESPACE
};

#[derive(Deserialize)]
struct NetworkResource<S> {
    metadata: Metadata,
    #[serde(default)]
    spec: S,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterNetworkSpec {
    namespace_selector: Option<LabelSelector>,
    network: NetworkSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NetworkSpec {
    layer2: Layer,
    layer3: Layer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Layer {
    role: Name,
    /// Each is a CIDR, or in layer 3 a mapping that has one.
    subnets: Vec<Value>,
}

impl NetworkSpec {
    fn record(&self, name: &str, namespaces: Option<Selector>, metadata: Metadata) -> Converted {
        let texts =
            self.layer2.subnets.iter().chain(&self.layer3.subnets).filter_map(|it| it.as_str().or(it["cidr"].as_str()));
        let subnets = texts.filter_map(Cidr::parse).map(|cidr| cidr.net).collect();
        let record =
            UserDefinedNetwork { network: Network::separate(name), namespaces, subnets, created: metadata.created() };
        let is_primary = self.layer2.role == "Primary" || self.layer3.role == "Primary";
        (metadata, is_primary.then(|| Object::UserDefinedNetwork(Arc::new(record))))
    }
}

impl Resource for NetworkResource<NetworkSpec> {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        self.spec.record(&format!("{}_{}", self.metadata.namespace, self.metadata.name), None, self.metadata)
    }
}

impl Resource for NetworkResource<ClusterNetworkSpec> {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let namespaces = self.spec.namespace_selector.and_then(|it| it.convert("", &mut Problems::default()));
        let namespaces = Some(namespaces.unwrap_or_else(Selector::nothing));
        self.spec.network.record(&format!("{CLUSTER_NETWORK_PREFIX}{}", self.metadata.name), namespaces, self.metadata)
    }
}
