//! Kube-OVN's VPCs, each an address space of its own, with real packets.

use serde_json::{Value, json};

use crate::cnis::kube_ovn;
use crate::domain_names::{LOCAL_DNS, SERVERS, api_at, only_to, plug_servers};
use crate::support::datapath::{Datapath, Host};
use crate::support::dns::DnsServer;
use crate::support::*;

/// The gateways of the range that the default VPC has too.
const USUAL_RANGE: &str = "10.128.0.1/16 fd00:10::1/64";

/// A router with one subnet, named as Kube-OVN names them, and a namespace with the VPC's name.
fn add_vpc(stack: &Stack, vpc: &str, gateways: &str) {
    stack.site.nbctl(&format!(
        "lr-add {vpc} -- ls-add {vpc}-net -- set Logical_Switch {vpc}-net external_ids:vendor=kube-ovn \
         -- lrp-add {vpc} {vpc}-{vpc}-net {} {gateways} -- lsp-add {vpc}-net {vpc}-net-{vpc} \
         -- set Logical_Switch_Port {vpc}-net-{vpc} type=router addresses=router options:router-port={vpc}-{vpc}-net",
        mac(1)
    ));
    stack.api.apply(&namespace(vpc, json!({"tenant": vpc})));
}

/// The pod's name is its app too.
fn add_pod<'a>(stack: &Stack, datapath: &Datapath<'a>, path: &str, vpc: &str, n: u32) -> Host<'a> {
    let app = path.split_once('/').unwrap().1;
    stack.api.apply(&pod(path, app, n));
    let port = StandInPort::of_kube_ovn(path, None, &format!("{vpc}-net"));
    stack.site.nbctl(&port.add_to(&format!("{vpc}-net"), n));
    datapath.plug(&port.name, n)
}

fn tenant(name: &str) -> Value {
    json!({"matchLabels": {"tenant": name}})
}

fn accepts(path: &str, peer: Value) -> Value {
    policy(path, json!({"podSelector": app("db"), "ingress": [{"from": [peer]}]}))
}

fn red_denies(peer: Value) -> Value {
    let spec = json!({"subject": {"namespaces": tenant("red")}, "ingress": [{"action": "Deny", "from": [peer]}]});
    cluster_policy("guard", "Admin", 1, spec)
}

fn enforce(stack: &Stack, datapath: &Datapath, policy: &Value) {
    stack.api.apply(policy);
    stack.settle();
    datapath.sync();
}

fn explain(stack: &Stack, question: &str) -> String {
    let output = stack.cli(&[&["explain", "--port=80"][..], &question.split(' ').collect::<Vec<_>>()].concat());
    stdout(&output) + &stderr(&output)
}

#[test]
fn a_pod_neither_lends_its_rights_to_its_twin_in_another_vpc_nor_loses_them() {
    let stack = kube_ovn(Ovn::New);
    stack.api.install_crd();
    ["red", "blue"].into_iter().for_each(|vpc| add_vpc(&stack, vpc, USUAL_RANGE));
    let datapath = Datapath::start(&stack.site);
    // Blue's web has the address of red's batch, and the other way round. Red has a pod in blue's VPC too.
    let pods = [("red/db", "red", 10), ("red/web", "red", 11), ("red/batch", "red", 12), ("blue/web", "blue", 12)];
    let [db, web, batch, blue_web] = pods.map(|(path, vpc, n)| add_pod(&stack, &datapath, path, vpc, n));
    let blue_batch = add_pod(&stack, &datapath, "blue/batch", "blue", 11);
    let guest = add_pod(&stack, &datapath, "red/guest", "blue", 13);
    stack.api.apply(&pod("red/guest", "db", 13));
    // The node has the address of red's batch, which must not be let in as the node is.
    stack.api.apply(&node("n1", &ips(12).each_ref().map(String::as_str)));
    let _controller = stack.controller(&[]);

    enforce(&stack, &datapath, &accepts("red/db", json!({"namespaceSelector": {}, "podSelector": app("web")})));
    web.reaches(db.addresses, 80);
    batch.misses(db.addresses, 80);
    blue_web.reaches(guest.addresses, 80);
    blue_batch.misses(guest.addresses, 80);
    assert_has(&explain(&stack, "--from=red/batch --to=red/db"), &["DENIED"]);
    assert_has(&explain(&stack, "--from=10.128.0.11 --to=10.128.0.10 --network=red"), &["ALLOWED", "red/web"]);
    assert_has(&explain(&stack, "--from=blue/web --to=red/db"), &["DENIED", "these VPCs are not connected"]);

    enforce(&stack, &datapath, &red_denies(json!({"namespaces": tenant("blue")})));
    web.reaches(db.addresses, 80);
    blue_web.misses(guest.addresses, 80);

    // While it drains, it keeps what it is allowed and what it is denied.
    stack.api.call("DELETE", &api::path(&pod("red/web", "web", 11)), &json!({"gracePeriodSeconds": 3600}));
    stack.settle();
    datapath.sync();
    web.reaches(db.addresses, 80);
    stack.api.delete(&accepts("red/db", json!({})));
    enforce(&stack, &datapath, &red_denies(json!({"pods": {"podSelector": app("web")}})));
    web.misses(db.addresses, 80);
    batch.reaches(db.addresses, 80);
}

