//! ovn-kubernetes: a switch for each node, and often a database for each node too.

mod acls;
mod survey;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::kube_ovn::POLICY_ANNOTATIONS;
use super::{
    Annotations, Cni, CniName, DetectedSettings, Exemptions, Hairpin, Layout, PolicyOptions, PrimaryNetwork,
    Priorities, Profile, RouterPortRole, RowKeys, Setting, SettingMarker, TOP_OF_TIER, one_of_each_family,
};
use crate::objects::{
    Attachment, Cidr, Cluster, EndpointKind, Id, Kind, Name, Network, NodeNetwork, Pod, Problem, ProblemKind, Scope,
    nth_address, parse_addresses,
};

const POD_NETWORKS: &str = "k8s.ovn.org/pod-networks";
const NODE_SUBNETS: &str = "k8s.ovn.org/node-subnets";
const NODE_ID: &str = "k8s.ovn.org/node-id";
const GATEWAY_ROUTER: &str = "k8s.ovn.org/node-gateway-router-lrp-ifaddrs";
const HYBRID_OVERLAY: &str = "k8s.ovn.org/hybrid-overlay-distributed-router-gateway-ip";
const PRIMARY_INTERFACE: &str = "k8s.ovn.org/node-primary-ifaddr";
const HOST_CIDRS: &str = "k8s.ovn.org/host-cidrs";
const STATELESS: &str = "k8s.ovn.org/acl-stateless";

pub fn reads_annotation(key: &str) -> bool {
    [POD_NETWORKS, NODE_SUBNETS, NODE_ID, GATEWAY_ROUTER, HYBRID_OVERLAY, PRIMARY_INTERFACE, HOST_CIDRS, STATELESS]
        .contains(&key)
}

/// The role of the default network for the pods of a namespace with a primary user-defined network.
const LOCKED: &str = "infrastructure-locked";

/// The prefix of the router port by which a node's gateway router joins the cluster router.
const GATEWAY_ROUTER_PORT: &str = "rtoj-GR_";

#[derive(Clone, Debug, Default)]
pub struct OvnKubernetes {
    /// The sources of a pod's call to itself through a Service.
    pub hairpin_address: Vec<IpAddr>,
    /// Each of these namespaces that exists stands for the nodes.
    pub host_network_namespace: Vec<String>,
    pub join_subnet: Vec<IpNet>,
    /// These two are also on if the CNI's own rows say so.
    pub allow_icmp: bool,
    pub no_overlay: bool,
}

impl OvnKubernetes {
    /// With the defaults of the CNI and of OpenShift.
    pub fn as_usually_installed() -> Self {
        Self {
            hairpin_address: parse_addresses(["169.254.169.5", "169.254.0.5", "fd69::5"]).into(),
            host_network_namespace: ["ovn-host-network", "openshift-host-network"].map(str::to_owned).into(),
            join_subnet: vec![
                IpNet::new_assert([100, 64, 0, 0].into(), 16),
                IpNet::new_assert([0xfd98, 0, 0, 0, 0, 0, 0, 0].into(), 64),
            ],
            ..Self::default()
        }
    }
}

static PROFILE: Profile = Profile {
    name: CniName::OvnKubernetes,
    layout: Layout::PerNode,
    // Above its own policy rows at 1000 and 1001, and below multicast at 1011. Its EgressFirewalls start at 2000.
    priorities: Priorities { deny: 1002, allow: 1003, spare: 1100..2000, probes: None, top_of_baseline: TOP_OF_TIER },
    watched_kinds: [&[Kind::NetworkAttachmentDefinition], &[]],
    traffic_kinds: &[
        Kind::EgressFirewall,
        Kind::MultiNetworkPolicy,
        Kind::UserDefinedNetwork,
        Kind::ClusterUserDefinedNetwork,
    ],
    markers: &[
        SettingMarker {
            table: "ACL",
            external_ids: &[("k8s.ovn.org/owner-type", "NetpolNamespace"), ("type", "icmpAllow")],
            setting: Setting::AllowsIcmp,
        },
        // No-overlay mode shows only if it has outbound SNAT.
        SettingMarker {
            table: "Address_Set",
            external_ids: &[("k8s.ovn.org/name", "no-overlay-snat-exemption"), ("network", "default")],
            setting: Setting::NoOverlay,
        },
    ],
    // Even an empty `podSelector` takes host-network pods and leaves out the nodes.
    peers_with_pod_selector: EndpointKind::HostNetworkPod,
    peers_without_pod_selector: EndpointKind::Host,
    may_lack_load_balancers: false,
    has_vpcs: false,
    own_network_label: Some("k8s.ovn.org/primary-user-defined-network"),
    dpu_host_labels: &["k8s.ovn.org/dpu-host", "network.operator.openshift.io/dpu-host"],
    has_management_port: true,
};

