//! StagedNetworkPolicy, which has ExtendedNetworkPolicy's spec and only logs what that would deny.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use super::extended_network_policy::ExtendedPeer;
use super::network_policy::{Spec, read_spec};
use crate::cni::Cni;
use crate::fields::{Checked, Conditions, Metadata};
use crate::objects::{Kind, Mode, Object, Policy, PolicyKind, Scope};

const KIND: &PolicyKind = &PolicyKind { name: "StagedNetworkPolicy", scope: Scope::Namespace, rank: 4 };

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Policy(KIND),
    api_version: "ovn-netpol.io/v1alpha1",
    plural: "stagednetworkpolicies",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<StagedNetworkPolicy>(),
};

#[derive(Deserialize)]
struct StagedNetworkPolicy {
    metadata: Metadata,
    #[serde(default)]
    spec: Checked<Spec<ExtendedPeer>>,
    #[serde(default)]
    status: Conditions,
}

impl Resource for StagedNetworkPolicy {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let Self { metadata, spec, status } = self;
        let policy = Policy {
            mode: Mode::Staged,
            status: Some(Box::new(status.convert(&metadata))),
            ..read_spec(KIND, &metadata, &spec, cni)
        };
        (metadata, Some(Object::Policy(Arc::new(policy))))
    }
}
