//! The gate does not pass what it has not judged.

use serde_json::{Value, json};

use crate::command::assert_has;
use crate::*;

fn shop() -> Vec<Value> {
    vec![deployment("shop/db"), db_accepts(json!({"podSelector": app("db")}))]
}

fn shop_and(more: &[Value]) -> Vec<Value> {
    [&shop(), more].concat()
}

fn open_policy() -> Value {
    policy("shop/db", json!({"podSelector": app("db"), "ingress": [{}]}))
}

#[track_caller]
fn assert_incomplete(base: &[Value], head: &[Value], reason: &str) {
    let answer = diff(base, head, " --fail-on opened");
    assert_has(&answer.out.replace('\n', " "), &["Not judged: ", reason, "The answer is incomplete."]);
    assert_eq!(answer.status, 1);
    assert_eq!(diff(base, head, " --fail-on opened --accept-incomplete").status, 0);
    let json: Value = serde_json::from_str(&diff(base, head, " -o json").out).unwrap();
    assert_has(&json["incomplete"].to_string(), &[reason]);
    assert_has(&diff(base, head, " -o markdown").out, &["**Not judged**", reason]);
}

#[test]
fn a_change_to_an_unknown_field_or_kind_of_a_cni_is_not_judged() {
    for (api, kind, path) in [
        ("kubeovn.io/v1", "Subnet", "ledger"),
        ("kubeovn.io/v1", "SecurityGroup", "db"),
        ("kubeovn.io/v2", "KindOfTheFuture", "x"),
        ("k8s.ovn.org/v1", "EgressFirewall", "shop/default"),
        ("k8s.ovn.org/v1", "ClusterUserDefinedNetwork", "blue"),
        ("k8s.cni.cncf.io/v1beta1", "MultiNetworkPolicy", "shop/m"),
    ] {
        let [closed, open] =
            ["closed", "open"].map(|mode| shop_and(&[object(api, kind, path, json!({"futureField": mode}))]));
        let reason = format!("{kind} {path} changes");
        for (base, head) in [(&closed, &open), (&closed, &shop()), (&shop(), &open)] {
            assert_incomplete(base, head, &reason);
        }
        assert_eq!(plan(&closed, &open, "").status, 1);
        assert_eq!(plan(&closed, &shop(), "").status, 0);
        assert_eq!(diff(&closed, &closed, "").out, "No connection changes.\n");
    }
    let shaping = object("k8s.ovn.org/v1", "EgressQoS", "shop/default", json!({}));
    assert_eq!(diff(&shop(), &shop_and(&[shaping]), "").status, 0);
}

#[test]
fn nor_is_a_change_to_a_policy_that_is_left_to_the_cni() {
    let answer = diff(&shop(), &[deployment("shop/db"), open_policy()], " --enforce cnp --fail-on opened");
    assert_has(&answer.out, &["NetworkPolicy shop/db changes"]);
    assert_eq!(answer.status, 1);
    assert_has(&plan(&shop(), &shop()[..1], " --enforce cnp --prune").out, &["NetworkPolicy shop/db changes"]);
}

#[test]
fn nor_is_a_change_to_an_annotation_of_the_cni_on_such_an_object() {
    let annotated = |key: &str, value| {
        [with(
            object("k8s.cni.cncf.io/v1beta1", "MultiNetworkPolicy", "shop/m", json!({})),
            "/metadata/annotations",
            json!({key: value}),
        )]
    };
    let key = "k8s.v1.cni.cncf.io/policy-for";
    assert_incomplete(&annotated(key, "blue"), &annotated(key, "red"), "MultiNetworkPolicy shop/m changes");
    assert_eq!(diff(&annotated("note", "a"), &annotated("note", "b"), "").status, 0);
}

#[test]
fn nor_is_a_change_to_a_workload_that_cannot_be_read() {
    let fleet = |labels| [object("example.com/v1", "Fleet", "shop/f", json!({"template": template(labels)}))];
    assert_incomplete(&fleet(json!({"app": 1})), &fleet(json!({"app": 2})), "Fleet shop/f changes");
}

#[test]
fn nor_is_a_move_to_another_subnet_or_security_group() {
    for key in ["ovn.kubernetes.io/logical_switch", "ovn.kubernetes.io/security_groups", "k8s.v1.cni.cncf.io/networks"]
    {
        let placed = [with(deployment("shop/db"), "/spec/template/metadata/annotations", json!({key: "vault"}))];
        assert_incomplete(&placed, &[deployment("shop/db")], "Deployment shop/db change");
        assert_eq!(diff(&placed, &placed, "").status, 0);
    }
}

