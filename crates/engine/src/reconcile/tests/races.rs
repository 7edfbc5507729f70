//! Each race that policy controllers are known to lose, with its bad ordering forced.

use std::time::Duration;

use model::cni::CniName;
use model::kinds::known::*;
use model::objects::Change;
use model::objects::Kind::{Namespace, Node, Pod};
use serde_json::json;

use crate::index::Settings;
use crate::reconcile::Report;
use crate::simulation::objects::*;
use crate::simulation::{Reaction, Sim, UNLIMITED};

const DENY: &str = "ingress_deny";

fn shop() -> [Change; 4] {
    [
        namespace("shop", "a", ""),
        namespace("lab", "b", ""),
        pod("shop/db", "db", "10.0.0.1"),
        pod("lab/web", "web", "10.0.0.2"),
    ]
}

fn shop_with(more: impl IntoIterator<Item = Change>) -> Sim {
    Sim::running(shop().into_iter().chain(more))
}

/// Sends a transaction that the server refuses, and tells the engine.
fn fail_once(sim: &mut Sim) {
    assert_eq!(sim.send(), 1);
    sim.serve(Reaction::Refuse);
    while sim.receive() {}
}

#[test]
fn race_01_a_port_is_in_the_deny_group_exactly_while_some_policy_selects_it() {
    let mut sim = shop_with([allow("shop/keeps-the-group", "web", "other")]);
    let steps = [
        (allow("shop/one", "web", "db"), 1),
        (allow("shop/two", "api", "db"), 1),
        (gone(NETWORK_POLICY, "shop/one"), 1),
        (gone(NETWORK_POLICY, "shop/two"), 0),
    ];
    for (change, expected) in steps {
        // A second event for the same change must do nothing.
        sim.change(change.clone());
        sim.change(change);
        sim.converge();
        assert_eq!(sim.groups_of("shop/db", DENY), expected);
    }
    assert!(sim.complaints().is_empty());
}

#[test]
fn race_02_two_policies_created_at_once_share_one_deny_group() {
    let mut sim = shop_with([pod("shop/api", "api", "10.0.0.3")]);
    // With no peers they touch no shared row, so only the namespace's lock keeps them apart.
    sim.change_and_deliver(policy("shop/one", json!({"podSelector": app("db"), "policyTypes": ["Egress"]})));
    assert_eq!(sim.send(), 1);
    sim.change_and_deliver(policy(
        "shop/two",
        json!({"podSelector": app("api"), "policyTypes": ["Egress"], "egress": [{}]}),
    ));
    assert_eq!(sim.send(), 0);
    sim.converge();
    assert_eq!([sim.groups_of("shop/db", "egress_deny"), sim.groups_of("shop/api", "egress_deny")], [1, 1]);
    assert!(sim.complaints().is_empty());
}

#[test]
fn race_03_a_port_that_comes_late_or_anew_gets_its_policies() {
    let mut sim = shop_with([allow("shop/in", "web", "db")]);
    sim.change(pod("shop/late", "db", "10.0.0.3"));
    sim.converge();
    for _ in 0..2 {
        sim.add_port("shop/late", &[], None);
        assert_eq!(sim.groups_of("shop/late", "np_"), 0);
        sim.flush();
        assert_eq!([sim.groups_of("shop/late", DENY), sim.groups_of("shop/late", "_all_web_")], [1, 1]);
    }
    assert!(sim.complaints().is_empty());
}

#[test]
fn race_04_late_events_bring_no_rows_back_for_a_deleted_namespace() {
    let mut sim = shop_with([allow("shop/in", "web", "db")]);
    sim.create([allow("shop/late", "web", "db"), pod("shop/late", "db", "10.0.0.3")]);
    sim.change_and_deliver(gone(Namespace, "shop"));
    sim.flush();
    let commits = sim.commits;
    assert!(sim.deliver(NETWORK_POLICY));
    assert!(sim.deliver(Pod));
    sim.flush();
    assert_eq!((sim.picture().0.len(), sim.commits), (0, commits));
}

