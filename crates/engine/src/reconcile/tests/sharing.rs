//! Rules that join and leave a shared ACL, and groups that come and go with their ports.

use model::cni::CniName;
use model::kinds::known::*;
use model::objects::Change;
use model::objects::Kind::{Node, Pod};
use serde_json::json;

use crate::compile::Form;
use crate::index::Settings;
use crate::simulation::objects::*;
use crate::simulation::{Packet, Reaction, Sim, SimSwitch, UNLIMITED};

const NAMESPACES: [&str; 3] = ["red", "green", "blue"];
const SHARED: &str = "np_shared_ingress_all_web";

/// Each namespace has a pod `db`, and lets `web` of any namespace reach it.
fn cluster(settings: Settings, size_limit: usize) -> Sim {
    let mut sim = Sim::new(settings, size_limit);
    for (name, n) in NAMESPACES.into_iter().zip(1..) {
        sim.create([namespace(name, "a", ""), pod(&format!("{name}/db"), "db", &format!("10.0.0.{n}"))]);
        sim.create([allow(&format!("{name}/in"), "web", "db")]);
    }
    sim.create([pod("red/web", "web", "10.0.0.9"), node("n1"), node("n2"), node("n3")]);
    sim.converge();
    sim
}

fn node(name: &str) -> Change {
    object(Node, name, json!({}))
}

pub(super) fn kube_ovn() -> Settings {
    Settings { cni: CniName::KubeOvn.bare(), ..test_settings() }
}

/// With this fourth namespace, the rule divides the nodes into two buckets.
fn add_gold(sim: &mut Sim) {
    sim.create([namespace("gold", "a", ""), pod("gold/db", "db", "10.0.0.4"), allow("gold/in", "web", "db")]);
    sim.converge();
}

/// Asserts that the pod is isolated, and that `web` and neighbour discovery reach it all the same.
#[track_caller]
fn assert_enforced(sim: &Sim, namespace: &str) {
    let (switch, to) = (sim.switch_as_it_is(), ("10.0.0.1".parse().unwrap(), sim.port(&format!("{namespace}/db"))));
    let packet =
        |from: &str, facts| Packet { from: (from.parse().unwrap(), None), to, protocol: "tcp", port: 80, facts };
    let action = |from| String::from_iter(switch.ingress_actions(&packet(from, &[])));
    assert_eq!(action("10.0.0.9"), "allow-related", "web to {namespace}");
    assert_eq!(action("10.0.0.8"), "drop", "a stranger to {namespace}");
    assert!(switch.delivers(&packet("10.0.0.8", &["nd"])), "neighbour discovery to {namespace}");
}

/// Runs until the engine rests, and checks these namespaces after every commit.
#[track_caller]
fn flush_with_no_gap(sim: &mut Sim, namespaces: &[&str]) {
    while sim.receive() || sim.send() > 0 || sim.serve(Reaction::Commit) {
        namespaces.iter().for_each(|namespace| assert_enforced(sim, namespace));
    }
}

pub(super) fn restart(sim: &mut Sim) {
    sim.crash();
    sim.connect();
    watched().into_iter().for_each(|kind| sim.list(kind));
}

