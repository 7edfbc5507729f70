//! Files hold only a part of the cluster, so the pods that could exist count too.

use serde_json::{Value, json};

use crate::command::assert_has;
use crate::*;

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

#[test]
fn opening_a_peer_to_every_namespace_is_a_change_though_the_files_hold_no_other() {
    let tree = |peer| [deployment("shop/api"), deployment("shop/db"), db_accepts(peer)];
    let base = tree(json!({"podSelector": app("api")}));
    let head = tree(json!({"podSelector": app("api"), "namespaceSelector": {}}));
    for answer in [plan(&base, &head, " --prune"), diff(&base, &head, "")] {
        assert_eq!(changes(&answer), ["+ any pod with app=api in any other namespace -> shop/deployment/db all"]);
        assert_eq!(answer.status, 1);
    }
}

#[test]
fn each_way_of_widening_a_selector_has_its_witness() {
    let cases = [
        (expression("app", "In", &["a"]), expression("app", "In", &["a", "b"]), "any pod with app=b in shop"),
        (expression("app", "NotIn", &["a", "b"]), expression("app", "NotIn", &["a"]), "any pod with app=b in shop"),
        (expression("app", "In", &["a"]), expression("app", "Exists", &[]), "any pod with app in shop"),
        (expression("test", "DoesNotExist", &[]), json!({}), "any pod with test in shop"),
        (json!({"matchLabels": {"app": "a", "tier": "x"}}), app("a"), "any pod with app=a in shop"),
    ];
    for (narrow, wide, witness) in cases {
        let [base, head] = [narrow, wide].map(|pods| [deployment("shop/db"), db_accepts(json!({"podSelector": pods}))]);
        assert_has(&diff(&base, &head, "").out, &[&format!("+ {witness} -> shop/deployment/db all")]);
    }
}

#[test]
fn a_repository_of_policies_alone_has_changes_and_says_that_it_knows_no_workload() {
    let on_port =
        |port| [policy("shop/db", json!({"podSelector": app("db"), "ingress": [{"ports": [{"port": port}]}]}))];
    let answer = diff(&on_port("sql"), &on_port("admin"), "");
    assert_has(&answer.out, &["NetworkPolicy shop/db is changed. It selects no workload that we know."]);
    assert_eq!(
        changes(&answer),
        [
            "+ everything -> any pod with app=db in shop admin/tcp",
            "- everything -> any pod with app=db in shop sql/tcp"
        ]
    );
}

#[test]
fn a_new_label_opens_what_an_unchanged_policy_grants_to_it() {
    let watched = json!({"namespaceSelector": {"matchLabels": {"role": "watcher"}}});
    let base =
        [deployment("shop/web"), policy("shop/deny", json!({})), db_accepts(watched), namespace("lab", json!({}))];
    let relabelled = with(deployment("shop/web"), "/spec/template/metadata/labels/app", json!("db"));
    assert_eq!(
        changes(&plan(&base, &[relabelled], "")),
        ["+ any pod in any other namespace with role=watcher -> shop/deployment/web all"]
    );
    assert_eq!(
        changes(&plan(&base, &[namespace("lab", json!({"role": "watcher"}))], "")),
        ["+ any other pod in lab -> any pod with app=db in shop all"]
    );
}

#[test]
fn an_opening_that_needs_the_labels_of_two_policies_is_found() {
    let from_dev = json!([{"action": "Deny", "from": [{"namespaces": {"matchLabels": {"env": "dev"}}}]}]);
    let spec = json!({"priority": 1, "subject": {"pods": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}, "podSelector": app("db")}}, "ingress": from_dev});
    let guard = object("policy.networking.k8s.io/v1alpha1", "AdminNetworkPolicy", "guard", spec);
    let base = [deployment("shop/db"), db_accepts(json!({"podSelector": app("api"), "namespaceSelector": {}})), guard];
    assert_eq!(
        changes(&diff(&base, &base[..2], "")),
        ["+ any pod with app=api in any other namespace with env=dev -> shop/deployment/db all"]
    );
}

#[test]
fn the_last_value_of_a_long_list_is_found() {
    let accepts = |count| {
        let values: Vec<_> = (0..count).map(|n| format!("v{n:04}")).collect();
        let values: Vec<_> = values.iter().map(String::as_str).collect();
        let peer = json!({"podSelector": expression("app", "In", &values), "namespaceSelector": expression("team", "In", &values[..300])});
        [deployment("shop/db"), db_accepts(peer)]
    };
    let answer = diff(&accepts(300), &accepts(301), " --fail-on opened");
    assert_eq!(
        changes(&answer),
        ["+ any pod with app=v0300 in any other namespace with team=v0000 -> shop/deployment/db all"]
    );
    assert_eq!(answer.status, 1);
    assert_eq!(diff(&accepts(301), &accepts(300), " --fail-on opened").status, 0);
}

