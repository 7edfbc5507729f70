//! AdminNetworkPolicy and BaselineAdminNetworkPolicy, and the choice of kinds.

use serde_json::{Value, json};

use crate::cluster_policy::condition;
use crate::support::datapath::Datapath;
use crate::support::*;

fn rule(action: &str, port: u32) -> Value {
    json!({"action": action, "from": [{"namespaces": {}}], "ports": [{"portNumber": {"port": port}}]})
}

fn shop() -> (Stack, Value, Value) {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db]);
    (stack, web, db)
}

#[test]
fn both_kinds_come_and_go_with_their_crds_and_decide_and_log_real_packets() {
    let (stack, web, db) = shop();
    let datapath = Datapath::start(&stack.site);
    let [client, server] = [&web, &db].map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let controller = stack.controller(&[]);
    let crds = stack.api.install_admin_crds();

    let admin =
        admin_policy("default", 5, json!({"ingress": [rule("Allow", 80), rule("Pass", 8080), rule("Deny", 9090)]}));
    let baseline = baseline_policy(json!({"ingress": [{"action": "Deny", "from": [{"namespaces": {}}]}]}));
    for policy in
        [logging(admin.clone(), r#"{"allow": "info", "pass": "notice"}"#), logging(baseline, r#"{"deny": "alert"}"#)]
    {
        stack.api.apply(&policy);
        assert_eq!(condition(&stack, &policy)["status"], "True");
    }
    datapath.sync();
    client.reaches(server.addresses, 80);
    client.misses(server.addresses, 8080);
    client.misses(server.addresses, 9090);
    for line in [
        r#"name="admin:default:ingress:0", verdict=allow, severity=info"#,
        r#"name="admin:default:ingress:1", verdict=pass, severity=notice"#,
        r#"name="baseline:default:ingress:0", verdict=drop, severity=alert"#,
    ] {
        wait_until(line, || datapath.log().contains(line));
    }
    let explained = stack.cli(&["explain", "--from", "shop/web", "--to", "shop/db", "--port", "8080"]);
    assert_has(
        &stdout(&explained),
        &["pass: AdminNetworkPolicy default, ingress[1]", "deny: BaselineAdminNetworkPolicy default"],
    );

    stack.api.apply(&with(
        admin.clone(),
        "/spec/egress",
        json!([{"action": "Deny", "to": [{"domainNames": ["example.com"]}]}]),
    ));
    assert_has(&condition(&stack, &admin).to_string(), &["\"False\"", "UnsupportedPeer", "denies all traffic"]);
    wait_until("the Event is written", || stack.events("default").contains(&"UnsupportedPeer default".to_owned()));

    crds.iter().for_each(|crd| stack.api.delete(crd));
    wait_until("their rows are gone", || stack.rows().ours().is_empty());
    assert_eq!(controller.warnings().iter().filter(|line| !line.contains("domainNames")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_hundred_rules_keep_their_order_over_the_whole_range_of_priorities_and_across_kinds() {
    let (stack, web, db) = shop();
    stack.api.install_crd();
    stack.api.install_admin_crds();
    // In the order of evaluation. A Pass would skip the rest of a tier, so ports tell the policies apart.
    let policies: [&dyn Fn(Value) -> Value; 9] = [
        &|spec| admin_policy("z", 0, spec),
        &|spec| admin_policy("y", 1, spec),
        &|spec| cluster_policy("same", "Admin", 2, spec),
        &|spec| admin_policy("a", 2, spec),
        &|spec| admin_policy("same", 2, spec),
        &|spec| admin_policy("x", 999, spec),
        &|spec| admin_policy("w", 1000, spec),
        &|spec| cluster_policy("default", "Baseline", 1000, spec),
        &baseline_policy,
    ];
    // Each policy's last rule and the next one's first rule disagree on one port, as do its own second and third rules.
    for (make, i) in policies.into_iter().zip(1..) {
        let (allow, count) =
            if make(json!({}))["kind"] == "ClusterNetworkPolicy" { ("Accept", 25) } else { ("Allow", 100) };
        let mut rules = vec![rule("Deny", 100 + i - 1), rule("Deny", 200 + i), rule(allow, 200 + i)];
        rules.extend((3..count - 1).map(|filler| rule("Deny", 1000 + filler)).chain([rule(allow, 100 + i)]));
        stack.api.apply(&make(json!({"ingress": rules})));
    }
    let controller = stack.controller(&[]);

    let mut tracer = stack.tracer();
    let mut delivered = |ports: std::ops::Range<u16>| -> Vec<_> {
        ports.filter(|port| tracer.delivers(&end(&web, 0), &end(&db, 0), "tcp", *port)).collect()
    };
    assert_eq!(delivered(100..110), Vec::from_iter(101..110));
    assert_eq!(delivered(201..210), [0; 0]);
    assert_eq!(controller.warnings(), [""; 0]);
}

#[test]
fn only_the_chosen_kinds_are_enforced_and_commands_name_the_others() {
    let (mut stack, web, db) = shop();
    stack.api.install_crd();
    stack.api.install_admin_crds();
    let ours = cluster_policy("ours", "Admin", 1, json!({"ingress": [rule("Deny", 80)]}));
    let theirs = admin_policy("theirs", 1, json!({"ingress": [rule("Deny", 81)]}));
    stack.create([&ours, &theirs, &deny("shop/deny", &["Egress"])]);
    let controller = stack.controller(&[]);
    assert_eq!(condition(&stack, &theirs)["status"], "True");
    controller.stop();
    assert!(!stack.allows(&web, &db, 82));

    stack.flags = vec!["--enforce=ClusterNetworkPolicy"];
    let controller = stack.controller(&[]);
    assert_eq!([80, 81, 82].map(|port| stack.allows(&web, &db, port)), [false, true, true]);
    assert!(!controller.metrics().contains("AdminNetworkPolicy"));
    wait_until("its condition is gone", || stack.api.get(&api::path(&theirs))["status"]["conditions"] == json!([]));

    let file = stack.site.write("ours.json", ours.to_string());
    let explain = ["explain", "--from", "shop/web", "--to", "shop/db", "--port", "81"];
    for args in [&explain[..], &["matrix"], &["verify"], &["plan", "-f", &file]] {
        let output = stack.cli(args);
        assert_eq!(output.status.code(), Some(0), "{args:?}");
        let said = stdout(&output) + &stderr(&output);
        assert_has(&said, &["AdminNetworkPolicy is left to the CNI", " NetworkPolicy is left to the CNI"]);
        assert!(!said.contains("BaselineAdminNetworkPolicy"), "{said}");
    }
}

#[test]
fn under_the_released_rbac_it_enforces_what_it_did_and_names_the_missing_verbs() {
    let (stack, web, db) = shop();
    stack.api.install_crd();
    stack.api.install_admin_crds();
    stack.create([
        &allow("shop/in", "web", "db", 80),
        &admin_policy("guard", 1, json!({"ingress": [rule("Deny", 80)]})),
    ]);
    stack.site.shell(
        "kubectl create serviceaccount old
         kubectl create clusterrole old --verb=list,watch --resource=namespaces,nodes,pods,networkpolicies,clusternetworkpolicies
         kubectl create clusterrolebinding old --clusterrole=old --serviceaccount=default:old
         cp kubeconfig old; kubectl --kubeconfig old config set-credentials stack --token $(kubectl create token old)",
    );

    let controller = stack.controller(&["--kubeconfig=old"]);
    assert_eq!([80, 81].map(|port| stack.allows(&web, &db, port)), [true, false]);
    for plural in ["adminnetworkpolicies", "baselineadminnetworkpolicies"] {
        controller.wait_for_log(&format!(r#""list" and "watch" on "{plural}" and "patch" on "{plural}/status""#));
    }
    assert_eq!(controller.metric("watch_up{kind=\"AdminNetworkPolicy\"}"), 0.0);
    let verified = stack.cli(&["verify", "--kubeconfig=old"]);
    assert_eq!(verified.status.code(), Some(0));
    assert_has(&stderr(&verified), &["This answer leaves out AdminNetworkPolicy"]);

    stack.site.shell("kubectl create clusterrolebinding new --clusterrole=cluster-admin --serviceaccount=default:old");
    stack.settle();
    assert!(!stack.allows(&web, &db, 80));

    // If the rights are taken away again, the rows of that kind stay, and the other kinds are still enforced.
    controller.stop();
    stack.site.shell("kubectl delete clusterrolebinding new");
    let other = pod("shop/other", "db", 12);
    stack.create([&other]);
    let _restarted = stack.controller(&["--kubeconfig=old"]);
    assert!(!stack.allows(&web, &db, 80));
    assert_eq!([80, 81].map(|port| stack.allows(&web, &other, port)), [true, false]);
}
