//! Shared rules, rules that pass, subnets, and dormant and omitted groups on real OVN.

use serde_json::{Value, json};

use crate::support::datapath::Datapath;
use crate::support::*;

const NAMESPACES: [&str; 2] = ["shop", "lab"];

/// Node `n` has subnet `n - 1` of each family, in which `ips` counts 256 hosts.
fn node_with_subnets(n: u32) -> Value {
    let [v4, v6] = ips((n - 1) * 256);
    let subnets = json!({"default": [format!("{v4}/24"), format!("{v6}/120")]}).to_string();
    let node = node(&format!("n{n}"), &[&format!("192.0.2.{n}")]);
    with(node, "/metadata/annotations", json!({"k8s.ovn.org/node-subnets": subnets}))
}

fn from_all_pods(path: &str) -> Value {
    let rule = json!({"from": [{"namespaceSelector": {}}], "ports": [{"port": 80}]});
    policy(path, json!({"podSelector": app("db"), "ingress": [rule]}))
}

on_both_versions!(the_subnets_stand_for_all_pods_and_for_nothing_else);

fn the_subnets_stand_for_all_pods_and_for_nothing_else(ovn: Ovn) {
    let stack = Stack::new(ovn);
    let nodes = [1, 2, 3, 4].map(node_with_subnets);
    let (db, stray) = (pod("shop/db", "db", 10), pod("shop/stray", "web", 5 * 256 + 9));
    stack.create(nodes.iter().chain([&db, &from_all_pods("shop/in")]));
    stack.api.apply(&stray);
    let _controller = stack.controller(&[]);
    assert!(stack.rows().mentions("10.128.0.64/255.255.252.192"));

    let assert_verdicts = |cases: &[(u32, bool)]| {
        let mut tracer = stack.tracer();
        for (family, (n, allowed)) in (0..2).flat_map(|family| cases.iter().map(move |case| (family, *case))) {
            let from = &ips(n)[family];
            assert_eq!(tracer.delivers(&outside(from), &end(&db, family), "tcp", 80), allowed, "from {from}");
            let explained = stack.cli(&["explain", "--from", from, "--to", "shop/db", "--port", "80"]);
            assert_eq!(explained.status.success(), allowed, "explain, from {from}");
        }
    };
    // In the third node's subnet: the network's address, the router, the node, and the first and last pods.
    assert_verdicts(&[(512, false), (513, false), (514, false), (515, true), (766, true)]);
    assert_verdicts(&[(host(&stray), true), (host(&stray) + 1, false), (4 * 256 + 9, false)]);
    assert!(!stack.tracer().delivers(&outside("10.128.2.255"), &end(&db, 0), "tcp", 80));

    // A pod that comes within the subnets changes no row, and outlives its node's subnet.
    let commits = stack.commits();
    stack.api.apply(&pod("shop/far", "web", 600));
    stack.settle();
    assert_eq!(stack.commits(), commits);
    stack.api.delete(&nodes[2]);
    stack.settle();
    assert_eq!(stack.commits(), commits + 1);
    assert_verdicts(&[(600, true), (601, false), (3 * 256 + 9, true)]);

    let datapath = Datapath::start(&stack.site);
    let [server, client, router] =
        [("shop_db", 10), ("outside", 3 * 256 + 77), ("k8s-n2", 256 + 1)].map(|(port, n)| {
            stack.site.nbctl(&format!("lsp-set-addresses {port} '{} {}'", mac(n), ips(n).join(" ")));
            datapath.plug(port, n)
        });
    stack.settle();
    datapath.sync();
    client.reaches(server.addresses, 80);
    client.misses(server.addresses, 8080);
    router.misses(server.addresses, 80);
}

