//! Seeded random clusters in which the CNI's own objects have a say too.

use serde_json::{Value, json};

use super::objects::{OWN_NETWORK, annotated, text, with};
use super::random::{OUTSIDE_ADDRESSES, Random};

/// Each Subnet with its VPC and the number of its ranges. Two VPCs have the same ones.
pub const SUBNETS: [(&str, &str, u8); 5] = [
    ("ovn-default", "ovn-cluster", 0),
    ("vault", "ovn-cluster", 1),
    ("east-net", "east", 2),
    ("west-net", "west", 2),
    ("hub-net", "hub", 3),
];
pub const JOIN_RANGES: [&str; 2] = ["100.64.0.0/16", "fd00:64::/112"];
const GROUPS: [&str; 2] = ["db", "front-end"];

/// In both families.
pub fn ranges(number: u8) -> [String; 2] {
    [format!("10.{}.0.0/24", 128 + number), format!("fd00:1{number}::/112")]
}

pub struct Tenants {
    pub namespaces: Vec<Value>,
    /// The CNI's own, in an order in which it accepts them.
    pub objects: Vec<Value>,
    pub pods: Vec<Value>,
    pub policies: Vec<Value>,
}

pub fn of_kube_ovn(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kubeovn.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn of_ovn_kubernetes(kind: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": "k8s.ovn.org/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

impl Tenants {
    /// Pods of node n1 that have no address yet, and two NetworkPolicies.
    fn draw(random: &mut Random, pods: usize) -> Self {
        let objects = random.cluster(false);
        let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind).cloned();
        // The first has finished, and the second is on the host network.
        let pods = of_kind("Pod")
            .skip(2)
            .take(pods)
            .map(|pod| with(with(pod, "/spec/nodeName", "n1".into()), "/status", Value::Null));
        let policies = of_kind("NetworkPolicy").take(2).collect();
        Self { namespaces: of_kind("Namespace").collect(), objects: Vec::new(), pods: pods.collect(), policies }
    }

    /// With VPCs, a peering, private Subnets, their ACLs, and security groups.
    pub fn on_kube_ovn(seed: u64) -> Self {
        let random = &mut Random(fastrand::Rng::with_seed(seed));
        let mut tenants = Self::draw(random, 9);
        let spoke = random.pick(&["east", "west"]);
        for (vpc, peer, own, far, routed) in [("hub", spoke, 1, 2, 2), (spoke, "hub", 2, 1, 3)] {
            let hops = [format!("169.254.0.{far}"), format!("fd00:fe::{far}")];
            let routes = ranges(routed)
                .into_iter()
                .zip(hops)
                .map(|(cidr, hop)| json!({"cidr": cidr, "nextHopIP": hop, "policy": "policyDst"}));
            let peering =
                json!({"remoteVpc": peer, "localConnectIP": format!("169.254.0.{own}/30,fd00:fe::{own}/126")});
            tenants.objects.push(of_kube_ovn(
                "Vpc",
                vpc,
                json!({"vpcPeerings": [peering], "staticRoutes": routes.collect::<Value>()}),
            ));
        }
        tenants.objects.push(of_kube_ovn("Vpc", if spoke == "east" { "west" } else { "east" }, json!({})));
        for (name, vpc, number) in &SUBNETS[1..] {
            tenants.objects.push(of_kube_ovn("Subnet", name, random.subnet(name, vpc, *number)));
        }
        for (at, name) in GROUPS.into_iter().enumerate() {
            tenants.objects.push(of_kube_ovn("SecurityGroup", name, random.security_group(at)));
        }
        for (at, pod) in tenants.pods.iter_mut().enumerate() {
            *pod = annotated(pod.take(), "ovn.kubernetes.io/logical_switch", SUBNETS[at % SUBNETS.len()].0);
            if let Some(groups) = random.pick(&[None, None, None, Some("db"), Some("front-end"), Some("db,front-end")])
            {
                *pod = annotated(pod.take(), "ovn.kubernetes.io/security_groups", groups);
            }
        }
        tenants
    }

    /// With EgressFirewalls. The namespace `red` is on the default network, and the other two have networks of their own
    /// with the same addresses.
    pub fn on_ovn_kubernetes(seed: u64) -> Self {
        let random = &mut Random(fastrand::Rng::with_seed(seed));
        let mut tenants = Self::draw(random, 7);
        for namespace in &mut tenants.namespaces[1..] {
            namespace["metadata"]["labels"][OWN_NETWORK] = "".into();
        }
        let flat = json!({"topology": "Layer2", "layer2": {"role": "Primary", "subnets": ["10.201.0.0/24"]}});
        let routed = json!({"topology": "Layer3", "layer3": {"role": "Primary", "subnets": [{"cidr": "10.201.0.0/23", "hostSubnet": 24}]}});
        let shared =
            json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "green"}}, "network": routed});
        tenants.objects.extend([
            of_ovn_kubernetes("UserDefinedNetwork", json!({"namespace": "blue", "name": "flat"}), flat),
            of_ovn_kubernetes("ClusterUserDefinedNetwork", json!({"name": "tenant"}), shared),
        ]);
        for namespace in &tenants.namespaces {
            let metadata = json!({"namespace": text(namespace, "name"), "name": "default"});
            let rules: Value = (0..4).map(|_| random.firewall_rule()).collect();
            tenants.objects.push(of_ovn_kubernetes("EgressFirewall", metadata, json!({"egress": rules})));
        }
        tenants
    }
}

