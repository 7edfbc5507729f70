//! The objects and annotations by which a CNI, and not a policy of ours, decides what passes.

use crate::objects::Kind;

const GROUPS: [&str; 3] = ["kubeovn.io", "k8s.ovn.org", "k8s.cni.cncf.io"];
/// These only shape traffic or record a fact. A kind that we do not know is taken to do more.
const HARMLESS_KINDS: [&str; 5] = ["EgressQoS", "NetworkQoS", "QoSPolicy", "IP", "DNSNameResolver"];
/// Kube-OVN puts the name of an attachment in front of its own.
const ANNOTATION_ENDINGS: [&str; 6] = [
    ".kubernetes.io/logical_switch",
    ".kubernetes.io/security_groups",
    ".kubernetes.io/ip_address",
    ".kubernetes.io/ip_pool",
    "k8s.v1.cni.cncf.io/networks",
    "v1.multus-cni.io/default-network",
];

/// Whether an object of this API group and kind can open or close connections under either CNI.
pub fn bears_on_traffic(group: &str, kind: &str) -> bool {
    GROUPS.contains(&group) && !HARMLESS_KINDS.contains(&kind)
}

/// Whether an annotation with this key puts a pod on a network, at an address or into a security group.
pub fn places_a_pod(annotation: &str) -> bool {
    ANNOTATION_ENDINGS.iter().any(|ending| annotation.ends_with(ending))
}

pub fn is_annotation_of_a_cni(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or_default();
    ["ovn.kubernetes.io", "k8s.ovn.org", "cni.cncf.io"].iter().any(|ending| domain.ends_with(ending))
}

/// Whether the commands judge what a pod's annotation does, under the CNI that has it.
pub fn is_judged_annotation(key: &str) -> bool {
    ["ovn.kubernetes.io/logical_switch", "ovn.kubernetes.io/security_groups"].contains(&key)
}

/// Whether a field of this kind's spec is judged, or cannot open or close a connection.
pub fn is_judged_field(kind: Kind, field: &str) -> bool {
    let fields = match kind {
        Kind::Subnet => {
            "cidrBlock vpc default namespaces namespaceSelectors private allowSubnets acls allowEWTraffic protocol gateway \
             excludeIps mtu gatewayType gatewayNode gatewayNodeSelectors enableEcmp disableGatewayCheck enableDHCP \
             dhcpV4Options dhcpV6Options enableIPv6RA ipv6RAConfigs"
        }
        Kind::Vpc => "namespaces defaultSubnet staticRoutes vpcPeerings",
        Kind::SecurityGroup => "ingressRules egressRules allowSameGroupTraffic tier",
        Kind::EgressFirewall => "egress",
        Kind::UserDefinedNetwork | Kind::ClusterUserDefinedNetwork => "namespaceSelector topology layer2 layer3",
        _ => return false,
    };
    fields.split(' ').any(|known| known == field)
}
