//! The CNIs' switches and annotations that change what a policy does.

use serde_json::{Value, json};

use crate::cnis::{add_kube_ovn_port, kube_ovn, kube_ovn_host};
use crate::support::datapath::Datapath;
use crate::support::*;

#[test]
fn the_settings_of_ovn_kubernetes_are_read_from_its_rows_or_given_by_flag() {
    let mut stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    let interface = json!({"ipv4": "192.0.2.7/24"}).to_string();
    let from_hosts = json!([{"namespaceSelector": {"matchLabels": {"hosts": "yes"}}}]);
    stack.create([
        &web,
        &db,
        &namespace("openshift-host-network", json!({"hosts": "yes"})),
        &annotated(node("n2", &["192.0.2.7"]), "k8s.ovn.org/node-primary-ifaddr", interface),
        &policy(
            "shop/in",
            json!({"podSelector": app("db"), "ingress": [{"from": from_hosts, "ports": [{"port": 443}]}]}),
        ),
    ]);
    // A ping, another node's management port, and that node's own interface.
    let verdicts = |stack: &Stack| {
        stack.settle();
        let (mut tracer, to) = (stack.tracer(), end(&db, 0));
        assert!(!tracer.delivers(&end(&web, 0), &to, "tcp", 443));
        let [management, interface] =
            ["10.128.0.6", "192.0.2.7"].map(|from| tracer.delivers(&outside(from), &to, "tcp", 443));
        [tracer.delivers(&end(&web, 0), &to, "icmp", 0), management, interface]
    };
    let controller = stack.controller(&[]);
    assert_eq!(verdicts(&stack), [false, true, false]);

    stack.add_foreign(
        "--id=@icmp create ACL direction=to-lport priority=1001 action=allow 'match=\"outport == @theirs && icmp\"' \
         'external_ids:\"k8s.ovn.org/owner-type\"=NetpolNamespace' external_ids:type=icmpAllow -- add Port_Group theirs acls @icmp",
    );
    assert_eq!(verdicts(&stack), [true, true, false]);
    stack.add_foreign(
        "acl-del theirs -- create Address_Set name=exempt 'external_ids:\"k8s.ovn.org/name\"=no-overlay-snat-exemption' \
         external_ids:network=default",
    );
    assert_eq!(verdicts(&stack), [false, true, true]);

    controller.stop();
    stack.add_foreign("destroy Address_Set exempt");
    stack.flags = vec!["--allow-icmp", "--no-overlay"];
    let _controller = stack.controller(&[]);
    assert_eq!(verdicts(&stack), [true; 3]);
}

fn with_options(policy: Value, options: &[(&str, &str)]) -> Value {
    options.iter().fold(policy, |policy, (key, value)| annotated(policy, &format!("ovn.kubernetes.io/{key}"), *value))
}

#[test]
fn kube_ovns_lax_enforcement_logging_and_gateway_ping_work_as_its_users_expect() {
    let mut stack = kube_ovn(Ovn::New);
    stack.flags.extend(["--np-enforcement=lax", "--gateway-check=ping"]);
    let datapath = Datapath::start(&stack.site);
    let [web, db] = [("web", 10), ("db", 11)].map(|(name, n)| {
        stack.api.apply(&pod(&format!("shop/{name}"), name, n));
        kube_ovn_host(&stack, &datapath, name, None, n)
    });
    let controller = stack.controller(&[]);
    let enforce = |policy: Value| {
        stack.api.apply(&policy);
        stack.settle();
        datapath.sync();
    };

    enforce(allow("shop/in", "web", "db", 80));
    web.pings(&ips(11)[0], true);
    web.misses(db.addresses, 8080);

    // One policy that is not lax isolates the pod in full. It still pings its gateway, as it must in order to start.
    let strict = policy("shop/strict", json!({"podSelector": app("db"), "policyTypes": ["Ingress", "Egress"]}));
    enforce(with_options(strict, &[("network_policy_enforcement", "standard")]));
    web.pings(&ips(11)[0], false);
    db.pings(&ips(1)[0], true);
    db.pings(&ips(10)[0], false);

    assert!(!datapath.log().contains("acl_log"));
    let options = [("enable_log", "true"), ("log_acl_actions", "allow,drop"), ("acl_log_meter_rate", "7")];
    enforce(with_options(allow("shop/in", "web", "db", 80), &options));
    web.reaches(db.addresses, 80);
    web.misses(db.addresses, 8080);
    for line in [
        r#"name="shop/in:ingress:0", verdict=allow, severity=info"#,
        r#"name="shop/in:ingress:default-deny", verdict=drop, severity=warning"#,
    ] {
        wait_until(line, || datapath.log().contains(line));
    }
    assert_has(&stack.site.nbctl("meter-list"), &["np_acl_logging_7_", "drop: 7 pktps"]);
    assert_eq!(controller.warnings(), [""; 0]);
}

#[test]
fn under_kube_ovn_a_security_groups_drop_goes_before_a_baseline_accept() {
    let stack = kube_ovn(Ovn::New);
    stack.api.install_crd();
    let [web, db] = [("web", 10), ("db", 11)].map(|(name, n)| {
        stack.api.apply(&pod(&format!("shop/{name}"), name, n));
        add_kube_ovn_port(&stack, name, None, n)
    });
    // A security group passes from its first tier to its second, where it has the lowest of its drops.
    stack.add_foreign(
        "pg-add sg db.shop -- --tier=2 acl-add sg to-lport 18000 'outport == @sg && ip' pass \
         -- --tier=3 acl-add sg to-lport 2003 'outport == @sg && tcp.dst == 80' drop",
    );
    let rule = |action, port| json!({"action": action, "from": [{"namespaces": {}}], "protocols": [{"tcp": {"destinationPort": {"number": port}}}]});
    let rules = json!([rule("Accept", 80), rule("Accept", 81), {"action": "Deny", "from": [{"namespaces": {}}]}]);
    let baseline = cluster_policy("base", "Baseline", 0, json!({"ingress": rules}));
    stack.api.apply(&with_options(baseline, &[("log_acl_actions", "drop")]));
    let _controller = stack.controller(&[]);

    let mut tracer = stack.tracer();
    assert_eq!([80, 81, 82].map(|port| tracer.delivers(&web, &db, "tcp", port)), [false, true, false]);
    assert_eq!(stack.site.nbctl("--bare --columns=name,severity find ACL log=true"), "cluster:base:ingress:2\nwarning");
}

#[test]
fn a_peer_of_nodes_takes_every_address_that_ovn_kubernetes_lists_for_them() {
    let (stack, web) = (Stack::new(Ovn::New), pod("shop/web", "web", 10));
    stack.api.install_crd();
    let cidrs = r#"["192.0.2.1/24", "198.51.100.7/24", "2001:db8::7/64"]"#;
    let egress = json!({"egress": [{"action": "Deny", "to": [{"nodes": {}}]}]});
    let with_two_interfaces = annotated(node("n1", &["192.0.2.1"]), "k8s.ovn.org/host-cidrs", cidrs);
    stack.create([&web, &with_two_interfaces, &cluster_policy("no-nodes", "Admin", 1, egress)]);
    let _controller = stack.controller(&[]);
    let mut tracer = stack.tracer();
    let verdicts = [(0, "192.0.2.1"), (0, "198.51.100.7"), (1, "2001:db8::7"), (0, "198.51.100.8")]
        .map(|(family, address)| tracer.delivers(&end(&web, family), &outside(address), "tcp", 22));
    assert_eq!(verdicts, [false, false, false, true]);
}
