//! Seeded changes to everything that policies depend on, beside a real `ovn-controller`.
//!
//! The values are few, so that the flows of different ACLs often coincide. That is when OVN goes wrong.
//! `FLOWS_SEED` picks another history, and `FLOWS_STEPS` a longer one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cnis::kube_ovn;
use crate::networks::add_switch;
use crate::packets::{add_router, attach_router};
use crate::support::datapath::Datapath;
use crate::support::flows::assert_flows_follow_rows;
use crate::support::random::Random;
use crate::support::*;

const NAMESPACES: [&str; 4] = ["red", "green", "blue", "own"];
const PODS: u32 = 32;
/// Under ovn-kubernetes, the last namespace is on this network.
const OWN: UserNetwork = UserNetwork { attachment: "own/net", name: "own_net", topology: "layer2" };
const WILDCARD: &str = "*.cdn.example";

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    OvnKubernetes,
    KubeOvn,
}

#[test]
fn under_ovn_kubernetes() {
    churn(Layout::OvnKubernetes, Ovn::New);
}

#[test]
fn under_kube_ovn() {
    churn(Layout::KubeOvn, Ovn::New);
}

#[test]
fn under_kube_ovn_on_ovn_23_03() {
    churn(Layout::KubeOvn, Ovn::Old);
}

#[test]
#[ignore = "OVN 26.03 comes from Debian unstable, which moves"]
fn under_ovn_kubernetes_on_ovn_26_03() {
    churn(Layout::OvnKubernetes, Ovn::Newest);
}

#[test]
#[ignore = "OVN 26.03 comes from Debian unstable, which moves"]
fn under_kube_ovn_on_ovn_26_03() {
    churn(Layout::KubeOvn, Ovn::Newest);
}

fn churn(layout: Layout, ovn: Ovn) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, steps) = (number("FLOWS_SEED", 1), number("FLOWS_STEPS", 60));
    let stack = lay_out(layout, ovn);
    let mut cluster = Cluster { stack: &stack, layout, random: Random(fastrand::Rng::with_seed(seed)), has_n3: false };
    cluster.populate();
    let datapath = Datapath::start(&stack.site);
    let local = (0..PODS).filter(|index| node_of(*index) == "n1");
    datapath.claim(&local.flat_map(|index| cluster.ports(index)).map(|(port, ..)| port.name).collect::<Vec<_>>());
    let _controller = stack.controller(&["--dns-max-addresses=4"]);

    for step in 0..steps {
        // Several changes can reach the node at once, or one by one.
        let changes: Vec<_> = (0..cluster.random.pick(&[1, 2, 3])).map(|_| cluster.change()).collect();
        stack.settle();
        assert_flows_follow_rows(&stack.site, &datapath, &format!("step {step} of seed {seed}, {changes:?}"));
    }
}

fn lay_out(layout: Layout, ovn: Ovn) -> Stack {
    let (stack, second) = match layout {
        Layout::OvnKubernetes => (Stack::new(ovn), "n2"),
        Layout::KubeOvn => (kube_ovn(ovn), "second"),
    };
    if layout == Layout::OvnKubernetes {
        add_router(&stack.site, "n1");
        add_switch(&stack, OWN);
        stack.api.install_attachment_crd();
    }
    stack.site.nbctl(&format!("ls-add {second}"));
    attach_router(&stack.site, second, "0a:00:00:00:01:01", "10.129.0.1/16");
    stack.api.install_crd();
    stack.api.install_admin_crds();
    stack.api.install_staged_crd();
    stack.api.install_extended_crd();
    stack.api.install_open_crd("kubeovn.io/v1", "DNSNameResolver", "Cluster");
    stack
}

/// Three pods in four are on the node that runs `ovn-controller`.
fn node_of(index: u32) -> &'static str {
    if index < PODS * 3 / 4 { "n1" } else { "n2" }
}

fn path_of(index: u32) -> String {
    format!("{}/p{index}", NAMESPACES[index as usize % NAMESPACES.len()])
}

