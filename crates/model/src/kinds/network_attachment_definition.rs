//! NetworkAttachmentDefinitions. Only they tell which namespaces are on the same user-defined network of ovn-kubernetes.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{Kind, Network, NetworkDefinition, Object};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::NetworkAttachmentDefinition,
    api_version: "k8s.cni.cncf.io/v1",
    plural: "network-attachment-definitions",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<NetworkAttachmentDefinition>(),
};

#[derive(Deserialize)]
struct NetworkAttachmentDefinition {
    metadata: Metadata,
    #[serde(default)]
    spec: AttachmentSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AttachmentSpec {
    /// A CNI configuration, or a list of them, as JSON text.
    config: String,
}

impl Resource for NetworkAttachmentDefinition {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let config: Value = serde_json::from_str(&self.spec.config).unwrap_or_default();
        let plugin = config["plugins"].get(0).unwrap_or(&config);
        let is_primary = plugin["type"] == "ovn-k8s-cni-overlay" && plugin["role"] == "primary";
        let name = config["name"].as_str().filter(|name| is_primary && *name != "default");
        let created = self.metadata.created();
        let definition = name.map(|name| NetworkDefinition { network: Network::separate(name), created });
        (self.metadata, definition.map(|definition| Object::NetworkDefinition(Arc::new(definition))))
    }
}
