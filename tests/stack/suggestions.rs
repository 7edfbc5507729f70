//! `logs --suggest` on random clusters and logs, judged by the reference.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::random::{NAMESPACES, OUTSIDE_ADDRESSES, PORTS, PROTOCOLS, Random};
use crate::support::reference::{Probe, Reference, with_staged_enforced};
use crate::support::*;

const CASES: u64 = 24;

/// A workload or an outside address, and one of its addresses.
type Place = (String, String);

/// Workloads whose labels overlap in every way that still tells them apart. Each has two revisions.
fn pods(random: &mut Random) -> Vec<(String, Value)> {
    let mut pods = Vec::new();
    for namespace in &NAMESPACES[..2] {
        let mut choices: Vec<_> =
            ["a", "true"].into_iter().flat_map(|app| [None, Some("1"), Some("b")].map(|tier| (app, tier))).collect();
        random.0.shuffle(&mut choices);
        for (index, (app, tier)) in choices.into_iter().take(3).enumerate() {
            for hash in ["x", "y"] {
                let mut pod = pod(&format!("{namespace}/w{index}-{hash}-0"), app, 16 + pods.len() as u32);
                pod["metadata"]["labels"]["pod-template-hash"] = hash.into();
                tier.into_iter().for_each(|tier| pod["metadata"]["labels"]["example.com/tier"] = tier.into());
                pod["metadata"]["ownerReferences"] =
                    json!([{"kind": "ReplicaSet", "name": format!("w{index}-{hash}"), "controller": true}]);
                pods.push((format!("{namespace}/w{index}"), pod));
            }
        }
    }
    pods
}

/// Its template is the reason to trust the pod's labels.
fn deployment_of(workload: &str, pod: &Value) -> Value {
    let ((namespace, name), mut labels) = (workload.split_once('/').unwrap(), pod["metadata"]["labels"].clone());
    labels.as_object_mut().unwrap().remove("pod-template-hash");
    let spec = json!({"template": {"metadata": {"labels": labels}, "spec": pod["spec"]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

fn probe<'a>(from: &Place, to: &Place, protocol: &'a str, port: u16) -> Probe<'a> {
    Probe { from: from.1.parse().unwrap(), to: to.1.parse().unwrap(), protocol, port }
}

#[test]
fn a_suggestion_allows_each_logged_connection_and_no_other() {
    let site = Site::new(Ovn::New);
    let mut total = 0;
    for seed in 0..CASES {
        let mut random = Random(fastrand::Rng::with_seed(seed));
        let (pods, is_staged) = (pods(&mut random), seed % 2 == 0);
        let mut objects: Vec<_> = NAMESPACES.map(|name| namespace(name, json!({}))).into();
        objects.extend(pods.iter().map(|(_, pod)| pod.clone()));
        for name in &NAMESPACES[..2] {
            let types = random.pick(&[&["Ingress"][..], &["Egress"], &["Ingress", "Egress"]]);
            // It has a name that a suggestion would take.
            objects.push(allow(&format!("{name}/allow-w0"), "a", "true", 80));
            let deny = deny(&format!("{name}/deny"), types);
            objects.push(if is_staged { staged(&deny) } else { deny });
        }
        let of_pods = pods.iter().map(|(workload, pod)| (workload.clone(), ips(host(pod))[0].clone()));
        let places: Vec<Place> =
            of_pods.chain(OUTSIDE_ADDRESSES.map(|[v4, _]| (v4.to_owned(), v4.to_owned()))).collect();

        let before = with_staged_enforced(&objects);
        let (mut log, mut logged) = (String::new(), BTreeSet::new());
        for _ in 0..40 {
            let [from, to] = [(); 2].map(|()| &places[random.0.usize(..places.len())]);
            let (protocol, port) = (random.pick(&PROTOCOLS), random.pick(&PORTS));
            let (subject, direction, side) =
                match Reference(&before).is_denied_by_isolation(&probe(from, to, protocol, port)) {
                    [true, _] => (from, "egress", "from"),
                    [_, true] => (to, "ingress", "to"),
                    _ => continue,
                };
            let (purpose, verdict) = if is_staged { ("staged-deny", "pass") } else { ("default-deny", "drop") };
            log += &format!(
                "x|acl_log|INFO|name=\"{}:{direction}:{purpose}\", verdict={verdict}, severity=info, direction={side}-lport: \
                 {},nw_src={},nw_dst={},tp_dst={port}{}\n",
                subject.0.split('/').next().unwrap(),
                protocol.to_lowercase(),
                from.1,
                to.1,
                if protocol == "TCP" { ",tcp_flags=syn" } else { "" }
            );
            logged.insert((&from.0, &to.0, protocol, port));
        }
        total += logged.len();

        let deployments: Vec<_> = pods.iter().map(|(workload, pod)| deployment_of(workload, pod)).collect();
        let files = [site.write("cluster.json", json!([objects, deployments]).to_string()), site.write("acl.log", log)];
        let yaml = run(site.command(binary()).args(["logs", "--suggest", "-f", &files[0], &files[1]]));
        assert!(!yaml.contains("pod-template-hash"), "{yaml}");
        let suggested: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
        let as_json = run(site.command(binary()).args(["logs", "--suggest", "-o", "json", "-f", &files[0], &files[1]]));
        assert_eq!(serde_json::from_str::<Value>(&as_json).unwrap()["items"], json!(suggested));
        assert!(suggested.iter().all(|new| before.iter().all(|old| name(old) != name(new))), "{yaml}");

        let after = [before.clone(), suggested].concat();
        for (from, to) in places.iter().flat_map(|from| places.iter().map(move |to| (from, to))) {
            for (protocol, port) in PROTOCOLS.into_iter().flat_map(|protocol| PORTS.map(|port| (protocol, port))) {
                let (probe, is_logged) =
                    (probe(from, to, protocol, port), logged.contains(&(&from.0, &to.0, protocol, port)));
                let [was, is] = [&before, &after]
                    .map(|objects| [Reference(objects).egress(&probe), Reference(objects).ingress(&probe)]);
                let expected = if is_logged { [true; 2] } else { was };
                assert_eq!(is, expected, "seed {seed}: {from:?} to {to:?} on {port}/{protocol}\n{yaml}");
            }
        }
    }
    assert!(total > 400, "only {total} connections were logged");
}