impl Cni for OvnKubernetes {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn complete_pod(&self, pod: &mut Pod, annotations: &Annotations, _instance: Option<&Name>) {
        let networks = annotations.get(POD_NETWORKS);
        if pod.annotated {
            pod.addresses = pod_addresses(&default_network(networks));
        }
        // Most pods have no other network, and this spares them the parsing.
        if pod.is_scheduled() && networks.contains(LOCKED) {
            // Secondary networks are left out, since MultiNetworkPolicy governs them.
            let primary = by_network(networks).into_iter().find(|(_, entry)| entry["role"] == "primary");
            let attachment = primary.map(|(name, entry)| Attachment {
                name: name.into(),
                addresses: pod_addresses(&entry),
                address_space: Network::DEFAULT,
                subnets: strings(&entry["ip_addresses"]).into_iter().filter_map(Cidr::parse).map(|it| it.net).collect(),
            });
            pod.attachments = attachment.into_iter().collect();
        }
    }

    fn exemptions(&self, shown: &DetectedSettings) -> Exemptions {
        let icmp = self.allow_icmp || shown.contains(&Setting::AllowsIcmp);
        Exemptions { icmp, hairpin: Hairpin::From(self.hairpin_address.clone()), start_up: None }
    }

    fn port_name(&self, port: &Id) -> String {
        let (pod, attachment) = port.pod_and_attachment();
        format!("{}{}_{pod}", attachment.map(prefix).unwrap_or_default(), port.namespace)
    }

    fn identify(&self, port_name: &str, row: RowKeys) -> Option<Id> {
        if let Some(node) = port_name.strip_prefix("k8s-").filter(|_| row("pod").is_none()) {
            return Some(Id::global(Kind::NodeSwitchPort, node));
        }
        let attachment = row("k8s.ovn.org/nad");
        let name = attachment.map_or(Some(port_name), |attachment| port_name.strip_prefix(&prefix(attachment)))?;
        // No Kubernetes name holds an underscore.
        let (namespace, pod) = name.split_once('_')?;
        let is_pod = !pod.contains('_') && row("namespace").is_none_or(|named| named == namespace);
        is_pod.then(|| Id::pod_port(namespace, pod, attachment))
    }

