//! Kube-OVN's own policy controller against ours, on the switches and ports that it makes.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::chassis::Chassis;
use crate::launch::{add_chassis, install_kube_ovn_crds, kube_ovn};
use crate::measure::start_with;
use crate::node::{kube_ovn_port_name, local_ports, remove_our_rows};
use crate::rig::{Rig, cpu_seconds, memory_mib};
use crate::support::process::Daemon;
use crate::support::{Ovn, wait_until};
use crate::workload::{Policies, Workload};

/// No commit for this long means that Kube-OVN has finished. It sleeps for three seconds while it starts.
const QUIET: Duration = Duration::from_secs(10);

/// With the server of the southbound database.
pub fn rig_for_kube_ovn(ovn: Ovn, workload: Workload) -> (Rig, Daemon) {
    let mut rig = Rig::on(ovn, workload.for_kube_ovn());
    install_kube_ovn_crds(&rig.site, &rig.api);
    rig.nb = Some(rig.site.serve_database("ovnnb_db", &[]));
    let sb = rig.site.serve_database("ovnsb_db", &[]);
    rig.site.shell("ovn-nbctl init; ovn-sbctl init");
    (1..=rig.workload.nodes.len() as u32).for_each(|node| add_chassis(&rig.site, node));
    (rig, sb)
}

pub fn compare(namespaces: u32, workloads: &[Policies], binary: &Path) {
    let (mut rig, sb) = rig_for_kube_ovn(Ovn::New, Workload::standard(namespaces).spread());
    run_kube_ovn(&rig, binary, false);
    let ports = local_ports(&rig, kube_ovn_port_name);
    let base_flows = Chassis::start(&rig, &sb, &ports).flows();
    let node_cost = |rig: &Rig| {
        let chassis = Chassis::start(rig, &sb, &ports);
        let (flows, memory) = (chassis.flows() - base_flows, chassis.memory());
        format!("{flows} flows more, {memory:.0} MiB; ACLs, port groups, address sets: {}", rig.row_counts())
    };
    println!("  no policy: {base_flows} flows");

    for policies in workloads {
        println!("  {policies:?}");
        rig.replace_policies(policies.for_namespaces(namespaces));
        rig.calm();
        let (monitor, (controller, seconds)) =
            (rig.commits(), start_with(&rig, crate::support::binary().as_ref(), &["--cni=kube-ovn"]));
        println!("    ovn-netpol: {}", start_up(seconds, controller.daemon.pid()));
        controller.stop();
        drop(monitor);
        println!("      {}", node_cost(&rig));
        remove_our_rows(&rig);

        println!("    Kube-OVN: {}", run_kube_ovn(&rig, binary, true));
        println!("      {}", node_cost(&rig));
        println!("    Kube-OVN, as it removes its rows again: {}", run_kube_ovn(&rig, binary, false));
    }
}

/// Runs it until it has finished, and says what that took up to its last commit.
pub fn run_kube_ovn(rig: &Rig, binary: &Path, enforces_policy: bool) -> String {
    let (controller, seconds) = start_kube_ovn(rig, binary, enforces_policy);
    let figures = start_up(seconds, controller.pid());
    stop_kube_ovn(controller);
    figures
}

/// Returns once it has finished, with the seconds to its last commit.
pub fn start_kube_ovn(rig: &Rig, binary: &Path, enforces_policy: bool) -> (Daemon, f64) {
    let (commits, started) = (rig.commits(), Instant::now());
    let has_admin_policies = rig.workload.policies.iter().any(|policy| policy["kind"] == "AdminNetworkPolicy");
    let switches = [("np", enforces_policy), ("anp", enforces_policy && has_admin_policies)];
    let [np, anp] = switches.map(|(kind, is_on)| format!("--enable-{kind}={is_on}"));
    let controller = kube_ovn(&rig.site, binary, &["--default-cidr=10.128.0.0/16", &np, &anp]);
    wait_until("every pod has its port", || {
        std::thread::sleep(Duration::from_secs(1));
        rig.select("Logical_Switch_Port", &["_uuid"]).len() > rig.workload.pods.len() + rig.workload.nodes.len()
    });
    let last = std::iter::from_fn(|| commits.recv_timeout(QUIET).ok()).last().expect("Kube-OVN wrote nothing").0;
    (controller, (last - started).as_secs_f64())
}

/// It gives up its Lease only if it is asked to stop.
pub fn stop_kube_ovn(mut controller: Daemon) {
    controller.signal(Signal::SIGTERM);
    controller.exit_status();
}

fn start_up(seconds: f64, pid: u32) -> String {
    format!("{seconds:.2} s, {:.2} s of CPU, {:.0} MiB at the peak", cpu_seconds(pid), memory_mib(pid, "VmHWM"))
}
