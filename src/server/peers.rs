//! Finds the other pods of a Deployment or a DaemonSet.

use std::net::{IpAddr, SocketAddr};

use kube::Client;
use model::objects::Name;
use serde::Deserialize;

use crate::clients::kubernetes::request;

pub struct Peer {
    pub node: Name,
    /// `None` until its pod has started.
    pub address: Option<SocketAddr>,
}

#[derive(Deserialize)]
struct PodList {
    items: Vec<PeerPod>,
}

#[derive(Deserialize)]
struct PeerPod {
    spec: Spec,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<Name>,
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    #[serde(default)]
    ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    name: Option<Name>,
    container_port: u16,
}

#[derive(Deserialize)]
struct Status {
    #[serde(rename = "podIP")]
    address: Option<IpAddr>,
}

/// The pods of our own namespace that have this label and a port named `metrics`, one for each node.
pub async fn list(client: &Client, label: &str) -> anyhow::Result<Vec<Peer>> {
    let path = format!(
        "/api/v1/namespaces/{}/pods?labelSelector=app.kubernetes.io%2Fname%3D{label}\
         &fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed",
        client.default_namespace()
    );
    let pods: PodList = request("list", "pods", client.request(http::Request::get(path).body(Vec::new())?)).await?;
    let peer = |PeerPod { spec, status }| {
        let mut ports = spec.containers.iter().flat_map(|container| &container.ports);
        let port = ports.find(|port| port.name.as_deref() == Some("metrics"))?.container_port;
        Some(Peer { node: spec.node_name?, address: status.address.map(|address| (address, port).into()) })
    };
    let mut peers: Vec<_> = pods.items.into_iter().filter_map(peer).collect();
    // The pods use the host's network, so an old and a new one on a node are the same server.
    peers.sort_by_key(|peer| (peer.node.clone(), peer.address.is_none()));
    peers.dedup_by(|a, b| a.node == b.node);
    Ok(peers)
}
