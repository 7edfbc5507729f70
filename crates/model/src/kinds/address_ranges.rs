//! The kinds that tell from which ranges Services and pods get their addresses.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::{LabelSelector, Metadata, Problems};
use crate::objects::{self, Cidr, Kind, Name, Object, Selector, SubnetAccess, SubnetAcl};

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
    vpc: String,
    vlan: String,
    logical_gateway: bool,
    u2o_interconnection: bool,
    namespaces: Vec<Name>,
    namespace_selectors: Vec<LabelSelector>,
    default: bool,
    private: bool,
    allow_subnets: Vec<String>,
    acls: Vec<SubnetAcl>,
    #[serde(rename = "allowEWTraffic")]
    allow_ew_traffic: bool,
}

impl Resource for RangesResource {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let texts = self.spec.cidrs.iter().map(String::as_str).chain(self.spec.cidr_block.split(','));
        let nets = texts.filter_map(|text| Cidr::parse(text.trim())).map(|cidr| cidr.net).collect();
        let by_labels = self.spec.namespace_selectors.iter().filter_map(|it| it.convert("", &mut Problems::default()));
        let namespaces = self.spec.namespaces.iter().map(Selector::namespace).chain(by_labels).collect();
        // Without a router port, nothing ties a subnet on a physical network to its VPC.
        let has_router = self.spec.vlan.is_empty() || self.spec.logical_gateway || self.spec.u2o_interconnection;
        let ranges = objects::Ranges {
            nets,
            namespaces,
            has_load_balancer: self.spec.enable_lb != Some(false),
            address_space: cni.vpc(if has_router { &self.spec.vpc } else { "" }),
            is_underlay: !self.spec.vlan.is_empty(),
            is_default: self.spec.default,
            access: SubnetAccess {
                is_private: self.spec.private,
                allowed: self.spec.allow_subnets.iter().filter_map(|text| Cidr::parse_prefix(text.trim())).collect(),
                acls: self.spec.acls,
                allows_own_pods: self.spec.allow_ew_traffic,
            },
        };
        (self.metadata, Some(Object::Ranges(Arc::new(ranges))))
    }
}
