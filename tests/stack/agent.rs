//! The agent as the chart runs it, and the commands that ask it.

use std::io::Write;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::asking::*;
use crate::support::datapath::Datapath;
use crate::support::kubelet::container;
use crate::support::process::Daemon;
use crate::support::*;

const PORT: u16 = 9431;

/// Installs the chart, and returns the agent's DaemonSet.
fn install(stack: &Stack) -> Value {
    stack.site.shell(&format!(
        "helm install netpol {}/manifests/chart -n ovn-netpol --create-namespace --set 'agent.enabled=true,agent.flags={{--count-every=1}}'
         kubectl config set-context stack --namespace ovn-netpol; ip address add {NODE_ADDRESS}/32 dev lo",
        root().display()
    ));
    stack.api.apply(&node("n1", &[]));
    register(stack, "ovn-netpol-agent", "n1", PORT, Some("ovn-netpol-agent"));
    stack.api.get("/apis/apps/v1/namespaces/ovn-netpol/daemonsets/ovn-netpol-agent")
}

fn start(stack: &Stack, daemon_set: &Value) -> Controller {
    Controller::from_command(&stack.site, &mut container(stack, daemon_set, "agent"), PORT).ready()
}

/// A pod of a Deployment.
fn replica(path: &str, app: &str, n: u32) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-x"), "uid": "1", "controller": true});
    let pod = with(pod(path, app, n), "/metadata/ownerReferences", json!([owner]));
    with(pod, "/metadata/labels/pod-template-hash", "x".into())
}

/// Each flow of an answer in JSON, in words.
fn flows(output: std::process::Output) -> Vec<String> {
    let describe = |line: &str| {
        let flow: Value = serde_json::from_str(line).unwrap();
        let end = |key: &str| flow[key]["name"].as_str().or(flow[key]["address"].as_str()).unwrap().to_owned();
        format!("{} {} -> {} {}", flow["verdict"].as_str().unwrap(), end("from"), end("to"), flow["port"])
    };
    let mut flows: Vec<_> = stdout(&output).lines().map(describe).collect();
    flows.sort();
    flows
}

#[test]
fn a_team_stages_replaces_its_pods_suggests_promotes_and_loses_no_connection() {
    let stack = Stack::new(Ovn::New);
    let daemon_set = install(&stack);
    stack.create(&["monitoring", "lab"].map(|name| namespace(name, json!({}))));
    let pods = [
        replica("shop/web-1", "web", 10),
        replica("shop/db-1", "db", 11),
        replica("monitoring/scraper-1", "scraper", 12),
    ];
    let strangers = [pod("lab/a", "a", 13), pod("lab/b", "b", 14)];
    stack.create(pods.iter().chain(&strangers));
    add_team(&stack, "shop");
    register(&stack, "ovn-netpol", "n1", 9430, Some("ovn-netpol-metrics"));
    let mut command = stack.site.command(binary());
    let _controller =
        Controller::from_command(&stack.site, command.args(["run", "--listen=:9430", "--node=n1"]), 9430).ready();
    let datapath = Datapath::start(&stack.site);
    let agent = start(&stack, &daemon_set);
    let team = |args: &str| as_team(&stack, "shop", args);
    let [web, db, scraper] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let [a, b] = strangers.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    assert_has(
        &exits(0, team("observe")),
        &["No connection was logged", "kubectl annotate --overwrite namespace shop k8s.ovn.org/acl-logging="],
    );

    stack.create(&["shop", "lab"].map(|home| staged(&deny(&format!("{home}/default-deny"), &["Ingress"]))));
    exits(0, as_admin(&stack, "wait"));
    web.reaches(db.addresses, 80);
    scraper.reaches(db.addresses, 9090);
    a.reaches(b.addresses, 80);
    let of_shop = [
        "staged monitoring/deployment/scraper -> shop/deployment/db 9090",
        "staged shop/deployment/web -> shop/deployment/db 80",
    ];
    wait_until("the flows are recorded", || flows(as_admin(&stack, "observe -o json")).len() == 3);

    // The callers go, and a stranger gets the address of one. The agent restarts too.
    for pod in [&pods[0], &pods[2]] {
        stack.api.delete(pod);
    }
    stack.api.apply(&pod("lab/heir", "heir", 12));
    stack.site.nbctl("lsp-del monitoring_scraper-1");
    agent.stop();
    let _agent = start(&stack, &daemon_set);
    assert_eq!(flows(team("observe -o json")), of_shop);
    assert_has(&closed_up(&exits(0, team("observe --since 1h"))), &["80/tcp n1 no ingress rule in shop/default-deny"]);
    assert_eq!(flows(team("observe --verdict denied -o json")), [""; 0]);
    assert_has(&exits(2, team("observe -n lab")), &["you may not create tickets"]);
    assert_has(&exits(2, team("observe -A")), &["you may not create clustertickets"]);
    assert_has(
        &exits(1, team("promote")),
        &["shop/deployment/web -> shop/deployment/db 80/tcp would be cut", "Refused"],
    );

    stack.site.write("allow.yaml", stdout(&team("observe --suggest --staged --fail-on-left-out")));
    stack.site.shell("kubectl --kubeconfig shop.kubeconfig apply -f allow.yaml");
    // A second policy for the same pods, so that neither can be enforced before the other.
    stack.api.apply(&staged(&allow("shop/also", "a", "db", 8080)));
    let successors = [replica("shop/web-2", "web", 20), replica("monitoring/scraper-2", "scraper", 21)];
    stack.create(&successors);
    wait_until("the policies count as tested", || team("promote --dry-run").status.success());
    assert_eq!(stack.site.shell("kubectl -n shop get networkpolicies -o name"), "");
    assert_has(&exits(0, team("promote")), &["create NetworkPolicy ovn-netpol-bridge-", "Promoted"]);
    let [web, scraper] = successors.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    exits(0, team("wait"));

    web.reaches(db.addresses, 80);
    scraper.reaches(db.addresses, 9090);
    a.reaches(db.addresses, 8080);
    web.misses(db.addresses, 9090);
    let names =
        stack.site.shell("kubectl -n shop get networkpolicies,stagednetworkpolicies -o jsonpath='{..metadata.name}'");
    assert_eq!(names, "allow-db also default-deny");
    let explained = exits(0, team("explain --from deploy/web --to deploy/db --port 80"));
    assert_has(&explained, &["Last changed", "NetworkPolicy shop/allow-db, by ovn-netpol-promote"]);
}

