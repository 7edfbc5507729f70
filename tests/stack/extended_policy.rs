//! ExtendedNetworkPolicy: its peers with real packets, its CRD, and the commands.

use serde_json::{Value, json};

use crate::domain_names::{LOCAL_DNS, SERVERS, api_at, plug_servers};
use crate::support::asking::*;
use crate::support::datapath::{Datapath, round_trip};
use crate::support::dns::DnsServer;
use crate::support::*;

fn web_may_reach(rules: Value) -> Value {
    extended(&policy("shop/out", json!({"podSelector": app("web"), "policyTypes": ["Egress"], "egress": rules})))
}

fn service(path: &str) -> Value {
    let (namespace, name) = path.split_once('/').unwrap();
    json!({"service": {"namespace": namespace, "name": name}})
}

/// Gives a Service one backend, in both families.
fn serve(stack: &Stack, path: &str, addresses: [&str; 2], ports: &[u16]) {
    for (family, address) in addresses.into_iter().enumerate() {
        stack.api.apply(&slice(&format!("{path}-{family}"), path.split_once('/').unwrap().1, &[address], ports));
    }
}

fn wait_for_reason(stack: &Stack, policy: &Value, reason: &str) {
    wait_until(&format!("the policy is {reason}"), || {
        let policy = stack.api.get(&api::path(policy));
        let condition = &policy["status"]["conditions"][0];
        condition["reason"] == reason && condition["observedGeneration"] == policy["metadata"]["generation"]
    });
}

on_both_versions!(a_pod_reaches_the_api_server_a_service_and_a_domain_as_their_addresses_change);

