//! Kube-OVN's virtual IPs. One type has a port that nothing in the database tells from a pod's.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{Kind, Name, Object};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Vip,
    api_version: "kubeovn.io/v1",
    plural: "vips",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<Vip>(),
};

#[derive(Deserialize)]
struct Vip {
    metadata: Metadata,
    #[serde(default)]
    spec: VipSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VipSpec {
    r#type: Name,
    namespace: Name,
}

impl Resource for Vip {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let VipSpec { r#type, namespace } = self.spec;
        (self.metadata, (r#type == "kube_host_vm_vip").then(|| Object::Vip(Arc::new(namespace))))
    }
}