#[test]
fn one_acl_serves_every_namespace_and_a_rule_joins_or_leaves_it_in_one_commit() {
    let mut sim = cluster(test_settings(), UNLIMITED);
    let shared = |sim: &Sim| {
        sim.picture()
            .0
            .into_iter()
            .filter(|(name, _)| name.starts_with(SHARED))
            .map(|(_, group)| group.members.len())
            .collect::<Vec<_>>()
    };
    assert_eq!(shared(&sim), [3]);
    for (from, expected) in [("admin", 2), ("web", 3)] {
        let commits = sim.commits;
        sim.change_and_deliver(allow("blue/in", from, "db"));
        flush_with_no_gap(&mut sim, &["red", "green"]);
        assert_eq!((shared(&sim), sim.commits), (vec![expected], commits + 1));
    }
    // A rule that logs stays shared, and its policy's own group gets the ACL that logs it.
    for (logging, expected) in [(r#"{"allow": "info", "deny": "info"}"#, 1), ("", 0)] {
        let commits = sim.commits;
        sim.change_and_deliver(namespace("blue", "a", logging));
        flush_with_no_gap(&mut sim, &NAMESPACES);
        assert_eq!((shared(&sim), sim.commits), (vec![3], commits + 1));
        assert_eq!(sim.groups_of("blue/db", "np_blue_in_"), expected);
    }
    assert!(sim.complaints().is_empty());
}

#[test]
fn a_namespace_that_always_fails_delays_none_that_shares_its_rule() {
    let mut sim = cluster(test_settings(), UNLIMITED);
    sim.change(policy("blue/own", json!({"podSelector": app("db"), "egress": [{}], "policyTypes": ["Egress"]})));
    sim.converge();
    sim.refuse_changes_to("np_blue_own_");
    for name in ["blue", "green"] {
        sim.create([pod(&format!("{name}/new"), "db", "")]);
    }
    sim.deliver_all(Pod);
    flush_with_no_gap(&mut sim, &NAMESPACES);
    assert_eq!(["green/new", "blue/new"].map(|pod| sim.groups_of(pod, SHARED)), [1, 0]);
}

#[test]
fn a_namespace_with_no_port_here_costs_no_commit_and_its_first_pod_gets_all_its_groups_in_one() {
    let mut sim = cluster(test_settings(), UNLIMITED);
    sim.create([namespace("far", "a", "")]);
    let commits = sim.commits;
    // One namespace has no port at all. The other has pods that the policy does not select, so there it is dormant.
    for (name, expected) in [("far", commits), ("red", commits + 1)] {
        sim.change(pod(&format!("{name}/api"), "api", ""));
        sim.change(allow(&format!("{name}/api"), "admin", "api"));
        sim.converge();
        assert_eq!(sim.commits, expected);
    }

    for (name, expected) in [("far", commits + 2), ("red", commits + 3)] {
        let path = format!("{name}/api");
        sim.add_port(&path, &[], None);
        sim.flush();
        let groups = ["shared_ingress_deny", "shared_ingress_all_admin"];
        assert_eq!((groups.map(|group| sim.groups_of(&path, group)), sim.commits), ([1; 2], expected));
    }
}

#[test]
fn across_nodes_a_rule_has_more_groups_as_more_namespaces_have_it_and_a_node_moves_none() {
    let mut sim = cluster(kube_ovn(), UNLIMITED);
    add_gold(&mut sim);
    for (change, in_buckets, more_commits) in [
        (node("n4"), 1, 0),
        (gone(Node, "n4"), 1, 0),
        (gone(NETWORK_POLICY, "gold/in"), 0, 1),
        (allow("gold/in", "web", "db"), 1, 1),
    ] {
        let commits = sim.commits;
        sim.change_and_deliver(change);
        flush_with_no_gap(&mut sim, &NAMESPACES);
        assert_eq!((sim.groups_of("red/db", "_of_2_"), sim.commits), (in_buckets, commits + more_commits));
    }
    assert!(sim.complaints().is_empty());
}

#[test]
fn a_namespace_that_always_fails_keeps_a_shared_rule_while_the_others_change_its_groups() {
    let mut sim = cluster(kube_ovn(), UNLIMITED);
    add_gold(&mut sim);
    sim.refuse_changes_to("np_green_in_");
    sim.change_and_deliver(allow("green/in", "other", "db"));
    for _ in 0..3 {
        sim.flush();
        sim.wait_for_retry();
    }
    sim.change_and_deliver(gone(NETWORK_POLICY, "gold/in"));
    flush_with_no_gap(&mut sim, &NAMESPACES);
    assert_eq!(["red/db", "green/db", "gold/db"].map(|pod| sim.groups_of(pod, SHARED)), [1, 1, 0]);
    sim.converge();
}

#[test]
fn a_refused_group_of_a_quiet_namespace_does_not_hold_up_the_one_that_changes_its_buckets() {
    let mut sim = cluster(kube_ovn(), UNLIMITED);
    add_gold(&mut sim);
    sim.refuse_changes_to("np_green_in_");

    sim.change_and_deliver(gone(NETWORK_POLICY, "gold/in"));
    flush_with_no_gap(&mut sim, &NAMESPACES);

    assert_eq!(["gold/db", "green/db"].map(|pod| sim.groups_of(pod, SHARED)), [0, 1]);
    assert!(sim.complaints().is_empty());
}

#[test]
fn a_start_up_in_many_commits_leaves_no_gap_as_rules_begin_or_cease_to_pass() {
    let deny = json!([{"action": "Deny", "from": [{"namespaces": {}}]}]);
    let baseline = json!({"tier": "Baseline", "priority": 0, "subject": {"namespaces": {}}, "ingress": deny});
    for settings in [test_settings(), kube_ovn()] {
        let mut sim = cluster(settings, 1);
        sim.create([object(CLUSTER_NETWORK_POLICY, "floor", json!({"spec": baseline}))]);
        sim.converge();
        for (release, passes) in [("24.09.2", false), ("24.09.3", true), ("", false)] {
            sim.set_release(release);
            restart(&mut sim);
            flush_with_no_gap(&mut sim, &NAMESPACES);
            sim.converge();
            assert_eq!(format!("{:?}", sim.picture()).contains("allow-passed"), passes, "on {release:?}");
        }
    }
}

#[test]
fn a_start_up_in_many_commits_leaves_no_gap_as_sharing_begins_or_ends() {
    for settings in [test_settings(), kube_ovn()] {
        let mut sim = cluster(Settings { form: Form::Plain, ..settings }, 1);
        for (form, expected) in [(Form::Optimised, 1), (Form::Plain, 0)] {
            let commits = sim.commits;
            sim.settings.form = form;
            restart(&mut sim);
            flush_with_no_gap(&mut sim, &NAMESPACES);
            sim.converge();
            assert!(sim.commits > commits + 2);
            assert_eq!(sim.groups_of("red/db", SHARED), expected);
        }
        assert!(sim.complaints().is_empty(), "{:?}", sim.complaints());
    }
}

#[test]
fn a_first_start_in_many_commits_isolates_no_pod_before_its_own_rules_are_in() {
    let mut sim = cluster(test_settings(), 1);
    for name in NAMESPACES {
        sim.change(policy(&format!("{name}/own"), json!({"podSelector": {}, "ingress": [{"ports": [{"port": 1}]}]})));
    }
    sim.converge();
    sim.remove_our_rows();
    restart(&mut sim);
    while sim.receive() || sim.send() > 0 || sim.serve(Reaction::Commit) {
        for pod in NAMESPACES.map(|name| format!("{name}/db")) {
            assert_eq!(sim.groups_of(&pod, "ingress_deny"), sim.groups_of(&pod, "_own_"), "{pod}");
        }
    }
    assert_eq!(sim.groups_of("blue/db", "ingress_deny"), 1);
}

#[test]
fn no_namespace_commits_without_a_shared_rule_that_was_refused() {
    for is_first_start in [true, false] {
        let mut sim = cluster(Settings { form: Form::Plain, ..test_settings() }, 1);
        if is_first_start {
            sim.remove_our_rows();
        }
        sim.settings.form = Form::Optimised;
        restart(&mut sim);
        sim.poison = Some(SHARED.to_owned());
        while sim.complaints().is_empty() {
            assert!(sim.receive() || sim.send() > 0 || sim.serve(Reaction::Commit));
        }
        sim.poison = None;
        sim.wait_for_retry();
        while sim.receive() || sim.send() > 0 || sim.serve(Reaction::Commit) {
            let is_isolated = |name: &&str| sim.groups_of(&format!("{name}/db"), "ingress_deny") > 0;
            NAMESPACES.into_iter().filter(is_isolated).for_each(|name| assert_enforced(&sim, name));
        }
        sim.converge();
    }
}

#[test]
fn a_namespace_that_is_refused_at_start_up_neither_joins_nor_leaves_a_shared_rule() {
    let mut sim = cluster(test_settings(), UNLIMITED);
    sim.refuse_changes_to("np_blue_in_");
    sim.change(allow("blue/in", "admin", "db"));
    sim.change(gone(NETWORK_POLICY, "red/in"));
    sim.change(gone(NETWORK_POLICY, "green/in"));
    restart(&mut sim);
    flush_with_no_gap(&mut sim, &["blue"]);
    // Another namespace now wants the rule that blue is to leave, and the one that blue is to join.
    for (policy, from) in [("red/in", "web"), ("red/more", "admin")] {
        sim.change_and_deliver(allow(policy, from, "db"));
        flush_with_no_gap(&mut sim, &["blue"]);
    }
    assert_eq!(["red/db", "blue/db"].map(|pod| sim.groups_of(pod, "shared_ingress_all_admin")), [1, 0]);
    sim.converge();
}

#[test]
fn the_first_pod_of_a_cluster_policy_gets_it_even_while_an_edit_of_that_policy_is_refused() {
    let guard = |priority| {
        let subject = json!({"pods": {"namespaceSelector": {}, "podSelector": app("vault")}});
        let rule = json!({"action": "Deny", "from": [{"namespaces": {}}]});
        object(
            ADMIN_NETWORK_POLICY,
            "guard",
            json!({"spec": {"priority": priority, "subject": subject, "ingress": [rule]}}),
        )
    };
    let mut sim = cluster(test_settings(), UNLIMITED);
    sim.create([guard(0), pod("red/old", "vault", "")]);
    sim.converge();
    // This is the OVN priority of the new version's rule.
    sim.poison = Some("Integer(32734)".to_owned());
    sim.change_and_deliver(guard(1));
    for _ in 0..3 {
        sim.flush();
        sim.wait_for_retry();
    }
    sim.flush();
    sim.change_and_deliver(gone(Pod, "red/old"));
    sim.flush();
    sim.create([pod("red/new", "vault", "")]);
    sim.deliver_all(Pod);
    sim.flush();
    assert_eq!(sim.groups_of("red/new", "np_admin_guard_"), 1);
    sim.converge();
}

#[test]
fn a_start_up_in_many_commits_leaves_no_gap_as_subnets_come_or_go() {
    let mut sim = cluster(test_settings(), 1);
    sim.change(policy("red/in", json!({"podSelector": app("db"), "ingress": [{"from": [{"namespaceSelector": {}}]}]})));
    sim.converge();
    let subnets = json!({"k8s.ovn.org/node-subnets": r#"{"default": "10.0.0.0/28"}"#});
    for change in [object(Node, "n1", json!({"metadata": {"annotations": subnets}})), node("n1")] {
        let listed = sim.has_address("10.0.0.3");
        sim.change(change);
        restart(&mut sim);
        while sim.receive() || sim.send() > 0 || sim.serve(Reaction::Commit) {
            let (from, to) = (("10.0.0.3".parse().unwrap(), None), ("10.0.0.1".parse().unwrap(), sim.port("red/db")));
            let packet = Packet { from, to, protocol: "tcp", port: 80, facts: &[] };
            assert_eq!(String::from_iter(SimSwitch::new(&sim.picture()).ingress_actions(&packet)), "allow-related");
        }
        assert_ne!(sim.has_address("10.0.0.3"), listed);
    }
}

#[test]
fn a_namespace_shares_only_so_many_rules_and_keeps_the_rest_plain() {
    let mut sim = cluster(test_settings(), UNLIMITED);
    for name in ["x1", "x2"] {
        let peer = |n| json!({"namespaceSelector": {}, "podSelector": app(&format!("{name}-{n}"))});
        // A rule with more parts than this stays whole.
        let rule = |first| json!({"from": (first..first + 40).map(peer).collect::<Vec<_>>()});
        let rules = json!([rule(0), rule(40)]);
        sim.change(policy(&format!("red/{name}"), json!({"podSelector": app("db"), "ingress": rules})));
    }
    sim.converge();
    assert_eq!(["_all_x1_", "_all_x2_"].map(|rule| sim.groups_of("red/db", rule)), [80, 0]);
    sim.change(gone(NETWORK_POLICY, "red/x1"));
    sim.converge();
    assert_eq!(sim.groups_of("red/db", "_all_x2_"), 80);
}
