//! Optimised rows against plain ones, on random clusters that have rules in common.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use fastrand::Rng;
use ipnet::IpNet;
use model::cni::{CniName, OvnKubernetes};
use model::kinds::known::*;
use model::objects::{Change, Cluster, Family, Kind, LOG_ANNOTATION, Network, Object, PolicyRef, Port, nth_address};
use proptest::prelude::*;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Form, PodSubnets};
use crate::compile::LOWEST_OF_RULES;
use crate::index::{Index, Settings};
use crate::northbound::DatabaseFacts;
use crate::simulation::objects::{app, id, namespace, object, object_under, test_settings};
use crate::simulation::{Entry, MaskedAddress, Packet, PacketEnd, Picture, SimSwitch};

const NAMESPACES: [&str; 4] = ["red", "green", "blue", "hosts"];
const APPS: [&str; 2] = ["a", "b"];
const NODES: u8 = 3;
const OUTSIDE: [&str; 6] = ["203.0.113.9", "10.0.0.1", "10.128.3.7", "169.254.169.5", "2001:db8::9", "fd00:10:0:3::7"];
/// A protocol, a port, and what else holds for the packet.
const TRAFFIC: [(&str, u16, &[&str]); 12] = [
    ("tcp", 53, &[]),
    ("udp", 53, &[]),
    ("tcp", 80, &[]),
    ("tcp", 81, &[]),
    ("sctp", 80, &[]),
    ("icmp", 0, &[]),
    ("icmp", 0, &["nd"]),
    ("icmp", 0, &["icmp6.type == 128"]),
    ("udp", 67, &["udp.src == 68"]),
    ("tcp", 80, &["flags.loopback"]),
    ("tcp", 80, &["eth.dst == $svc_monitor_mac"]),
    ("tcp", 80, &["ct.est", "ct_mark.blocked == 1"]),
];

fn node(name: &str, subnets: &[String], physical: &[String], hybrid_overlay: &str) -> Change {
    let annotations = json!({
        "k8s.ovn.org/node-subnets": json!({"default": subnets}).to_string(),
        "k8s.ovn.org/hybrid-overlay-distributed-router-gateway-ip": hybrid_overlay,
    });
    let addresses: Vec<_> = physical.iter().map(|address| json!({"type": "InternalIP", "address": address})).collect();
    object(Kind::Node, name, json!({"metadata": {"annotations": annotations}, "status": {"addresses": addresses}}))
}

/// Host `host` of a node's subnets.
fn addresses(node: u8, host: u8) -> [String; 2] {
    [format!("10.128.{node}.{host}"), format!("fd00:10:0:{node}::{host:x}")]
}

/// A random cluster, and everything in or outside it that has an address.
struct Draw {
    rng: Rng,
    settings: Settings,
    database: DatabaseFacts,
    objects: Vec<Change>,
    ends: Vec<PacketEnd>,
}

