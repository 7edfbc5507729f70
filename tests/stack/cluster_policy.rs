//! ClusterNetworkPolicy's status, its CRD's coming and going, and its range of priorities.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

/// Ours, and each in the folder that `CNP_CRDS` names.
fn crds() -> Vec<PathBuf> {
    let official = std::env::var_os("CNP_CRDS").into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    [root().join("tests/data/crd.json")].into_iter().chain(official.map(|entry| entry.unwrap().path())).collect()
}

fn rule(action: &str, port: u16) -> Value {
    json!({"action": action, "from": [{"namespaces": {}}], "protocols": [{"tcp": {"destinationPort": {"number": port}}}]})
}

/// Waits for the condition that speaks of the policy's latest generation.
pub fn condition(stack: &Stack, policy: &Value) -> Value {
    wait_for("the status is current", || {
        let policy = stack.api.get(&api::path(policy));
        policy["status"]["conditions"]
            .as_array()?
            .iter()
            .find(|found| {
                found["type"] == "Enforced" && found["observedGeneration"] == policy["metadata"]["generation"]
            })
            .cloned()
    })
}

#[test]
fn the_crd_may_come_and_go_and_the_status_tells_the_truth() {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db]);
    let controller = stack.controller(&[]);

    for file in crds() {
        let crd = stack.api.install_crd_from(&file);
        let policy = cluster_policy("guard", "Admin", 3, json!({"ingress": [rule("Deny", 80)]}));
        stack.api.apply(&policy);
        assert_eq!(condition(&stack, &policy)["status"], "True");
        assert!(!stack.allows(&web, &db, 80));
        assert!(stack.allows(&web, &db, 81));

        // Another writer's condition stays, and ours is not written again, even by a new process.
        let theirs = json!({"type": "Theirs", "status": "True", "reason": "R", "message": "m", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let before = stack.api.call(
            "PATCH",
            &format!("{}/status", api::path(&policy)),
            &json!([{"op": "add", "path": "/status/conditions/-", "value": theirs}]),
        );
        stack.controller(&[]).stop();
        assert_eq!(stack.api.get(&api::path(&policy)), before);

        stack.api.apply(&with(policy.clone(), "/spec/ingress", json!([rule("Deny", 81)])));
        assert_eq!(condition(&stack, &policy)["observedGeneration"], 2);
        assert!(stack.allows(&web, &db, 80));
        assert_eq!(stack.api.get(&api::path(&policy))["status"]["conditions"][1], theirs);

        // The standard CRD has no such peer.
        let egress = json!([{"action": "Pass", "to": [{"domainNames": ["example.com"]}]}]);
        if crd.to_string().contains("\"domainNames\":") {
            stack.api.apply(&with(policy.clone(), "/spec/egress", egress));
            let condition = condition(&stack, &policy);
            assert_has(
                &condition.to_string(),
                &["\"False\"", "UnsupportedPeer", "spec.egress[0].to[0].domainNames", "denies all traffic"],
            );
            assert!(!stack.allows(&web, &db, 81));
        }

        stack.api.delete(&crd);
        wait_until("the CRD is gone", || stack.api.try_call("GET", &api::path(&crd), &Value::Null).is_err());
        wait_until("its rows are gone", || stack.rows().ours().is_empty());
    }
    assert_eq!(controller.warnings().iter().filter(|line| !line.contains("domainNames")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn rules_keep_their_order_over_the_whole_range_of_priorities() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db]);
    // Policy i's last rule and policy i+1's first rule disagree on one port, as do its own first two rules.
    let policies = [(0, "z"), (1, "y"), (500, "x"), (999, "w"), (1000, "a"), (1000, "b"), (1000, "c")];
    for ((priority, name), i) in policies.into_iter().zip(1..) {
        let mut rules = vec![rule("Deny", 100 + i - 1), rule("Deny", 200 + i), rule("Accept", 200 + i)];
        rules.extend((3..24).map(|filler| rule("Pass", 1000 + filler)).chain([rule("Accept", 100 + i)]));
        stack.api.apply(&cluster_policy(name, "Admin", priority, json!({"ingress": rules})));
    }
    let _controller = stack.controller(&[]);

    let mut tracer = stack.tracer();
    let mut delivers = |port| tracer.delivers(&end(&web, 0), &end(&db, 0), "tcp", port);
    assert!(!delivers(100));
    assert!((1..=7).all(|i| delivers(100 + i) && !delivers(200 + i)));
}

#[test]
fn the_older_list_of_ports_is_read_and_an_unknown_field_fails_closed() {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db, &deny("shop/deny", &["Ingress"])]);
    // A later CRD, in which a rule, a peer and a port may each say more.
    let mut crd: Value = serde_json::from_slice(&std::fs::read(root().join("tests/data/crd.json")).unwrap()).unwrap();
    let places = [("", ""), ("/properties/from/items", "/from/0"), ("/properties/ports/items", "/ports/0")];
    for (schema, _) in places {
        let rule = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/ingress/items";
        crd = with(crd, &format!("{rule}{schema}/properties/onlyIf"), json!({"type": "string"}));
    }
    let older = std::env::var_os("OLDER_CNP_CRD").map(PathBuf::from);
    let _controller = stack.controller(&[]);
    let accept = json!({"action": "Accept", "from": [{"namespaces": {}}], "ports": [{"portNumber": {"port": 80}}]});
    let policy = cluster_policy("web", "Admin", 1, json!({"ingress": [accept]}));
    let assert_port_80_alone = || {
        stack.api.apply(&policy);
        assert_eq!(condition(&stack, &policy)["reason"], "Enforced");
        assert!(stack.allows(&web, &db, 80));
        assert!(!stack.allows(&web, &db, 81));
    };
    if let Some(file) = older {
        let official = stack.api.install_crd_from(&file);
        assert_port_80_alone();
        stack.api.delete(&official);
        wait_until("the CRD is gone", || stack.api.try_call("GET", &api::path(&official), &Value::Null).is_err());
    }
    stack.api.install_crd_from(stack.site.write("later.json", crd.to_string()).as_ref());
    assert_port_80_alone();

    for (_, place) in places {
        stack.api.apply(&with(policy.clone(), &format!("/spec/ingress/0{place}/onlyIf"), "never".into()));
        assert_has(
            &condition(&stack, &policy).to_string(),
            &["\"False\"", "UnknownField", "onlyIf", "matches nothing"],
        );
        assert!(!stack.allows(&web, &db, 80));
    }
}

