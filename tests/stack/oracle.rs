//! Random clusters go through the real API server and the controller. On every
//! probe, `ovn-trace`, `explain` and `matrix` must agree with the reference.
//! Staged policies must change none of that, and log just what the reference says they would deny.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::support::audit::Rows;
use crate::support::random::{OUTSIDE_ADDRESSES, PORTS, PROTOCOLS, Random};
use crate::support::reference::{Probe, Reference, is_networked, with_staged_enforced};
use crate::support::rpc::lookup;
use crate::support::trace::{End, Tracer};
use crate::support::*;

const ROUNDS: u64 = 12;
const PROBES_PER_ROUND: usize = 420;
/// This pod has no port, as a pod of another node has none in a per-node database.
const REMOTE: &str = "p3";
/// It has host 17 of the pod network.
const HOST_NETWORK_POD: &str = "p1";

on_both_versions!(ovn_agrees_with_kubernetes_and_with_the_commands);

fn ovn_agrees_with_kubernetes_and_with_the_commands(ovn: Ovn) {
    let seed = std::env::var("ORACLE_SEED").map_or(ovn as u64, |seed| seed.parse().unwrap());
    let mut random = Random(fastrand::Rng::with_seed(seed));
    let stack = Stack::new(ovn);
    if ovn == Ovn::New {
        stack.api.install_crd();
        stack.api.install_admin_crds();
    }
    stack.api.install_staged_crd();
    stack.api.install_extended_crd();
    let _controller = stack.controller(&[]);
    let mut objects = random.cluster(ovn == Ovn::New);
    objects.extend(random.staged_policies());
    random.extend(&mut objects);
    for pod in objects.iter().filter(|pod| is_networked(pod) && text(pod, "name") != REMOTE) {
        let addresses = pod["status"]["podIPs"].as_array().unwrap().iter().map(|entry| entry["ip"].as_str().unwrap());
        stack.site.nbctl(&format!(
            "lsp-add n1 {0} -- lsp-set-addresses {0} '{1} {2}'",
            port_name(pod),
            mac(host(pod)),
            addresses.collect::<Vec<_>>().join(" ")
        ));
    }

    let (mut verdicts, mut logged, mut previous) = ([0; 2], 0, None);
    let (mut rounds_with_subnets, mut rounds_with_sharing) = (0, 0);
    for round in 0..ROUNDS {
        objects.iter().for_each(|object| drop(stack.api.apply(object)));
        stack.settle();
        let rows = stack.rows();
        rounds_with_subnets += usize::from(rows.mentions("10.128.0.20/30"));
        rounds_with_sharing += usize::from(has_a_rule_that_policies_share(&rows));
        let file = stack.site.write(&format!("round{round}.json"), json!(with_subnets(&objects)).to_string());
        let matrix: Value = serde_json::from_slice(&stack.cli(&["matrix", "-o", "json"]).stdout).unwrap();
        let (reference, mut tracer) = (Reference(&objects), stack.tracer());
        let (after_staging, mut first_packets) =
            (with_staged_enforced(&objects), Tracer::of_new_connections(&stack.site, PROBES_PER_ROUND));
        let staged_matrix: Value =
            serde_json::from_slice(&stack.cli(&["matrix", "--staged", "-o", "json"]).stdout).unwrap();
        let mut probes = 0;
        while probes < PROBES_PER_ROUND {
            let family = random.0.usize(..2);
            let ends = ends(&objects, family);
            let [from, to] = [(); 2].map(|()| &ends[random.0.usize(..ends.len())]);
            if from.1.port == to.1.port || from.0.or(to.0).is_none() {
                continue;
            }
            probes += 1;
            let probe = Probe {
                from: from.1.ip.parse().unwrap(),
                to: to.1.ip.parse().unwrap(),
                protocol: random.pick(&PROTOCOLS),
                port: random.pick(&PORTS),
            };
            let (protocol, port) = (probe.protocol.to_lowercase(), probe.port);
            let case =
                format!("ORACLE_SEED={seed}, round {round}: {} to {} on {port}/{protocol}", probe.from, probe.to);

            let (egress, ingress) = (reference.egress(&probe), reference.ingress(&probe));
            let enforced_here = (egress || from.1.port == "outside") && (ingress || to.1.port == "outside");
            assert_eq!(tracer.delivers(&from.1, &to.1, &protocol, port), enforced_here, "ovn-trace, {case}");
            verdicts[usize::from(enforced_here)] += 1;

            let later = Reference(&after_staging);
            let trace = first_packets.trace(&from.1, &to.1, &protocol, port);
            assert_eq!(
                trace.contains(&format!("/* output to {:?}", to.1.port)),
                enforced_here,
                "a first packet, {case}"
            );
            let (now, then) = (reference.is_denied_by_isolation(&probe), later.is_denied_by_isolation(&probe));
            // The destination's ACLs see only what the source's have let out.
            let is_seen = [from.1.port != "outside", to.1.port != "outside" && (egress || from.1.port == "outside")];
            for (side, direction) in ["egress", "ingress"].into_iter().enumerate() {
                let lines = trace.matches(&format!(":{direction}:staged-deny\"")).count();
                let would_be_denied = ovn == Ovn::New && is_seen[side] && then[side];
                // What is denied already need not be logged.
                if !(would_be_denied && now[side] && lines == 0) {
                    assert_eq!(lines, usize::from(would_be_denied), "the {direction} log, {case}:\n{trace}");
                }
                logged += lines;
            }

            // Each call starts a process, so it gets only some of the probes.
            if probes % 4 == 0 {
                check_explain(&stack, &["-f", &file], &probe, &reference, &case);
            }
            if probes % 20 == 0 {
                check_explain(&stack, &["--staged", "-f", &file], &probe, &later, &case);
            }

            // A matrix leaves out what a node sends to its own pods.
            if !from.1.port.starts_with("k8s-") {
                assert_eq!(lists(&matrix, "connections", [from, to], &probe), egress && ingress, "matrix, {case}");
                let would_be_allowed = later.egress(&probe) && later.ingress(&probe);
                assert_eq!(
                    lists(&staged_matrix, "connections", [from, to], &probe),
                    would_be_allowed,
                    "matrix --staged, {case}"
                );
            }
        }
        if let Some((base, before)) = previous.replace((file.clone(), matrix.clone())) {
            check_plan(&stack, &objects, [(&base, &before), (&file, &matrix)]);
        }
        random.change(&mut objects);
    }
    assert!(verdicts[0] + verdicts[1] >= 5000, "denied and allowed: {verdicts:?}");
    assert!(verdicts.iter().all(|count| *count > 1000), "denied and allowed: {verdicts:?}");
    assert!(ovn == Ovn::Old || logged > 200, "only {logged} connections were logged");
    assert!(rounds_with_subnets > 2, "only {rounds_with_subnets} rounds had subnets");
    assert!(rounds_with_sharing > 2, "only {rounds_with_sharing} rounds had a rule that policies share");
}

