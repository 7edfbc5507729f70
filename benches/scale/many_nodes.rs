//! A central database with 500 nodes and 50,000 pods, laid out as Kube-OVN does.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::kube_ovn::kube_ovn_port_name;
use crate::launch::kube_ovn_node;
use crate::measure::start_with;
use crate::rig::{Rig, cpu_seconds, memory_mib};
use crate::support::binary;
use crate::workload::Workload;

/// No commit for this long means that a change is complete.
const QUIET: Duration = Duration::from_secs(3);

pub fn run() {
    let mut rig = Rig::new(Workload::standard(2000).spread().for_kube_ovn());
    rig.reset_database_with(|_| true, kube_ovn_port_name);
    rig.calm();
    let (controller, seconds) = start_with(&rig, binary().as_ref(), &["--cni=kube-ovn"]);
    let (cpu, memory) = (cpu_seconds(controller.daemon.pid()), memory_mib(controller.daemon.pid(), "VmHWM"));
    println!("  cold start: {seconds:.1} s, {cpu:.1} s of CPU, {memory:.0} MiB at the peak");
    println!("  ACLs, port groups, address sets: {}", rig.row_counts());

    let (new, old) = (kube_ovn_node(501), &rig.workload.nodes[7]);
    let dns = rig.workload.policies.iter().find(|policy| policy["metadata"]["name"] == "dns").unwrap();
    let changes: [(_, &dyn Fn()); 4] = [
        ("a Node is added", &|| drop(rig.api.apply(&new))),
        ("a Node with 100 pods is deleted", &|| rig.api.delete(old)),
        ("it comes back", &|| drop(rig.api.apply(old))),
        ("a policy that every namespace has is deleted from one", &|| rig.api.delete(dns)),
    ];
    for (what, change) in changes {
        println!("  {what}: {} rows written", rows_written_by(&rig, change));
    }

    let _sb = rig.site.serve_database("ovnsb_db", &[]);
    let northd = rig.site.serve("northd", &[]);
    rig.site.shell("ovn-nbctl --wait=sb sync; ovn-nbctl --wait=sb sync");
    let (before, started) = (cpu_seconds(northd.pid()), Instant::now());
    rig.site.shell("ovn-nbctl --wait=sb pg-add another");
    let (seconds, cpu) = (started.elapsed().as_secs_f64(), cpu_seconds(northd.pid()) - before);
    println!(
        "  northd takes in a new group: {seconds:.1} s, {cpu:.1} s of CPU, {:.0} MiB",
        memory_mib(northd.pid(), "VmRSS")
    );
}

/// How many rows are made, edited or deleted.
fn rows_written_by(rig: &Rig, change: &dyn Fn()) -> usize {
    let versions = || -> BTreeSet<_> {
        let rows = ["ACL", "Port_Group", "Address_Set"].map(|table| rig.select(table, &["_uuid", "_version"]));
        let text = |row: &Value, column: &str| row[column].to_string();
        rows.iter().flatten().map(|row| (text(row, "_uuid"), text(row, "_version"))).collect()
    };
    let (before, commits) = (versions(), rig.commits());
    change();
    while commits.recv_timeout(QUIET).is_ok() {}
    before.symmetric_difference(&versions()).map(|(uuid, _)| uuid).collect::<BTreeSet<_>>().len()
}
