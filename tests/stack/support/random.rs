//! Seeded random clusters, drawn from few enough values that policies often match.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::objects::{
    admin_policy, baseline_policy, cluster_policy, extended, ips, name, namespace, node, pod, policy, slice, staged,
    with,
};

pub const NAMESPACES: [&str; 3] = ["red", "green", "blue"];
pub const PROTOCOLS: [&str; 3] = ["TCP", "UDP", "SCTP"];
pub const PORTS: [u16; 5] = [53, 80, 81, 85, 8080];
pub const OUTSIDE_ADDRESSES: [[&str; 2]; 3] =
    [["203.0.113.9", "2001:db8::9"], ["203.0.113.200", "2001:db8:1::1"], ["10.200.0.1", "fd00:99::1"]];
const PRIORITIES: [u32; 4] = [0, 7, 7, 1000];
const ACCOUNTS: [&str; 2] = ["default", "robot"];
const PODS: u32 = 12;
/// Each block with the exceptions that it may have.
const BLOCKS: [(&str, [&str; 3]); 6] = [
    ("0.0.0.0/0", ["10.0.0.0/8", "203.0.113.128/25", "10.128.0.16/30"]),
    ("10.128.0.0/24", ["10.128.0.16/29", "10.128.0.20/31", "10.128.0.25/32"]),
    ("203.0.113.0/24", ["203.0.113.9/32", "203.0.113.192/26", "203.0.113.64/26"]),
    ("::/0", ["fd00::/8", "2001:db8:1::/48", "fd00:10::10/126"]),
    ("fd00:10::/64", ["fd00:10::10/125", "fd00:10::14/127", "fd00:10::19/128"]),
    ("2001:db8::/32", ["2001:db8::9/128", "2001:db8:1::/48", "2001:db8:2::/48"]),
];

pub struct Random(pub fastrand::Rng);

impl Random {
    pub fn cluster(&mut self, tiers: bool) -> Vec<Value> {
        let mut objects: Vec<_> = NAMESPACES.map(|name| namespace(name, self.labels())).into();
        objects.extend([("n1", 2), ("n2", 6)].map(|(name, n)| node(name, &ips(n).each_ref().map(String::as_str))));
        // Most pods are in its subnets.
        let subnets = json!({"default": ["10.128.0.16/28", "fd00:10::10/124"]}).to_string();
        objects.push(with(node("n3", &[]), "/metadata/annotations", json!({"k8s.ovn.org/node-subnets": subnets})));
        objects.extend((0..PODS).map(|index| self.pod(index)));
        objects.extend((0..6).map(|index| self.policy(index)));
        if tiers {
            objects.extend((0..3).map(|index| self.cluster_policy(index)));
            objects.extend([self.admin_policy(0), self.admin_policy(1), self.baseline_policy()]);
        }
        objects
    }

    /// Two stand for the next versions of enforced policies, and two are new.
    pub fn staged_policies(&mut self) -> Vec<Value> {
        [0, 1, 7, 8].map(|index| staged(&self.policy(index))).into()
    }

