//! Files hold only a part of the cluster, so the pods that could exist count too.

use std::collections::BTreeSet;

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

/// The files hold only policies. A second run adds a pod for every combination of labels, and is the truth.
#[test]
fn no_random_edit_that_changes_a_connection_passes_for_no_change() {
    let mut random = fastrand::Rng::with_seed(1);
    let values = [None, Some("x"), Some("y"), Some("z")];
    let labels = |pairs: [(&str, Option<&str>); 2]| {
        Value::from_iter(pairs.into_iter().filter_map(|(key, value)| Some((key, value?))))
    };
    let mut everyone = Vec::new();
    for (home, team) in [("shop", None), ("n0", None), ("n1", Some("x")), ("n2", Some("y")), ("n3", Some("z"))] {
        everyone.push(namespace(home, labels([("team", team), ("", None)])));
        for (number, (a, b)) in values.into_iter().flat_map(|a| values.map(|b| (a, b))).enumerate() {
            everyone.push(object(
                "apps/v1",
                "Deployment",
                &format!("{home}/w{number}"),
                json!({"template": template(labels([("a", a), ("b", b)]))}),
            ));
        }
    }
    let mut outcomes = BTreeSet::new();
    for _ in 0..60 {
        let mut random_policy = |name: &str| {
            let [subject, pods, homes] =
                [&["a", "b"][..], &["a", "b"], &["team"]].map(|keys| random_selector(&mut random, keys));
            let peer = if random.bool() {
                json!({"podSelector": pods})
            } else {
                json!({"podSelector": pods, "namespaceSelector": homes})
            };
            let (direction, peers, kind) =
                if random.u8(..4) > 0 { ("ingress", "from", "Ingress") } else { ("egress", "to", "Egress") };
            policy(name, json!({"podSelector": subject, "policyTypes": [kind], direction: [{peers: [peer]}]}))
        };
        let base = ["shop/edited", "shop/kept", "shop/other"].map(&mut random_policy);
        let mut head = base.clone();
        let donor = random_policy("shop/edited");
        let field = ["podSelector", "ingress"][random.usize(..2)];
        head[0]["spec"][field] = donor["spec"][field].clone();
        let truth = diff(&[&everyone, &base[..]].concat(), &[&everyone, &head[..]].concat(), "").status;
        assert_eq!(diff(&base, &head, "").status, truth, "from {} to {}", json!(base), json!(head));
        outcomes.insert(truth);
    }
    assert_eq!(outcomes, [0, 1].into());
}

fn random_selector(random: &mut fastrand::Rng, keys: &[&str]) -> Value {
    let operators: [(&str, &[&str]); 5] =
        [("In", &["x"]), ("In", &["x", "y"]), ("NotIn", &["y"]), ("Exists", &[]), ("DoesNotExist", &[])];
    let expressions = keys.iter().filter_map(|key| {
        let (operator, values) = operators.get(random.usize(..8))?;
        Some(json!({"key": key, "operator": operator, "values": values}))
    });
    json!({"matchExpressions": expressions.collect::<Value>()})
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
