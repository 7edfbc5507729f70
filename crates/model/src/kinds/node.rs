//! Nodes.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{self, Cidr, Kind, Name, Object, parse_addresses};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Node,
    api_version: "v1",
    plural: "nodes",
    installation: Installation::BuiltIn,
    list_limits: &[],
    decoder: Decoder::of::<NodeResource>(),
};

#[derive(Deserialize)]
struct NodeResource {
    metadata: Metadata,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    addresses: Vec<NodeAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAddress {
    r#type: Name,
    address: Name,
}

impl Resource for NodeResource {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let Self { mut metadata, spec, status } = self;
        let of_type = |wanted| {
            parse_addresses(status.addresses.iter().filter(|a| a.r#type == wanted).map(|a| a.address.as_str())).into()
        };
        let node = objects::Node {
            internal: of_type("InternalIP"),
            external: of_type("ExternalIP"),
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|text| Cidr::parse(text)).map(|cidr| cidr.net).collect(),
            network: cni.node_network(&metadata.annotations),
            labels: std::mem::take(&mut metadata.labels).into(),
        };
        (metadata, Some(Object::Node(Arc::new(node))))
    }
}
