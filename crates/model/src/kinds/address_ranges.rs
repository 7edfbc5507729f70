//! The kinds that tell from which ranges Services and pods get their addresses.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{self, Cidr, Kind, Object};

/// Kubernetes has it from 1.33. Before that it is missing, as a CRD may be.
pub const SERVICE_CIDR: Descriptor = Descriptor {
    kind: Kind::ServiceCidr,
    api_version: "networking.k8s.io/v1",
    plural: "servicecidrs",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<RangesResource>(),
};

pub const SUBNET: Descriptor =
    Descriptor { kind: Kind::Subnet, api_version: "kubeovn.io/v1", plural: "subnets", ..SERVICE_CIDR };

#[derive(Deserialize)]
struct RangesResource {
    metadata: Metadata,
    #[serde(default)]
    spec: RangesSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RangesSpec {
    /// A ServiceCIDR has a list, and a Subnet one text with commas between.
    cidrs: Vec<String>,
    cidr_block: String,
    enable_lb: Option<bool>,
}

impl Resource for RangesResource {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let texts = self.spec.cidrs.iter().map(String::as_str).chain(self.spec.cidr_block.split(','));
        let nets = texts.filter_map(|text| Cidr::parse(text.trim())).map(|cidr| cidr.net).collect();
        let ranges = objects::Ranges { nets, has_load_balancer: self.spec.enable_lb != Some(false) };
        (self.metadata, Some(Object::Ranges(Arc::new(ranges))))
    }
}
