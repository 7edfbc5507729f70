//! The chart's life in a whole cluster, while pods probe each other. Run it with `hack/test-cluster`.

mod extended;
#[path = "probe/messages.rs"]
mod messages;
mod packets;
mod pods;
mod roll_out;
mod shop;
#[allow(dead_code, unused_imports, unused_macros, reason = "the other tests use the rest of their harness")]
#[path = "../stack/support/mod.rs"]
mod support;
mod tools;

use std::time::Instant;

use messages::Outcome::{self, Dropped, Echoed};
use messages::Protocol::{self, Tcp};
use pods::{Prober, Watch, addresses, expect, pod};
use shop::{DENIED_ON_INGRESS, OPEN, SWITCHABLE, Shop, switchable};
use support::{run, wait_until};
use tools::*;

#[test]
fn the_short_path() {
    step("Install", || install(Version::Current));
    let shop = step("Start the pods", Shop::create);
    wait_for_flows();
    watching(&shop, || enforce_and_change_flags(&shop));
    step("Uninstall", uninstall);
    assert_is_gone(&shop);
}

#[test]
fn the_roll_out() {
    step("Install", || install(Version::Current));
    println!("{} right verdicts", step("Roll out a default deny", roll_out::a_team_loses_no_connection));
}

#[test]
fn the_extended_policy() {
    step("Install", || install(Version::Current));
    println!("{} right verdicts", step("Name peers", extended::a_pod_reaches_what_it_names_and_nothing_else));
    step("Uninstall", uninstall);
}

#[test]
fn the_whole_path() {
    // The last release runs only on control-plane nodes.
    kubectl("label nodes --all node-role.kubernetes.io/control-plane=");
    step("Install the last release", || install(Version::Released));
    let shop = step("Start the pods", Shop::create);
    wait_until("its rules are in force", || {
        let denied = expect(&Dropped, &[Tcp], &shop.all_servers(), OPEN);
        Prober::new("stranger").surprises(&denied).is_empty()
    });
    NODES.into_iter().for_each(|node| drop(nbctl(node, "--wait=hv sync")));
    watching(&shop, || {
        kubectl("taint node n1 node-role.kubernetes.io/master:NoSchedule");
        kubectl("label nodes --all node-role.kubernetes.io/control-plane-");
        step("Upgrade", || upgrade(&["image.tag="]));
        wait_for_flows();
        kubectl("taint node n1 node-role.kubernetes.io/master-");
        enforce_and_change_flags(&shop);
    });

    println!("{} right verdicts", step("Roll out a default deny", roll_out::a_team_loses_no_connection));
    let frozen = step("Freeze a node", || outlast_a_frozen_node(&shop));
    // A node's own database can be cleaned only while the node runs.
    let frozen = has_central_database().then_some(frozen);
    step("Uninstall", uninstall);
    drop(frozen);
    wait_until("the controller's pods are gone", || kubectl("-n ovn-netpol get pods -o name").is_empty());
    assert_is_gone(&shop);
}

fn step<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = work();
    println!("{name}: {} s", start.elapsed().as_secs());
    outcome
}

/// Each client probes each server throughout.
fn watching(shop: &Shop, work: impl FnOnce()) {
    let watches = NODES.map(|node| Shop::watch(&format!("client-{node}"), &shop.all_servers()));
    work();
    println!("{} right verdicts meanwhile", watches.map(Watch::stop).iter().sum::<usize>());
    // A pod that its kubelet could not reach would have an Event.
    let events = kubectl("-n shop get events --field-selector=reason=Unhealthy,involvedObject.name!=new");
    assert!(!events.contains("timeout"), "{events}");
}

