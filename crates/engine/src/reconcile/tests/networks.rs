//! What tenants and start-ups must not be able to do to networks and to the order of cluster policies.

use model::kinds::known::*;
use model::objects::Change;
use model::objects::Kind::{NetworkAttachmentDefinition, Pod};
use serde_json::{Value, json};

use crate::simulation::objects::*;
use crate::simulation::{Reaction, Sim};

/// A pod of another node, with this annotation from the CNI or from its author.
fn remote_pod(path: &str, app: &str, address: &str, networks: Value) -> Change {
    let mut body = pod_body(app, &[address]);
    body["metadata"]["annotations"] = json!({"k8s.ovn.org/pod-networks": networks.to_string()});
    object(Pod, path, body)
}

fn on_network(namespace: &str, addresses: &[&str]) -> Value {
    json!({"default": {"role": "infrastructure-locked"}, format!("{namespace}/net"): {"role": "primary", "ip_addresses": addresses}})
}

fn deny_from(name: &str, priority: u16, from: &str) -> Change {
    let rule = json!({"action": "Deny", "from": [{"pods": {"namespaceSelector": {}, "podSelector": app(from)}}]});
    let spec = json!({"priority": priority, "subject": {"namespaces": {}}, "ingress": [rule]});
    object(ADMIN_NETWORK_POLICY, name, json!({"spec": spec}))
}

/// Namespaces `red` and `green` are on one separate network, on which `red/db` has a port here.
fn two_namespaces_on_one_network() -> Sim {
    let mut sim = Sim::running([pod("red/db", "db", "10.0.0.1"), deny_from("guard", 0, "web")]);
    for name in ["red", "green"] {
        sim.create([namespace_with_own_network(name, "a", ""), primary_network(&format!("{name}/net"), "one")]);
    }
    sim.add_attachment_port("red/db", "one", &["10.1.0.1"]);
    sim.change(remote_pod("red/web", "web", "10.0.0.2", on_network("red", &["10.1.0.2"])));
    sim.converge();
    sim
}

#[test]
fn an_annotation_cannot_move_a_pod_off_the_default_network() {
    let mut sim =
        Sim::running([namespace("shop", "a", ""), pod("shop/db", "db", "10.0.0.1"), deny_from("guard", 0, "web")]);
    sim.change(remote_pod("shop/web", "web", "10.0.0.2", on_network("shop", &["10.1.0.2"])));
    sim.converge();
    assert!(sim.has_address("10.0.0.2"));
    assert_eq!(sim.leader.engine.unenforced_policies(), 0);
}

#[test]
fn an_annotation_cannot_take_another_pods_address_or_name_many() {
    let mut sim = two_namespaces_on_one_network();
    for name in ["a", "b", "c", "d"] {
        sim.change(remote_pod(&format!("green/{name}"), "other", "", on_network("green", &["10.1.0.2"])));
    }
    sim.change(remote_pod("green/web", "web", "", on_network("green", &["10.1.0.8", "10.1.0.9"])));
    sim.converge();
    assert_eq!(["10.1.0.2", "10.1.0.8", "10.1.0.9"].map(|address| sim.has_address(address)), [true, true, false]);
}

#[test]
fn a_restart_that_may_not_read_the_definitions_keeps_the_rows_of_their_networks() {
    let mut sim = two_namespaces_on_one_network();
    let commits = sim.commits;
    sim.crash();
    sim.connect();
    watched().into_iter().filter(|kind| *kind != NetworkAttachmentDefinition).for_each(|kind| sim.list(kind));
    sim.leader.engine.note_forbidden_kind(NetworkAttachmentDefinition);
    sim.flush();
    assert!(!sim.leader.engine.is_synced());
    sim.converge();
    assert_eq!(sim.commits, commits);
}

#[test]
fn a_start_up_in_many_commits_moves_all_cluster_policies_in_one() {
    let mut sim = Sim::new(test_settings(), 1);
    sim.create([namespace("shop", "a", ""), pod("shop/db", "db", "10.0.0.1")]);
    sim.create([deny_from("first", 0, "web"), deny_from("second", 1, "web")]);
    sim.converge();
    let rows = |sim: &Sim| {
        let groups = sim.picture().0.into_iter().filter(|(name, _)| name.starts_with("np_admin_"));
        groups.map(|(_, group)| group.acls).collect::<Vec<_>>()
    };
    let before = rows(&sim);
    sim.crash();
    sim.create([deny_from("first", 10, "web"), deny_from("second", 11, "web")]);
    sim.connect();
    watched().into_iter().for_each(|kind| sim.list(kind));
    while sim.receive() || sim.send() > 0 || sim.serve(Reaction::Commit) {
        let now = rows(&sim);
        assert_eq!(now[0] == before[0], now[1] == before[1]);
    }
    assert_ne!(rows(&sim), before);
}
