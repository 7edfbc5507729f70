//! What works under Kube-OVN's own enforcement must go on working, or `check` must say so.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use serde_json::{Value, json};

use crate::check::{assert_findings, check};
use crate::cnis::{add_kube_ovn_port, kube_ovn, kube_ovn_host, kube_ovn_node_host};
use crate::packets::{VIPS, add_service};
use crate::support::datapath::Datapath;
use crate::support::*;

#[test]
fn while_any_policy_exists_a_node_reaches_its_pods_past_a_security_group() {
    let stack = kube_ovn(Ovn::New);
    stack.add_foreign(
        "--tier=2 acl-add subnet to-lport 2003 'ip4.src == 100.64.0.0/16 || ip6.src == fd00:64::/64' drop",
    );
    // That is the priority of a security group's default deny. A private subnet's is lower.
    stack.api.apply(&pod("shop/web", "web", 10));
    let datapath = Datapath::start(&stack.site);
    let web = kube_ovn_host(&stack, &datapath, "web", None, 10);
    let [own_node, other_node] = [1, 2].map(|number| kube_ovn_node_host(&datapath, number));
    let _controller = stack.controller(&[]);
    datapath.sync();
    own_node.misses(web.addresses, 80);

    stack.api.apply(&deny("default/unrelated", &["Ingress"]));
    stack.settle();
    datapath.sync();
    own_node.reaches(web.addresses, 80);
    other_node.misses(web.addresses, 80);
}

#[test]
fn check_names_a_renamed_default_vpc() {
    let stack = kube_ovn(Ovn::New);
    stack.api.apply(&annotated(pod("shop/web", "web", 10), "ovn.kubernetes.io/logical_router", "main"));
    add_kube_ovn_port(&stack, "web", None, 10);
    assert_findings(&check(&stack, &[]), &[("wrong-flag", "--cluster-router")]);
    assert_findings(&check(&stack, &["--cluster-router=main"]), &[]);
}

#[test]
fn strict_admission_lets_in_the_gateway_port_of_a_node_with_a_dot_in_its_name() {
    let stack = kube_ovn(Ovn::New);
    stack.api.apply(&pod("shop/web", "web", 10));
    let datapath = Datapath::start(&stack.site);
    let web = kube_ovn_host(&stack, &datapath, "web", None, 10);
    let gateway =
        StandInPort { name: "n1.example".to_owned(), external_ids: [("vendor".into(), "kube-ovn".into())].into() };
    stack.site.nbctl(&gateway.add_to("subnet", 20));
    let gateway = datapath.plug(&gateway.name, 20);
    let _controller = stack.controller(&["--strict-admission"]);
    datapath.sync();
    gateway.reaches(web.addresses, 80);
    web.reaches(gateway.addresses, 80);
}

#[test]
fn a_switch_that_tracks_no_connections_is_reported_and_the_advice_makes_a_deny_cut_them() {
    let stack = kube_ovn(Ovn::New);
    stack.add_foreign("acl-del subnet");
    stack.api.apply(&pod("shop/web", "web", 10));
    stack.api.apply(&pod("shop/db", "db", 11));
    let datapath = Datapath::start(&stack.site);
    let [web, db] = [("web", 10), ("db", 11)].map(|(name, n)| kube_ovn_host(&stack, &datapath, name, None, n));
    let _controller = stack.controller(&[]);
    let advice = "{direction: to-lport, priority: 1, match: nd, action: allow-related}";
    assert_findings(&check(&stack, &[]), &[(r#"untracked-switch ["Logical_Switch subnet"]"#, advice)]);

    stack.add_foreign("--tier=2 acl-add subnet to-lport 1 nd allow-related");
    assert_findings(&check(&stack, &[]), &[]);
    datapath.sync();
    let listener = db.inside(|| TcpListener::bind((db.addresses[0], 7000)).unwrap());
    let mut client = web.inside(|| std::net::TcpStream::connect((db.addresses[0], 7000)).unwrap());
    let (mut server, _) = listener.accept().unwrap();
    stack.api.apply(&policy("shop/deny", json!({"podSelector": app("db")})));
    stack.settle();
    datapath.sync();
    // The server speaks first. Its client's answer is what the deny must stop.
    server.write_all(b"?").unwrap();
    client.set_read_timeout(Some(Duration::from_millis(400))).unwrap();
    let _ = client.read(&mut [0]);
    client.write_all(b"!").unwrap();
    server.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    assert!(server.read(&mut [0]).is_err());
}

#[test]
fn without_a_load_balancer_check_and_explain_say_that_a_selector_misses_a_service() {
    let stack = kube_ovn(Ovn::New);
    let egress = |peer: Value| {
        policy("shop/out", json!({"podSelector": app("web"), "policyTypes": ["Egress"], "egress": [{"to": [peer]}]}))
    };
    let spec = json!({"clusterIP": VIPS[0], "selector": {"app": "api"}, "ports": [{"port": 80, "targetPort": 8080}]});
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": "api"}, "spec": spec});
    let by_selector = egress(json!({"podSelector": app("api")}));
    for object in [&pod("shop/web", "web", 10), &pod("shop/api", "api", 11), &service, &by_selector] {
        stack.api.apply(object);
    }
    add_kube_ovn_port(&stack, "web", None, 10);
    add_kube_ovn_port(&stack, "api", None, 11);
    let _controller = stack.controller(&[]);
    let question = ["explain", "--from=shop/web", "--to=shop/svc/api", "--port=80"];
    assert_findings(&check(&stack, &[]), &[(r#"no-load-balancer ["NetworkPolicy shop/out"]"#, "--enable-lb")]);
    assert_has(&stdout(&stack.cli(&question)), &["DENIED", "no OVN load balancer"]);

    stack.api.apply(&egress(json!({"ipBlock": {"cidr": format!("{}/32", VIPS[0])}})));
    assert_has(&stdout(&stack.cli(&question)), &["ALLOWED", "no OVN load balancer"]);

    stack.api.apply(&by_selector);
    add_service(&stack.site, "subnet", 11);
    assert_findings(&check(&stack, &[]), &[]);
    assert_has(&stdout(&stack.cli(&question)), &["ALLOWED"]);

    // With no database to read, only the Subnet can tell.
    let mut without_database = stack.site.command(binary());
    without_database.env_remove("OVN_NB_DB").args(question).args(["--no-inherit", "--cni=kube-ovn"]);
    assert_has(&run(&mut without_database), &["ALLOWED", "holds only if the source's subnet has OVN load balancers"]);
    stack.api.install_open_crd("kubeovn.io/v1", "Subnet", "Cluster");
    let spec = json!({"cidrBlock": "10.128.0.0/16", "enableLb": false});
    stack
        .api
        .apply(&json!({"apiVersion": "kubeovn.io/v1", "kind": "Subnet", "metadata": {"name": "subnet"}, "spec": spec}));
    assert_has(&stdout(&try_run(&mut without_database)), &["DENIED", "no OVN load balancer"]);
}
