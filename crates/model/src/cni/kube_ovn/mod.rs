//! Kube-OVN: a switch for each subnet, across nodes, in one central database.

mod acls;
mod policy_annotations;
mod survey;

use std::collections::BTreeSet;
use std::net::IpAddr;

pub use acls::JOIN_SUBNET;
use policy_annotations::DEFAULT_PROVIDER;
pub use policy_annotations::POLICY_ANNOTATIONS;

use super::{
    Annotations, Cni, CniName, DetectedSettings, Exemptions, Hairpin, Layout, PolicyOptions, PrimaryNetwork,
    Priorities, Profile, RouterPortRole, RowKeys, StartUp, one_of_each_family,
};
use crate::objects::{
    Attachment, Cluster, EndpointKind, Family, GroupMembership, Id, Kind, Name, Network, NetworkRequest, NodeNetwork,
    Pod, Scope,
};

const IP_ADDRESS: &str = "ovn.kubernetes.io/ip_address";
const IP_POOL: &str = "ovn.kubernetes.io/ip_pool";
const SUBNET: &str = "ovn.kubernetes.io/logical_switch";
const VM_NAME: &str = "ovn.kubernetes.io/virtualmachine";
/// A pod has such annotations for each network. The network's provider comes before these.
const ADDRESS_SUFFIX: &str = ".kubernetes.io/ip_address";
const ROUTER_SUFFIX: &str = ".kubernetes.io/logical_router";
const GROUPS_SUFFIX: &str = ".kubernetes.io/security_groups";

pub fn reads_annotation(key: &str) -> bool {
    key.ends_with(ADDRESS_SUFFIX)
        || key.ends_with(ROUTER_SUFFIX)
        || key.ends_with(GROUPS_SUFFIX)
        || [IP_POOL, SUBNET, VM_NAME].contains(&key)
        || POLICY_ANNOTATIONS.contains(&key)
}

#[derive(Clone, Debug, Default)]
pub struct KubeOvn {
    /// The gateways and DHCP servers outside OVN, as underlay subnets have them.
    pub gateway_address: Vec<IpAddr>,
    pub gateway_check: GatewayCheck,
    pub np_enforcement: NpEnforcement,
    /// The name of the default VPC, unless it is the usual one.
    pub cluster_router: Option<String>,
}

/// How a starting pod checks its IPv4 gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum GatewayCheck {
    #[default]
    Arp,
    Ping,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum NpEnforcement {
    #[default]
    Standard,
    Lax,
}

static PROFILE: Profile = Profile {
    name: CniName::KubeOvn,
    layout: Layout::Central,
    // Its security groups have the priorities from 2003 up in both tiers, and must go first.
    // It lets nodes past those and past a private subnet at 3000, but only while it enforces NetworkPolicy itself.
    // The deny and the allow are its own, so that the ACLs of a Subnet rank against them as they did.
    priorities: Priorities { deny: 2000, allow: 2001, spare: 0..0, probes: Some(3000), top_of_baseline: 2002 },
    // Only strict admission must tell the port of a virtual IP from that of a pod.
    watched_kinds: [&[Kind::Subnet], &[Kind::Vip]],
    traffic_kinds: &[Kind::Vpc, Kind::SecurityGroup],
    markers: &[],
    peers_with_pod_selector: EndpointKind::Pod,
    peers_without_pod_selector: EndpointKind::Pod,
    may_lack_load_balancers: true,
    has_vpcs: true,
    own_network_label: None,
    dpu_host_labels: &[],
    has_management_port: false,
};

