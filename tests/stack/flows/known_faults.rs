//! Ordinary policies on which `ovn-controller` goes wrong unless their ACLs are written with care. These send real packets.

use serde_json::{Value, json};

use crate::cnis::kube_ovn;
use crate::support::datapath::Datapath;
use crate::support::*;

fn peer(name: &str) -> Value {
    json!({"namespaceSelector": {}, "podSelector": app(name)})
}

fn ingress(path: &str, peers: Value, ports: Value) -> Value {
    policy(path, json!({"podSelector": app("server"), "ingress": [{"from": peers, "ports": ports}]}))
}

/// Two servers in each of `red` and `blue`, as hosts 10 to 13. Then four clients and two strangers in `shop`,
/// and two other pods in `red`.
fn pods() -> Vec<Value> {
    let ports = json!([{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}]);
    let server = |(path, n)| with(pod(path, "server", n), "/spec/containers/0/ports", ports.clone());
    let servers = ["red/s0", "red/s1", "blue/s0", "blue/s1"].into_iter().zip(10..).map(server);
    let others = (14..20).map(|n| pod(&format!("shop/p{n}"), if n < 18 { "client" } else { "stranger" }, n));
    servers.chain(others).chain([pod("red/o0", "other", 20), pod("red/o1", "other", 21)]).collect()
}

/// Relabels a pod of `shop`, and asserts that it can open connections to `red` before and not after.
fn assert_relabel_takes_effect(stack: &Stack, policies: &[Value], (n, app): (u32, &str)) {
    stack.create(&["red", "blue"].map(|name| namespace(name, json!({}))));
    let datapath = Datapath::start(&stack.site);
    let mut hosts = Vec::new();
    for pod in pods() {
        stack.api.apply(&pod);
        let (port, switch) = match (stack.flags.contains(&"--cni=kube-ovn"), text(&pod, "namespace")) {
            (true, "blue") => (StandInPort::of_kube_ovn(&name(&pod), None, "second"), "second"),
            (true, _) => (StandInPort::of_kube_ovn(&name(&pod), None, "subnet"), "subnet"),
            (false, _) => (StandInPort::of_ovn_kubernetes(&name(&pod), None), "n1"),
        };
        stack.site.nbctl(&port.add_to(switch, host(&pod)));
        hosts.push(datapath.plug(&port.name, host(&pod)));
    }
    stack.create(policies);
    let _controller = stack.controller(&[]);
    let (server, client) = (&hosts[0], &hosts[n as usize - 10]);
    let assert_verdict = |is_allowed| {
        stack.settle();
        datapath.sync();
        if is_allowed { client.reaches(server.addresses, 8080) } else { client.misses(server.addresses, 8080) }
    };
    assert_verdict(true);

    stack.api.apply(&pod(&format!("shop/p{n}"), app, n));

    assert_verdict(false);
}

#[test]
fn a_peer_that_loses_its_label_loses_a_rule_for_two_protocols() {
    let both = json!([{"port": 8080}, {"port": 8080, "protocol": "UDP"}]);
    let whole_namespace = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}}]);
    let policies = [
        ingress("red/in", json!([peer("client")]), both),
        ingress("blue/in", whole_namespace, json!([{"port": 8080}])),
    ];
    assert_relabel_takes_effect(&Stack::new(Ovn::New), &policies, (14, "stranger"));
}

#[test]
fn a_peer_that_loses_its_label_loses_a_rule_that_two_switches_share() {
    let stack = kube_ovn(Ovn::New);
    stack.site.nbctl("ls-add second");
    let rule = |path, peer| ingress(path, json!([peer]), json!([{"port": 8080}]));
    // Only the switch of `red` has a second ACL with the same flows.
    let overlapping = with(rule("red/more", json!({"namespaceSelector": {}})), "/spec/podSelector", app("other"));
    let policies = [rule("red/in", peer("client")), rule("blue/in", peer("client")), overlapping];
    assert_relabel_takes_effect(&stack, &policies, (14, "stranger"));
}

#[test]
fn a_new_peer_meets_a_deny_that_lists_a_port_by_number_and_by_name() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_admin_crds();
    let ports = json!([{"portNumber": {"port": 8080}}, {"namedPort": "http"}, {"namedPort": "metrics"}]);
    let rule = json!({"action": "Deny", "from": [{"pods": peer("client")}], "ports": ports});
    let guard = admin_policy("guard", 0, json!({"subject": {"pods": peer("server")}, "ingress": [rule]}));
    assert_relabel_takes_effect(&stack, &[guard], (18, "client"));
}

#[test]
fn an_address_may_move_between_two_peers_of_one_rule() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_staged_crd();
    stack.create(&["red", "blue"].map(|name| namespace(name, json!({}))));
    stack.create(&pods());
    let rule = ingress("red/in", json!([peer("client"), peer("stranger")]), json!([{"port": 8080}]));
    stack.create([&rule, &staged(&deny("red/trial", &["Ingress"]))]);
    let datapath = Datapath::start(&stack.site);
    datapath.claim(&["red_s0", "red_s1"].map(str::to_owned));
    let _controller = stack.controller(&[]);
    for app in ["client", "stranger", "client"] {
        stack.api.apply(&pod("shop/p14", app, 14));
        stack.settle();
        flows::assert_flows_follow_rows(&stack.site, &datapath, app);
    }
}
