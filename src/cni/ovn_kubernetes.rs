//! ovn-kubernetes: a switch for each node, and often a database for each node too.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::{Annotations, Cni, CniName, Hairpin, Priorities, RouterPortRole, RowKeys};
use crate::objects::{Cluster, EndpointKind, Id, Kind, Name, NodeNetwork, nth_address, parse_addresses};

const POD_NETWORKS: &str = "k8s.ovn.org/pod-networks";
const NODE_SUBNETS: &str = "k8s.ovn.org/node-subnets";
const NODE_ID: &str = "k8s.ovn.org/node-id";
const GATEWAY_ROUTER: &str = "k8s.ovn.org/node-gateway-router-lrp-ifaddrs";
const HYBRID_OVERLAY: &str = "k8s.ovn.org/hybrid-overlay-distributed-router-gateway-ip";
pub const ANNOTATIONS: [&str; 5] = [POD_NETWORKS, NODE_SUBNETS, NODE_ID, GATEWAY_ROUTER, HYBRID_OVERLAY];

/// The prefix of the router port by which a node's gateway router joins the cluster router.
const GATEWAY_ROUTER_PORT: &str = "rtoj-GR_";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct OvnKubernetes {
    /// ovn-kubernetes: the source of a pod's call to itself through a Service
    #[arg(long, value_name = "IP", value_delimiter = ',', default_value = "169.254.169.5,169.254.0.5,fd69::5")]
    pub hairpin_address: Vec<IpAddr>,
    /// ovn-kubernetes: the namespace that stands for the nodes; empty for none
    #[arg(long, value_name = "NAME", default_value = "ovn-host-network")]
    pub host_network_namespace: String,
    /// ovn-kubernetes: the subnets of the join switch
    #[arg(long, value_name = "CIDR", value_delimiter = ',', default_value = "100.64.0.0/16,fd98::/64")]
    pub join_subnet: Vec<IpNet>,
}

impl Cni for OvnKubernetes {
    fn name(&self) -> CniName {
        CniName::OvnKubernetes
    }

    fn port_name(&self, namespace: &str, pod: &str) -> String {
        format!("{namespace}_{pod}")
    }

    fn identify(&self, port_name: &str, row: RowKeys) -> Option<Id> {
        // No Kubernetes name holds an underscore, and every port of a user-defined
        // network has one more than its counterpart on the default network.
        let node = port_name.strip_prefix("k8s-").filter(|_| row("pod").is_none());
        match (node, port_name.split_once('_')) {
            (Some(node), None) => Some(Id::global(Kind::NodeSwitchPort, node)),
            (None, Some((namespace, pod))) => {
                let main = !pod.contains('_') && row("namespace").is_none_or(|named| named == namespace);
                main.then(|| Id::new(Kind::PodSwitchPort, namespace, pod))
            }
            _ => None,
        }
    }

    fn awaits_pods(&self, _switch: RowKeys, has_node_port: bool) -> bool {
        has_node_port
    }

    fn router_port_role(&self, port_name: &str) -> RouterPortRole {
        port_name
            .strip_prefix(GATEWAY_ROUTER_PORT)
            .map_or(RouterPortRole::None, |node| RouterPortRole::Node(node.into()))
    }

    fn has_per_node_databases(&self) -> bool {
        true
    }

    fn has_switch_per_node(&self) -> bool {
        true
    }

    fn annotated_addresses(&self, annotations: &Annotations) -> Box<[IpAddr]> {
        let network = default_network(annotations.get(POD_NETWORKS));
        parse_addresses(["ip_addresses", "ip_address"].into_iter().flat_map(|key| strings(&network[key])))
    }

    fn vm_name(&self, _annotations: &Annotations, _owner: Option<&Name>) -> Option<Name> {
        None
    }

