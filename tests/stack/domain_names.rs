//! Egress by DNS name, with a real DNS server and real packets.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::datapath::{Datapath, Host, round_trip};
use crate::support::dns::DnsServer;
use crate::support::rpc::atoms;
use crate::support::*;

pub const LOCAL_DNS: &str = "--dns-server=127.0.0.1";
/// The addresses of three servers outside the cluster.
pub const SERVERS: [[&str; 2]; 3] =
    [["192.0.2.1", "2001:db8::1"], ["192.0.2.2", "2001:db8::2"], ["192.0.2.3", "2001:db8::3"]];

/// Pods may reach these names on port 80, and nothing else.
pub fn only_to(names: &[&str]) -> Value {
    let protocols = json!([{"tcp": {"destinationPort": {"number": 80}}}]);
    let accept = json!({"action": "Accept", "to": [{"domainNames": names}, {"networks": ["198.51.100.0/24"]}], "protocols": protocols});
    let deny = json!({"action": "Deny", "to": [{"networks": ["0.0.0.0/0", "::/0"]}]});
    cluster_policy("egress", "Admin", 1, json!({"egress": [accept, deny]}))
}

fn stack_with(policy: &Value) -> (Stack, Value) {
    let (stack, web) = (Stack::new(Ovn::New), pod("shop/web", "web", 10));
    stack.api.install_crd();
    stack.create([&web, policy]);
    (stack, web)
}

/// The pod, and the first `count` servers.
fn plug_in<'a>(stack: &Stack, datapath: &Datapath<'a>, count: usize) -> (Host<'a>, Vec<Host<'a>>) {
    let web = datapath.plug("shop_web", 10);
    let servers = plug_servers(stack, datapath, &web, "n1", count);
    (web, servers)
}

/// Puts the first `count` servers on the switch of a pod, and on its link.
pub fn plug_servers<'a>(
    stack: &Stack,
    datapath: &Datapath<'a>,
    pod: &Host,
    switch: &str,
    count: usize,
) -> Vec<Host<'a>> {
    let site = &stack.site;
    let on_link = |host: &Host, nets: [&str; 2]| {
        host.inside(|| nets.map(|net| site.shell(&format!("ip route add {net} dev eth0"))))
    };
    on_link(pod, ["192.0.2.0/24", "2001:db8::/64"]);
    let plug = |(n, [v4, v6]): (u32, [&str; 2])| {
        let port = format!("server{n}-{switch}");
        stack.site.nbctl(&format!("lsp-add {switch} {port} -- lsp-set-addresses {port} '{} {v4} {v6}'", mac(n)));
        let server = datapath.plug_at(
            &port,
            &mac(n),
            [&format!("{v4}/24"), &format!("{v6}/64")],
            ["192.0.2.254", "2001:db8::fe"],
        );
        on_link(&server, ["10.128.0.0/16", "fd00:10::/64"]);
        server
    };
    (100..).zip(SERVERS).take(count).map(plug).collect()
}

pub fn api_at(server: usize) -> [(&'static str, &'static str); 2] {
    SERVERS[server].map(|address| ("api.example", address))
}

#[track_caller]
fn wait_for_addresses(stack: &Stack, name: &str, expected: &[&str]) {
    wait_until(&format!("{name} has {expected:?}"), || {
        let rows = stack.rows();
        let sets = rows.with("Address_Set", "domain-name", name);
        let found: BTreeSet<_> = sets.iter().flat_map(|set| atoms(&set["addresses"])).collect();
        sets.len() == 2 && found == expected.iter().copied().collect()
    });
}

#[track_caller]
fn wait_for_status(stack: &Stack, policy: &Value, parts: &[&str]) {
    wait_until(&format!("the status says {parts:?}"), || {
        let status = stack.api.get(&api::path(policy))["status"].to_string();
        parts.iter().all(|part| status.contains(part))
    });
}

