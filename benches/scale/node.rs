//! What rows cost one node: its flows, its memory, and OVN's CPU time for a change.

use std::path::Path;

use serde_json::{Value, json};

use crate::chassis::{Change, Chassis, Cpu};
use crate::measure::{relabel, start_with};
use crate::peer;
use crate::rig::{Rig, memory_mib};
use crate::support::api::collection;
use crate::support::process::Daemon;
use crate::support::{BINARY, app, policy, port_name, run, text};
use crate::workload::{Policies, Workload, is_local};

const ROUNDS: usize = 10;

/// Runs one comparison on each set of policies, in a cluster with 100 pods on each node.
fn on_both_workloads(namespaces: u32, mut compare: impl FnMut(&mut Rig)) {
    let mut rig = Rig::new(Workload::standard(namespaces).spread());
    for policies in [Policies::Scale, Policies::LargePeers] {
        println!("  {policies:?}");
        rig.replace_policies(policies.for_namespaces(namespaces));
        compare(&mut rig);
        rig.site.shell("rm ovnsb_db.db");
    }
}

/// With an NB on each node, as ovn-kubernetes has it. Given the peer, it makes the switches and ports.
pub fn per_node(namespaces: u32, peer: Option<&Path>) {
    on_both_workloads(namespaces, |rig| {
        let sb = match peer {
            Some(_) => peer::serve_databases(rig),
            None => {
                rig.reset_database_with(is_local, port_name);
                rig.site.serve_database("ovnsb_db", &[])
            }
        };
        let ports: Vec<_> = rig.workload.pods.iter().filter(|pod| is_local(pod)).map(port_name).collect();
        let theirs = peer.map(|binary| measure_peer(rig, &sb, &ports, binary));
        let base = Chassis::start(rig, &sb, &ports);
        let base_flows = base.flows();
        println!("    no policy: {base_flows} flows, {:.0} MiB", base.memory());
        let toggle_group = |number: usize| drop(rig.site.nbctl(["pg-add floor", "pg-del floor"][number % 2]));
        println!("      an empty port group is added or deleted: {}", base.cost(ROUNDS, &toggle_group).0);
        drop(base);

        let (controller, _) = start_with(rig, BINARY.as_ref(), &[]);
        let ours = Costs::measure(rig, &Chassis::start(rig, &sb, &ports), &controller.daemon);
        ours.print("ovn-netpol", base_flows);
        if let Some((theirs, beside)) = theirs {
            theirs.print("ovn-kubernetes", base_flows);
            println!(
                "    its ratios to ours: flows {:.1}x, memory {:.1}x, CPU for a relabel {:.1}x; beside it we add {:.2}% flows",
                (theirs.flows - base_flows) / (ours.flows - base_flows),
                theirs.memory / ours.memory,
                theirs.relabel.total() / ours.relabel.total(),
                100.0 * beside / (theirs.flows - base_flows)
            );
        }
    });
}

/// The peer's costs, and the flows that we add beside it. Leaves no policy rows.
fn measure_peer(rig: &Rig, sb: &Daemon, ports: &[String], binary: &Path) -> (Costs, f64) {
    let peer = peer::start(rig, binary);
    let chassis = Chassis::start(rig, sb, ports);
    let costs = Costs::measure(rig, &chassis, &peer);
    let alone = chassis.flows();
    start_with(rig, BINARY.as_ref(), &[]).0.stop();
    let beside = chassis.flows() - alone;
    drop((peer, chassis));
    peer::remove_policy_rows(rig);
    remove_our_rows(rig);
    (costs, beside)
}

fn remove_our_rows(rig: &Rig) {
    run(rig.site.command(BINARY).arg("cleanup"));
}

struct Costs {
    rows: String,
    flows: f64,
    /// MiB.
    memory: f64,
    own_memory: f64,
    relabel: Cpu,
    /// Milliseconds of OVN's CPU.
    far_policy: f64,
    far_policy_commits: usize,
    /// Milliseconds until the flows are installed.
    relabel_delay: f64,
    policy_delay: f64,
}

impl Costs {
    fn measure(rig: &Rig, chassis: &Chassis, controller: &Daemon) -> Self {
        let (rows, flows, memory) = (rig.row_counts(), chassis.flows(), chassis.memory());
        let [near, far] = [Place::Near, Place::Far].map(|place| Changes::at(rig, place));
        let (far_policy, far_policy_commits) = chassis.cost(ROUNDS, &|number| far.toggle_policy(number));
        Self {
            rows,
            flows,
            memory,
            relabel: chassis.cost(ROUNDS, &|number| near.relabel(number)).0,
            far_policy: far_policy.total(),
            far_policy_commits,
            relabel_delay: chassis.delay(ROUNDS, &|number| near.relabel(number)),
            policy_delay: chassis.delay(ROUNDS, &|number| near.toggle_policy(number)),
            own_memory: memory_mib(controller.pid(), "VmHWM"),
        }
    }

