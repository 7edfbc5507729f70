//! The ranges of addresses that belong to the cluster.

use model::objects::Network;
use std::net::IpAddr;

use ipnet::IpNet;
use model::objects::{Cluster, Kind, Object};

use super::Settings;

/// Sorted and disjoint.
#[derive(Default, PartialEq)]
pub struct ClusterRanges(Vec<IpNet>);

impl ClusterRanges {
    /// Those of pods, Services and nodes, and of the CNI's own links. The subnets of a custom VPC are that VPC's alone.
    pub fn of(cluster: &Cluster, settings: &Settings) -> Self {
        let routing = cluster.routing();
        let is_of_custom_vpc = |space: &Network| space.is_separate() && routing.has_vpc(space);
        let mut ranges = [&settings.dns.cluster_cidr, settings.cni.link_ranges()].concat();
        for (_, object) in
            [Kind::Node, Kind::ServiceCidr, Kind::Subnet].into_iter().flat_map(|kind| cluster.of_kind(kind))
        {
            match object {
                Object::Node(node) => {
                    ranges.extend(node.network.subnets.iter().chain(&node.pod_cidrs));
                    let addresses = node.host_addresses().into_iter().chain(node.network.primary.iter().copied());
                    ranges.extend(addresses.chain(node.network.addresses()).map(IpNet::from));
                }
                Object::Ranges(of_object) if !is_of_custom_vpc(&of_object.address_space) => {
                    ranges.extend(&of_object.nets)
                }
                _ => {}
            }
        }
        Self(IpNet::aggregate(&ranges))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|range| range.network() <= address);
        self.0[..after].last().is_some_and(|range| range.contains(&address))
    }
}

/// Whether an address means something else on each host or link, as that of a cloud's metadata service does.
pub fn is_local(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast()
}
