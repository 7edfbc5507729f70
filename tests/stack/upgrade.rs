//! Rows that a released version wrote are adopted with no gap in enforcement.
//!
//! Each file in `tests/data/format-N` holds a cluster, and the rows that the release with that format
//! wrote for it: commit 965fc59 for 1, and 0881801 for 2. `RECORD_WITH=BINARY` writes the files anew.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::random::{PORTS, Random};
use crate::support::reference::{Probe, Reference, is_networked};
use crate::support::rpc::Rpc;
use crate::support::trace::End;
use crate::support::*;

const TABLES: [&str; 5] = ["Meter_Band", "Meter", "Address_Set", "ACL", "Port_Group"];

macro_rules! for_each_format {
    ($($module:ident: $format:literal),*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn under_ovn_kubernetes() {
                assert_adopted($format, "ovn-kubernetes", Ovn::New, &["--strict-admission"]);
            }

            #[test]
            fn under_kube_ovn() {
                assert_adopted($format, "kube-ovn", Ovn::New, &["--cni=kube-ovn"]);
            }

            #[test]
            fn without_tiers() {
                assert_adopted($format, "without-tiers", Ovn::Old, &[]);
            }
        }
    )*};
}

for_each_format!(format_1: "1", format_2: "2");

fn assert_adopted(format: &str, case: &str, ovn: Ovn, flags: &[&'static str]) {
    let mut stack = Stack::bare(ovn);
    stack.flags = flags.into();
    stack.api.install_crd();
    stack.api.install_admin_crds();
    stack.api.install_staged_crd();
    let file = root().join(format!("tests/data/format-{format}/{case}.jsonl"));
    if let Some(binary) = std::env::var_os("RECORD_WITH") {
        return record(&stack, binary.as_ref(), format, &file);
    }
    let lines = std::fs::read_to_string(file).unwrap();
    let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (objects, inserts): (Vec<_>, Vec<_>) = lines.partition(|line| line.get("kind").is_some());
    let ends = create_cluster(&stack, &objects);
    Rpc::connect(&stack.site.path("ovnnb_db.sock")).transact(inserts);
    let (before, commits) = (stack.rows(), stack.commits());
    assert_verdicts(&stack, &objects, &ends);

    assert_has(&stdout(&stack.cli(&["check"])), &["no-controller: An earlier release wrote the rows"]);

    let controller = stack.controller(&["--leader-elect"]);
    stack.settle();
    // One commit takes the fence. With one more at most, the rows had no state between the two that are traced.
    assert!(stack.commits() <= commits + 2, "{} commits", stack.commits() - commits);
    assert_verdicts(&stack, &objects, &ends);
    let after = stack.rows();
    for table in ["ACL", "Address_Set", "Port_Group", "Meter"] {
        assert_eq!(after.with(table, "format", format), [&Value::Null; 0], "rows of {table} were left behind");
        // ovn-kubernetes 1.0 does not start without this key.
        let lacks_owner = |row: &&Value| {
            !row["external_ids"].to_string().contains(r#"["k8s.ovn.org/owner-controller","ovn-netpol"]"#)
        };
        assert_eq!(after.with(table, "managed", "true").into_iter().find(lacks_owner), None);
    }
    assert!(!after.with("Port_Group", "purpose", "shared").is_empty());
    // A group that stays is the same row, and so keeps its ports throughout.
    for (uuid, group) in after.table("Port_Group") {
        let old = before.table("Port_Group").find(|(_, old)| old["name"] == group["name"]);
        assert_eq!(old.map_or(uuid, |(uuid, _)| uuid), uuid, "{} was replaced", group["name"]);
    }
    assert_eq!(controller.metric("transaction_failures_total"), 0.0);
}

/// Applies the objects, and makes ports whose UUIDs are the same each time. Returns the pods' IPv4 ends.
fn create_cluster(stack: &Stack, objects: &[Value]) -> Vec<End> {
    objects.iter().for_each(|object| drop(stack.api.apply(object)));
    let (mut ends, mut operations, mut ports) = (Vec::new(), Vec::new(), Vec::new());
    for pod in objects.iter().filter(|pod| is_networked(pod)) {
        let mut end = end(pod, 0);
        if stack.flags.contains(&"--cni=kube-ovn") {
            end.port = format!("{}.{}", text(pod, "name"), text(pod, "namespace"));
        }
        let ips: Vec<_> =
            pod["status"]["podIPs"].as_array().unwrap().iter().map(|ip| ip["ip"].as_str().unwrap()).collect();
        let uuid = uuid::Uuid::from_u128(host(pod).into());
        let row = json!({"name": end.port, "addresses": format!("{} {}", end.mac, ips.join(" "))});
        operations.push(json!({"op": "insert", "table": "Logical_Switch_Port", "uuid": uuid, "row": row}));
        ports.push(json!(["uuid", uuid]));
        ends.push(end);
    }
    operations.push(json!({"op": "insert", "table": "Logical_Switch", "row": {"name": "n1", "ports": ["set", ports]}}));
    Rpc::connect(&stack.site.path("ovnnb_db.sock")).transact(operations);
    ends
}

#[track_caller]
fn assert_verdicts(stack: &Stack, objects: &[Value], ends: &[End]) {
    let (reference, mut tracer, mut seen) = (Reference(objects), stack.tracer(), BTreeSet::new());
    let pairs =
        ends.iter().flat_map(|from| ends.iter().map(move |to| (from, to))).filter(|(from, to)| from.ip != to.ip);
    for ((from, to), port) in pairs.flat_map(|pair| PORTS.map(|port| (pair, port))) {
        let probe = Probe { from: from.ip.parse().unwrap(), to: to.ip.parse().unwrap(), protocol: "TCP", port };
        let allowed = reference.egress(&probe) && reference.ingress(&probe);
        assert_eq!(tracer.delivers(from, to, "tcp", port), allowed, "{} to {} on {port}", from.port, to.port);
        seen.insert(allowed);
    }
    assert_eq!(seen.len(), 2, "every probe has the same verdict");
}

fn record(stack: &Stack, binary: &Path, format: &str, file: &Path) {
    let mut random = Random(fastrand::Rng::with_seed(1));
    let mut objects = random.cluster(stack.site.ovn == Ovn::New);
    match format {
        "1" => objects.retain(|object| object["apiVersion"] != "policy.networking.k8s.io/v1alpha1"),
        _ => {
            // Under Kube-OVN a rule is shared only if many namespaces have it.
            let names = objects.iter().filter(|object| object["kind"] == "Namespace").map(|it| text(it, "name"));
            let common: Vec<_> = names
                .chain(["default", "kube-system"])
                .map(|name| allow(&format!("{name}/common"), "a", "b", PORTS[0]))
                .collect();
            objects.extend(common.into_iter().chain(random.staged_policies()));
        }
    }
    objects[0] = logging(objects[0].take(), r#"{"deny": "alert", "allow": "info"}"#);
    create_cluster(stack, &objects);
    let mut command = stack.site.command(binary);
    Controller::from_command(&stack.site, command.args(["run", "--leader-elect"]).args(&stack.flags), 9430)
        .ready()
        .stop();

    let mut rpc = Rpc::connect(&stack.site.path("ovnnb_db.sock"));
    for table in TABLES {
        let mut selected = rpc.transact([json!({"op": "select", "table": table, "where": []})]);
        for row in selected[0]["rows"].as_array_mut().unwrap() {
            let columns = row.as_object_mut().unwrap();
            let uuid = columns.remove("_uuid").unwrap()[1].take();
            columns.retain(|column, value| column != "_version" && value[1] != json!([]));
            objects.push(json!({"op": "insert", "table": table, "uuid": uuid, "row": row}));
        }
    }
    std::fs::write(file, objects.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
}