on_both_versions!(each_rule_counts_its_packets_with_no_logging_as_flows_come_and_go);

fn each_rule_counts_its_packets_with_no_logging_as_flows_come_and_go(ovn: Ovn) {
    let stack = Stack::new(ovn);
    let daemon_set = install(&stack);
    stack.create(&["lab", "far"].map(|name| namespace(name, json!({}))));
    let pods = [pod("shop/web", "web", 10), pod("shop/db", "db", 11), pod("lab/db", "db", 12)];
    let own = |port: u16| json!({"from": [{"podSelector": app("web")}], "ports": [{"port": port, "protocol": "UDP"}]});
    let to_db = |rules| policy("shop/own", json!({"podSelector": app("db"), "ingress": rules}));
    // Two namespaces on this node share the first rule. The second is shared only with a namespace that has no pod here.
    let shared = [("shop/all", 80), ("lab/all", 80), ("shop/alone", 8080), ("far/alone", 8080)]
        .map(|(path, port)| allow(path, "web", "db", port));
    stack.create(pods.iter().chain(&shared).chain([&to_db(json!([own(80), own(9090)]))]));
    let _controller = stack.controller(&[]);
    let datapath = Datapath::start(&stack.site);
    let [web, db, _] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    datapath.sync();
    let agent = start(&stack, &daemon_set);
    agent.wait_for_metric("agent_counting", 1);
    let counts = |policy: &str, rule: usize| {
        let usage: Value = serde_json::from_slice(&as_admin(&stack, "usage -o json").stdout).unwrap();
        let is_it = |row: &&Value| row["policy"] == format!("NetworkPolicy {policy}") && row["rule"] == rule;
        let row = usage["rules"].as_array().unwrap().iter().find(is_it).unwrap().clone();
        (row["packets"].as_u64(), row["sharedPackets"].as_u64())
    };
    let send = |datagrams: u64, total: u64, rule: usize| {
        let socket = web.inside(|| std::net::UdpSocket::bind((web.addresses[0], 0)).unwrap());
        (0..datagrams).for_each(|_| assert_eq!(socket.send_to(b"?", (db.addresses[0], 80)).unwrap(), 1));
        wait_until(&format!("the rule has {total} packets"), || counts("shop/own", rule) == (Some(total), Some(0)));
    };

    send(7, 7, 0);
    web.connect(db.addresses[0], 80);
    web.connect(db.addresses[0], 8080);
    wait_until("the shared rules are counted", || {
        counts("shop/alone", 0).0 > Some(0) && counts("lab/all", 0).1 > Some(0)
    });
    assert_eq!(
        (counts("shop/all", 0).0, counts("shop/alone", 0).1, counts("far/alone", 0)),
        (Some(0), Some(0), (None, None))
    );
    let unused = exits(1, as_admin(&stack, "lint --unused-for 0s -n shop"));
    assert_has(&unused, &["unused-rule: shop/networkpolicy/own ingress[1]"]);
    assert!(!exits(1, as_admin(&stack, "lint")).contains("unused-rule:"));

    // The rule's flows go and come back, it moves within its policy, and the agent restarts.
    for label in ["none", "web"] {
        stack.api.apply(&pod("shop/web", label, 10));
        stack.settle();
        datapath.sync();
    }
    send(3, 10, 0);
    stack.api.apply(&to_db(json!([own(9090), own(80)])));
    stack.settle();
    datapath.sync();
    agent.stop();
    let _agent = start(&stack, &daemon_set);
    send(5, 15, 1);
    assert_eq!(counts("shop/own", 0), (Some(0), Some(0)));
    assert_has(
        &closed_up(&exits(0, as_admin(&stack, "usage -n shop"))),
        &["shop/own ingress[0] 0 never", "shop/all ingress[0] 0 to "],
    );
}