impl Draw {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let ovn_kubernetes = Arc::new(OvnKubernetes {
            host_network_namespace: vec![NAMESPACES[3].to_owned()],
            hairpin_address: vec![OUTSIDE[3].parse().unwrap()],
            ..OvnKubernetes::default()
        });
        let cni = if rng.bool() { ovn_kubernetes } else { CniName::KubeOvn.bare() };
        let settings = Settings { cni, strict_admission: rng.u8(..8) == 0, ..test_settings() };
        let ends = OUTSIDE.map(|address| (address.parse().unwrap(), None)).into();
        let database = DatabaseFacts { keeps_tiers_apart: rng.u8(..4) > 0, ..DatabaseFacts::default() };
        let mut draw = Self { rng, settings, database, objects: Vec::new(), ends };
        for name in NAMESPACES {
            let logging = draw.pick(&["", "", "", r#"{"allow": "info"}"#, r#"{"deny": "alert"}"#]);
            let team = draw.pick(&APPS);
            draw.objects.push(namespace(name, team, logging));
        }
        (0..NODES).for_each(|number| draw.add_node(number));
        draw.add_node_port();
        (0..12).for_each(|number| draw.add_pod(number));
        let common_rules = [(); 2].map(|()| draw.rule());
        // Now and then every namespace has one rule, which then needs buckets.
        let common_rules = &common_rules[..draw.pick(&[1, 2, 2])];
        (0..12).for_each(|number| draw.add_policy(number, common_rules));
        (0..draw.rng.u8(1..5)).for_each(|number| draw.add_cluster_policy(number));
        draw
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn add_end(&mut self, addresses: &[String], port: Option<Uuid>) {
        self.ends.extend(addresses.iter().map(|address| (address.parse().unwrap(), port)));
    }

    fn add_port(&mut self, kind: Kind, path: &str, addresses: &[String]) -> Uuid {
        let uuid = Uuid::from_u128(self.objects.len() as u128);
        let addresses = addresses.iter().map(|text| text.parse().unwrap()).collect();
        let switch =
            self.settings.cni.profile().layout.tracks_switches().then(|| Uuid::from_u128(self.pick(&[1, 1, 1, 2])));
        let port = Port { uuid, addresses, switch, ..Port::default() };
        self.objects.push((id(kind, path), Some(Object::Port(Arc::new(port)))));
        uuid
    }

    fn add_node(&mut self, number: u8) {
        let subnets = [format!("10.128.{number}.0/24"), format!("fd00:10:0:{number}::/64")];
        let (families, hybrid_overlay) = (self.rng.usize(0..=2), self.pick(&["", &addresses(number, 3)[0]]).to_owned());
        let physical =
            [self.pick(&[format!("192.0.2.{number}"), format!("192.0.2.{number}"), addresses(number, 200)[0].clone()])];
        let name = format!("n{number}");
        let annotated = node(&name, &subnets[..families], &physical, &hybrid_overlay);
        // Kube-OVN's nodes have no subnets.
        let is_kube_ovn = self.settings.cni.profile().name == CniName::KubeOvn;
        self.objects.push(if is_kube_ovn { node(&name, &[], &physical, "") } else { annotated });
        self.add_port(Kind::RouterPort, &format!("rtos-{name}"), &addresses(number, 1));
        self.add_end(&physical, None);
        self.add_end(&Vec::from_iter((!hybrid_overlay.is_empty()).then_some(hybrid_overlay)), None);
        (0..=2).for_each(|host| self.add_end(&addresses(number, host), None));
        self.add_end(&addresses(number, 255)[..1], None);
    }

    /// It serves as the placeholder, and so packets go to and from it too.
    fn add_node_port(&mut self) {
        let port = Port { uuid: Uuid::from_u128(self.pick(&[1000, 1001])), ..Port::default() };
        self.add_end(&addresses(0, 2), Some(port.uuid));
        self.objects.push((id(Kind::NodeSwitchPort, "n0"), Some(Object::Port(Arc::new(port)))));
    }

    /// Some pods have no port in this database, and some are in another node's subnet or in none.
    fn add_pod(&mut self, number: u8) {
        let path = format!("{}/p{number}", self.pick(&NAMESPACES));
        let addresses = addresses(self.rng.u8(..=NODES), 4 + number * 21 + self.rng.u8(..7));
        let addresses = &addresses[..self.rng.usize(1..=2)];
        let ports = json!([{"name": "web", "containerPort": self.pick(&[80, 81])}]);
        let spec = json!({"nodeName": format!("n{}", self.rng.u8(..NODES)), "containers": [{"ports": ports}]});
        let status = json!({"podIPs": addresses.iter().map(|ip| json!({"ip": ip})).collect::<Value>()});
        let metadata = json!({"labels": {"app": self.pick(&APPS)}});
        self.objects.push(object(Kind::Pod, &path, json!({"metadata": metadata, "spec": spec, "status": status})));
        let port = (self.rng.u8(..4) > 0).then(|| self.add_port(Kind::PodSwitchPort, &path, addresses));
        self.add_end(addresses, port);
    }

    fn selector(&mut self) -> Value {
        self.pick(&[json!({}), app("a"), app("b")])
    }

    /// Its peers and its ports.
    fn rule(&mut self) -> [Value; 2] {
        let peer = |draw: &mut Self| match draw.rng.u8(..8) {
            0 | 7 => json!({"podSelector": draw.selector()}),
            1 | 2 => json!({"namespaceSelector": {}}),
            3 => json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": [draw.pick(&["10.0.0.0/8", "10.128.1.0/25"])]}}),
            4 => json!({"ipBlock": {"cidr": draw.pick(&["fd00:10::/63", "10.128.0.0/23", "::/0"])}}),
            _ => {
                json!({"namespaceSelector": {"matchLabels": {"team": draw.pick(&APPS)}}, "podSelector": draw.selector()})
            }
        };
        let ports = [
            json!({"port": 53, "protocol": "UDP"}),
            json!({"port": 53}),
            json!({"port": 80}),
            json!({"port": 80, "endPort": 90}),
            json!({"protocol": "SCTP"}),
            json!({"port": "web"}),
        ];
        let peers = (0..self.pick(&[0, 1, 1, 2, 3])).map(|_| peer(self)).collect();
        if self.rng.u8(..10) == 0 {
            return [peers, (0..6).map(|n| json!({"port": 80 + 2 * n})).collect()];
        }
        [peers, (0..self.pick(&[0, 1, 1, 2, 3])).map(|_| self.pick(&ports)).collect()]
    }

    fn add_policy(&mut self, number: u8, common_rules: &[[Value; 2]]) {
        let types = self.pick(&[json!(["Ingress"]), json!(["Egress"]), json!(["Ingress", "Egress"])]);
        let mut spec = json!({"podSelector": self.selector(), "policyTypes": types});
        for (direction, side) in [("ingress", "from"), ("egress", "to")] {
            let rules =
                (0..self.rng.u8(..3)).map(|_| if self.rng.u8(..4) > 0 { self.pick(common_rules) } else { self.rule() });
            let mut rules: Vec<_> = rules.map(|[peers, ports]| json!({side: peers, "ports": ports})).collect();
            if self.rng.u8(..4) == 0 {
                let cidr = self.pick(&["10.128.0.0/24", "10.128.1.0/24", "203.0.113.0/24", "fd00:10::/63"]);
                rules.push(json!({side: [{"ipBlock": {"cidr": cidr}}], "ports": [{"port": 81}]}));
            }
            spec[direction] = rules.into();
        }
        let path = format!("{}/x{number}", self.pick(&NAMESPACES));
        let options = [("none", ""), ("none", ""), ("network_policy_enforcement", "lax"), ("enable_log", "true")];
        let (key, value) = self.pick(&options);
        let mut body = json!({"metadata": {"annotations": {format!("ovn.kubernetes.io/{key}"): value}}, "spec": spec});
        body["metadata"]["annotations"]["ovn.kubernetes.io/log_acl_actions"] = self.pick(&["drop", "allow"]).into();
        self.objects.push(object_under(self.settings.cni.profile().name, NETWORK_POLICY, &path, body));
    }

    fn add_cluster_policy(&mut self, number: u8) {
        let team = json!({"matchLabels": {"team": self.pick(&APPS)}});
        let namespaces = self.pick(&[json!({}), team.clone()]);
        let subject = json!({"pods": {"namespaceSelector": namespaces, "podSelector": self.selector()}});
        let tier = self.pick(&["Admin", "Admin", "Baseline"]);
        let mut spec = json!({"tier": tier, "priority": self.rng.u8(..3), "subject": subject});
        for (direction, side) in [("ingress", "from"), ("egress", "to")] {
            let rule = |draw: &mut Self| {
                let peer = json!({"namespaces": draw.pick(&[json!({}), json!({}), team.clone()])});
                let mut rule = json!({"action": draw.pick(&["Accept", "Deny", "Deny", "Pass"]), side: [peer]});
                match draw.rng.u8(..6) {
                    0 => rule["protocols"] = json!([{"tcp": {"destinationPort": {"number": 80}}}]),
                    1 => rule["protocols"] = json!([{"destinationNamedPort": "web"}]),
                    _ => {}
                }
                rule
            };
            spec[direction] = (0..self.rng.u8(..4)).map(|_| rule(self)).collect();
        }
        let logging = self.pick(&["", "", "", r#"{"deny": "alert"}"#]);
        let body = json!({"metadata": {"annotations": {LOG_ANNOTATION: logging}}, "spec": spec});
        self.objects.push(object(CLUSTER_NETWORK_POLICY, &format!("guard{number}"), body));
    }

    fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::default();
        cluster.extend(self.objects.iter().filter_map(|(id, object)| Some((id.clone(), object.clone()?))));
        cluster
    }

    fn index(&self, form: Form, cluster: &Cluster) -> Index {
        Index::new(Settings { form, ..self.settings.clone() }, self.database.clone(), cluster)
    }

    /// Whether two policies of some namespace give different blocks to one shared rule.
    fn has_merged_blocks(&self) -> bool {
        let index = self.index(Form::Optimised, &self.cluster());
        let feeds = index.cluster().policies().flat_map(|(_, it)| index.port_feeds(&it.source, &Network::DEFAULT));
        let feeds: Vec<_> = feeds.filter_map(|feed| Some((feed.sink, feed.rule?.policy, feed.peers))).collect();
        let is_merged_with = |(sink, policy, peers): &(_, PolicyRef, _),
                              (its_sink, other, its_peers): &(_, PolicyRef, _)| {
            sink == its_sink && policy.namespace == other.namespace && policy != other && peers != its_peers
        };
        feeds.iter().any(|feed| feeds.iter().any(|other| is_merged_with(feed, other)))
    }

    fn rows(&self, form: Form) -> Picture {
        Picture::of(&self.index(form, &self.cluster()), |_| true)
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn every_packet_gets_the_same_verdict_and_the_same_log_lines(seed: u64) {
        let draw = Draw::new(seed);
        let switch = |form| SimSwitch::on_release(&draw.rows(form), draw.database.keeps_tiers_apart);
        let [plain, optimised] = [Form::Plain, Form::Optimised].map(switch);
        let pairs = draw.ends.iter().flat_map(|from| draw.ends.iter().map(move |to| (*from, *to)));
        for (from, to) in pairs.filter(|(from, to)| from.0.is_ipv4() == to.0.is_ipv4() && from.1.or(to.1).is_some()) {
            for (protocol, port, facts) in TRAFFIC {
                // A switch sets this flag only on a packet that it turns back to its sender.
                let to = if facts == ["flags.loopback"] { (to.0, from.1) } else { to };
                let packet = Packet { from, to, protocol, port, facts };
                for (plain, optimised) in plain.judge(&packet).iter().zip(optimised.judge(&packet)) {
                    prop_assert!(optimised.is_subset(plain), "{:?} gets {:?}, not {:?}", packet, optimised, plain);
                }
            }
        }
    }

    #[test]
    fn the_rows_do_not_depend_on_the_way_to_them(before: u64, after: u64) {
        let mut draw = Draw::new(after);
        let mut index = draw.index(Form::Optimised, &Draw::new(before).cluster());
        let cluster = draw.cluster();
        let gone = index.cluster().iter().filter(|(id, _)| cluster.get(id).is_none()).map(|(id, _)| (id.clone(), None));
        let mut changes: Vec<_> = gone.chain(draw.objects.clone()).collect();
        draw.rng.shuffle(&mut changes);
        for batch in changes.chunks(draw.rng.usize(1..5)) {
            index.apply(batch.to_vec());
        }
        let fresh = draw.index(Form::Optimised, &cluster);
        Picture::of(&index, |_| true).assert_is(&Picture::of(&fresh, |_| true), "after the changes");
        prop_assert_eq!(index.footprint(), fresh.footprint());
    }

    #[test]
    fn the_masked_addresses_hold_exactly_the_addresses_that_a_pod_can_get(
        area in prop::sample::select(&["10.0.0.0/24", "fd00::/120"][..]),
        places in prop::collection::btree_set((0..16u32, 3..=4u8), 0..12),
        hybrid_overlay: bool,
    ) {
        let area: IpNet = area.parse().unwrap();
        let address = |n| nth_address(area, n).unwrap();
        let subnet = |(slot, bits): &(u32, u8)| IpNet::new(address(slot * 16), area.max_prefix_len() - bits).unwrap();
        let mut cluster = Cluster::default();
        for (number, place) in places.iter().enumerate() {
            let third = if hybrid_overlay { address(place.0 * 16 + 3).to_string() } else { String::new() };
            let (id, node) = node(&format!("n{number}"), &[subnet(place).to_string()], &[], &third);
            cluster.set(id, node);
        }
        let subnets = PodSubnets::of(&cluster);
        let ranges: Vec<_> = subnets.masked_addresses(Family::of(area.addr())).iter().map(|text| MaskedAddress::parse(text)).collect();
        for n in 0..256 {
            let in_slot: Vec<_> = places.iter().filter(|(slot, _)| *slot == n / 16).collect();
            let last = |bits: u8| (1 << bits) - 1 - u32::from(area.addr().is_ipv4());
            let expected = matches!(in_slot[..], [(_, bits)] if (3 + u32::from(hybrid_overlay)..=last(*bits)).contains(&(n % 16)));
            prop_assert_eq!(subnets.contains(address(n)), expected, "{}", address(n));
            prop_assert_eq!(ranges.iter().filter(|range| range.contains(address(n))).count(), usize::from(expected));
        }
    }
}

/// Otherwise the properties above would compare plain rows with plain rows.
#[test]
fn the_random_clusters_use_every_rewrite() {
    let mut seen = BTreeSet::new();
    for draw in (0..100).map(Draw::new) {
        let [plain, optimised] = [Form::Plain, Form::Optimised].map(|form| draw.rows(form));
        let has_placeholder = |group: &Entry| group.members.contains(&Uuid::from_u128(1000).into());
        let spare = &draw.settings.cni.profile().priorities.spare;
        let rewrites = [
            ("a rule that namespaces share", optimised.has_a_rule_that_namespaces_share()),
            ("an omitted group", plain.0.keys().any(|name| name.contains("_deny_") && !optimised.0.contains_key(name))),
            ("a rule in pieces", format!("{optimised:?}").contains("ovn-netpol/piece")),
            ("a rule that passes", format!("{optimised:?}").contains("allow-passed")),
            ("a logged rule that passes", format!("{optimised:?}").contains("rule-log")),
            ("a last rule that has moved", optimised.has_acl_with_priority(LOWEST_OF_RULES)),
            ("a dormant policy", optimised.0.iter().any(|(name, it)| name.contains("_x") && has_placeholder(it))),
            ("merged blocks", draw.has_merged_blocks()),
            ("a priority of its own", spare.clone().any(|priority| optimised.has_acl_with_priority(priority))),
            ("a bucket", format!("{optimised:?}").contains("ovn-netpol/bucket")),
            ("a guard", format!("{optimised:?}").contains("(ip6 && ip6.")),
            ("a masked address", format!("{optimised:?}").contains("/255.255.254.")),
        ];
        let used = rewrites.into_iter().filter(|(_, is_used)| *is_used);
        seen.extend(used.map(|(rewrite, _)| format!("{}: {rewrite}", draw.settings.cni.profile().name)));
    }
    let expected = [
        "kube-ovn: a bucket",
        "kube-ovn: a guard",
        "kube-ovn: a last rule that has moved",
        "kube-ovn: a logged rule that passes",
        "kube-ovn: a rule in pieces",
        "kube-ovn: a rule that namespaces share",
        "kube-ovn: a rule that passes",
        "kube-ovn: merged blocks",
        "ovn-kubernetes: a dormant policy",
        "ovn-kubernetes: a guard",
        "ovn-kubernetes: a logged rule that passes",
        "ovn-kubernetes: a masked address",
        "ovn-kubernetes: a priority of its own",
        "ovn-kubernetes: a rule in pieces",
        "ovn-kubernetes: a rule that namespaces share",
        "ovn-kubernetes: a rule that passes",
        "ovn-kubernetes: an omitted group",
        "ovn-kubernetes: merged blocks",
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

#[test]
fn a_subnet_that_cannot_be_only_for_pods_is_not_used() {
    let pod: IpAddr = "10.128.0.9".parse().unwrap();
    let covers = |nodes: &[(&str, &str)]| {
        let mut cluster = Cluster::default();
        for (number, (subnet, physical)) in nodes.iter().enumerate() {
            let (id, node) = node(&format!("n{number}"), &[subnet.to_string()], &[physical.to_string()], "");
            cluster.set(id, node);
        }
        PodSubnets::of(&cluster).contains(pod)
    };
    assert!(covers(&[("10.128.0.0/24", "192.0.2.1")]));
    assert!(!covers(&[("10.128.0.0/24", "10.128.0.200")]), "it holds a node's physical address");
    assert!(!covers(&[("10.128.0.0/24", "192.0.2.1"), ("10.128.0.0/24", "192.0.2.2")]), "two nodes have it");
    assert!(!covers(&[("10.128.0.0/24", "192.0.2.1"), ("10.128.0.0/16", "192.0.2.2")]), "it is within another");
    assert!(!covers(&[("10.0.0.0/8", "192.0.2.1")]), "the CNI gives out only the start of it");
}
