//! Pods.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;
use smol_str::format_smolstr;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{self, EndpointKind, Family, Kind, L4Port, Name, NamedPort, Object, Protocol, parse_addresses};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Pod,
    api_version: "v1",
    plural: "pods",
    installation: Installation::BuiltIn,
    list_limits: &[],
    decoder: Decoder::of::<Pod>(),
};

#[derive(Deserialize)]
struct Pod {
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

impl Resource for Pod {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let Self { mut metadata, spec, status } = self;
        // A finished pod no longer owns the address that its status still shows.
        if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            return (metadata, None);
        }
        let mut own = parse_addresses(status.ips.iter().map(|entry| &entry.ip).chain([&status.ip]).map(Name::as_str));
        if spec.host_network {
            let is_peer = cni.peer_kind(true) == EndpointKind::HostNetworkPod;
            let pod = objects::HostNetworkPod {
                workload: workload(&metadata),
                labels: std::mem::take(&mut metadata.labels).into(),
                addresses: own,
            };
            return (metadata, is_peer.then(|| Object::HostNetworkPod(Arc::new(pod))));
        }
        // Before a pod has a node, the annotation is only its author's wish.
        let annotated = own.is_empty() && !spec.node_name.is_empty();
        if annotated {
            own = one_of_each_family(&cni.annotated_addresses(&metadata.annotations));
        }
        let mut attachments =
            if spec.node_name.is_empty() { Box::default() } else { cni.attachments(&metadata.annotations) };
        attachments.iter_mut().for_each(|attachment| attachment.addresses = one_of_each_family(&attachment.addresses));
        let has_only_attachments = !attachments.is_empty() && !cni.gives_main_port(&metadata.annotations);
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
        let pod = objects::Pod {
            uid: metadata.uid(),
            node: spec.node_name.clone(),
            addresses: own,
            annotated,
            attachments,
            has_only_attachments,
            is_in_custom_vpc: cni.is_in_custom_vpc(&metadata.annotations),
            created: metadata.created(),
            terminating: metadata.deletion_timestamp.is_some(),
            ports: if ports.is_empty() { Arc::default() } else { ports.into_iter().collect() },
            vm_name: cni.vm_name(&metadata.annotations, instance.map(|instance| &instance.name)),
            workload: workload(&metadata),
            running: status.phase == "Running",
            labels: std::mem::take(&mut metadata.labels).into(),
        };
        (metadata, Some(Object::Pod(Arc::new(pod))))
    }
}

/// A pod has one address in each family on a network, however many its annotation names.
fn one_of_each_family(addresses: &[IpAddr]) -> Box<[IpAddr]> {
    let first = |family| addresses.iter().copied().find(|address| Family::of(*address) == family);
    Family::BOTH.into_iter().filter_map(first).collect()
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
