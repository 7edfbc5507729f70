//! Pods.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use smol_str::format_smolstr;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{
    self, EndpointKind, Kind, L4Port, Name, NamedPort, Object, Protocol, SERVICE_ACCOUNT_LABEL, parse_addresses,
};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Pod,
    api_version: "v1",
    plural: "pods",
    installation: Installation::BuiltIn,
    list_limits: &[],
    decoder: Decoder::of::<PodResource>(),
};

#[derive(Deserialize)]
struct PodResource {
    metadata: Metadata,
    #[serde(default)]
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Name,
    host_network: bool,
    service_account_name: Name,
    /// The older name of that field.
    service_account: Name,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_policy: Name,
    ports: Vec<ContainerPort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: Name,
    container_port: u16,
    protocol: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: Name,
    #[serde(rename = "podIP")]
    ip: Name,
    #[serde(rename = "podIPs")]
    ips: Vec<PodIp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: Name,
}

impl Resource for PodResource {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let Self { mut metadata, spec, status } = self;
        // A finished pod no longer owns the address that its status still shows.
        if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            return (metadata, None);
        }
        metadata.labels.remove(SERVICE_ACCOUNT_LABEL);
        let account = [&spec.service_account_name, &spec.service_account].into_iter().find(|name| !name.is_empty());
        let account = account.filter(|name| *name != "default");
        metadata.labels.extend(account.map(|name| (SERVICE_ACCOUNT_LABEL.into(), name.clone())));
        let own = parse_addresses(status.ips.iter().map(|entry| &entry.ip).chain([&status.ip]).map(Name::as_str));
        if spec.host_network {
            let is_peer = cni.profile().peers_with_pod_selector == EndpointKind::HostNetworkPod;
            let pod = objects::HostNetworkPod {
                workload: workload(&metadata),
                labels: std::mem::take(&mut metadata.labels).into(),
                addresses: own,
            };
            return (metadata, is_peer.then(|| Object::HostNetworkPod(Arc::new(pod))));
        }
        let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
        let ports = spec
            .containers
            .iter()
            .chain(sidecars)
            .flat_map(|container| &container.ports)
            .filter(|port| !port.name.is_empty());
        let ports = ports.filter_map(|port| {
            let l4_port = L4Port { protocol: Protocol::from_api(port.protocol.as_deref())?, port: port.container_port };
            Some(NamedPort { name: port.name.clone(), l4_port })
        });
        let ports: BTreeSet<_> = ports.collect();
        let instance = metadata.owner_references.iter().find(|owner| owner.kind == "VirtualMachineInstance");
        let mut pod = objects::Pod {
            uid: metadata.uid(),
            annotated: own.is_empty() && !spec.node_name.is_empty(),
            node: spec.node_name,
            addresses: own,
            created: metadata.created(),
            terminating: metadata.deletion_timestamp.is_some(),
            ports: if ports.is_empty() { Arc::default() } else { ports.into_iter().collect() },
            workload: workload(&metadata),
            running: status.phase == "Running",
            labels: std::mem::take(&mut metadata.labels).into(),
            ..objects::Pod::default()
        };
        cni.complete_pod(&mut pod, &metadata.annotations, instance.map(|instance| &instance.name));
        (metadata, Some(Object::Pod(Arc::new(pod))))
    }
}

/// Looks past a ReplicaSet, a ReplicationController or a scheduled Job, by the way that their owners name them.
fn workload(metadata: &Metadata) -> Option<Name> {
    let owner = metadata.owner_references.iter().find(|owner| owner.controller == Some(true))?;
    let has_label = |key: &str, value: &str| metadata.labels.get(key).is_some_and(|label| label == value);
    let (kind, name) = match (owner.kind.as_str(), owner.name.rsplit_once('-')) {
        ("ReplicaSet", Some((name, hash))) if has_label("pod-template-hash", hash) => ("Deployment", name),
        ("ReplicaSet", Some((name, hash))) if has_label("rollouts-pod-template-hash", hash) => ("Rollout", name),
        ("ReplicationController", Some((name, _))) if has_label("deploymentconfig", name) => ("DeploymentConfig", name),
        ("Job", Some((name, minute))) if minute.len() == 8 && minute.bytes().all(|b| b.is_ascii_digit()) => {
            ("CronJob", name)
        }
        (kind, _) => (kind, owner.name.as_str()),
    };
    Some(workload_name(kind, name))
}

/// `kind/name`. A virtual machine's instance has the machine's name.
pub fn workload_name(kind: &str, name: &str) -> Name {
    let kind = if kind == "VirtualMachineInstance" { "VirtualMachine" } else { kind };
    format_smolstr!("{}/{name}", kind.to_lowercase())
}