impl Random {
    /// The range of a Subnet, of the outside, or of everything, with the number of its family.
    fn range(&mut self) -> (u8, String) {
        let family = self.0.usize(..2);
        let range = match self.0.u8(..7) {
            number @ 0..4 => ranges(number)[family].clone(),
            4 => format!("{}/{}", OUTSIDE_ADDRESSES[0][family], [32, 128][family]),
            _ => ["0.0.0.0/0", "::/0"][family].to_owned(),
        };
        ([4, 6][family], range)
    }

    fn subnet(&mut self, name: &str, vpc: &str, number: u8) -> Value {
        // No two ACLs share a priority, since OVN may then follow either.
        let acl = |(at, priority): (usize, u16)| {
            let ((family, range), side) = (self.range(), self.pick(&["src", "dst"]));
            let traffic = self.pick(&[
                "ip",
                "ip",
                "tcp",
                "tcp.dst == {80, 443}",
                "udp.dst < 100",
                "!(tcp.dst == 81)",
                "(icmp || sctp)",
            ]);
            json!({
                "direction": if at.is_multiple_of(2) { "from-lport" } else { "to-lport" }, "priority": priority,
                "match": format!("ip{family}.{side} == {range} && {traffic}"),
                "action": self.pick(&["allow-related", "allow", "drop", "reject"]),
            })
        };
        let acls: Value = [900, 1500, 1950, 1999, 2002, 2500].into_iter().enumerate().map(acl).collect();
        let allowed: Vec<_> = (0..2).map(|_| self.range().1).collect();
        json!({
            "vpc": vpc, "cidrBlock": ranges(number).join(","), "protocol": "Dual", "acls": acls,
            "private": name == "vault" || self.0.u8(..5) == 0, "allowSubnets": allowed, "allowEWTraffic": self.0.bool(),
        })
    }

    /// A group may name itself or an earlier one.
    fn security_group(&mut self, position: usize) -> Value {
        let tier = self.pick(&[0, 0, 1]);
        let mut rule = |index: usize| {
            let (family, range) = self.range();
            let mut rule = json!({
                "ipVersion": format!("ipv{family}"), "priority": 1 + 2 * index + position,
                "policy": self.pick(&["allow", "allow", "allow", "drop", if tier == 0 { "pass" } else { "allow" }]),
                "protocol": self.pick(&["all", "all", "tcp", "udp", "icmp"]), "portRangeMin": 53, "portRangeMax": 80,
                "remoteType": "address", "remoteAddress": range,
            });
            if self.0.u8(..4) == 0 {
                (rule["remoteType"], rule["remoteSecurityGroup"]) =
                    ("securityGroup".into(), self.pick(&GROUPS[..=position]).into());
            }
            rule
        };
        let [ingress, egress] = [(); 2].map(|()| (0..6).map(&mut rule).collect::<Value>());
        json!({"tier": tier, "allowSameGroupTraffic": self.0.bool(), "ingressRules": ingress, "egressRules": egress})
    }

    fn firewall_rule(&mut self) -> Value {
        let to = match self.0.u8(..5) {
            0 => json!({"nodeSelector": {"matchLabels": {"name": self.pick(&["n1", "n2"])}}}),
            _ => {
                json!({"cidrSelector": self.pick(&["0.0.0.0/0", "0.0.0.0/0", "::/0", "203.0.113.0/25", "2001:db8::/48"])})
            }
        };
        let mut rule = json!({"type": self.pick(&["Allow", "Deny", "Deny"]), "to": to});
        if self.0.bool() {
            rule["ports"] = json!([{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": self.pick(&[80, 81])}]);
        }
        rule
    }
}
