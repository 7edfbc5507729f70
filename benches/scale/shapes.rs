//! Clusters of different shapes, for the comparison with each CNI's own controller.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Ovn, Site, admin_policy, app, deny, logging, namespace, policy, text, with};
use crate::workload::{Policies, Workload, cni_pod};

const PODS: u32 = 2400;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Shape {
    /// The scale workload in 96 namespaces on 48 nodes.
    Many,
    /// The same pods in 24 namespaces.
    Few,
    /// `many`, with every namespace logging what it allows and denies.
    Logged,
    /// The shape of kube-burner-ocp's network-policy workload: 240 namespaces on 24 nodes.
    Burner,
    /// 96 namespaces under 96 AdminNetworkPolicies, and no NetworkPolicy.
    AdminPolicies,
    /// Copies of the applications of `--application`, each in a namespace of its own.
    Applications,
    /// 5,000 pods under rules that name pods of half the namespaces.
    LargePeers,
    /// The scale workload with 5,000 pods.
    Scale,
    /// The scale workload with 50,000 pods.
    LargeScale,
}

impl Shape {
    pub fn workload(self, applications: &[PathBuf]) -> Workload {
        let many = || Workload::scale(96, PODS / 96).spread_by(50);
        match self {
            Self::Many => many(),
            Self::Few => Workload::scale(24, PODS / 24).spread_by(50),
            Self::Logged => {
                let logged = |namespace| logging(namespace, r#"{"allow": "info", "deny": "alert"}"#);
                Workload { namespaces: many().namespaces.into_iter().map(logged).collect(), ..many() }
            }
            Self::Burner => burner().spread(),
            Self::AdminPolicies => Workload { policies: (0..96).map(admin_policy_of).collect(), ..many() },
            Self::Applications => copies_of(applications).spread_by(50),
            Self::LargePeers => {
                Workload { policies: Policies::LargePeers.for_namespaces(200), ..Workload::standard(200).spread() }
            }
            Self::Scale => Workload::standard(200).spread(),
            Self::LargeScale => Workload::standard(2000).spread(),
        }
    }
}

fn one_of(key: &str, values: impl Iterator<Item = String>) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "In", "values": Value::from_iter(values)}]})
}

fn namespaces_named(numbers: impl Iterator<Item = u32>) -> Value {
    one_of("kubernetes.io/metadata.name", numbers.map(|n| format!("ns{n}")))
}

fn burner() -> Workload {
    const NAMESPACES: u32 = 240;
    let first_apps = |count: u32| one_of("app", (0..count).map(|n| format!("a{n}")));
    let ports = |first: u32| -> Value {
        let ranges = (0..5).map(|n| json!({"port": 5000 + 10 * n, "endPort": 5005 + 10 * n}));
        (first..first + 5).map(|port| json!({"port": port})).chain(ranges).collect()
    };
    let mut policies = Vec::new();
    for i in 0..NAMESPACES {
        let from_proxy = json!([{"from": [{"namespaceSelector": namespaces_named(0..1)}], "ports": [{"port": 9001}]}]);
        policies.push(deny(&format!("ns{i}/deny"), &["Ingress"]));
        policies.push(policy(&format!("ns{i}/proxy"), json!({"podSelector": {}, "ingress": from_proxy})));
        for (kind, direction, side) in [("Ingress", "ingress", "from"), ("Egress", "egress", "to")] {
            policies.extend((0..10).map(|n| {
                let others = namespaces_named((1..=5).map(|k| (50 * i + 5 * n + k) % NAMESPACES));
                let pods = json!({"namespaceSelector": others, "podSelector": first_apps(5)});
                let block = |k| json!({"ipBlock": {"cidr": format!("1.{}.0.0/16", 5 * n + k)}});
                let blocks = (6..=10).map(|k| json!({side: [block(k)], "ports": ports(1001)}));
                let rules: Value = [json!({side: [pods], "ports": ports(8080)})].into_iter().chain(blocks).collect();
                let spec = json!({"podSelector": first_apps(10), "policyTypes": [kind], direction: rules});
                policy(&format!("ns{i}/{direction}-{n}"), spec)
            }));
        }
    }
    Workload {
        nodes: Vec::new(),
        namespaces: (0..NAMESPACES).map(|i| namespace(&format!("ns{i}"), json!({}))).collect(),
        pods: (0..PODS).map(|n| cni_pod(&format!("ns{}/p{}", n / 10, n % 10), &format!("a{}", n % 10), n)).collect(),
        policies,
    }
}

/// Keeps one namespace apart from all others, but for monitoring, its team's `a1`, and DNS.
fn admin_policy_of(i: u32) -> Value {
    let (own, everyone) = (namespaces_named(i..i + 1), json!([{"namespaces": {}}]));
    let port = |protocol, port| json!([{"portNumber": {"protocol": protocol, "port": port}}]);
    let team =
        json!({"namespaceSelector": {"matchLabels": {"team": format!("t{}", i / 10)}}, "podSelector": app("a1")});
    let ingress = json!([
        {"action": "Allow", "from": [{"namespaces": {"matchLabels": {"role": "monitoring"}}}], "ports": port("TCP", 9090)},
        {"action": "Pass", "from": [{"namespaces": own}, {"pods": team}]},
        {"action": "Deny", "from": everyone},
    ]);
    let egress = json!([
        {"action": "Allow", "to": [{"namespaces": namespaces_named(0..1)}], "ports": port("UDP", 53)},
        {"action": "Deny", "to": [{"networks": ["169.254.0.0/16", "198.51.100.0/24"]}]},
    ]);
    admin_policy(&format!("ns{i}"), i, json!({"subject": {"namespaces": own}, "ingress": ingress, "egress": egress}))
}

/// Each file has the workloads and NetworkPolicies of one application. Each workload gets two pods.
fn copies_of(files: &[PathBuf]) -> Workload {
    assert!(!files.is_empty(), "this shape needs --application");
    let applications: Vec<_> = files.iter().map(|file| read(file)).collect();
    let mut workload = Workload { nodes: Vec::new(), namespaces: Vec::new(), pods: Vec::new(), policies: Vec::new() };
    for (i, objects) in applications.iter().cycle().enumerate() {
        if workload.pods.len() >= PODS as usize {
            break;
        }
        workload.namespaces.push(namespace(&format!("ns{i}"), json!({})));
        for object in objects {
            let (path, template) = (format!("ns{i}/{}", text(object, "name")), &object["spec"]["template"]);
            if object["kind"] == "NetworkPolicy" {
                workload.policies.push(policy(&path, object["spec"].clone()));
            } else if template.is_object() && template["spec"]["hostNetwork"] != true {
                workload.pods.extend((0..2).map(|n| pod_of(template, &format!("{path}-{n}"))));
            }
        }
    }
    workload.pods.truncate(PODS as usize);
    workload
}

fn pod_of(template: &Value, path: &str) -> Value {
    let container = |it: &Value| json!({"name": it["name"], "image": "none", "ports": it["ports"]});
    let containers = template["spec"]["containers"].as_array().unwrap().iter().map(container).collect();
    let pod = with(cni_pod(path, "", 0), "/metadata/labels", template["metadata"]["labels"].clone());
    with(pod, "/spec/containers", containers)
}

fn read(file: &Path) -> Vec<Value> {
    let file = file.canonicalize().expect("cannot find the file of --application");
    let objects = Site::new(Ovn::New).shell(&format!("kubectl label --local -f {file:?} read=yes -o json"));
    serde_json::Deserializer::from_str(&objects).into_iter().map(Result::unwrap).collect()
}
