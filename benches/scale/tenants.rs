//! What one tenant's heavy objects cost the others.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::measure::start;
use crate::rig::{Rig, memory_mib, millis};
use crate::support::api::collection;
use crate::support::{Controller, heavy, namespace, policy, port_name, with};
use crate::workload::{Workload, cni_pod};

/// The small workload, in which every namespace allows egress to the port named `dns`, and 2,000 pods of the tenant.
fn workload() -> Workload {
    let mut workload = Workload::standard(200);
    let egress = json!([{"to": [{"namespaceSelector": {}}], "ports": [{"port": "dns"}]}]);
    let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": egress});
    workload.policies.extend((0..200).map(|n| policy(&format!("ns{n}/named"), spec.clone())));
    workload.namespaces.push(namespace("heavy", json!({})));
    workload.pods.extend((0..2000).map(|n| cni_pod(&format!("heavy/p{n}"), "target", 6000 + n)));
    workload
}

fn cases() -> Vec<(&'static str, Vec<Value>)> {
    let selecting = |n| {
        let rule = json!({"from": [{"podSelector": heavy::distinct_selector(n)}]});
        policy(&format!("heavy/s{n}"), json!({"podSelector": heavy::distinct_selector(n), "ingress": [rule]}))
    };
    let everywhere = |n| json!({"namespaceSelector": {}, "podSelector": heavy::distinct_selector(n)});
    let wide = json!({"podSelector": {}, "ingress": [{"from": (0..49).map(everywhere).collect::<Value>()}]});
    let on_every_pod = |n: u32| {
        policy(&format!("heavy/e{n}"), json!({"podSelector": {}, "ingress": [{"ports": [{"port": 1000 + n}]}]}))
    };
    let numbers = heavy::pod_with_numbers_for_dns(2000, 9000);
    vec![
        ("one rule with 60,000 ports", vec![heavy::many_ports(60_000)]),
        ("one rule with 24,000 ports, which fits", vec![heavy::many_ports(24_000)]),
        ("one rule with 12,000 peers, which fits", vec![heavy::many_peers(12_000)]),
        ("200 IPv6 excepts, which fit", vec![heavy::many_excepts(200)]),
        ("one rule with 16,000 peers", vec![heavy::many_peers(16_000)]),
        ("8,000 selectors in one policy", vec![heavy::many_selectors(8000)]),
        ("the most selectors that the budget admits, in one policy", vec![heavy::many_selectors(99)]),
        ("the same, each of every pod in the cluster", vec![policy("heavy/wide", wide)]),
        (
            "140,000 IPv6 excepts in two policies",
            ["a", "b"].map(|name| with(heavy::many_excepts(70_000), "/metadata/name", name.into())).into(),
        ),
        ("1,000 IPv6 excepts", vec![heavy::many_excepts(1000)]),
        ("a port name with 2,000 numbers", vec![numbers.clone()]),
        ("the same and a 630 kB selector", vec![numbers, heavy::long_selector()]),
        ("4,200 rules on ports 80 and 443", vec![heavy::rules_on_the_same_ports("rules", 0..4200)]),
        ("500 policies that each select every pod of the tenant", (0..500).map(on_every_pod).collect()),
        ("8,000 selectors in as many policies", (0..8000).map(selecting).collect()),
    ]
}

pub fn run() {
    let mut rig = Rig::new(workload());
    rig.reset_database();
    let (mut controller, _) = start(&rig);
    let mut victims = 0;
    for (what, objects) in cases() {
        let (mut slowest_pod, done) = (0f64, AtomicBool::new(false));
        let slowest_probe = std::thread::scope(|scope| {
            let probing = scope.spawn(|| slowest_probe(&controller, &done));
            // A new pod follows each step at once, and so waits behind whatever that step costs.
            for step in objects.chunks(200) {
                rig.api.call_all(step.iter().map(|object| ("POST", collection(object), object.clone())));
                for _ in 0..3 {
                    victims += 1;
                    slowest_pod = slowest_pod.max(isolate_new_pod(&rig, victims));
                }
            }
            done.store(true, Ordering::Relaxed);
            probing.join().unwrap()
        });
        let memory = memory_mib(controller.daemon.pid(), "VmHWM");
        controller.stop();
        let (restarted, seconds) = start(&rig);
        println!(
            "  {what}: another's pod isolated in {slowest_pod:.0} ms at worst, /healthz in {slowest_probe:.0} ms, {memory:.0} MiB; restart {seconds:.2} s, {:.0} MiB",
            memory_mib(restarted.daemon.pid(), "VmHWM")
        );
        // The last case is not worth deleting.
        if objects.len() > 1000 {
            break;
        }
        objects.iter().for_each(|object| rig.api.delete(object));
        restarted.stop();
        controller = start(&rig).0;
    }
}

fn slowest_probe(controller: &Controller, done: &AtomicBool) -> f64 {
    let probes = (0..100_000).take_while(|_| !done.load(Ordering::Relaxed)).map(|_| {
        std::thread::sleep(Duration::from_millis(20));
        let asked = Instant::now();
        assert_eq!(controller.status("/healthz"), Some(200));
        millis(asked.elapsed())
    });
    probes.fold(0.0, f64::max)
}

/// Milliseconds from the creation of a pod's port until the port is in its groups.
fn isolate_new_pod(rig: &Rig, number: u32) -> f64 {
    let (pod, mut rpc) = (cni_pod(&format!("ns7/new{number}"), "a0", 10_000 + number), rig.rpc());
    rig.api.call("POST", &collection(&pod), &pod);
    let started = Instant::now();
    let insert =
        json!({"op": "insert", "table": "Logical_Switch_Port", "uuid-name": "port", "row": {"name": port_name(&pod)}});
    let attach = json!({"op": "mutate", "table": "Logical_Switch", "where": [], "mutations": [["ports", "insert", ["named-uuid", "port"]]]});
    let port = rpc.transact([insert, attach])[0]["uuid"].take();
    // All of a pod's groups come in one commit.
    let isolated = json!([["ports", "includes", port]]);
    rpc.transact([json!({"op": "wait", "table": "Port_Group", "where": isolated, "columns": ["name"], "until": "!=", "rows": [], "timeout": 300_000})]);
    millis(started.elapsed())
}
