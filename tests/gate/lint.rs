//! `lint`

use serde_json::{Value, json};

use crate::command::{assert_has, run};
use crate::{app, ask, ask_json, cluster_policy, deployment, namespace, object, pods, policy, with};

/// The ids of the findings that are not accepted. Both pods are isolated, and `db` lists one port.
fn found(more: &[Value]) -> Vec<String> {
    let containers = json!([{"name": "c", "ports": [{"containerPort": 5432}]}]);
    let db = with(deployment("shop/db"), "/spec/template/spec/containers", containers);
    ids(&[&[deployment("shop/api"), db, policy("shop/none", json!({"podSelector": {}}))], more].concat())
}

fn ids(objects: &[Value]) -> Vec<String> {
    let report = ask_json("lint", objects);
    let findings = report["findings"].as_array().unwrap().iter().filter(|it| it["accepted"] == false);
    let ids: Vec<_> = findings.map(|it| it["id"].as_str().unwrap().to_owned()).collect();
    assert_eq!(ask("lint", objects).status, i32::from(!ids.is_empty()));
    ids
}

fn rule(peer: Value, port: Value) -> Value {
    json!({"from": [peer], "ports": [{"port": port}]})
}

fn usual() -> Value {
    rule(pods("api"), json!(5432))
}

fn to_db(name: &str, ingress: Value) -> Value {
    policy(&format!("shop/{name}"), json!({"podSelector": app("db"), "ingress": ingress}))
}

fn accepting(object: Value, items: &str) -> Value {
    with(object, "/metadata/annotations", json!({"ovn-netpol.io/accept": items}))
}

#[test]
fn each_fault_of_a_rule_has_its_check() {
    assert_eq!(found(&[to_db("db", json!([usual()]))]), [""; 0]);
    for (ingress, check) in [
        (json!({"ports": [{"port": 5432}]}), "any-source"),
        (rule(json!({"ipBlock": {"cidr": "0.0.0.0/0"}}), json!(5432)), "any-source"),
        (json!({"from": [pods("api")]}), "any-port"),
        (json!({"from": [pods("api")], "ports": [{"port": 1, "endPort": 65535}]}), "any-port"),
        (rule(pods("apii"), json!(5432)), "empty-selector"),
        (rule(pods("api"), json!(5433)), "unknown-port"),
        (rule(pods("api"), json!("sql")), "unknown-port"),
    ] {
        assert_eq!(found(&[to_db("db", json!([ingress]))]), [format!("{check}:shop/networkpolicy/db:ingress[0]")]);
    }
    let turned_off = policy("shop/db", json!({"podSelector": {}, "policyTypes": ["Ingress"], "egress": [{}]}));
    assert_eq!(found(&[turned_off]), ["ignored-rule:shop/networkpolicy/db:egress[0]"]);
    assert_eq!(found(&[policy("shop/x", json!({"podSelector": app("x")}))]), ["empty-selector:shop/networkpolicy/x"]);
}

#[test]
fn usual_ways_of_writing_policy_bring_no_finding() {
    let among_themselves = json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}], "egress": [{}]});
    assert_eq!(found(&[policy("shop/own", among_themselves)]), [""; 0]);
    let service = |name: &str, port| {
        object("v1", "Service", &format!("shop/{name}"), json!({"selector": {"app": name}, "ports": [{"port": port}]}))
    };
    let rules =
        json!([rule(pods("of-operator"), json!(9090)), rule(json!({"namespaceSelector": app("far")}), json!(5432))]);
    assert_eq!(found(&[to_db("db", rules), service("of-operator", 1), service("db", 9090)]), [""; 0]);
    let lists_no_ports =
        policy("shop/api", json!({"podSelector": app("api"), "ingress": [rule(pods("db"), json!(1))]}));
    assert_eq!(found(&[lists_no_ports]), [""; 0]);
}

#[test]
fn a_rule_for_just_a_webhook_may_be_open_to_every_source() {
    let spec = json!({"selector": {"app": "db"}, "ports": [{"port": 443, "targetPort": 5432}]});
    let hook = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hook"}, "webhooks": [{"clientConfig": {"service": {"namespace": "shop", "name": "hook"}}}]});
    let with_ports = |ports| {
        found(&[
            to_db("db", json!([{"ports": ports}])),
            object("v1", "Service", "shop/hook", spec.clone()),
            hook.clone(),
        ])
    };
    assert_eq!(with_ports(json!([{"port": 5432}])), [""; 0]);
    assert_eq!(with_ports(json!([{"port": 5432, "endPort": 5433}])), ["any-source:shop/networkpolicy/db:ingress[0]"]);
}

