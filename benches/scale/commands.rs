//! The commands on files.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::try_memory_mib;
use crate::support::{Ovn, Site, allow, binary, policy};
use crate::workload::Workload;

const MILLION: usize = 1_000_000;

pub fn run(small: &Workload) {
    let site = Site::new(Ovn::New);
    let apps = |namespaces| (0..namespaces).flat_map(|namespace| (0..5).map(move |app| deployment(namespace, app)));
    let isolate = |n| policy(&format!("ns{n}/own"), json!({"ingress": [{"from": [{"podSelector": {}}]}]}));
    let write = |name, objects: &mut dyn Iterator<Item = Value>| {
        site.write(name, objects.map(|it| format!("---\n{it:#}\n")).collect::<String>())
    };
    // JSON documents after a marker go through the YAML parser.
    write("small.yaml", &mut small.namespaces.iter().chain(&small.pods).chain(&small.policies).cloned());
    write("open.yaml", &mut apps(2000));
    write("open-fifth.yaml", &mut apps(400));
    write("isolated.yaml", &mut apps(2000).chain((0..2000).map(isolate)));
    for (file, count) in [("scale-fifth.yaml", 400), ("scale.yaml", 2000)] {
        let Workload { namespaces, policies, .. } = Workload::standard(count);
        write(file, &mut apps(count).chain(namespaces).chain(policies));
    }
    let assertions = (0..10).map(|n| {
        let to = json!([{"podSelector": {"matchLabels": {"app": format!("a{}", n % 5)}}}]);
        let outsiders = json!({"to": to, "from": [{"ipBlock": {"cidr": "203.0.113.0/24"}}], "expect": "Denied"});
        if n < 5 {
            outsiders
        } else {
            json!({"to": to, "exceptFrom": [{"podSelector": {}}], "ports": [{"port": 22}], "expect": "Denied"})
        }
    });
    let (metadata, spec) =
        (json!({"namespace": "ns5", "name": "t"}), json!({"assertions": assertions.collect::<Value>()}));
    let test =
        json!({"apiVersion": "ovn-netpol.io/v1alpha1", "kind": "ConnectivityTest", "metadata": metadata, "spec": spec});
    site.write("test.yaml", test.to_string());
    site.write("change.yaml", allow("ns5/new", "a1", "a2", 1).to_string());
    site.write(
        "unrelated.yaml",
        format!("apiVersion: example.com/v1\nkind: Table\nspec:\n{}", "- a: 1\n".repeat(40_000_000 / 7)),
    );
    let addresses: Vec<_> = small.pods.iter().map(|pod| pod["status"]["podIP"].as_str().unwrap()).collect();
    // Each pod calls its neighbour. In the scan, no two lines are alike.
    let calls = (0..MILLION)
        .map(|n| log_line(addresses[n % addresses.len()], addresses[(n + 1) % addresses.len()], 80 + n % 2));
    site.write("calls.log", calls.collect::<String>());
    site.write(
        "scan.log",
        (0..MILLION).map(|n| log_line("203.0.113.7", addresses[n / 1000], 1 + n % 1000)).collect::<String>(),
    );
    for args in [
        "logs -f small.yaml calls.log",
        "logs -f small.yaml scan.log",
        "logs -f small.yaml calls.log --suggest",
        "explain -f small.yaml --from ns5/p0 --to ns6/p1 --port 80",
        "matrix -f small.yaml",
        "plan --base small.yaml -f change.yaml",
        "plan --base open.yaml -f change.yaml",
        "plan --base isolated.yaml -f change.yaml",
        "plan --base scale.yaml -f change.yaml",
        "matrix -f open.yaml",
        "matrix -f open.yaml --all-pairs",
        "matrix -f isolated.yaml",
        "matrix -f scale.yaml",
        "matrix -f open-fifth.yaml -o html",
        "matrix -f scale-fifth.yaml -o html",
        "test -f small.yaml test.yaml",
        "test -f open.yaml test.yaml",
        "test -f isolated.yaml test.yaml",
        "test -f scale.yaml test.yaml",
        "lint -f small.yaml",
        "lint -f open.yaml",
        "lint -f isolated.yaml",
        "lint -f scale.yaml",
        "render -f unrelated.yaml",
    ] {
        measure(&site, args);
    }
}

fn log_line(from: &str, to: &str, port: usize) -> String {
    format!(
        "2026-01-05T10:00:00.123Z|00007|acl_log(ovn_pinctrl0)|INFO|name=\"ns1:ingress:default-deny\", verdict=drop, severity=alert, \
         direction=to-lport: tcp,vlan_tci=0x0000,dl_src=0a:58:0a:80:00:0b,dl_dst=0a:58:0a:80:00:0d,nw_src={from},nw_dst={to},\
         nw_tos=0,nw_ecn=0,nw_ttl=64,nw_frag=no,tp_src=41234,tp_dst={port},tcp_flags=syn\n"
    )
}

fn deployment(namespace: u32, app: u32) -> Value {
    let name = format!("a{app}");
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "c", "image": "app"}]}});
    let metadata = json!({"namespace": format!("ns{namespace}"), "name": name});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": template}})
}

fn measure(site: &Site, args: &str) {
    let started = Instant::now();
    let mut command = site.command(binary());
    let mut child = command.args(args.split(' ')).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (pid, out) = (child.id(), BufReader::new(child.stdout.take().unwrap()));
    let lines = std::thread::spawn(|| out.split(b'\n').count());
    let mut peak = 0.0;
    let status = loop {
        match child.try_wait().unwrap() {
            Some(status) => break status,
            None => peak = try_memory_mib(pid, "VmHWM").unwrap_or(peak),
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    assert!(matches!(status.code(), Some(0 | 1)), "{args}: {status}");
    println!("  {args}: {:.2} s, {peak:.0} MiB, {} lines", started.elapsed().as_secs_f64(), lines.join().unwrap());
}
