//! Runs an `ovnkube` binary on the same servers.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::launch::{ovnkube, ovnkube_databases};
use crate::rig::{Rig, cpu_seconds, memory_mib};
use crate::support::controller::http_get;
use crate::support::process::Daemon;

const METRICS_PORT: u16 = 9409;

/// Gives the rig a new NB with the schema that the peer needs, and returns the SB.
pub fn serve_databases(rig: &mut Rig) -> Daemon {
    rig.drop_database();
    let [nb, sb] = ovnkube_databases(&rig.site);
    rig.nb = Some(nb);
    sb
}

/// Starts the peer for node n1, and waits until it has taken in every policy.
pub fn start(rig: &Rig, binary: &Path) -> Daemon {
    let (site, mut command) = (&rig.site, ovnkube(&rig.site, binary));
    command.args(["--init-ovnkube-controller=n1", "--k8s-service-cidr=10.96.0.0/16"]);
    command.args([
        format!("--cluster-subnets=10.128.0.0/14/{}", rig.workload.subnet_length()),
        format!("--metrics-bind-address=127.0.0.1:{METRICS_PORT}"),
    ]);
    command.arg(format!("--enable-admin-network-policy={}", rig.workload.has_admin_policies()));
    let mut peer = Daemon::start(&mut command, site.path("peer-controller.log"));
    peer.wait_until("the peer has started", || {
        std::thread::sleep(Duration::from_millis(400));
        http_get(METRICS_PORT, "/metrics")
            .is_some_and(|(_, text)| text.contains("sync_duration_seconds{resource_name=\"network policy\"}"))
    });
    peer
}

/// Leaves the peer's switches, routers and ports.
pub fn remove_policy_rows(rig: &Rig) {
    let owners = ["NetworkPolicy", "NetpolNamespace", "PodSelector", "AdminNetworkPolicy"];
    let rows = ["Port_Group", "Address_Set"].into_iter().flat_map(|table| owners.map(|owner| (table, owner)));
    rig.rpc().transact(rows.map(|(table, owner)| {
        let owned = json!([["external_ids", "includes", ["map", [["k8s.ovn.org/owner-type", owner]]]]]);
        json!({"op": "delete", "table": table, "where": owned})
    }));
}

/// Its cold start in seconds, its CPU seconds and its peak MiB.
///
/// It makes the ports itself, so a first run makes them, and its policy rows are then removed.
pub fn cold_start(rig: &mut Rig, binary: &Path) -> [f64; 3] {
    let _sb = serve_databases(rig);
    drop(start(rig, binary));
    remove_policy_rows(rig);

    rig.calm();
    let (commits, started) = (rig.commits(), Instant::now());
    let peer = start(rig, binary);
    let (cpu, memory) = (cpu_seconds(peer.pid()), memory_mib(peer.pid(), "VmHWM"));
    let last = commits.try_iter().last().expect("the peer wrote nothing").0;
    println!("  peer's ACLs, port groups, address sets: {}", rig.row_counts());
    [(last - started).as_secs_f64(), cpu, memory]
}
