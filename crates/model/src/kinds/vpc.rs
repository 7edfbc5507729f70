//! Kube-OVN's Vpc. Only the commands read it, since the controller has the routers in the database.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{Cidr, Kind, Name, Object, Vpc, parse_addresses};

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
    policy_routes: Vec<PolicyRoute>,
    enable_external: bool,
    namespaces: Vec<Name>,
    default_subnet: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PolicyRoute {
    action: String,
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
        let VpcSpec { vpc_peerings, static_routes, policy_routes, enable_external, namespaces, default_subnet } =
            self.spec;
        let peering = |it: &Peering| {
            (cni.vpc(&it.remote_vpc), it.local_connect_ip.split(',').filter_map(|it| it.trim().parse().ok()).collect())
        };
        let by_destination = static_routes.iter().filter(|it| it.policy != "policySrc" && it.route_table.is_empty());
        let route =
            |it: &StaticRoute| Some((Cidr::parse_prefix(&it.cidr)?, *parse_addresses([&*it.next_hop_ip]).first()?));
        // The default VPC reaches the outside in any case, so there only a drop matters.
        let space = cni.vpc(&self.metadata.name);
        let steers = |it: &PolicyRoute| it.action == "drop" || (it.action != "allow" && space.is_separate());
        let has_other_routes = by_destination.clone().count() < static_routes.len();
        let unfollowed = [
            (policy_routes.iter().any(steers), "policy routes"),
            (has_other_routes && space.is_separate(), "routes by source or in other tables"),
            (enable_external && space.is_separate(), "an external network"),
        ];
        let vpc = Vpc {
            unfollowed: unfollowed.into_iter().find(|(has_it, _)| *has_it).map(|(_, what)| what),
            namespaces,
            default_subnet,
            space,
            peerings: vpc_peerings.iter().map(peering).collect(),
            routes: by_destination.filter_map(route).collect(),
        };
        (self.metadata, Some(Object::Vpc(Arc::new(vpc))))
    }
}
