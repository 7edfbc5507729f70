//! OVN's verdict on every probe, traced on the switch of the port that is governed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::launch::node_address;
use crate::support::random::OUTSIDE_ADDRESSES;
use crate::support::rpc::{Rpc, atoms, lookup};
use crate::support::trace::{End, Tracer};
use crate::support::{Site, StandInPort};

const TRAFFIC: [(&str, u16); 5] = [("tcp", 80), ("tcp", 81), ("udp", 53), ("sctp", 85), ("icmp", 0)];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    pub switch_port: String,
    pub namespace: String,
    pub is_egress: bool,
    pub peer: IpAddr,
    pub protocol: &'static str,
    pub port: u16,
}

/// The probes that get through.
pub type Verdicts = BTreeSet<Probe>;

/// A pod's port, and the port by which its switch reaches the router.
struct Subject {
    namespace: String,
    row: StandInPort,
    own: End,
    addresses: Vec<IpAddr>,
    router: End,
}

pub struct Probes {
    subjects: Vec<Subject>,
    peers: BTreeSet<IpAddr>,
}

fn words(row: &Value, column: &str) -> Vec<String> {
    atoms(&row[column]).iter().flat_map(|entry| entry.split([' ', '/'])).map(str::to_owned).collect()
}

fn addresses(row: &Value, column: &str) -> Vec<IpAddr> {
    words(row, column).iter().filter_map(|word| word.parse().ok()).collect()
}

impl Probes {
    /// Each pod's port in the database, to and from each port, router, node and some outside addresses.
    pub fn of(site: &Site) -> Self {
        let tables = ["Logical_Switch", "Logical_Switch_Port", "Logical_Router_Port"];
        let selects = tables.map(|table| json!({"op": "select", "table": table, "where": []}));
        let results = Rpc::connect(&site.path("ovnnb_db.sock")).transact(selects);
        let [switches, ports, routers] = [0, 1, 2].map(|table| results[table]["rows"].as_array().unwrap());
        let by_uuid: BTreeMap<_, _> = ports.iter().map(|port| (atoms(&port["_uuid"])[0], port)).collect();
        let end = |port: &Value, mac: &str| End {
            port: atoms(&port["name"])[0].to_owned(),
            mac: mac.to_owned(),
            ip: String::new(),
        };

        let (mut subjects, mut peers) = (Vec::new(), BTreeSet::new());
        for switch in switches {
            let on_switch: Vec<_> = atoms(&switch["ports"]).into_iter().map(|uuid| by_uuid[uuid]).collect();
            for port in on_switch.iter().filter(|port| port["type"] == "") {
                peers.extend(addresses(port, "addresses"));
                let ids = &port["external_ids"];
                let of_kube_ovn = || Some(lookup(ids, "pod")?.split_once('/')?.0);
                let Some(namespace) = lookup(ids, "namespace").or_else(of_kube_ovn) else { continue };
                let exit = on_switch.iter().find(|port| port["type"] == "router").unwrap();
                let router =
                    routers.iter().find(|it| it["name"].as_str() == lookup(&exit["options"], "router-port")).unwrap();
                let pairs: Vec<(String, String)> = serde_json::from_value(ids[1].clone()).unwrap();
                subjects.push(Subject {
                    namespace: namespace.to_owned(),
                    row: StandInPort {
                        name: atoms(&port["name"])[0].to_owned(),
                        external_ids: pairs.into_iter().collect(),
                    },
                    own: end(port, &words(port, "addresses")[0]),
                    addresses: addresses(port, "addresses"),
                    router: end(exit, &words(router, "mac")[0]),
                });
            }
        }
        let is_gateway_router = |router: &&Value| atoms(&router["name"])[0] == "rtoj-GR_n1";
        peers.extend(routers.iter().filter(is_gateway_router).flat_map(|router| addresses(router, "networks")));
        let others =
            OUTSIDE_ADDRESSES[..2].iter().flatten().map(|text| text.to_string()).chain([1, 2].map(node_address));
        peers.extend(others.map(|text| text.parse::<IpAddr>().unwrap()));
        Self { subjects, peers }
    }

    pub fn ports(&self) -> impl Iterator<Item = &StandInPort> {
        self.subjects.iter().map(|subject| &subject.row)
    }

    /// Returns the verdicts and how many probes there are.
    pub fn trace(&self, site: &Site) -> (Verdicts, usize) {
        let (mut tracer, mut allowed, mut count) = (Tracer::start(site), Verdicts::new(), 0);
        for (subject, address) in
            self.subjects.iter().flat_map(|it| it.addresses.iter().map(move |address| (it, address)))
        {
            for peer in self.peers.iter().filter(|peer| peer.is_ipv4() == address.is_ipv4() && *peer != address) {
                let own = End { ip: address.to_string(), ..subject.own.clone() };
                let other = End { ip: peer.to_string(), ..subject.router.clone() };
                for ((protocol, port), is_egress) in TRAFFIC.into_iter().flat_map(|it| [(it, false), (it, true)]) {
                    let (from, to) = if is_egress { (&own, &other) } else { (&other, &own) };
                    count += 1;
                    if tracer.delivers(from, to, protocol, port) {
                        let (switch_port, namespace) = (own.port.clone(), subject.namespace.clone());
                        allowed.insert(Probe { switch_port, namespace, is_egress, peer: *peer, protocol, port });
                    }
                }
            }
        }
        (allowed, count)
    }
}
