//! OVN's verdict on every connection of every pod in a database, traced through its switches and routers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

use super::random::OUTSIDE_ADDRESSES;
use super::rpc::{Rpc, atoms, lookup};
use super::trace::{End, Tracer};
use super::{Site, StandInPort};

pub const TRAFFIC: [(&str, u16); 5] = [("tcp", 80), ("tcp", 81), ("udp", 53), ("sctp", 85), ("icmp", 0)];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// `namespace/name`, if it is a pod.
    pub pod: Option<String>,
    pub address: IpAddr,
    /// `None` for what is outside OVN.
    pub port: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    pub from: Place,
    pub to: Place,
    pub protocol: &'static str,
    pub port: u16,
}

impl Probe {
    #[allow(dead_code, reason = "only the tests beside the real CNIs use it")]
    pub fn has_end_in(&self, namespace: &str) -> bool {
        [&self.from, &self.to].into_iter().flat_map(|end| &end.pod).any(|pod| pod.starts_with(&format!("{namespace}/")))
    }

    /// Whether a list of ports, as the commands write it in JSON, has its traffic.
    pub fn is_in(&self, parts: &Value) -> bool {
        parts.as_array().unwrap().iter().map(|part| part.as_str().unwrap()).any(|part| match part.split_once('/') {
            Some((range, protocol)) => {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                protocol == self.protocol && (first.parse().unwrap()..=last.parse().unwrap()).contains(&self.port)
            }
            None => part == "all" || part == self.protocol || (part == "other" && self.protocol == "icmp"),
        })
    }
}

/// The probes that get through.
pub type Verdicts = BTreeSet<Probe>;

struct SwitchPort {
    mac: String,
    /// The port by which its switch reaches the router, with the router's MAC.
    gateway: (String, String),
}

pub struct Paths {
    pub places: Vec<Place>,
    #[allow(dead_code, reason = "only the tests beside the real CNIs use it")]
    pub pod_ports: Vec<StandInPort>,
    ports: BTreeMap<String, SwitchPort>,
}

fn words(row: &Value, column: &str) -> Vec<String> {
    atoms(&row[column]).iter().flat_map(|entry| entry.split([' ', '/'])).map(str::to_owned).collect()
}

fn name(row: &Value) -> String {
    atoms(&row["name"])[0].to_owned()
}

impl Paths {
    /// Between the ports of pods and nodes, these addresses of nodes, and some outside addresses.
    pub fn of(site: &Site, nodes: &[String]) -> Self {
        let tables = ["Logical_Switch", "Logical_Switch_Port", "Logical_Router_Port"];
        let selects = tables.map(|table| json!({"op": "select", "table": table, "where": []}));
        let results = Rpc::connect(&site.path("ovnnb_db.sock")).transact(selects);
        let [switches, rows, routers] = [0, 1, 2].map(|table| results[table]["rows"].as_array().unwrap());
        let by_uuid: BTreeMap<_, _> = rows.iter().map(|port| (atoms(&port["_uuid"])[0], port)).collect();

        let (mut places, mut pod_ports, mut ports) = (Vec::new(), Vec::new(), BTreeMap::new());
        for switch in switches {
            let on_switch: Vec<_> = atoms(&switch["ports"]).into_iter().map(|uuid| by_uuid[uuid]).collect();
            for port in on_switch.iter().filter(|port| port["type"] == "") {
                let exit = on_switch.iter().find(|port| port["type"] == "router").unwrap();
                let router = routers.iter().find(|it| it["name"].as_str() == lookup(&exit["options"], "router-port"));
                let gateway = (name(exit), words(router.unwrap(), "mac").remove(0));
                let ids = &port["external_ids"];
                let pod = match lookup(ids, "namespace") {
                    Some(namespace) => Some(format!("{namespace}/{}", name(port).rsplit('_').next().unwrap())),
                    None => lookup(ids, "pod").map(str::to_owned),
                };
                if pod.is_some() {
                    let pairs: Vec<(String, String)> = serde_json::from_value(ids[1].clone()).unwrap();
                    pod_ports.push(StandInPort { name: name(port), external_ids: pairs.into_iter().collect() });
                }
                let addresses = words(port, "addresses").into_iter().filter_map(|word| word.parse().ok());
                places.extend(addresses.map(|address| Place { pod: pod.clone(), address, port: Some(name(port)) }));
                ports.insert(name(port), SwitchPort { mac: words(port, "addresses").remove(0), gateway });
            }
        }
        // Under ovn-kubernetes, a pod with a network of its own cannot use its port on the default one.
        let is_locked = |place: &Place| {
            let ending = place.port.as_ref().map(|port| format!("_{port}")).unwrap();
            place.pod.is_some() && pod_ports.iter().any(|other| other.name.ends_with(&ending))
        };
        places.retain(|place| !is_locked(place));
        let outside = OUTSIDE_ADDRESSES[..2].iter().flatten().copied().chain(nodes.iter().map(String::as_str));
        places.extend(outside.map(|text| Place { pod: None, address: text.parse().unwrap(), port: None }));
        places.sort();
        Self { places, pod_ports, ports }
    }