fn a_pod_reaches_the_api_server_a_service_and_a_domain_as_their_addresses_change(ovn: Ovn) {
    let stack = Stack::new(ovn);
    stack.api.install_extended_crd();
    let dns = DnsServer::start(&stack.site, 1, &api_at(2));
    let rules = json!([
        {"to": [{"apiServer": {}}, service("data/db")]},
        {"to": [{"domainNames": ["api.example"]}], "ports": [{"port": 9090}]},
    ]);
    let policy = web_may_reach(rules);
    let shop = logging(namespace("shop", json!({})), r#"{"allow": "info"}"#);
    stack.create(&[shop, namespace("data", json!({})), pod("shop/web", "web", 10), policy.clone()]);
    serve(&stack, "default/kubernetes", SERVERS[0], &[8080]);
    // A Service of that name in another namespace opens nothing.
    serve(&stack, "shop/db", SERVERS[0], &[80]);
    let controller = stack.controller(&[LOCAL_DNS]);
    wait_for_reason(&stack, &policy, "UnknownService");
    serve(&stack, "data/db", SERVERS[1], &[80]);
    wait_for_reason(&stack, &policy, "Enforced");
    let datapath = Datapath::start(&stack.site);
    let web = datapath.plug("shop_web", 10);
    let servers = plug_servers(&stack, &datapath, &web, "n1", 3);
    let addresses = Vec::from_iter(servers.iter().map(|server| server.addresses));
    stack.settle();
    datapath.sync();

    for (server, open, closed) in [(0, 8080, 80), (1, 80, 8080), (2, 9090, 80)] {
        web.reaches(addresses[server], open);
        web.misses(addresses[server], closed);
    }
    wait_until("the rule logs under its kind", || datapath.log().contains("shop/enp:out:egress:0"));

    // A restart writes nothing, and a new backend is one commit to a set.
    let commits = stack.commits();
    controller.stop();
    let _controller = stack.controller(&[LOCAL_DNS]);
    let acls = || stack.site.nbctl("--columns=_uuid,match list ACL");
    let (before, mut open) = (acls(), web.connect(addresses[1][0], 80));
    stack.api.apply(&slice("data/db-0", "db", &[SERVERS[1][0], SERVERS[2][0]], &[80]));
    stack.settle();
    assert_eq!((stack.commits(), acls()), (commits + 1, before));

    // A terminating backend keeps its connections, and so does one that gains a port.
    let mut ending = slice("data/db-0", "db", &[SERVERS[1][0]], &[80, 8080]);
    ending["endpoints"][0]["conditions"] = json!({"ready": false, "terminating": true});
    stack.api.apply(&ending);
    stack.settle();
    datapath.sync();
    round_trip(&mut open).unwrap();

    serve(&stack, "default/kubernetes", SERVERS[1], &[9090]);
    serve(&stack, "data/db", SERVERS[2], &[80]);
    dns.serve(&api_at(0));
    wait_until("the name has its new address", || {
        stack
            .rows()
            .with("Address_Set", "domain-name", "api.example")
            .iter()
            .filter(|set| SERVERS[0].iter().any(|address| set["addresses"].to_string().contains(address)))
            .count()
            == 2
    });
    stack.settle();
    datapath.sync();
    for (server, open, closed) in [(0, 9090, 8080), (1, 9090, 80), (2, 80, 8080)] {
        web.reaches(addresses[server], open);
        web.misses(addresses[server], closed);
    }
    stack.api.delete(&policy);
    stack.settle();
    assert!(!stack.rows().mentions("data/db"));
}

#[test]
fn service_accounts_and_nodes_add_up_with_network_policies_and_no_label_can_pose_as_an_account() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_extended_crd();
    let as_account = |path, n, account: &str| with(pod(path, "any", n), "/spec/serviceAccountName", account.into());
    let poser = with(
        pod("shop/poser", "any", 13),
        "/metadata/labels",
        json!({"app": "any", "ovn-netpol.io/service-account": "robot"}),
    );
    let pods =
        [pod("shop/db", "db", 10), as_account("shop/robot", 11, "robot"), as_account("lab/robot", 12, "robot"), poser];
    let from = json!([{"serviceAccount": {"name": "robot"}}, {"nodes": {"matchLabels": {"name": "n2"}}}]);
    let spec = json!({"podSelector": app("db"), "ingress": [{"from": from, "ports": [{"port": 80}]}]});
    let policies = [extended(&policy("shop/in", spec)), allow("shop/in", "any", "db", 8080)];
    stack.create([&namespace("lab", json!({})), &node("n2", &["192.0.2.2"])].into_iter().chain(&pods).chain(&policies));
    let _controller = stack.controller(&["--enforce=np"]);
    let datapath = Datapath::start(&stack.site);
    let [db, robot, foreign, poser] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    // Another node sends from its own port on the pod network.
    let other_node = datapath.plug("k8s-n2", 6);
    datapath.sync();

    for (caller, is_named) in [(&robot, true), (&other_node, true), (&foreign, false), (&poser, false)] {
        if is_named { caller.reaches(db.addresses, 80) } else { caller.misses(db.addresses, 80) }
    }
    poser.reaches(db.addresses, 8080);
    other_node.misses(db.addresses, 8080);
    assert_has(
        &exits(0, stack.cli(&["explain", "--from=192.0.2.2", "--to=shop/db", "--port=80"])),
        &["ExtendedNetworkPolicy shop/in"],
    );
    assert_has(&stdout(&stack.cli(&["check"])), &["open-at-start", "Namespace shop"]);
}

