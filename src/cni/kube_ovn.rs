//! Kube-OVN: a switch for each subnet, across nodes, in one central database.

use std::net::IpAddr;

use super::{Annotations, Cni, CniName, Hairpin, Priorities, RouterPortRole, RowKeys};
use crate::objects::{Cluster, EndpointKind, Id, Kind, Name, NodeNetwork, parse_addresses};

const IP_ADDRESS: &str = "ovn.kubernetes.io/ip_address";
const VM_NAME: &str = "ovn.kubernetes.io/virtualmachine";
pub const ANNOTATIONS: [&str; 2] = [IP_ADDRESS, VM_NAME];

#[derive(Clone, Debug, Default, clap::Args)]
pub struct KubeOvn {
    /// kube-ovn: a gateway or DHCP server outside OVN, as underlay subnets have
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    gateway_address: Vec<IpAddr>,
}

impl Cni for KubeOvn {
    fn name(&self) -> CniName {
        CniName::KubeOvn
    }

    fn port_name(&self, namespace: &str, pod: &str) -> String {
        format!("{pod}.{namespace}")
    }

    fn identify(&self, port_name: &str, row: RowKeys) -> Option<Id> {
        let owner = row("pod").and_then(|pod| pod.split_once('/'));
        if let (Some(node), None) = (port_name.strip_prefix("node-"), owner) {
            return Some(Id::global(Kind::NodeSwitchPort, node));
        }
        // A pod's name may hold dots, so only the recorded owner tells the
        // attachment `web.shop.net.ovn` from pod `web.shop.net` in namespace `ovn`.
        let (pod, namespace) = port_name.rsplit_once('.')?;
        let main = owner.is_none_or(|(owner_namespace, owner)| {
            owner_namespace == namespace && !port_name.starts_with(&format!("{owner}.{namespace}."))
        });
        main.then(|| Id::new(Kind::PodSwitchPort, namespace, pod))
    }

    /// Every subnet but the one that joins the nodes.
    fn awaits_pods(&self, switch: RowKeys, has_node_port: bool) -> bool {
        (switch("vendor") == Some("kube-ovn") || switch("subnet").is_some()) && !has_node_port
    }

    fn router_port_role(&self, _port_name: &str) -> RouterPortRole {
        RouterPortRole::Gateway
    }

    fn has_per_node_databases(&self) -> bool {
        false
    }

    fn has_switch_per_node(&self) -> bool {
        false
    }

    fn annotated_addresses(&self, annotations: &Annotations) -> Box<[IpAddr]> {
        parse_addresses(annotations.get(IP_ADDRESS).split(','))
    }

    fn vm_name(&self, annotations: &Annotations, owner: Option<&Name>) -> Option<Name> {
        match annotations.get(VM_NAME) {
            "" => owner.cloned(),
            vm_name => Some(vm_name.into()),
        }
    }

    fn node_network(&self, _annotations: &Annotations) -> NodeNetwork {
        NodeNetwork::default()
    }

    /// The address of the node's port is a last resort, since masqueraded Service traffic comes from it too.
    fn probe_addresses(&self, cluster: &Cluster, node: &Name) -> Vec<IpAddr> {
        let object = cluster.node(&Id::global(Kind::Node, node.clone())).filter(|node| !node.internal.is_empty());
        let port = || Some(cluster.port(&Id::global(Kind::NodeSwitchPort, node.clone()))?.addresses.to_vec());
        object.map(|node| node.internal.clone()).or_else(port).unwrap_or_default()
    }

    fn host_network(&self, _cluster: &Cluster, _node: &Name) -> Option<(Name, Vec<IpAddr>)> {
        None
    }

    fn peer_kind(&self, _has_pod_selector: bool) -> EndpointKind {
        EndpointKind::Pod
    }

    fn priorities(&self) -> Priorities {
        Priorities { deny: 2000, allow: 2001 }
    }

    /// The source is the Service's VIP, which any pod could forge. The switch's own mark cannot be.
    fn hairpin(&self) -> Hairpin<'_> {
        Hairpin::Loopback
    }

    fn start_up_gateways(&self) -> Option<&[IpAddr]> {
        Some(&self.gateway_address)
    }

    fn note_on_node_address(&self) -> Option<&'static str> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify(name: &str, pod: Option<&str>) -> Option<String> {
        KubeOvn::default().identify(name, &|_| pod).map(|id| id.to_string())
    }

    #[test]
    fn attachments_belong_to_nobody() {
        assert_eq!(identify("a.b.shop", Some("shop/a.b")).unwrap(), "PodSwitchPort shop/a.b");
        assert_eq!(
            identify("node-exporter.shop", Some("shop/node-exporter")).unwrap(),
            "PodSwitchPort shop/node-exporter"
        );
        assert_eq!(identify("node-n1.example", None).unwrap(), "NodeSwitchPort n1.example");
        assert_eq!(identify("web.shop.net.shop.ovn", Some("shop/web")), None);
        assert_eq!(identify("web.ovn.net.ovn.ovn", Some("ovn/web")), None);
    }
}
