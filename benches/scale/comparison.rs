//! What one node pays under our rows and under those of the CNI's own controller, in one run.

use std::path::Path;

use serde_json::Value;

use crate::changes::{Place, PodChanges, PortMaker, Round};
use crate::chassis::{Change, Chassis};
use crate::kube_ovn::{kube_ovn_port_name, rig_for_kube_ovn, start_kube_ovn};
use crate::launch::stop_kube_ovn;
use crate::measure::start_with;
use crate::peer;
use crate::rig::{Rig, cpu_seconds, memory_mib};
use crate::support::process::Daemon;
use crate::support::{Ovn, port_name, run};
use crate::workload::{Workload, is_local};

/// One node, and the flows that it has with no policy.
struct Node<'a> {
    rig: &'a Rig,
    sb: &'a Daemon,
    ports: Vec<String>,
    base_flows: f64,
}

pub fn with_kube_ovn(ovn: Ovn, workload: Workload, binary: &Path, builds: &[&Path]) {
    let (rig, sb) = &rig_for_kube_ovn(ovn, workload);
    let cni = start_kube_ovn(rig, binary, false);
    let node = Node::without_policy(rig, sb, local_ports(rig, kube_ovn_port_name), PortMaker::KubeOvn);
    builds.iter().for_each(|build| node.measure_ours(build, "--cni=kube-ovn", PortMaker::KubeOvn));
    stop_kube_ovn(cni);
    let cni = start_kube_ovn(rig, binary, true);
    node.measure("Kube-OVN", &cni, PortMaker::KubeOvn);
}

pub fn with_ovn_kubernetes(ovn: Ovn, workload: Workload, binary: &Path, builds: &[&Path]) {
    let mut rig = Rig::on(ovn, workload);
    let (sb, rig) = (&peer::serve_databases(&mut rig), &rig);
    drop(peer::start(rig, binary));
    peer::remove_policy_rows(rig);
    let node = Node::without_policy(rig, sb, local_ports(rig, port_name), PortMaker::StandIn);
    builds.iter().for_each(|build| node.measure_ours(build, "--cni=ovn-kubernetes", PortMaker::StandIn));
    let cni = peer::start(rig, binary);
    node.measure("ovn-kubernetes", &cni, PortMaker::OvnKubernetes);
}

fn local_ports(rig: &Rig, name: impl Fn(&Value) -> String) -> Vec<String> {
    rig.workload.pods.iter().filter(|pod| is_local(pod)).map(name).collect()
}

impl<'a> Node<'a> {
    fn without_policy(rig: &'a Rig, sb: &'a Daemon, ports: Vec<String>, maker: PortMaker) -> Self {
        let chassis = Chassis::start(rig, sb, &ports);
        let (base_flows, memory, pods) = (chassis.flows(), chassis.memory(), PodChanges::at(rig, Place::Near, maker));
        let cpu = chassis.cost(&|round| pods.start_or_stop(round));
        println!("    no policy: {base_flows} flows, {memory:.0} MiB; a pod here starts or stops: {cpu}");
        Self { rig, sb, base_flows, ports }
    }

    fn measure_ours(&self, build: &Path, cni: &str, ports: PortMaker) {
        let (controller, _) = start_with(self.rig, build, &[cni]);
        self.measure(&build.display().to_string(), &controller.daemon, ports);
        controller.stop();
        run(self.rig.site.command(build).arg("cleanup"));
    }

    fn measure(&self, who: &str, controller: &Daemon, ports: PortMaker) {
        let (start_up, peak) = (cpu_seconds(controller.pid()), memory_mib(controller.pid(), "VmHWM"));
        let chassis = Chassis::start(self.rig, self.sb, &self.ports);
        let (flows, memory, rows) = (chassis.flows() - self.base_flows, chassis.memory(), self.rig.row_counts());
        println!("    {who}: {flows} flows more, {memory:.0} MiB; ACLs, port groups, address sets: {rows}");
        println!("      the controller's start took {start_up:.1} s of CPU, and {peak:.0} MiB at the peak");
        for place in [Place::Near, Place::Far] {
            let pods = PodChanges::at(self.rig, place, ports);
            let changes: [(_, Change); 2] = [
                ("is relabelled", &|round| pods.relabel(round)),
                ("starts or stops", &|round| pods.start_or_stop(round)),
            ];
            for (what, change) in changes {
                let (before, cpu) = (self.rig.site.recomputes(), chassis.cost(change));
                let recomputes = self.rig.site.recomputes() - before;
                println!("      {place:?}, a pod {what}: {cpu}, {recomputes} recomputes in {} changes", Round::COUNT);
            }
        }
        let pods = PodChanges::at(self.rig, Place::Near, ports);
        let delay = chassis.delay(&|round| pods.add_policy(round));
        println!("      a policy for pods here is installed after {delay:.0} ms");
    }
}