#[test]
fn an_opening_that_needs_four_selectors_and_an_address_is_found() {
    let labelled = |key: &str| json!({"matchLabels": {key: "yes"}});
    let sends = json!([{"to": [{"ipBlock": {"cidr": "10.20.0.0/16"}}], "ports": [{"port": 80}]}]);
    let base = [
        namespace("shop", json!({})),
        policy("shop/deny", json!({"policyTypes": ["Ingress", "Egress"]})),
        policy("shop/out", json!({"podSelector": labelled("a"), "policyTypes": ["Egress"], "egress": sends})),
    ];
    let accepts = policy(
        "shop/in",
        json!({"podSelector": labelled("c"), "ingress": [{"from": [{"podSelector": labelled("b")}]}]}),
    );
    assert_has(
        &diff(&base, &[&base[..], &[accepts]].concat(), "").out.replace('\n', " "),
        &["+ any pod with a=yes,b=yes in shop -> any pod with c=yes at an address in 10.20.0.0/16 in shop 80/tcp"],
    );
}

#[test]
fn possible_pods_cost_no_budget() {
    let accepts = |name: &str, keys: std::ops::Range<u8>| {
        let peers: Vec<_> = keys.map(|n| json!({"podSelector": {"matchLabels": {format!("k{n}"): "yes"}}})).collect();
        policy(&format!("shop/{name}"), json!({"ingress": [{"from": peers, "ports": [{"port": 80}]}]}))
    };
    let pods = [pod("shop/db", json!({})), pod("shop/guest", json!({"k100": "yes"}))];
    let base: Vec<_> = (0..100).map(|n| accepts(&format!("p{n:03}"), n..n + 1)).chain(pods).collect();
    let answer = plan(&base, &[accepts("wider", 100..106)], "");
    assert!(!answer.err.contains("budget"), "{}", answer.err);
    assert_has(&answer.out, &["+ shop/guest -> shop/* 80/tcp", "+ any pod with k105=yes in shop -> shop/* 80/tcp"]);
}

#[test]
fn matrix_shows_who_outside_the_files_gets_in_and_whom_an_operator_will_make() {
    let outsiders = json!({"namespaceSelector": expression("kubernetes.io/metadata.name", "NotIn", &["shop"])});
    let made = policy(
        "shop/made",
        json!({"podSelector": app("made"), "ingress": [{"from": [{"podSelector": app("db")}], "ports": [{"port": 9}]}]}),
    );
    let table = compare("matrix -f BASE --all-pairs", &[deployment("shop/db"), db_accepts(outsiders), made], &[]).out;
    let possible: Vec<_> = table.lines().filter(|line| line.contains("any pod")).collect();
    assert_eq!(
        possible,
        [
            "shop/deployment/db any pod with app=made in shop 9/tcp",
            "any pod in any other namespace shop/deployment/db all"
        ]
    );
}

#[test]
fn openings_that_hide_behind_other_policies_or_missing_objects_are_found() {
    let accepts = |rule: Value| policy("shop/db", json!({"podSelector": app("db"), "ingress": [rule]}));
    let sends = |pods: Value, rule: Value| {
        policy("shop/out", json!({"podSelector": pods, "policyTypes": ["Egress"], "egress": [rule]}))
    };
    let silent = policy("shop/silent", json!({"policyTypes": ["Egress"]}));
    let from = |name| accepts(json!({"from": [{"podSelector": app(name)}]}));
    let old_client = with(deployment("shop/old"), "/spec/template/metadata/labels/egress", json!("db"));
    let in_namespace = |labels| db_accepts(json!({"namespaceSelector": {"matchLabels": labels}}));
    let not = |key, value| json!({"podSelector": expression(key, "NotIn", &[value])});
    let deny = || policy("shop/db", json!({"podSelector": app("db")}));
    let own = json!([{"podSelector": {}}]);
    for (common, before, after, witness) in [
        (
            vec![silent, old_client, sends(json!({"matchLabels": {"egress": "db"}}), json!({}))],
            from("old"),
            from("new"),
            "any pod with app=new,egress=db in shop",
        ),
        (
            vec![],
            deny(),
            in_namespace(json!({"kubernetes.io/metadata.name": "shop", "env": "prod"})),
            "any pod in shop with env=prod",
        ),
        (
            vec![in_namespace(json!({"db": "ok"}))],
            namespace("lab", json!({})),
            namespace("guest", json!({"db": "ok"})),
            "any other pod in guest",
        ),
        (
            vec![],
            accepts(json!({"from": [not("env", "dev"), not("trust", "low")]})),
            accepts(json!({"from": own})),
            "any pod with env=dev,trust=low in shop",
        ),
        (
            vec![sends(json!({}), json!({"ports": [{"port": 5432}]}))],
            deny(),
            accepts(json!({"from": own, "ports": [{"port": "sql"}]})),
            "named port on 5432",
        ),
    ] {
        let [base, head] = [before, after].map(|object| [&common[..], &[object]].concat());
        let answer = diff(&base, &head, " --fail-on opened");
        assert!(
            changes(&answer).iter().any(|line| line.starts_with('+') && line.contains(witness)),
            "no {witness} in {}",
            answer.out
        );
    }
}

