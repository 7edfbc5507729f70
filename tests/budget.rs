//! What the default budget admits, and what becomes of the rest. `tests/stack/tenants.rs` shows it on real OVN.

mod command;

use command::{assert_has, run};
use serde_json::{Value, json};

fn pod(namespace: &str, name: &str, labels: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "c"}]}})
}

fn policy(number: usize, spec: Value) -> Value {
    let metadata = json!({"namespace": "shop", "name": format!("p{number:04}")});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
}

/// Asks about port 80 of `shop/db`.
fn explain(flags: &str, objects: impl IntoIterator<Item = Value>) -> command::Answer {
    let pods = [pod("lab", "client", json!({})), pod("shop", "db", json!({"app": "db"}))];
    let list: Value = pods.into_iter().chain(objects).collect();
    run(&format!("explain -f - --from lab/client --to shop/db --port 80{flags}"), list.to_string())
}

#[test]
fn hundreds_of_applications_with_ordinary_policies_fit_one_namespace() {
    let everyone = |_| json!({"namespaceSelector": {}});
    let own_team = |n: usize| {
        let names = json!([format!("team{n}-dev"), format!("team{n}-prod")]);
        let expression = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": names});
        json!({"namespaceSelector": {"matchExpressions": [expression]}})
    };
    for peer in [&everyone as &dyn Fn(usize) -> Value, &own_team] {
        let policies = (0..700).map(|n| {
            let dns = json!({"to": [{"namespaceSelector": {}}], "ports": [{"port": 53, "protocol": "UDP"}]});
            let subject = json!({"matchLabels": {"app": format!("a{n}")}});
            policy(n, json!({"podSelector": subject, "ingress": [{"from": [peer(n)]}], "egress": [dns]}))
        });
        let answer = run("render -f -", policies.collect::<Value>().to_string());
        assert_eq!((answer.status, answer.err.as_str()), (0, ""));
    }
}

#[test]
fn too_many_pod_selectors_isolate_the_whole_namespace_even_without_rules() {
    let policies = |count| {
        (0..count).map(|n| {
            let expression = json!({"key": format!("k{n}"), "operator": "Exists"});
            policy(n, json!({"podSelector": {"matchExpressions": [expression]}}))
        })
    };
    let flags = " --namespace-budget overlap=2";
    assert_eq!(explain(flags, policies(10)).status, 0);

    let answer = explain(flags, policies(11));
    assert_eq!(answer.status, 1);
    assert_has(&answer.out, &["Isolated by    shop/p0010", "isolates every pod of the namespace"]);
}

fn with_annotation(mut policy: Value, name: &str, value: &str) -> Value {
    policy["metadata"]["annotations"] = json!({format!("ovn.kubernetes.io/{name}"): value});
    policy
}

#[test]
fn a_logged_default_deny_counts_as_a_rule() {
    let render = |count| {
        let logged = |n| with_annotation(policy(n, json!({"podSelector": {}})), "enable_log", "true");
        let list: Value = (0..count).map(logged).collect();
        run("render -f - --cni kube-ovn --namespace-budget rules=3", list.to_string())
    };
    assert_eq!(render(3).err, "");
    assert_has(&render(4).err, &["shop/p0003", "rules"]);
}

#[test]
fn a_policy_for_too_many_networks_allows_nothing() {
    let status = |count| {
        let networks: Vec<String> = (1..count).map(|n| format!("shop/net{n}")).chain(["ovn".into()]).collect();
        let allow_all = policy(0, json!({"podSelector": {}, "ingress": [{}]}));
        explain(" --cni kube-ovn", [with_annotation(allow_all, "network_policy_for", &networks.join(","))]).status
    };
    assert_eq!([16, 17].map(status), [0, 1]);
}

fn cidrs(count: usize) -> Value {
    (0..count).map(|n| json!({"ipBlock": {"cidr": format!("172.16.{}.{}/32", n / 128, n % 128 * 2)}})).collect()
}

#[test]
fn peers_are_charged_once_for_each_named_port_since_ovn_multiplies_them() {
    assert_named_ports_multiply("ingress", "from");
    assert_named_ports_multiply("egress", "to");
}

fn assert_named_ports_multiply(direction: &str, side: &str) {
    let complaint = |peers: Value, port: &dyn Fn(usize) -> Value| {
        let ports: Value = (0..300).map(|n| json!({"port": port(n)})).collect();
        let policy = policy(0, json!({"podSelector": {}, direction: [{side: peers, "ports": ports}]}));
        run("render -f -", policy.to_string()).err
    };
    let (number, name) = (|n| json!(2 * n + 1), |n| json!(format!("p{n}")));
    assert_eq!(complaint(cidrs(7000), &number), "");
    assert!(!complaint(cidrs(30), &name).contains("terms"));
    assert_has(&complaint(cidrs(7000), &name), &["shop/p0000", "terms=10000"]);
    assert_eq!(complaint(json!([{"namespaceSelector": {}}]), &number), "");
    assert_has(&complaint(json!([{"namespaceSelector": {}}]), &name), &["shop/p0000", "overlap=2000"]);
}

#[test]
fn staged_policies_pay_for_the_admin_rules_that_they_repeat() {
    let rule = |r| {
        let names: Value = (0..25).map(|n| format!("n{n}.r{r}.example")).collect();
        json!({"action": "Accept", "to": [{"domainNames": names}]})
    };
    let spec = json!({"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}, "egress": Value::from_iter((0..20).map(rule))});
    let admin = json!({"apiVersion": "policy.networking.k8s.io/v1alpha2", "kind": "ClusterNetworkPolicy", "metadata": {"name": "names"}, "spec": spec});
    let staged = |number| {
        let mut staged = policy(number, json!({"podSelector": {}, "policyTypes": ["Egress"]}));
        (staged["apiVersion"], staged["kind"]) = ("ovn-netpol.io/v1alpha1".into(), "StagedNetworkPolicy".into());
        staged
    };
    let list = json!([admin, staged(0), staged(1), pod("shop", "db", json!({}))]).to_string();
    let copies_and_complaint = |budget| {
        let answer = run(&format!("render -f - -o json --namespace-budget {budget}"), &list);
        (answer.out.matches("ClusterNetworkPolicy names, rule").count(), answer.err)
    };
    assert_eq!(copies_and_complaint("rules=20"), (20, String::new()));
    for budget in ["rules=19", "terms=499"] {
        let (copies, complaint) = copies_and_complaint(budget);
        assert_eq!(copies, 0);
        assert_has(&complaint, &["shop/p0000", budget]);
    }
}
