//! `test`, and `explain` for a pod that does not exist.

use serde_json::{Value, json};

use crate::command::{assert_has, run};
use crate::{app, ask, ask_json, cluster_policy, db_accepts, deployment, namespace, object, pods, policy, with, write};

fn test_of(assertion: Value) -> Value {
    object("ovn-netpol.io/v1alpha1", "ConnectivityTest", "shop/t", json!({"assertions": [assertion]}))
}

fn only_the_api() -> Value {
    json!({"to": [pods("db")], "exceptFrom": [pods("api")], "expect": "Denied"})
}

fn api_reaches_db(port: Value) -> Value {
    json!({"from": [pods("api")], "to": [pods("db")], "ports": [{"port": port}], "expect": "Allowed"})
}

fn shop(more: &[Value]) -> Vec<Value> {
    [&[namespace("shop", json!({})), deployment("shop/web"), deployment("shop/api"), deployment("shop/db")], more]
        .concat()
}

/// The result and the message. A counterexample's own command must give its verdict.
#[track_caller]
fn judge(assertion: Value, objects: &[Value]) -> String {
    let objects = [objects, &[test_of(assertion)]].concat();
    let report = ask_json("test", &objects);
    let Value::Object(assertion) = &report["assertions"][0] else { panic!("{report}") };
    if let Some(example) = assertion["counterexample"].as_object() {
        let words = shlex::split(example["explain"].as_str().unwrap()).unwrap();
        let explained = run(&words[1..].join(" "), json!(objects).to_string());
        assert_eq!(explained.status, i32::from(example["allowed"] == false), "{words:?}: {}", explained.err);
    }
    assert_eq!(report["passed"], assertion["result"] == "holds");
    [&assertion["result"], &assertion["message"]].into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": ")
}

#[test]
fn a_denial_holds_only_if_no_pod_that_could_exist_and_no_address_breaks_it() {
    let anywhere = json!({"podSelector": app("api"), "namespaceSelector": {}});
    let of_team = json!({"namespaceSelector": {"matchLabels": {"team": "red"}}});
    let neither = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web", "db"]}]});
    for (peer, breach) in [
        (pods("web"), "shop/deployment/web"),
        (pods("debug"), "any pod with app=debug in shop"),
        (anywhere, "any pod with app=api in any other namespace"),
        (of_team, "any pod in any other namespace with team=red"),
        (json!({"podSelector": neither}), "any other pod in shop"),
        (json!({"ipBlock": {"cidr": "198.51.100.0/24"}}), "198.51.100.0/24"),
    ] {
        let expected = format!("fails: {breach} -> shop/deployment/db is allowed on all");
        assert_eq!(judge(only_the_api(), &shop(&[db_accepts(peer)])), expected);
    }
    assert_eq!(judge(only_the_api(), &shop(&[db_accepts(pods("api"))])), "holds");
    assert_has(&judge(only_the_api(), &shop(&[])), &["fails: shop/deployment/web -> "]);
}

#[test]
fn a_denial_sees_a_second_policy_another_tier_another_family_and_a_port_name() {
    let also = |spec| shop(&[db_accepts(pods("api")), policy("shop/also", spec)]);
    let by_name = json!({"podSelector": app("db"), "ingress": [{"ports": [{"port": "metrics"}]}]});
    assert_has(
        &judge(only_the_api(), &also(by_name)),
        &["fails", "any pod with app=db in shop is allowed on metrics/tcp"],
    );
    let canary = json!({"podSelector": {"matchLabels": {"canary": "yes"}}, "ingress": [{"from": [pods("web")]}]});
    assert_has(&judge(only_the_api(), &also(canary)), &["-> any pod with app=db,canary=yes in shop is allowed"]);
    let v6 = json!({"podSelector": app("db"), "ingress": [{"from": [{"ipBlock": {"cidr": "2001:db8::/32"}}]}]});
    assert_has(&judge(only_the_api(), &also(v6)), &["fails: 2001:db8::/32 -> ", "(IPv6)"]);
    let admin = cluster_policy("all", "Admin", json!([{"action": "Accept", "from": [{"namespaces": app("ops")}]}]));
    assert_has(&judge(only_the_api(), &shop(&[db_accepts(pods("api")), admin])), &["other namespace with app=ops"]);
}