#[test]
fn a_cluster_policy_counts_for_the_namespace_that_is_asked_about() {
    let spec = json!({"priority": 1, "subject": {"namespaces": {"matchLabels": {"env": "prod"}}}, "ingress": [{"action": "Deny", "from": [{"namespaces": {"matchLabels": {"env": "dev"}}}]}]});
    let guard = object("policy.networking.k8s.io/v1alpha1", "AdminNetworkPolicy", "guard", spec);
    for (known, status) in
        [(namespace("shop", json!({"env": "prod"})), 1), (deployment("shop/db"), 1), (namespace("shop", json!({})), 0)]
    {
        let base = [known, guard.clone()];
        assert_eq!(diff(&base, &base[..1], " -n shop").status, status, "{}", base[0]);
    }
}

#[test]
fn a_rule_for_nodes_counts_though_the_files_hold_none() {
    let guard = |first: &[Value]| {
        let rules = [first, &[json!({"action": "Deny", "to": [{"networks": ["0.0.0.0/0"]}]})]].concat();
        let spec = json!({"priority": 1, "subject": {"namespaces": {}}, "egress": rules});
        [deployment("shop/web"), object("policy.networking.k8s.io/v1alpha1", "AdminNetworkPolicy", "guard", spec)]
    };
    let to_nodes = |action, key: &str| json!({"action": action, "to": [{"nodes": {"matchLabels": {key: "yes"}}}]});
    let allow = [to_nodes("Allow", "a")];
    assert_has(&diff(&guard(&[]), &guard(&allow), "").out, &["+ ", "-> any node with a=yes all"]);
    let narrower = guard(&[to_nodes("Deny", "b"), to_nodes("Allow", "a")]);
    assert_has(&diff(&narrower, &guard(&allow), "").out, &["+ ", "-> any node with a=yes,b=yes all"]);
    assert_eq!(diff(&guard(&allow), &narrower, " --fail-on opened").status, 0);
}

#[test]
fn a_workload_on_the_host_network_gains_what_its_new_label_is_granted() {
    let tree = |label| {
        let agent = with(deployment("shop/agent"), "/spec/template/spec/hostNetwork", json!(true));
        [
            deployment("shop/db"),
            db_accepts(json!({"podSelector": app("api")})),
            with(agent, "/spec/template/metadata/labels/app", json!(label)),
        ]
    };
    assert_eq!(
        changes(&diff(&tree("old"), &tree("api"), "")),
        ["+ shop/agent (host network) -> shop/deployment/db all"]
    );
    // Under this CNI no selector takes such a pod.
    assert_eq!(diff(&tree("old"), &tree("api"), " --cni kube-ovn").status, 0);
}

#[test]
fn the_pods_of_an_operator_are_one_party_that_is_named_after_their_policy() {
    let labels = json!({"app.kubernetes.io/name": "metrics", "app.kubernetes.io/instance": "main"});
    let made =
        policy("shop/metrics", json!({"podSelector": {"matchLabels": labels}, "ingress": [{"ports": [{"port": 9}]}]}));
    let scraped = db_accepts(json!({"podSelector": {"matchLabels": {"app.kubernetes.io/name": "metrics"}}}));
    let table = compare("matrix -f BASE --all-pairs", &[deployment("shop/db"), made, scraped], &[]).out;
    let pods = "any pod of policy shop/metrics";
    assert_has(
        &table,
        &[&format!("{pods} shop/deployment/db all"), &format!("any pod in any other namespace {pods} 9/tcp")],
    );
    assert!(!table.contains("app.kubernetes.io"), "{table}");
}
