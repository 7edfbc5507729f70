//! NetworkPolicy with real packets, in both address families.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::datapath::{Datapath, round_trip};
use crate::support::*;

on_both_versions!(policies_allow_and_drop_real_packets);

pub const VIPS: [&str; 2] = ["10.96.0.10", "fd00:96::10"];

pub fn parsed(addresses: [&str; 2]) -> [IpAddr; 2] {
    addresses.map(|address| address.parse().unwrap())
}

/// A Service at port 80 of the VIPs, backed by port 8080 of host `n`.
pub fn add_service(site: &Site, switch: &str, n: u32) {
    let ([vip4, vip6], [v4, v6]) = (VIPS, ips(n));
    site.nbctl(&format!(
        "lb-add service {vip4}:80 {v4}:8080 -- lb-add service [{vip6}]:80 [{v6}]:8080 -- ls-lb-add {switch} service"
    ));
}

/// A router that is host 1 of the pod network.
pub fn add_router(site: &Site, switch: &str) {
    site.nbctl("lr-add router");
    attach_router(site, switch, &mac(1), &format!("{}/16 {}/64", ips(1)[0], ips(1)[1]));
}

pub fn attach_router(site: &Site, switch: &str, mac: &str, networks: &str) {
    site.nbctl(&format!(
        "lrp-add router rtos-{switch} {mac} {networks} -- lsp-add {switch} stor-{switch} \
         -- set Logical_Switch_Port stor-{switch} type=router addresses=router options:router-port=rtos-{switch}"
    ));
}

fn policies_allow_and_drop_real_packets(ovn: Ovn) {
    let stack = Stack::new(ovn);
    let ports = json!([{"name": "http", "containerPort": 8080}]);
    let pods = [
        pod("shop/web", "web", 10),
        with(pod("shop/api", "api", 11), "/spec/containers/0/ports", ports),
        pod("shop/other", "other", 12),
    ];
    stack.create(&pods);
    add_router(&stack.site, "n1");
    add_service(&stack.site, "n1", 11);
    stack.site.nbctl("set Load_Balancer service options:hairpin_snat_ip='\"169.254.169.5 fd69::5\"'");
    let datapath = Datapath::start(&stack.site);
    let [web, api, other] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let [own_node, other_node] = [("k8s-n1", 2), ("k8s-n2", 6)].map(|(port, n)| datapath.plug(port, n));
    let controller = stack.controller(&[]);
    let enforce = |object: &serde_json::Value| {
        stack.api.apply(object);
        stack.settle();
        datapath.sync();
    };
    let service = parsed(VIPS);

    // Ingress alone. Nobody has spoken yet, so ARP and neighbour discovery must pass as well.
    enforce(&policy("shop/deny", json!({"podSelector": app("api")})));
    web.misses(api.addresses, 8080);
    api.reaches(web.addresses, 80);
    api.reaches_by_udp(web.addresses, 80);
    own_node.reaches(api.addresses, 8080);
    other_node.misses(api.addresses, 8080);
    api.reaches(service, 80);
    web.misses(service, 80);

    // Egress alone.
    enforce(&policy("shop/deny", json!({"podSelector": app("other"), "policyTypes": ["Egress"]})));
    other.misses(web.addresses, 80);
    other.misses(service, 80);
    web.reaches(other.addresses, 80);
    web.reaches_by_udp(other.addresses, 80);

    // Both, with a named port each way. The egress rule names the backend, not the VIP.
    enforce(&deny("shop/deny", &["Ingress", "Egress"]));
    enforce(&allow("shop/in", "web", "api", "http"));
    web.misses(api.addresses, 8080);
    let egress = json!([{"to": [{"podSelector": app("api")}], "ports": [{"port": "http"}, {"port": 9090}]}]);
    enforce(&policy(
        "shop/out",
        json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["api"]}]}, "egress": egress}),
    ));
    web.reaches(api.addresses, 8080);
    web.reaches(service, 80);
    web.misses(api.addresses, 9090);
    other.misses(api.addresses, 8080);
    api.reaches(service, 80);

    // Logging follows the annotation.
    assert!(!datapath.log().contains("acl_log"));
    enforce(&logging(namespace("shop", json!({})), r#"{"deny": "alert", "allow": "notice"}"#));
    web.reaches(api.addresses, 8080);
    other.misses(api.addresses, 8080);
    for line in [
        r#"name="shop/in:ingress:0", verdict=allow, severity=notice"#,
        r#"name="shop:ingress:default-deny", verdict=drop, severity=alert"#,
    ] {
        wait_until(line, || datapath.log().contains(line));
    }

    // Race 15: while the only policy is edited, what both versions allow keeps flowing and what both deny stays out.
    for name in ["deny", "out"] {
        stack.api.delete(&deny(&format!("shop/{name}"), &[]));
    }
    enforce(&allow("shop/in", "web", "api", 8080));
    let editing = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut stream = web.connect(api.addresses[0], 8080);
            for _ in (0..2000).take_while(|_| editing.load(Ordering::Relaxed)) {
                round_trip(&mut stream).unwrap();
                other.misses(api.addresses, 8080);
            }
        });
        for port in 1..6 {
            let peers = json!([{"podSelector": app("web")}, {"podSelector": app(&format!("extra{port}"))}]);
            enforce(&policy(
                "shop/in",
                json!({"podSelector": app("api"), "ingress": [{"from": peers, "ports": [{"port": 8080}, {"port": port}]}]}),
            ));
        }
        editing.store(false, Ordering::Relaxed);
    });

    assert_eq!(controller.warnings(), [""; 0]);
    controller.stop();
    web.reaches(api.addresses, 8080);
    other.misses(api.addresses, 8080);
}