#[test]
fn the_api_server_refuses_a_typo_and_a_team_may_write_the_kind() {
    let stack = Stack::new(Ovn::New);
    install_manifests(&stack);
    stack.create([&pod("shop/web", "web", 10)]);
    add_team(&stack, "shop");
    let apply = |spec: Value| {
        let file = stack.site.write("policy.json", extended(&policy("shop/p", spec)).to_string());
        try_run(stack.site.command("kubectl").args(["--kubeconfig=shop.kubeconfig", "apply", "-f", &file]))
    };
    let to = |peer: Value| json!({"egress": [{"to": [peer]}]});
    let on = |port: Value| json!({"egress": [{"ports": [port]}]});

    for typo in [
        to(json!({"servce": {"name": "db"}})),
        to(json!({"service": {"name": "db.data"}})),
        to(json!({"service": {"namespace": "data"}})),
        to(json!({"apiServer": {}, "podSelector": {}})),
        to(json!({"domainNames": ["https://example.com"]})),
        to(json!({"domainNames": []})),
        to(json!({"ipBlock": {"cidr": "10.0.0.0"}})),
        to(json!({"nodes": {"matchExpressions": [{"key": "a", "operator": "In"}]}})),
        to(json!({})),
        json!({"ingress": [{"from": [{"apiServer": {}}]}]}),
        on(json!({"port": "80"})),
        on(json!({"port": 70000})),
        on(json!({"endPort": 80})),
    ] {
        assert!(!apply(typo.clone()).status.success(), "{typo}");
    }
    let peers = json!([{"apiServer": {}}, service("data/db"), {"domainNames": ["*.example.com"]}, {"nodes": {}}]);
    exits(0, apply(json!({"podSelector": app("web"), "egress": [{"to": peers}, {"ports": [{"port": "h2-c"}]}]})));
    assert_has(&stack.site.shell("kubectl -n shop get enp"), &["POD-SELECTOR", "STATUS", "\"app\":\"web\""]);
}

#[test]
fn the_commands_judge_a_service_by_its_selector_and_say_what_they_lack() {
    let stack = Stack::bare(Ovn::New);
    let spec = json!({"selector": {"app": "db"}, "ports": [{"port": 80, "targetPort": 5432}]});
    let db =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "data", "name": "db"}, "spec": spec});
    let assertion =
        |expect, to: Value| json!({"name": "a", "from": [{"podSelector": app("web")}], "to": [to], "expect": expect});
    let test = |assertion| {
        let metadata = json!({"namespace": "shop", "name": "t"});
        json!({"apiVersion": "ovn-netpol.io/v1alpha1", "kind": "ConnectivityTest", "metadata": metadata, "spec": {"assertions": [assertion]}})
    };
    let (web, out) =
        (pod("shop/web", "web", 10), web_may_reach(json!([{"to": [{"apiServer": {}}, service("data/db")]}])));
    let ask = |status, objects: &[&Value], question: &str| {
        let file = stack.site.write("objects.json", json!(objects).to_string());
        closed_up(&exits(status, stack.cli(&[&question.split(' ').collect::<Vec<_>>(), &["-f", &file][..]].concat())))
    };

    let all = [&web, &out, &db, &pod("data/db", "db", 11)];
    assert_has(
        &ask(0, &all, "matrix"),
        &["shop/web data/db 5432/tcp", "192.0.2.1/32 6443/tcp", "192.0.2.1:6443 stands in"],
    );
    ask(0, &all, "explain --from shop/web --to data/svc/db --port 80");
    assert_has(&ask(1, &all, "explain --from shop/web --to data/db --port 81"), &["Service data/db allows 5432/tcp"]);
    // No such pod exists, but one could.
    let closed = test(assertion("Denied", json!({"namespaceSelector": {}})));
    assert_has(&ask(1, &[&web, &out, &db, &closed], "test"), &["any pod with app=db in data", "5432/tcp"]);
    assert_has(&ask(1, &[&web, &out, &closed], "test"), &["Service data/db, whose backends are not fully known"]);

    // A slice that someone has written counts whatever the selector says, and only slices tell of the API server.
    let (vault, api) =
        (pod("data/vault", "vault", 12), slice("default/kubernetes", "kubernetes", &["192.0.2.9"], &[443]));
    let sealed = test(assertion("Denied", json!({"namespaceSelector": {}, "podSelector": app("vault")})));
    assert_has(&ask(1, &[&web, &out, &db, &vault, &sealed], "test"), &["UNDECIDED", "get endpointslice kubernetes"]);
    ask(0, &[&web, &out, &db, &vault, &sealed, &api], "test");
    let written = slice("data/more", "db", &[&ips(12)[0]], &[22]);
    assert_has(
        &ask(1, &[&web, &out, &db, &vault, &sealed, &api, &written], "test"),
        &["data/vault is allowed on 22/tcp"],
    );
    assert_has(&ask(0, &[&web, &out, &db, &vault, &api, &written], "render"), &["tcp.dst == 22"]);
    let on_host = with(pod("data/agent", "db", 13), "/spec/hostNetwork", true.into());
    assert_has(&ask(1, &[&web, &out, &db, &on_host, &sealed, &api], "test"), &["not fully known"]);
    let front_port = web_may_reach(json!([{"to": [service("data/db")], "ports": [{"port": 80}]}]));
    assert_has(&ask(1, &[&web, &front_port, &db], "lint"), &["unknown-port", "narrow the target ports"]);

    let from_nodes =
        extended(&policy("shop/in", json!({"podSelector": {}, "ingress": [{"from": [{"nodes": app("edge")}]}]})));
    let nobody = test(json!({"name": "a", "to": [{"podSelector": {}}], "expect": "Denied"}));
    assert_has(&ask(1, &[&web, &from_nodes, &nobody], "test"), &["node {app=edge} (as a source) -> shop/web"]);
}

