//! Random schedules of changes, deliveries and faults.
//!
//! `SIM_SCHEDULES` says how many to run, and `SIM_SEED` replays one, printing its steps.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use fastrand::Rng;
use model::cni::{CniName, OvnKubernetes};
use model::kinds::known::*;
use model::objects::{Kind, ServiceName};
use serde_json::{Value, json};

use super::objects::{
    allow, app, backends, dns_answer, gone, namespace, namespace_with_own_network, object, object_under, pod, pod_body,
    primary_network, test_settings, uid, watched,
};
use super::{Reaction, Sim, UNLIMITED};
use crate::index::{Budget, Settings};

const NAMESPACES: [&str; 3] = ["red", "green", "blue"];
const NODES: [&str; 2] = ["n1", "n2"];
const TIMES: [&str; 2] = ["2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"];
const APPS: [&str; 2] = ["a", "b"];
/// So few that pods often take each other's.
const ADDRESSES: [&str; 6] = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "fd00::1", "fd00::2"];
/// So small that a second policy, or a second number for a port name, is often past it.
const TIGHT_BUDGET: Budget = Budget { rules: 3, terms: 12, overlap: 100, numbers_per_pod: 1, numbers_per_namespace: 1 };
/// Policies of different kinds may share a name.
const ADMIN_POLICIES: [(Kind, &str); 4] = [
    (CLUSTER_NETWORK_POLICY, "default"),
    (CLUSTER_NETWORK_POLICY, "other"),
    (ADMIN_NETWORK_POLICY, "default"),
    (BASELINE_ADMIN_NETWORK_POLICY, "default"),
];
const DOMAINS: [&str; 2] = ["a.example", "*.b.example"];
const NETWORKS: [&str; 2] = ["one", "two"];
const POLICY_OPTIONS: [(&str, &str); 6] = [
    ("none", ""),
    ("none", ""),
    ("none", ""),
    ("network_policy_for", "HOME/net"),
    ("network_policy_enforcement", "lax"),
    ("enable_log", "true"),
];
const STEPS: usize = 220;

pub struct Schedule {
    rng: Rng,
    pub sim: Sim,
    /// Whether outsiders edit our rows in this schedule.
    meddling: bool,
    verbose: bool,
}

impl Schedule {
    pub fn new(seed: u64, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let host_network_namespace = vec![NAMESPACES[2].to_owned()];
        let ovn_kubernetes = Arc::new(OvnKubernetes { host_network_namespace, ..OvnKubernetes::default() });
        let settings = Settings {
            cni: if rng.bool() { ovn_kubernetes } else { CniName::KubeOvn.bare() },
            strict_admission: rng.u8(..4) == 0,
            budget: if rng.bool() { Budget::default() } else { TIGHT_BUDGET },
            ..test_settings()
        };
        let sim = Sim::new(settings, if rng.u8(..3) > 0 { UNLIMITED } else { rng.usize(1..6000) });
        Self { meddling: rng.u8(..3) == 0, rng, sim, verbose }
    }

