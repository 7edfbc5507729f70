//! `logs` on files alone.

mod command;

use command::{Answer, assert_has, run};
use serde_json::{Value, json};

const TIME: &str = "2026-03-01T10:00:00.500Z";

fn pod(name: &str, labels: Value, address: &str, created: &str) -> Value {
    let owner = json!([{"kind": "StatefulSet", "name": name, "controller": true}]);
    let metadata = json!({"namespace": "shop", "name": format!("{name}-0"), "labels": labels, "creationTimestamp": created, "ownerReferences": owner});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {"podIP": address}})
}

fn policy(namespace: &str, name: &str) -> Value {
    let spec = json!({"podSelector": {}, "ingress": [{"ports": [{"port": 1}]}]});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

fn cluster() -> Vec<Value> {
    let old = "2026-01-01T00:00:00Z";
    let service = json!({"selector": {"app": "db"}, "clusterIP": "10.96.0.5", "ports": [{"port": 5432}]});
    let admin = json!({"priority": 1, "subject": {"namespaces": {}}, "egress": [{"name": "no-smtp", "action": "Deny", "to": [{"networks": ["192.0.2.0/24"]}]}]});
    vec![
        pod("web", json!({"app": "web", "statefulset.kubernetes.io/pod-name": "web-0"}), "10.128.0.11", old),
        pod("db", json!({"app": "db"}), "10.128.0.12", old),
        pod("young", json!({"app": "young"}), "10.128.0.13", "2026-03-02T00:00:00Z"),
        pod("twin", json!({"app": "young"}), "10.128.0.14", old),
        policy("shop", "some"),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": "db"}, "spec": service}),
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}, "status": {"addresses": [{"type": "InternalIP", "address": "172.16.0.1"}]}}),
        json!({"apiVersion": "policy.networking.k8s.io/v1alpha1", "kind": "AdminNetworkPolicy", "metadata": {"name": "guard"}, "spec": admin}),
    ]
}

fn message(name: &str, side: &str, packet: &str) -> String {
    format!(
        "|00007|acl_log(ovn_pinctrl0)|INFO|name=\"{name}\", verdict=drop, severity=alert, direction={side}-lport: {packet}"
    )
}

fn tcp(from: &str, to: &str, port: u32) -> String {
    format!("tcp,vlan_tci=0x0000,nw_src={from},nw_dst={to},nw_frag=no,tp_src=40000,tp_dst={port},tcp_flags=syn")
}

fn denied(from: &str, to: &str, port: u32) -> String {
    format!("{TIME}{}\n", message("shop:ingress:default-deny", "to", &tcp(from, to, port)))
}

fn logs(flags: &str, objects: &[Value], log: impl AsRef<[u8]>) -> Answer {
    let folder = tempfile::tempdir().unwrap();
    let [cluster, file] = ["cluster.json", "acl.log"].map(|name| folder.path().join(name));
    std::fs::write(&cluster, json!(objects).to_string()).unwrap();
    std::fs::write(&file, log).unwrap();
    run(format!("logs -f {} {} {flags}", cluster.display(), file.display()).trim(), "")
}