#[test]
fn a_suggestion_names_the_api_server_a_service_and_a_domain_and_is_promoted_to_the_extended_kind() {
    let stack = Stack::new(Ovn::New);
    install_manifests(&stack);
    register(&stack, "ovn-netpol", "n1", 9430, Some("ovn-netpol-metrics"));
    stack.create(&[node("n1", &[]), pod("shop/web", "web", 10), staged(&deny("shop/deny", &["Egress"]))]);
    serve(&stack, "default/kubernetes", SERVERS[0], &[8080]);
    serve(&stack, "shop/legacy", SERVERS[1], &[80]);
    // A name is known once some rule has it.
    let _dns = DnsServer::start(&stack.site, 60, &api_at(2));
    let to_name = json!({"podSelector": app("other"), "egress": [{"to": [{"domainNames": ["api.example"]}]}]});
    stack.create(&[pod("shop/other", "other", 11), extended(&policy("shop/other", to_name))]);
    let mut command = stack.site.command(binary());
    let _controller =
        Controller::from_command(&stack.site, command.args(["run", "--listen=:9430", LOCAL_DNS]), 9430).ready();
    let datapath = Datapath::start(&stack.site);
    stack.site.shell("ovs-vsctl set Open_vSwitch . external_ids:hostname=n1");
    let web = datapath.plug("shop_web", 10);
    let servers = plug_servers(&stack, &datapath, &web, "n1", 3);
    exits(0, as_admin(&stack, "wait"));
    web.reaches(servers[0].addresses, 8080);
    web.reaches(servers[1].addresses, 80);
    web.reaches(servers[2].addresses, 80);
    wait_until("the connections are logged", || datapath.log().contains(SERVERS[2][1]));
    wait_for_reason(&stack, &extended(&deny("shop/other", &[])), "Enforced");

    let log = stack.site.write("acl.log", datapath.log());
    let suggestion = stdout(&stack.cli(&["logs", &log, "--suggest", "--extended", "--staged"]));
    assert_has(
        &suggestion,
        &["- apiServer: {}", "- service: {name: legacy, namespace: shop}", "- domainNames: [api.example]"],
    );
    assert!(!suggestion.contains("ipBlock"), "{suggestion}");
    stack.site.shell(&format!("kubectl apply -f {}", stack.site.write("allow.yaml", suggestion)));
    let steps = exits(0, as_admin(&stack, "promote -n shop --force"));
    assert_has(&steps, &["create ExtendedNetworkPolicy allow-web", "create NetworkPolicy deny"]);
    exits(0, as_admin(&stack, "wait"));
    web.reaches(servers[0].addresses, 8080);
    web.misses(servers[0].addresses, 80);
}
