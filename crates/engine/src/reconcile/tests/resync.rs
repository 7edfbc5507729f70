//! A resync of many commits, after an object has changed while the controller was down.

use fastrand::Rng;
use model::kinds::known::*;
use model::objects::Change;
use model::objects::Kind::Node;
use serde_json::{Value, json};

use super::sharing::{kube_ovn, restart};
use crate::compile::Form;
use crate::index::Settings;
use crate::simulation::objects::*;
use crate::simulation::{Packet, Reaction, Sim, SimSwitch};

/// Each name serves as a namespace, as its `team` label, and as the `app` of its one pod.
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const NODE_ADDRESS: &str = "192.0.2.1";

/// Each transaction is closed as early as it may be.
fn cluster(objects: impl IntoIterator<Item = Change>) -> Sim {
    cluster_under(test_settings(), objects)
}

fn cluster_under(settings: Settings, objects: impl IntoIterator<Item = Change>) -> Sim {
    let mut sim = Sim::new(settings, 1);
    for (name, n) in NAMES.into_iter().zip(1..) {
        sim.create([namespace(name, name, ""), pod(&format!("{name}/pod"), name, &format!("10.0.0.{n}"))]);
    }
    sim.create(objects);
    sim.converge();
    sim
}

/// The verdict on each connection from a pod to a pod or the node.
fn verdicts(sim: &Sim) -> Vec<bool> {
    let switch = SimSwitch::new(&sim.picture());
    let end = |(name, n)| (format!("10.0.0.{n}").parse().unwrap(), sim.port(&format!("{name}/pod")));
    let pods: Vec<_> = NAMES.into_iter().zip(1..).map(end).collect();
    let destinations = || pods.iter().copied().chain([(NODE_ADDRESS.parse().unwrap(), None)]);
    let pairs = pods.iter().flat_map(|from| destinations().map(move |to| (*from, to)));
    pairs.map(|(from, to)| switch.delivers(&Packet { from, to, protocol: "tcp", port: 80, facts: &[] })).collect()
}

/// Restarts, and asserts that no commit gives a verdict that is neither the old one nor the new.
#[track_caller]
fn assert_no_gap(sim: &mut Sim, what: &str) {
    assert_no_gap_while_refusing(sim, None, what);
}

/// The same while the database at first refuses each transaction that mentions `poison`.
#[track_caller]
fn assert_no_gap_while_refusing(sim: &mut Sim, poison: Option<&str>, what: &str) {
    let (old, mut passing) = (verdicts(sim), Vec::new());
    restart(sim);
    sim.poison = poison.map(str::to_owned);
    while sim.receive() || sim.send() > 0 || sim.serve(Reaction::Commit) {
        passing.push(verdicts(sim));
    }
    sim.converge();
    let new = verdicts(sim);
    for verdicts in passing {
        let wrong = (0..old.len()).find(|pair| verdicts[*pair] != old[*pair] && verdicts[*pair] != new[*pair]);
        assert_eq!(wrong, None, "{what}");
    }
}

fn teams(names: &[&str]) -> Value {
    json!({"namespaces": {"matchExpressions": [{"key": "team", "operator": "In", "values": names}]}})
}

fn cluster_policy(name: &str, tier: &str, mut spec: Value) -> Change {
    (spec["tier"], spec["priority"]) = (tier.into(), 1.into());
    object(CLUSTER_NETWORK_POLICY, name, json!({"spec": spec}))
}

fn isolate(name: &str) -> Change {
    policy(&format!("{name}/deny"), json!({"podSelector": {}}))
}

#[test]
fn a_namespace_that_leaves_an_accept_never_meets_its_new_peer() {
    let accept = |subject: &[&str], peers: &[&str]| {
        let rules = json!([{"action": "Accept", "from": [teams(peers)]}]);
        cluster_policy("accept", "Admin", json!({"subject": teams(subject), "ingress": rules}))
    };
    let mut sim = cluster([isolate("a"), isolate("b"), accept(&["a", "b"], &["c"])]);

    sim.change(accept(&["a"], &["c", "d"]));

    assert_no_gap(&mut sim, "b has left, and d has become a peer");
}

#[test]
fn a_node_that_moves_between_two_denies_is_never_open() {
    let node = |role| {
        let status = json!({"addresses": [{"type": "InternalIP", "address": NODE_ADDRESS}]});
        object(Node, "n1", json!({"metadata": {"labels": {"role": role}}, "status": status}))
    };
    let rules = ["x", "y"].map(|role| json!({"action": "Deny", "to": [{"nodes": {"matchLabels": {"role": role}}}]}));
    let mut sim =
        cluster([node("x"), cluster_policy("deny", "Admin", json!({"subject": teams(&NAMES), "egress": rules}))]);
    for role in ["y", "x"] {
        sim.change(node(role));
        assert_no_gap(&mut sim, role);
    }
}

