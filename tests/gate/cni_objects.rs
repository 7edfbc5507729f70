//! A change to one of the CNI's own objects lists what it opens.

use super::*;
use crate::command::assert_has;

fn of_kube_ovn(kind: &str, name: &str, spec: Value) -> Value {
    object("kubeovn.io/v1", kind, name, spec)
}

fn placed(path: &str, key: &str, value: &str) -> Value {
    with(deployment(path), "/spec/template/metadata/annotations", json!({format!("ovn.kubernetes.io/{key}"): value}))
}

fn vault() -> Value {
    of_kube_ovn("Subnet", "vault", json!({"cidrBlock": "10.20.0.0/24", "private": true, "namespaces": ["ledger"]}))
}

fn group(rules: Value) -> Value {
    of_kube_ovn("SecurityGroup", "db", json!({"ingressRules": rules}))
}

fn from_anywhere(protocol: &str, last_port: u16) -> Value {
    json!({
        "ipVersion": "ipv4", "priority": 1, "policy": "allow", "remoteType": "address", "remoteAddress": "0.0.0.0/0",
        "protocol": protocol, "portRangeMin": 5432, "portRangeMax": last_port,
    })
}

fn firewall(rules: Value) -> Value {
    object("k8s.ovn.org/v1", "EgressFirewall", "shop/default", json!({"egress": rules}))
}

fn deny_all() -> Value {
    json!({"type": "Deny", "to": {"cidrSelector": "0.0.0.0/0"}})
}

/// The change opens this line and is fully judged, and its reverse opens nothing.
#[track_caller]
fn assert_opens(cni: &str, same: &[Value], [base, head]: [&[Value]; 2], line: &str) {
    let ([base, head], flags) =
        ([base, head].map(|own| [same, own].concat()), format!(" --cni={cni} --all-pairs --fail-on=opened"));
    let answer = diff(&base, &head, &flags);
    assert!(changes(&answer).contains(&line) && !answer.out.contains("Not judged"), "{}", answer.out);
    let reverse = diff(&head, &base, &flags);
    assert_eq!((answer.status, reverse.status), (1, 0), "{}", reverse.out);
}

#[test]
fn a_subnet_that_becomes_public_or_gets_an_exception() {
    let same = [deployment("shop/web"), deployment("ledger/db")];
    let edited = |field: &str, value| [with(vault(), &format!("/spec/{field}"), value)];
    let to_db = "+ shop/deployment/web -> ledger/deployment/db";
    assert_opens("kube-ovn", &same, [&[vault()], &edited("private", false.into())], &format!("{to_db} all"));
    assert_opens(
        "kube-ovn",
        &same,
        [&[vault()], &edited("allowSubnets", json!(["10.0.0.0/8"]))],
        &format!("{to_db} all"),
    );
    let acl = json!([{"direction": "to-lport", "priority": 1500, "match": "tcp.dst == 5432", "action": "allow"}]);
    assert_opens("kube-ovn", &same, [&[vault()], &edited("acls", acl)], &format!("{to_db} 5432/tcp"));
    assert_opens(
        "kube-ovn",
        &[],
        [&[vault()], &edited("private", false.into())],
        "+ any pod in any other namespace -> any pod of Subnet vault in any other namespace all",
    );
}

#[test]
fn a_workload_or_a_namespace_that_moves_to_another_subnet() {
    let same = [vault(), deployment("ledger/db")];
    let joined = diff(
        &[&same[..], &[deployment("shop/web")]].concat(),
        &[&same[..], &[placed("shop/web", "logical_switch", "vault")]].concat(),
        " --cni=kube-ovn --all-pairs",
    );
    assert!(changes(&joined).contains(&"+ shop/deployment/web -> ledger/deployment/db all"), "{}", joined.out);

    let by_label = with(vault(), "/spec/namespaceSelectors", json!([{"matchLabels": {"zone": "vault"}}]));
    let tree = |labels| [by_label.clone(), deployment("ledger/db"), deployment("shop/web"), namespace("shop", labels)];
    let relabelled = diff(&tree(json!({})), &tree(json!({"zone": "vault"})), " --cni=kube-ovn --all-pairs");
    assert!(changes(&relabelled).contains(&"+ shop/deployment/web -> ledger/deployment/db all"), "{}", relabelled.out);
}

#[test]
fn a_running_pod_is_judged_where_its_next_start_puts_it() {
    let default = of_kube_ovn("Subnet", "ovn-default", json!({"cidrBlock": "10.16.0.0/16", "default": true}));
    let running = |path, address| with(pod(path, json!({})), "/status", json!({"podIP": address}));
    let base = [default, vault(), running("shop/web", "10.16.0.5"), running("ledger/db", "10.20.0.5")];
    let answer =
        plan(&base, &[with(vault(), "/spec/namespaces", json!(["ledger", "shop"]))], " --cni=kube-ovn --all-pairs");
    assert!(changes(&answer).contains(&"+ shop/web -> ledger/db all"), "{}", answer.out);
}