#[test]
fn ports_and_blocks_narrow_an_assertion_and_a_block_takes_no_pod() {
    let block = |cidr| json!({"ipBlock": {"cidr": cidr}});
    let rules =
        json!([{"from": [pods("api"), block("192.168.1.0/24")]}, {"from": [pods("web")], "ports": [{"port": 9}]}]);
    let objects = shop(&[policy("shop/db", json!({"podSelector": app("db"), "ingress": rules}))]);
    let denied = |field: &str, value| judge(with(only_the_api(), &format!("/{field}"), value), &objects);
    assert_eq!(denied("from", json!([block("172.16.0.0/12"), block("10.0.0.0/8")])), "holds");
    assert_has(&denied("from", json!([block("0.0.0.0/0")])), &["fails: 192.168.1.0/24 -> "]);
    assert_has(&denied("exceptFrom", json!([pods("api"), block("0.0.0.0/0")])), &["shop/deployment/web -> ", "9/tcp"]);
    let beside_nine = json!({"to": [pods("db")], "exceptFrom": [pods("api"), block("192.168.1.0/24")],
        "ports": [{"port": 10, "endPort": 65535}, {"protocol": "UDP"}], "expect": "Denied"});
    assert_eq!(judge(beside_nine, &objects), "holds");
}

#[test]
fn an_exception_for_the_outside_excuses_no_pod() {
    let block = |cidr| json!({"ipBlock": {"cidr": cidr}});
    let but = |cidr| with(only_the_api(), "/exceptFrom", json!([pods("api"), block(cidr)]));
    let objects = shop(&[db_accepts(block("10.20.0.0/16"))]);
    assert_has(&judge(but("0.0.0.0/0"), &objects), &["fails: any pod at an address in 10.20.0.0/16"]);
    assert_eq!(judge(but("10.20.0.0/16"), &objects), "holds");
    let subnet = |name, cidr| {
        object("kubeovn.io/v1", "Subnet", name, json!({"cidrBlock": cidr, "default": name == "ovn-default"}))
    };
    let more =
        vec![subnet("ovn-default", "10.16.0.0/16"), subnet("tenant", "10.20.0.0/16"), test_of(but("10.20.0.0/16"))];
    let objects = [objects, more].concat();
    assert_has(&ask("test --cni kube-ovn", &objects).out, &["FAIL", "of Subnet tenant"]);
    assert_has(&ask("test", &objects).out, &["UNDECIDED", "give --cni"]);
}

#[test]
fn a_node_may_have_any_private_address_and_no_assertion_depends_on_another() {
    let with_egress = |rule| {
        let spec = json!({"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}, "egress": rule});
        shop(&[with(cluster_policy("out", "Admin", Value::Null), "/spec", spec)])
    };
    let to = |cidr| json!({"from": [pods("db")], "to": [{"ipBlock": {"cidr": cidr}}], "expect": "Denied"});
    let deny = json!({"action": "Deny", "to": [{"networks": ["0.0.0.0/0"]}]});
    let mut objects = with_egress(json!([{"action": "Accept", "to": [{"nodes": {}}]}, deny]));
    objects.push(test_of(to("192.168.0.0/16")));
    assert_has(&ask("test", &objects).out, &["-> any node at an address in 192.168.0.0/16 is allowed"]);

    let both = json!([{"from": [pods("db")], "expect": "Denied"}, to("::/0")]);
    let objects = [with_egress(json!([deny])), vec![with(test_of(Value::Null), "/spec/assertions", both)]].concat();
    assert_has(&ask("test", &objects).out, &["PASS shop/t: assertions[0]", "FAIL shop/t: assertions[1]"]);
}

#[test]
fn a_network_that_selects_namespaces_by_label_keeps_no_namespace_out_for_good() {
    let shop_on = |selector| {
        let network =
            json!({"topology": "Layer3", "layer3": {"role": "Primary", "subnets": [{"cidr": "10.9.0.0/16"}]}});
        let spec = json!({"namespaceSelector": selector, "network": network});
        let labels = json!({"net": "red", "k8s.ovn.org/primary-user-defined-network": ""});
        [
            namespace("shop", labels),
            deployment("shop/db"),
            object("k8s.ovn.org/v1", "ClusterUserDefinedNetwork", "red", spec),
        ]
    };
    let no_other = json!({"from": [{"namespaceSelector": {}}], "exceptFrom": [{"podSelector": {}}], "to": [pods("db")], "expect": "Denied"});
    assert_has(
        &judge(no_other.clone(), &shop_on(json!({"matchLabels": {"net": "red"}}))),
        &["fails: any pod in any other namespace"],
    );
    assert_eq!(judge(no_other, &shop_on(json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}}))), "holds");
}