#[test]
fn a_cached_answer_outlasts_rotation_an_outage_a_restart_and_a_failover() {
    let policy = logging(only_to(&["WWW.example."]), r#"{"allow": "info"}"#);
    let (stack, _) = stack_with(&policy);
    let datapath = Datapath::start(&stack.site);
    let (web, servers) = plug_in(&stack, &datapath, 3);
    let dns = DnsServer::start(&stack.site, 1, &api_at(0));
    let flags = [LOCAL_DNS, "--dns-grace=3000", "--leader-elect"];
    let first = stack.controller(&flags);
    wait_for_addresses(&stack, "www.example", &SERVERS[0]);
    wait_for_status(&stack, &policy, &[r#""status":"True""#]);
    datapath.sync();
    web.reaches(servers[0].addresses, 80);
    web.misses(servers[0].addresses, 8080);
    web.misses(servers[1].addresses, 80);

    // The client has the first answer cached, and goes on using it.
    let acls =
        |rows: audit::Rows| rows.table("ACL").map(|(uuid, acl)| (uuid.to_owned(), acl.clone())).collect::<Vec<_>>();
    let (before, commits) = (acls(stack.rows()), stack.commits());
    dns.serve(&[api_at(1)[0], api_at(0)[1]]);
    let held = [SERVERS[0][0], SERVERS[0][1], SERVERS[1][0]];
    wait_for_addresses(&stack, "www.example", &held);
    assert_eq!(stack.commits(), commits + 1);
    assert_eq!(acls(stack.rows()), before);
    datapath.sync();
    web.reaches([servers[0].addresses[0], servers[1].addresses[0]], 80);
    assert!(stack.cli(&["verify"]).status.success());

    let log = stack.site.write("acl.log", datapath.log());
    let without_database = run(stack.site.command(binary()).env_remove("OVN_NB_DB").args(["logs", &log]));
    assert_has(&without_database, &["allowed  shop/web  www.example  80/tcp  ClusterNetworkPolicy egress, egress[0]"]);
    let explained = stack.cli(&["explain", "--from=shop/web", "--to=www.example", "--port=80"]);
    assert_has(
        &stdout(&explained),
        &["ALLOWED", "-> www.example (192.0.2.1)", "egress[0], for www.example", "ovn-trace"],
    );

    drop(dns);
    wait_for_status(&stack, &policy, &["UnresolvedName", "The name www.example cannot be resolved"]);
    first.wait_for_metric(r#"dns_names{state="failing"}"#, 1);

    // Neither of these has ever had an answer. Each writes its token, and nothing else.
    let commits = stack.commits();
    first.stop();
    let restarted = stack.controller(&flags);
    restarted.wait_for_metric("dns_addresses", 3);
    let standby = stack.controller(&flags);
    restarted.stop();
    standby.wait_for_metric("dns_addresses", 3);
    assert_eq!(stack.commits(), commits + 2);

    let _dns = DnsServer::start(&stack.site, 1, &api_at(2));
    wait_for_addresses(&stack, "www.example", &[&held[..], &SERVERS[2]].concat());
    datapath.sync();
    web.reaches(servers[0].addresses, 80);
    web.reaches(servers[2].addresses, 80);
}

#[test]
fn an_address_that_expires_stops_only_new_connections() {
    let policy = only_to(&["api.example"]);
    let (stack, _) = stack_with(&policy);
    let datapath = Datapath::start(&stack.site);
    let (web, servers) = plug_in(&stack, &datapath, 2);
    let dns = DnsServer::start(&stack.site, 1, &api_at(0));
    let controller = stack.controller(&[LOCAL_DNS, "--dns-grace=1", "--dns-outage=4"]);
    wait_for_addresses(&stack, "api.example", &SERVERS[0]);
    datapath.sync();
    let mut streams = servers[0].addresses.map(|address| web.connect(address, 80));

    dns.serve(&[]);
    wait_for_addresses(&stack, "api.example", &[]);
    wait_for_status(&stack, &policy, &["UnresolvedName", "does not exist"]);
    controller.wait_for_metric(r#"dns_names{state="not-found"}"#, 1);
    datapath.sync();
    web.misses(servers[0].addresses, 80);
    streams.iter_mut().for_each(|stream| (0..3).for_each(|_| round_trip(stream).unwrap()));

    dns.serve(&api_at(1));
    wait_for_addresses(&stack, "api.example", &SERVERS[1]);
    drop(dns);
    wait_for_addresses(&stack, "api.example", &[]);

    // To take the name out of the rule does cut its connections.
    stack.api.apply(&only_to(&["other.example"]));
    stack.settle();
    datapath.sync();
    streams[0].set_read_timeout(Some(std::time::Duration::from_millis(400))).unwrap();
    assert!(round_trip(&mut streams[0]).is_err());
}

#[test]
fn the_clusters_dns_is_asked_and_no_answer_opens_the_cluster() {
    let policy = only_to(&["many.example", "evil.example"]);
    let (mut stack, web) = stack_with(&policy);
    let db = pod("shop/db", "db", 11);
    let node = with(node("n9", &["172.16.0.9"]), "/spec", json!({"podCIDRs": ["10.244.9.0/24"]}));
    stack.create([&db, &node]);
    stack.flags = vec!["--cluster-cidr=10.250.0.0/16", "--dns-allow-cidr=10.250.1.0/24"];
    let controller = stack.controller(&[]);
    wait_for_status(&stack, &policy, &["UnresolvedName", "give --dns-server"]);

    // These do not fit in one datagram, so the reply is truncated.
    let many: Vec<_> = (1..=150).map(|host| format!("203.0.113.{host}")).collect();
    let inside =
        ["10.128.0.11", "fd00:10::b", "172.16.0.9", "10.244.9.7", "10.96.3.4", "10.250.0.1", "169.254.169.254"];
    let outside = ["10.250.1.1", "10.128.0.12"];
    let of_evil = inside.into_iter().chain(outside).map(|address| ("evil.example", address));
    let records: Vec<_> = many.iter().map(|address| ("many.example", address.as_str())).chain(of_evil).collect();
    stack.site.shell("ip address add 10.96.0.10/32 dev lo");
    let _dns = DnsServer::start(&stack.site, 30, &records);
    let spec = json!({"clusterIP": "10.96.0.10", "ports": [{"port": 53, "protocol": "UDP"}]});
    stack.api.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "kube-system", "name": "kube-dns"}, "spec": spec}));
    wait_for_addresses(&stack, "many.example", &many.iter().map(String::as_str).collect::<Vec<_>>());
    wait_for_addresses(&stack, "evil.example", &outside);
    wait_for_status(&stack, &policy, &["IgnoredAnswer", "evil.example has an address inside the cluster"]);
    controller.wait_for_metric("dns_ignored_addresses", 7);
    assert!(!stack.allows(&web, &db, 80));

    // A pod that gets such an address takes it from the name. One that only claims it in an annotation does not.
    let claim = json!({"default": {"ip_address": "10.250.1.1/24"}}).to_string();
    stack.api.apply(&with(
        annotated(pod("shop/thief", "thief", 13), "k8s.ovn.org/pod-networks", claim),
        "/status",
        Value::Null,
    ));
    stack.create([&pod("shop/new", "new", 12)]);
    wait_for_addresses(&stack, "evil.example", &outside[..1]);
}

#[test]
fn a_wildcard_needs_a_resolver_object_of_either_form() {
    let policy = only_to(&["*.cdn.example", "api.example"]);
    let (stack, web) = stack_with(&policy);
    let _dns = DnsServer::start(&stack.site, 30, &api_at(0));
    stack.api.apply(&namespace("ovn-netpol", json!({})));
    let _controller = stack.controller(&[LOCAL_DNS, "--dns-grace=1"]);
    let reaches = |address: &str| stack.tracer().delivers(&end(&web, 0), &outside(address), "tcp", 80);
    let explain = |name: &str| stack.cli(&["explain", "--from=shop/web", "--port=80", "--to", name]).status.code();
    wait_for_status(&stack, &policy, &["UnservedWildcard", "no DNSNameResolver CRD"]);
    wait_for_addresses(&stack, "api.example", &SERVERS[0]);
    assert_eq!(["192.0.2.1", "198.51.100.1", "192.0.2.2"].map(reaches), [true, true, false]);
    assert_eq!(explain("a.cdn.example"), Some(1));

    for (api, scope) in [("network.openshift.io/v1alpha1", "Namespaced"), ("kubeovn.io/v1", "Cluster")] {
        stack.api.apply(&policy);
        stack.api.install_open_crd(api, "DNSNameResolver", scope);
        let list = || stack.api.get(&format!("/apis/{api}/dnsnameresolvers"))["items"].as_array().unwrap().clone();
        let objects = wait_for("each name has its object", || Some(list()).filter(|objects| objects.len() == 2));
        wait_for_status(&stack, &policy, &[r#""status":"True""#, "only one label"]);
        assert_eq!(["a.cdn.example", "a.b.cdn.example", "cdn.example"].map(explain), [0, 1, 1].map(Some));

        // The test plays the CoreDNS plugin.
        let status = |name: &str, address: &str, ttl: u32| {
            let record = |ip, time| json!({"ip": ip, "ttlSeconds": ttl, "lastLookupTime": time});
            let records = [
                record(address, jiff::Timestamp::now().to_string()),
                record("192.0.2.99", "2020-01-01T00:00:00Z".to_owned()),
            ];
            let revived = [record("192.0.2.98", jiff::Timestamp::now().to_string())];
            let failed = json!({"dnsName": "b.cdn.example.", "resolvedAddresses": revived, "resolutionFailures": 1});
            json!({"resolvedNames": [{"dnsName": name, "resolvedAddresses": records}, failed]})
        };
        let wildcard = objects.iter().find(|object| object["spec"]["name"] == "*.cdn.example.").unwrap();
        if scope == "Namespaced" {
            let metadata = json!({"namespace": "shop", "name": "forged"});
            stack.api.apply(&with(
                with(wildcard.clone(), "/metadata", metadata),
                "/status",
                status("a.cdn.example.", "192.0.2.66", 600),
            ));
        }
        let exact = objects.iter().find(|object| object["spec"]["name"] == "api.example.").unwrap();
        stack.api.call("PATCH", &api::path(exact), &json!({"status": status("api.example.", "192.0.2.3", 600)}));
        stack.api.call("PATCH", &api::path(wildcard), &json!({"status": status("a.cdn.example.", "192.0.2.2", 600)}));
        wait_for_addresses(&stack, "*.cdn.example", &["192.0.2.2"]);
        wait_for_addresses(&stack, "api.example", &[SERVERS[0][0], SERVERS[0][1], "192.0.2.3"]);
        assert!(reaches("192.0.2.2"));
        let line = "x|acl_log|INFO|name=\"cluster:egress:egress:1\", verdict=drop, severity=alert: udp,nw_src=10.128.0.10,nw_dst=192.0.2.2,tp_dst=7";
        assert_has(&stdout(&stack.cli(&["logs", &stack.site.write("acl.log", line)])), &["a.cdn.example"]);

        stack.api.delete(&policy);
        wait_until("our objects are gone", || list().iter().all(|object| text(object, "name") == "forged"));
        let crd = format!("dnsnameresolvers.{}", api.split('/').next().unwrap());
        stack.site.shell(&format!("kubectl delete crd {crd}"));
    }
}

#[test]
fn on_openshift_a_wildcard_is_reported_as_unserved_and_gets_no_object() {
    let policy = only_to(&["*.cdn.example"]);
    let (stack, _) = stack_with(&policy);
    stack.api.apply(&namespace("ovn-netpol", json!({})));
    stack.api.install_open_crd("network.openshift.io/v1alpha1", "DNSNameResolver", "Namespaced");
    let _controller = stack.controller(&[LOCAL_DNS]);
    let objects = || stack.site.shell("kubectl get -A -o name dnsnameresolvers").lines().count();
    wait_until("the name has its object", || objects() == 1);

    stack.api.apply(&openshift_node("n1"));
    wait_for_status(&stack, &policy, &["UnservedWildcard", "OpenShift's DNS"]);
    wait_until("the object is gone", || objects() == 0);
    let explained = stack.cli(&["explain", "--from=shop/web", "--port=80", "--to=a.cdn.example"]);
    assert_has(&stdout(&explained), &["DENIED", "OpenShift's DNS"]);
}

#[test]
fn the_status_and_the_commands_follow_the_addresses_that_a_name_has() {
    let policy = only_to(&["api.example"]);
    let (stack, _) = stack_with(&policy);
    let _dns = DnsServer::start(&stack.site, 3000, &[("api.example", "10.128.0.12")]);
    let _controller = stack.controller(&[LOCAL_DNS]);
    wait_for_addresses(&stack, "api.example", &["10.128.0.12"]);

    let deny = json!({"egress": [{"action": "Deny", "to": [{"networks": ["10.128.0.12/32"]}]}]});
    let file = stack.site.write("deny.json", cluster_policy("first", "Admin", 0, deny).to_string());
    assert_has(&stdout(&stack.cli(&["plan", "-f", &file])), &["-> api.example"]);

    let squatter = pod("shop/squatter", "squatter", 12);
    stack.create([&squatter]);
    wait_for_status(&stack, &policy, &["IgnoredAnswer"]);
    wait_for_addresses(&stack, "api.example", &[]);
    let explained = stack.cli(&["explain", "--from=shop/web", "--to=api.example", "--port=80"]);
    assert_eq!(explained.status.code(), Some(2));
    assert_has(&stderr(&explained), &["the database has no address for api.example"]);
    stack.api.delete(&squatter);
    stack.site.nbctl("lsp-del shop_squatter");
    wait_for_status(&stack, &policy, &[r#""status":"True""#]);
}