    /// Each pair with a pod at one end at least. A node's port on a switch of pods pairs only with the pods there.
    pub fn pairs(&self) -> Vec<(&Place, &Place)> {
        let is_near = |node: &Place, pod: &Place| match (&node.pod, &node.port) {
            (None, Some(port)) if port.starts_with("k8s-") => self.gateway_of(node) == self.gateway_of(pod),
            _ => true,
        };
        let pairs = self.places.iter().flat_map(|from| self.places.iter().map(move |to| (from, to)));
        let pairs = pairs.filter(|(from, to)| from.pod != to.pod && from.address.is_ipv4() == to.address.is_ipv4());
        pairs.filter(|(from, to)| is_near(from, to) && is_near(to, from)).collect()
    }

    pub fn probes(&self) -> Vec<Probe> {
        let of_pair = |(from, to): (&Place, &Place)| {
            TRAFFIC.map(|(protocol, port)| Probe { from: from.clone(), to: to.clone(), protocol, port })
        };
        self.pairs().into_iter().flat_map(of_pair).collect()
    }

    pub fn trace(&self, site: &Site) -> Verdicts {
        let mut tracer = Tracer::start(site);
        self.probes().into_iter().filter(|probe| self.delivers(&mut tracer, probe)).collect()
    }

    fn gateway_of(&self, place: &Place) -> Option<&(String, String)> {
        Some(&self.ports[place.port.as_ref()?].gateway)
    }

    fn delivers(&self, tracer: &mut Tracer, Probe { from, to, protocol, port }: &Probe) -> bool {
        // Under Kube-OVN, the way to the outside is through the node's port. Otherwise it is through the pod's gateway.
        let end = |place: &Place, other: &Place| {
            let node = self.ports.get_key_value("node-n1").map(|(name, _)| name);
            let (port, mac) = match place.port.as_ref().or(node) {
                Some(port) => (port.clone(), self.ports[port].mac.clone()),
                None => self.gateway_of(other).unwrap().clone(),
            };
            End { port, mac, ip: place.address.to_string() }
        };
        let (source, mut destination) = (end(from, to), end(to, from));
        let [near, far] = [&source, &destination].map(|end| self.ports.get(&end.port).map(|port| &port.gateway));
        if let Some((near, _)) = near.zip(far).filter(|(near, far)| near != far) {
            destination.mac = near.1.clone();
        }
        tracer.delivers(&source, &destination, protocol, *port)
    }
}

#[track_caller]
pub fn assert_none<T: std::fmt::Debug>(probes: impl Iterator<Item = T>, what: &str) {
    let lines: Vec<_> = probes.map(|probe| format!("{probe:?}")).collect();
    let sample: Vec<_> = lines.iter().step_by(lines.len() / 20 + 1).map(String::as_str).collect();
    assert!(lines.is_empty(), "{} probes {what}, such as:\n{}", lines.len(), sample.join("\n"));
}
