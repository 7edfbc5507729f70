//! Kube-OVN's Vpc. Only the commands read it, since the controller has the routers in the database.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{Cidr, Kind, Object, Vpc, parse_addresses};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Vpc,
    api_version: "kubeovn.io/v1",
    plural: "vpcs",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<VpcResource>(),
};

#[derive(Deserialize)]
struct VpcResource {
    metadata: Metadata,
    #[serde(default)]
    spec: VpcSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VpcSpec {
    vpc_peerings: Vec<Peering>,
    static_routes: Vec<StaticRoute>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Peering {
    remote_vpc: String,
    #[serde(rename = "localConnectIP")]
    local_connect_ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StaticRoute {
    cidr: String,
    #[serde(rename = "nextHopIP")]
    next_hop_ip: String,
    policy: String,
    route_table: String,
}

impl Resource for VpcResource {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let VpcSpec { vpc_peerings, static_routes } = &self.spec;
        let peering = |it: &Peering| (cni.vpc(&it.remote_vpc), parse_addresses(it.local_connect_ip.split(',')));
        let by_destination = static_routes.iter().filter(|it| it.policy != "policySrc" && it.route_table.is_empty());
        let route =
            |it: &StaticRoute| Some((Cidr::parse_prefix(&it.cidr)?, *parse_addresses([&*it.next_hop_ip]).first()?));
        let vpc = Vpc {
            space: cni.vpc(&self.metadata.name),
            peerings: vpc_peerings.iter().map(peering).collect(),
            routes: by_destination.filter_map(route).collect(),
        };
        (self.metadata, Some(Object::Vpc(Arc::new(vpc))))
    }
}