    /// Policies of our own kind, the Services that they name, and service accounts for the pods among these objects.
    pub fn extend(&mut self, objects: &mut Vec<Value>) {
        for pod in objects.iter_mut().filter(|it| it["kind"] == "Pod") {
            pod["spec"]["serviceAccountName"] = self.pick(&ACCOUNTS).into();
        }
        let services = [("red", "db"), ("green", "db"), ("default", "kubernetes")];
        for ((home, service), family) in services.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
            objects.push(self.slice(&format!("{home}/{service}-{family}"), service, family));
        }
        objects.extend([0, 4, 11].map(|index| extended(&self.extended_policy(index))));
        objects.push(staged(&self.extended_policy(11)));
    }

    fn slice(&mut self, path: &str, service: &str, family: usize) -> Value {
        let pods = (0..5).map(|_| ips(19 + self.0.u32(..PODS - 3))[family].clone());
        let addresses: BTreeSet<_> = pods.chain([OUTSIDE_ADDRESSES[0][family].to_owned()]).collect();
        let ports = self.pick(&[&PORTS[..3], &PORTS[1..], &PORTS[1..2]]);
        slice(path, service, &Vec::from_iter(addresses.iter().map(String::as_str)), ports)
    }

    fn extended_policy(&mut self, index: usize) -> Value {
        let mut policy = self.policy(index);
        for (rules, side) in [("ingress", "from"), ("egress", "to")] {
            let peer = |random: &mut Self| match random.0.u8(..if side == "to" { 8 } else { 2 }) {
                0 => json!({"serviceAccount": {"namespace": random.pick(&NAMESPACES), "name": random.pick(&ACCOUNTS)}}),
                1 => json!({"serviceAccount": {"name": random.pick(&ACCOUNTS)}}),
                2 => json!({"nodes": {"matchLabels": {"name": random.pick(&["n1", "n2"])}}}),
                3 => json!({"apiServer": {}}),
                4 => json!({"ipBlock": {"cidr": BLOCKS[2].0}}),
                _ => json!({"service": {"namespace": random.pick(&NAMESPACES), "name": "db"}}),
            };
            let ports = self.pick(&[None, None, Some(80)]).map(|port| json!({"port": port, "endPort": 81}));
            let rule = json!({side: self.some(&[1, 2, 3], peer), "ports": Vec::from_iter(ports)});
            let rules = policy["spec"][rules].as_array_mut().unwrap();
            rules.truncate(1);
            rules.push(rule);
        }
        policy
    }

    /// Draws about half of the labels and policies again.
    pub fn change(&mut self, objects: &mut [Value]) {
        for object in objects {
            match object["kind"].as_str().unwrap() {
                _ if self.0.bool() => {}
                "NetworkPolicy" | "StagedNetworkPolicy" => object["spec"] = self.policy(0)["spec"].take(),
                "ClusterNetworkPolicy" => object["spec"] = self.cluster_policy(0)["spec"].take(),
                "AdminNetworkPolicy" => object["spec"] = self.admin_policy(0)["spec"].take(),
                "BaselineAdminNetworkPolicy" => object["spec"] = self.baseline_policy()["spec"].take(),
                "ExtendedNetworkPolicy" => object["spec"] = self.extended_policy(0)["spec"].take(),
                "EndpointSlice" => {
                    let service = object["metadata"]["labels"]["kubernetes.io/service-name"].as_str().unwrap();
                    *object = self.slice(&name(object), service, usize::from(object["addressType"] == "IPv6"));
                }
                "Node" => {}
                _ => object["metadata"]["labels"] = self.labels(),
            }
        }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn some(&mut self, counts: &[usize], mut draw: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.pick(counts)).map(|_| draw(self)).collect()
    }

    fn labels(&mut self) -> Value {
        ["app", "example.com/tier"]
            .into_iter()
            .filter_map(|key| Some((key, self.pick(&[Some("a"), Some("a"), Some("b"), Some(""), None])?)))
            .collect()
    }

    fn selector(&mut self, of_namespaces: bool) -> Value {
        let (key, values) = match self.0.u8(..4) {
            0 if of_namespaces => ("kubernetes.io/metadata.name", NAMESPACES),
            1 => ("example.com/tier", ["a", "b", ""]),
            _ => ("app", ["a", "a", "b"]),
        };
        let expression = |random: &mut Self| match random.pick(&["In", "NotIn", "Exists", "DoesNotExist"]) {
            operator @ ("In" | "NotIn") => {
                json!({"key": key, "operator": operator, "values": random.some(&[1, 2], |random| random.pick(&values).into())})
            }
            operator => json!({"key": key, "operator": operator}),
        };
        match self.0.u8(..8) {
            0..3 => json!({}),
            3 => json!({"matchLabels": {key: self.pick(&values)}}),
            4 => json!({"matchLabels": {"app": "a"}, "matchExpressions": [expression(self)]}),
            _ => json!({"matchExpressions": self.some(&[1, 1, 2], expression)}),
        }
    }

    fn pod(&mut self, index: u32) -> Value {
        let mut pod = pod(&format!("{}/p{index}", NAMESPACES[index as usize % 3]), "", 16 + index);
        pod["metadata"]["labels"] = self.labels();
        pod["spec"]["nodeName"] = self.pick(&["n1", "n2"]).into();
        let mut port = |name| json!([{"name": name, "containerPort": self.pick(&PORTS[1..3]), "protocol": self.pick(&["TCP", "TCP", "UDP"])}]);
        pod["spec"]["containers"][0]["ports"] = port(if index.is_multiple_of(4) { "other" } else { "web" });
        pod["spec"]["initContainers"] = json!([{"name": "side", "image": "none", "ports": port("side")}]);
        if self.0.bool() {
            pod["spec"]["initContainers"][0]["restartPolicy"] = "Always".into();
        }
        match index {
            0 => pod["status"]["phase"] = "Succeeded".into(),
            1 => {
                pod["spec"] =
                    json!({"nodeName": "n1", "hostNetwork": true, "containers": [{"name": "main", "image": "none"}]})
            }
            2 => drop(pod["status"]["podIPs"].as_array_mut().unwrap().pop()),
            _ => {}
        }
        pod
    }

    fn policy(&mut self, index: usize) -> Value {
        let peer = |random: &mut Self| match random.0.u8(..4) {
            0 => json!({"podSelector": random.selector(false)}),
            1 => json!({"namespaceSelector": random.selector(true)}),
            2 => json!({"namespaceSelector": random.selector(true), "podSelector": random.selector(false)}),
            _ => {
                let (cidr, holes) = random.pick(&BLOCKS);
                json!({"ipBlock": {"cidr": cidr, "except": random.some(&[0, 1, 3], |random| random.pick(&holes).into())}})
            }
        };
        let port = |random: &mut Self| match (random.0.u8(..5), random.pick(&PROTOCOLS)) {
            (0, protocol) => json!({"protocol": protocol}),
            (1, protocol) => json!({"protocol": protocol, "port": 80, "endPort": random.pick(&[80, 84, 85, 65535])}),
            (2, protocol) => json!({"protocol": protocol, "port": random.pick(&PORTS)}),
            (3, protocol) => json!({"protocol": protocol, "port": random.pick(&["web", "side"])}),
            _ => json!({"port": random.pick(&["web", "side", "nowhere"])}),
        };
        let mut spec = json!({"podSelector": self.selector(false)});
        for (rules, peers) in [("ingress", "from"), ("egress", "to")] {
            spec[rules] = self.some(
                &[0, 1, 2, 3],
                |random| json!({peers: random.some(&[0, 1, 1, 2, 3], peer), "ports": random.some(&[0, 1, 2, 3], port)}),
            );
        }
        // Most policies have this rule, and so share it.
        for (rules, side) in [("ingress", "from"), ("egress", "to")] {
            let peers = json!([{"namespaceSelector": {}}, {"ipBlock": {"cidr": BLOCKS[2].0}}]);
            let common = json!({side: peers, "ports": [{"port": 80}, {"protocol": "UDP", "port": 53}]});
            spec[rules].as_array_mut().unwrap().extend((self.0.u8(..3) > 0).then_some(common));
        }
        if let Some(types) = self.pick(&[None, Some(&["Ingress"][..]), Some(&["Egress"]), Some(&["Ingress", "Egress"])])
        {
            spec["policyTypes"] = json!(types);
        }
        policy(&format!("{}/policy{index}", NAMESPACES[index % 3]), spec)
    }

    fn cluster_policy(&mut self, index: usize) -> Value {
        let spec = self.admin_spec(&["Accept", "Deny", "Pass"]);
        cluster_policy(&format!("cluster{index}"), self.pick(&["Admin", "Baseline"]), self.pick(&PRIORITIES), spec)
    }

    /// It shares its name with a ClusterNetworkPolicy, and often its priority.
    fn admin_policy(&mut self, index: usize) -> Value {
        let spec = self.admin_spec(&["Allow", "Deny", "Pass"]);
        admin_policy(&format!("cluster{index}"), self.pick(&PRIORITIES), spec)
    }

    fn baseline_policy(&mut self) -> Value {
        baseline_policy(self.admin_spec(&["Allow", "Deny"]))
    }

    /// The actions tell which API is meant.
    fn admin_spec(&mut self, actions: &[&str]) -> Value {
        let pods = |random: &mut Self| match random.0.u8(..3) {
            0 => json!({"namespaces": random.selector(true)}),
            1 if actions.contains(&"Accept") => json!({"pods": {"podSelector": random.selector(false)}}),
            _ => json!({"pods": {"namespaceSelector": random.selector(true), "podSelector": random.selector(false)}}),
        };
        let rule = |random: &mut Self, peers: &str| {
            // The API lets a rule have named ports only if all its peers are pods.
            let named = random.0.bool();
            let peer = |random: &mut Self| match random.0.u8(..24) {
                _ if named || peers == "from" => pods(random),
                0 if actions.contains(&"Pass") => json!({"domainNames": ["example.com"]}),
                1..6 => json!({"nodes": {"matchLabels": {"name": random.pick(&["n1", "n2"])}}}),
                6..16 => json!({"networks": [random.pick(&BLOCKS).0, random.pick(&BLOCKS).1[1]]}),
                _ => pods(random),
            };
            let protocol = |random: &mut Self| match (random.0.u8(..3), random.pick(&PROTOCOLS).to_lowercase()) {
                (0, _) if named => json!({"destinationNamedPort": random.pick(&["web", "side"])}),
                (1, protocol) => json!({protocol: {"destinationPort": {"number": random.pick(&PORTS)}}}),
                (_, protocol) => {
                    json!({protocol: {"destinationPort": {"range": {"start": 80, "end": random.pick(&[81, 9000])}}}})
                }
            };
            let mut rule = json!({"action": random.pick(actions), peers: random.some(&[1, 2], peer)});
            let port = |random: &mut Self| match (random.0.u8(..3), random.pick(&PROTOCOLS)) {
                (0, _) if named => json!({"namedPort": random.pick(&["web", "side"])}),
                (1, protocol) => json!({"portNumber": {"protocol": protocol, "port": random.pick(&PORTS)}}),
                (_, protocol) => {
                    json!({"portRange": {"protocol": protocol, "start": 80, "end": random.pick(&[80, 81, 9000])}})
                }
            };
            match random.0.u8(..3) {
                0 => {}
                _ if actions.contains(&"Accept") => rule["protocols"] = random.some(&[1, 2, 3], protocol),
                _ => rule["ports"] = random.some(&[1, 2, 3], port),
            }
            rule
        };
        let [ingress, egress] = ["from", "to"].map(|peers| self.some(&[0, 1, 2, 3], |random| rule(random, peers)));
        json!({"subject": pods(self), "ingress": ingress, "egress": egress})
    }
}
