//! The two CNI profiles, strict admission and cleanup.

use std::net::UdpSocket;

use serde_json::{Value, json};

use crate::packets::{VIPS, add_router, add_service, attach_router, parsed};
use crate::support::datapath::{Datapath, Host};
use crate::support::*;

/// The provider of the attachment `shop/blue`.
pub const BLUE: Option<&str> = Some("blue.shop.ovn");

/// A private subnet with its ACLs and DHCP, and the join subnet with two nodes, on one router.
pub fn kube_ovn(ovn: Ovn) -> Stack {
    let mut stack = Stack::bare(ovn);
    stack.flags = vec!["--cni=kube-ovn"];
    let (site, tier) = (&stack.site, if ovn == Ovn::Old { "" } else { "--tier=2" });
    site.nbctl("ls-add subnet -- set Logical_Switch subnet external_ids:vendor=kube-ovn -- ls-add join -- set Logical_Switch join external_ids:vendor=kube-ovn");
    add_router(site, "subnet");
    attach_router(site, "join", "0a:00:00:00:00:01", "100.64.0.1/16 fd00:64::1/64");
    stack.add_foreign(&format!(
        "{tier} acl-add subnet to-lport 1000 ip drop \
         -- {tier} acl-add subnet to-lport 1001 'ip4.src == {{10.0.0.0/8, 100.64.0.0/16}} || ip6.src == fd00::/8' allow-related"
    ));
    site.nbctl(&format!(
        "create DHCP_Options cidr=10.128.0.0/16 options='{{server_id=\"10.128.0.1\",server_mac=\"{}\",lease_time=\"60\",router=\"10.128.0.1\"}}'",
        mac(1)
    ));
    for n in [2, 3] {
        site.nbctl(&format!(
            "lsp-add join node-n{} -- lsp-set-addresses node-n{0} '0a:00:00:00:00:0{n} 100.64.0.{n} fd00:64::{n}'",
            n - 1
        ));
    }
    stack.api.apply(&namespace("shop", json!({})));
    stack
}

/// Makes the port that Kube-OVN would, and plugs a host into it.
pub fn kube_ovn_host<'a>(
    stack: &Stack,
    datapath: &Datapath<'a>,
    owner: &str,
    provider: Option<&str>,
    n: u32,
) -> Host<'a> {
    datapath.plug(&add_kube_ovn_port(stack, owner, provider, n).port, n)
}

/// Plugs a host into the port of node n1 or n2 on the join subnet.
pub fn kube_ovn_node_host<'a>(datapath: &Datapath<'a>, number: u32) -> Host<'a> {
    let n = number + 1;
    let (mac, v4, v6) = (format!("0a:00:00:00:00:0{n}"), format!("100.64.0.{n}/16"), format!("fd00:64::{n}/64"));
    datapath.plug_at(&format!("node-n{number}"), &mac, [&v4, &v6], ["100.64.0.1", "fd00:64::1"])
}

/// The owner is in the namespace `shop`. Returns the port's IPv4 end.
pub fn add_kube_ovn_port(stack: &Stack, owner: &str, provider: Option<&str>, n: u32) -> trace::End {
    let port = StandInPort::of_kube_ovn(&format!("shop/{owner}"), provider, "subnet");
    let dhcp = "dhcpv4_options=$(ovn-nbctl --bare --columns=_uuid list DHCP_Options)";
    stack.site.nbctl(&format!("{} {dhcp}", port.add_to("subnet", n)));
    trace::End { port: port.name, mac: mac(n), ip: ips(n)[0].clone() }
}