    pub fn run(&mut self) {
        for name in NAMESPACES {
            self.sim.change(namespace(name, "a", ""));
        }
        if self.rng.u8(..4) > 0 {
            for name in NAMESPACES {
                let path = format!("{name}/x0");
                self.sim.create([pod(&path, "a", ""), allow(&path, "a", "a")]);
            }
        }
        (0..self.rng.u8(..16)).for_each(|_| self.change());
        (0..STEPS).for_each(|_| self.step());
        self.sim.converge();

        let commits = self.sim.commits;
        self.sim.crash();
        self.sim.converge();
        assert_eq!(self.sim.commits, commits, "a restart with nothing changed wrote something");
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn step(&mut self) {
        if self.rng.u8(..5) == 0 {
            return self.step_standby();
        }
        let (kind, roll) = (self.pick(&watched()), self.rng.u8(..200));
        let batch = self.pick(&[1, 1, 2, 3, usize::MAX]);
        let sim = &mut self.sim;
        let what = match roll {
            0..50 => ("change", self.change()),
            _ if !sim.leader.watches.contains_key(&kind) => ("first list", sim.list(kind)),
            _ if sim.leader.connection.is_none() && roll % 2 == 0 => ("connect", sim.connect()),
            50..95 => {
                let kinds = [kind, Kind::Pod, NETWORK_POLICY];
                ("deliver", _ = kinds.into_iter().any(|kind| sim.leader.deliver(kind, batch, sim.now)))
            }
            95..125 => ("send", _ = sim.send()),
            125..145 => ("serve", _ = sim.serve(Reaction::Commit)),
            145..152 => ("refuse", _ = sim.serve(Reaction::Refuse)),
            152..180 => ("receive", (0..self.rng.u8(1..5)).for_each(|_| _ = sim.receive())),
            180..184 => ("flush", sim.flush()),
            184..188 => ("wait", sim.wait(Duration::from_millis(self.rng.u64(..1000)))),
            188..190 => ("relist", sim.list(kind)),
            190 => ("cut", sim.cut()),
            191 => ("crash", sim.crash()),
            192 => ("poison", sim.poison = Some("np_red_".to_owned())),
            193 if self.meddling => ("land late", sim.land_late()),
            194..198 if self.meddling => ("meddle", sim.meddle(&mut self.rng)),
            _ => ("settle", sim.converge()),
        };
        if self.verbose {
            println!("{} ({kind}), {:?}", what.0, self.sim.promise);
        }
    }

    /// The standby hears of changes less often than the leader, and so in larger batches.
    fn step_standby(&mut self) {
        let (kind, roll) = (self.pick(&watched()), self.rng.u8(..40));
        let sim = &mut self.sim;
        let what = match roll {
            _ if !sim.standby.watches.contains_key(&kind) => ("first list", sim.standby.list(kind, &sim.api, sim.now)),
            _ if sim.standby.connection.is_none() => ("connect", sim.standby.connect(sim.load_replica(), sim.now)),
            0..25 => ("deliver", _ = sim.standby.deliver(kind, usize::MAX, sim.now)),
            25..36 => ("receive", while sim.standby.receive(sim.now) {}),
            36 => ("relist", sim.standby.list(kind, &sim.api, sim.now)),
            37 => ("cut", sim.standby.disconnect()),
            _ => ("take over", sim.fail_over()),
        };
        if self.verbose {
            println!("standby: {} ({kind}), {:?}", what.0, self.sim.promise);
        }
    }

    fn change(&mut self) {
        let home = self.pick(&NAMESPACES);
        let path = format!("{home}/x{}", self.rng.u8(..2));
        let (admin_kind, admin_name) = self.pick(&ADMIN_POLICIES);
        let addresses: Vec<_> = (0..self.rng.u8(..3)).map(|_| self.pick(&ADDRESSES)).collect();
        let node = self.pick(&NODES);
        let change = match self.rng.u8(..70) {
            0 => gone(Kind::Namespace, home),
            1..6 => {
                let logging = self.pick(&["", "", r#"{"deny": "alert"}"#, r#"{"allow": "info"}"#]);
                let of_namespace = if self.rng.u8(..3) == 0 { namespace_with_own_network } else { namespace };
                of_namespace(home, self.pick(&APPS), logging)
            }
            6..9 => gone(Kind::Pod, &path),
            9..20 => {
                let mut body = pod_body(self.pick(&APPS), &addresses);
                body["status"]["phase"] = self.pick(&["Running", "Running", "Running", "Running", "Succeeded"]).into();
                let numbers = self.pick(&[&[80][..], &[80], &[81], &[80, 81]]).iter();
                body["spec"]["containers"] =
                    numbers.map(|number| json!({"ports": [{"name": "web", "containerPort": number}]})).collect();
                body["metadata"]["creationTimestamp"] = self.pick(&TIMES).into();
                body["metadata"]["deletionTimestamp"] = self.pick(&[None, None, Some(TIMES[1])]).into();
                body["spec"]["nodeName"] = node.into();
                body["spec"]["serviceAccountName"] = self.pick(&APPS).into();
                body["spec"]["hostNetwork"] = (self.rng.u8(..12) == 0).into();
                let annotated = self.pick(&ADDRESSES);
                let mut networks = json!({"default": {"ip_address": annotated}});
                if self.rng.u8(..3) == 0 {
                    networks["default"]["role"] = "infrastructure-locked".into();
                    networks[format!("{home}/net")] = json!({"role": "primary", "ip_address": self.pick(&ADDRESSES)});
                }
                body["metadata"]["annotations"] = json!({
                    "k8s.ovn.org/pod-networks": networks.to_string(),
                    "ovn.kubernetes.io/ip_address": annotated,
                });
                object_under(self.sim.settings.cni.profile().name, Kind::Pod, &path, body)
            }
            20 => return self.sim.remove_port(&path),
            21..26 => {
                let pod = self
                    .sim
                    .api
                    .get(&super::objects::id(Kind::Pod, &path))
                    .filter(|_| self.rng.u8(..4) == 0)
                    .and_then(uid);
                return self.sim.add_port(&path, &addresses, pod.as_deref());
            }
            26..29 => gone(NETWORK_POLICY, &path),
            29..33 => {
                // Any two of these have a rule in common.
                let rule = json!({"from": [{"namespaceSelector": {}}, self.pods()], "ports": [{"port": 1}]});
                let spec = json!({"podSelector": self.selector(), "ingress": [rule]});
                let (key, value) = self.pick(&POLICY_OPTIONS);
                let metadata =
                    json!({"annotations": {format!("ovn.kubernetes.io/{key}"): value.replace("HOME", home)}});
                let cni = self.sim.settings.cni.profile().name;
                // Under ovn-kubernetes these would only bring a warning.
                let metadata = if cni == CniName::KubeOvn { metadata } else { json!({}) };
                object_under(cni, NETWORK_POLICY, &path, json!({"metadata": metadata, "spec": spec}))
            }
            52 => gone(STAGED_NETWORK_POLICY, &path),
            roll @ (33..37 | 53..57) => {
                let ports =
                    json!([{"port": if self.rng.u8(..3) == 0 { json!("web") } else { json!(self.rng.u8(1..3)) }}]);
                let [from, to] = [(); 2].map(|()| {
                    if self.rng.bool() { json!([{"podSelector": self.selector()}]) } else { json!([self.pods()]) }
                });
                let types = self.pick(&[&["Ingress"][..], &["Egress"], &["Ingress", "Egress"]]);
                let (ingress, egress) = (json!([{"from": from, "ports": ports}]), json!([{"to": to, "ports": ports}]));
                let spec =
                    json!({"podSelector": self.selector(), "policyTypes": types, "ingress": ingress, "egress": egress});
                object(if roll < 37 { NETWORK_POLICY } else { STAGED_NETWORK_POLICY }, &path, json!({"spec": spec}))
            }
            62 => gone(EXTENDED_NETWORK_POLICY, &path),
            63..66 => {
                let service = json!({"service": {"namespace": "red", "name": "db"}});
                let from = [json!({"serviceAccount": {"name": self.pick(&APPS)}}), json!({"nodes": self.selector()})];
                let to = [service.clone(), service, json!({"domainNames": [self.pick(&DOMAINS)]})];
                let [from, to] = [&from[..], &to].map(|peers| peers[self.rng.usize(..peers.len())].clone());
                let spec =
                    json!({"podSelector": self.selector(), "ingress": [{"from": [from]}], "egress": [{"to": [to]}]});
                let kind = self.pick(&[EXTENDED_NETWORK_POLICY, EXTENDED_NETWORK_POLICY, STAGED_NETWORK_POLICY]);
                object(kind, &path, json!({"spec": spec}))
            }
            66 => (ServiceName::new("red", "db").id(), None),
            67..70 => backends(&addresses, self.pick(&[&[1][..], &[1], &[1, 2]])),
            57 => gone(Kind::DnsAnswer, self.pick(&DOMAINS)),
            58..61 => {
                let outside = self.pick(&["192.0.2.1", "192.0.2.2", "2001:db8::1"]);
                dns_answer(self.pick(&DOMAINS), &[&addresses[..], &[outside]].concat())
            }
            61 => object(
                Kind::ServiceCidr,
                "services",
                json!({"spec": {"cidrs": [self.pick(&["192.0.2.2/32", "10.96.0.0/16"])]}}),
            ),
            37 => gone(Kind::Node, node),
            38..40 => {
                let subnets = json!({"default": [self.pick(&["10.0.0.0/24", "10.0.1.0/24"])]}).to_string();
                let metadata =
                    json!({"labels": {"app": self.pick(&APPS)}, "annotations": {"k8s.ovn.org/node-subnets": subnets}});
                let addresses: Vec<_> =
                    addresses.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect();
                object(Kind::Node, node, json!({"metadata": metadata, "status": {"addresses": addresses}}))
            }
            40 => {
                let address = self.pick(&["10.0.0.4", "10.0.0.254"]);
                return self.sim.add_node_port(node, address);
            }
            41 => gone(admin_kind, admin_name),
            42 => gone(Kind::NetworkAttachmentDefinition, &format!("{home}/net")),
            43..45 => primary_network(&format!("{home}/net"), self.pick(&NETWORKS)),
            45..48 => {
                let network = self.pick(&NETWORKS);
                return self.sim.add_attachment_port(&path, network, &addresses);
            }
            _ => {
                let is_newer_api = admin_kind == CLUSTER_NETWORK_POLICY;
                let action = self.pick(&[if is_newer_api { "Accept" } else { "Allow" }, "Deny", "Pass"]);
                let rule = json!({"action": action, "from": [{"pods": self.pods()}]});
                let to_nodes = json!({"action": "Deny", "to": [{"nodes": self.selector()}]});
                let mut spec = json!({"subject": {"pods": self.pods()}, "ingress": [rule], "egress": [to_nodes]});
                if admin_kind != BASELINE_ADMIN_NETWORK_POLICY && self.rng.bool() {
                    let to = json!([{"domainNames": DOMAINS[..self.rng.usize(1..=2)]}]);
                    spec["egress"] =
                        json!([{"action": if is_newer_api { "Accept" } else { "Allow" }, "to": to}, to_nodes]);
                }
                if admin_kind != BASELINE_ADMIN_NETWORK_POLICY {
                    spec["priority"] = self.rng.u8(..2).into();
                }
                if is_newer_api {
                    spec["tier"] = self.pick(&["Admin", "Baseline"]).into();
                }
                object(admin_kind, admin_name, json!({"spec": spec}))
            }
        };
        if self.verbose {
            println!("  {change:?}");
        }
        self.sim.change(change);
    }

    fn selector(&mut self) -> Value {
        match self.rng.u8(..4) {
            0 => json!({}),
            1 => json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["a"]}]}),
            _ => app(self.pick(&APPS)),
        }
    }

    fn pods(&mut self) -> Value {
        let namespaces = if self.rng.bool() { json!({}) } else { json!({"matchLabels": {"team": self.pick(&APPS)}}) };
        json!({"namespaceSelector": namespaces, "podSelector": self.selector()})
    }
}

