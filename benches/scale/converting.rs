//! Converts the scale workload beside the real ovn-kubernetes and back, while packets are traced through the node's flows.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::chassis::Chassis;
use crate::measure::start;
use crate::peer;
use crate::rig::Rig;
use crate::support::rpc::{Rpc, lookup};
use crate::support::{Controller, binary, host, ips, mac, port_name, root, text, wait_until};
use crate::workload::{Workload, is_local};

/// So many of the node's pods are probed.
const PROBED_PODS: usize = 20;
/// It leaves the others most of a core.
const PAUSE: Duration = Duration::from_millis(10);

/// A packet, and whether the node passed it when only the CNI enforced policy.
struct Probe {
    packet: String,
    passes: bool,
}

struct Prober {
    switch: Rpc,
    probes: Vec<Probe>,
    verdicts: usize,
}

pub fn run(workload: Workload, ovnkube: &Path) {
    let mut rig = Rig::new(workload);
    let (sb, rig) = (&peer::serve_databases(&mut rig), &rig);
    for kind in ["extended-network-policy", "cluster-ticket"] {
        rig.api.install_crd_from(&root().join(format!("manifests/crd/{kind}.yaml")));
    }
    let pods = rig.workload.pods.iter().filter(|pod| is_local(pod));
    let ports: Vec<_> = pods.map(port_name).chain(["k8s-n1".to_owned()]).collect();
    drop(peer::start(rig, ovnkube));
    peer::remove_policy_rows(rig);
    let chassis = Chassis::start(rig, sb, &ports);
    let base = chassis.flows();
    let _cni = peer::start(rig, ovnkube);
    let report = |state: &str| {
        let (flows, rows) = (chassis.flows(), count_policy_acls(rig));
        println!("  {state}: {flows} flows, {} of them for policy; the CNI has {rows} policy ACLs", flows - base);
        rows
    };
    let rows = report("the CNI alone");

    let mut prober = Prober::new(rig);
    let (controller, _) = start(rig);
    report("beside us");
    for (state, flags, rows) in [("converted", &[][..], 0), ("converted back", &["--back"], rows)] {
        let (started, before) = (Instant::now(), prober.verdicts);
        let mut convert = convert(rig, &controller).args(flags).spawn().unwrap();
        while convert.try_wait().unwrap().is_none() {
            prober.probe();
        }
        assert!(convert.wait().unwrap().success());
        let took = started.elapsed().as_secs();
        wait_until("the CNI has followed", || {
            prober.probe();
            count_policy_acls(rig) == rows
        });
        report(state);
        prober.probe();
        println!("    the command took {took} s; {} right verdicts meanwhile", prober.verdicts - before);
    }
}

/// The other nodes are only objects.
fn convert(rig: &Rig, controller: &Controller) -> std::process::Command {
    let others = Vec::from_iter(rig.workload.nodes[1..].iter().map(|node| text(node, "name"))).join(",");
    let mut command = rig.site.command(binary());
    command.args(["convert", "-A", "--timeout=900", "--skip-node", &others]);
    command.arg(format!("--address=127.0.0.1:{}", controller.port));
    command
}

fn count_policy_acls(rig: &Rig) -> usize {
    let is_of_policy = |acl: &&Value| {
        lookup(&acl["external_ids"], "k8s.ovn.org/owner-type")
            .is_some_and(|it| ["NetworkPolicy", "NetpolNamespace"].contains(&it))
    };
    rig.select("ACL", &["_uuid", "external_ids"]).iter().filter(is_of_policy).count()
}

impl Prober {
    /// What other nodes send comes in by the management port here, since they have no tunnel.
    fn new(rig: &Rig) -> Self {
        let interface = |port: &str| {
            rig.site.shell(&format!("ovs-vsctl --bare --columns=ofport find Interface external_ids:iface-id={port}"))
        };
        let mac_of =
            |port: &str| rig.site.nbctl(&format!("lsp-get-addresses {port}")).split(' ').next().unwrap().to_owned();
        let (management, pods) = (interface("k8s-n1"), &rig.workload.pods);
        let router = rig.site.nbctl("--bare --columns=mac list Logical_Router_Port rtos-n1");
        let mut packets = Vec::new();
        for pod in pods.iter().filter(|pod| is_local(pod)).take(PROBED_PODS) {
            let (own, own_mac, address) = (interface(&port_name(pod)), mac_of(&port_name(pod)), &ips(host(pod))[0]);
            let neighbours = pods.iter().filter(|it| text(it, "namespace") == text(pod, "namespace") && !is_local(it));
            let by_app: BTreeMap<_, _> =
                neighbours.map(|it| (it["metadata"]["labels"]["app"].to_string(), it)).collect();
            for (source, port) in by_app.into_values().map(|it| (it, 8080)).chain([(&pods[0], 9090), (&pods[0], 22)]) {
                let (from, source) = (mac(2), &ips(host(source))[0]);
                packets.push(format!("in_port={management},dl_src={from},dl_dst={own_mac},tcp,nw_src={source},nw_dst={address},tcp_dst={port}"));
            }
            let far = pods.iter().find(|it| !is_local(it)).map(|it| ips(host(it))[0].clone()).unwrap();
            for traffic in ["udp,udp_dst=53", "tcp,tcp_dst=443"] {
                packets.push(format!(
                    "in_port={own},dl_src={own_mac},dl_dst={router},{traffic},nw_src={address},nw_dst={far}"
                ));
            }
        }
        let mut prober = Self {
            switch: Rpc::connect(
                &rig.site.path(&format!("ovs-vswitchd.{}.ctl", rig.site.shell("cat ovs-vswitchd.pid"))),
            ),
            probes: Vec::new(),
            verdicts: 0,
        };
        prober.probes =
            packets.into_iter().map(|packet| Probe { passes: passes(&mut prober.switch, &packet), packet }).collect();
        let passing = prober.probes.iter().filter(|probe| probe.passes).count();
        assert!(passing > 0 && passing < prober.probes.len());
        println!("  {} probes, of which {passing} pass", prober.probes.len());
        prober
    }

    fn probe(&mut self) {
        for Probe { packet, passes: expected } in &self.probes {
            assert_eq!(passes(&mut self.switch, packet), *expected, "{packet}");
            self.verdicts += 1;
            std::thread::sleep(PAUSE);
        }
    }
}

/// Whether it gets to the router, or out to a pod.
fn passes(switch: &mut Rpc, packet: &str) -> bool {
    let trace = switch.call("ofproto/trace", serde_json::json!(["br-int", format!("{packet},nw_ttl=64")]));
    let trace = trace.as_str().unwrap();
    trace.contains("dec_ttl") || trace.contains("  output:")
}
