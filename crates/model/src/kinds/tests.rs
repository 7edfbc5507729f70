#![allow(clippy::disallowed_methods, reason = "the CRDs of the tests are files")]

use std::collections::BTreeSet;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::known::{ADMIN_NETWORK_POLICY, BASELINE_ADMIN_NETWORK_POLICY, CLUSTER_NETWORK_POLICY, NETWORK_POLICY};
use super::*;
use crate::cni::CniName;
use crate::objects::{Action, Direction, Object, Peer, Pod, Policy, Scope};

fn decode(cni: CniName, kind: Kind, object: Value) -> Option<Object> {
    describe(kind).unwrap().decode(object.to_string().as_bytes(), &*cni.bare()).unwrap().object
}

fn pod(cni: CniName, object: Value) -> Pod {
    let Some(Object::Pod(pod)) = decode(cni, Kind::Pod, object) else { panic!("not a pod") };
    Pod::clone(&pod)
}

fn policy(kind: Kind, spec: Value) -> Policy {
    let object = json!({"metadata": {"name": "p", "namespace": "shop"}, "spec": spec});
    let Some(Object::Policy(policy)) = decode(CniName::default(), kind, object) else { panic!("not a policy") };
    Policy::clone(&policy)
}

#[test]
fn a_pod_has_the_annotated_address_only_until_its_status_has_one() {
    let metadata = json!({"annotations": {
        "k8s.ovn.org/pod-networks": r#"{"default": {"ip_addresses": ["10.0.0.1/24"]}, "a/b": {"ip_addresses": ["10.9.9.9/24"]}}"#,
        "ovn.kubernetes.io/ip_address": "10.0.0.2,fd00::2",
    }});
    let addresses = |cni, status| {
        format!("{:?}", pod(cni, json!({"metadata": metadata, "spec": {"nodeName": "n1"}, "status": status})).addresses)
    };
    assert_eq!(addresses(CniName::OvnKubernetes, json!({})), "[10.0.0.1]");
    assert_eq!(addresses(CniName::KubeOvn, json!({})), "[10.0.0.2, fd00::2]");
    assert_eq!(addresses(CniName::KubeOvn, json!({"podIP": "10.0.0.3"})), "[10.0.0.3]");
    assert!(pod(CniName::KubeOvn, json!({"metadata": metadata})).addresses.is_empty(), "not scheduled");
}

#[test]
fn what_a_network_policy_gets_wrong_allows_nothing_and_still_isolates() {
    let bad_peers = json!([{}, {"ipBlock": {"cidr": "10.0.0.0/8", "except": ["nonsense"]}}]);
    let flawed = policy(NETWORK_POLICY, json!({"ingress": [{"from": bad_peers}, {"ports": [{"protocol": "ICMP"}]}]}));
    let [by_peer, by_port] = flawed.rules(Direction::Ingress) else { panic!("two rules") };
    assert!(by_peer.peers.is_empty());
    assert!(by_port.ports.is_empty());
    assert_eq!(flawed.problems.len(), 3);

    let selector = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
    let flawed = policy(NETWORK_POLICY, json!({"podSelector": selector, "ingress": [{}]}));
    assert!(flawed.governs(Direction::Ingress));
    assert!(flawed.rules(Direction::Ingress).is_empty());
    assert_eq!(flawed.subject.labels.requirements(), []);
}

#[test]
fn a_cluster_rule_with_an_unknown_peer_accepts_nothing_or_denies_all() {
    let rule = |action| json!({"action": action, "to": [{"namespaces": {}}, {"future": {}}], "protocols": [{"destinationNamedPort": "a"}]});
    let spec = json!({"tier": "Admin", "priority": 0, "subject": {"namespaces": {}}, "egress": [rule("Accept"), rule("Deny"), rule("Pass")]});
    let flawed = policy(CLUSTER_NETWORK_POLICY, spec);
    let rules: Vec<_> = flawed
        .rules(Direction::Egress)
        .iter()
        .map(|rule| (rule.action, &rule.peers[..], rule.ports.is_all()))
        .collect();
    assert_eq!(
        rules,
        [(Action::Allow, &[][..], true), (Action::Deny, &[Peer::Any], true), (Action::Deny, &[Peer::Any], true)]
    );
}

