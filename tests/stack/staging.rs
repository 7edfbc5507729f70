//! From an open namespace to an enforced one, with real packets.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::packets::{VIPS, add_router, add_service, parsed};
use crate::support::datapath::{Datapath, round_trip};
use crate::support::*;

on_both_versions!(a_default_deny_is_rolled_out_from_the_log);

/// The rows of `logs`, each as its verdict, direction, ends, port and count.
fn decode(stack: &Stack, datapath: &Datapath) -> Vec<String> {
    let output = stack.cli(&["logs", "-o", "json", &stack.site.write("acl.log", datapath.log())]);
    let describe = |line: &str| {
        let row: Value = serde_json::from_str(line).unwrap();
        let fields = ["/verdict", "/direction", "/from/name", "/to/name", "/port", "/protocol", "/count"];
        let text = fields.map(|at| row.pointer(at).unwrap().to_string()).join(" ").replace('"', "");
        (row["midstream"] == false).then_some(text)
    };
    let mut rows: Vec<_> = stdout(&output).lines().filter_map(describe).collect();
    rows.sort();
    rows
}

#[track_caller]
fn wait_for_status(stack: &Stack, policy: &Value, status: &str, reason: &str) {
    wait_until(&format!("the status is {reason}"), || {
        let stored = stack.api.get(&api::path(policy));
        let condition = &stored["status"]["conditions"][0];
        let found = ["type", "status", "reason", "observedGeneration"].map(|field| &condition[field]);
        found == [&json!("Staged"), &json!(status), &json!(reason), &stored["metadata"]["generation"]]
    });
}