    fn node_network(&self, annotations: &Annotations) -> NodeNetwork {
        let subnets = default_network(annotations.get(NODE_SUBNETS));
        let subnets: Vec<IpNet> = strings(&subnets).into_iter().filter_map(|net| net.parse().ok()).collect();
        let hosts = |n| subnets.iter().filter_map(|net| nth_address(*net, n)).collect();
        let mut gateway_router = parse_addresses(strings(&default_network(annotations.get(GATEWAY_ROUTER)))).into_vec();
        // Without that annotation, the node's ID is its place in the join subnet.
        if let (true, Ok(id)) = (gateway_router.is_empty(), annotations.get(NODE_ID).parse()) {
            let is_in_use = |join: &&IpNet| subnets.iter().any(|net| net.addr().is_ipv4() == join.addr().is_ipv4());
            gateway_router.extend(self.join_subnet.iter().filter(is_in_use).filter_map(|join| nth_address(*join, id)));
        }
        let hybrid_overlay = parse_addresses(annotations.get(HYBRID_OVERLAY).split(',')).into();
        NodeNetwork { router: hosts(1), port: hosts(2), gateway_router, hybrid_overlay, subnets }
    }

    fn probe_addresses(&self, cluster: &Cluster, node: &Name) -> Vec<IpAddr> {
        let port =
            cluster.port(&Id::global(Kind::NodeSwitchPort, node.clone())).filter(|port| !port.addresses.is_empty());
        let annotated = || Some(cluster.node(&Id::global(Kind::Node, node.clone()))?.network.port.clone());
        port.map(|port| port.addresses.to_vec()).or_else(annotated).unwrap_or_default()
    }

    fn host_network(&self, cluster: &Cluster, node: &Name) -> Option<(Name, Vec<IpAddr>)> {
        if self.host_network_namespace.is_empty() {
            return None;
        }
        let port = cluster.port(&Id::global(Kind::RouterPort, format!("{GATEWAY_ROUTER_PORT}{node}")));
        let annotated = || Some(cluster.node(&Id::global(Kind::Node, node.clone()))?.network.gateway_router.clone());
        let router = port.map(|port| port.addresses.to_vec()).or_else(annotated).unwrap_or_default();
        Some((self.host_network_namespace.as_str().into(), [self.probe_addresses(cluster, node), router].concat()))
    }

    /// Even an empty `podSelector` takes host-network pods and leaves out the nodes.
    fn peer_kind(&self, has_pod_selector: bool) -> EndpointKind {
        if has_pod_selector { EndpointKind::HostNetworkPod } else { EndpointKind::Host }
    }

    /// Above its own policy rows at 1000 and 1001, and below multicast at 1011.
    fn priorities(&self) -> Priorities {
        Priorities { deny: 1002, allow: 1003 }
    }

    fn hairpin(&self) -> Hairpin<'_> {
        Hairpin::From(&self.hairpin_address)
    }

    fn start_up_gateways(&self) -> Option<&[IpAddr]> {
        None
    }

    fn note_on_node_address(&self) -> Option<&'static str> {
        Some(
            "Under ovn-kubernetes a node reaches its pods from its management port, such as 10.128.0.2, and not from this address.",
        )
    }
}

/// Its annotations are JSON objects with one entry for each network.
fn default_network(annotation: &str) -> Value {
    let networks = serde_json::from_str::<BTreeMap<String, Value>>(annotation);
    networks.ok().and_then(|mut networks| networks.remove("default")).unwrap_or_default()
}

/// A string, or the strings in a list or an object.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        Value::Object(fields) => fields.values().filter_map(Value::as_str).collect(),
        other => other.as_str().into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pod's port has its namespace, and a node's has none.
    fn identify(name: &str, namespace: Option<&str>) -> Option<String> {
        let row = |key: &str| if key == "pod" { namespace.and(Some("true")) } else { namespace };
        OvnKubernetes::default().identify(name, &row).map(|id| id.to_string())
    }

    #[test]
    fn ports_of_other_networks_belong_to_nobody() {
        assert_eq!(identify("shop_web", Some("shop")).unwrap(), "PodSwitchPort shop/web");
        assert_eq!(identify("k8s-tools_web", Some("k8s-tools")).unwrap(), "PodSwitchPort k8s-tools/web");
        assert_eq!(identify("shop.blue_shop_web", Some("shop")), None);
        assert_eq!(identify("k8s-n1", None).unwrap(), "NodeSwitchPort n1");
        assert_eq!(identify("k8s-blue_n1", None), None);
    }
}
