//! A warning is about the change, and is right for the cluster.

use serde_json::{Value, json};

use crate::command::assert_has;
use crate::*;

fn allow_udp(port: u16) -> [Value; 1] {
    [policy("shop/out", json!({"policyTypes": ["Egress"], "egress": [{"ports": [{"port": port, "protocol": "UDP"}]}]}))]
}

#[test]
fn dns_is_found_by_its_service_or_its_pods_or_assumed() {
    let service =
        json!({"selector": {"app": "resolver"}, "ports": [{"port": 53, "protocol": "UDP", "targetPort": 1053}]});
    let on_openshift = "5353/udp to dns.operator.openshift.io/daemonset-dns=default in openshift-dns";
    for (cluster, port, advice) in [
        (vec![], 53, "53/udp to k8s-app=kube-dns in kube-system"),
        (vec![namespace("openshift-ingress", json!({}))], 5353, on_openshift),
        (
            vec![pod("openshift-dns/dns", json!({"dns.operator.openshift.io/daemonset-dns": "default"}))],
            5353,
            on_openshift,
        ),
        (
            vec![deployment("kube-system/resolver"), object("v1", "Service", "kube-system/dns", service)],
            1053,
            "1053/udp to app=resolver in kube-system",
        ),
    ] {
        let base = [cluster, vec![deployment("shop/web")]].concat();
        assert_eq!(plan(&base, &allow_udp(port), "").err, "");
        let wrong = plan(&base, &allow_udp(if port == 53 { 5353 } else { 53 }), "");
        assert_has(&wrong.err, &[&format!("cuts off DNS for deployment/web; allow {advice}")]);
    }
}

#[test]
fn what_is_unchanged_brings_no_warning() {
    let [cut_off] = allow_udp(1);
    let foreign = object("cilium.io/v2", "CiliumNetworkPolicy", "shop/other", json!({}));
    let null_label = namespace("lab", json!({"role": null}));
    let doubtful = [cut_off, db_accepts(json!({"podSelector": app("typo")})), foreign, null_label];
    let (base, tree) = ([deployment("shop/db")], [&doubtful[..], &[deployment("shop/db")]].concat());
    assert_eq!(diff(&base, &tree, "").err.lines().count(), 4);

    let edited = [&tree[..], &[policy("lab/deny", json!({}))]].concat();
    for answer in [diff(&tree, &edited, ""), plan(&tree, &edited, ""), plan(&tree, &edited, " --prune")] {
        assert_eq!((answer.status, answer.err.as_str()), (1, ""));
    }
}

#[test]
fn a_policy_that_is_named_like_a_namespace_brings_no_warning_about_it() {
    let base = [
        deployment("shop/db"),
        deployment("lab/web"),
        object("k8s.cni.cncf.io/v1beta1", "MultiNetworkPolicy", "lab/m", json!({})),
    ];
    assert_eq!(plan(&base, &[policy("shop/lab", json!({}))], "").err, "");
    assert_has(&plan(&base, &[policy("lab/shop", json!({}))], "").err, &["In namespace lab"]);
}
