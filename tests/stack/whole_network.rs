//! `explain`, `matrix` and `check` judge all that is in the path. The test plays the CNI here, and `hack/test-cni` has the real ones.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::support::agreement::{assert_answers_agree, assert_foretold};
use crate::support::cni_acls::{DENY_ALL, expected, namespace_group, security_group};
use crate::support::paths::Paths;
use crate::support::rpc::Rpc;
use crate::support::tenants::{JOIN_RANGES, SUBNETS, Tenants, of_kube_ovn, ranges};
use crate::support::*;

fn nodes() -> [(&'static str, String); 2] {
    [("n1", "192.0.0.1".to_owned()), ("n2", "192.0.0.2".to_owned())]
}

/// The commands for one call of `ovn-nbctl`.
#[derive(Default)]
struct Layout {
    commands: Vec<String>,
    /// Each switch with its ranges, and how many addresses it has given out.
    switches: BTreeMap<String, (Vec<IpNet>, usize)>,
}

impl Layout {
    fn add_switch(&mut self, name: &str, router: &str, ranges: &[impl AsRef<str>], ids: &str) {
        let nets: Vec<IpNet> = ranges.iter().map(|range| range.as_ref().parse().unwrap()).collect();
        let gateways: Vec<_> = nets.iter().map(|net| format!("{}/{}", host_in(net, 1), net.prefix_len())).collect();
        self.commands.push(format!(
            "--may-exist lr-add {router} -- ls-add {name} -- set Logical_Switch {name} {ids} -- lrp-add {router} {router}-{name} {} {} \
             -- lsp-add {name} {name}-{router} -- set Logical_Switch_Port {name}-{router} type=router addresses=router options:router-port={router}-{name}",
            self.next_mac(),
            gateways.join(" ")
        ));
        self.switches.insert(name.to_owned(), (nets, 1));
    }

    fn next_mac(&self) -> String {
        mac(self.commands.len() as u32 + 1)
    }

    /// Returns its addresses.
    fn add_port(&mut self, switch: &str, port: &StandInPort) -> Vec<String> {
        let (nets, count) = self.switches.get_mut(switch).unwrap();
        *count += 1;
        let addresses: Vec<_> = nets.iter().map(|net| host_in(net, *count).to_string()).collect();
        let own = format!("lsp-set-addresses {} '{} {}'", port.name, self.next_mac(), addresses.join(" "));
        self.commands.extend([port.add_to(switch, 0), own]);
        addresses
    }

    fn add_node_port(&mut self, switch: &str, name: &str) {
        self.add_port(
            switch,
            &StandInPort { name: name.to_owned(), external_ids: [("node".into(), "n1".into())].into() },
        );
    }

    /// Writes the rows and the objects, and holds the commands to OVN.
    fn judge(self, stack: &Stack, tenants: &Tenants, kinds: &str) -> BTreeSet<String> {
        stack.site.nbctl(&self.commands.join(" -- "));
        let acls = expected(&tenants.objects, &nodes());
        Rpc::connect(&stack.site.path("ovnnb_db.sock"))
            .transact(acls.iter().enumerate().flat_map(|(at, acl)| acl.insertion(at)));
        stack.add_foreign("sync");
        for objects in [&tenants.namespaces, &tenants.objects, &tenants.pods, &tenants.policies] {
            objects.iter().for_each(|object| drop(stack.api.apply(object)));
        }
        let paths = Paths::of(&stack.site, &nodes().map(|(_, address)| address));
        let report: Value = serde_json::from_slice(&stack.cli(&["check", "-o", "json"]).stdout).unwrap();
        let (before, _controller) = (paths.trace(&stack.site), stack.controller(&[]));
        let after = paths.trace(&stack.site);
        assert_ne!(before, after);
        assert_foretold(&paths, &report["verdictChanges"], [&before, &after]);
        assert_answers_agree(&stack.site, (&paths, &after), &stack.flags, kinds)
    }
}

fn host_in(net: &IpNet, n: usize) -> IpAddr {
    net.hosts().filter(|address| *address != net.network()).nth(n - 1).unwrap()
}

fn running(pod: Value, addresses: &[String]) -> Value {
    let entries: Value = addresses.iter().map(|ip| json!({"ip": ip})).collect();
    with(pod, "/status", json!({"phase": "Running", "podIP": addresses[0], "podIPs": entries}))
}

#[track_caller]
fn assert_gives(reasons: &BTreeSet<String>, wanted: &[&str]) {
    assert_has(&Vec::from_iter(reasons.iter().map(String::as_str)).join("\n"), wanted);
}

#[test]
fn under_kube_ovn_the_answers_are_those_of_ovn() {
    let (mut stack, mut tenants, mut layout) = (Stack::bare(Ovn::New), Tenants::on_kube_ovn(1), Layout::default());
    stack.flags = vec!["--cni=kube-ovn"];
    ["Vpc", "Subnet", "SecurityGroup"]
        .into_iter()
        .for_each(|kind| stack.api.install_open_crd("kubeovn.io/v1", kind, "Cluster"));
    layout.add_switch("join", "ovn-cluster", &JOIN_RANGES, "external_ids:vendor=kube-ovn");
    layout.add_node_port("join", "node-n1");
    layout
        .commands
        .push("lr-route-add ovn-cluster 0.0.0.0/0 100.64.0.2 -- lr-route-add ovn-cluster ::/0 fd00:64::2".to_owned());
    for (name, vpc, number) in SUBNETS {
        layout.add_switch(name, vpc, &ranges(number), "external_ids:vendor=kube-ovn");
    }
    for vpc in tenants.objects.iter().filter(|it| it["spec"]["vpcPeerings"].is_array()) {
        let (name, peering) = (text(vpc, "name"), &vpc["spec"]["vpcPeerings"][0]);
        let [peer, own] = ["remoteVpc", "localConnectIP"].map(|key| peering[key].as_str().unwrap().replace(',', " "));
        layout.commands.push(format!("lrp-add {name} {name}-{peer} {} {own} peer={peer}-{name}", layout.next_mac()));
        let routes = vpc["spec"]["staticRoutes"].as_array().unwrap().iter();
        layout
            .commands
            .extend(routes.map(|route| format!("lr-route-add {name} {} {}", route["cidr"], route["nextHopIP"])));
    }
    let mut members = BTreeMap::from(["db", "front-end", DENY_ALL].map(|group| (group.to_owned(), Vec::new())));
    for pod in &mut tenants.pods {
        let annotation = |key| {
            pod["metadata"]["annotations"][format!("ovn.kubernetes.io/{key}")].as_str().unwrap_or_default().to_owned()
        };
        let (subnet, groups) = (annotation("logical_switch"), annotation("security_groups"));
        let port = StandInPort::of_kube_ovn(&name(pod), None, &subnet);
        let addresses = layout.add_port(&subnet, &port);
        for group in groups.split(',').chain([DENY_ALL]).filter(|_| !groups.is_empty()) {
            members.get_mut(group).unwrap().push((port.name.clone(), addresses.clone()));
        }
        let vpc = SUBNETS.iter().find(|(name, ..)| *name == subnet).unwrap().1;
        *pod = running(annotated(pod.take(), "ovn.kubernetes.io/logical_router", vpc), &addresses);
    }
    for (name, members) in members {
        let (group, ports) = (security_group(&name), Vec::from_iter(members.iter().map(|(port, _)| &port[..])));
        layout
            .commands
            .push(format!("pg-add {group} {} -- set Port_Group {group} external_ids:sg={name}", ports.join(" ")));
        for (at, family) in [4, 6].into_iter().enumerate() {
            let addresses = json!(BTreeSet::from_iter(members.iter().map(|(_, addresses)| &addresses[at])));
            layout
                .commands
                .push(format!("create Address_Set name={group}.associated.v{family} 'addresses={addresses}'"));
        }
    }
    for (name, ranges) in [("ovn-default", ranges(0).join(",")), ("join", JOIN_RANGES.join(","))] {
        stack.api.apply(&of_kube_ovn("Subnet", name, json!({"cidrBlock": ranges, "default": name != "join"})));
    }
    stack.api.apply(&annotated(node("n1", &[&nodes()[0].1]), "ovn.kubernetes.io/ip_address", "100.64.0.2,fd00:64::2"));
    let reasons = layout.judge(&stack, &tenants, "vpcs,subnets,security-groups");
    assert_gives(
        &reasons,
        &[
            "Subnet vault is private\n",
            "-net, ACL ",
            "SecurityGroup db, rule ",
            "these VPCs are not connected",
            "has no route",
        ],
    );
}

#[test]
fn under_ovn_kubernetes_the_answers_are_those_of_ovn() {
    let (stack, mut tenants, mut layout) = (Stack::bare(Ovn::New), Tenants::on_ovn_kubernetes(1), Layout::default());
    stack.api.install_attachment_crd();
    for (kind, scope) in [
        ("EgressFirewall", "Namespaced"),
        ("UserDefinedNetwork", "Namespaced"),
        ("ClusterUserDefinedNetwork", "Cluster"),
    ] {
        stack.api.install_open_crd("k8s.ovn.org/v1", kind, scope);
    }
    let own_ranges = ["10.128.0.0/24", "fd00:10::/64"];
    layout.add_switch("n1", "ovn_cluster_router", &own_ranges, "other_config:subnet=10.128.0.0/24");
    layout.add_node_port("n1", "k8s-n1");
    let networks = [
        UserNetwork { attachment: "green/tenant", name: "cluster_udn_tenant", topology: "layer3" },
        UserNetwork { attachment: "blue/flat", name: "blue_flat", topology: "layer2" },
    ];
    for network @ UserNetwork { name, .. } in networks {
        layout.add_switch(
            name,
            &format!("{name}_router"),
            &["10.201.0.0/24"],
            &format!("'external_ids:\"k8s.ovn.org/network\"={name}'"),
        );
        layout.add_node_port(name, &format!("k8s-{name}_n1"));
        tenants.objects.push(primary_network(network, "10.201.0.0/24"));
    }
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for pod in &mut tenants.pods {
        let (path, namespace) = (name(pod), text(pod, "namespace").to_owned());
        let mut port = StandInPort::of_ovn_kubernetes(&path, None);
        *pod = running(pod.take(), &layout.add_port("n1", &port));
        if let Some(network) = networks.into_iter().find(|it| it.attachment.starts_with(&namespace)) {
            port = StandInPort::of_ovn_kubernetes(&path, Some(network));
            let own =
                json!({"role": "primary", "ip_addresses": [format!("{}/24", layout.add_port(network.name, &port)[0])]});
            let networks = json!({"default": {"role": "infrastructure-locked"}, network.attachment: own});
            *pod = annotated(pod.take(), "k8s.ovn.org/pod-networks", networks.to_string());
        }
        members.entry(namespace_group(&namespace)).or_default().push(port.name);
    }
    layout.commands.extend(members.into_iter().map(|(group, ports)| format!("pg-add {group} {}", ports.join(" "))));
    for (name, address) in nodes() {
        let subnets = json!({"default": if name == "n1" { &own_ranges[..] } else { &[] }});
        stack.api.apply(&annotated(node(name, &[&address]), "k8s.ovn.org/node-subnets", subnets.to_string()));
    }
    let reasons = layout.judge(&stack, &tenants, "egressfirewalls,userdefinednetworks,clusteruserdefinednetworks");
    assert_gives(
        &reasons,
        &["EgressFirewall red/default, rule ", "EgressFirewall blue/default, rule ", "separate networks"],
    );
}

/// The pods that could exist must stand for whichever do, so the gate gives the same verdict without the pods.
#[test]
fn what_an_edit_opens_for_some_pods_is_found_without_them() {
    let site = Site::new(Ovn::New);
    let mut verdicts = Vec::new();
    for seed in 0..40 {
        let (cni, draw): (_, fn(_) -> _) = if seed % 4 == 0 {
            ("ovn-kubernetes", Tenants::on_ovn_kubernetes)
        } else {
            ("kube-ovn", Tenants::on_kube_ovn)
        };
        let (Tenants { namespaces, objects, pods, policies }, other, rng) =
            (draw(seed), draw(seed + 1000), &mut fastrand::Rng::with_seed(seed));
        let default = of_kube_ovn("Subnet", "ovn-default", json!({"cidrBlock": ranges(0).join(","), "default": true}));
        let base = [namespaces, objects, policies, Vec::from_iter((cni == "kube-ovn").then_some(default))].concat();
        // One rule or ACL gives way to that of another cluster.
        let (mut head, donors) = (base.clone(), [other.objects, other.policies].concat());
        while head == base {
            let donor = &donors[rng.usize(..donors.len())];
            let list = ["acls", "allowSubnets", "ingressRules", "egressRules", "egress", "ingress"][rng.usize(..6)];
            let at = format!("/spec/{list}/{}", rng.usize(..4));
            let target = head.iter_mut().find(|it| it["kind"] == donor["kind"] && it["metadata"] == donor["metadata"]);
            if let Some((old, new)) = target
                .and_then(|it| it.pointer_mut(&at))
                .zip(donor.pointer(&at))
                .filter(|(_, new)| new["policy"] != "pass")
            {
                *old = new.clone();
            }
        }
        let opens = |pods: &[Value]| {
            let [base, head] = [("base.json", &base), ("head.json", &head)]
                .map(|(name, it)| site.write(name, json!([&it[..], pods].concat()).to_string()));
            let output = try_run(site.command(binary()).args(["diff", &base, &head, "--fail-on=opened", "--cni", cni]));
            assert!(
                output.status.code() < Some(2) && !stdout(&output).contains("Not judged"),
                "seed {seed}: {output:?}"
            );
            !output.status.success()
        };
        verdicts.push(opens(&pods));
        assert_eq!(verdicts.last(), Some(&opens(&[])), "seed {seed}");
    }
    assert!(
        verdicts.iter().filter(|it| **it).count() >= 10 && verdicts.iter().filter(|it| !**it).count() >= 5,
        "{verdicts:?}"
    );
}
