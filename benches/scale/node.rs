//! What rows cost one node: its flows, its memory, and OVN's CPU time for a change.

use std::path::Path;

use serde_json::Value;

use crate::changes::{Changes, Place, Round};
use crate::chassis::{Change, Chassis, Cpu};
use crate::measure::start_with;
use crate::peer;
use crate::rig::{Rig, memory_mib};
use crate::support::process::Daemon;
use crate::support::{StandInPort, binary, name, port_name, run};
use crate::workload::{Policies, Workload, is_local};

/// Runs one comparison on each set of policies, in a cluster with 100 pods on each node.
fn on_each_workload(namespaces: u32, workloads: &[Policies], mut compare: impl FnMut(&mut Rig)) {
    let mut rig = Rig::new(Workload::standard(namespaces).spread());
    for policies in workloads {
        println!("  {policies:?}");
        rig.replace_policies(policies.for_namespaces(namespaces));
        compare(&mut rig);
        rig.site.shell("rm ovnsb_db.db");
    }
}

/// With an NB on each node, as ovn-kubernetes has it. If `ovnkube` is given, that binary makes the switches and ports.
pub fn per_node(namespaces: u32, workloads: &[Policies], ovnkube: Option<&Path>) {
    on_each_workload(namespaces, workloads, |rig| {
        let sb = match ovnkube {
            Some(_) => peer::serve_databases(rig),
            None => {
                rig.reset_database_with(is_local, port_name);
                rig.site.serve_database("ovnsb_db", &[])
            }
        };
        let ports = local_ports(rig, port_name);
        let theirs = ovnkube.map(|binary| measure_peer(rig, &sb, &ports, binary));
        let base = Chassis::start(rig, &sb, &ports);
        let base_flows = base.flows();
        println!("    no policy: {base_flows} flows, {:.0} MiB", base.memory());
        // A pod that is the first of its policy here needs at least this.
        let add =
            format!("pg-add floor {} -- acl-add floor to-lport 1 'outport == @floor && tcp' allow-related", ports[0]);
        let add_group = |round: Round| drop(rig.site.nbctl(if round.undo { "pg-del floor" } else { &add }));
        rig.site.nbctl(&add.replace("floor", "stateful"));
        println!("      a group with one port and one ACL is added or deleted: {}", base.cost(&add_group).0);
        rig.site.nbctl("pg-del stateful");
        drop(base);

        let (controller, _) = start_with(rig, binary().as_ref(), &[]);
        let ours = Costs::measure(rig, &Chassis::start(rig, &sb, &ports), &controller.daemon);
        ours.print("ovn-netpol", base_flows);
        if let Some((theirs, flows_added_by_us)) = theirs {
            theirs.print("ovn-kubernetes", base_flows);
            println!(
                "    its ratios to ours: flows {:.1}x, memory {:.1}x, CPU for a relabel of a client {:.1}x and of any app {:.1}x; beside it we add {:.2}% flows",
                (theirs.flows - base_flows) / (ours.flows - base_flows),
                theirs.memory / ours.memory,
                theirs.client_relabel.total() / ours.client_relabel.total(),
                theirs.relabel.total() / ours.relabel.total(),
                100.0 * flows_added_by_us / (theirs.flows - base_flows)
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
    start_with(rig, crate::support::binary().as_ref(), &[]).0.stop();
    let flows_added_by_us = chassis.flows() - alone;
    drop((peer, chassis));
    peer::remove_policy_rows(rig);
    remove_our_rows(rig);
    (costs, flows_added_by_us)
}

pub fn kube_ovn_port_name(pod: &Value) -> String {
    StandInPort::of_kube_ovn(&name(pod), None, "").name
}

pub fn local_ports(rig: &Rig, name: impl Fn(&Value) -> String) -> Vec<String> {
    rig.workload.pods.iter().filter(|pod| is_local(pod)).map(name).collect()
}

pub fn remove_our_rows(rig: &Rig) {
    run(rig.site.command(binary()).arg("cleanup"));
}

struct Costs {
    rows: String,
    flows: f64,
    /// MiB.
    memory: f64,
    controller_mib: f64,
    client_relabel: Cpu,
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
        let (far_policy, far_policy_commits) = chassis.cost(&|round| far.add_policy(round));
        Self {
            rows,
            flows,
            memory,
            client_relabel: chassis.cost(&|round| near.relabel_client(round)).0,
            relabel: chassis.cost(&|round| near.relabel(round)).0,
            far_policy: far_policy.total(),
            far_policy_commits,
            relabel_delay: chassis.delay(&|round| near.relabel(round)),
            policy_delay: chassis.delay(&|round| near.add_policy(round)),
            controller_mib: memory_mib(controller.pid(), "VmHWM"),
        }
    }

    fn print(&self, who: &str, base_flows: f64) {
        let Self { rows, memory, controller_mib, relabel, far_policy, far_policy_commits, .. } = self;
        let Self { flows, relabel_delay, policy_delay, .. } = self;
        println!("    {who}: {} flows more, {memory:.0} MiB; {controller_mib:.0} MiB of its own", flows - base_flows);
        println!("      ACLs, port groups, address sets: {rows}");
        println!("      a client here is relabelled: {}", self.client_relabel);
        println!("      a pod of any app here is relabelled: {relabel}; installed after {relabel_delay:.0} ms");
        println!("      a policy for pods here: installed after {policy_delay:.0} ms");
        println!("      a policy for pods elsewhere: {far_policy:.0} ms of CPU, {far_policy_commits} commits in all");
    }
}

/// With one NB and one switch for all nodes, as Kube-OVN has it.
pub fn central(namespaces: u32, workloads: &[Policies], baseline: Option<&Path>) {
    on_each_workload(namespaces, workloads, |rig| {
        rig.reset_database_with(|_| true, kube_ovn_port_name);
        let sb = rig.site.serve_database("ovnsb_db", &[]);
        let ports = local_ports(rig, kube_ovn_port_name);
        let base_flows = Chassis::start(rig, &sb, &ports).flows();
        for binary in baseline.into_iter().chain([binary().as_ref()]) {
            let (controller, _) = start_with(rig, binary, &["--cni=kube-ovn"]);
            let chassis = Chassis::start(rig, &sb, &ports);
            let (flows, memory) = (chassis.flows() - base_flows, chassis.memory());
            println!("    {}: {flows} flows more, {memory:.0} MiB", binary.display());
            println!("      ACLs, port groups, address sets: {}", rig.row_counts());
            for place in [Place::Near, Place::Far] {
                let changes = Changes::at(rig, place);
                let kinds: [(_, Change); 4] = [
                    ("a pod relabelled", &|round| changes.unlabel(round)),
                    ("a policy added or deleted", &|round| changes.add_policy(round)),
                    ("the same with a rule for DNS", &|round| changes.add_dns_policy(round)),
                    ("a pod finished or running", &|round| changes.finish_pod(round)),
                ];
                for (what, change) in kinds {
                    let (cpu, _) = chassis.cost(change);
                    println!("      {place:?}, {what}: {cpu}");
                }
            }
            controller.stop();
            remove_our_rows(rig);
        }
    });
}