impl Cni for KubeOvn {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn complete_pod(&self, pod: &mut Pod, annotations: &Annotations, instance: Option<&Name>) {
        let vpc_of = |provider: &str| {
            self.vpc(annotations.ending_in(ROUTER_SUFFIX).find(|(own, _)| *own == provider).map_or("", |(_, vpc)| vpc))
        };
        if pod.annotated {
            pod.addresses = one_of_each_family(annotations.get(IP_ADDRESS).split(','));
        }
        if pod.is_scheduled() {
            // A provider without `.ovn` is not an OVN network: Kube-OVN only assigns its addresses.
            let on_ovn = annotations.ending_in(ADDRESS_SUFFIX).filter(|(provider, _)| provider.contains(".ovn"));
            let attachment = |(provider, addresses): (&str, &str)| Attachment {
                name: attachment_of(provider),
                addresses: one_of_each_family(addresses.split(',')),
                address_space: vpc_of(provider),
                subnets: Box::default(),
            };
            pod.attachments = on_ovn.map(attachment).collect();
        }
        pod.has_only_attachments = !pod.attachments.is_empty() && annotations.find(IP_ADDRESS).is_none();
        pod.address_space = vpc_of(DEFAULT_PROVIDER);
        let mut placement = NetworkRequest { memberships: memberships(annotations), ..NetworkRequest::default() };
        if pod.addresses.is_empty() {
            let texts = || [IP_ADDRESS, IP_POOL].into_iter().flat_map(|key| annotations.get(key).split([',', ';']));
            placement.subnet = annotations.find(SUBNET).filter(|name| !name.is_empty()).map(Name::from);
            placement.addresses = one_of_each_family(texts());
            placement.has_pool = texts().filter(|text| !text.trim().is_empty()).count() > placement.addresses.len();
        }
        pod.placement = (placement != NetworkRequest::default()).then(|| placement.into());
        pod.vm_name = match annotations.get(VM_NAME) {
            "" => instance.cloned(),
            vm_name => Some(vm_name.into()),
        };
    }

    fn exemptions(&self, _shown: &DetectedSettings) -> Exemptions {
        let pings_over_ipv4 = self.gateway_check == GatewayCheck::Ping;
        Exemptions {
            icmp: false,
            // The source is the Service's VIP, which any pod could forge. The switch's own mark cannot be.
            hairpin: Hairpin::Loopback,
            start_up: Some(StartUp { outside_gateways: self.gateway_address.clone(), pings_over_ipv4 }),
        }
    }

    fn port_name(&self, port: &Id) -> String {
        let (pod, attachment) = port.pod_and_attachment();
        let suffix = attachment.map(|attachment| format!(".{}", provider_of(attachment))).unwrap_or_default();
        format!("{pod}.{}{suffix}", port.namespace)
    }

    fn identify(&self, port_name: &str, row: RowKeys) -> Option<Id> {
        let owner = row("pod").and_then(|pod| pod.split_once('/'));
        if let (Some(node), None) = (port_name.strip_prefix("node-"), owner) {
            return Some(Id::global(Kind::NodeSwitchPort, node));
        }
        // It records the owner of every pod's port. Others, such as a node's gateway port, can have a dot in their name too.
        if owner.is_none() && row("vendor") == Some("kube-ovn") {
            return None;
        }
        // A pod's name may hold dots, so only the recorded owner tells the
        // attachment `web.shop.net.ovn` from pod `web.shop.net` in namespace `ovn`.
        if let Some((namespace, pod)) = owner
            && let Some(provider) = port_name.strip_prefix(&format!("{pod}.{namespace}."))
        {
            return Some(Id::pod_port(namespace, pod, Some(&attachment_of(provider))));
        }
        let (pod, namespace) = port_name.rsplit_once('.')?;
        let is_main = owner.is_none_or(|(owner_namespace, _)| owner_namespace == namespace);
        is_main.then(|| Id::pod_port(namespace, pod, None))
    }