struct Cluster<'a> {
    stack: &'a Stack,
    layout: Layout,
    random: Random,
    has_n3: bool,
}

impl Cluster<'_> {
    fn populate(&mut self) {
        NAMESPACES.into_iter().for_each(|name| drop(self.label_namespace(name)));
        if self.layout == Layout::OvnKubernetes {
            self.stack.api.apply(&primary_network(OWN, "10.128.0.0/16"));
        }
        (1..=2).for_each(|number| drop(self.label_node(number)));
        (0..PODS).for_each(|index| drop(self.replace_pod(index)));
        (0..14).for_each(|index| drop(self.write_policy(index)));
        self.stack.api.apply(&deny("red/always", &["Ingress"]));
        NAMESPACES.into_iter().for_each(|name| drop(self.stack.api.apply(&common_policy(name))));
        NAMESPACES.into_iter().for_each(|name| drop(self.stack.api.apply(&policy_of_rare_app(name))));
        ["x", "y"].into_iter().for_each(|team| drop(self.stack.api.apply(&policy_of_team(team))));
        self.stack.api.apply(&resolver());
        self.write_backends();
        ["red", "green", "own"].into_iter().for_each(|name| drop(self.write_extended_policy(name)));
    }

    /// Makes one change, and describes it.
    fn change(&mut self) -> String {
        let (pod, policy) = (self.random.0.u32(..PODS), self.random.0.usize(..14));
        let (namespace, node) = (self.random.pick(&NAMESPACES), self.random.0.u32(1..=2));
        match self.random.0.u8(..24) {
            0..10 => self.relabel_pod(pod),
            10..12 => self.replace_pod(pod),
            12 => self.label_namespace(namespace),
            13 => self.label_node(node),
            14 => self.add_or_delete_node(),
            15 => self.answer_a_lookup(),
            16..19 => self.write_backends(),
            19 => self.write_extended_policy(namespace),
            _ => self.write_policy(policy),
        }
    }

    fn app(&mut self) -> &'static str {
        self.random.pick(&["a", "a", "b", "b", "c"])
    }

    fn relabel_pod(&mut self, index: u32) -> String {
        let app = self.app();
        let patch = json!({"metadata": {"labels": {"app": app}}});
        self.stack.api.call("PATCH", &api::path(&pod(&path_of(index), app, 0)), &patch);
        format!("pod {} becomes {app}", path_of(index))
    }

    /// Each of a pod's ports, with its switch and its host number.
    fn ports(&self, index: u32) -> Vec<(StandInPort, &'static str, u32)> {
        let (path, host) = (path_of(index), 16 + index);
        if self.layout == Layout::OvnKubernetes {
            let main = (StandInPort::of_ovn_kubernetes(&path, None), node_of(index), host);
            let own = (StandInPort::of_ovn_kubernetes(&path, Some(OWN)), OWN.name, host);
            return [main].into_iter().chain(path.starts_with("own/").then_some(own)).collect();
        }
        // Each namespace has its subnet, and the pods of one are attached to the other subnet too.
        let switch = if index.is_multiple_of(2) { "subnet" } else { "second" };
        let attachment = (StandInPort::of_kube_ovn(&path, Some("net.own.ovn"), "subnet"), "subnet", 100 + index);
        let main = (StandInPort::of_kube_ovn(&path, None, switch), switch, host);
        [main].into_iter().chain(path.starts_with("own/").then_some(attachment)).collect()
    }

    /// The new pod has the old one's name and address, a new port, and perhaps other numbers for its named ports.
    fn replace_pod(&mut self, index: u32) -> String {
        let mut pod = with(pod(&path_of(index), self.app(), 16 + index), "/spec/nodeName", node_of(index).into());
        pod["spec"]["serviceAccountName"] = self.app().into();
        let http = self.random.pick(&[80, 80, 80, 80, 80, 443]);
        pod["spec"]["containers"][0]["ports"] =
            json!([{"name": "http", "containerPort": http}, {"name": "metrics", "containerPort": 9090}]);
        let _ = self.stack.api.try_call("DELETE", &api::path(&pod), &json!({"gracePeriodSeconds": 0}));
        self.stack.api.apply(&pod);
        for (port, switch, host) in self.ports(index) {
            self.stack.site.nbctl(&format!("--if-exists lsp-del {}", port.name));
            self.stack.site.nbctl(&port.add_to(switch, host));
        }
        format!("pod {} is replaced", path_of(index))
    }

    fn label_namespace(&mut self, name: &str) -> String {
        let mut labels = json!({"team": self.random.pick(&["x", "x", "y"])});
        if self.layout == Layout::OvnKubernetes && name == "own" {
            labels[OWN_NETWORK] = "".into();
        }
        let levels = self.random.pick(&["", "", "", r#"{"allow": "info", "deny": "info"}"#]);
        self.stack.api.apply(&logging(namespace(name, labels), levels));
        format!("namespace {name} is relabelled")
    }

    fn node(&mut self, number: u32) -> Value {
        let addresses = [format!("192.0.2.{number}"), format!("192.0.2.1{number}")];
        let node = node(&format!("n{number}"), &addresses.each_ref().map(String::as_str));
        let subnets = json!({"default": [format!("10.128.{number}.0/24")]}).to_string();
        annotated(with(node, "/metadata/labels/app", self.app().into()), "k8s.ovn.org/node-subnets", subnets)
    }

    fn label_node(&mut self, number: u32) -> String {
        let node = self.node(number);
        self.stack.api.apply(&node);
        format!("node n{number} is relabelled")
    }

    /// Under Kube-OVN that changes no shared rule, and under ovn-kubernetes it changes the set of all pods.
    fn add_or_delete_node(&mut self) -> String {
        let node = self.node(3);
        self.has_n3 = !self.has_n3;
        if self.has_n3 {
            self.stack.api.apply(&node);
        } else {
            self.stack.api.delete(&node);
        }
        "node n3 comes or goes".to_owned()
    }

    fn answer_a_lookup(&mut self) -> String {
        let record = json!({"ip": format!("203.0.113.{}", self.random.0.u8(1..9)), "ttlSeconds": 3000});
        let status = json!({"resolvedNames": [{"dnsName": "a.cdn.example.", "resolvedAddresses": [record]}]});
        self.stack.api.call("PATCH", &api::path(&resolver()), &json!({"status": status}));
        let address = record["ip"].as_str().unwrap();
        wait_until("the address is in its set", || {
            let rows = self.stack.rows();
            let sets = rows.with("Address_Set", "domain-name", WILDCARD);
            sets.is_empty() || sets.iter().any(|set| set["addresses"].to_string().contains(address))
        });
        format!("a pod is given {address}")
    }

    fn write_backends(&mut self) -> String {
        let hosts: BTreeSet<_> = (0..self.random.pick(&[0, 2, 6])).map(|_| 16 + self.random.0.u32(..PODS)).collect();
        let addresses: Vec<_> = hosts.into_iter().map(|host| ips(host)[0].clone()).collect();
        let (path, ports) =
            (self.random.pick(&["red/one", "red/two"]), self.random.pick(&[&[80][..], &[80], &[80, 443]]));
        self.stack.api.apply(&slice(path, "db", &Vec::from_iter(addresses.iter().map(String::as_str)), ports));
        format!("slice {path} has {addresses:?} on {ports:?}")
    }

    fn write_extended_policy(&mut self, namespace: &str) -> String {
        let account = json!({"serviceAccount": {"namespace": "red", "name": self.app()}});
        let (service, nodes) =
            (json!({"service": {"namespace": "red", "name": "db"}}), json!({"nodes": self.selector()}));
        let ports = self.random.pick(&[None, Some(80)]).map(|port| json!({"port": port}));
        let egress = json!([{"to": [service, {"domainNames": [WILDCARD]}, account], "ports": Vec::from_iter(ports)}]);
        let spec = json!({"podSelector": self.selector(), "ingress": [{"from": [account, nodes]}], "egress": egress});
        let policy = policy(&format!("{namespace}/extended"), spec);
        self.stack.api.apply(&if self.random.0.u8(..4) == 0 { staged(&policy) } else { extended(&policy) });
        format!("the extended policy of {namespace} is written")
    }

    /// The index decides the policy's kind and name.
    fn write_policy(&mut self, index: usize) -> String {
        let path = format!("{}/x{index}", NAMESPACES[index % NAMESPACES.len()]);
        let policy = match index {
            0..9 => policy(&path, self.namespaced_spec()),
            9..11 => staged(&policy(&path, self.namespaced_spec())),
            11 => cluster_policy("x", self.random.pick(&["Admin", "Baseline"]), 1, self.cluster_spec("Accept")),
            12 => admin_policy("x", 2, self.cluster_spec("Allow")),
            _ => {
                let spec = self.cluster_spec("Allow").to_string().replace("Pass", "Deny");
                baseline_policy(serde_json::from_str(&spec).unwrap())
            }
        };
        self.stack.api.apply(&policy);
        format!("{} {} is written", policy["kind"], name(&policy))
    }

    fn pods(&mut self) -> Value {
        let team = json!({"matchLabels": {"team": "x"}});
        let namespaces = if self.random.0.u8(..4) == 0 { team } else { json!({}) };
        json!({"namespaceSelector": namespaces, "podSelector": self.selector()})
    }

    fn selector(&mut self) -> Value {
        self.random.pick(&[Some("a"), Some("a"), Some("b"), None]).map_or(json!({}), app)
    }

    /// Each is a protocol and a number, a name, or 0 for a range.
    fn ports_of_rule(&mut self) -> Vec<(&'static str, Value)> {
        let tcp = |port: Value| ("TCP", port);
        match self.random.0.u8(..12) {
            0..3 => vec![tcp(80.into())],
            3 => [80, 82, 84, 86, 443, 0].map(|port| tcp(port.into())).into(),
            4..7 => vec![tcp(80.into()), ("UDP", 80.into())],
            7 => vec![tcp(80.into()), tcp(0.into())],
            8 => vec![tcp("http".into())],
            9 | 10 => vec![tcp(80.into()), tcp("http".into()), tcp("metrics".into())],
            _ => Vec::new(),
        }
    }

    fn namespaced_spec(&mut self) -> Value {
        // Several namespaces have the first of these rules, which is then shared. The second overlaps it on one switch.
        let from_a = json!({"namespaceSelector": {}, "podSelector": app("a")});
        match self.random.0.u8(..8) {
            0..3 => return json!({"podSelector": {}, "ingress": [{"from": [from_a], "ports": [{"port": 443}]}]}),
            3 => {
                return json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}], "ports": [{"port": 443}]}]});
            }
            _ => {}
        }
        let peer = |cluster: &mut Self| match cluster.random.0.u8(..10) {
            0 | 1 => json!({"podSelector": cluster.selector()}),
            2 => json!({"ipBlock": {"cidr": "10.128.0.16/28", "except": ["10.128.0.20/32"]}}),
            3 => json!({"namespaceSelector": {}}),
            _ => cluster.pods(),
        };
        let port = |(protocol, port): (&str, Value)| match port.as_u64() {
            Some(0) => json!({"protocol": protocol, "port": 1000, "endPort": 1010}),
            _ => json!({"protocol": protocol, "port": port}),
        };
        let mut spec = json!({"podSelector": self.random.pick(&[None, None, Some("a")]).map_or(json!({}), app)});
        for (direction, side) in [("ingress", "from"), ("egress", "to")] {
            let rule = |cluster: &mut Self| {
                let peers = cluster.some(&[1, 1, 2], peer);
                json!({side: peers, "ports": cluster.ports_of_rule().into_iter().map(port).collect::<Value>()})
            };
            spec[direction] = self.some(&[0, 1, 1], rule);
        }
        spec
    }

    /// `allow` is the word for it in the API that is meant.
    fn cluster_spec(&mut self, allow: &'static str) -> Value {
        let port = |(protocol, port): (&str, Value)| match (allow, port.as_u64()) {
            ("Accept", None) => json!({"destinationNamedPort": port}),
            ("Accept", Some(0)) => json!({"tcp": {"destinationPort": {"range": {"start": 1000, "end": 1010}}}}),
            ("Accept", _) => json!({protocol.to_lowercase(): {"destinationPort": {"number": port}}}),
            (_, None) => json!({"namedPort": port}),
            (_, Some(0)) => json!({"portRange": {"start": 1000, "end": 1010}}),
            _ => json!({"portNumber": {"protocol": protocol, "port": port}}),
        };
        let mut spec = json!({"subject": {"pods": self.pods()}});
        for (direction, side) in [("ingress", "from"), ("egress", "to")] {
            let rule = |cluster: &mut Self| {
                let (action, ports) = (cluster.random.pick(&[allow, "Deny", "Pass"]), cluster.ports_of_rule());
                // The API lets a rule have named ports only if all its peers are pods.
                let takes_any_peer = side == "to" && ports.iter().all(|(_, port)| port.is_number());
                let peer = |cluster: &mut Self| match cluster.random.0.u8(..3) {
                    0 if takes_any_peer && action == "Accept" => json!({"domainNames": [WILDCARD]}),
                    1 if takes_any_peer => json!({"nodes": cluster.selector()}),
                    _ => json!({"pods": cluster.pods()}),
                };
                let mut rule = json!({"action": action, side: cluster.some(&[1, 2], peer)});
                if !ports.is_empty() {
                    rule[if allow == "Accept" { "protocols" } else { "ports" }] = ports.into_iter().map(port).collect();
                }
                rule
            };
            spec[direction] = self.some(&[0, 1, 2], rule);
        }
        spec
    }

    fn some(&mut self, counts: &[usize], draw: impl Fn(&mut Self) -> Value) -> Value {
        (0..self.random.pick(counts)).map(|_| draw(self)).collect()
    }
}