/// Appends a line as `ovn-controller` would, for a drop of TCP from one host to another.
fn log(stack: &Stack, file: &str, from: u32, to: u32, port: u16) {
    log_as(stack, file, "name=\"shop:ingress:default-deny\", verdict=drop", [from, to], port);
}

fn log_as(stack: &Stack, file: &str, acl: &str, [from, to]: [u32; 2], port: u16) {
    let line = format!(
        "{}|00001|acl_log(ovn_pinctrl0)|INFO|{acl}, severity=info, direction=to-lport: \
         tcp,nw_src={},nw_dst={},tp_src=40000,tp_dst={port},tcp_flags=syn\n",
        jiff::Timestamp::now(),
        ips(from)[0],
        ips(to)[0]
    );
    std::fs::File::options()
        .create(true)
        .append(true)
        .open(stack.site.path(file))
        .unwrap()
        .write_all(line.as_bytes())
        .unwrap();
}

#[test]
fn it_loses_no_line_to_a_rotation_answers_only_with_a_ticket_and_says_what_is_missing() {
    const LOG: &str = "ovn-controller.log";
    let stack = Stack::new(Ovn::New);
    let daemon_set = install(&stack);
    stack.create([&pod("shop/web", "web", 10), &pod("shop/db", "db", 11)]);
    add_team(&stack, "shop");
    stack.site.write(LOG, "");
    let agent = start(&stack, &daemon_set);
    agent.wait_for_metric("agent_reading_log", 1);
    let ports = || {
        flows(as_admin(&stack, "observe -o json"))
            .iter()
            .map(|it| it.rsplit(' ').next().unwrap().to_owned())
            .collect::<String>()
    };

    let mut command = stack.site.command(binary());
    command.env("KUBECONFIG", stack.site.path("shop.kubeconfig")).env_remove("OVN_NB_DB");
    let mut follower =
        Daemon::start(command.args(["observe", "--follow", "--since=1m"]), stack.site.path("follow.log"));
    log(&stack, LOG, 10, 11, 1);
    wait_until("the first flow is shown", || follower.log().contains("shop/web -> shop/db  1/tcp  on n1"));
    log(&stack, LOG, 98, 99, 2);
    log(&stack, LOG, 10, 11, 3);
    follower.wait_until("a flow is shown as it happens", || stack.site.shell("cat follow.log").contains(" 3/tcp"));
    assert!(!follower.log().contains(" 2/tcp"));
    drop(follower);

    agent.stop();
    log(&stack, LOG, 10, 11, 4);
    stack.site.shell(&format!("mv {LOG} {LOG}.1"));
    log(&stack, LOG, 10, 11, 5);
    let agent = start(&stack, &daemon_set);
    wait_until("both files are read", || ports() == "21345");
    exits(0, as_admin(&stack, "observe"));
    assert_has(
        &exits(1, as_admin(&stack, "usage")),
        &["Node n1 did not answer in full: cannot read the flows' counters"],
    );

    // A secret counts only for the scope of its ticket, and only while that exists.
    let ask = |scope: Value| {
        let request = json!({"tickets": {"scope": scope, "secret": "s"}, "isRelayed": true, "question": {"flows": {"follow": false}}});
        stack.site.shell(&format!("curl -s -w '%{{http_code}}' -d '{request}' http://{NODE_ADDRESS}:{PORT}/v1/observe"))
    };
    let of_shop = json!({"namespaces": ["shop"]});
    assert_eq!(ask(of_shop.clone()), "the API server has no such ticket\n403");
    let metadata = json!({"namespace": "shop", "name": stack.site.shell("printf s | sha256sum | cut -c-64")});
    stack.api.apply(&json!({"apiVersion": "ovn-netpol.io/v1alpha1", "kind": "Ticket", "metadata": metadata}));
    assert_has(&ask(of_shop.clone()), &["\"name\":\"web\"", "\n200"]);
    for wider in [
        json!("cluster"),
        json!({"namespaces": ["shop", "default"]}),
        json!({"namespaces": []}),
        json!({"namespaces": [""]}),
    ] {
        assert!(ask(wider).ends_with("\n403"));
    }

    stack.create(&[node("n2", &[]), with(pod("shop/far", "far", 12), "/spec/nodeName", "n2".into())]);
    wait_until("the node is missed", || {
        stderr(&as_admin(&stack, "observe")).contains("Node n2 did not answer in full: it has no agent")
    });
    agent.daemon.signal(Signal::SIGKILL);
    drop(agent);
    stack.site.shell(&format!("touch other; mv other {LOG}; rm {LOG}.1"));
    let _agent = start(&stack, &daemon_set);
    assert_has(&exits(1, as_admin(&stack, "observe")), &["Node n1 may have missed a part of its log"]);

    // Whoever gets the namespace next does not get its flows.
    stack.api.delete(&namespace("shop", json!({})));
    stack.api.apply(&namespace("shop", json!({})));
    wait_until("the flows are hidden", || flows(as_admin(&stack, "observe -n shop -o json")).is_empty());
    assert_ne!(ports(), "");
}

