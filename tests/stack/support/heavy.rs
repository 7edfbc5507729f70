//! Valid objects with which a tenant in the namespace `heavy` could harm the others.

use serde_json::{Value, json};

use super::objects::{app, pod, policy, with};

fn ingress(name: &str, rules: Value) -> Value {
    policy(&format!("heavy/{name}"), json!({"podSelector": app("target"), "ingress": rules}))
}

/// A selector of every pod that is not like any other.
pub fn distinct_selector(n: u32) -> Value {
    json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [format!("x{n}")]}]})
}

/// No two are neighbours, so none merge into a range.
pub fn many_ports(count: u32) -> Value {
    let port = |n: u32| {
        if n < 32_000 { json!({"port": 2 * n + 2}) } else { json!({"protocol": "UDP", "port": 2 * n - 63_998}) }
    };
    ingress("ports", json!([{"ports": (0..count).map(port).collect::<Value>()}]))
}

pub fn many_peers(count: u32) -> Value {
    let peers: Value = (0..count).map(|n| json!({"podSelector": app(&format!("a{n}"))})).collect();
    ingress("peers", json!([{"from": peers}]))
}

pub fn many_selectors(count: u32) -> Value {
    ingress(
        "selectors",
        json!([{"from": (0..count).map(|n| json!({"podSelector": distinct_selector(n)})).collect::<Value>()}]),
    )
}

/// Each hole is far from the others, and so costs about a hundred CIDRs.
pub fn many_excepts(count: u32) -> Value {
    let holes: Value = (0..count).map(|n| format!("{:x}:{:x}::/128", 1 + n % 0xfffe, n / 0xfffe)).collect();
    ingress("excepts", json!([{"from": [{"ipBlock": {"cidr": "::/0", "except": holes}}]}]))
}

/// About 630 kB, on the pods that give `dns` its numbers.
pub fn long_selector() -> Value {
    let values: Value = (0..10_000).map(|n| format!("{n:060}")).collect();
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": values}]});
    with(ingress("selector", json!([{"ports": [{"port": "dns"}]}])), "/spec/podSelector", selector)
}

/// The API server checks that port names are distinct only within each container.
pub fn pod_with_numbers_for_dns(count: u32, host: u32) -> Value {
    let container = |n: u32| json!({"name": format!("c{n}"), "image": "none", "ports": [{"name": "dns", "containerPort": 1000 + n}]});
    with(pod("heavy/numbers", "numbers", host), "/spec/containers", (0..count).map(container).collect())
}

/// Rules that each become an OpenFlow conjunction on the same two flows.
pub fn rules_on_the_same_ports(name: &str, rules: std::ops::Range<u32>) -> Value {
    let rule = |n: u32| {
        let peers =
            [1, 3].map(|host| json!({"ipBlock": {"cidr": format!("172.{}.{}.{host}/32", 16 + n / 256, n % 256)}}));
        json!({"from": peers, "ports": [{"port": 80}, {"port": 443}]})
    };
    ingress(name, rules.map(rule).collect())
}