#[test]
fn every_schedule_keeps_the_invariants() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    if let Some(seed) = number("SIM_SEED") {
        return Schedule::new(seed, true).run();
    }
    let (total, next, counts) =
        (number("SIM_SCHEDULES").unwrap_or(400), AtomicU64::new(0), [0; 3].map(AtomicUsize::new));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| *seed < total) {
            let outcome = std::panic::catch_unwind(|| {
                let mut schedule = Schedule::new(seed, false);
                schedule.run();
                [schedule.sim.commits, schedule.sim.compared, schedule.sim.sharing]
            });
            let Ok(counted) = outcome else {
                next.store(total, Relaxed);
                panic!("replay this schedule with SIM_SEED={seed}");
            };
            if (seed + 1) % 10_000 == 0 {
                println!("{} schedules so far", seed + 1);
            }
            counts.iter().zip(counted).for_each(|(count, more)| _ = count.fetch_add(more, Relaxed));
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work))
    });
    let [commits, compared, sharing] = counts.map(AtomicUsize::into_inner);
    println!("{total} schedules, {commits} commits, {compared} of them compared with a fresh compile");
    assert!(compared * 3 > commits, "too few commits were compared: {compared} of {commits}");
    assert!(sharing * 10 > compared, "too few of them had a shared rule: {sharing} of {compared}");
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [(); 2].map(|()| {
        // UIDs count up within a thread.
        std::thread::spawn(|| {
            let mut schedule = Schedule::new(7, false);
            schedule.run();
            format!("{:?}", (schedule.sim.commits, &schedule.sim.database.rows))
        })
    });
    assert_eq!(first.join().unwrap(), second.join().unwrap());
}
