//! Short ways to write Kubernetes objects.

use serde_json::{Value, json};

use super::UserNetwork;

pub fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

pub fn logging(object: Value, levels: &str) -> Value {
    annotated(object, "k8s.ovn.org/acl-logging", levels)
}

pub fn annotated(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

/// The label of a namespace that has a primary network of its own under ovn-kubernetes.
pub const OWN_NETWORK: &str = "k8s.ovn.org/primary-user-defined-network";

pub fn attachment_definition(path: &str, config: Value) -> Value {
    let spec = json!({"config": config.to_string()});
    json!({"apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition", "metadata": metadata(path), "spec": spec})
}

/// Makes a user-defined network of ovn-kubernetes the primary one of a namespace.
pub fn primary_network(UserNetwork { attachment, name, topology }: UserNetwork, subnets: &str) -> Value {
    let config = json!({
        "cniVersion": "1.0.0", "type": "ovn-k8s-cni-overlay", "name": name, "netAttachDefName": attachment,
        "role": "primary", "topology": topology, "subnets": subnets,
    });
    attachment_definition(attachment, config)
}

pub fn node(name: &str, addresses: &[&str]) -> Value {
    let addresses: Vec<_> = addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})).collect();
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"name": name}}, "status": {"addresses": addresses}})
}

pub fn openshift_node(name: &str) -> Value {
    with(node(name, &[]), "/metadata/labels", json!({"node.openshift.io/os_id": "rhel"}))
}

fn metadata(path: &str) -> Value {
    let (namespace, name) = path.split_once('/').unwrap();
    json!({"namespace": namespace, "name": name})
}

/// Host `n` of the pod network, in both families.
pub fn ips(n: u32) -> [String; 2] {
    [std::net::Ipv4Addr::from(0x0a80_0000 + n).to_string(), format!("fd00:10::{n:x}")]
}

pub fn mac(n: u32) -> String {
    format!("0a:58:0a:{:02x}:{:02x}:{:02x}", n >> 16, (n >> 8) & 255, n & 255)
}

/// A running dual-stack pod on node n1, at host `n`.
pub fn pod(path: &str, app: &str, n: u32) -> Value {
    let mut metadata = metadata(path);
    metadata["labels"] = json!({"app": app});
    let [v4, v6] = ips(n);
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
        "spec": {"nodeName": "n1", "containers": [{"name": "main", "image": "none"}]},
        "status": {"phase": "Running", "podIP": v4, "podIPs": [{"ip": v4}, {"ip": v6}]},
    })
}

/// The `n` that a pod was made with.
pub fn host(pod: &Value) -> u32 {
    pod["status"]["podIP"].as_str().unwrap().parse::<std::net::Ipv4Addr>().unwrap().to_bits() - 0x0a80_0000
}

pub fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    object.pointer_mut(parent).unwrap()[key] = value;
    object
}

pub fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

pub fn policy(path: &str, spec: Value) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata(path), "spec": spec})
}

pub fn deny(path: &str, types: &[&str]) -> Value {
    policy(path, json!({"podSelector": {}, "policyTypes": types}))
}

/// Lets app `from` of any namespace reach app `to` on a TCP port.
pub fn allow(path: &str, from: &str, to: &str, port: impl Into<Value>) -> Value {
    let peer = json!({"namespaceSelector": {}, "podSelector": app(from)});
    policy(path, json!({"podSelector": app(to), "ingress": [{"from": [peer], "ports": [{"port": port.into()}]}]}))
}

pub fn cluster_policy(name: &str, tier: &str, priority: u32, mut spec: Value) -> Value {
    (spec["tier"], spec["priority"]) = (tier.into(), priority.into());
    if spec.get("subject").is_none() {
        spec["subject"] = json!({"namespaces": {}});
    }
    json!({"apiVersion": "policy.networking.k8s.io/v1alpha2", "kind": "ClusterNetworkPolicy", "metadata": {"name": name}, "spec": spec})
}

pub fn admin_policy(name: &str, priority: u32, spec: Value) -> Value {
    with(v1alpha1("AdminNetworkPolicy", name, spec), "/spec/priority", priority.into())
}

pub fn baseline_policy(spec: Value) -> Value {
    v1alpha1("BaselineAdminNetworkPolicy", "default", spec)
}

fn v1alpha1(kind: &str, name: &str, mut spec: Value) -> Value {
    if spec.get("subject").is_none() {
        spec["subject"] = json!({"namespaces": {}});
    }
    json!({"apiVersion": "policy.networking.k8s.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// `namespace/name`
pub fn name(object: &Value) -> String {
    format!("{}/{}", text(object, "namespace"), text(object, "name"))
}

/// A NetworkPolicy as a StagedNetworkPolicy.
pub fn staged(policy: &Value) -> Value {
    with(with(policy.clone(), "/kind", "StagedNetworkPolicy".into()), "/apiVersion", "ovn-netpol.io/v1alpha1".into())
}

/// A NetworkPolicy as an ExtendedNetworkPolicy.
pub fn extended(policy: &Value) -> Value {
    with(staged(policy), "/kind", "ExtendedNetworkPolicy".into())
}

/// An EndpointSlice of a Service in its namespace, whose backends serve these TCP ports.
pub fn slice(path: &str, service: &str, addresses: &[&str], ports: &[u16]) -> Value {
    let mut metadata = metadata(path);
    metadata["labels"] = json!({"kubernetes.io/service-name": service});
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
        "addressType": if addresses.iter().any(|it| it.contains(':')) { "IPv6" } else { "IPv4" },
        "endpoints": Value::from_iter(addresses.iter().map(|address| json!({"addresses": [address]}))),
        "ports": Value::from_iter(ports.iter().map(|port| json!({"name": format!("p{port}"), "port": port}))),
    })
}