#[test]
fn a_security_group_that_is_widened() {
    let narrow = [group(json!([from_anywhere("tcp", 5432)]))];
    let (same, to_db) = (
        [deployment("shop/web"), placed("shop/db", "security_groups", "db")],
        "+ shop/deployment/web -> shop/deployment/db",
    );
    assert_opens(
        "kube-ovn",
        &same,
        [&narrow, &[group(json!([from_anywhere("tcp", 5433)]))]],
        &format!("{to_db} 5433/tcp"),
    );
    let with_pings = [group(json!([from_anywhere("tcp", 5432), from_anywhere("icmp", 0)]))];
    assert_opens("kube-ovn", &same, [&narrow, &with_pings], &format!("{to_db} icmp"));
    assert_opens(
        "kube-ovn",
        &[],
        [&narrow, &with_pings],
        "+ 0.0.0.0/0 -> any pod with security group db in any other namespace icmp",
    );
}

#[test]
fn a_workload_that_joins_a_security_group_gets_past_its_default_deny() {
    let same = [
        group(json!([from_anywhere("tcp", 5432)])),
        deployment("shop/web"),
        policy("shop/deny", json!({"policyTypes": ["Ingress", "Egress"]})),
    ];
    let versions: [&[_]; 2] = [&[deployment("shop/db")], &[placed("shop/db", "security_groups", "db")]];
    assert_opens("kube-ovn", &same, versions, "+ 0.0.0.0/0 -> shop/deployment/db 5432/tcp");
}

#[test]
fn an_egress_firewall_that_is_removed_or_gets_an_exception() {
    let (same, closed) = ([deployment("shop/web")], [firewall(json!([deny_all()]))]);
    assert_opens("ovn-kubernetes", &same, [&closed, &[]], "+ shop/deployment/web -> 0.0.0.0/0 all");
    assert_opens("ovn-kubernetes", &[], [&closed, &[]], "+ any other pod in shop -> 0.0.0.0/0 all");
    let allowing =
        |to| [firewall(json!([{"type": "Allow", "to": to, "ports": [{"protocol": "TCP", "port": 443}]}, deny_all()]))];
    for name in ["api.example.com", "*.example.com"] {
        let line = format!("+ shop/deployment/web -> {name} 443/tcp");
        assert_opens("ovn-kubernetes", &same, [&closed, &allowing(json!({"dnsName": name}))], &line);
    }
    let to_nodes = diff(&closed, &allowing(json!({"nodeSelector": {"matchLabels": {"role": "infra"}}})), "");
    assert_has(&to_nodes.out, &["any node with role=infra"]);
}

#[test]
fn a_namespace_that_joins_a_user_defined_network() {
    let own_network = |name| namespace(name, json!({"k8s.ovn.org/primary-user-defined-network": ""}));
    let network = json!({"topology": "Layer2", "layer2": {"role": "Primary", "subnets": ["10.200.0.0/24"]}});
    let shared = |names: &[&str]| {
        let selector =
            json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": names}]});
        object(
            "k8s.ovn.org/v1",
            "ClusterUserDefinedNetwork",
            "blue",
            json!({"namespaceSelector": selector, "network": network}),
        )
    };
    let same = [own_network("shop"), deployment("shop/db"), deployment("lab/web")];
    let base =
        [&same[..], &[shared(&["shop"]), object("k8s.ovn.org/v1", "UserDefinedNetwork", "lab/own", network.clone())]]
            .concat();
    let question = "explain -f - --from=lab/web --to=shop/db --port=80";
    assert_has(&run(question, json!(base).to_string()).out, &["DENIED", "lab_own and cluster_udn_blue"]);
    let answer = diff(&base, &[&same[..], &[shared(&["shop", "lab"])]].concat(), " --all-pairs");
    let line = "+ lab/deployment/web on cluster_udn_blue -> shop/deployment/db on cluster_udn_blue all";
    assert!(changes(&answer).contains(&line) && !answer.out.contains("Not judged"), "{}", answer.out);
}