    /// On a user-defined network, the network's prefix comes before the node's name.
    fn node_of<'a>(&self, port: &'a Id) -> &'a str {
        port.name.rsplit_once('_').map_or(&port.name, |(_, node)| node)
    }

    fn address_space(&self, row: RowKeys) -> Network {
        row("k8s.ovn.org/network").filter(|name| *name != "default").map_or(Network::DEFAULT, Network::separate)
    }

    fn vpc(&self, _name: &str) -> Network {
        Network::DEFAULT
    }

    /// Of two definitions, the CNI keeps the one that came first.
    fn primary_network(&self, cluster: &Cluster, namespace: &Name) -> PrimaryNetwork {
        if !cluster.namespace(namespace).is_some_and(|namespace| PROFILE.asks_for_own_network(namespace)) {
            return PrimaryNetwork::Default;
        }
        let definitions = cluster.within(Kind::NetworkAttachmentDefinition, namespace);
        let definitions = definitions.filter_map(|(id, object)| Some((id, object.as_network_definition()?)));
        match definitions.min_by_key(|(_, definition)| definition.created) {
            Some((id, definition)) => PrimaryNetwork::Separate(definition.network.clone(), id.path().into()),
            None => PrimaryNetwork::Unknown,
        }
    }

    fn network_of(&self, cluster: &Cluster, namespace: &Name, attachment: &str) -> Option<Network> {
        match self.primary_network(cluster, namespace) {
            PrimaryNetwork::Separate(network, primary) if primary == attachment => Some(network),
            _ => None,
        }
    }

    fn policy_options(&self, annotations: &Annotations, _scope: &Scope) -> PolicyOptions {
        let of_kube_ovn =
            POLICY_ANNOTATIONS.map(|key| (key, "it is Kube-OVN's, and has no effect under ovn-kubernetes"));
        let stateless = (STATELESS, "it has no effect, since our rules always track connections");
        let ignored = of_kube_ovn.into_iter().chain([stateless]).filter(|(key, _)| annotations.find(key).is_some());
        let problem =
            |(key, why): (_, &str)| Problem::of_annotation(ProblemKind::IgnoredAnnotation, key, why.to_owned());
        PolicyOptions { problems: ignored.map(problem).collect(), ..PolicyOptions::default() }
    }

    fn awaits_pods(&self, _switch: RowKeys, has_node_port: bool) -> bool {
        has_node_port
    }

    /// The gateway router of a user-defined network has that network's prefix before the node's name.
    fn router_port_role(&self, port_name: &str) -> RouterPortRole {
        let node = port_name.strip_prefix(GATEWAY_ROUTER_PORT).filter(|node| !node.contains('_'));
        node.map_or(RouterPortRole::None, |node| RouterPortRole::Node(node.into()))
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
        let [primary, interfaces] = [PRIMARY_INTERFACE, HOST_CIDRS].map(|key| {
            parse_addresses(strings(&serde_json::from_str(annotations.get(key)).unwrap_or_default())).into()
        });
        NodeNetwork {
            router: hosts(1),
            port: hosts(2),
            join: Vec::new(),
            gateway_router,
            hybrid_overlay,
            primary,
            interfaces,
            subnets,
        }
    }

    fn probe_addresses(&self, cluster: &Cluster, node: &Name, space: &Network) -> Vec<IpAddr> {
        let name = format!("{}{node}", space.name().map(prefix).unwrap_or_default());
        let port = cluster.port(&Id::global(Kind::NodeSwitchPort, name)).filter(|port| !port.addresses.is_empty());
        let object = cluster.node(&Id::global(Kind::Node, node.clone())).filter(|_| !space.is_separate());
        let annotated = || Some(object?.network.port.clone());
        port.map(|port| port.addresses.to_vec()).or_else(annotated).unwrap_or_default()
    }

    fn link_ranges(&self) -> &[IpNet] {
        &self.join_subnet
    }

    fn host_network_namespaces(&self) -> &[String] {
        if self.host_network_namespace == [""] { &[] } else { &self.host_network_namespace }
    }

    fn host_addresses(&self, cluster: &Cluster, node: &Name, shown: &DetectedSettings) -> Vec<IpAddr> {
        let annotated = cluster.node(&Id::global(Kind::Node, node.clone())).map(|node| &node.network);
        let port = cluster.port(&Id::global(Kind::RouterPort, format!("{GATEWAY_ROUTER_PORT}{node}")));
        let router = port.map(|port| &port.addresses[..]).or(annotated.map(|network| &network.gateway_router[..]));
        // With no overlay, what a node sends to another node's pods comes from its own interface.
        let has_no_overlay = self.no_overlay || shown.contains(&Setting::NoOverlay);
        let primary = annotated.filter(|_| has_no_overlay).map(|network| &network.primary[..]);
        let management = self.probe_addresses(cluster, node, &Network::DEFAULT);
        [&management, router.unwrap_or_default(), primary.unwrap_or_default()].concat()
    }
}

/// What the names of a network's or an attachment's rows start with.
fn prefix(name: &str) -> String {
    name.replace(['-', '/'], ".") + "_"
}

/// Its annotations are JSON objects with one entry for each network.
fn by_network(annotation: &str) -> BTreeMap<String, Value> {
    serde_json::from_str(annotation).unwrap_or_default()
}

fn default_network(annotation: &str) -> Value {
    by_network(annotation).remove("default").unwrap_or_default()
}

fn pod_addresses(entry: &Value) -> Box<[IpAddr]> {
    one_of_each_family(["ip_addresses", "ip_address"].into_iter().flat_map(|key| strings(&entry[key])))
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

    fn identify(name: &str, keys: &[(&str, &'static str)]) -> Option<String> {
        let row = |wanted: &str| keys.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value);
        OvnKubernetes::default().identify(name, &row).map(|id| id.to_string())
    }

    #[test]
    fn only_the_default_networks_gateway_router_stands_for_its_node() {
        let is_a_nodes = |name| matches!(OvnKubernetes::default().router_port_role(name), RouterPortRole::Node(_));
        assert_eq!(["rtoj-GR_n1", "rtoj-GR_blue_n1"].map(is_a_nodes), [true, false]);
    }

    #[test]
    fn a_port_is_known_by_its_name_and_its_keys() {
        let of_pod = |namespace| [("pod", "true"), ("namespace", namespace)];
        let attached = [("pod", "true"), ("namespace", "my-ns"), ("k8s.ovn.org/nad", "my-ns/blue")];
        assert_eq!(identify("shop_web", &of_pod("shop")).unwrap(), "PodSwitchPort shop/web");
        assert_eq!(identify("k8s-tools_web", &of_pod("k8s-tools")).unwrap(), "PodSwitchPort k8s-tools/web");
        assert_eq!(identify("my.ns.blue_my-ns_web", &attached).unwrap(), "PodSwitchPort my-ns/web on my-ns/blue");
        assert_eq!(identify("shop.blue_shop_web", &of_pod("shop")), None);
        assert_eq!(identify("k8s-n1", &[]).unwrap(), "NodeSwitchPort n1");
    }
}