fn check_explain(stack: &Stack, flags: &[&str], probe: &Probe, reference: &Reference, case: &str) {
    let question =
        format!("explain --from {} --to {} --port {}/{} -o json", probe.from, probe.to, probe.port, probe.protocol);
    let explained = stack.cli(&[&question.split(' ').collect::<Vec<_>>(), flags].concat());
    let answer: Value = serde_json::from_slice(&explained.stdout).unwrap_or_else(|_| panic!("{}", stderr(&explained)));
    let (egress, ingress) = (reference.egress(probe), reference.ingress(probe));
    assert_eq!(answer["egress"]["allowed"], egress, "explain {flags:?}, {case}");
    assert_eq!(answer["ingress"]["allowed"], ingress, "explain {flags:?}, {case}");
    assert_eq!(explained.status.code(), Some(i32::from(!(egress && ingress))));
}

fn has_a_rule_that_policies_share(rows: &Rows) -> bool {
    let groups = rows.with("Port_Group", "purpose", "policy").into_iter();
    let rules: Vec<_> = groups
        .filter_map(|group| lookup(&group["external_ids"], "ovn-netpol/shares"))
        .flat_map(str::split_whitespace)
        .collect();
    BTreeSet::from_iter(&rules).len() < rules.len()
}

/// A plan opens and closes exactly what differs between the two matrices.
fn check_plan(stack: &Stack, objects: &[Value], [(base, before), (file, after)]: [(&String, &Value); 2]) {
    let output = stack.cli(&["plan", "--base", base, "-f", file, "-o", "json"]);
    let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(i32::from(plan["opened"] != json!([]) || plan["closed"] != json!([]))));
    for family in 0..2 {
        let mut ends = ends(objects, family);
        ends.retain(|end| !end.1.port.starts_with("k8s-"));
        for (from, to) in ends
            .iter()
            .flat_map(|from| ends.iter().map(move |to| (from, to)))
            .filter(|(from, to)| from.1.ip != to.1.ip && from.0.or(to.0).is_some())
        {
            let probe = Probe { from: from.1.ip.parse().unwrap(), to: to.1.ip.parse().unwrap(), protocol: "", port: 0 };
            let [before, after, opened, closed] =
                [(before, "connections"), (after, "connections"), (&plan, "opened"), (&plan, "closed")]
                    .map(|(answer, list)| services(answer, list, [from, to], &probe));
            assert_eq!((opened, closed), (&after - &before, &before - &after), "{} to {}", probe.from, probe.to);
        }
    }
}

