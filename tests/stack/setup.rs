//! Starting, stopping, bad set-up and awkward input.

use serde_json::{Value, json};

use crate::support::process::Daemon;
use crate::support::*;

on_both_versions!(any_name_that_kubernetes_accepts_works);

fn any_name_that_kubernetes_accepts_works(ovn: Ovn) {
    let stack = Stack::new(ovn);
    let (home, long) = (format!("0{}", "n".repeat(62)), "p".repeat(252));
    let names = ["a.b".to_owned(), "a-b".to_owned(), "9".to_owned(), format!("{long}1"), format!("{long}2")];
    let client = pod(&format!("{home}/{long}c"), "client", 10);
    let servers: Vec<_> =
        names.iter().zip(11..).map(|(name, n)| pod(&format!("{home}/{name}"), &format!("s{n}"), n)).collect();
    stack.create([&logging(namespace(&home, json!({})), r#"{"allow": "info"}"#), &client].into_iter().chain(&servers));
    for (name, n) in names.iter().zip(11..) {
        let (peer, port) = (json!({"podSelector": app("client")}), json!({"port": n}));
        let rule = json!({"from": [peer, peer], "ports": [port, port]});
        stack.api.apply(&policy(
            &format!("{home}/{name}"),
            json!({"podSelector": app(&format!("s{n}")), "ingress": [rule, rule]}),
        ));
    }
    let controller = stack.controller(&[]);

    let mut tracer = stack.tracer();
    for (server, port) in servers.iter().flat_map(|server| (11..16).map(move |port| (server, port))) {
        assert_eq!(tracer.delivers(&end(&client, 0), &end(server, 0), "tcp", port), u32::from(port) == host(server));
    }
    let found = stack.site.nbctl(&format!(
        "--bare --columns=name find ACL external_ids:ovn-netpol/namespace={home} external_ids:ovn-netpol/policy={long}2"
    ));
    assert_eq!(found.split_whitespace().count(), 2, "{found}");
    assert_eq!(controller.warnings(), [""; 0]);
}

#[test]
fn a_bad_log_level_gets_one_warning_and_one_event_and_enforcement_goes_on() {
    let stack = Stack::new(Ovn::New);
    let pods = [pod("shop/web", "web", 10), pod("shop/db", "db", 11)];
    stack.create(pods.iter().chain([&deny("shop/deny", &["Ingress"]), &allow("shop/in", "web", "db", 80)]));
    let controller = stack.controller(&[]);
    let severities = |purpose_of_rule| {
        let rows = stack.rows();
        let severity = |purpose| rpc::atoms(&rows.with("ACL", "purpose", purpose)[0]["severity"]).concat();
        [severity("default-deny"), severity(purpose_of_rule)]
    };

    for round in 0..3 {
        stack.api.apply(&logging(
            namespace("shop", json!({"round": round.to_string()})),
            r#"{"deny": "loud", "allow": "info"}"#,
        ));
        stack.settle();
    }
    assert_eq!(severities("rule-log"), ["", "info"]);
    assert!(stack.allows(&pods[0], &pods[1], 80));
    assert!(!stack.allows(&pods[0], &pods[1], 81));
    assert_has(&stack.site.nbctl("meter-list"), &["np_acl_logging", "(fair)", "drop: 20 pktps"]);
    let [warning] = &controller.warnings()[..] else { panic!("{:?}", controller.warnings()) };
    assert_has(warning, &["Namespace shop", "\"loud\"", "alert, warning, notice, info, debug"]);

    // A restart reports it again, before the next thing. By that one's Event, a repeat would be there.
    controller.stop();
    let controller = stack.controller(&[]);
    stack.api.apply(&logging(namespace("shop", json!({})), "{"));
    let events = || stack.api.get("/api/v1/namespaces/shop/events")["items"].as_array().unwrap().clone();
    wait_until("bad JSON has its Event", || {
        events().iter().any(|event| event["message"].as_str().unwrap().contains("not a JSON object"))
    });
    assert_eq!(
        events().iter().map(|event| event["reason"].as_str().unwrap()).collect::<Vec<_>>(),
        ["InvalidLogAnnotation"; 2]
    );
    stack.settle();
    assert_eq!(severities("shared-rule"), ["", ""]);
    assert!(!stack.site.nbctl("meter-list").contains("np_"));
    assert_eq!(controller.warnings().len(), 2);
}

#[test]
fn bad_set_up_is_named_with_its_fix_and_is_never_ready() {
    let stack = Stack::new(Ovn::New);
    let site = &stack.site;
    let expect = |args: &[&str], parts: &[&str]| {
        let controller = stack.spawn(args);
        controller.wait_for_log(parts[0]);
        assert_has(&controller.daemon.log(), parts);
        assert_eq!([controller.status("/healthz"), controller.status("/readyz")], [Some(200), Some(503)]);
        controller
    };
    let socket = |name: &str| format!("unix:{}", site.path(name).display());

    expect(&["--nb-db", &socket("ovnsb_db.sock")], &["has OVN_Southbound", "point --nb-db at the northbound database"])
        .stop();

    let mut schema: Value =
        serde_json::from_slice(&std::fs::read(site.ovn_home().join("share/ovn/ovn-nb.ovsschema")).unwrap()).unwrap();
    schema["tables"]["ACL"]["columns"].as_object_mut().unwrap().remove("options").unwrap();
    let schema = site.write("old.ovsschema", schema.to_string());
    let _old = Daemon::start(site.server("ovnnb_db_old").env("NB_SCHEMA", schema), site.path("old.log"));
    expect(&["--nb-db", &socket("ovnnb_db_old.sock")], &["no column ACL.options", "OVN 23.03 or later"]).stop();

    let waiting = expect(
        &["--nb-db", "tcp:127.0.0.1:6641", "--log-format", "json"],
        &["tcp:127.0.0.1:6641: cannot connect", "is --nb-db right?"],
    );
    let _late = site.serve_database("ovnnb_db_late", &["--remote=ptcp:6641:127.0.0.1"]);
    let log = waiting.ready().daemon.log();
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string()));

    site.shell(
        "kubectl create serviceaccount half
         kubectl create clusterrole half --verb=list,watch --resource=namespaces,nodes,networkpolicies
         kubectl create clusterrole pods --verb=list --resource=pods
         for role in half pods; do kubectl create clusterrolebinding $role --clusterrole=$role --serviceaccount=default:half; done
         cp kubeconfig half; kubectl --kubeconfig half config set-credentials stack --token $(kubectl create token half)",
    );
    let limited =
        expect(&["--kubeconfig", "half"], &["cannot watch pods", "grant the RBAC verb \"watch\" on \"pods\""]);
    // While there is no ClusterNetworkPolicy CRD, no right to it is needed.
    site.shell("kubectl patch clusterrole pods --type json -p '[{\"op\": \"add\", \"path\": \"/rules/0/verbs/-\", \"value\": \"watch\"}]'");
    limited.ready().stop();

    for (args, cause) in [
        (&["--nb-db", "127.0.0.1:6641"][..], "write unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT"),
        (&["--nb-db", "ssl:127.0.0.1:6641"], "needs --private-key, --certificate and --ca-cert"),
        (&["--cni", "calico"], "ovn-kubernetes, kube-ovn"),
        (&["--listen", "9430"], "expected IP:PORT"),
        (&["--kubeconfig", "missing"], "cannot use the kubeconfig missing"),
    ] {
        let output = stack.cli(&[&["run"], args].concat());
        assert_eq!(output.status.code(), Some(2));
        assert_has(&stderr(&output), &[cause]);
    }
}

#[test]
fn the_demo_runs_and_leaves_nothing_behind() {
    let site = Site::new(Ovn::New);
    let mut demo = site.command(root().join("hack/demo"));
    let output = run(demo.env("OVN_NETPOL", binary()).env("TMPDIR", site.path("")));
    assert_has(
        &output,
        &["staged   shop/web", "name: allow-db", "5432/tcp  denied", "DENIED  shop/web", "denied   shop/web"],
    );
    let folder = site.path("").display().to_string();
    let mentions = |process: std::fs::DirEntry| {
        std::fs::read(process.path().join("environ")).is_ok_and(|text| String::from_utf8_lossy(&text).contains(&folder))
    };
    assert!(!std::fs::read_dir("/proc").unwrap().flatten().any(mentions));
}

#[test]
fn a_debug_log_follows_an_event_to_its_commit() {
    let stack = Stack::new(Ovn::New);
    stack.create([&pod("shop/db", "db", 11), &allow("shop/in", "web", "db", 80)]);
    let controller = stack.controller(&["--log-level=debug"]);
    let start = controller.daemon.log().len();

    stack.api.apply(&pod("shop/db", "web", 11));
    controller.wait_for_log("committed transaction=2");
    let log = controller.daemon.log();
    let steps: Vec<_> = log[start..].lines().map(|line| line.split_once("DEBUG ").unwrap().1).collect();
    assert_eq!(
        steps,
        [
            "queued object=Pod shop/db lock=Namespace shop",
            "attempt{lock=Namespace shop}:pod{object=Pod shop/db}: changed",
            "sent transaction=2 locks=\"Namespace shop\" operations=5",
            "committed transaction=2 locks=\"Namespace shop\" operations=5",
        ]
    );
}