#[test]
fn a_peered_vpc_sees_the_pods_that_its_routes_lead_to() {
    let stack = kube_ovn(Ovn::New);
    add_vpc(&stack, "hub", "10.9.0.1/24 fd00:9::1/64");
    for (vpc, link) in [("red", 1), ("blue", 2)] {
        add_vpc(&stack, vpc, USUAL_RANGE);
        stack.site.nbctl(&format!(
            "lrp-add hub hub-{vpc} 0a:00:00:00:0{link}:01 169.254.{link}.1/30 fd00:{link}::1/64 peer={vpc}-hub \
             -- lrp-add {vpc} {vpc}-hub 0a:00:00:00:0{link}:02 169.254.{link}.2/30 fd00:{link}::2/64 peer=hub-{vpc} \
             -- lr-route-add {vpc} 0.0.0.0/0 169.254.{link}.1 -- lr-route-add {vpc} ::/0 fd00:{link}::1"
        ));
    }
    let route_through = |link: u8| {
        stack.site.nbctl(&format!(
            "lr-route-del hub -- lr-route-add hub 10.128.0.0/16 169.254.{link}.2 -- lr-route-add hub fd00:10::/64 fd00:{link}::2"
        ))
    };
    route_through(1);
    let datapath = Datapath::start(&stack.site);
    let [red, blue] = ["red", "blue"].map(|vpc| add_pod(&stack, &datapath, &format!("{vpc}/web"), vpc, 11));
    stack.api.apply(&with(pod("hub/db", "db", 10), "/status", json!({"phase": "Running"})));
    let port = StandInPort::of_kube_ovn("hub/db", None, "hub-net");
    stack.site.nbctl(&port.add_to("hub-net", 10));
    stack.site.nbctl(&format!("lsp-set-addresses {} '{} 10.9.0.10 fd00:9::a'", port.name, mac(10)));
    let db = datapath.plug_at(&port.name, &mac(10), ["10.9.0.10/24", "fd00:9::a/64"], ["10.9.0.1", "fd00:9::1"]);
    let _controller = stack.controller(&[]);

    enforce(&stack, &datapath, &accepts("hub/db", json!({"namespaceSelector": tenant("red")})));
    red.reaches(db.addresses, 80);
    assert_has(&explain(&stack, "--from=red/web --to=hub/db"), &["ALLOWED"]);
    enforce(&stack, &datapath, &accepts("hub/db", json!({"namespaceSelector": tenant("blue")})));
    red.misses(db.addresses, 80);
    assert_has(&explain(&stack, "--from=blue/web --to=hub/db"), &["DENIED", "not connected"]);

    route_through(2);
    stack.settle();
    datapath.sync();
    blue.reaches(db.addresses, 80);
    assert_has(&closed_up(&stdout(&stack.cli(&["matrix", "--all-pairs"]))), &["blue/web on blue hub/db on hub all"]);
}

#[test]
fn a_subnet_closes_its_range_to_domain_names_for_its_own_vpc_alone() {
    let stack = kube_ovn(Ovn::New);
    stack.api.install_crd();
    stack.api.install_open_crd("kubeovn.io/v1", "Subnet", "Cluster");
    add_vpc(&stack, "red", &format!("{USUAL_RANGE} 192.0.2.254/24 2001:db8::fe/64"));
    add_vpc(&stack, "blue", USUAL_RANGE);
    let spec = json!({"vpc": "red", "cidrBlock": "192.0.2.0/24,2001:db8::/64"});
    stack.api.apply(
        &json!({"apiVersion": "kubeovn.io/v1", "kind": "Subnet", "metadata": {"name": "red-net"}, "spec": spec}),
    );
    let datapath = Datapath::start(&stack.site);
    let [red, blue] = ["red", "blue"].map(|vpc| {
        let web = add_pod(&stack, &datapath, &format!("{vpc}/web"), vpc, 11);
        (plug_servers(&stack, &datapath, &web, &format!("{vpc}-net"), 1).remove(0), web)
    });
    let _dns = DnsServer::start(&stack.site, 60, &api_at(0));
    stack.api.apply(&only_to(&["api.example"]));
    let _controller = stack.controller(&[LOCAL_DNS]);
    wait_until("the name has its addresses", || {
        SERVERS[0].iter().all(|it| stack.site.nbctl("list Address_Set").contains(it))
    });
    datapath.sync();
    blue.1.reaches(blue.0.addresses, 80);
    red.1.misses(red.0.addresses, 80);
}