#[test]
fn of_two_rules_that_are_the_same_only_the_later_can_go() {
    let twins = [to_db("a", json!([usual()])), to_db("b", json!([usual()]))];
    assert_eq!(found(&twins), ["redundant-rule:shop/networkpolicy/b:ingress[0]"]);
    assert_has(&ask("lint", &twins).out, &["covered by ingress[0] of NetworkPolicy shop/a"]);
    let blocks = ["10.0.0.0/8", "fc00::/7"].map(|cidr| rule(json!({"ipBlock": {"cidr": cidr}}), json!(5432)));
    assert_eq!(found(&[to_db("db", json!([blocks[0], blocks[1], usual()]))]), [""; 0], "pods may have other addresses");
    // Only today's pods make these two the same.
    let by_tier = json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["db"]}]}});
    let by_app = json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}});
    assert_eq!(found(&[to_db("db", json!([rule(by_tier, json!(5432)), rule(by_app, json!(5432))]))]), [""; 0]);
}

#[test]
fn a_rule_is_shadowed_by_an_earlier_rule_or_tier_unless_that_passes() {
    let from_all = |action: &str| json!({"action": action, "from": [{"namespaces": {}}]});
    let db = to_db("db", json!([usual()]));
    let with_admin = |rules| found(&[db.clone(), cluster_policy("first", "Admin", rules)]);
    assert_eq!(with_admin(json!([from_all("Deny")])), ["shadowed-rule:shop/networkpolicy/db:ingress[0]"]);
    assert_eq!(
        with_admin(json!([from_all("Pass"), from_all("Deny")])),
        ["shadowed-rule:clusternetworkpolicy/first:ingress[1]"]
    );
    let last = cluster_policy("last", "Baseline", json!([from_all("Deny")]));
    assert_eq!(found(std::slice::from_ref(&last)), [""; 0], "it is for the namespaces of tomorrow");
    let for_shop =
        with(last, "/spec/subject/namespaces", json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}}));
    assert_eq!(found(&[for_shop]), ["shadowed-rule:clusternetworkpolicy/last:ingress[0]"]);
}

#[test]
fn the_last_egress_rule_of_a_policy_goes_only_if_the_policy_still_isolates() {
    let calls = |name: &str| policy(name, json!({"podSelector": app("db"), "egress": [{}]}));
    assert_has(&ask("lint", &[calls("shop/a"), calls("shop/b")]).out.replace('\n', " "), &["policyTypes lists Egress"]);
}

#[test]
fn a_workload_that_is_open_or_has_no_dns_is_found_and_a_namespace_that_is_all_open_once() {
    let workloads = [deployment("shop/api"), deployment("shop/db")];
    let with_policy = |policy| ids(&[&workloads[..], &[policy]].concat());
    assert_eq!(ids(&workloads), ["not-isolated:shop/namespace/shop"]);
    assert_eq!(with_policy(to_db("db", json!([usual()]))), ["not-isolated:shop/deployment/api"]);
    let deny_all = json!([{"action": "Deny", "from": [{"namespaces": {}}]}]);
    assert_eq!(with_policy(cluster_policy("last", "Baseline", deny_all)), [""; 0]);
    let egress =
        |rules| policy("shop/out", json!({"podSelector": app("db"), "policyTypes": ["Egress"], "egress": rules}));
    assert_eq!(found(&[egress(json!([{"ports": [{"port": 53}]}]))]), ["no-dns:shop/deployment/db"]);
    let by_label = json!({"namespaceSelector": {"matchLabels": {"name": "kube-system"}}});
    for to in [json!([]), json!([by_label]), json!([{"ipBlock": {"cidr": "169.254.20.10/32"}}])] {
        assert_eq!(found(&[egress(json!([{"to": to, "ports": [{"port": 53, "protocol": "UDP"}]}]))]), [""; 0]);
    }
}

#[test]
fn an_annotation_accepts_a_check_for_a_rule_an_object_or_a_namespace() {
    let two = to_db("db", json!([{"from": [pods("api")]}, {"from": [{"namespaceSelector": app("far")}]}]));
    assert_eq!(found(std::slice::from_ref(&two)).len(), 2);
    let second = ["any-port:shop/networkpolicy/db:ingress[1]"];
    assert_eq!(found(&[accepting(two.clone(), "no-dns, any-port:ingress[0]")]), second);
    assert_eq!(found(&[accepting(two.clone(), "any-port")]), [""; 0]);
    assert_eq!(found(&[two.clone(), accepting(namespace("shop", json!({})), "any-port")]), [""; 0]);
    assert_eq!(
        ids(&[accepting(deployment("shop/a"), "not-isolated"), deployment("shop/b")]),
        ["not-isolated:shop/deployment/b"]
    );
    assert_has(&ask("lint", &[accepting(two.clone(), "anyport")]).err, &["has \"anyport\", which is no check of lint"]);
    assert_eq!(ask("lint --ignore any-port", &[two]).status, 0);
}

#[test]
fn files_that_hold_nothing_are_not_clean() {
    assert_eq!(run("lint -f -", "").status, 2);
}
