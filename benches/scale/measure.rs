//! The measurements of one workload: start-up, single changes, and a storm.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{Rig, cpu_seconds, memory_mib, millis, quantile};
use crate::support::api::{Request, collection, path};
use crate::support::{Controller, binary, name, text, try_run, wait_until};
use crate::workload::from_app;

const SAMPLES: u32 = 20;
/// No commit for this long means that a change is complete.
const QUIET: Duration = Duration::from_millis(120);

pub fn start(rig: &Rig) -> (Controller, f64) {
    start_with(rig, binary().as_ref(), &[])
}

/// A controller, and the seconds from its start until it is ready, which follows its last commit.
pub fn start_with(rig: &Rig, binary: &Path, flags: &[&str]) -> (Controller, f64) {
    let started = Instant::now();
    let controller = Controller::spawn_binary(&rig.site, binary, flags);
    while !controller.daemon.log().contains("INFO ready") {
        assert!(started.elapsed().as_secs() < 600, "{}", controller.daemon.log());
        std::thread::sleep(Duration::from_millis(5));
    }
    (controller, started.elapsed().as_secs_f64())
}

/// The median of three cold starts, each beside a measurement of the lower bound. Leaves a controller running.
pub fn start_up(rig: &mut Rig, peer: Option<&Path>) -> Controller {
    let runs = [(); 3].map(|()| {
        rig.reset_database();
        rig.calm();
        let _monitor = rig.commits();
        let (controller, seconds) = start(rig);
        let (pid, commits) = (controller.daemon.pid(), controller.metric("transactions_total"));
        let (cpu, memory) = (cpu_seconds(pid), memory_mib(pid, "VmHWM"));
        let code = memory_mib(pid, "RssFile");
        controller.stop();
        let (listed, stored) = rig.floor();
        [seconds, cpu, memory, listed.as_secs_f64(), stored.as_secs_f64(), commits, code]
    });
    let [seconds, cpu, memory, listed, stored, commits, code] =
        std::array::from_fn(|column| quantile(runs.map(|run| run[column]).into(), 0.5));
    println!(
        "  cold start: {seconds:.2} s, {cpu:.2} s of CPU, {memory:.0} MiB at the peak ({code:.0} of them code), {commits} commits"
    );
    println!(
        "  lower bound: {listed:.2} s to list + {stored:.2} s to store; we take {:.2}x that",
        seconds / (listed + stored)
    );
    println!("  ACLs, port groups, address sets: {}", rig.row_counts());
    if let Some(binary) = peer {
        let [their_seconds, their_cpu, their_memory] = crate::peer::cold_start(rig, binary);
        let ratios =
            format!("{:.1}x, {:.1}x, {:.1}x ours", their_seconds / seconds, their_cpu / cpu, their_memory / memory);
        println!("  peer: {their_seconds:.2} s, {their_cpu:.2} s of CPU, {their_memory:.0} MiB: {ratios}");
        rig.reset_database();
        start(rig).0.stop();
    }
    let commits = rig.commits();
    let (controller, seconds) = start(rig);
    let memory = memory_mib(controller.daemon.pid(), "VmHWM");
    println!("  restart: {seconds:.2} s, {memory:.0} MiB at the peak, {} commits", commits.try_iter().count());
    controller
}

pub fn relabel(object: &Value, key: &str, value: &str) -> Request {
    ("PATCH", path(object), json!({"metadata": {"labels": {key: value}}}))
}