fn enforce_and_change_flags(shop: &Shop) {
    let verdicts = step("Every kind of packet", || packets::every_kind_gets_its_verdict(shop))
        + step("Cut and resume", || packets::open_connections_are_cut_and_resume(shop))
        + step("A staged policy", || packets::a_staged_policy_logs_and_drops_nothing(shop));
    println!("{verdicts} right verdicts");

    step("Add a flag", || upgrade(&["flags={--strict-admission}"]));
    step("A pod waits at the gate", || start_a_pod_with_no_controller(&Dropped));
    step("Remove the flag", || upgrade(&["flags=null"]));
    wait_for_flows();
    kubectl("-n shop wait pod/new --for=condition=Ready --timeout=400s");
    Prober::new("new").assert(&Shop::client_expectations(&[Tcp], &shop.all_servers(), 0));
    kubectl("-n shop delete pod new");
    let without_gate = if cni_enforces_network_policy() { &Dropped } else { &Echoed };
    step("A pod finds no gate", || start_a_pod_with_no_controller(without_gate));
    step("Ask for a cleanup", || upgrade(&["cleanupOnUninstall=true"]));
    wait_for_flows();
    run(cli("n1").arg("check"));
}

/// No policy of the new pod is committed, so only strict admission can keep the stranger out.
fn start_a_pod_with_no_controller(outcome: &Outcome) {
    wait_for_flows();
    kubectl(&format!("-n ovn-netpol delete {} --cascade=foreground", workload()));
    apply([&pod("new", "client", "n1")]);
    let expectations = expect(outcome, &Protocol::ALL, &addresses("new"), DENIED_ON_INGRESS);
    // Over its loopback it answers in any case.
    let (mut new, loopback) = (Prober::new("new"), [[127, 0, 0, 1].into()]);
    wait_until("the pod listens", || new.surprises(&expect(&Echoed, &[Tcp], &loopback, shop::PUBLIC)).is_empty());
    Prober::new("stranger").assert(&expectations);
}

/// Freezes the leader's node, or n2 if each has a controller. The other node must go on following the policies.
fn outlast_a_frozen_node(shop: &Shop) -> Frozen {
    let is_n1_leading = has_central_database()
        && get("-n ovn-netpol lease/ovn-netpol")["spec"]["holderIdentity"].as_str().unwrap().starts_with("n1");
    let (dead, live) = if is_n1_leading { (0, 1) } else { (1, 0) };
    let (client, server) = (format!("client-{}", NODES[live]), &shop.servers[live]);
    let watch = Shop::watch(&client, server);
    // The cleanup prefers such a node, and so lands on this one before it is known to be dead.
    kubectl(&format!("label node {} node-role.kubernetes.io/control-plane=", NODES[dead]));
    let frozen = Frozen::new(NODES[dead]);
    apply([&switchable(false)]);
    let mut prober = Prober::new(&client);
    wait_until("the change is in force", || prober.surprises(&expect(&Dropped, &[Tcp], server, SWITCHABLE)).is_empty());
    println!("{} right verdicts meanwhile", watch.stop());
    let lagging = support::stdout(&support::try_run(cli(NODES[live]).args(["wait", "--timeout=30"])));
    assert!(lagging.starts_with(&format!("{}: ", NODES[dead])) && !lagging.contains(NODES[live]), "{lagging}");
    frozen
}

fn assert_is_gone(shop: &Shop) {
    for node in NODES {
        assert!(run(cli(node).args(["cleanup", "--dry-run"])).contains("Would remove 0 rows"));
        nbctl(node, "--wait=hv sync");
    }
    assert_eq!(kubectl("-n ovn-netpol get leases -o name"), "");
    assert!(!get("-A stagednetworkpolicies").to_string().contains("lastTransitionTime"));
    if cni_enforces_network_policy() {
        kubectl("-n shop delete networkpolicies --all");
    }
    let open = expect(&Echoed, &[Tcp], &shop.all_servers(), DENIED_ON_INGRESS);
    Prober::new("stranger").assert(&open);
}

/// The real ovn-kubernetes cannot be told not to.
fn cni_enforces_network_policy() -> bool {
    std::env::var_os("OVNKUBE").is_some()
}
