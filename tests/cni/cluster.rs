//! The random clusters of the other tests, cut down to what a real CNI is given.

use serde_json::{Value, json};

use crate::support::random::Random;
use crate::support::tenants::Tenants;
use crate::support::text;

/// Only this namespace's policies keep the features on which the CNIs depart from the API. Kube-OVN does not read those
/// the same way twice.
pub const UNUSUAL: &str = "blue";
const PODS: usize = 9;

pub struct Objects {
    pub namespaces: Vec<Value>,
    /// The CNI's own objects.
    pub of_cni: Vec<Value>,
    pub pods: Vec<Value>,
    pub policies: Vec<Value>,
}

impl Objects {
    /// `offset` gives each test a seed of its own.
    pub fn draw(offset: u64, has_admin_policies: bool) -> Self {
        let objects = Random(fastrand::Rng::with_seed(seed(offset))).cluster(has_admin_policies);
        let of_kind = |kind: &str| objects.iter().filter(|object| object["kind"] == kind).cloned().collect::<Vec<_>>();
        let (mut pods, mut policies) = (of_kind("Pod"), of_kind("NetworkPolicy"));
        // The first has finished, and so gets no port.
        pods = pods.drain(1..=PODS).collect();
        for pod in &mut pods {
            (pod["spec"]["nodeName"], pod["status"]) = ("n1".into(), Value::Null);
        }
        policies.iter_mut().filter(|policy| text(policy, "namespace") != UNUSUAL).for_each(make_usual);
        let admin = of_kind("AdminNetworkPolicy").into_iter().take(1).chain(of_kind("BaselineAdminNetworkPolicy"));
        policies.extend(admin.map(with_pod_peers_and_numbers));
        Self { namespaces: of_kind("Namespace"), of_cni: Vec::new(), pods, policies }
    }
}

impl From<Tenants> for Objects {
    fn from(Tenants { namespaces, objects, pods, mut policies }: Tenants) -> Self {
        policies.iter_mut().for_each(make_usual);
        Self { namespaces, of_cni: objects, pods, policies }
    }
}

pub fn seed(offset: u64) -> u64 {
    offset + std::env::var("CNI_SEED").map_or(1, |seed| seed.parse().unwrap())
}

fn rules(policy: &mut Value) -> impl Iterator<Item = &mut Value> {
    let directions = policy["spec"].as_object_mut().unwrap().iter_mut().filter(|(key, _)| key.ends_with("gress"));
    directions.flat_map(|(_, rules)| rules.as_array_mut().unwrap())
}

fn list<'a>(rule: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    rule.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Gives a NetworkPolicy numbers for its named ports and for whole protocols beside a number.
/// Also removes the rules of a direction that it does not list.
fn make_usual(policy: &mut Value) {
    for port in rules(policy).flat_map(|rule| list(rule, "ports")).filter(|port| port["port"].is_string()) {
        port["port"] = 81.into();
    }
    for rule in rules(policy) {
        let has_number = list(rule, "ports").any(|port| port["port"].is_number());
        list(rule, "ports")
            .filter(|port| has_number && port["port"].is_null())
            .for_each(|port| port["port"] = 53.into());
    }
    for (rules, direction) in [("ingress", "Ingress"), ("egress", "Egress")] {
        if policy["spec"]["policyTypes"].as_array().is_some_and(|types| !types.contains(&direction.into())) {
            policy["spec"].as_object_mut().unwrap().remove(rules);
        }
    }
}

/// Keeps a cluster policy to what both CNIs support.
fn with_pod_peers_and_numbers(mut policy: Value) -> Value {
    if policy["spec"]["priority"].is_number() {
        policy["spec"]["priority"] = 7.into();
    }
    for rule in rules(&mut policy) {
        for port in list(rule, "ports").filter(|port| port.get("namedPort").is_some()) {
            *port = json!({"portNumber": {"protocol": "TCP", "port": 81}});
        }
        for peer in list(rule, "to").filter(|peer| peer.get("nodes").or(peer.get("domainNames")).is_some()) {
            *peer = json!({"namespaces": {"matchLabels": {"app": "a"}}});
        }
    }
    policy
}