#[test]
fn an_allowance_needs_every_port_for_every_workload_at_both_ends() {
    let ingress = json!([{"from": [pods("api")], "ports": [{"port": 5432}]}]);
    let on_one_port = policy("shop/db", json!({"podSelector": app("db"), "ingress": ingress}));
    let objects = shop(std::slice::from_ref(&on_one_port));
    assert_eq!(judge(api_reaches_db(json!(5432)), &objects), "holds");
    assert_has(&judge(with(api_reaches_db(json!(1)), "/ports", json!([])), &objects), &["denied on all but 5432/tcp"]);
    let from_all = with(api_reaches_db(json!(5432)), "/from", json!([{"podSelector": {}}]));
    assert_has(&judge(from_all, &objects), &["fails", "is denied on 5432/tcp"]);
    let no_egress = policy("shop/quiet", json!({"podSelector": {}, "policyTypes": ["Egress"]}));
    let answer = ask("test", &shop(&[on_one_port, no_egress, test_of(api_reaches_db(json!(5432)))]));
    assert_has(&answer.out, &["egress: NetworkPolicy shop/quiet isolates the pod, and has no rule for this"]);
    assert_eq!(answer.status, 1);
}

#[test]
fn a_typo_cannot_pass() {
    let objects = shop(&[policy("shop/none", json!({"podSelector": {}}))]);
    for expect in ["Allowed", "Denied"] {
        let misspelt = json!({"from": [pods("web")], "to": [pods("db"), pods("dbb")], "expect": expect});
        assert_has(&judge(misspelt, &objects), &["fails: to[1] selects no workload: pods {app=dbb}"]);
    }
    assert_has(&judge(api_reaches_db(json!("sql")), &shop(&[])), &["fails: shop/deployment/db has no port named sql"]);
    let all_excepted = with(api_reaches_db(json!(1)), "/exceptFrom", json!([pods("api")]));
    assert_has(&judge(all_excepted, &shop(&[])), &["fails: its exceptions leave nothing of from"]);
    let in_shpo = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shpo"}}}]);
    assert_has(&judge(with(only_the_api(), "/from", in_shpo), &objects), &["fails: from[0] names the namespace shpo"]);
    let about_nothing = with(only_the_api(), "/from", json!([pods("api")]));
    assert_has(&judge(about_nothing, &objects), &["fails: it is about no connection"]);
    let on_host = with(deployment("shop/db"), "/spec/template/spec/hostNetwork", json!(true));
    let objects = [deployment("shop/api"), on_host, db_accepts(pods("api"))];
    assert_has(&judge(only_the_api(), &objects), &["fails: to[0] selects only workloads on the host network"]);
}

#[test]
fn a_denial_may_be_about_the_pods_of_an_operator_and_about_namespaces_that_the_files_lack() {
    let service = object("v1", "Service", "shop/db", json!({"selector": {"app": "db"}, "ports": [{"port": 1}]}));
    let mut objects = vec![deployment("shop/api"), db_accepts(pods("api"))];
    assert_has(&judge(only_the_api(), &objects), &["selects no workload"]);
    objects.push(service);
    assert_eq!(judge(only_the_api(), &objects), "holds");
    let from_dev = json!({"from": [{"namespaceSelector": app("dev")}], "to": [pods("db")], "expect": "Denied"});
    let answer = ask("test", &shop(&[db_accepts(pods("api")), test_of(from_dev)]));
    assert_has(&answer.out, &["PASS", "no workload that we see is among"]);
}

#[test]
fn what_was_not_judged_leaves_an_assertion_undecided() {
    let twice = shop(&[db_accepts(pods("web")), db_accepts(pods("api"))]);
    assert_has(&judge(only_the_api(), &twice), &["undecided"]);
    assert_eq!(ask("test --accept-incomplete", &[twice, vec![test_of(only_the_api())]].concat()).status, 0);
    let deny = cluster_policy("no", "Admin", json!([{"action": "Deny", "from": [{"namespaces": app("dev")}]}]));
    let unlabelled = [deployment("shop/api"), deployment("shop/db"), deny.clone()];
    assert_has(&judge(api_reaches_db(json!(1)), &unlabelled), &["undecided: The labels of the namespace shop"]);
    let answer = ask("test --enforce np", &shop(&[db_accepts(pods("api")), deny, test_of(only_the_api())]));
    assert_has(&answer.out, &["UNDECIDED", "--enforce leaves ClusterNetworkPolicy out"]);
}

