//! Nothing that one namespace creates may harm another.

use serde_json::{Value, json};

use crate::support::datapath::Datapath;
use crate::support::*;

#[test]
fn a_policy_past_the_budget_isolates_its_pods_allows_nothing_and_says_so() {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    let (client, target) = (pod("heavy/client", "a1", 12), pod("heavy/target", "target", 13));
    stack.create([&namespace("heavy", json!({})), &web, &db, &client, &target, &allow("shop/in", "web", "db", 80)]);
    let controller = stack.controller(&[]);

    let cases = [
        (heavy::many_ports(60_000), "terms"),
        (heavy::many_peers(16_000), "terms"),
        (heavy::many_selectors(8000), "overlap"),
        (heavy::many_excepts(300), "terms"),
        (heavy::long_selector(), "terms"),
    ];
    for (policy, limit) in cases {
        stack.api.apply(&policy);
        controller.wait_for_metric("over_budget{kind=\"NetworkPolicy\"}", 1);
        wait_until("the Event is written", || {
            stack.events("heavy").contains(&format!("OverBudget {}", text(&policy, "name")))
        });
        stack.settle();
        assert!(!stack.allows(&client, &target, 80), "{}", name(&policy));
        assert!(stack.allows(&web, &db, 80));

        let line =
            [&format!("NetworkPolicy {}", name(&policy)), &format!("--namespace-budget {limit}="), "allows nothing"];
        let explained = stack.cli(&["explain", "--from", "heavy/client", "--to", "heavy/target", "--port", "80"]);
        assert_has(&stdout(&explained), &line);
        stack.api.delete(&policy);
        controller.wait_for_metric("over_budget{kind=\"NetworkPolicy\"}", 0);
        assert_has(&stderr(&stack.cli(&["plan", "-f", &stack.site.write("policy.json", policy.to_string())])), &line);
    }

    // The flag raises the budget, and a restart makes the same choice.
    stack.api.apply(&heavy::many_excepts(300));
    stack.settle();
    controller.stop();
    let commits = stack.commits();
    stack.controller(&[]).stop();
    assert_eq!(stack.commits(), commits);
    let _raised = stack.controller(&["--namespace-budget", "terms=40000"]);
    assert_eq!(stack.rows().with("Port_Group", "policy", "excepts").len(), 1);
}

#[test]
fn a_pod_that_gives_a_port_name_many_numbers_changes_no_other_namespaces_rules() {
    let stack = Stack::new(Ovn::New);
    let ports = json!([{"name": "dns", "containerPort": 53}]);
    let (web, server) =
        (pod("shop/web", "web", 10), with(pod("shop/dns", "dns", 11), "/spec/containers/0/ports", ports));
    let egress = json!([{"to": [{"namespaceSelector": {}}], "ports": [{"port": "dns"}]}]);
    let out = policy("shop/out", json!({"podSelector": app("web"), "policyTypes": ["Egress"], "egress": egress}));
    stack.create([&namespace("heavy", json!({})), &web, &server, &out]);
    let controller = stack.controller(&[]);
    let (before, heavy) = (stack.rows(), heavy::pod_with_numbers_for_dns(2000, 12));

    stack.create([&heavy]);
    controller.wait_for_metric("over_budget{kind=\"Pod\"}", 1);
    wait_until("the Event is written", || stack.events("heavy") == ["OverBudget numbers"]);
    stack.settle();
    assert_eq!(stack.rows(), before);
    assert!(stack.allows(&web, &server, 53));
    assert!(!stack.allows(&web, &heavy, 1000));

    // Nor can many pods do together what one may not.
    for n in 0..100 {
        let ports = json!([{"name": "dns", "containerPort": 2000 + n}]);
        stack.api.apply(&with(pod(&format!("heavy/p{n}"), "many", 100 + n), "/spec/containers/0/ports", ports));
    }
    controller.wait_for_metric("over_budget{kind=\"Pod\"}", 1 + 100 - 64);
    stack.settle();
    let rule = stack.rows().with("ACL", "purpose", "shared-rule")[0]["match"].to_string();
    let sets: std::collections::BTreeSet<_> =
        rule.split(['$', ',', '}', ' ']).filter(|it| it.contains("_v4_")).collect();
    assert_eq!(sets.len(), 1 + 64);
}

#[test]
fn a_port_name_past_the_budget_does_not_escape_a_deny_or_a_pass() {
    let stack = Stack::new(Ovn::New);
    let ports = json!([{"name": "dns", "containerPort": 53}]);
    let (web, server) =
        (pod("shop/web", "web", 10), with(pod("shop/dns", "dns", 11), "/spec/containers/0/ports", ports));
    let heavy = heavy::pod_with_numbers_for_dns(9, 12);
    stack.api.install_crd();
    stack.create([&namespace("heavy", json!({})), &web, &server, &heavy]);
    let _controller = stack.controller(&[]);

    for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
        for action in ["Deny", "Pass"] {
            let rule =
                json!({"action": action, peers: [{"namespaces": {}}], "protocols": [{"destinationNamedPort": "dns"}]});
            stack.api.apply(&cluster_policy("guard", "Admin", 1, json!({direction: [rule]})));
            stack.settle();
            assert!(!stack.allows(&web, &heavy, 1000), "{direction} {action}");
            assert_eq!(stack.allows(&web, &server, 53), action == "Pass", "{direction} {action}");
            assert!(stack.allows(&web, &server, 1000), "{direction} {action}");
        }
    }
}

#[test]
fn rules_on_the_same_ports_do_not_crowd_out_another_namespaces() {
    let stack = Stack::new(Ovn::New);
    let pods = [pod("shop/web", "web", 10), pod("shop/db", "db", 11), pod("heavy/target", "target", 12)];
    stack.create([&namespace("heavy", json!({}))].into_iter().chain(&pods));
    let datapath = Datapath::start(&stack.site);
    let [web, db, _target] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let controller = stack.controller(&[]);
    for n in 0..42 {
        stack.api.apply(&heavy::rules_on_the_same_ports(&format!("p{n:02}"), n * 100..n * 100 + 100));
    }
    stack.settle();
    datapath.sync();

    let peers: Vec<Value> =
        [ips(10)[0].as_str(), "10.200.0.1"].map(|ip| json!({"ipBlock": {"cidr": format!("{ip}/32")}})).into();
    let rule = json!({"from": peers, "ports": [{"port": 80}, {"port": 443}]});
    stack.api.apply(&policy("shop/in", json!({"podSelector": app("db"), "ingress": [rule]})));
    stack.settle();
    datapath.sync();
    web.connect(db.addresses[0], 80);
    assert!(!datapath.log().contains("too big"));
    controller.wait_for_metric("over_budget{kind=\"NetworkPolicy\"}", 42 - 15);
}