#[test]
fn what_cannot_be_judged_of_these_objects_fails_the_gate() {
    let acl = |text: &str| {
        with(
            vault(),
            "/spec/acls",
            json!([{"direction": "to-lport", "priority": 1500, "match": text, "action": "allow"}]),
        )
    };
    for (head, reason) in [
        (
            acl("eth.src == 00:00:00:00:00:01"),
            "Subnet vault, ACL 0: its match is not fully judged, since it tests eth.src",
        ),
        (
            with(
                vault(),
                "/spec/acls",
                json!([{"direction": "to-lport", "priority": 2000, "match": "tcp", "action": "allow"}]),
            ),
            "ACL 0; and a default deny",
        ),
        (
            group(json!([from_anywhere("tcp", 5432), with(from_anywhere("all", 0), "/policy", "drop".into())])),
            "OVN may follow either",
        ),
        (acl("udp.src == 53"), "it depends on the source port"),
        (acl("ip4.src == $theirs"), "only the database has"),
        (with(vault(), "/spec/natOutgoing", true.into()), "Subnet vault changes"),
        (
            group(json!([with(from_anywhere("tcp", 5432), "/priority", 0.into())])),
            "ingressRules[0] has no valid priority",
        ),
        (placed("ledger/db", "security_groups", "gone"), "names the SecurityGroup gone, which the files lack"),
        (placed("ledger/db", "logical_switch", "gone"), "names the Subnet gone, which the files lack"),
    ] {
        let answer = plan(&[vault(), deployment("ledger/db")], &[head], " --cni=kube-ovn --fail-on=opened");
        assert_has(&answer.out.replace('\n', " "), &[reason, "The answer is incomplete."]);
        assert_eq!(answer.status, 1);
    }
}

#[test]
fn a_range_that_starts_with_a_subnet_is_still_outside() {
    let same = [
        of_kube_ovn("Subnet", "ovn-default", json!({"cidrBlock": "10.0.0.0/16", "default": true})),
        deployment("shop/web"),
    ];
    let sends = |peers| [policy("shop/out", json!({"policyTypes": ["Egress"], "egress": [{"to": peers}]}))];
    let (pods, block) = (json!({"namespaceSelector": {}}), json!({"ipBlock": {"cidr": "10.0.0.0/8"}}));
    let line = "+ shop/deployment/web -> 10.0.0.0/8 except 10.0.0.0/16 all";
    assert_opens("kube-ovn", &same, [&sends(json!([pods])), &sends(json!([pods, block]))], line);
}

#[test]
fn a_subnet_on_a_physical_network_has_hosts_and_no_way_through_the_nodes() {
    let drop = |text: &str| json!([{"direction": "to-lport", "priority": 1500, "match": text, "action": "drop"}]);
    let wired =
        of_kube_ovn("Subnet", "wired", json!({"cidrBlock": "192.168.0.0/24", "vlan": "v", "namespaces": ["shop"]}));
    let join = of_kube_ovn("Subnet", "join", json!({"cidrBlock": "100.64.0.0/16", "acls": drop("ip")}));
    let closed = [with(wired.clone(), "/spec/acls", drop("ip4.dst == 192.168.0.10"))];
    let same = [join, deployment("shop/web"), deployment("lab/web")];
    assert_opens("kube-ovn", &same, [&closed, &[wired]], "+ shop/deployment/web -> 192.168.0.10/32 all");
    let answer = run("explain -f - --cni=kube-ovn --from=lab/web --to=203.0.113.9 --port=80", json!(same).to_string());
    assert_has(&answer.out, &["DENIED", "Subnet join, ACL 0"]);
}

#[test]
fn a_rule_for_ipv6_counts_where_no_pod_shows_its_family() {
    let closed = [firewall(json!([{"type": "Deny", "to": {"cidrSelector": "::/0"}}]))];
    assert_opens("ovn-kubernetes", &[deployment("shop/web")], [&closed, &[]], "+ shop/deployment/web -> ::/0 all");
    let private = with(vault(), "/spec/cidrBlock", "fd00:20::/112".into());
    let same = [with(pod("lab/old", json!({})), "/status", json!({"podIP": "10.16.0.5"})), deployment("ledger/db")];
    let public = [with(private.clone(), "/spec/private", false.into())];
    assert_opens(
        "kube-ovn",
        &same,
        [&[private], &public],
        "+ ledger/deployment/db -> ::/0 except fd00:20::/112, fd00:100:64::/112 all",
    );
}

#[test]
fn a_pod_with_no_address_has_the_one_that_it_asks_for_and_never_lacks_one() {
    let acl = json!([{"direction": "to-lport", "priority": 1500, "match": "ip4.dst == 10.20.0.1", "action": "allow"}]);
    let tiny = with(with(vault(), "/spec/cidrBlock", "10.20.0.0/30".into()), "/spec/acls", acl);
    let many = (0..8).map(|n| deployment(&format!("ledger/d{n}")));
    let files =
        Vec::from_iter(many.chain([tiny, deployment("shop/web"), placed("ledger/fixed", "ip_pool", "10.20.0.1")]));
    let status = |to| {
        run(
            &format!("explain -f - --cni=kube-ovn --from=shop/web --to=ledger/{to} --port=80"),
            json!(files).to_string(),
        )
        .status
    };
    assert_eq!(["fixed", "d0", "d7"].map(status), [0, 1, 1]);
}