fn rows(objects: &[Value], log: impl AsRef<[u8]>) -> Vec<Value> {
    logs("-o json", objects, log).out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_line_is_read_however_it_was_collected() {
    let message = message("shop:ingress:default-deny", "to", &tcp("10.128.0.11", "10.128.0.12", 5432));
    for line in [
        format!("{TIME}{message}"),
        format!("\u{feff}{TIME}{message}\r\n"),
        format!("[pod/ovnkube-node-x/ovn-controller] {TIME}{message}"),
        format!("[pod/ovnkube-node-x/ovn-controller] 2026-03-01T10:00:07.123456789Z {TIME}{message}"),
        format!("2026-03-01T11:00:00.500000+0100 n1 ovn-controller[7]: ovs{message}"),
        format!("Sun 2026-03-01 10:00:00.5 UTC n1 ovn-controller[7]: ovs{message}"),
        format!("1772359200.500000 n1 ovn-controller[7]: ovs{message}"),
        json!({"__REALTIME_TIMESTAMP": "1772359200500000", "MESSAGE": format!("ovs{message}")}).to_string(),
        json!({"log": format!("{TIME}{message}\n")}).to_string(),
    ] {
        let expected = json!({
            "count": 1, "first": "2026-03-01T10:00:00.5Z", "last": "2026-03-01T10:00:00.5Z", "verdict": "denied", "direction": "ingress",
            "from": {"kind": "workload", "name": "shop/statefulset/web", "address": null},
            "to": {"kind": "workload", "name": "shop/statefulset/db", "address": null},
            "protocol": "tcp", "port": 5432, "service": "shop/svc/db", "midstream": false,
            "policies": ["NetworkPolicy shop/some"], "rule": null, "reason": "no ingress rule in shop/some",
        });
        assert_eq!(rows(&cluster(), &line), [expected], "{line}");
    }
    let of_syslog = rows(&cluster(), format!("Jan  1 10:00:00 n1 ovn-controller[7]: ovs{message}"));
    assert_has(of_syslog[0]["first"].as_str().unwrap(), &[":00Z"]);
}

#[test]
fn lines_are_grouped_and_other_lines_ignored() {
    let line = denied("10.128.0.11", "10.128.0.12", 5432);
    let noise = [
        b"\xff\x00 binary\n".to_vec(),
        format!("{}\n", "x".repeat(200_000)).into_bytes(),
        line[..line.len() - 18].into(),
    ];
    let log = [line.replace("10:00:00", "10:05:00").into_bytes(), line.clone().into_bytes(), noise.concat()].concat();
    let answer = logs("", &cluster(), log);
    assert_has(
        &answer.out,
        &[
            "2      10:00:00  10:05:00  denied   shop/statefulset/web  shop/statefulset/db (svc/db)  5432/tcp",
            "on 2026-03-01",
        ],
    );
    assert_has(&answer.err, &["1 of the ACL log's lines are cut short"]);
    assert_has(&logs("", &cluster(), "hello\n").err, &["no line of an ACL log"]);
    assert_has(&logs("-n other", &cluster(), &line).out, &["No connection was logged."]);
    let compressed = logs("", &cluster(), b"\x1f\x8b\x08");
    assert_eq!(compressed.status, 2);
    assert_has(&compressed.err, &["acl.log is compressed; pipe it through zcat"]);
}

#[test]
fn an_address_that_is_no_known_pods_is_said_to_be_so() {
    let log = ["10.128.0.13", "10.128.0.99", "203.0.113.7", "172.16.0.1"]
        .map(|from| denied(from, "10.128.0.12", 80))
        .concat();
    let log = log + &denied("10.128.0.11", "10.96.0.5", 5432);
    let said = [
        "10.128.0.13 (its pod, of shop/statefulset/young, is younger than the line)",
        "10.128.0.99 (unknown: no pod has it now)",
        "203.0.113.7 (unknown: outside the cluster)",
        "node n1 (172.16.0.1)",
        "shop/svc/db",
    ];
    assert_has(&logs("", &cluster(), &log).out, &said);
    let suggestion = logs("--suggest", &cluster(), &log);
    assert_has(
        &suggestion.out,
        &["{cidr: \"203.0.113.7/32\"}  # Outside the cluster", "{cidr: \"172.16.0.1/32\"}  # A node"],
    );
    assert!(!suggestion.out.contains("cidr: \"10."), "{}", suggestion.out);
    assert_eq!(suggestion.err.matches("Left out").count(), 3);
}

#[test]
fn the_names_of_both_cnis_acls_are_read() {
    let (rule, isolation) = ("NetworkPolicy shop/some, ingress[0]", "no ingress rule in shop/some");
    let admin = "AdminNetworkPolicy guard, egress[0] \"no-smtp\"";
    for (name, side, reason) in [
        ("shop/some:ingress:0", "to", rule),
        ("NP:shop:some:Ingress:0", "to", rule),
        ("np/some.shop/ingress/IPv4/0", "to", rule),
        ("np/some.shop/ingress/IPv6/0/ipBlock", "to", rule),
        ("NP:shop:Ingress", "to", isolation),
        ("shop/some", "to", isolation),
        ("admin:guard:egress:0", "from", admin),
        ("ANP:guard:Egress:0", "from", admin),
        ("anp/guard/egress/IPv4/0", "from", admin),
        ("EF:shop:3", "from", "EgressFirewall shop/default, egress[3]"),
        ("ovn-default", "to", "ACL \"ovn-default\""),
    ] {
        assert_eq!(
            rows(&cluster(), message(name, side, &tcp("10.128.0.11", "10.128.0.12", 1)))[0]["reason"],
            reason,
            "{name}"
        );
    }
}

#[test]
fn long_names_tell_their_policies_apart_and_short_ones_are_whole() {
    let namespace = "a-namespace-with-a-rather-long-name";
    let names =
        ["allow-everything-that-comes-from-the-east", "allow-everything-that-comes-from-the-west", "exactly-fitting-1"];
    let objects = names.map(|name| policy(namespace, name));
    let rendered: Value = serde_json::from_str(&run("render -f - -o json", json!(objects).to_string()).out).unwrap();
    for name in names {
        let groups = rendered["Port_Group"].as_array().unwrap();
        let group = groups.iter().find(|group| group["external_ids"]["ovn-netpol/policy"] == name).unwrap();
        let logged = group["acls"][0]["name"].as_str().unwrap();
        assert_eq!(logged.len(), 63);
        assert_eq!(logged.contains('~'), name != names[2], "{logged}");
        let row = &rows(&objects, message(logged, "to", &tcp("10.0.0.1", "10.0.0.2", 1)))[0];
        assert_eq!(row["reason"], format!("NetworkPolicy {namespace}/{name}, ingress[0]"));
    }
}

#[test]
fn a_suggestion_is_small_and_has_dns_apart() {
    let egress = |packet: &str| message("shop:egress:default-deny", "from", packet) + "\n";
    let udp = |port| egress(&format!("udp,nw_src=10.128.0.11,nw_dst=198.51.100.2,tp_src=9,tp_dst={port}"));
    let to_outside = ["198.51.100.4", "198.51.100.5"]
        .map(|to| [80, 81, 82, 443].map(|port| egress(&tcp("10.128.0.11", to, port))).concat());
    let out = logs("--suggest --staged", &cluster(), [udp(53), udp(123), to_outside.concat()].concat()).out;
    let expected = r#"kind: StagedNetworkPolicy
metadata:
  namespace: shop
  name: allow-web
spec:
  podSelector: {matchLabels: {app: web}}
  policyTypes: [Egress]
  egress:
    # DNS. Long answers need TCP too, which was not logged.
    - to:
        - ipBlock: {cidr: "198.51.100.2/32"}  # Outside the cluster. Check whose it is, and whether it can change.
      ports: [{port: 53, protocol: UDP}]
    - to:
        - ipBlock: {cidr: "198.51.100.4/31"}  # Outside the cluster. Check whose it is, and whether it can change.
      ports: [{port: 80, protocol: TCP, endPort: 82}, {port: 443, protocol: TCP}]
"#;
    assert_has(&out, &[expected, "rate-limited", "Nothing isolates its egress yet"]);
}

#[test]
fn what_no_exact_rule_can_allow_is_left_out_with_the_reason() {
    let log = [
        denied("10.128.0.14", "10.128.0.12", 80),
        denied("10.128.0.11", "10.128.0.12", 50000).replace("=syn", "=syn|ack"),
        message("shop:ingress:default-deny", "to", "icmp,nw_src=10.128.0.11,nw_dst=10.128.0.12,icmp_type=8\n"),
        message("admin:guard:egress:0", "from", &tcp("10.128.0.11", "192.0.2.1", 25)) + "\n",
        message("EF:shop:0", "from", &tcp("10.128.0.11", "198.51.100.1", 25)) + "\n",
        (0..250).map(|host| denied(&format!("203.0.113.{host}"), "10.128.0.12", 80)).collect(),
    ];
    let reasons = [
        "no lasting label tells shop/statefulset/twin from shop/statefulset/young",
        "may have been a reply",
        "only a rule for all ports",
        "an ACL that is of no NetworkPolicy",
        "with 250 outside addresses",
        "a rule of the Admin tier denies it",
    ];
    let answer = logs("--suggest", &cluster(), log.concat());
    assert_has(&answer.out, &reasons);
    assert_has(&answer.err, &reasons);
    assert!(!answer.out.contains("apiVersion"), "{}", answer.out);
}

#[test]
fn a_staged_policy_changes_no_answer_until_it_is_asked_for() {
    let mut staged = policy("shop", "some");
    (staged["kind"], staged["apiVersion"]) = ("StagedNetworkPolicy".into(), "ovn-netpol.io/v1alpha1".into());
    staged["spec"]["ingress"][0]["ports"][0]["port"] = 2.into();
    let files = json!([cluster(), [staged]]).to_string();
    let status = |flags: &str| run(&format!("explain -f - --from shop/web --to shop/db --port {flags}"), &files).status;
    assert_eq!(["1", "2", "1 --staged", "2 --staged", "2 --staged --enforce np"].map(status), [0, 1, 1, 0, 0]);
    assert_has(
        &run("plan --base - --staged", &files).out,
        &["NetworkPolicy shop/some is changed.", "+ ", "2/tcp", "- ", "1/tcp"],
    );
    assert_has(&run("render -f -", &files).out, &["tier 0 0", "ct.new", "pass log(info)"]);
    assert!(!run("render -f - --enforce np", &files).out.contains("ct.new"));
}

#[test]
fn a_suggestion_to_enforce_leans_on_no_staged_rule() {
    let trial = |name, ingress| {
        let (metadata, spec) =
            (json!({"namespace": "shop", "name": name}), json!({"podSelector": {}, "ingress": ingress}));
        json!({"apiVersion": "ovn-netpol.io/v1alpha1", "kind": "StagedNetworkPolicy", "metadata": metadata, "spec": spec})
    };
    let objects = [&cluster()[..2], &[trial("deny", json!([])), trial("allow-db", json!([{}]))]].concat();
    let log =
        denied("10.128.0.11", "10.128.0.12", 80).replace("default-deny\", verdict=drop", "staged-deny\", verdict=pass");
    assert_has(&logs("--suggest", &objects, &log).out, &["name: allow-db\n", "Nothing isolates its ingress yet"]);
    assert_has(&logs("--suggest --staged", &objects, &log).out, &["There is no policy to suggest."]);
}

#[test]
fn an_address_that_two_vpcs_have_is_named_by_the_tenant_whose_acl_logged_it() {
    let in_vpc = |vpc: &str, name: &str, address| {
        let mut pod = pod(name, json!({"app": name}), address, "2026-01-01T00:00:00Z");
        pod["metadata"]["namespace"] = vpc.into();
        pod["metadata"]["annotations"] = json!({"ovn.kubernetes.io/logical_router": vpc});
        pod
    };
    let objects = [
        in_vpc("blue", "batch", "10.0.0.2"),
        in_vpc("blue", "cache", "10.0.0.3"),
        in_vpc("blue", "spare", "10.0.0.4"),
        in_vpc("shop", "web", "10.0.0.2"),
        in_vpc("shop", "db", "10.0.0.3"),
        policy("shop", "some"),
    ];
    let log =
        denied("10.0.0.2", "10.0.0.3", 80) + &denied("10.0.0.4", "10.0.0.3", 81) + &denied("10.0.0.2", "10.0.0.4", 82);
    for flags in ["--cni=kube-ovn", "--cni=kube-ovn --suggest"] {
        let out = logs(flags, &objects, &log).out;
        assert!(out.contains("web") && !out.contains("blue"), "{out}");
    }
    let of_unknown_acl = format!("{TIME}{}\n", message("theirs", "to", &tcp("10.0.0.2", "10.0.0.3", 80)));
    assert_has(&logs("--cni=kube-ovn", &objects, of_unknown_acl).out, &["pods of several networks have it"]);
}

#[test]
fn a_line_of_an_indented_record_is_read_whole_or_not_at_all() {
    let line = denied("10.128.0.11", "10.128.0.12", 5432);
    let record = json!({"log": line, "stream": "stdout"});
    assert_eq!(rows(&cluster(), format!("{record:#}")), rows(&cluster(), &line));
    let answer = logs("--suggest --fail-on-left-out", &cluster(), json!([record]).to_string());
    assert_has(&answer.err, &["1 of the ACL log's lines"]);
    assert_eq!(answer.status, 1);
}

#[test]
fn a_late_udp_reply_gets_no_rule_and_can_fail_the_command() {
    let suggest = |flags: &str, source, destination| {
        let packet = format!("udp,nw_src=10.128.0.11,nw_dst=10.128.0.12,tp_src={source},tp_dst={destination}");
        let log = format!("{TIME}{}\n", message("shop:ingress:default-deny", "to", &packet));
        let answer = logs(&format!("--suggest {flags}"), &cluster(), log);
        (answer.status, answer.out.contains("apiVersion"))
    };
    assert_eq!([(53, 2049), (123, 41000)].map(|(from, to)| suggest("--fail-on-left-out", from, to)), [(1, false); 2]);
    assert_eq!(suggest("", 53, 41000), (0, false));
    let requests = [(41000, 53), (123, 123), (900, 2049), (41000, 51820), (5353, 5353)];
    assert_eq!(requests.map(|(from, to)| suggest("--fail-on-left-out", from, to)), [(0, true); 5]);
}

#[test]
fn a_label_is_used_only_for_a_reason() {
    let suggest = |labels: Value, more: &[Value]| {
        let objects =
            [cluster(), vec![pod("step", labels, "10.128.0.20", "2026-01-01T00:00:00Z")], more.to_vec()].concat();
        logs("--suggest", &objects, denied("10.128.0.20", "10.128.0.12", 5432)).out
    };
    let mut labels =
        json!({"workflows.argoproj.io/workflow": "etl-x7", "topology.kubernetes.io/zone": "a", "role": "etl"});
    assert_has(&suggest(labels.clone(), &[]), &["shop/statefulset/step has no lasting label"]);
    let metadata = json!({"namespace": "shop", "name": "step"});
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": {"role": "etl"}}});
    let template = json!({"metadata": {"labels": {"role": "etl"}}, "spec": {"containers": []}});
    let workload =
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": {"template": template}});
    for reason in [service, workload] {
        assert_has(&suggest(labels.clone(), &[reason]), &["podSelector: {matchLabels: {role: etl}}"]);
    }
    labels["workflows.argoproj.io/workflow-template"] = "etl".into();
    assert_has(&suggest(labels, &[]), &["workflow-template", ": etl}}"]);
}

#[test]
fn a_pod_that_has_finished_gets_a_rule_for_the_time_that_it_ran_though_another_has_its_address_now() {
    let with_end = |time: &str| {
        let mut job = pod("report", json!({"app": "report"}), "10.128.0.13", "2026-03-01T09:00:00Z");
        job["status"]["phase"] = "Succeeded".into();
        job["status"]["containerStatuses"] = json!([{"state": {"terminated": {"finishedAt": time}}}]);
        logs("--suggest", &[cluster(), vec![job]].concat(), denied("10.128.0.13", "10.128.0.12", 5432)).out
    };
    assert_has(&with_end("2026-03-01T10:00:00Z"), &["- podSelector: {matchLabels: {app: report}}"]);
    assert_has(&with_end("2026-03-01T09:59:59Z"), &["it is not known which workload had the address"]);
}