/// Every namespace has it, so under Kube-OVN its rules have two buckets. Its blocks are merged.
fn common_policy(namespace: &str) -> Value {
    let block = |cidr| json!({"ipBlock": {"cidr": cidr}});
    let peers =
        [json!({"namespaceSelector": {}, "podSelector": app("b")}), block("10.128.0.16/30"), block("10.128.0.32/30")];
    let rules = peers.map(|peer| json!({"from": [peer], "ports": [{"port": 80}, {"port": 443}]}));
    policy(&format!("{namespace}/common"), json!({"podSelector": app("a"), "ingress": rules}))
}

/// Under ovn-kubernetes it often falls dormant and wakes.
fn policy_of_rare_app(namespace: &str) -> Value {
    let rule = json!({"from": [{"podSelector": app("a")}], "ports": [{"port": 80}]});
    policy(&format!("{namespace}/rare"), json!({"podSelector": app("c"), "ingress": [rule]}))
}

/// Under Kube-OVN the teams share its last rule.
fn policy_of_team(team: &str) -> Value {
    let own = json!({"namespaces": {"matchLabels": {"team": team}}});
    let rules = json!([{"action": "Pass", "from": [own]}, {"action": "Deny", "from": [{"namespaces": {}}]}]);
    cluster_policy(&format!("team-{team}"), "Admin", 9, json!({"subject": own, "ingress": rules}))
}

fn resolver() -> Value {
    let spec = json!({"name": format!("{WILDCARD}.")});
    json!({"apiVersion": "kubeovn.io/v1", "kind": "DNSNameResolver", "metadata": {"name": "cdn"}, "spec": spec})
}
