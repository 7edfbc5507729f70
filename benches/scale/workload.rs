//! The clusters that are measured.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::launch::{kube_ovn_node, ovnkube_node};
use crate::support::{annotated, app, cluster_policy, deny, ips, mac, name, namespace, pod, policy};

/// The first pod's number among the hosts of the pod network.
const FIRST_HOST: u32 = 16;
const PODS_PER_NODE: usize = 100;

#[derive(Clone)]
pub struct Workload {
    pub nodes: Vec<Value>,
    pub namespaces: Vec<Value>,
    pub pods: Vec<Value>,
    pub policies: Vec<Value>,
}

/// An IPv4 pod on node n1, annotated as ovn-kubernetes would.
pub fn cni_pod(path: &str, label: &str, index: u32) -> Value {
    pod_at(path, label, FIRST_HOST + index, 16)
}

/// A pod with the labels and ports of this one, at host `n` of a pod network in which each node has a /24.
pub fn copy_at(pod: &Value, path: &str, n: u32) -> Value {
    let mut copy = pod_at(path, "", n, 24);
    copy["metadata"]["labels"] = pod["metadata"]["labels"].clone();
    copy["spec"]["containers"] = pod["spec"]["containers"].clone();
    copy
}

/// At host `n` of the pod network, on the node whose subnet holds that.
fn pod_at(path: &str, label: &str, n: u32, subnet_length: u32) -> Value {
    let subnet = n >> (32 - subnet_length);
    let gateway = (subnet << (32 - subnet_length)) + 1;
    let mut pod = pod(path, label, n);
    pod["spec"]["nodeName"] = format!("n{}", subnet + 1).into();
    pod["status"]["podIPs"].as_array_mut().unwrap().pop();
    let network = json!({"default": {"ip_addresses": [format!("{}/{subnet_length}", ips(n)[0])], "mac_address": mac(n), "gateway_ips": [ips(gateway)[0]], "role": "primary"}});
    pod["metadata"]["annotations"] = json!({"k8s.ovn.org/pod-networks": network.to_string()});
    pod
}

pub fn ask_kube_ovn_for_its_address(pod: &mut Value) {
    pod["metadata"]["annotations"] = json!({"ovn.kubernetes.io/ip_address": pod["status"]["podIP"]});
}

pub fn is_local(pod: &Value) -> bool {
    pod["spec"]["nodeName"] == "n1"
}

pub fn from_app(path: &str, to: &str, from: &str, port: u32) -> Value {
    policy(
        path,
        json!({"podSelector": app(to), "ingress": [{"from": [{"podSelector": app(from)}], "ports": [{"port": port}]}]}),
    )
}

/// The node with this number, counted from 1, with what the cluster manager of ovn-kubernetes would give it.
fn cni_node(number: u32, subnet_length: u32) -> Value {
    let subnet = format!("{}/{subnet_length}", ips((number - 1) << (32 - subnet_length))[0]);
    let transit = Ipv4Addr::from(0x6458_0001 + number);
    let annotations = [
        ("node-subnets", json!({"default": [subnet]}).to_string()),
        ("node-id", (number + 1).to_string()),
        ("node-transit-switch-port-ifaddr", json!({"ipv4": format!("{transit}/16")}).to_string()),
    ];
    annotations
        .into_iter()
        .fold(ovnkube_node(number), |node, (key, value)| annotated(node, &format!("k8s.ovn.org/{key}"), value))
}

#[derive(Clone, Copy)]
pub enum Policies {
    /// Ten in each namespace, one of which names every pod.
    Scale,
    /// Four in each namespace, two of which name pods of half the namespaces.
    LargePeers,
}

impl Policies {
    pub fn for_namespaces(self, namespaces: u32) -> Vec<Value> {
        (0..namespaces).flat_map(|i| self.for_namespace(i)).collect()
    }

