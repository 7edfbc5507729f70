//! Objects for simulations, read by the real decoder. Each call makes a new UID.

use std::cell::Cell;

use model::cni::CniName;
use model::kinds;
use model::kinds::known::*;
use model::objects::{
    Backends, Change, DnsAnswer, Id, Kind, LOG_ANNOTATION, Object, Resolution, ServiceName, parse_addresses,
};
use serde_json::{Value, json};

use crate::compile::Form;
use crate::index::{Budget, DnsRanges, Settings};

thread_local!(static LAST_UID: Cell<u64> = const { Cell::new(0) });

pub fn test_settings() -> Settings {
    Settings {
        cni: CniName::default().bare(),
        kinds: watched(),
        strict_admission: false,
        log_rate: 20,
        budget: Budget::default(),
        form: Form::Optimised,
        dns: DnsRanges::default(),
    }
}

/// DNS answers and backends are delivered as if they were kinds of the API server.
pub fn watched() -> Vec<Kind> {
    let kinds = kinds::all().map(|descriptor| descriptor.kind).chain([Kind::DnsAnswer, Kind::Backends]);
    kinds
        .filter(|kind| !matches!(kind, Kind::EgressFirewall | Kind::MultiNetworkPolicy | Kind::Subnet | Kind::Vpc))
        .collect()
}

pub fn id(kind: Kind, path: &str) -> Id {
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    Id::new(kind, namespace, name)
}

pub fn gone(kind: Kind, path: &str) -> Change {
    (id(kind, path), None)
}

pub fn object(kind: Kind, path: &str, body: Value) -> Change {
    object_under(CniName::default(), kind, path, body)
}

pub fn object_under(cni: CniName, kind: Kind, path: &str, mut body: Value) -> Change {
    let id = id(kind, path);
    LAST_UID.set(LAST_UID.get() + 1);
    for (field, value) in
        [("namespace", id.namespace.to_string()), ("name", id.name.to_string()), ("uid", LAST_UID.get().to_string())]
    {
        body["metadata"][field] = value.into();
    }
    (id, kinds::describe(kind).unwrap().decode(body.to_string().as_bytes(), &*cni.bare()).unwrap().object)
}

pub fn uid(object: &Object) -> Option<String> {
    Some(object.as_pod()?.uid.to_string())
}

pub fn namespace(name: &str, team: &str, logging: &str) -> Change {
    object(
        Kind::Namespace,
        name,
        json!({"metadata": {"labels": {"team": team}, "annotations": {LOG_ANNOTATION: logging}}}),
    )
}

pub fn namespace_with_own_network(name: &str, team: &str, logging: &str) -> Change {
    let labels = json!({"team": team, "k8s.ovn.org/primary-user-defined-network": ""});
    object(Kind::Namespace, name, json!({"metadata": {"labels": labels, "annotations": {LOG_ANNOTATION: logging}}}))
}

pub fn primary_network(path: &str, network: &str) -> Change {
    let config = json!({"type": "ovn-k8s-cni-overlay", "role": "primary", "name": network});
    object(Kind::NetworkAttachmentDefinition, path, json!({"spec": {"config": config.to_string()}}))
}

pub fn pod_body(app: &str, addresses: &[&str]) -> Value {
    let addresses: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
    json!({"metadata": {"labels": {"app": app}}, "spec": {"nodeName": "n1"}, "status": {"phase": "Running", "podIPs": addresses}})
}

pub fn pod(path: &str, app: &str, address: &str) -> Change {
    object(Kind::Pod, path, pod_body(app, &[address]))
}

pub fn dns_answer(name: &str, addresses: &[&str]) -> Change {
    let answer = DnsAnswer { addresses: parse_addresses(addresses.iter().copied()), resolution: Resolution::Resolved };
    (id(Kind::DnsAnswer, name), Some(Object::DnsAnswer(answer.into())))
}

/// Those of the Service `red/db`.
pub fn backends(addresses: &[&str], ports: &[u16]) -> Change {
    let endpoints = Value::from_iter(addresses.iter().map(|address| json!({"addresses": [address]})));
    let ports = Value::from_iter(ports.iter().map(|port| json!({"port": port})));
    let slice = kinds::decode_slice(&json!({"endpoints": endpoints, "ports": ports})).unwrap();
    (ServiceName::new("red", "db").id(), Backends::of([&slice]).map(|backends| Object::Backends(backends.into())))
}

pub fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

pub fn policy(path: &str, spec: Value) -> Change {
    object(NETWORK_POLICY, path, json!({"spec": spec}))
}

/// Lets app `from` of any namespace reach app `to`.
pub fn allow(path: &str, from: &str, to: &str) -> Change {
    policy(
        path,
        json!({"podSelector": app(to), "ingress": [{"from": [{"namespaceSelector": {}, "podSelector": app(from)}]}]}),
    )
}
