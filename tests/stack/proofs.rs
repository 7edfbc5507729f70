//! `test` and `lint` on a live cluster, held to what real packets do.

use serde_json::{Value, json};

use crate::support::datapath::Datapath;
use crate::support::*;

#[test]
fn a_counterexample_connects_and_once_the_assertion_holds_it_does_not() {
    let stack = Stack::new(Ovn::New);
    let only_the_api =
        json!({"to": [{"podSelector": app("db")}], "exceptFrom": [{"podSelector": app("api")}], "expect": "Denied"});
    let test = json!({"apiVersion": "ovn-netpol.io/v1alpha1", "kind": "ConnectivityTest",
        "metadata": {"namespace": "shop", "name": "db"}, "spec": {"assertions": [only_the_api]}});
    let file = stack.site.write("test.json", test.to_string());
    // This rule takes the `api` of any namespace, and there is none yet.
    stack.create([&pod("shop/db", "db", 10), &pod("shop/api", "api", 11), &allow("shop/in", "api", "db", 80)]);
    let _controller = stack.controller(&[]);

    let output = stack.cli(&["test", "--tests", &file, "-o", "json"]);
    assert_eq!(output.status.code(), Some(1), "{}", stderr(&output));
    let example = serde_json::from_slice::<Value>(&output.stdout).unwrap()["assertions"][0]["counterexample"].take();
    assert_eq!([&example["from"], &example["ports"]], ["any pod with app=api in any other namespace", "80/tcp"]);
    let command = shlex::split(example["explain"].as_str().unwrap()).unwrap();
    assert_has(&stdout(&stack.cli(&command[1..].iter().map(String::as_str).collect::<Vec<_>>())), &["ALLOWED"]);

    stack.api.apply(&namespace("other", json!({})));
    stack.create([&pod("other/api", "api", 12)]);
    stack.settle();
    let datapath = Datapath::start(&stack.site);
    let [db, api, stranger] =
        [("shop_db", 10), ("shop_api", 11), ("other_api", 12)].map(|(port, n)| datapath.plug(port, n));
    datapath.sync();
    stranger.reaches(db.addresses, 80);

    let rule = json!({"from": [{"podSelector": app("api")}], "ports": [{"port": 80}]});
    stack.api.apply(&policy("shop/in", json!({"podSelector": app("db"), "ingress": [rule]})));
    stack.settle();
    datapath.sync();
    assert!(stack.cli(&["test", "--tests", &file]).status.success());
    stranger.misses(db.addresses, 80);
    api.reaches(db.addresses, 80);

    let crd = root().join("manifests/crd");
    stack.site.shell(&format!("kubectl apply -k {crd:?}; kubectl wait --for condition=established crd --all"));
    assert_has(&stack.site.shell(&format!("kubectl apply -f {file}")), &["connectivitytest.ovn-netpol.io/db created"]);
}

#[test]
fn lint_reads_from_the_cluster_what_the_controller_skips() {
    let stack = Stack::new(Ovn::New);
    let containers = json!([{"name": "c", "image": "c", "ports": [{"containerPort": 5432}]}]);
    let db = with(pod("shop/db", "db", 10), "/spec/containers", containers);
    let spec = json!({"podSelector": app("db"), "policyTypes": ["Ingress"], "ingress": [{"ports": [{"port": 5433}]}], "egress": [{}]});
    let accepted = json!({"ovn-netpol.io/accept": "any-source"});
    stack.create([&db, &pod("shop/web", "web", 11), &with(policy("shop/in", spec), "/metadata/annotations", accepted)]);

    let report: Value = serde_json::from_slice(&stack.cli(&["lint", "-o", "json"]).stdout).unwrap();
    let found: Value =
        report["findings"].as_array().unwrap().iter().map(|it| json!([it["id"], it["accepted"]])).collect();
    let expected = json!([
        ["any-source:shop/networkpolicy/in:ingress[0]", true],
        ["unknown-port:shop/networkpolicy/in:ingress[0]", false],
        ["ignored-rule:shop/networkpolicy/in:egress[0]", false],
        ["not-isolated:shop/pod/web", false],
    ]);
    assert_eq!(found, expected);
}