#[test]
fn a_pod_that_leaves_a_deny_as_its_last_pod_is_isolated_in_the_same_commit() {
    let subject = json!({"pods": {"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "x"}}}});
    let deny = json!({"subject": subject, "ingress": [{"action": "Deny", "from": [teams(&NAMES)]}]});
    let isolate_y = policy("d/deny", json!({"podSelector": {"matchLabels": {"app": "y"}}}));
    let mut sim = cluster([pod("d/pod", "x", "10.0.0.4"), cluster_policy("deny", "Admin", deny), isolate_y]);
    for app in ["y", "x"] {
        sim.change(pod("d/pod", app, "10.0.0.4"));
        assert_no_gap(&mut sim, app);
    }
}

#[test]
fn at_a_first_start_a_baseline_deny_waits_for_the_policies_that_override_it() {
    let rules = json!([{"action": "Deny", "from": [teams(&NAMES)]}]);
    let baseline = cluster_policy("deny", "Baseline", json!({"subject": teams(&NAMES), "ingress": rules}));
    let mut sim = cluster([baseline, allow("a/in", "b", "a"), allow("c/in", "d", "c")]);
    sim.remove_our_rows();
    assert_no_gap(&mut sim, "a first start");
}

#[test]
fn no_change_of_one_object_leaves_a_gap() {
    let mut rng = Rng::with_seed(1);
    for settings in [test_settings(), kube_ovn()] {
        let mut sim = cluster_under(settings, []);
        for round in 0..150 {
            let change = random_change(&mut rng);
            let what = format!("round {round}: {}", change.0);
            sim.change(change);
            assert_no_gap(&mut sim, &what);
        }
    }
}

/// Lets in one team, and denies all the others.
fn tenant_policy(name: &str, friend: &str) -> Change {
    let rules = json!([{"action": "Accept", "from": [teams(&[friend])]}, {"action": "Deny", "from": [teams(&NAMES)]}]);
    cluster_policy(name, "Admin", json!({"subject": teams(&[name]), "ingress": rules}))
}

#[test]
fn a_refused_cluster_policy_keeps_its_last_rule_while_the_others_begin_or_cease_to_share_it() {
    let plain = Settings { form: Form::Plain, ..kube_ovn() };
    let mut sim = cluster_under(plain, NAMES.map(|name| tenant_policy(name, "a")));
    for (form, shared) in [(Form::Optimised, 1), (Form::Plain, 0)] {
        sim.settings.form = form;
        sim.refuse_changes_to("np_cluster_b_");
        let poison = sim.poison.clone();
        assert_no_gap_while_refusing(&mut sim, poison.as_deref(), &format!("{form:?}"));
        assert_eq!(sim.groups_of("b/pod", "np_shared_ingress_last_deny_"), shared);
    }
}

#[test]
fn one_more_policy_after_those_that_share_a_last_rule_moves_none_of_them() {
    let mut sim = cluster_under(kube_ovn(), ["a", "b"].map(|name| tenant_policy(name, "a")));
    let shared = |sim: &Sim| Vec::from_iter(sim.picture().0.into_keys().filter(|name| name.contains("_last_deny_")));
    let before = shared(&sim);

    sim.change(tenant_policy("c", "a"));
    sim.converge();

    assert_eq!((before.len(), shared(&sim)), (1, before));
    assert_eq!(sim.groups_of("c/pod", "_last_deny_"), 1);
}

#[test]
fn rows_that_an_earlier_release_named_are_replaced_with_no_gap() {
    let mut rng = Rng::with_seed(2);
    let from_team = |name| {
        let peer = json!({"namespaceSelector": {"matchLabels": {"team": "d"}}});
        policy(&format!("{name}/common"), json!({"podSelector": {}, "ingress": [{"from": [peer]}]}))
    };
    let mut sim = cluster(["a", "b", "c"].map(from_team));
    for round in 0..30 {
        let before = verdicts(&sim);
        sim.crash();
        sim.give_earlier_names();
        assert_no_gap(&mut sim, &format!("round {round}"));
        assert_eq!(verdicts(&sim), before);
        sim.change(random_change(&mut rng));
        assert_no_gap(&mut sim, "a change between the rounds");
    }
}

fn random_change(rng: &mut Rng) -> Change {
    let name = |rng: &mut Rng| NAMES[rng.usize(..NAMES.len())];
    let some_teams = |rng: &mut Rng| match rng.bool() {
        true => teams(&[name(rng), name(rng)]),
        false => json!({"pods": {"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": name(rng)}}}}),
    };
    match rng.u8(..8) {
        0 => namespace(name(rng), name(rng), ""),
        1 => allow(&format!("{}/in", name(rng)), name(rng), name(rng)),
        2..5 => {
            let index = rng.usize(..NAMES.len());
            pod(&format!("{}/pod", NAMES[index]), name(rng), &format!("10.0.0.{}", index + 1))
        }
        _ => {
            let [ingress, egress] = ["from", "to"]
                .map(|side| json!([{"action": rng.choice(["Accept", "Deny", "Pass"]), side: [some_teams(rng)]}]));
            let spec = json!({"subject": some_teams(rng), "ingress": ingress, "egress": egress});
            cluster_policy(name(rng), if rng.bool() { "Admin" } else { "Baseline" }, spec)
        }
    }
}
