//! Runs Kube-OVN's own controller on the same servers.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::launch::{add_chassis, install_kube_ovn_crds, kube_ovn};
use crate::rig::Rig;
use crate::support::process::Daemon;
use crate::support::{Ovn, StandInPort, name, wait_until};
use crate::workload::Workload;

/// No commit for this long means that Kube-OVN has finished. It sleeps for three seconds while it starts.
const QUIET: Duration = Duration::from_secs(10);

/// With the server of the southbound database.
pub fn rig_for_kube_ovn(ovn: Ovn, workload: Workload) -> (Rig, Daemon) {
    let mut rig = Rig::on(ovn, workload.for_kube_ovn());
    install_kube_ovn_crds(&rig.site, &rig.api);
    if rig.workload.has_admin_policies() {
        // Kube-OVN does not enforce them until it can list ClusterNetworkPolicies too.
        rig.api.install_crd_from(std::env::var("OLDER_CNP_CRD").expect("set OLDER_CNP_CRD").as_ref());
    }
    rig.nb = Some(rig.site.serve_database("ovnnb_db", &[]));
    let sb = rig.site.serve_database("ovnsb_db", &[]);
    rig.site.shell("ovn-nbctl init; ovn-sbctl init");
    (1..=rig.workload.nodes.len() as u32).for_each(|node| add_chassis(&rig.site, node));
    (rig, sb)
}

pub fn kube_ovn_port_name(pod: &Value) -> String {
    StandInPort::of_kube_ovn(&name(pod), None, "").name
}

/// Returns once it has finished, with the seconds to its last commit.
pub fn start_kube_ovn(rig: &Rig, binary: &Path, enforces_policy: bool) -> Daemon {
    let commits = rig.commits();
    let switches = [("np", enforces_policy), ("anp", enforces_policy && rig.workload.has_admin_policies())];
    let [np, anp] = switches.map(|(kind, is_on)| format!("--enable-{kind}={is_on}"));
    let controller = kube_ovn(&rig.site, binary, &["--default-cidr=10.128.0.0/16", &np, &anp]);
    wait_until("every pod has its port", || {
        std::thread::sleep(Duration::from_secs(1));
        rig.select("Logical_Switch_Port", &["_uuid"]).len() > rig.workload.pods.len() + rig.workload.nodes.len()
    });
    std::iter::from_fn(|| commits.recv_timeout(QUIET).ok()).last().expect("Kube-OVN wrote nothing");
    controller
}