#[test]
fn an_unknown_field_spoils_its_own_rule_and_no_other() {
    let ports = json!([{"port": 80, "sourcePort": 1}]);
    let peers = json!([{"podSelector": {}, "serviceAccountSelector": {}}]);
    let mut rules = vec![json!({}); 11];
    (rules[1], rules[2], rules[3]) = (json!({"ports": ports}), json!({"from": peers}), json!({"when": "never"}));
    let flawed = policy(NETWORK_POLICY, json!({"ingress": rules}));
    let spoilt = (0..11).filter(|index| flawed.rules(Direction::Ingress)[*index].peers.is_empty());
    assert_eq!(spoilt.collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(
        flawed.problems[0].to_string(),
        "spec.ingress[1].ports[0].sourcePort: unknown field; the rule allows nothing"
    );
}

#[test]
fn an_unknown_field_outside_the_rules_leaves_only_what_denies() {
    let flawed = policy(NETWORK_POLICY, json!({"podSelector": {"matchNames": ["a"]}, "ingress": [{}]}));
    assert_eq!(*flawed.rules(Direction::Ingress)[0].peers, []);

    let rules = ["Accept", "Pass", "Deny"].map(|action| json!({"action": action, "from": [{"namespaces": {}}]}));
    let spec = json!({"tier": "Admin", "priority": 0, "subject": {"namespaces": {}}, "ingress": rules, "until": 1});
    let flawed = policy(CLUSTER_NETWORK_POLICY, spec);
    let rules: Vec<_> = flawed.rules(Direction::Ingress).iter().map(|rule| (rule.action, rule.peers.len())).collect();
    assert_eq!(rules, [(Action::Allow, 0), (Action::Deny, 1), (Action::Deny, 1)]);
}

#[test]
fn a_cluster_rule_may_list_ports_as_the_older_crd_does() {
    let ports = json!([{"portNumber": {"port": 80}}, {"portRange": {"protocol": "UDP", "start": 1, "end": 9}}, {"namedPort": "web"}]);
    let rule = json!({"action": "Accept", "from": [{"namespaces": {}}], "ports": ports});
    let spec = json!({"tier": "Admin", "priority": 0, "subject": {"namespaces": {}}, "ingress": [rule]});
    let older = policy(CLUSTER_NETWORK_POLICY, spec);
    assert_eq!(older.problems, []);
    assert_eq!(older.rules(Direction::Ingress)[0].ports.parts(), ["80/tcp", "1-9/udp"]);
    assert_eq!(older.rules(Direction::Ingress)[0].named_ports[0].name, "web");
}

#[test]
fn no_two_kinds_of_policy_share_a_rank_or_a_tag() {
    let kinds =
        POLICIES.iter().map(|descriptor| if let Kind::Policy(kind) = descriptor.kind { kind } else { panic!() });
    assert_eq!(kinds.clone().map(|kind| kind.rank).collect::<BTreeSet<_>>().len(), POLICIES.len());
    let tags = kinds.filter_map(|kind| if let Scope::Cluster { tag } = kind.scope { Some(tag) } else { None });
    assert_eq!(tags.clone().collect::<BTreeSet<_>>().len(), tags.count());
}

/// `UPDATE_CRD=1` writes the files anew.
#[test]
fn the_tests_crds_are_made_from_our_types() {
    assert_crd_is_current::<cluster_network_policy::ClusterNetworkPolicySpec>(CLUSTER_NETWORK_POLICY, "crd.json");
    assert_crd_is_current::<admin_network_policy::AdminPolicySpec>(ADMIN_NETWORK_POLICY, "crd-admin.json");
    assert_crd_is_current::<baseline_admin_network_policy::BaselinePolicySpec>(
        BASELINE_ADMIN_NETWORK_POLICY,
        "crd-baseline.json",
    );
}

fn assert_crd_is_current<Spec: schemars::JsonSchema>(kind: Kind, file: &str) {
    let Descriptor { api_version, plural, .. } = describe(kind).unwrap();
    // The API server wants a structural schema, with none of these.
    let plain = schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
        for key in ["title", "default", "format", "$schema"] {
            schema.remove(key);
        }
    });
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).with_transform(plain);
    let spec = settings.into_generator().into_root_schema_for::<Spec>();
    let condition: Value =
        (serde_json::to_value(crate::objects::Condition::default()).unwrap().as_object().unwrap().iter())
            .map(|(field, value)| (field, json!({"type": if value.is_string() { "string" } else { "integer" }})))
            .collect();
    let conditions = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
        "items": {"type": "object", "required": ["type"], "properties": condition},
    });
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": {"type": "object", "properties": {"conditions": conditions}}}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests only"}},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind.to_string(), "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    let (file, text) = (&format!("../../tests/data/{file}"), format!("{crd}\n"));
    if std::env::var_os("UPDATE_CRD").is_some() {
        std::fs::write(file, &text).unwrap();
    }
    assert!(std::fs::read_to_string(file).unwrap() == text, "{file} is out of date; run this test with UPDATE_CRD=1");
}