/// Times a change from its API request to its last commit. `own` is the controller's whole CPU time for it.
pub fn change(rig: &Rig, controller: &Controller, what: &str, request: impl Fn(u32) -> Request) {
    let (commits, pid) = (rig.commits(), controller.daemon.pid());
    let (mut delays, mut own, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    for sample in 0..SAMPLES {
        let ((method, path, body), cpu, sent) = (request(sample), cpu_seconds(pid), Instant::now());
        rig.api.call(method, &path, &body);
        let seen: Vec<_> = std::iter::from_fn(|| commits.recv_timeout(QUIET).ok()).collect();
        own.push((cpu_seconds(pid) - cpu) * 1e3);
        delays.push(seen.last().map_or(0.0, |(at, _)| millis(*at - sent)));
        counts.push(seen.len());
    }
    let (delay, own, counts) =
        (quantile(delays, 0.5), quantile(own, 0.5), (counts.iter().min().unwrap(), counts.iter().max().unwrap()));
    println!("  {what}: {delay:.1} ms, {own:.2} ms of our CPU, {} to {} commits", counts.0, counts.1);
}

pub fn changes(rig: &Rig, controller: &Controller) {
    let pod = &rig.workload.pods[rig.workload.pods.len() / 2];
    let added = |sample, port| from_app(&format!("{}/added{sample}", text(pod, "namespace")), "a0", "a1", port);
    change(rig, controller, "pod relabel", |sample| relabel(pod, "app", ["a1", "a0"][sample as usize % 2]));
    change(rig, controller, "policy added", |sample| ("POST", collection(&added(sample, 1)), added(sample, 1)));
    change(rig, controller, "policy edited", |sample| {
        ("PATCH", path(&added(sample, 2)), json!({"spec": added(sample, 2)["spec"]}))
    });
    change(rig, controller, "unused pod status", |sample| {
        ("PATCH", format!("{}/status", path(pod)), json!({"status": {"message": sample.to_string()}}))
    });
    (0..SAMPLES).for_each(|sample| rig.api.delete(&added(sample, 0)));

    // A monitor may see an edit and its repair as no change at all, so the server is asked to wait for the repair.
    let (mut rpc, mut repairs) = (rig.rpc(), Vec::new());
    let denies = json!([["external_ids", "includes", ["map", [["ovn-netpol/purpose", "default-deny"]]]]]);
    let mut found = rpc.transact([json!({"op": "select", "table": "ACL", "where": denies, "columns": ["_uuid"]})]);
    let acl = json!([["_uuid", "==", found[0]["rows"][0]["_uuid"].take()]]);
    for _ in 0..SAMPLES {
        let started = Instant::now();
        rpc.transact([json!({"op": "update", "table": "ACL", "where": acl, "row": {"action": "allow"}})]);
        rpc.transact([json!({"op": "wait", "table": "ACL", "where": acl, "columns": ["action"], "until": "==", "rows": [{"action": "drop"}], "timeout": 30_000})]);
        repairs.push(millis(started.elapsed()));
    }
    println!("  an edited ACL repaired: {:.1} ms at worst", quantile(repairs, 1.0));
}

/// Relabels 10,000 pods as fast as the API server takes it, while a policy in a quiet namespace is edited.
pub fn storm(rig: &Rig, controller: &Controller) {
    let quiet = from_app("ns0/a0", "a0", "a1", 0);
    let pods: Vec<_> = rig.workload.pods.iter().filter(|pod| !name(pod).starts_with("ns0/")).collect();
    let (commits, pid) = (rig.commits(), controller.daemon.pid());
    let (started, cpu, mut delays) = (Instant::now(), cpu_seconds(pid), Vec::new());
    for round in 0..200 {
        let mut requests: Vec<_> = (round * 50..round * 50 + 50)
            .map(|n| relabel(pods[n % pods.len()], "app", &format!("a{}", (n % pods.len() + 1 + n / pods.len()) % 5)))
            .collect();
        // The edit is sent first, and the API server works on it beside the relabels.
        requests.insert(
            0,
            ("PATCH", path(&quiet), json!({"spec": from_app("ns0/a0", "a0", "a1", 1 + round as u32)["spec"]})),
        );
        let sent = Instant::now();
        rig.api.call_all(requests);
        delays.push(millis(commits.iter().find(|(_, acl)| *acl).unwrap().0 - sent));
    }
    controller.wait_for_metric("queue_depth", 0);
    let (seconds, cpu) = (started.elapsed().as_secs_f64(), cpu_seconds(pid) - cpu);
    let (p50, p99) = (quantile(delays.clone(), 0.5), quantile(delays, 0.99));
    println!(
        "  storm: {:.0} changes a second, using {cpu:.2} s of our CPU; quiet policy edit p50 {p50:.0} ms, p99 {p99:.0} ms",
        10_000.0 / seconds
    );
    verify(rig);
}

/// Relabels 10,000 pods while the database is stopped, but for a moment after each 500.
pub fn slow_database(rig: &Rig, controller: &Controller) {
    let (nb, pods) = (rig.nb.as_ref().unwrap(), &rig.workload.pods);
    let memory = || memory_mib(controller.daemon.pid(), "VmRSS");
    let (before, mut most) = (memory(), 0f64);
    for round in 0..20 {
        nb.signal(Signal::SIGSTOP);
        let pod = |n: usize| &pods[(round * 500 + n) % pods.len()];
        rig.api.call_all((0..500).map(|n| relabel(pod(n), "app", &format!("a{}", (n + round / 10 + 3) % 5))));
        most = most.max(memory());
        nb.signal(Signal::SIGCONT);
        std::thread::sleep(Duration::from_millis(5));
    }
    // The pauses can cost the controller its connection, and without one its queue is empty.
    wait_until("the controller has caught up", || {
        let metrics = controller.metrics();
        ["ovn_netpol_ready 1", "ovn_netpol_queue_depth 0"]
            .iter()
            .all(|series| metrics.lines().any(|line| line == *series))
    });
    println!("  the same with a database that mostly stands still: {before:.1} MiB before, {most:.1} at most");
    verify(rig);
}

fn verify(rig: &Rig) {
    assert!(try_run(rig.site.command(binary()).arg("verify")).status.success(), "the rows differ from a fresh compile");
}
