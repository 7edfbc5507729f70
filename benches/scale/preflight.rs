//! `check` before a move, on the rows that Kube-OVN's own controller writes.

use std::path::Path;
use std::time::Instant;

use serde_json::Value;

use crate::kube_ovn::{rig_for_kube_ovn, start_kube_ovn};
use crate::launch::stop_kube_ovn;
use crate::support::Ovn;
use crate::support::{binary, try_run};
use crate::workload::Workload;

pub fn run(namespaces: u32, kube_ovn: &Path) {
    let (rig, _southbound) = rig_for_kube_ovn(Ovn::New, Workload::standard(namespaces).spread());
    // It makes the ports far sooner if it does not follow each new pod with its policies.
    stop_kube_ovn(start_kube_ovn(&rig, kube_ovn, false));
    stop_kube_ovn(start_kube_ovn(&rig, kube_ovn, true));
    println!("  {} pods; ACLs, port groups, address sets: {}", rig.workload.pods.len(), rig.row_counts());
    let measure = |what: &str, command: &str| {
        let started = Instant::now();
        let output =
            try_run(rig.site.command(binary()).args(command.split(' ')).args(["--cni=kube-ovn", "-o", "json"]));
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        let changes = answer["verdictChanges"]["connections"].as_array().into_iter().flatten();
        let pairs: usize =
            changes.map(|it| it["from"].as_array().unwrap().len() * it["to"].as_array().unwrap().len()).sum();
        println!("  {what}: {:.1} s, {pairs} pairs change", started.elapsed().as_secs_f64());
    };
    measure("check", "check");
    measure("explain", "explain --from ns5/p0 --to ns6/p1 --port 80");
    // A lax policy lets through all that has no ports, between every two pods.
    measure("check, where every pair changes", "check --np-enforcement=lax");
}
