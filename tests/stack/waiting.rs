//! `wait`, and the metrics of the time from a change to its flows.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::api_proxy::{ApiProxy, Fault};
use crate::support::asking::*;
use crate::support::datapath::Datapath;
use crate::support::*;

/// A cluster whose node n1 has the test's chassis, and two pods.
fn shop() -> (Stack, [Value; 2]) {
    let stack = Stack::new(Ovn::New);
    install_manifests(&stack);
    let pods = [pod("shop/web", "web", 10), pod("shop/db", "db", 11)];
    stack.create(pods.iter().chain([&node("n1", &[])]));
    (stack, pods)
}

fn start_controller(stack: &Stack, node: &str, port: u16, flags: &[&str]) -> Controller {
    register(stack, "ovn-netpol", node, port, (node == "n1").then_some("ovn-netpol-metrics"));
    let mut command = stack.site.command(binary());
    Controller::from_command(&stack.site, command.args(["run", &format!("--listen=:{port}")]).args(flags), port).ready()
}

fn increments(stack: &Stack) -> String {
    stack.site.nbctl("get NB_Global . nb_cfg")
}

#[test]
fn it_returns_once_packets_get_the_new_verdict_and_names_the_node_that_lags() {
    let (stack, pods) = shop();
    let leader = start_controller(&stack, "n2", 9431, &["--leader-elect"]);
    let _standby = start_controller(&stack, "n1", 9430, &["--leader-elect"]);
    let datapath = Datapath::start(&stack.site);
    stack.site.shell("ovs-vsctl set Open_vSwitch . external_ids:hostname=n1.example.com");
    let [web, db] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    assert_has(&exits(0, as_admin(&stack, "wait")), &["In force: every node has installed what the cluster asks."]);

    let ranges = (1..=3000).map(|n| json!({"port": 20 * n + 1, "endPort": 20 * n + 14}));
    let costly =
        policy("shop/costly", json!({"podSelector": app("none"), "ingress": [{"ports": Vec::from_iter(ranges)}]}));
    stack.api.apply(&costly);
    assert_has(&exits(0, as_admin(&stack, "wait")), &["Not enforced as written: NetworkPolicy shop/costly"]);
    stack.api.delete(&costly);
    assert!(!exits(0, as_admin(&stack, "wait")).contains("as written"));

    datapath.ovn_controller.signal(Signal::SIGSTOP);
    let quarantine = deny("shop/quarantine", &["Ingress"]);
    stack.api.apply(&quarantine);
    let answer: Value = serde_json::from_str(&exits(1, as_admin(&stack, "wait --timeout 2 -o json"))).unwrap();
    assert_eq!(answer["lagging"], json!([{"node": "n1", "cause": "its ovn-controller has not installed the rows"}]));
    assert!(stack.cli(&["verify"]).status.success() && leader.metric("flows_lag_seconds") > 0.0);
    web.connect(db.addresses[0], 80);
    assert_has(&exits(0, as_admin(&stack, "wait --skip-node n1")), &["every node but n1"]);

    datapath.ovn_controller.signal(Signal::SIGCONT);
    exits(0, as_admin(&stack, "wait"));
    stack.site.shell("ovs-appctl revalidator/purge");
    web.misses(db.addresses, 80);
    leader.wait_for_metric("flows_lag_seconds", 0);

    // With nothing new, not even `wait` writes.
    let before = increments(&stack);
    exits(0, as_admin(&stack, "wait"));
    assert_eq!(increments(&stack), before);

    // A controller that sees nothing cannot vouch for a deletion, although its rows are all installed.
    leader.daemon.signal(Signal::SIGSTOP);
    stack.api.delete(&quarantine);
    assert_has(&exits(1, as_admin(&stack, "wait --timeout 1")), &["n2: no controller answers", "Timed out"]);
    leader.daemon.signal(Signal::SIGCONT);

    // `hv_cfg` goes on without a node whose ovn-controller has stopped.
    stack.create(&[node("n3", &[]), with(pod("shop/far", "far", 12), "/spec/nodeName", "n3".into())]);
    assert_has(&exits(1, as_admin(&stack, "wait --timeout 3")), &["n3: it has no chassis"]);
    assert_eq!(stack.site.shell("kubectl get clustertickets -o name"), "");
}

#[test]
fn with_a_database_on_each_node_a_team_waits_for_every_controller_and_for_its_watches() {
    let (stack, pods) = shop();
    add_team(&stack, "shop");
    let proxy = ApiProxy::start(&stack.site);
    let controller = start_controller(&stack, "n1", 9430, &["--node=n1", "--kubeconfig", &proxy.kubeconfig]);
    let datapath = Datapath::start(&stack.site);
    let [web, db] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let quarantine = deny("shop/quarantine", &["Ingress"]);
    stack.api.apply(&quarantine);
    assert_has(&exits(0, as_team(&stack, "shop", "wait")), &["the pods and policies of shop"]);
    web.misses(db.addresses, 80);
    wait_until("the change has been timed", || controller.metric("event_to_flows_seconds_count") > 0.0);
    assert_has(&exits(2, as_team(&stack, "shop", "wait -n default")), &["you may not create tickets"]);

    // The controller is idle and well, and has yet to hear of the deletion.
    proxy.set(Some(("networkpolicies", Fault::Silence)));
    stack.api.delete(&quarantine);
    let behind = "n1: the controller has not seen the latest change of a NetworkPolicy yet";
    assert_has(&exits(1, as_team(&stack, "shop", "wait --timeout 1")), &[behind]);
    proxy.set(None);
    exits(0, as_team(&stack, "shop", "wait"));
    web.reaches(db.addresses, 80);

    stack.create(&[node("n2", &[]), with(pod("shop/far", "far", 12), "/spec/nodeName", "n2".into())]);
    assert_has(&exits(1, as_admin(&stack, "wait --timeout 2")), &["n2: no controller answers: it has no controller"]);
    register(&stack, "ovn-netpol", "n2", 9431, None);
    assert_has(&exits(1, as_admin(&stack, "wait --timeout 1")), &["n2: no controller answers", "refused"]);
}