/// What Kube-OVN's pods need in order to start: the gateway's answer to a ping, and for a VM, DHCP.
fn assert_can_start(stack: &Stack, pod: &Host, n: u32) {
    pod.pings(&ips(1)[1], true);
    let socket = pod.inside(|| UdpSocket::bind("0.0.0.0:68").unwrap());
    socket.set_broadcast(true).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
    let mut discover = [0; 244];
    discover[..3].copy_from_slice(&[1, 1, 6]);
    discover[28..34]
        .iter_mut()
        .zip(mac(n).split(':'))
        .for_each(|(byte, hex)| *byte = u8::from_str_radix(hex, 16).unwrap());
    discover[236..].copy_from_slice(&[99, 130, 83, 99, 53, 1, 1, 255]);
    let mut offer = [0; 600];
    wait_until("DHCP answers", || {
        socket.send_to(&discover, "255.255.255.255:67").is_ok() && socket.recv(&mut offer).is_ok()
    });
    assert_eq!(offer[16..20], [10, 128, 0, n as u8]);

    // Only the gateway answers so, and for IPv4 only to ARP.
    pod.pings(&ips(1)[0], false);
    let site = &stack.site;
    assert_has(&pod.inside(|| site.shell("ip neighbour show 10.128.0.1")), &[&mac(1)]);
}

on_both_versions!(kube_ovn_pods_are_isolated_and_still_work);

fn kube_ovn_pods_are_isolated_and_still_work(ovn: Ovn) {
    let stack = kube_ovn(ovn);
    let machine = with(
        pod("shop/virt-launcher-vm-x7", "web", 12),
        "/metadata/annotations",
        json!({"ovn.kubernetes.io/virtualmachine": "vm"}),
    );
    let web = pod("shop/web", "web", 10);
    let egress = policy(
        "shop/out",
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"to": [{"podSelector": app("api")}]}]}),
    );
    for object in [
        &web,
        &pod("shop/api", "api", 11),
        &machine,
        &deny("shop/deny", &["Ingress", "Egress"]),
        &allow("shop/in", "web", "api", 8080),
        &egress,
    ] {
        stack.api.apply(object);
    }
    add_service(&stack.site, "subnet", 11);
    let datapath = Datapath::start(&stack.site);
    let ports = [("web", None, 10), ("api", None, 11), ("vm", None, 12), ("web", BLUE, 13)];
    let [web_host, api, vm, attachment] =
        ports.map(|(owner, provider, n)| kube_ovn_host(&stack, &datapath, owner, provider, n));
    let [own_node, other_node] = [1, 2].map(|number| kube_ovn_node_host(&datapath, number));
    let controller = stack.controller(&[]);
    datapath.sync();

    assert_can_start(&stack, &vm, 12);
    web_host.reaches(api.addresses, 8080);
    vm.reaches(parsed(VIPS), 80);
    api.reaches(parsed(VIPS), 80);
    web_host.misses(api.addresses, 9090);
    web_host.misses(vm.addresses, 80);
    web_host.pings(&ips(11)[1], false);
    // An attachment is governed as its pod's main port is, and its addresses are the pod's.
    attachment.reaches(api.addresses, 8080);
    attachment.misses(other_node.addresses, 80);
    other_node.misses(attachment.addresses, 80);
    own_node.reaches(attachment.addresses, 80);

    // The node's port counts only until the node has an InternalIP.
    own_node.reaches(api.addresses, 9090);
    other_node.misses(api.addresses, 9090);
    stack.api.apply(&node("n1", &["100.64.0.3", "fd00:64::3"]));
    // A port that outlives its pod is no peer, whatever its addresses.
    stack.api.delete(&web);
    stack.settle();
    datapath.sync();
    own_node.misses(api.addresses, 9090);
    other_node.reaches(api.addresses, 9090);
    web_host.misses(api.addresses, 8080);
    stack.api.apply(&web);
    stack.settle();
    datapath.sync();
    web_host.reaches(api.addresses, 8080);
    assert_eq!(controller.warnings(), [""; 0]);

    // Across the router, too, the printed trace tells what the packets did.
    for (from, delivered) in [("100.64.0.3", true), ("100.64.0.2", false)] {
        let answer: Value = serde_json::from_slice(
            &stack.cli(&["explain", "--from", from, "--to", "shop/api", "--port", "9090", "-o", "json"]).stdout,
        )
        .unwrap();
        assert_eq!(
            (
                answer["allowed"] == true,
                stack.site.shell(answer["trace"].as_str().unwrap()).contains("output(\"api.shop\")")
            ),
            (delivered, delivered)
        );
    }
}

