//! The clusters that are measured.

use serde_json::{Value, json};

use crate::support::{app, cluster_policy, deny, ips, mac, namespace, node, pod, policy};

/// The first pod's number among the hosts of the pod network.
const FIRST_HOST: u32 = 16;

pub struct Workload {
    pub namespaces: Vec<Value>,
    pub pods: Vec<Value>,
    pub policies: Vec<Value>,
}

/// An IPv4 pod, annotated as ovn-kubernetes would.
pub fn cni_pod(path: &str, label: &str, index: u32) -> Value {
    let n = FIRST_HOST + index;
    let mut pod = pod(path, label, n);
    pod["status"]["podIPs"].as_array_mut().unwrap().pop();
    let network = json!({"default": {"ip_addresses": [format!("{}/16", ips(n)[0])], "mac_address": mac(n), "gateway_ips": [ips(1)[0]], "role": "primary"}});
    pod["metadata"]["annotations"] = json!({"k8s.ovn.org/pod-networks": network.to_string()});
    pod
}

pub fn from_app(path: &str, to: &str, from: &str, port: u32) -> Value {
    policy(
        path,
        json!({"podSelector": app(to), "ingress": [{"from": [{"podSelector": app(from)}], "ports": [{"port": port}]}]}),
    )
}

pub fn the_node() -> Value {
    let mut node = node("n1", &["192.0.2.1"]);
    let annotations = [
        ("node-subnets", r#"{"default":["10.128.0.0/16"]}"#),
        ("node-id", "2"),
        ("zone-name", "n1"),
        ("node-chassis-id", CHASSIS),
        ("host-cidrs", r#"["192.0.2.1/24"]"#),
        ("node-primary-ifaddr", r#"{"ipv4":"192.0.2.1/24"}"#),
        ("node-transit-switch-port-ifaddr", r#"{"ipv4":"100.88.0.2/16"}"#),
        ("node-encap-ips", r#"["192.0.2.1"]"#),
        ("l3-gateway-config", r#"{"default":{"mode":""}}"#),
    ];
    node["metadata"]["annotations"] =
        annotations.into_iter().map(|(key, value)| (format!("k8s.ovn.org/{key}"), value)).collect();
    node
}

pub const CHASSIS: &str = "6c1f0a52-3d5e-4a7b-9c11-2f0e8d4b7a01";

impl Workload {
    /// Each namespace has 25 pods and 10 policies.
    pub fn standard(namespaces: u32) -> Self {
        let mut workload = Self { namespaces: Vec::new(), pods: Vec::new(), policies: Vec::new() };
        for i in 0..namespaces {
            let (home, team) = (format!("ns{i}"), format!("t{}", i / 10));
            workload
                .namespaces
                .push(namespace(&home, json!({"team": team, "role": if i < 2 { "monitoring" } else { "app" }})));
            workload.pods.extend((0..25).map(|p| cni_pod(&format!("{home}/p{p}"), &format!("a{}", p % 5), i * 25 + p)));
            workload.policies.push(deny(&format!("{home}/deny"), &["Ingress", "Egress"]));
            workload.policies.extend(
                (0..5).map(|n| from_app(&format!("{home}/a{n}"), &format!("a{n}"), &format!("a{}", (n + 1) % 5), 8080)),
            );
            let egress = |name, to, port| json!({"podSelector": app(name), "policyTypes": ["Egress"], "egress": [{"to": [to], "ports": [port]}]});
            let monitoring = json!({"namespaceSelector": {"matchLabels": {"role": "monitoring"}}});
            let teammates = json!({"namespaceSelector": {"matchLabels": {"team": team}}, "podSelector": app("a1")});
            let public =
                json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]}});
            let specs = [
                (
                    "monitoring",
                    json!({"podSelector": {}, "ingress": [{"from": [monitoring], "ports": [{"port": 9090}]}]}),
                ),
                ("team", json!({"podSelector": app("a0"), "ingress": [{"from": [teammates]}]})),
                ("dns", egress("a2", json!({"namespaceSelector": {}}), json!({"protocol": "UDP", "port": 53}))),
                ("public", egress("a3", public, json!({"port": 443}))),
            ];
            workload.policies.extend(specs.map(|(name, spec)| policy(&format!("{home}/{name}"), spec)));
        }
        workload
    }

    /// One namespace, with 10,000 pods and 1,000 policies.
    pub fn one_namespace() -> Self {
        let label = |n: u32| format!("a{}", n % 1000);
        let mut policies: Vec<_> =
            (0..999).map(|n| from_app(&format!("ns0/a{n}"), &label(n), &label(n + 1), 8080)).collect();
        policies.push(deny("ns0/deny", &["Ingress", "Egress"]));
        let pods = (0..10_000).map(|p| cni_pod(&format!("ns0/p{p}"), &label(p), p)).collect();
        Self { namespaces: vec![namespace("ns0", json!({}))], pods, policies }
    }

    /// Adds 5,000 distinct selectors that cross namespaces, and 1,000 policies that select `ns2` by a label.
    pub fn with_selectors(mut self) -> Self {
        let count = self.namespaces.len();
        let rule = |name: String, i: usize, peer| {
            policy(&format!("ns{}/{name}", i % count), json!({"podSelector": app("a4"), "ingress": [{"from": [peer]}]}))
        };
        self.policies.extend((0..5000).map(|i| {
            let teams = json!({"matchExpressions": [{"key": "team", "operator": "In", "values": [format!("t{}", i % 20), format!("u{i}")]}]});
            rule(format!("cross{i}"), i, json!({"namespaceSelector": teams, "podSelector": app(&format!("a{}", i / 20 % 5))}))
        }));
        self.policies.extend(
            (0..1000).map(|i| {
                rule(format!("watch{i}"), i, json!({"namespaceSelector": {"matchLabels": {"watched": "yes"}}}))
            }),
        );
        self
    }

    /// Pads each pod to about 8 kB of JSON, as the API server returns it.
    pub fn with_real_pods(mut self) -> Self {
        for pod in &mut self.pods {
            let variables =
                (0..52).map(|n| json!({"name": format!("SETTING_NUMBER_{n}"), "value": "a value of the usual length"}));
            pod["spec"]["containers"][0]["env"] = variables.collect();
            for key in ["name", "instance", "version", "component"] {
                pod["metadata"]["labels"][format!("app.kubernetes.io/{key}")] = "storefront".into();
            }
        }
        self
    }

    /// Adds 100 cluster policies, each for one team, with three rules.
    pub fn with_cluster_policies(mut self) -> Self {
        self.policies.extend((0..100).map(|i| {
            let team = json!({"namespaces": {"matchLabels": {"team": format!("t{}", i % 20)}}});
            let port = json!([{"tcp": {"destinationPort": {"number": 7000 + i}}}]);
            let ingress = json!([{"action": "Pass", "from": [team]}, {"action": "Deny", "from": [{"pods": {"podSelector": app("a4")}}], "protocols": port}]);
            let egress = json!([{"action": "Deny", "to": [{"networks": ["198.51.100.0/24"]}], "protocols": port}]);
            cluster_policy(&format!("c{i}"), ["Admin", "Baseline"][i as usize % 2], i, json!({"subject": team, "ingress": ingress, "egress": egress}))
        }));
        self
    }
}