fn a_default_deny_is_rolled_out_from_the_log(ovn: Ovn) {
    let mut stack = Stack::new(ovn);
    stack.flags = vec!["--acl-log-rate=1000"];
    stack.api.install_staged_crd();
    let pods = [
        pod("shop/web", "web", 10),
        pod("shop/db", "db", 11),
        pod("infra/cache", "cache", 12),
        pod("infra/stranger", "stranger", 13),
    ];
    stack.create([&namespace("infra", json!({}))].into_iter().chain(&pods));
    let datapath = Datapath::start(&stack.site);
    let [web, db, cache, stranger] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let own_node = datapath.plug("k8s-n1", 2);
    let _controller = stack.controller(&[]);
    let enforce = |object: &Value| {
        stack.api.apply(object);
        stack.settle();
        datapath.sync();
    };
    let deny_all = deny("shop/deny-all", &["Ingress", "Egress"]);

    // A connection is busy, with a datagram beside each byte, while the policy is staged.
    let (mut stream, is_staged) = (web.connect(db.addresses[0], 80), AtomicBool::new(false));
    let socket = web.inside(|| UdpSocket::bind((web.addresses[0], 0)).unwrap());
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket.connect((cache.addresses[0], 9090)).unwrap();
    std::thread::scope(|scope| {
        let busy = scope.spawn(|| {
            let mut exchange = || {
                round_trip(&mut stream).expect("the connection was cut");
                socket.send(b"?").and_then(|_| socket.recv(&mut [0])).expect("a datagram was lost");
                std::thread::sleep(Duration::from_millis(5));
            };
            while !is_staged.load(Ordering::Relaxed) {
                exchange();
            }
            (0..20).for_each(|_| exchange());
        });
        enforce(&staged(&deny_all));
        is_staged.store(true, Ordering::Relaxed);
        busy.join().unwrap();
    });

    if ovn == Ovn::New {
        wait_for_status(&stack, &staged(&deny_all), "True", "Staged");
        web.reaches(db.addresses, 80);
        own_node.reaches(db.addresses, 8080);
        let expected = ["staged egress shop/web shop/db 80 tcp 2", "staged ingress shop/web shop/db 80 tcp 2"];
        wait_until("both ends have logged each connection once", || {
            decode(&stack, &datapath).iter().filter(|row| row.contains(" tcp ")).eq(expected)
        });
    } else {
        // This OVN cannot stage, so the log has to come from a deny that is enforced.
        wait_for_status(&stack, &staged(&deny_all), "False", "StagingUnsupported");
        assert!(stack.rows().ours().is_empty());
        stack.api.apply(&logging(namespace("shop", json!({})), r#"{"deny": "alert"}"#));
        enforce(&deny_all);
        web.misses(db.addresses, 80);
        socket.send(b"?").unwrap();
    }
    wait_until("the datagrams are logged", || {
        decode(&stack, &datapath).iter().any(|row| row.contains("egress shop/web infra/cache 9090 udp"))
    });

    let suggestion = stdout(&stack.cli(&["logs", "--suggest", &stack.site.write("acl.log", datapath.log())]));
    assert_has(&suggestion, &["rate-limited", "name: allow-web", "name: allow-db"]);
    stack.site.shell(&format!("kubectl apply --validate=strict -f {}", stack.site.write("allow.yaml", suggestion)));
    stack.api.delete(&staged(&deny_all));
    enforce(&deny_all);
    web.reaches(db.addresses, 80);
    web.reaches_by_udp(cache.addresses, 9090);
    web.misses(db.addresses, 8080);
    stranger.misses(db.addresses, 80);
    assert!(!stack.rows().mentions("staged"));
}

#[test]
fn a_next_version_logs_only_what_it_alone_would_close() {
    let mut stack = Stack::new(Ovn::New);
    stack.flags = vec!["--acl-log-rate=1000", "--strict-admission"];
    stack.api.install_staged_crd();
    stack.api.install_crd();
    let pods = ["db", "kept", "dropped", "other", "admin", "passed"];
    let pods = std::array::from_fn::<_, 6, _>(|at| pod(&format!("shop/{}", pods[at]), pods[at], 10 + at as u32));
    stack.create(&pods);
    add_router(&stack.site, "n1");
    add_service(&stack.site, "n1", 10);
    let from = |apps: &[&str]| {
        let peers: Vec<_> = apps.iter().map(|name| json!({"podSelector": app(name)})).collect();
        policy("shop/db", json!({"podSelector": app("db"), "ingress": [{"from": peers}]}))
    };
    let rule = |action, name| json!({"action": action, "from": [{"pods": {"podSelector": app(name)}}]});
    let rules = [rule("Pass", "passed"), rule("Accept", "passed"), rule("Accept", "admin")];
    stack.create([
        &from(&["kept", "dropped", "other", "admin", "passed"]),
        &allow("shop/also", "other", "db", 8080),
        &cluster_policy("admin", "Admin", 1, json!({"ingress": rules})),
        &staged(&from(&["kept"])),
    ]);
    // The CNI's ACLs keep their say, in every tier.
    stack.add_foreign(&format!(
        "--tier=0 acl-add n1 to-lport 5 'tcp.dst == 80 && ip4.dst == {0}' drop -- --tier=2 acl-add n1 to-lport 2500 'tcp.dst == 80 && ip6.dst == {1}' drop",
        ips(10)[0], ips(10)[1]
    ));
    let datapath = Datapath::start(&stack.site);
    let [db, clients @ ..] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let _controller = stack.controller(&[]);
    stack.settle();
    datapath.sync();

    clients[0].misses(db.addresses, 80);
    clients.iter().for_each(|client| client.reaches(parsed(VIPS), 80));
    let expected = ["staged ingress shop/dropped shop/db 8080 tcp 2", "staged ingress shop/passed shop/db 8080 tcp 2"];
    wait_until("the two connections that would close are logged", || decode(&stack, &datapath) == expected);

    let plan = stack.cli(&["plan", "--staged"]);
    assert_has(
        &closed_up(&stdout(&plan)),
        &["NetworkPolicy shop/db is changed.", "- shop/dropped -> shop/db", "0 opened"],
    );
    let explain = |flags: &[&str]| {
        stack.cli(&[&["explain", "--from=shop/dropped", "--to=shop/db", "--port=8080"], flags].concat())
    };
    assert_has(&stdout(&explain(&[])), &["ALLOWED", "leaves out the staged shop/db"]);
    assert_has(&stdout(&explain(&["--staged"])), &["DENIED", "takes the staged shop/db as enforced"]);
}

#[test]
fn a_staged_policy_gives_way_to_the_budget_and_to_an_ovn_that_cannot_log_a_pass() {
    let mut stack = Stack::new(Ovn::New);
    stack.flags = vec!["--namespace-budget=rules=2"];
    stack.api.install_staged_crd();
    stack.api.install_crd();
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    let trial = staged(&allow("shop/a-trial", "web", "db", 81));
    let pass =
        cluster_policy("pass", "Admin", 1, json!({"ingress": [{"action": "Pass", "from": [{"namespaces": {}}]}]}));
    stack.create([&web, &db, &trial, &logging(pass, r#"{"pass": "info"}"#)]);
    let controller = stack.controller(&[]);
    wait_for_status(&stack, &trial, "True", "Staged");

    stack.api.apply(&allow("shop/younger", "web", "db", 80));
    wait_for_status(&stack, &trial, "False", "OverBudget");
    assert!(stack.allows(&web, &db, 80));
    controller.wait_for_metric(r#"over_budget{kind="StagedNetworkPolicy"}"#, 1);

    let logging_acls = || stack.rows().ours().table("ACL").filter(|(_, acl)| acl["log"] == true).count();
    assert!(logging_acls() > 1);
    stack.site.shell("ovn-appctl -t $OVN_RUNDIR/northd.ctl pause");
    stack.site.nbctl("set NB_Global . options:northd_internal_version=24.03.1-20.33.0-72.6");
    wait_for_status(&stack, &trial, "False", "StagingUnsupported");
    stack.settle();
    assert_eq!(logging_acls(), 0);
    assert_eq!(stack.rows().with("ACL", "policy", "pass").len(), 1, "the Pass itself stays");
}

#[test]
fn a_followed_log_names_new_pods_and_a_suggestion_takes_their_own_selector() {
    let stack = Stack::new(Ovn::New);
    let line = |from: u32| {
        format!(
            "ovs|00001|acl_log(ovn_pinctrl0)|INFO|name=\"shop:ingress:default-deny\", verdict=drop, severity=alert, \
             direction=to-lport: udp,nw_src={},nw_dst={},tp_src=9,tp_dst=7\n",
            ips(from)[0],
            ips(10)[0]
        )
    };
    stack.create([&pod("shop/db", "db", 10), &deny("shop/deny", &["Ingress"])]);
    let log = stack.site.write("acl.log", line(11));
    let follower = process::Daemon::start(
        stack.site.command(binary()).args(["logs", "--follow", &log]),
        stack.site.path("followed"),
    );
    wait_until("the address is unknown", || {
        follower.log().contains("10.128.0.11 (unknown: no pod has it now) -> shop/db")
    });

    let labels = json!({"app": "web", "tier": "front", "pod-template-hash": "abc"});
    let template = json!({"metadata": {"labels": {"app": "web", "tier": "front"}}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
    let spec = json!({"selector": {"matchLabels": {"tier": "front"}}, "template": template});
    stack.api.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"}, "spec": spec}));
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "uid": "1", "controller": true}]);
    stack.api.apply(&with(
        with(pod("shop/web-abc-1", "web", 11), "/metadata/labels", labels),
        "/metadata/ownerReferences",
        owner,
    ));
    wait_until("the new pod is named, in a log that was rotated", || {
        std::fs::rename(stack.site.write("next.log", line(11)), &log).unwrap();
        follower.log().contains("shop/deployment/web -> shop/db")
    });
    assert_has(&stdout(&stack.cli(&["logs", "--suggest", &log])), &["- podSelector: {matchLabels: {tier: front}}"]);

    stack.api.apply(&pod("shop/report", "report", 12));
    let log = stack.site.write("job.log", format!("{} {}", jiff::Timestamp::now(), line(12)));
    let state = json!({"terminated": {"exitCode": 0, "finishedAt": jiff::Timestamp::now().to_string()}});
    let container =
        json!({"name": "c", "image": "none", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let status = json!({"status": {"phase": "Succeeded", "containerStatuses": [container]}});
    stack.site.shell(&format!("kubectl -n shop patch pod report --subresource status --type merge -p '{status}'"));
    assert_has(&stdout(&stack.cli(&["logs", "--suggest", &log])), &["- podSelector: {matchLabels: {app: report}}"]);
}