#[test]
fn what_no_policy_can_stop_is_named_once_and_fails_nothing() {
    let spec = json!({"assertions": [only_the_api(), only_the_api()]});
    let twice = object("ovn-netpol.io/v1alpha1", "ConnectivityTest", "shop/t", spec);
    for cni in ["ovn-kubernetes", "kube-ovn"] {
        let answer = ask(&format!("test --cni {cni}"), &shop(&[db_accepts(pods("api")), twice.clone()]));
        assert_eq!((answer.status, answer.out.matches("its own node").count()), (0, 1), "{}", answer.out);
    }
}

#[test]
fn a_test_that_is_not_valid_or_not_there_is_an_error() {
    let changed = |pointer: &str, value| with(test_of(only_the_api()), pointer, value);
    let assertion = |field: &str, value| test_of(with(only_the_api(), &format!("/{field}"), value));
    for (test, complaint) in [
        (assertion("exceptfrom", json!([])), "spec.assertions[0].exceptfrom: unknown field"),
        (assertion("expect", json!("denied")), "spec.assertions[0].expect: unknown variant `denied`"),
        (assertion("expect", Value::Null), "Allowed or Denied is required"),
        (assertion("exceptFrom", json!([{"podSelector": {"app": null}}])), "podSelector.app: unknown field"),
        (assertion("exceptFrom", json!([{}])), "spec.assertions[0].exceptFrom[0]: a peer needs"),
        (assertion("ports", json!([{"port": 0}])), "ports[0].port: 0 is not a port"),
        (changed("/spec/assertions", json!([])), "at least one assertion"),
        (changed("/apiVersion", json!("ovn-netpol.io/v1")), "apiVersion: expected ovn-netpol.io/v1alpha1"),
        (changed("/kind", json!("ConectivityTest")), "has no kind"),
        (deployment("shop/other"), "the files hold no ConnectivityTest"),
    ] {
        let answer = ask("test", &shop(&[test]));
        assert_has(&answer.err, &[complaint]);
        assert_eq!(answer.status, 2);
    }
}

#[test]
fn a_failure_gives_the_lines_of_the_assertion_and_the_rule_in_any_layout() {
    let yaml = "# A comment.\n---\n---\nkind: List\napiVersion: v1\nitems:\n- kind: NetworkPolicy
  apiVersion: networking.k8s.io/v1\n  metadata: {namespace: shop, name: db, labels: {ingress: x}}\n  spec:
    podSelector: {}\n    ingress:\n    - from: [{podSelector: {matchLabels: {app: api}}}]\n\n    - {}\n";
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "a.json", format!("{:#}", json!([test_of(only_the_api()), shop(&[])])));
    let file = write(folder.path(), "b.yaml", yaml);
    let answer = run(&format!("test -f {}", folder.path().display()), "");
    assert_has(&answer.out, &["a.json:11)", &format!("NetworkPolicy shop/db, ingress[1] ({file}:15)")]);
}

#[test]
fn names_stay_text_in_every_form() {
    let odd = with(only_the_api(), "/name", json!("a\"<b>&|`x`\n\u{1b}[31m"));
    let objects = shop(&[test_of(odd)]);
    assert_has(&ask("test -o junit", &objects).out, &["name=\"a&quot;&lt;b&gt;&amp;|`x`\u{fffd}\u{fffd}[31m\""]);
    assert_has(&ask("test -o markdown", &objects).out, &["| fails | `shop/t` | `a\"<b>&¦'x'\u{fffd}\u{fffd}[31m` |"]);
    assert!(!ask("test", &objects).out.contains('\u{1b}'));
}

#[test]
fn explain_takes_a_pod_that_does_not_exist() {
    let peer = json!({"namespaceSelector": {"matchLabels": {"a.io/team": "red"}}, "podSelector": app("api")});
    let objects = shop(&[db_accepts(peer)]);
    let explain = |from: &str, to: &str| ask(&format!("explain --from {from} --to {to} --port 1"), &objects);
    let statuses = [
        ("*{a.io/team=red}/{app=api,x=y}", "shop/db"),
        ("new{a.io/team=red}/app=api", "shop/{app=db}"),
        ("shop/{app=api}", "shop/db"),
        ("shop/{app=db}", "shop/{app=db}"),
        ("shop{a.io/team=red}/{}", "shop/db"),
        ("shop/{app}", "shop/db"),
    ];
    assert_eq!(statuses.map(|(from, to)| explain(from, to).status), [0, 0, 1, 1, 2, 2]);
    assert_has(&explain("shpo/{}", "shop/db").out, &["DENIED shpo/{} -> shop/db", "There is no namespace \"shpo\""]);
}