type Probed<'a> = (Option<&'a Value>, End);

/// The pods, the nodes and some addresses outside, each with its pod if it is a pod's.
fn ends(objects: &[Value], family: usize) -> Vec<Probed<'_>> {
    let pods =
        objects.iter().filter(|pod| pod["status"]["podIPs"].get(family).is_some()).map(|pod| match end(pod, family) {
            end if is_networked(pod) && text(pod, "name") != REMOTE => (Some(pod), end),
            end => (Some(pod).filter(|pod| is_networked(pod)), outside(&end.ip)),
        });
    let nodes = [("k8s-n1", 2), ("k8s-n2", 6)]
        .map(|(port, n)| (None, End { port: port.to_owned(), mac: mac(n), ip: ips(n)[family].clone() }));
    pods.chain(nodes).chain(OUTSIDE_ADDRESSES.map(|addresses| (None, outside(addresses[family])))).collect()
}

/// Files have no switch ports, so there the nodes' addresses come from the CNI's annotation.
fn with_subnets(objects: &[Value]) -> Vec<Value> {
    let annotate = |mut object: Value| {
        if object["kind"] == "Node" && text(&object, "name") != "n3" {
            let first = if text(&object, "name") == "n1" { 0 } else { 4 };
            // Host 2 of each subnet is the node.
            let subnets = json!({"default": [format!("10.128.0.{first}/30"), format!("fd00:10::{first}/126")]});
            object["metadata"]["annotations"] = json!({"k8s.ovn.org/node-subnets": subnets.to_string()});
        }
        object
    };
    objects.iter().cloned().map(annotate).collect()
}

fn lists(answer: &Value, list: &str, ends: [&Probed; 2], probe: &Probe) -> bool {
    services(answer, list, ends, probe).contains(&(probe.protocol, probe.port))
}

/// The probed services that a list of connections holds for two ends.
fn services(answer: &Value, list: &str, ends: [&Probed; 2], probe: &Probe) -> BTreeSet<(&'static str, u16)> {
    let party = |(pod, end): &Probed| {
        let holds = |party: &&Value| {
            party["members"].as_array().unwrap().iter().map(|member| member.as_str().unwrap()).any(|member| {
                match (pod, party["kind"].as_str().unwrap()) {
                    (Some(pod), kind) => kind == "pods" && member == text(pod, "name"),
                    (None, "nodes") => end.port == format!("k8s-{member}"),
                    (None, "hosts") => member == HOST_NETWORK_POD && ips(17).contains(&end.ip),
                    (None, kind) => {
                        kind == "network"
                            && member.parse::<ipnet::IpNet>().unwrap().contains(&end.ip.parse::<IpAddr>().unwrap())
                    }
                }
            })
        };
        answer["parties"].as_array().unwrap().iter().find(holds).map(|party| &party["name"])
    };
    let ([from, to], family) = (ends.map(party), if probe.from.is_ipv4() { "IPv4" } else { "IPv6" });
    let between = |flow: &&Value| {
        Some(&flow["from"]) == from && Some(&flow["to"]) == to && flow.get("family").is_none_or(|only| only == family)
    };
    let parts: Vec<_> = answer[list]
        .as_array()
        .unwrap()
        .iter()
        .filter(between)
        .flat_map(|flow| flow["ports"].as_array().unwrap())
        .map(|part| part.as_str().unwrap())
        .collect();
    let covers = |part: &str, protocol: &str, port: u16| match part.split_once('/') {
        None => part == "all" || part.eq_ignore_ascii_case(protocol),
        Some((range, of)) => {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            of.eq_ignore_ascii_case(protocol) && (first.parse().unwrap()..=last.parse().unwrap()).contains(&port)
        }
    };
    let probed = PROTOCOLS.into_iter().flat_map(|protocol| PORTS.map(|port| (protocol, port)));
    probed.filter(|(protocol, port)| parts.iter().any(|part| covers(part, protocol, *port))).collect()
}