    fn node_of<'a>(&self, port: &'a Id) -> &'a str {
        &port.name
    }

    fn address_space(&self, _row: RowKeys) -> Network {
        Network::DEFAULT
    }

    fn vpc(&self, name: &str) -> Network {
        let is_default = name.is_empty() || name == self.cluster_router.as_deref().unwrap_or("ovn-cluster");
        if is_default { Network::DEFAULT } else { Network::separate(name) }
    }

    fn primary_network(&self, _cluster: &Cluster, _namespace: &Name) -> PrimaryNetwork {
        PrimaryNetwork::Default
    }

    fn network_of(&self, _cluster: &Cluster, _namespace: &Name, attachment: &str) -> Option<Network> {
        Some(Network::attachment(attachment))
    }

    fn policy_options(&self, annotations: &Annotations, scope: &Scope) -> PolicyOptions {
        match scope {
            Scope::Namespace => {
                policy_annotations::of_network_policy(annotations, self.np_enforcement == NpEnforcement::Lax)
            }
            Scope::Cluster { .. } => policy_annotations::of_cluster_policy(annotations),
        }
    }

    /// Every subnet but the one that joins the nodes.
    fn awaits_pods(&self, switch: RowKeys, has_node_port: bool) -> bool {
        (switch("vendor") == Some("kube-ovn") || switch("subnet").is_some()) && !has_node_port
    }

    fn router_port_role(&self, _port_name: &str) -> RouterPortRole {
        RouterPortRole::Gateway
    }

    fn node_network(&self, annotations: &Annotations) -> NodeNetwork {
        NodeNetwork {
            join: one_of_each_family(annotations.get(IP_ADDRESS).split(',')).into(),
            ..NodeNetwork::default()
        }
    }

    /// The address of the node's port counts only in a family that has no InternalIP,
    /// since masqueraded Service traffic comes from it too.
    fn probe_addresses(&self, cluster: &Cluster, node: &Name, space: &Network) -> Vec<IpAddr> {
        let internal = cluster.node(&Id::global(Kind::Node, node.clone())).map_or(&[][..], |node| &node.internal);
        // A node has no port in a custom VPC.
        if space.is_separate() {
            return internal.to_vec();
        }
        let port =
            cluster.port(&Id::global(Kind::NodeSwitchPort, node.clone())).map_or(&[][..], |port| &port.addresses);
        let lacks_family = |address: &&IpAddr| internal.iter().all(|own| Family::of(*own) != Family::of(**address));
        internal.iter().chain(port.iter().filter(lacks_family)).copied().collect()
    }

    fn link_ranges(&self) -> &[ipnet::IpNet] {
        &[]
    }

    fn host_network_namespaces(&self) -> &[String] {
        &[]
    }

    fn host_addresses(&self, _cluster: &Cluster, _node: &Name, _shown: &DetectedSettings) -> Vec<IpAddr> {
        Vec::new()
    }
}

fn memberships(annotations: &Annotations) -> Vec<GroupMembership> {
    let mut memberships = BTreeSet::new();
    for (provider, groups) in annotations.ending_in(GROUPS_SUFFIX) {
        let network =
            if provider == DEFAULT_PROVIDER { Network::DEFAULT } else { Network::attachment(&attachment_of(provider)) };
        let groups = groups.split(',').map(str::trim).filter(|group| !group.is_empty());
        memberships.extend(groups.map(|group| GroupMembership { group: group.into(), network: network.clone() }));
    }
    Vec::from_iter(memberships)
}

/// Turns `name.namespace.ovn` into `namespace/name`. A provider that ends in an interface's name is returned unchanged.
fn attachment_of(provider: &str) -> Name {
    let definition = provider.strip_suffix(".ovn").and_then(|rest| rest.rsplit_once('.'));
    definition.map_or_else(|| provider.into(), |(name, namespace)| format!("{namespace}/{name}").into())
}

fn provider_of(attachment: &str) -> String {
    attachment
        .split_once('/')
        .map_or_else(|| attachment.to_owned(), |(namespace, name)| format!("{name}.{namespace}.ovn"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify(name: &str, pod: Option<&str>) -> Option<String> {
        KubeOvn::default().identify(name, &|_| pod).map(|id| id.to_string())
    }

    #[test]
    fn the_recorded_owner_tells_an_attachment_from_a_pod_with_dots_in_its_name() {
        assert_eq!(identify("a.b.shop", Some("shop/a.b")).unwrap(), "PodSwitchPort shop/a.b");
        assert_eq!(
            identify("node-exporter.shop", Some("shop/node-exporter")).unwrap(),
            "PodSwitchPort shop/node-exporter"
        );
        assert_eq!(identify("node-n1.example", None).unwrap(), "NodeSwitchPort n1.example");
        assert_eq!(identify("web.shop.a.b.lab.ovn", Some("shop/web")).unwrap(), "PodSwitchPort shop/web on lab/a.b");
        assert_eq!(identify("web.ovn.net.ovn.ovn", Some("ovn/web")).unwrap(), "PodSwitchPort ovn/web on ovn/net");
        assert_eq!(identify("web.shop.net.ovn", Some("ovn/web.shop.net")).unwrap(), "PodSwitchPort ovn/web.shop.net");
    }
}