#[test]
fn strict_admission_holds_a_new_pod_until_its_policies_are_in() {
    let mut stack = kube_ovn(Ovn::New);
    stack.flags.push("--strict-admission");
    stack.api.install_crd();
    stack.api.apply(&pod("shop/old", "old", 10));
    let datapath = Datapath::start(&stack.site);
    let old = kube_ovn_host(&stack, &datapath, "old", None, 10);
    stack.api.install_open_crd("kubeovn.io/v1", "Vip", "Cluster");
    let spec = json!({"type": "kube_host_vm_vip", "namespace": "shop", "subnet": "subnet"});
    stack.api.apply(&json!({"apiVersion": "kubeovn.io/v1", "kind": "Vip", "metadata": {"name": "vip"}, "spec": spec}));
    let vip = kube_ovn_host(&stack, &datapath, "vip", None, 14);
    let node = kube_ovn_node_host(&datapath, 1);
    stack.controller(&[]).stop();

    stack.api.apply(&pod("shop/new", "new", 11));
    stack.api.apply(&allow("shop/in", "old", "new", 80));
    let new = kube_ovn_host(&stack, &datapath, "new", None, 11);
    let attachment = kube_ovn_host(&stack, &datapath, "new", BLUE, 13);
    datapath.sync();
    old.misses(new.addresses, 80);
    new.misses(old.addresses, 80);
    assert_can_start(&stack, &new, 11);
    node.reaches(old.addresses, 80);
    attachment.misses(node.addresses, 80);
    vip.reaches(node.addresses, 80);

    // The pod is admitted by the very commit that isolates it.
    let commits = stack.commits();
    let controller = stack.controller(&[]);
    assert_eq!(stack.commits(), commits + 1);
    datapath.sync();
    old.reaches(new.addresses, 80);
    new.reaches(old.addresses, 80);
    old.misses(new.addresses, 8080);
    attachment.reaches(node.addresses, 80);
    old.misses(attachment.addresses, 8080);

    // Nor does a broad Admin Deny stop a pod from starting.
    stack.api.apply(&cluster_policy(
        "all",
        "Admin",
        0,
        json!({"egress": [{"action": "Deny", "to": [{"networks": ["0.0.0.0/0", "::/0"]}]}]}),
    ));
    stack.settle();
    datapath.sync();
    new.misses(old.addresses, 80);
    assert_can_start(&stack, &old, 10);

    controller.stop();
    let stranger = kube_ovn_host(&stack, &datapath, "stranger", None, 12);
    datapath.sync();
    stranger.misses(node.addresses, 80);
    let _relaxed = Controller::spawn(&stack.site, &["--cni=kube-ovn"]).ready();
    datapath.sync();
    stranger.reaches(node.addresses, 80);
    assert!(!stack.rows().mentions("admitted"));
}