#[test]
fn promote_refuses_what_the_records_do_not_vouch_for_and_what_a_quota_would_stop() {
    const LOG: &str = "ovn-controller.log";
    let stack = Stack::new(Ovn::New);
    let daemon_set = install(&stack);
    let database = |name, n, role: &str| with(replica(name, "db", n), "/metadata/labels/role", role.into());
    let to_replicas =
        with(allow("shop/replicas", "web", "db", 80), "/spec/podSelector/matchLabels/role", "replica".into());
    stack.create([
        &pod("shop/web", "web", 10),
        &database("shop/db-0", 11, "primary"),
        &database("shop/db-1", 12, "replica"),
    ]);
    stack.create(&[staged(&deny("shop/default-deny", &["Ingress"])), staged(&to_replicas)]);
    let _controller = stack.controller(&[]);
    let log_staged = |to| log_as(&stack, LOG, "name=\"shop:ingress:staged-deny\", verdict=pass", [10, to], 80);
    log_staged(11);
    // Objects have their times in whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let agent = start(&stack, &daemon_set);
    agent.wait_for_metric("agent_reading_log", 1);
    assert_has(&exits(1, as_admin(&stack, "promote -n shop")), &["Node n1 has recorded only since"]);

    [11, 12, 99].into_iter().for_each(log_staged);
    wait_until("the lines are read", || stdout(&as_admin(&stack, "observe")).contains(&ips(99)[0].to_string()));
    assert_has(
        &exits(1, as_admin(&stack, "promote -n shop")),
        &["shop/web -> shop/deployment/db 80/tcp would be cut", "may be cut: it is not known which workload"],
    );

    let hard = json!({"hard": {"count/networkpolicies.networking.k8s.io": "1"}});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "shop", "name": "few"}, "spec": hard});
    stack.site.write("quota.json", quota.to_string());
    stack.site.shell(&format!(
        "kubectl apply -f quota.json; kubectl -n shop patch quota few --subresource status --type merge -p '{}'",
        json!({"status": hard})
    ));
    assert_has(&exits(2, as_admin(&stack, "promote -n shop --force")), &["nothing was changed", "has room for 1"]);
    assert_eq!(stack.site.shell("kubectl -n shop get networkpolicies -o name"), "");
}
