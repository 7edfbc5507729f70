//! Pods that are relabelled, started, stopped and given a policy, in a cluster of any shape.

use serde_json::{Value, json};

use crate::kube_ovn::kube_ovn_port_name;
use crate::rig::Rig;
use crate::support::api::{collection, path, status_request};
use crate::support::{host, ips, mac, policy, port_name, text};
use crate::workload::{ask_kube_ovn_for_its_address, copy_at, is_local};

const APPS: usize = 5;

/// A change is made for one pod of each app in turn, and taken back in the round after.
#[derive(Clone, Copy)]
pub struct Round {
    app: usize,
    undo: bool,
}

impl Round {
    pub const COUNT: usize = 2 * APPS;

    pub fn all() -> impl Iterator<Item = Self> {
        (0..APPS).flat_map(|app| [false, true].map(|undo| Self { app, undo }))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// On the node that is measured.
    Near,
    /// In a namespace that has no pod on it.
    Far,
}

/// What makes and deletes a pod's port.
#[derive(Clone, Copy, PartialEq)]
pub enum PortMaker {
    KubeOvn,
    OvnKubernetes,
    /// The benchmark does it as ovn-kubernetes would, which cannot run without enforcing policy.
    StandIn,
}

pub struct PodChanges<'a> {
    rig: &'a Rig,
    ports: PortMaker,
    /// The pods to relabel. No two have the same labels.
    pods: Vec<&'a Value>,
    /// One of each of the same apps, for a namespace drawn at random.
    new_pods: Vec<Value>,
}

fn labels(pod: &Value) -> &Value {
    &pod["metadata"]["labels"]
}

impl<'a> PodChanges<'a> {
    pub fn at(rig: &'a Rig, place: Place, ports: PortMaker) -> Self {
        let mut all: Vec<_> = rig.workload.pods.iter().collect();
        fastrand::Rng::with_seed(1).shuffle(&mut all);
        let local: Vec<_> = all.iter().filter(|pod| is_local(pod)).map(|pod| text(pod, "namespace")).collect();
        let is_far = |pod: &Value| !local.contains(&text(pod, "namespace"));
        let of_each_app = |is_wanted: &dyn Fn(&Value) -> bool| {
            let mut pods: Vec<&Value> = Vec::new();
            for pod in all.iter().filter(|pod| is_wanted(pod)) {
                if pods.len() < APPS && pods.iter().all(|other| labels(other) != labels(pod)) {
                    pods.push(pod);
                }
            }
            pods
        };
        let (pods, models) = match place {
            Place::Near => (of_each_app(&is_local), of_each_app(&|_| true)),
            Place::Far => (of_each_app(&is_far), of_each_app(&is_far)),
        };
        let new_pod = |(n, (model, neighbour)): (usize, (&&Value, &&Value))| {
            let first = host(neighbour) & !255;
            let mut free = (first + 3..first + 255).filter(|n| all.iter().all(|pod| host(pod) != *n));
            let mut pod = copy_at(model, &format!("{}/new{n}", text(model, "namespace")), free.nth(n).unwrap());
            if ports == PortMaker::KubeOvn {
                ask_kube_ovn_for_its_address(&mut pod);
            }
            pod
        };
        let new_pods = models.iter().zip(&pods).enumerate().map(new_pod).collect();
        Self { rig, ports, pods, new_pods }
    }

    /// Gives a pod the labels of the app that is half-way round its namespace's apps, or its own again.
    pub fn relabel(&self, round: Round) {
        let (pod, mut apps) = (self.pods[round.app], Vec::new());
        for other in self.rig.workload.pods.iter().filter(|it| text(it, "namespace") == text(pod, "namespace")) {
            if !apps.contains(&labels(other)) {
                apps.push(labels(other));
            }
        }
        let own = apps.iter().position(|app| *app == labels(pod)).unwrap();
        let other = apps[(own + apps.len() / 2) % apps.len()];
        let (from, to) = if round.undo { (other, apps[own]) } else { (apps[own], other) };
        let removed = from.as_object().unwrap().keys().map(|key| (key.clone(), Value::Null));
        let patch: Value = removed.chain(to.as_object().unwrap().clone()).collect();
        self.rig.api.call("PATCH", &path(pod), &json!({"metadata": {"labels": patch}}));
    }

    /// Lets a pod's namespace reach its app on one port, or takes that back.
    pub fn add_policy(&self, round: Round) {
        let (pod, rules) = (self.pods[round.app], json!([{"from": [{"podSelector": {}}], "ports": [{"port": 81}]}]));
        let spec = json!({"podSelector": {"matchLabels": labels(pod)}, "ingress": rules});
        let policy = policy(&format!("{}/added", text(pod, "namespace")), spec);
        if round.undo {
            self.rig.api.delete(&policy);
        } else {
            self.rig.api.call("POST", &collection(&policy), &policy);
        }
    }

    pub fn start_or_stop(&self, round: Round) {
        let pod = &self.new_pods[round.app];
        if round.undo { self.stop(pod) } else { self.start(pod) }
    }

    /// `None` for a pod whose port is in another database.
    fn port_of(&self, pod: &Value) -> Option<String> {
        if self.ports == PortMaker::KubeOvn {
            Some(kube_ovn_port_name(pod))
        } else {
            is_local(pod).then(|| port_name(pod))
        }
    }

    fn wait_for_port(&self, port: &str, exists: bool) {
        let (mut rpc, until) = (self.rig.rpc(), if exists { "!=" } else { "==" });
        rpc.transact([json!({
            "op": "wait", "table": "Logical_Switch_Port", "where": [["name", "==", port]],
            "columns": ["name"], "until": until, "rows": [], "timeout": 300_000,
        })]);
    }

    fn start(&self, pod: &Value) {
        let Rig { api, site, .. } = self.rig;
        let created = api.call("POST", &collection(pod), pod);
        if let Some(port) = self.port_of(pod) {
            if self.ports == PortMaker::StandIn {
                let (addresses, namespace) =
                    (format!("'{} {}'", mac(host(pod)), ips(host(pod))[0]), text(pod, "namespace"));
                site.nbctl(&format!(
                    "lsp-add n1 {port} -- lsp-set-addresses {port} {addresses} -- lsp-set-port-security {port} {addresses} \
                     -- set Logical_Switch_Port {port} external_ids:namespace={namespace} external_ids:pod=true"
                ));
            }
            self.wait_for_port(&port, true);
            if is_local(pod) {
                let ids = format!("external_ids:iface-id={port} external_ids:iface-id-ver={}", text(&created, "uid"));
                site.shell(&format!("ovs-vsctl add-port br-int new -- set Interface new type=dummy {ids}"));
                site.shell("ovs-vsctl --timeout=300 wait-until Interface new external_ids:ovn-installed=true");
            }
        }
        api.call_all(status_request(pod));
    }

    fn stop(&self, pod: &Value) {
        let Rig { api, site, .. } = self.rig;
        if is_local(pod) {
            site.shell("ovs-vsctl del-port new");
        }
        api.call("DELETE", &path(pod), &json!({"gracePeriodSeconds": 0}));
        let Some(port) = self.port_of(pod) else { return };
        if self.ports == PortMaker::StandIn {
            site.nbctl(&format!("lsp-del {port}"));
        }
        self.wait_for_port(&port, false);
    }
}