    fn print(&self, who: &str, base_flows: f64) {
        let Self { rows, memory, own_memory, relabel, far_policy, far_policy_commits, .. } = self;
        let Self { flows, relabel_delay, policy_delay, .. } = self;
        println!("    {who}: {} flows more, {memory:.0} MiB; {own_memory:.0} MiB of its own", flows - base_flows);
        println!("      ACLs, port groups, address sets: {rows}");
        println!("      a pod here is relabelled: {relabel}; installed after {relabel_delay:.0} ms");
        println!("      a policy for pods here: installed after {policy_delay:.0} ms");
        println!("      a policy for pods elsewhere: {far_policy:.0} ms of CPU, {far_policy_commits} commits in all");
    }
}

/// With one NB and one switch for all nodes, as Kube-OVN has it.
pub fn central(namespaces: u32, baseline: Option<&Path>) {
    let port_name = |pod: &Value| format!("{}.{}", text(pod, "name"), text(pod, "namespace"));
    on_both_workloads(namespaces, |rig| {
        rig.reset_database_with(|_| true, port_name);
        let sb = rig.site.serve_database("ovnsb_db", &[]);
        let ports: Vec<_> = rig.workload.pods.iter().filter(|pod| is_local(pod)).map(port_name).collect();
        let base_flows = Chassis::start(rig, &sb, &ports).flows();
        for binary in baseline.into_iter().chain([BINARY.as_ref()]) {
            let (controller, _) = start_with(rig, binary, &["--cni=kube-ovn"]);
            let chassis = Chassis::start(rig, &sb, &ports);
            let (flows, memory) = (chassis.flows() - base_flows, chassis.memory());
            println!("    {}: {flows} flows more, {memory:.0} MiB", binary.display());
            println!("      ACLs, port groups, address sets: {}", rig.row_counts());
            for place in [Place::Near, Place::Far] {
                let changes = Changes::at(rig, place);
                let kinds: [(_, Change); 3] = [
                    ("a pod relabelled", &|number| changes.relabel(number)),
                    ("a policy added or deleted", &|number| changes.toggle_policy(number)),
                    ("a pod finished or running", &|number| changes.toggle_pod(number)),
                ];
                for (what, change) in kinds {
                    let (cpu, _) = chassis.cost(ROUNDS, change);
                    println!("      {place:?}, {what}: {cpu}");
                }
            }
            controller.stop();
            remove_our_rows(rig);
        }
    });
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    /// On the node that is measured.
    Near,
    /// In a namespace that has no pod on it.
    Far,
}

/// Changes to five pods, one of each app. An even number makes a change, and the next takes it back.
struct Changes<'a> {
    rig: &'a Rig,
    pods: Vec<&'a Value>,
}

fn app_of(pod: &Value) -> &str {
    pod["metadata"]["labels"]["app"].as_str().unwrap()
}

impl<'a> Changes<'a> {
    fn at(rig: &'a Rig, place: Place) -> Self {
        let all = &rig.workload.pods;
        let local: Vec<_> = all.iter().filter(|pod| is_local(pod)).map(|pod| text(pod, "namespace")).collect();
        let is_in_place = |pod: &Value| match place {
            Place::Near => is_local(pod),
            Place::Far => !local.contains(&text(pod, "namespace")),
        };
        // They are from the half that the large peers select, and not from monitoring, which comes first.
        let candidates = || all.chunks(25).step_by(2).rev().flatten().filter(|pod| is_in_place(pod));
        let of_app = |n| candidates().find(|pod| app_of(pod) == format!("a{n}")).unwrap();
        Self { rig, pods: (0..5).map(of_app).collect() }
    }

    fn relabel(&self, number: usize) {
        let app = format!("a{}", (number / 2 + 1 - number % 2) % 5);
        self.rig.api.call_all([relabel(self.pods[number / 2], "app", &app)]);
    }

    /// A policy that lets one app reach every pod's DNS port, as other policies of the scale workload do.
    fn toggle_policy(&self, number: usize) {
        let pod = self.pods[number / 2];
        let rule = json!({"to": [{"namespaceSelector": {}}], "ports": [{"protocol": "UDP", "port": 53}]});
        let spec = json!({"podSelector": app(app_of(pod)), "policyTypes": ["Egress"], "egress": [rule]});
        let added = policy(&format!("{}/added", text(pod, "namespace")), spec);
        match number % 2 {
            0 => drop(self.rig.api.call("POST", &collection(&added), &added)),
            _ => self.rig.api.delete(&added),
        }
    }

    /// A pod that has finished leaves all its groups and sets, as a deleted one does.
    fn toggle_pod(&self, number: usize) {
        let path = format!("{}/status", crate::support::api::path(self.pods[number / 2]));
        let phase = ["Succeeded", "Running"][number % 2];
        self.rig.api.call("PATCH", &path, &json!({"status": {"phase": phase}}));
    }
}