#[test]
fn cluster_policies_pass_accept_and_deny_real_packets() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    let pods = [pod("shop/web", "web", 10), pod("shop/api", "api", 11), pod("shop/other", "other", 12)];
    stack.create(&pods);
    let datapath = Datapath::start(&stack.site);
    let [web, api, other] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let _controller = stack.controller(&[]);
    let enforce = |object: &serde_json::Value| {
        stack.api.apply(object);
        stack.settle();
        datapath.sync();
    };
    let from = |name| json!([{"pods": {"podSelector": app(name)}}]);
    let on = |port| json!([{"tcp": {"destinationPort": {"number": port}}}]);

    // With no NetworkPolicy at all, an Accept is stateful and a broad Deny spares neighbour discovery.
    let admin = json!({
        "ingress": [
            {"action": "Accept", "from": from("web"), "protocols": on(80)},
            {"action": "Pass", "from": from("web"), "protocols": on(8080)},
            {"action": "Deny", "from": [{"namespaces": {}}]},
        ],
        "egress": [
            {"action": "Pass", "to": from("api")},
            {"action": "Deny", "to": [{"networks": ["0.0.0.0/0", "::/0"]}]},
        ],
    });
    enforce(&logging(cluster_policy("admin", "Admin", 5, admin), r#"{"pass": "info"}"#));
    web.reaches(api.addresses, 80);
    web.reaches(api.addresses, 8080);
    web.misses(api.addresses, 9090);
    other.misses(api.addresses, 80);
    api.misses(web.addresses, 80);
    // No rule stops a call to itself through a Service, which docs/policies.md lists as a departure.
    add_router(&stack.site, "n1");
    add_service(&stack.site, "n1", 12);
    datapath.sync();
    other.reaches(parsed(VIPS), 80);
    api.misses(parsed(VIPS), 80);
    wait_until("a pass is logged", || {
        datapath.log().contains(r#"name="cluster:admin:ingress:1", verdict=pass, severity=info"#)
    });

    // What is passed falls to the baseline, which a NetworkPolicy overrides. Neither touches an Accept.
    enforce(&cluster_policy(
        "baseline",
        "Baseline",
        5,
        json!({"ingress": [{"action": "Deny", "from": [{"namespaces": {}}]}]}),
    ));
    web.misses(api.addresses, 8080);
    enforce(&allow("shop/in", "web", "api", 8080));
    web.reaches(api.addresses, 8080);
    enforce(&allow("shop/in", "other", "api", 8080));
    web.misses(api.addresses, 8080);
    other.misses(api.addresses, 8080);
    web.reaches(api.addresses, 80);
}
