//! The namespace `shop`: a server and a client on each node, and a stranger, under a default deny.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::messages::Outcome::{Dropped, Echoed};
use crate::messages::Protocol;
use crate::pods::{Expectation, Watch, addresses, expect, pod};
use crate::support::{app, deny, namespace, policy};
use crate::tools::{NODES, apply, get, kubectl};

/// What becomes of a client's call to each port of a server.
pub const OPEN: u16 = 80;
pub const DENIED_ON_INGRESS: u16 = 81;
pub const DENIED_ON_EGRESS: u16 = 82;
/// Open while the policy `switchable` has its rule.
pub const SWITCHABLE: u16 = 83;
/// Open to the stranger too.
pub const PUBLIC: u16 = 84;
/// The Service adds this to each of those ports.
pub const SERVICE_OFFSET: u16 = 8000;

/// Addresses behind a link with an MTU of 1280.
pub const BEYOND_NARROW_LINK: [&str; 2] = ["198.51.100.2", "2001:db8:1::2"];

pub struct Shop {
    /// The addresses of the server on each node.
    pub servers: [Vec<IpAddr>; 2],
    /// Those of a Service whose only backend is the server on n1.
    pub service: Vec<IpAddr>,
}

fn ports(numbers: &[u16]) -> Value {
    let of_number = |port| ["TCP", "UDP", "SCTP"].map(|protocol| json!({"protocol": protocol, "port": port}));
    numbers.iter().flat_map(of_number).collect()
}

pub fn switchable(is_open: bool) -> Value {
    let rule = json!({"from": [{"podSelector": app("client")}], "ports": ports(&[SWITCHABLE])});
    policy("shop/switchable", json!({"podSelector": app("server"), "ingress": Vec::from_iter(is_open.then_some(rule))}))
}

impl Shop {
    pub fn create() -> Self {
        let peers = |name| json!([{"namespaceSelector": {}, "podSelector": app(name)}]);
        let ingress =
            json!([{"from": peers("client"), "ports": ports(&[OPEN, DENIED_ON_EGRESS])}, {"ports": ports(&[PUBLIC])}]);
        let outside = ["198.51.100.0/24", "2001:db8:1::/64"].map(|cidr| json!({"ipBlock": {"cidr": cidr}}));
        let egress =
            json!([{"to": peers("server"), "ports": ports(&[OPEN, DENIED_ON_INGRESS, SWITCHABLE])}, {"to": outside}]);
        let mut service_ports = ports(&[OPEN, DENIED_ON_INGRESS, DENIED_ON_EGRESS]);
        for (index, port) in service_ports.as_array_mut().unwrap().iter_mut().enumerate() {
            (port["name"], port["targetPort"]) = (format!("p{index}").into(), port["port"].clone());
            port["port"] = (port["targetPort"].as_u64().unwrap() + u64::from(SERVICE_OFFSET)).into();
        }
        let spec =
            json!({"ipFamilyPolicy": "RequireDualStack", "selector": {"name": "server-n1"}, "ports": service_ports});
        apply([&namespace("shop", json!({}))]);
        kubectl("-n shop wait serviceaccount/default --for=create --timeout=400s");
        apply(&[
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": "front"}, "spec": spec}),
            deny("shop/deny", &["Ingress", "Egress"]),
            policy("shop/servers", json!({"podSelector": app("server"), "ingress": ingress})),
            policy("shop/clients", json!({"podSelector": app("client"), "egress": egress})),
            policy("shop/stranger", json!({"podSelector": app("stranger"), "egress": [{}]})),
            switchable(true),
            pod("stranger", "stranger", "n2"),
        ]);
        apply(&NODES.map(|node| ["server", "client"].map(|app| pod(&format!("{app}-{node}"), app, node))).concat());
        kubectl("-n shop wait pods --all --for=condition=Ready --timeout=400s");
        let service = serde_json::from_value(get("-n shop service/front")["spec"]["clusterIPs"].take()).unwrap();
        Self { servers: NODES.map(|node| addresses(&format!("server-{node}"))), service }
    }

    pub fn all_servers(&self) -> Vec<IpAddr> {
        self.servers.concat()
    }

    /// What holds for a client's calls to these addresses of servers, or of their Service.
    pub fn client_expectations(protocols: &[Protocol], addresses: &[IpAddr], offset: u16) -> Vec<Expectation> {
        let verdicts = [(Echoed, OPEN), (Dropped, DENIED_ON_INGRESS), (Dropped, DENIED_ON_EGRESS)];
        verdicts.iter().flat_map(|(outcome, port)| expect(outcome, protocols, addresses, port + offset)).collect()
    }

    /// A datagram is never sent again, so one that is lost shows even a short outage.
    pub fn watch(client: &str, servers: &[IpAddr]) -> Watch {
        Watch::start(client, Self::client_expectations(&[Protocol::Udp], servers, 0))
    }
}
