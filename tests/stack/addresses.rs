//! Whose an address is, and what a CIDR means.

use serde_json::{Value, json};

use crate::support::*;

/// A pod of another node, whose annotation names host `n` and whose status has no address.
fn pending(path: &str, app: &str, n: u32) -> Value {
    let mut pod = with(pod(path, app, n), "/status", json!({"phase": "Pending"}));
    let networks = json!({"default": {"ip_addresses": [format!("{}/16", ips(n)[0])]}});
    pod["metadata"]["annotations"] = json!({"k8s.ovn.org/pod-networks": networks.to_string()});
    with(pod, "/spec/nodeName", "n3".into())
}

#[test]
fn an_address_has_one_owner() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    let (db, stranger) = (pod("shop/db", "db", 11), pod("shop/stranger", "stranger", 12));
    let to_banned = json!([{"action": "Deny", "to": [{"pods": {"podSelector": app("banned")}}]}]);
    stack.create([
        &db,
        &allow("shop/in", "web", "db", 80),
        &cluster_policy("ban", "Admin", 1, json!({"egress": to_banned})),
    ]);
    let _controller = stack.controller(&[]);
    let reaches_db = |n: u32| {
        stack.settle();
        let traced = stack.tracer().delivers(&outside(&ips(n)[0]), &end(&db, 0), "tcp", 80);
        let explained = stack.cli(&["explain", "--from", &ips(n)[0], "--to", "shop/db", "--port", "80"]);
        assert_eq!(explained.status.success(), traced, "{}", stdout(&explained));
        traced
    };
    // With no kubelet, a pod stays Terminating.
    let terminate = |pod: &Value| stack.api.call("DELETE", &api::path(pod), &json!({"gracePeriodSeconds": 3600}));

    // A port outranks a status, even before its pod has been seen.
    let old = pod("shop/old", "web", 12);
    stack.api.apply(&old);
    terminate(&old);
    assert!(reaches_db(12));
    stack.add_port(&stranger);
    assert!(!reaches_db(12));
    stack.api.apply(&stranger);
    assert!(!reaches_db(12));

    // An annotation neither lends its access to the owner of an address nor puts it under a Deny.
    for pod in
        [pending("shop/forger", "web", 12), pending("shop/banned", "banned", 12), pending("shop/as-node", "web", 6)]
    {
        stack.api.apply(&pod);
    }
    assert!(!reaches_db(12));
    assert!(!reaches_db(6));
    assert!(stack.allows(&db, &stranger, 80));

    // On other nodes there are no ports. A status outranks an annotation, and a live pod a terminating one.
    stack.api.apply(&pending("shop/early", "web", 20));
    assert!(reaches_db(20));
    let remote = |path, app, n| with(pod(path, app, n), "/spec/nodeName", "n3".into());
    stack.api.apply(&remote("shop/owner", "stranger", 20));
    assert!(!reaches_db(20));
    stack.api.apply(&remote("shop/lost", "web", 21));
    terminate(&remote("shop/lost", "web", 21));
    let heir = remote("shop/heir", "stranger", 21);
    stack.api.apply(&heir);
    assert!(!reaches_db(21));
    stack.api.delete(&heir);
    assert!(reaches_db(21));
}

#[test]
fn a_cidr_means_what_the_api_server_takes_it_for() {
    let stack = Stack::new(Ovn::New);
    let db = pod("shop/db", "db", 11);
    let blocks = [
        json!({"cidr": "010.129.001.000/24"}),
        json!({"cidr": "10.3.0.0/016", "except": ["010.3.001.0/024", "::ffff:10.3.2.0/120"]}),
        json!({"cidr": "00fd00::/64"}),
        json!({"cidr": "::ffff:10.5.0.0/112", "except": ["::ffff:10.5.1.0/120"]}),
    ];
    let peers = blocks.map(|block| json!({"ipBlock": block}));
    stack.create([&db, &policy("shop/in", json!({"podSelector": {}, "ingress": [{"from": peers}]}))]);
    let controller = stack.controller(&[]);

    let mut tracer = stack.tracer();
    let sources =
        ["10.129.1.9", "10.129.2.9", "10.3.0.9", "10.3.1.9", "10.3.2.9", "fd00::9", "fd01::9", "10.5.0.9", "10.5.1.9"];
    let is_allowed = |ip: &&str| tracer.delivers(&outside(ip), &end(&db, usize::from(ip.contains(':'))), "tcp", 80);
    assert_eq!(
        sources.into_iter().filter(is_allowed).collect::<Vec<_>>(),
        ["10.129.1.9", "10.3.0.9", "fd00::9", "10.5.0.9"]
    );
    assert_eq!(controller.warnings(), [""; 0]);
}