#[test]
fn a_policys_group_leads_to_its_shared_acl_which_explain_names_too() {
    let stack = Stack::new(Ovn::New);
    stack.api.apply(&namespace("lab", json!({})));
    let pods = [pod("shop/db", "db", 10), pod("lab/db", "db", 11), pod("lab/web", "web", 12)];
    stack.create(pods.iter().chain(&NAMESPACES.map(|name| allow(&format!("{name}/in"), "web", "db", 80))));
    let _controller = stack.controller(&[]);

    // These are the commands of docs/debugging.md.
    let acls_for = |namespace: &str| {
        stack.site.shell(&format!(
            "group=$(ovn-nbctl --bare --columns=name find Port_Group external_ids:ovn-netpol/namespace={namespace} external_ids:ovn-netpol/policy=in)
             for rule in $(ovn-nbctl --if-exists get Port_Group $group external_ids:ovn-netpol/shares | tr -d '\"'); do
               ovn-nbctl --bare --columns=_uuid,external_ids find ACL external_ids:ovn-netpol/shared-rule=$rule
             done"
        ))
    };
    let shared = acls_for("shop");
    assert_has(&shared, &["ovn-netpol/allows=ingress on 80/tcp from pods {app=web} in namespaces {}"]);
    assert_eq!(shared, acls_for("lab"));
    assert_eq!(stack.rows().with("ACL", "purpose", "shared-rule").len(), 1);
    for namespace in NAMESPACES {
        let text =
            stdout(&stack.cli(&["explain", "--from", "lab/web", "--to", &format!("{namespace}/db"), "--port", "80"]));
        assert_has(
            &text,
            &[&format!("allow: NetworkPolicy {namespace}/in, ingress[0]"), &format!("ACL {}", &shared[..36])],
        );
    }

    // A rule that logs stays shared, and in one commit gets an ACL that logs under its own name.
    let commits = stack.commits();
    stack.api.apply(&logging(namespace("shop", json!({})), r#"{"allow": "notice"}"#));
    stack.settle();
    assert_eq!((acls_for("shop"), acls_for("lab"), stack.commits()), (shared.clone(), shared, commits + 1));
    let logged = stack.site.nbctl("--bare --columns=name,severity find ACL log=true");
    assert_eq!(logged, "shop/in:ingress:0\nnotice");
    assert!(stack.allows(&pods[2], &pods[0], 80));
    assert!(stack.allows(&pods[2], &pods[1], 80));
}

#[test]
fn a_policy_for_the_pods_of_other_nodes_costs_no_commit() {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.api.apply(&web);
    let controller = stack.controller(&["--log-level=debug"]);
    stack.api.apply(&db);
    stack.api.apply(&allow("shop/in", "web", "db", 80));
    controller.wait_for_metric("pods_waiting_for_port", 2);
    controller.wait_for_log("policy{object=NetworkPolicy shop/in}: added");
    controller.wait_for_metric("queue_depth", 0);
    stack.settle();
    assert!(stack.rows().ours().is_empty());
    let text = stdout(&stack.cli(&["explain", "--from", "shop/web", "--to", "shop/db", "--port", "80/udp"]));
    assert_has(&text, &["DENIED", "ACL of another database", "shop/db has no port in this database"]);

    stack.add_port(&db);
    stack.settle();
    assert_eq!(controller.metric("transactions_total"), 1.0);
    assert!(stack.tracer().delivers(&outside(&ips(10)[0]), &end(&db, 0), "tcp", 80));
}

#[test]
fn a_pod_wakes_a_dormant_policy_without_a_recompute_and_no_flow_is_left_when_it_leaves() {
    let stack = Stack::new(Ovn::New);
    // Policies are dormant only in the database of one node.
    stack.add_foreign("lsp-del k8s-n2");
    let pods = [pod("shop/web", "web", 10), pod("shop/other", "other", 11), pod("shop/db", "spare", 12)];
    let rule = json!({"from": [{"podSelector": app("web")}], "ports": [{"port": 80}]});
    let to_db = policy("shop/in", json!({"podSelector": app("db"), "ingress": [rule]}));
    stack.create(pods.iter().chain([&to_db, &deny("shop/deny", &["Ingress"])]));
    let _controller = stack.controller(&[]);
    let datapath = Datapath::start(&stack.site);
    let [web, other, db] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let relabel = |label| {
        stack.api.call("PATCH", &api::path(&pods[2]), &json!({"metadata": {"labels": {"app": label}}}));
        stack.settle();
        datapath.sync();
    };
    let flows_for_port_80 =
        || stack.site.shell("ovs-ofctl -O OpenFlow15 dump-flows br-int").matches("tp_dst=80 ").count();
    datapath.sync();
    let recomputes = stack.site.recomputes();

    web.misses(db.addresses, 80);
    relabel("db");
    web.reaches(db.addresses, 80);
    other.misses(db.addresses, 80);
    assert_ne!(flows_for_port_80(), 0);
    relabel("spare");
    web.misses(db.addresses, 80);

    assert_eq!((flows_for_port_80(), stack.site.recomputes()), (0, recomputes));
}

#[test]
fn under_kube_ovn_the_policies_of_tenants_share_their_last_rule_and_keep_their_order() {
    let mut stack = Stack::bare(Ovn::New);
    stack.flags = vec!["--cni=kube-ovn"];
    stack.site.nbctl("ls-add n1");
    stack.api.install_crd();
    let names = ["shop", "lab", "spare"];
    stack.create(&names.map(|name| namespace(name, json!({"tenant": name}))));
    let [shop, web, lab, spare] = [("shop/db", 10), ("shop/web", 11), ("lab/db", 12), ("spare/db", 13)]
        .map(|(path, n)| add_kube_ovn_pod(&stack, &pod(path, "any", n)));
    let everyone = json!({"namespaces": {}});
    let of_tenant = |name: &str, priority| {
        let own = json!({"namespaces": {"matchLabels": {"tenant": name}}});
        let rules = json!([{"action": "Accept", "from": [own]}, {"action": "Deny", "from": [everyone]}]);
        cluster_policy(name, "Admin", priority, json!({"subject": own, "ingress": rules}))
    };
    let open_all = |priority| {
        cluster_policy("open", "Admin", priority, json!({"ingress": [{"action": "Accept", "from": [everyone]}]}))
    };
    stack.create(&[of_tenant("shop", 10), of_tenant("lab", 20), open_all(30)]);
    let _controller = stack.controller(&[]);
    let verdicts = || {
        let mut tracer = stack.tracer();
        [(&web, &shop), (&lab, &shop), (&shop, &lab), (&shop, &spare)]
            .map(|(from, to)| tracer.delivers(from, to, "tcp", 80))
    };
    assert_eq!(stack.rows().with("ACL", "purpose", "shared-rule").len(), 1);
    assert_eq!(verdicts(), [true, false, false, true]);
    let explained = stdout(&stack.cli(&["explain", "--from", "lab/db", "--to", "shop/db", "--port", "80"]));
    assert_has(&explained, &["ClusterNetworkPolicy shop", "ingress[1]", "on np_shared_ingress_last_deny_"]);
    assert!(!explained.contains("NOT IN THE DATABASE"), "{explained}");

    // A policy between the two goes before the second, but not before the first.
    let commits = stack.commits();
    stack.api.apply(&open_all(15));
    stack.settle();
    assert_eq!((verdicts(), stack.commits()), ([true, false, true, true], commits + 1));
}

/// Gives the pod a port with the name that Kube-OVN would.
fn add_kube_ovn_pod(stack: &Stack, pod: &Value) -> trace::End {
    let end = trace::End { port: format!("{}.{}", text(pod, "name"), text(pod, "namespace")), ..end(pod, 0) };
    stack.api.apply(pod);
    stack.site.nbctl(&format!("lsp-add n1 {0} -- lsp-set-addresses {0} '{1} {2}'", end.port, end.mac, end.ip));
    end
}

on_both_versions!(flows_grow_with_ports_plus_addresses_and_not_with_their_product);

fn flows_grow_with_ports_plus_addresses_and_not_with_their_product(ovn: Ovn) {
    const PODS: u32 = 20;
    let stack = Stack::new(ovn);
    let _datapath = Datapath::start(&stack.site);
    for n in 0..PODS {
        let pod = pod(&format!("ns{n}/db"), "db", 10 + n);
        let ports =
            json!([{"port": 53}, {"port": 80}, {"protocol": "UDP", "port": 53}, {"protocol": "UDP", "port": 123}]);
        let rule = json!({"from": [{"namespaceSelector": {}, "podSelector": app("web")}], "ports": ports});
        stack.create([
            &namespace(&format!("ns{n}"), json!({})),
            &pod,
            &policy(&format!("ns{n}/in"), json!({"podSelector": {}, "ingress": [rule]})),
        ]);
        stack.site.shell(&format!(
            "ovs-vsctl add-port br-int p{n} -- set Interface p{n} type=internal external_ids:iface-id={}",
            port_name(&pod)
        ));
    }
    let _controller = stack.controller(&[]);
    wait_until("every port is bound", || {
        stack.site.nbctl("--bare --columns=name find Logical_Switch_Port up=true").split_whitespace().count()
            == PODS as usize
    });
    let flows_with_callers = |callers: std::ops::Range<u32>| {
        callers.for_each(|n| drop(stack.api.apply(&pod(&format!("shop/web{n}"), "web", 100 + n))));
        stack.settle();
        stack.site.nbctl("--wait=hv sync");
        let summary = stack.site.shell("ovs-ofctl -O OpenFlow15 dump-aggregate br-int");
        summary.rsplit_once("flow_count=").unwrap().1.parse::<u32>().unwrap()
    };
    let (few, more) = (flows_with_callers(0..5), flows_with_callers(5..15));
    // Each caller has two addresses, and the rule has two protocols. An allow tells new connections from open ones.
    assert_eq!(more - few, 10 * 2 * 2 * if ovn == Ovn::Old { 2 } else { 1 });
}

#[test]
fn under_kube_ovn_a_rule_of_many_namespaces_has_a_group_for_each_bucket_of_nodes() {
    let mut stack = Stack::bare(Ovn::New);
    stack.flags = vec!["--cni=kube-ovn"];
    stack.site.nbctl("ls-add n1");
    let pods = [("shop/db", "db", "n1"), ("lab/db", "db", "n2"), ("lab/web", "web", "n2")];
    let pods =
        pods.iter().zip(10..).map(|((path, app, node), n)| with(pod(path, app, n), "/spec/nodeName", (*node).into()));
    stack.create(&[node("n1", &["192.0.2.1"]), node("n2", &["192.0.2.2"])]);
    stack.create(&NAMESPACES.map(|name| namespace(name, json!({}))));
    let ends = pods.map(|pod| add_kube_ovn_pod(&stack, &pod));
    let [shop, lab, web] = &ends.collect::<Vec<_>>()[..] else { unreachable!() };
    let others = Vec::from_iter((0..30).map(|n| format!("ns{n}")));
    others.iter().for_each(|name| drop(stack.api.apply(&namespace(name, json!({})))));
    let namespaces = NAMESPACES.into_iter().chain(others.iter().map(String::as_str));
    let policies = Vec::from_iter(namespaces.map(|name| allow(&format!("{name}/in"), "web", "db", 80)));
    stack.create(&policies);
    let _controller = stack.controller(&[]);
    let verdicts = || {
        let mut tracer = stack.tracer();
        [(web, shop, 80), (web, lab, 80), (web, shop, 81), (lab, shop, 80)]
            .map(|(from, to, port)| tracer.delivers(from, to, "tcp", port))
    };
    assert_eq!(stack.rows().with("ACL", "purpose", "shared-rule").len(), 2);
    assert_eq!(verdicts(), [true, true, false, false]);
    let explained = stack.cli(&["explain", "--from", "lab/web", "--to", "shop/db", "--port", "80"]);
    assert_has(&stdout(&explained), &["allow: NetworkPolicy shop/in, ingress[0]", "on np_shared_ingress_all_web_"]);
    assert!(!stdout(&explained).contains("NOT IN THE DATABASE"));

    // With fewer namespaces there are fewer buckets, down to one group for all nodes.
    policies[4..].iter().for_each(|policy| stack.api.delete(policy));
    stack.settle();
    let commits = stack.commits();
    stack.api.delete(&policies[3]);
    stack.settle();
    assert_eq!(stack.commits(), commits + 1);
    assert_eq!(stack.rows().with("ACL", "purpose", "shared-rule").len(), 1);
    assert_eq!(verdicts(), [true, true, false, false]);
}

#[test]
fn rules_that_pass_are_allowed_over_a_baseline_deny_and_each_logs_under_its_own_name() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    stack.api.apply(&logging(namespace("shop", json!({})), r#"{"allow": "notice"}"#));
    let pods = [pod("shop/db", "db", 10), pod("shop/web", "web", 11), pod("shop/admin", "admin", 12)];
    let deny = json!({"ingress": [{"action": "Deny", "from": [{"namespaces": {}}]}]});
    stack.create(pods.iter().chain([&cluster_policy("floor", "Baseline", 0, deny)]));
    // The first two have a port in common, so only one of them can pass.
    let rules = [("shop/a", "web", 80), ("shop/b", "admin", 80), ("shop/c", "admin", 8080)];
    stack.create(&rules.map(|(path, from, port)| allow(path, from, "db", port)));
    let _controller = stack.controller(&[]);
    assert_eq!(stack.rows().with("ACL", "purpose", "rule-log").len(), 2);
    let datapath = Datapath::start(&stack.site);
    let [db, web, admin] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    datapath.sync();

    web.misses(db.addresses, 8080);
    web.misses(admin.addresses, 80);
    for ((path, _, port), (client, n)) in rules.into_iter().zip([(&web, 11), (&admin, 12), (&admin, 12)]) {
        client.reaches(db.addresses, port);
        let (source, port) = (format!("nw_src={},", ips(n)[0]), format!("tp_dst={port},"));
        let is_of_it = |line: &&str| line.contains(&source) && line.contains(&port);
        wait_until("the connection is logged", || datapath.log().lines().any(|line| is_of_it(&line)));
        for line in datapath.log().lines().filter(is_of_it) {
            assert_has(line, &[&format!(r#"name="{path}:ingress:0", verdict=allow, severity=notice"#)]);
        }
    }
}

#[test]
fn explain_names_the_rule_whose_block_matches_in_an_acl_of_merged_blocks() {
    let stack = Stack::new(Ovn::New);
    let db = pod("shop/db", "db", 10);
    let rule = |n| json!({"from": [{"ipBlock": {"cidr": format!("198.51.{n}.0/24")}}], "ports": [{"port": 80}]});
    stack.create([&db, &policy("shop/in", json!({"podSelector": {}, "ingress": [rule(0), rule(1)]}))]);
    let _controller = stack.controller(&[]);
    assert_eq!(stack.rows().with("ACL", "purpose", "shared-rule").len(), 1);
    for (n, expected) in ["shop/in, ingress[0]", "shop/in, ingress[1]", "DENIED"].into_iter().enumerate() {
        let from = format!("198.51.{n}.7");
        assert_eq!(stack.tracer().delivers(&outside(&from), &end(&db, 0), "tcp", 80), n < 2);
        let text = stdout(&stack.cli(&["explain", "--from", &from, "--to", "shop/db", "--port", "80"]));
        assert_has(&text, &[expected]);
        assert!(!text.contains("NOT IN THE DATABASE"), "{text}");
    }
}

#[test]
fn the_blocks_of_two_policies_share_one_acl_at_a_priority_of_its_own_and_each_keeps_its_verdicts() {
    let stack = Stack::new(Ovn::New);
    let from = |name: &str, host: u32| {
        let [v4, v6] = ips(host);
        let blocks = [format!("{v4}/32"), format!("{v6}/128")].map(|cidr| json!({"ipBlock": {"cidr": cidr}}));
        let ports: Value = (0..6).map(|n| json!({"port": 80 + 2 * n})).collect();
        policy(
            &format!("shop/{name}"),
            json!({"podSelector": app("db"), "ingress": [{"from": blocks, "ports": ports}]}),
        )
    };
    let pods = [pod("shop/db", "db", 10), pod("shop/a", "web", 11), pod("shop/b", "web", 12)];
    let policies = [from("a", 11), from("b", 12)];
    stack.create(pods.iter().chain(&policies));
    let _controller = stack.controller(&[]);
    let priority = stack.site.nbctl("--bare --columns=priority find ACL external_ids:ovn-netpol/purpose=shared-rule");
    assert!((1100..2000).contains(&priority.parse().unwrap()), "{priority}");
    let explained = stdout(&stack.cli(&["explain", "--from", "shop/b", "--to", "shop/db", "--port", "80"]));
    assert_has(&explained, &["allow: NetworkPolicy shop/b, ingress[0]"]);

    let datapath = Datapath::start(&stack.site);
    let [db, a, b] = [("shop_db", 10), ("shop_a", 11), ("shop_b", 12)].map(|(port, n)| datapath.plug(port, n));
    datapath.sync();
    for client in [&a, &b] {
        client.reaches(db.addresses, 80);
        client.misses(db.addresses, 8080);
    }
    stack.api.delete(&policies[1]);
    stack.settle();
    datapath.sync();
    a.reaches(db.addresses, 80);
    b.misses(db.addresses, 80);
}
