//! The policies that ovn-kubernetes enforces beside ours. The commands read only that they exist, in order to say so.

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{Kind, Object};

pub const EGRESS_FIREWALL: Descriptor = Descriptor {
    kind: Kind::EgressFirewall,
    api_version: "k8s.ovn.org/v1",
    plural: "egressfirewalls",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<CniPolicy>(),
};

pub const MULTI_NETWORK_POLICY: Descriptor = Descriptor {
    kind: Kind::MultiNetworkPolicy,
    api_version: "k8s.cni.cncf.io/v1beta1",
    plural: "multi-networkpolicies",
    ..EGRESS_FIREWALL
};

#[derive(Deserialize)]
struct CniPolicy {
    metadata: Metadata,
}

impl Resource for CniPolicy {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        (self.metadata, Some(Object::CniPolicy))
    }
}