#[test]
fn beside_ovn_kubernetes_own_rows_our_verdict_counts() {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db, &namespace("ovn-host-network", json!({"ingress": "host"}))]);
    // Its rows say the opposite of ours on ports 80 and 81.
    stack.add_foreign(
        "pg-add its_deny shop_db -- --tier=2 acl-add its_deny to-lport 1000 'outport == @its_deny' drop \
         -- --tier=2 acl-add its_deny to-lport 1001 'outport == @its_deny && tcp.dst == 81' allow-related",
    );
    // A pod and a node whose ports are in another node's database.
    let mut remote = with(pod("shop/remote", "web", 12), "/spec/nodeName", "n3".into());
    remote["metadata"]["annotations"] =
        json!({"k8s.ovn.org/pod-networks": r#"{"default": {"ip_addresses": ["10.129.0.12/24"]}}"#});
    remote["status"] = json!({"phase": "Running"});
    let annotations =
        json!({"k8s.ovn.org/node-subnets": r#"{"default": ["10.129.0.0/24"]}"#, "k8s.ovn.org/node-id": "7"});
    let from_hosts = json!({"podSelector": app("db"), "ingress": [{"from": [{"namespaceSelector": {"matchLabels": {"ingress": "host"}}}], "ports": [{"port": 443}]}]});
    let from_all_pods = json!({"from": [{"namespaceSelector": {}, "podSelector": {}}], "ports": [{"port": 82}]});
    for object in [
        &remote,
        &with(node("n3", &["192.0.2.3"]), "/metadata/annotations", annotations),
        &allow("shop/in", "web", "db", 80),
        &policy("shop/hosts", from_hosts),
        &policy("shop/all", json!({"podSelector": app("db"), "ingress": [from_all_pods]})),
        &with(pod("shop/agent", "web", 0x7003), "/spec/hostNetwork", true.into()),
    ] {
        stack.api.apply(object);
    }
    let controller = stack.controller(&["--hairpin-address", "169.254.0.5"]);

    assert!(stack.allows(&web, &db, 80));
    assert!(!stack.allows(&web, &db, 81));
    assert!(!stack.allows(&web, &db, 443));
    let mut tracer = stack.tracer();
    let cases = [
        ("10.129.0.12", 80, true),
        ("10.129.0.2", 443, true),
        ("100.64.0.7", 443, true),
        ("10.128.0.6", 443, true),
        ("10.129.0.2", 80, false),
        // A `podSelector`, even an empty one, takes host-network pods by their labels, and takes no node.
        ("10.129.0.2", 82, false),
        ("100.64.0.7", 82, false),
        ("10.128.112.3", 82, true),
        ("10.128.112.3", 80, true),
        ("10.128.112.3", 443, false),
        ("169.254.0.5", 1, true),
        ("169.254.169.5", 1, false),
    ];
    for (source, port, expected) in cases {
        assert_eq!(tracer.delivers(&outside(source), &end(&db, 0), "tcp", port), expected, "{source} to port {port}");
    }
    assert_eq!((controller.metric("pods_waiting_for_port"), controller.warnings()), (0.0, vec![]));
}

#[test]
fn a_wrong_profile_or_a_missing_feature_is_reported_and_cleanup_removes_only_our_rows() {
    let stack = Stack::new(Ovn::Old);
    stack.api.install_crd();
    let cluster =
        cluster_policy("admin", "Admin", 0, json!({"ingress": [{"action": "Deny", "from": [{"namespaces": {}}]}]}));
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([
        &logging(namespace("shop", json!({})), r#"{"deny": "info"}"#),
        &web,
        &db,
        &allow("shop/in", "web", "db", 80),
        &cluster,
    ]);

    let mut strict = stack.spawn(&["--strict-admission"]);
    assert_eq!(strict.daemon.exit_status().code(), Some(1));
    assert_has(&strict.daemon.log(), &["--strict-admission needs ACL tiers"]);

    let wrong = stack.controller(&["--cni", "kube-ovn"]);
    wrong.wait_for_log("2 running pods have no port under --cni kube-ovn, so no policy is enforced on them; their ports match --cni ovn-kubernetes");
    assert_eq!([wrong.metric("cni_mismatch"), wrong.metric("running_pods_without_port")], [1.0, 2.0]);
    wrong.stop();

    // With no tiers, a cluster policy says so and NetworkPolicy works.
    let right = stack.controller(&["--leader-elect"]);
    wait_until("the status says why", || {
        stack.api.get(&api::path(&cluster))["status"]["conditions"][0]["reason"] == "TiersUnsupported"
    });
    assert!(stack.allows(&web, &db, 80));
    assert!(!stack.allows(&web, &db, 81));
    right.wait_for_metric("policies_not_enforced", 1);
    assert_eq!(right.metric("cni_mismatch"), 0.0);
    right.stop();

    let commits = stack.commits();
    assert_has(
        &stdout(&stack.cli(&["cleanup", "--dry-run"])),
        &["Port_Group np_shop_in_", "Meter np_acl_logging_", "Would remove 8 rows"],
    );
    assert_eq!(stack.commits(), commits);
    assert!(stack.cli(&["cleanup"]).status.success());
    assert!(stack.rows().ours().is_empty());
    assert_eq!(stack.commits(), commits + 1);
    assert!(stack.allows(&web, &db, 81));
}