#[test]
fn nor_is_a_policy_inside_another_object() {
    let generator = json!({"rules": [{"generate": {"kind": "NetworkPolicy", "data": {"spec": {}}}}]});
    let as_text = json!({"policy.yaml": "kind: NetworkPolicy\nspec: {ingress: [{}]}\n"});
    for holder in [
        with(object("template.openshift.io/v1", "Template", "t", Value::Null), "/objects", json!([open_policy()])),
        object("kyverno.io/v1", "ClusterPolicy", "generate", generator),
        with(object("v1", "ConfigMap", "shop/bundle", Value::Null), "/data", as_text),
    ] {
        let head = shop_and(&[holder]);
        assert_incomplete(&shop(), &head, "it holds a NetworkPolicy");
        assert_incomplete(&head, &shop(), "it holds a NetworkPolicy");
        // It may let in what an edit beside it seems to leave closed.
        assert_incomplete(&head, &[&head[..], &[policy("shop/deny", json!({}))]].concat(), "it holds a NetworkPolicy");
        assert_eq!(diff(&head, &head, "").status, 0);
    }
    let mention = json!({"ignoreDifferences": [{"kind": "NetworkPolicy", "jsonPointers": ["/spec"]}]});
    assert_eq!(diff(&shop(), &shop_and(&[object("argoproj.io/v1alpha1", "Application", "a", mention)]), "").status, 0);
}

#[test]
fn nor_are_two_definitions_that_differ() {
    let relabelled = with(deployment("shop/db"), "/spec/template/metadata/labels/app", json!("api"));
    for (first, reason) in [(open_policy(), "NetworkPolicy shop/db"), (relabelled, "Deployment shop/db")] {
        let (alike, different) = (shop_and(&shop()), [vec![first], shop()].concat());
        assert_incomplete(&alike, &different, &format!("replaces an earlier definition of {reason}"));
        assert_eq!(diff(&shop(), &alike, "").status, 0);
    }
}

#[test]
fn nor_is_a_new_label_whose_effect_depends_on_a_namespace_that_the_files_lack() {
    let rule = db_accepts(json!({"podSelector": app("api"), "namespaceSelector": {"matchLabels": {"env": "prod"}}}));
    let client = |name| with(deployment("lab/client"), "/spec/template/metadata/labels/app", json!(name));
    let [base, head] = ["old", "api"].map(|name| vec![deployment("shop/db"), rule.clone(), client(name)]);
    assert_incomplete(&base, &head, "The labels of the namespace lab are not known");
    let [base, head] = [base, head].map(|tree| [tree, vec![namespace("lab", json!({}))]].concat());
    assert_eq!(diff(&base, &head, "").status, 0);
}

#[test]
fn nor_is_one_that_lets_a_pod_out_to_where_its_namespace_may_be_let_in() {
    let sends = json!({"podSelector": app("api"), "policyTypes": ["Egress"], "egress": [{"to": [{"namespaceSelector": app("shop")}]}]});
    let policies = [
        namespace("shop", json!({"app": "shop"})),
        policy("shop/in", json!({"ingress": [{"from": [{"namespaceSelector": {"matchLabels": {"team": "x"}}}]}]})),
        policy("lab/deny", json!({"policyTypes": ["Egress"]})),
        policy("lab/out", sends),
    ];
    let tree = |name| {
        [&policies[..], &[with(deployment("lab/client"), "/spec/template/metadata/labels/app", json!(name))]].concat()
    };
    assert_has(&diff(&tree("old"), &tree("api"), "").out, &["The labels of the namespace lab are not known"]);
    assert_eq!(diff(&tree("old"), &tree("older"), "").status, 0);
}

#[test]
fn nor_is_a_namespace_that_moves_to_another_subnet() {
    let subnet =
        object("kubeovn.io/v1", "Subnet", "vault", json!({"namespaceSelectors": [{"matchLabels": {"zone": "vault"}}]}));
    let tree = |labels| shop_and(&[subnet.clone(), namespace("shop", labels)]);
    assert_incomplete(
        &tree(json!({"zone": "vault"})),
        &tree(json!({})),
        "the label zone may change what Subnet vault selects",
    );
    assert_eq!(diff(&tree(json!({"owner": "a"})), &tree(json!({})), "").status, 0);
    let placed = with(
        namespace("shop", json!({})),
        "/metadata/annotations",
        json!({"ovn.kubernetes.io/logical_switch": "vault"}),
    );
    assert_incomplete(&[placed], &[namespace("shop", json!({}))], "Namespace shop change");
}