#[test]
fn race_05_a_log_level_set_while_a_policy_is_being_created_is_kept() {
    for answer in [Reaction::Commit, Reaction::Refuse] {
        let mut sim = shop_with([]);
        sim.change_and_deliver(allow("shop/in", "web", "db"));
        sim.send();
        sim.change_and_deliver(namespace("shop", "a", r#"{"allow": "notice", "deny": "alert"}"#));
        sim.serve(answer);
        sim.converge();
        let rows = format!("{:?}", sim.picture());
        assert!(rows.contains("notice"));
        assert!(rows.contains("alert"));
    }
}

#[test]
fn race_06_a_deletion_that_fails_or_follows_its_namespace_leaves_no_rows() {
    for first in [gone(Namespace, "shop"), gone(NETWORK_POLICY, "shop/in")] {
        let mut sim = shop_with([allow("shop/in", "web", "db")]);
        let whole = sim.picture();
        sim.change_and_deliver(first);
        fail_once(&mut sim);
        assert_eq!(sim.picture(), whole);
        sim.change(gone(Namespace, "shop"));
        sim.change(gone(NETWORK_POLICY, "shop/in"));
        sim.converge();
        assert!(sim.picture().0.is_empty());
    }
}

#[test]
fn race_07_handlers_that_need_each_others_rows_neither_clash_nor_deadlock() {
    // Each namespace's policy names the other's pods, and each changes while the other is in flight.
    let mut sim = shop_with([
        allow("shop/in", "web", "db"),
        allow("lab/in", "db", "web"),
        pod("lab/web2", "web", "10.0.0.3"),
        pod("shop/db2", "db", "10.0.0.4"),
    ]);
    sim.change_and_deliver(pod("shop/db", "web", "10.0.0.1"));
    assert_eq!(sim.send(), 1);
    sim.change_and_deliver(pod("lab/web", "db", "10.0.0.2"));
    assert_eq!(sim.send(), 1, "two namespaces run side by side");
    sim.serve(Reaction::Commit);
    while sim.receive() {}
    sim.change_and_deliver(allow("shop/in", "other", "db"));
    assert_eq!(sim.send(), 0, "one that makes a shared set waits for the other");
    sim.serve(Reaction::Refuse);
    sim.converge();
}

#[test]
fn race_08_a_retry_after_its_policy_was_deleted_leaves_nothing() {
    let mut sim = shop_with([allow("shop/in", "web", "db")]);
    sim.create([pod("lab/new", "web", "10.0.0.3")]);
    sim.deliver(Pod);
    sim.send();
    sim.change_and_deliver(gone(NETWORK_POLICY, "shop/in"));
    sim.converge();
    assert!(sim.picture().0.is_empty());
    assert!(sim.complaints().is_empty());

    // The policy is deleted while its creation is in flight, and that then fails.
    sim.change_and_deliver(allow("shop/in", "web", "db"));
    sim.send();
    sim.change_and_deliver(gone(NETWORK_POLICY, "shop/in"));
    sim.serve(Reaction::Refuse);
    let commits = sim.commits;
    sim.converge();
    assert_eq!((sim.picture().0.len(), sim.commits, sim.leader.engine.queue_depth()), (0, commits, 0));
}

#[test]
fn race_09_host_network_and_finished_pods_cause_no_work() {
    let mut sim = shop_with([allow("shop/in", "db", "db")]);
    let commits = sim.commits;
    for (section, field, value) in [
        ("spec", "hostNetwork", json!(true)),
        ("status", "phase", json!("Succeeded")),
        ("status", "phase", json!("Failed")),
    ] {
        let mut body = pod_body("db", &["10.0.0.9"]);
        body[section][field] = value;
        sim.change_and_deliver(object_under(CniName::KubeOvn, Pod, "shop/odd", body));
        assert_eq!(sim.leader.engine.queue_depth(), 0);
    }
    // Under ovn-kubernetes a host-network pod can be a peer, but no rule selects this one.
    let mut body = pod_body("other", &["10.0.0.9"]);
    body["spec"]["hostNetwork"] = true.into();
    sim.change(object(Pod, "shop/odd", body));
    sim.converge();
    assert_eq!(sim.commits, commits);
    assert!(sim.complaints().is_empty());
}

#[test]
fn race_10_nothing_outlives_its_object() {
    let mut sim = shop_with([]);
    sim.unchecked();
    let start = sim.leader.engine.footprint();
    for cycle in 0..10_000 {
        let home = format!("ns{cycle}");
        let (pod_path, policy_path) = (format!("{home}/pod"), format!("{home}/policy"));
        sim.create([namespace(&home, &home, ""), pod(&pod_path, &home, "10.0.0.9"), allow(&policy_path, &home, &home)]);
        while sim.receive() || watched().into_iter().any(|kind| sim.deliver(kind)) {}
        if cycle % 10 == 0 {
            fail_once(&mut sim);
            sim.wait(Duration::from_secs(1));
        }
        sim.flush();
        assert!(sim.leader.engine.footprint() > start);
        sim.remove_port(&pod_path);
        let mut deletions = [gone(Namespace, &home), gone(Pod, &pod_path), gone(NETWORK_POLICY, &policy_path)];
        deletions.rotate_left(cycle % 3);
        deletions.into_iter().for_each(|deletion| sim.change_and_deliver(deletion));
        sim.flush();
    }
    assert_eq!((sim.leader.engine.footprint(), sim.commits), (start, 20_000));
}

#[test]
fn race_11_a_pod_waits_for_its_policys_group_to_be_committed() {
    for answer in [Reaction::Commit, Reaction::Refuse] {
        let mut sim = shop_with([]);
        sim.change_and_deliver(policy(
            "shop/out",
            json!({"podSelector": app("db"), "policyTypes": ["Egress"], "egress": [{}]}),
        ));
        sim.send();
        sim.create([pod("shop/new", "db", "10.0.0.3")]);
        while sim.deliver(Pod) || sim.receive() {}
        assert_eq!(sim.send(), 0);
        sim.serve(answer);
        sim.converge();
        assert_eq!(sim.groups_of("shop/new", "np_shop_out_"), 1);
    }
}

#[test]
fn race_12_no_pod_is_missed_wherever_start_up_ends() {
    const PODS: usize = 6;
    // Whichever of the lists or the replica comes last, and after whichever pod, with one key a transaction or all.
    for (last, position, size) in (0..=watched().len())
        .flat_map(|last| (0..=PODS).flat_map(move |position| [1, UNLIMITED].map(|size| (last, position, size))))
    {
        let mut sim = Sim::new(test_settings(), size);
        sim.create(shop().into_iter().chain([allow("shop/in", "web", "db"), allow("lab/in", "db", "web")]));
        sim.converge();
        let (before, commits) = (sim.picture(), sim.commits);
        sim.crash();
        let arrive = |sim: &mut Sim, source: usize| match watched().get(source) {
            Some(kind) => sim.list(*kind),
            None => sim.connect(),
        };
        (0..=watched().len()).filter(|source| *source != last).for_each(|source| arrive(&mut sim, source));
        for index in 0..=PODS {
            if index == position {
                assert_eq!(sim.picture(), before, "something was written before start-up ended");
                assert_eq!(sim.commits, commits, "something was written before start-up ended");
                arrive(&mut sim, last);
            }
            sim.send();
            sim.create([pod(&format!("shop/p{index}"), "db", &format!("10.0.1.{index}"))]);
            sim.deliver(Pod);
            sim.serve(Reaction::Commit);
            sim.receive();
        }
        sim.converge();
        assert!((0..=PODS).all(|index| sim.groups_of(&format!("shop/p{index}"), DENY) == 1));
    }
}

#[test]
fn race_13_a_shared_set_outlasts_its_last_user_and_failures_name_their_cause() {
    let mut sim = Sim::new(test_settings(), 1);
    sim.create(shop().into_iter().chain([allow("shop/in", "web", "db"), allow("lab/in", "web", "web")]));
    sim.converge();
    // Both policies go while the controller is down, and it can remove only one of them.
    sim.crash();
    sim.change(gone(NETWORK_POLICY, "shop/in"));
    sim.change(gone(NETWORK_POLICY, "lab/in"));
    sim.refuse_changes_to("np_lab_in_");
    watched().into_iter().for_each(|kind| sim.list(kind));
    sim.connect();
    sim.flush();
    assert!(sim.has_address("10.0.0.2"));
    assert_eq!(sim.groups_of("shop/db", "np_"), 0);
    assert!(!sim.leader.engine.is_synced());
    // The two namespaces share the set, so they are first tried together.
    let [_, Report::Failed(failure)] = sim.complaints()[..] else { panic!("{:?}", sim.complaints()) };
    assert!(failure.subject.contains("lab"), "{failure:?}");
    assert!(failure.row.is_some(), "{failure:?}");
    assert!(failure.reason.contains("on purpose"), "{failure:?}");
    sim.converge();
    assert!(sim.picture().0.is_empty());
}

#[test]
fn race_14_a_reused_address_or_name_belongs_to_the_new_pod() {
    let mut sim = shop_with([allow("shop/in", "web", "db")]);
    // The new pod has the address before we hear that the old one has finished.
    sim.change(pod("shop/heir", "web", "10.0.0.2"));
    sim.converge();
    sim.change(gone(Pod, "lab/web"));
    sim.converge();
    assert!(sim.has_address("10.0.0.2"));

    // The port of a pod that is gone is not the port of the next pod of that name.
    let (first, second) = (pod("shop/again", "web", "10.0.0.7"), pod("shop/again", "db", "10.0.0.8"));
    sim.add_port("shop/again", &["10.0.0.7"], uid(first.1.as_ref().unwrap()).as_deref());
    for (change, expected) in [(first, true), (second.clone(), false)] {
        sim.change(change);
        sim.converge();
        assert_eq!((sim.has_address("10.0.0.7"), sim.groups_of("shop/again", "np_")), (expected, 0));
    }
    sim.add_port("shop/again", &["10.0.0.8"], uid(second.1.as_ref().unwrap()).as_deref());
    sim.converge();
    assert_eq!(sim.groups_of("shop/again", DENY), 1);
}

#[test]
fn race_15_editing_the_only_policy_is_one_commit() {
    let mut sim = shop_with([allow("shop/in", "web", "db")]);
    let commits = sim.commits;
    sim.change_and_deliver(policy("shop/in", json!({"ingress": [{"from": [{"namespaceSelector": {}}]}]})));
    fail_once(&mut sim);
    // Even a deletion and a creation are one, if both arrive before the attempt.
    sim.change_and_deliver(gone(NETWORK_POLICY, "shop/in"));
    sim.change_and_deliver(allow("shop/renamed", "web", "db"));
    sim.converge();
    assert_eq!((sim.commits, sim.groups_of("shop/db", DENY)), (commits + 1, 1));
}

#[test]
fn a_policy_created_and_deleted_within_one_batch_stays_deleted() {
    let mut sim = shop_with([]);
    sim.cut();
    sim.change(allow("shop/in", "web", "db"));
    sim.change(gone(NETWORK_POLICY, "shop/in"));
    sim.deliver_all(NETWORK_POLICY);
    sim.converge();
    assert_eq!(sim.commits, 0);
}

#[test]
fn a_kind_that_may_not_be_listed_keeps_its_rows_and_delays_no_other() {
    let rule = json!({"action": "Deny", "from": [{"namespaces": {}}]});
    let spec = json!({"priority": 1, "subject": {"namespaces": {}}, "ingress": [rule]});
    let mut sim = shop_with([object(ADMIN_NETWORK_POLICY, "guard", json!({"spec": spec}))]);
    let before = sim.picture();
    sim.crash();
    sim.connect();
    watched().into_iter().filter(|kind| *kind != ADMIN_NETWORK_POLICY).for_each(|kind| sim.list(kind));
    sim.leader.engine.note_forbidden_kind(ADMIN_NETWORK_POLICY);
    sim.flush();
    assert!(sim.leader.engine.is_synced());
    assert_eq!(sim.picture(), before);

    // Once it can be listed, what was deleted meanwhile goes.
    sim.change(gone(ADMIN_NETWORK_POLICY, "guard"));
    sim.list(ADMIN_NETWORK_POLICY);
    sim.flush();
    assert_eq!(sim.picture(), shop_with([]).picture());
}

#[test]
fn a_namespace_that_always_fails_delays_no_other_and_backs_off_to_a_cap() {
    let mut sim = shop_with([]);
    sim.poison = Some("np_lab_".to_owned());
    sim.change_and_deliver(allow("lab/in", "db", "web"));
    sim.change_and_deliver(allow("shop/in", "web", "db"));
    sim.flush();
    assert_eq!([sim.groups_of("shop/db", DENY), sim.groups_of("lab/web", DENY)], [1, 0]);

    let mut pauses = Vec::new();
    for _ in 0..100 {
        pauses.push(sim.wait_for_retry().as_millis());
        sim.flush();
    }
    assert_eq!((&pauses[..8], pauses[99]), (&[100, 200, 400, 800, 1600, 3200, 5000, 5000][..], 5000));
    assert_eq!(
        sim.reports
            .iter()
            .filter(|report| matches!(report, Report::Failed(failure) if failure.lasting.is_some()))
            .count(),
        1
    );

    sim.change_and_deliver(gone(Namespace, "lab"));
    sim.flush();
    assert_eq!((sim.leader.engine.queue_depth(), sim.leader.engine.lasting_failures()), (0, 0));
}

#[test]
fn what_waits_for_a_slow_database_is_bounded_by_the_cluster() {
    let mut sim = shop_with([allow("shop/in", "web", "db")]);
    for round in 0..1000 {
        sim.change_and_deliver(pod("shop/db", &format!("app{round}"), "10.0.0.1"));
        sim.send();
    }
    assert_eq!(sim.leader.engine.waiting_changes(), 1);
}

#[test]
fn the_port_of_a_migrating_vm_follows_its_pods_from_node_to_node() {
    let launcher = |path, node| {
        let metadata = json!({"labels": {"app": "vm"}, "annotations": {"ovn.kubernetes.io/virtualmachine": "vm"}});
        object_under(CniName::KubeOvn, Pod, path, json!({"metadata": metadata, "spec": {"nodeName": node}}))
    };
    let node = |name, ip| object(Node, name, json!({"status": {"addresses": [{"type": "InternalIP", "address": ip}]}}));
    let mut sim = Sim::new(Settings { cni: CniName::KubeOvn.bare(), ..test_settings() }, UNLIMITED);
    sim.create([
        namespace("shop", "a", ""),
        node("n1", "192.0.2.1"),
        node("n2", "192.0.2.2"),
        allow("shop/in", "web", "vm"),
    ]);
    sim.add_port("shop/vm", &["10.0.0.1"], None);
    for (change, expected) in [
        (launcher("shop/old", "n1"), [1, 0]),
        (launcher("shop/new", "n2"), [1, 1]),
        (gone(Pod, "shop/old"), [0, 1]),
        (gone(Pod, "shop/new"), [0, 0]),
    ] {
        sim.change(change);
        sim.converge();
        // A node has one group for its isolated pods, and one for its probes.
        let groups = ["_n1_", "_n2_"].map(|group| sim.groups_of("shop/vm", group));
        assert_eq!(groups, expected.map(|count| 2 * count));
    }
}

#[test]
fn a_rule_that_can_match_nothing_has_no_rows() {
    let never = json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]});
    let all_excepted = json!({"cidr": "10.0.0.0/8", "except": ["10.0.0.0/9", "10.128.0.0/9"]});
    let rules = json!([{"from": [{"podSelector": never}]}, {"from": [{"ipBlock": all_excepted}]}, {"from": [{"podSelector": {}}], "ports": [{"port": "nowhere"}]}]);
    let [sim, bare] = [rules, json!([])].map(|rules| shop_with([policy("shop/in", json!({"ingress": rules}))]));
    assert_eq!(sim.picture(), bare.picture());
}