#[test]
fn a_namespace_with_no_workload_that_leaves_a_private_subnet() {
    let answer = plan(&[vault()], &[with(vault(), "/spec/namespaces", json!([]))], " --cni=kube-ovn --all-pairs");
    assert!(
        changes(&answer).iter().any(|line| line.starts_with("+ 0.0.0.0/0") && line.contains("any other pod in ledger")),
        "{}",
        answer.out
    );
}

#[test]
fn a_new_private_subnet_that_nobody_uses_changes_nothing() {
    let unused =
        of_kube_ovn("Subnet", "spare", json!({"cidrBlock": "10.30.0.0/24", "private": true, "natOutgoing": true}));
    assert_eq!(plan(&[vault(), deployment("shop/web")], &[unused], " --cni=kube-ovn").out, "No connection changes.\n");
    let grown = plan(
        &[vault(), deployment("shop/web")],
        &[with(vault(), "/spec/cidrBlock", "10.20.0.0/23".into())],
        " --cni=kube-ovn",
    );
    assert_has(&grown.out, &[" 0 closed."]);
}

#[test]
fn a_change_that_depends_on_what_is_not_known_fails_the_gate() {
    let by_label = with(vault(), "/spec/namespaceSelectors", json!([{"matchLabels": {"zone": "vault"}}]));
    let second = of_kube_ovn("Subnet", "wide", json!({"cidrBlock": "10.30.0.0/24", "namespaces": ["ledger"]}));
    let route = |hop| of_kube_ovn("Vpc", "red", json!({"staticRoutes": [{"cidr": "0.0.0.0/0", "nextHopIP": hop}]}));
    let acl = |action| {
        with(
            vault(),
            "/spec/acls",
            json!([{"direction": "from-lport", "priority": 1500, "match": "ip", "action": action}]),
        )
    };
    let network = |selector, cidr| {
        let network = json!({"topology": "Layer2", "layer2": {"role": "Primary", "subnets": [cidr]}});
        object(
            "k8s.ovn.org/v1",
            "ClusterUserDefinedNetwork",
            "blue",
            json!({"namespaceSelector": selector, "network": network}),
        )
    };
    let blue = network(app("a"), "10.200.0.0/24");
    let past_name = |rules: &[Value]| {
        firewall(json!([rules, &[json!({"type": "Allow", "to": {"cidrSelector": "1.0.0.0/8"}}), deny_all()]].concat()))
    };
    for (cni, base, head, reason) in [
        ("kube-ovn", by_label, vault(), "it can select namespaces that the files lack"),
        ("kube-ovn", vault(), second, "it has several Subnets"),
        ("kube-ovn", vault(), placed("ledger/db", "ip_pool", "10.20.0.1,10.20.0.2"), "ask for a pool"),
        ("kube-ovn", route("10.0.0.253"), route("10.0.0.254"), "a route gets another next hop"),
        ("kube-ovn", acl("allow-stateless"), acl("allow-related"), "treats replies differently"),
        (
            "ovn-kubernetes",
            blue.clone(),
            network(json!({}), "10.200.0.0/24"),
            "it can select namespaces that the files lack",
        ),
        ("ovn-kubernetes", blue.clone(), network(app("a"), "10.201.0.0/24"), "its pods get other addresses"),
        (
            "ovn-kubernetes",
            blue.clone(),
            with(blue, "/spec/network/transport", "EVPN".into()),
            "blue changes in transport",
        ),
        (
            "ovn-kubernetes",
            past_name(&[json!({"type": "Deny", "to": {"dnsName": "x.example"}})]),
            past_name(&[]),
            "DNS names may be in ranges",
        ),
    ] {
        let answer = plan(&[base], &[head], &format!(" --cni={cni} --fail-on=opened"));
        assert_has(&answer.out.replace('\n', " "), &[reason, "The answer is incomplete."]);
    }
}

#[test]
fn an_object_of_the_other_cni_points_to_the_flag() {
    let answer = diff(&[vault()], &[with(vault(), "/spec/private", false.into())], " --fail-on=opened");
    assert_has(&answer.err, &["Subnet vault", "belongs to another CNI than --cni ovn-kubernetes"]);
    assert_eq!(answer.status, 1);
}
