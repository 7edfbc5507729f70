//! The forms of the answer, and the exit status.

use serde_json::{Value, json};

use crate::command::assert_has;
use crate::*;

fn tenants() -> Vec<Value> {
    (0..50).flat_map(|tenant| (0..10).map(move |n| deployment(&format!("t{tenant}/w{n}")))).collect()
}

#[test]
fn isolating_fifty_tenants_takes_a_line_for_each() {
    let isolate = |n| policy(&format!("t{n}/own"), json!({"ingress": [{"from": [{"podSelector": {}}]}]}));
    let policies: Vec<_> = (0..50).map(isolate).collect();
    let answer = plan(&tenants(), &policies, "");
    assert_eq!(changes(&answer).len(), 50);
    assert_has(
        &answer.out,
        &["NetworkPolicy t7/own is added.\n", "- everything else -> t7/* all\n", "0 opened, 246000 closed."],
    );
    assert_eq!(changes(&plan(&tenants(), &policies[..1], " --all-pairs")).len(), 10 * (490 + 2));
}

#[test]
fn the_widest_opening_comes_first_and_exceptions_are_named() {
    let closed =
        [tenants(), vec![policy("t1/deny", json!({})), policy("t2/quiet", json!({"policyTypes": ["Egress"]}))]]
            .concat();
    let open = |name: &str, from: Value| {
        policy(
            &format!("t1/{name}"),
            json!({"podSelector": app(name), "ingress": [{"from": from, "ports": [{"port": 80}]}]}),
        )
    };
    let answer = plan(&closed, &[open("w0", json!([{"podSelector": app("w5")}])), open("w9", json!([]))], "");
    assert_eq!(
        changes(&answer),
        ["+ everything but t2/* -> t1/deployment/w9 80/tcp", "+ t1/deployment/w5 -> t1/deployment/w0 80/tcp"]
    );
}

#[test]
fn fail_on_chooses_what_fails() {
    let open = [deployment("shop/db")];
    let closed = [deployment("shop/db"), db_accepts(json!({"podSelector": app("typo")}))];
    let status = |base: &[Value], head: &[Value]| {
        ["opened", "closed", "warning", "opened,warning"]
            .map(|what| diff(base, head, &format!(" --fail-on {what}")).status)
    };
    assert_eq!(status(&open, &closed), [0, 1, 1, 1]);
    assert_eq!(status(&closed, &open), [1, 0, 0, 1]);
    assert_eq!(status(&closed, &closed), [0; 4]);
}

#[test]
fn markdown_and_json_say_what_the_text_says() {
    let owner = json!([{"kind": "Odd", "name": "a`|@all\n", "controller": true}]);
    let base = [with(pod("shop/db", json!({"app": "db"})), "/metadata/ownerReferences", owner)];
    let head = [db_accepts(json!({"podSelector": app("typo")}))];
    assert_has(
        &plan(&base, &head, " -o markdown").out,
        &[
            "- `NetworkPolicy shop/db` is added.",
            "**Closed**\n\n| From | To | Ports |\n",
            "| `shop/odd/a'¦@all\u{fffd}` | `all` |",
            "**Warnings**",
        ],
    );
    let answer: Value = serde_json::from_str(&plan(&base, &head, " -o json").out).unwrap();
    assert_eq!(
        answer["policies"],
        json!([{"policy": "NetworkPolicy shop/db", "change": "added", "selectsNoKnownWorkload": false}])
    );
    let stranger = json!({"name": "any pod in any other namespace", "kind": "possible", "members": []});
    assert!(answer["parties"].as_array().unwrap().contains(&stranger), "{answer}");
    let closed = json!({"from": stranger["name"], "to": "shop/odd/a`|@all\n", "ports": ["all"]});
    assert!(answer["closed"].as_array().unwrap().contains(&closed), "{answer}");
}

#[test]
fn a_renamed_workload_opens_nothing_unless_a_policy_knows_its_name() {
    let job = |name: &str| {
        object("batch/v1", "Job", &format!("shop/{name}"), json!({"template": template(json!({"app": "move"}))}))
    };
    let tree = |name, peer: Value| [deployment("shop/db"), job(name), db_accepts(json!({"podSelector": peer}))];
    assert_eq!(diff(&tree("old", app("move")), &tree("new", app("move")), "").out, "No connection changes.\n");
    let by_name = || json!({"matchLabels": {"job-name": "new"}});
    assert_eq!(
        changes(&diff(&tree("old", by_name()), &tree("new", by_name()), "")),
        ["+ shop/job/new -> shop/deployment/db all"]
    );
    let as_stateful_set = with(deployment("shop/db"), "/kind", json!("StatefulSet"));
    assert_eq!(diff(&[deployment("shop/db")], &[as_stateful_set], "").status, 0);
    let twins = [&tree("old", app("move"))[..], &[job("new")]].concat();
    assert_eq!(diff(&twins[..3], &twins, " --fail-on opened").status, 1);
}

#[test]
fn a_new_workload_on_the_host_network_is_named_and_fails_the_gate() {
    let agent = |name| with(deployment(name), "/spec/template/spec/hostNetwork", json!(true));
    for cni in ["ovn-kubernetes", "kube-ovn"] {
        let (base, flags) = ([deployment("shop/db")], format!(" --cni {cni} --fail-on opened"));
        let head = [deployment("shop/db"), agent("shop/agent")];
        let answer = diff(&base, &head, &flags);
        assert_has(&answer.out, &["shop/deployment/agent is new on the host network, which no policy governs."]);
        let elsewhere = diff(&base, &head, &format!("{flags} -n other"));
        assert_eq!([answer.status, elsewhere.status, diff(&head, &head, &flags).status], [1, 1, 0]);
    }
}

#[test]
fn every_pod_and_no_outside_address_reads_any_pod() {
    let closed = [tenants(), vec![policy("t1/deny", json!({}))]].concat();
    let open = policy("t1/w0", json!({"podSelector": app("w0"), "ingress": [{"from": [{"namespaceSelector": {}}]}]}));
    assert_eq!(changes(&plan(&closed, &[open], "")), ["+ any pod -> t1/deployment/w0 all"]);
}

#[test]
fn long_names_and_many_ports_fit_a_screen() {
    let name = |n| format!("shop/{}-{n}", "long".repeat(12));
    let ports: Vec<_> = (1..200).map(|n| json!({"port": 2 * n})).collect();
    let base =
        [(0..12).map(|n| deployment(&name(n))).collect(), vec![deployment("shop/db"), policy("shop/deny", json!({}))]]
            .concat();
    let others = json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["db"]}]}});
    let open = policy("shop/db", json!({"podSelector": app("db"), "ingress": [{"from": [others], "ports": ports}]}));
    let folder = tempfile::tempdir().unwrap();
    let answer = run(&format!("plan --base {} -f -", write(folder.path(), "base.json", json!(base))), open.to_string());
    assert_has(&answer.out, &["398/tcp"]);
    assert_eq!(answer.out.lines().find(|line| line.len() > 120), None);
}
