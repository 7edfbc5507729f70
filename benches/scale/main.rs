//! The benchmarks of docs/performance.md. Run them with `hack/bench`.

mod agent;
mod changes;
mod chassis;
mod commands;
mod comparison;
mod converting;
mod kube_ovn;
#[path = "../../tests/cni/launch.rs"]
mod launch;
mod many_nodes;
mod measure;
mod peer;
mod preflight;
mod rig;
mod shapes;
#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest of their harness")]
#[path = "../../tests/stack/support/mod.rs"]
mod support;
mod tenants;
mod workload;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use measure::{change, changes, relabel, slow_database, start, start_up, storm};
use nix::sys::signal::Signal;
use rig::{Rig, memory_mib};
use serde_json::json;
use shapes::Shape;
use support::{Controller, Ovn, allow, api, namespace, port_name};
use workload::{Workload, cni_pod};

#[derive(Parser)]
#[command(name = "hack/bench", bin_name = "hack/bench")]
struct Options {
    #[arg(default_values = ["small", "large"])]
    benchmarks: Vec<Benchmark>,
    /// An ovnkube binary to measure beside `shapes`, `small` and `large`, and for `convert`
    #[arg(long, required_if_eq("benchmarks", "convert"))]
    peer: Option<PathBuf>,
    /// The kube-ovn-controller binary for `shapes` and `preflight`
    #[arg(long, required_if_eq("benchmarks", "preflight"))]
    kube_ovn: Option<PathBuf>,
    /// Another build of ovn-netpol to measure beside `shapes`
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// What `shapes` measures, beside each CNI whose binary is given
    #[arg(long, value_delimiter = ',', default_values = ["many", "few", "logged", "burner", "admin-policies"])]
    shapes: Vec<Shape>,
    /// A file with the workloads and NetworkPolicies of one application, for the shape `applications`
    #[arg(long)]
    application: Vec<PathBuf>,
    /// Run `shapes` on OVN 26.03, which `hack/fetch ovn-26.03` gets
    #[arg(long)]
    newest_ovn: bool,
    /// How long `churn` lasts
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Benchmark {
    Small,
    Large,
    Shapes,
    ManyNodes,
    Preflight,
    OneNamespace,
    Selectors,
    RealPods,
    ClusterPolicies,
    Commands,
    Failover,
    Churn,
    Tenants,
    Agent,
    AgentLarge,
    Convert,
}

fn main() {
    let options = Options::parse();
    for benchmark in &options.benchmarks {
        println!("{benchmark:?}");
        let small = || Workload::standard(200);
        match benchmark {
            Benchmark::Small => standard(small(), options.peer.as_deref()),
            Benchmark::Large => standard(Workload::standard(2000), options.peer.as_deref()),
            Benchmark::Shapes => shapes(&options),
            Benchmark::ManyNodes => many_nodes::run(),
            Benchmark::Preflight => preflight::run(200, options.kube_ovn.as_deref().unwrap()),
            Benchmark::OneNamespace => drop(basics(Workload::one_namespace(), None)),
            Benchmark::Selectors => selectors(small().with_selectors()),
            Benchmark::RealPods => drop(basics(small().with_real_pods(), None)),
            Benchmark::ClusterPolicies => drop(basics(small().with_cluster_policies(), None)),
            Benchmark::Commands => commands::run(&small()),
            Benchmark::Failover => failover(),
            Benchmark::Agent => agent::run_on(small().spread(), true),
            Benchmark::AgentLarge => agent::run_on(Workload::standard(2000), false),
            Benchmark::Convert => converting::run(small().spread(), options.peer.as_deref().unwrap()),
            Benchmark::Tenants => tenants::run(),
            Benchmark::Churn => churn(options.minutes),
        }
    }
}

fn shapes(options: &Options) {
    let Options { peer, kube_ovn, baseline, .. } = options;
    assert!(peer.is_some() || kube_ovn.is_some(), "give --peer, --kube-ovn or both");
    let (ovn, ours) = (if options.newest_ovn { Ovn::Newest } else { Ovn::New }, PathBuf::from(support::binary()));
    let builds: Vec<_> = baseline.iter().chain([&ours]).map(PathBuf::as_path).collect();
    for shape in &options.shapes {
        let workload = shape.workload(&options.application);
        if let Some(binary) = kube_ovn {
            println!("  {shape:?}, under Kube-OVN");
            comparison::with_kube_ovn(ovn, workload.clone(), binary, &builds);
        }
        if let Some(binary) = peer {
            println!("  {shape:?}, under ovn-kubernetes");
            comparison::with_ovn_kubernetes(ovn, workload, binary, &builds);
        }
    }
}

/// Start-up and single changes. Leaves the controller and the servers running.
fn basics(workload: Workload, peer: Option<&Path>) -> (Controller, Rig) {
    let mut rig = Rig::new(workload);
    let size = rig.api.get(&api::path(&rig.workload.pods[0])).to_string().len();
    println!("  {} pods of {size} bytes, {} policies", rig.workload.pods.len(), rig.workload.policies.len());
    let controller = start_up(&mut rig, peer);
    changes(&rig, &controller);
    (controller, rig)
}

fn standard(workload: Workload, peer: Option<&Path>) {
    let (controller, rig) = &basics(workload, peer);
    storm(rig, controller);
    slow_database(rig, controller);
}

fn selectors(workload: Workload) {
    let (controller, rig) = &basics(workload, None);
    let watched = |sample| relabel(&rig.workload.namespaces[2], "watched", ["yes", "no"][sample as usize % 2]);
    change(rig, controller, "relabel of a namespace that 1,000 policies select", watched);
}

/// From the leader's end until its standby has reconciled, with the default 15 s Lease.
fn failover() {
    let mut rig = Rig::new(Workload::standard(20));
    rig.reset_database();
    let replica = || Controller::spawn(&rig.site, &["--leader-elect"]).ready();
    let mut leader = replica();
    for signal in [Signal::SIGTERM, Signal::SIGTERM, Signal::SIGTERM, Signal::SIGKILL] {
        let (standby, started) = (replica(), Instant::now());
        leader.daemon.signal(signal);
        standby.wait_for_metric("leader", 1);
        leader = standby.ready();
        println!("  takeover after {signal}: {:.2} s", started.elapsed().as_secs_f64());
    }
}

/// Creates and deletes namespaces, pods, ports and policies that never reuse a name or a label.
fn churn(minutes: u64) {
    let mut rig = Rig::new(Workload::standard(200));
    rig.reset_database();
    let (controller, _) = start(&rig);
    let (started, mut rpc, mut reports) = (Instant::now(), rig.rpc(), 0);
    for round in 0.. {
        let home = format!("churn{round}");
        let pod = cni_pod(&format!("{home}/pod"), &home, 6000 + round % 1000);
        let objects =
            [namespace(&home, json!({"team": "t1"})), pod.clone(), allow(&format!("{home}/in"), &home, &home, 80)];
        objects.iter().for_each(|object| drop(rig.api.call("POST", &api::collection(object), object)));
        let attach = |mutator, port| json!({"op": "mutate", "table": "Logical_Switch", "where": [], "mutations": [["ports", mutator, port]]});
        let insert = json!({"op": "insert", "table": "Logical_Switch_Port", "uuid-name": "port", "row": {"name": port_name(&pod)}});
        let port = rpc.transact([insert, attach("insert", json!(["named-uuid", "port"]))])[0]["uuid"].take();
        rig.api.call_all([relabel(&rig.workload.pods[round as usize % 5000], "app", &format!("a{}", round % 7))]);
        std::thread::sleep(Duration::from_millis(250));
        rpc.transact([attach("delete", port)]);
        objects.iter().rev().for_each(|object| rig.api.delete(object));
        if started.elapsed().as_secs() >= reports * minutes * 10 {
            let (memory, commits) =
                (memory_mib(controller.daemon.pid(), "VmRSS"), controller.metric("transactions_total"));
            println!(
                "  {:.0} min, {round} rounds, {commits} commits: {memory:.1} MiB",
                started.elapsed().as_secs_f64() / 60.0
            );
            reports += 1;
        }
        if reports > 6 {
            break;
        }
    }
}