    fn for_namespace(self, i: u32) -> Vec<Value> {
        let named = |name, spec| policy(&format!("ns{i}/{name}"), spec);
        let ingress =
            |from, port: u32| json!({"podSelector": {}, "ingress": [{"from": from, "ports": [{"port": port}]}]});
        let egress = |name, to, port| json!({"podSelector": app(name), "policyTypes": ["Egress"], "egress": [{"to": [to], "ports": [port]}]});
        let monitoring = json!([{"namespaceSelector": {"matchLabels": {"role": "monitoring"}}}]);
        let mut policies = vec![named("monitoring", ingress(monitoring, 9090))];
        match self {
            Self::Scale => {
                let teammates =
                    json!({"namespaceSelector": {"matchLabels": {"team": team(i)}}, "podSelector": app("a1")});
                let public = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]}});
                let chain = |n| from_app(&format!("ns{i}/a{n}"), &format!("a{n}"), &format!("a{}", (n + 1) % 5), 8080);
                policies.extend((0..5).map(chain));
                policies.extend([
                    deny(&format!("ns{i}/deny"), &["Ingress", "Egress"]),
                    named("team", json!({"podSelector": app("a0"), "ingress": [{"from": [teammates]}]})),
                    named(
                        "dns",
                        egress("a2", json!({"namespaceSelector": {}}), json!({"protocol": "UDP", "port": 53})),
                    ),
                    named("public", egress("a3", public, json!({"port": 443}))),
                ]);
            }
            Self::LargePeers => {
                let half = json!({"matchLabels": {"half": "0"}});
                let of_half = |name| json!({"namespaceSelector": half, "podSelector": app(name)});
                let callers = json!([{"podSelector": app("a1")}, of_half("a3"), of_half("a4")]);
                policies.extend([
                    named("own", json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]})),
                    named("callers", ingress(callers, 8080)),
                    named("out", egress("a2", json!({"namespaceSelector": half}), json!({"port": 443}))),
                ]);
            }
        }
        policies
    }
}

fn team(namespace: u32) -> String {
    format!("t{}", namespace / 10)
}

impl Workload {
    /// Each namespace has 25 pods, all on node n1, and the policies of the scale workload.
    pub fn standard(namespaces: u32) -> Self {
        Self::scale(namespaces, 25)
    }

    /// The same with this many pods in each namespace.
    pub fn scale(namespaces: u32, size: u32) -> Self {
        let labels = |i: u32| json!({"team": team(i), "half": (i % 2).to_string(), "role": if i < 2 { "monitoring" } else { "app" }});
        let pod = |n: u32| cni_pod(&format!("ns{}/p{}", n / size, n % size), &format!("a{}", n % 5), n);
        Self {
            nodes: vec![cni_node(1, 16)],
            namespaces: (0..namespaces).map(|i| namespace(&format!("ns{i}"), labels(i))).collect(),
            pods: (0..namespaces * size).map(pod).collect(),
            policies: Policies::Scale.for_namespaces(namespaces),
        }
    }

    pub fn spread(self) -> Self {
        self.spread_by(PODS_PER_NODE)
    }

    /// Deals the pods at random to nodes that have a /24 each, at scattered
    /// addresses. Every node gets as many pods of one app as of another.
    pub fn spread_by(mut self, pods_per_node: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let nodes = self.pods.len().div_ceil(pods_per_node) as u32;
        let mut hosts_by_app = [const { Vec::new() }; 5];
        for node in 0..nodes {
            let mut hosts: Vec<_> = ((node << 8) + 3..(node << 8) + 255).collect();
            rng.shuffle(&mut hosts);
            (0..pods_per_node).for_each(|n| hosts_by_app[n % 5].push(hosts[n]));
        }
        hosts_by_app.iter_mut().for_each(|hosts| rng.shuffle(hosts));
        for (n, pod) in self.pods.iter_mut().enumerate() {
            *pod = copy_at(pod, &name(pod), hosts_by_app[n % 5][n / 5]);
        }
        Self { nodes: (1..=nodes).map(|number| cni_node(number, 24)).collect(), ..self }
    }

    /// Asks Kube-OVN for the addresses that the pods have.
    pub fn for_kube_ovn(mut self) -> Self {
        self.pods.iter_mut().for_each(ask_kube_ovn_for_its_address);
        Self { nodes: (1..=self.nodes.len() as u32).map(kube_ovn_node).collect(), ..self }
    }

    pub fn has_admin_policies(&self) -> bool {
        self.policies.iter().any(|policy| policy["kind"] == "AdminNetworkPolicy")
    }

    /// The prefix length of a node's subnet.
    pub fn subnet_length(&self) -> u32 {
        if self.nodes.len() == 1 { 16 } else { 24 }
    }

    /// One namespace, with 10,000 pods and 1,000 policies.
    pub fn one_namespace() -> Self {
        let label = |n: u32| format!("a{}", n % 1000);
        let mut policies: Vec<_> =
            (0..999).map(|n| from_app(&format!("ns0/a{n}"), &label(n), &label(n + 1), 8080)).collect();
        policies.push(deny("ns0/deny", &["Ingress", "Egress"]));
        let pods = (0..10_000).map(|p| cni_pod(&format!("ns0/p{p}"), &label(p), p)).collect();
        Self { nodes: vec![cni_node(1, 16)], namespaces: vec![namespace("ns0", json!({}))], pods, policies }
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
