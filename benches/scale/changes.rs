//! The changes whose cost to a node is measured.

use serde_json::{Value, json};

use crate::measure::relabel;
use crate::rig::Rig;
use crate::support::api::{collection, path};
use crate::support::{app, policy, text};
use crate::workload::{from_app, is_local};

pub const APPS: usize = 5;
/// The app whose egress rule names all pods, or half of them.
const CLIENT_APP: usize = 2;

/// A change is made for one pod of each app in turn, and taken back in the round after.
#[derive(Clone, Copy)]
pub struct Round {
    pub app: usize,
    pub undo: bool,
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

pub struct Changes<'a> {
    rig: &'a Rig,
    /// By app.
    pods: Vec<&'a Value>,
}

impl<'a> Changes<'a> {
    pub fn at(rig: &'a Rig, place: Place) -> Self {
        let (namespaces, pods) = (&rig.workload.namespaces, &rig.workload.pods);
        let local: Vec<_> = pods.iter().filter(|pod| is_local(pod)).map(|pod| text(pod, "namespace")).collect();
        let is_in_place = |pod: &&Value| match place {
            Place::Near => is_local(pod),
            Place::Far => !local.contains(&text(pod, "namespace")),
        };
        // The large peers select this half. Monitoring is left out, since every policy names it.
        let is_ordinary = |pod: &&Value| {
            let namespace = namespaces.iter().find(|namespace| text(namespace, "name") == text(pod, "namespace"));
            let labels = &namespace.unwrap()["metadata"]["labels"];
            labels["half"] == "0" && labels["role"] == "app"
        };
        let of_app = |n| {
            let of_app = pods.iter().rev().filter(|pod| pod["metadata"]["labels"]["app"] == format!("a{n}"));
            of_app.filter(is_in_place).find(is_ordinary).unwrap()
        };
        Self { rig, pods: (0..APPS).map(of_app).collect() }
    }

    /// Moves a pod to the next app.
    pub fn relabel(&self, round: Round) {
        let app = if round.undo { round.app } else { (round.app + 1) % APPS };
        self.rig.api.call_all([relabel(self.pods[round.app], "app", &format!("a{app}"))]);
    }

    /// The same, always for a pod that leaves or joins the rule with the most peers.
    pub fn relabel_client(&self, round: Round) {
        self.relabel(Round { app: CLIENT_APP, ..round });
    }

    /// Moves a pod to an app that no policy names. `relabel` can move an address between two
    /// sets of one plain ACL, which crashes the `ovn-controller` of 25.03.0.
    pub fn unlabel(&self, round: Round) {
        let app = if round.undo { format!("a{}", round.app) } else { "none".to_owned() };
        self.rig.api.call_all([relabel(self.pods[round.app], "app", &app)]);
    }

    /// Adds a policy that lets one app of the namespace reach another.
    pub fn add_policy(&self, round: Round) {
        let path = format!("{}/added", text(self.pods[round.app], "namespace"));
        self.create_or_delete(&from_app(&path, &format!("a{}", round.app), "a0", 81), round);
    }

    /// Adds a policy with a rule that every namespace has in the scale workload.
    pub fn add_dns_policy(&self, round: Round) {
        let rule = json!({"to": [{"namespaceSelector": {}}], "ports": [{"protocol": "UDP", "port": 53}]});
        let spec = json!({"podSelector": app(&format!("a{}", round.app)), "policyTypes": ["Egress"], "egress": [rule]});
        self.create_or_delete(&policy(&format!("{}/added", text(self.pods[round.app], "namespace")), spec), round);
    }

    fn create_or_delete(&self, object: &Value, round: Round) {
        if round.undo {
            self.rig.api.delete(object);
        } else {
            self.rig.api.call("POST", &collection(object), object);
        }
    }

    /// A pod that has finished leaves all its groups and sets, as a deleted one does.
    pub fn finish_pod(&self, round: Round) {
        let phase = if round.undo { "Running" } else { "Succeeded" };
        self.rig.api.call(
            "PATCH",
            &format!("{}/status", path(self.pods[round.app])),
            &json!({"status": {"phase": phase}}),
        );
    }
}