#[test]
fn the_status_holds_at_most_ten_nodes_and_forgets_those_that_leave() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    let names: Vec<_> = (0..13).map(|n| format!("n{n:02}")).collect();
    let policy = cluster_policy("guard", "Admin", 3, json!({"ingress": [rule("Deny", 80)]}));
    stack.api.apply(&policy);
    // What an earlier version left, for a node that is long gone.
    let old = json!({"type": "Enforced-gone", "status": "True", "observedGeneration": 1});
    stack.api.call("PATCH", &format!("{}/status", api::path(&policy)), &json!({"status": {"conditions": [old]}}));
    names.iter().for_each(|name| drop(stack.api.apply(&node(name, &[]))));
    let mut nodes: Vec<_> = (names.iter())
        .map(|name| {
            let database = stack.site.serve_database(&format!("ovnnb_db_{name}"), &[]);
            (stack.controller(&["--node", name, &format!("--nb-db=unix:ovnnb_db_{name}.sock")]), database)
        })
        .collect();
    let wait_for_ten = |generation: u64, without: &str| {
        wait_for("ten nodes have reported", || {
            let stored = stack.api.get(&api::path(&policy));
            let conditions = stored["status"]["conditions"].as_array()?;
            assert!(conditions.len() <= 10, "{conditions:?}");
            let is_current = |found: &&Value| found["observedGeneration"] == generation && found["type"] != without;
            (conditions.iter().filter(is_current).count() == 10).then_some(stored)
        })
    };
    wait_for_ten(1, "Enforced-gone");
    stack.api.apply(&with(policy.clone(), "/spec/ingress", json!([rule("Deny", 81)])));
    let stored = wait_for_ten(2, "");
    assert_eq!(
        stored["metadata"]["managedFields"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["manager"] == "ovn-netpol")
            .count(),
        1
    );

    let reporting = stored["status"]["conditions"][0]["type"].as_str().unwrap();
    let leaving = names.iter().position(|name| reporting.ends_with(name)).unwrap();
    nodes.remove(leaving);
    stack.api.delete(&node(&names[leaving], &[]));
    wait_for_ten(2, reporting);
    assert_eq!(nodes.iter().flat_map(|(controller, _)| controller.warnings()).collect::<Vec<_>>(), [""; 0]);
}
