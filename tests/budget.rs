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

fn app(number: usize) -> Value {
    json!({"matchLabels": {"app": format!("a{number}")}})
}

/// What `render` has to say about these objects.
fn complaints(objects: impl IntoIterator<Item = Value>) -> String {
    let answer = run("render -f -", Value::from_iter(objects).to_string());
    assert_eq!(answer.status, 0);
    answer.err
}

fn dns() -> Value {
    json!({"to": [{"namespaceSelector": {}}], "ports": [{"port": 53, "protocol": "UDP"}]})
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
        let of_app = |n| policy(n, json!({"podSelector": app(n), "ingress": [{"from": [peer(n)]}], "egress": [dns()]}));
        assert_eq!(complaints((0..700).map(of_app)), "");
    }
}

#[test]
fn two_thousand_applications_may_each_reach_the_internet() {
    let private = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.169.254/32"];
    let internet = json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": private}}], "ports": [{"port": 443}]});
    let of_app = |n| policy(n, json!({"podSelector": app(n), "egress": [internet, dns()]}));
    assert_eq!(complaints((0..2000).map(of_app)), "");
}

#[test]
fn two_thousand_two_hundred_microservices_may_each_have_a_rule_for_seven_callees() {
    let call = |n: usize| json!({"to": [{"podSelector": app(n % 2200)}], "ports": [{"port": 8080}]});
    let of_app = |n| {
        let rules: Value = (n + 1..=n + 7).map(call).chain([dns()]).collect();
        policy(n, json!({"podSelector": app(n), "egress": rules}))
    };
    assert_eq!(complaints((0..2200).map(of_app)), "");
}

#[test]
fn five_hundred_applications_may_each_have_a_label_for_clients_in_other_namespaces() {
    let label = |n| json!({"matchLabels": {format!("client-of-a{n}"): "true"}});
    let on_pods = |n| json!({"namespaceSelector": {}, "podSelector": label(n)});
    let on_namespaces = |n| json!({"namespaceSelector": label(n)});
    for peer in [&on_pods as &dyn Fn(usize) -> Value, &on_namespaces] {
        let of_app = |n| policy(n, json!({"podSelector": app(n), "ingress": [{"from": [peer(n)]}]}));
        assert_eq!(complaints((0..500).map(of_app)), "");
    }
}

#[test]
fn rules_that_would_share_one_flow_are_limited() {
    let rule = |n, ports: Value| json!([{"from": [{"podSelector": app(n)}], "ports": ports}]);
    let with_two_ports = |n| json!({"podSelector": app(n), "ingress": rule(n, json!([{"port": 80}, {"port": 443}]))});
    let with_one_peer = |n| json!({"podSelector": app(n), "ingress": rule(0, json!([{"port": 80}]))});
    for spec in [&with_two_ports as &dyn Fn(usize) -> Value, &with_one_peer] {
        let complaints = complaints((0..1501).map(|n| policy(n, spec(n))));
        assert_has(&complaints, &["shop/p1500", "rules=1500"]);
        assert_eq!(complaints.lines().count(), 1);
    }
}

#[test]
fn no_number_of_pods_displaces_a_policy() {
    let other = |n| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": format!("n{n}")}}});
    let policies = (0..490).map(|n| policy(n, json!({"podSelector": {}, "ingress": [{"from": [other(n)]}]})));
    let pods = (0..550).map(|n| pod("shop", &format!("p{n}"), json!({})));
    assert_eq!(complaints(policies.chain(pods)), "");
}

#[test]
fn no_numbers_of_a_port_name_displace_a_policy() {
    let rule = json!({"from": cidrs(6000), "ports": [{"port": "http"}]});
    let with_number = |number: u16| {
        let mut pod = pod("shop", &format!("on-{number}"), json!({}));
        pod["spec"]["containers"][0]["ports"] = json!([{"name": "http", "containerPort": number}]);
        pod
    };
    let policy = policy(0, json!({"podSelector": {}, "ingress": [rule]}));
    assert_eq!(complaints((80..86).map(with_number).chain([policy])), "");
}

#[test]
fn twenty_peers_of_the_namespace_may_reach_eight_named_ports() {
    let peers: Value = (0..20).map(|n| json!({"podSelector": app(n)})).collect();
    let ports: Value = (0..8).map(|n| json!({"port": format!("p{n}")})).collect();
    assert_eq!(complaints([policy(0, json!({"podSelector": {}, "ingress": [{"from": peers, "ports": ports}]}))]), "");
}

#[test]
fn rules_that_cost_more_than_they_seem_to_are_refused() {
    let one_port = |port| json!([{"port": 2 * port + 1}]);
    let from_namespace = (0..300).map(|n| json!({"from": [{"podSelector": {}}], "ports": one_port(n)})).collect();
    let ports: Value = (0..5000).map(|n| json!({"port": 2 * n + 1})).collect();
    // Each thousand CIDRs have an ACL, which repeats the ports.
    let cut = json!([{"from": cidrs(5000), "ports": ports}]);
    for (rules, limit) in [(from_namespace, "overlap="), (cut, "terms=")] {
        assert_has(&complaints([policy(0, json!({"podSelector": {}, "ingress": rules}))]), &[limit]);
    }
}

#[test]
fn blocks_that_are_merged_anew_are_not_repeats() {
    let rule =
        |n: usize| json!({"from": [{"ipBlock": {"cidr": format!("198.51.{}.0/24", 2 * n)}}], "ports": [{"port": 80}]});
    let of = |n, rules: &[usize]| {
        policy(n, json!({"podSelector": app(n), "ingress": Value::from_iter(rules.iter().copied().map(rule))}))
    };
    let complaint = |last: &[usize]| {
        run("render -f - --namespace-budget rules=2", json!([of(0, &[0]), of(1, &[1]), of(2, last)]).to_string()).err
    };
    assert_eq!(complaint(&[1]), "");
    assert_has(&complaint(&[0, 1]), &["shop/p0002", "rules=2"]);
}

#[test]
fn too_many_pod_selectors_isolate_the_whole_namespace_even_without_rules() {
    let policies = |count| {
        (0..count).map(|n| {
            let expression = json!({"key": format!("k{n}"), "operator": "Exists"});
            policy(n, json!({"podSelector": {"matchExpressions": [expression]}}))
        })
    };
    let flags = " --namespace-budget overlap=4";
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
        let ports: Value = (0..200).map(|n| json!({"port": port(n)})).collect();
        let policy = policy(0, json!({"podSelector": {}, direction: [{side: peers, "ports": ports}]}));
        run("render -f -", policy.to_string()).err
    };
    let (number, name) = (|n| json!(2 * n + 1), |n| json!(format!("p{n}")));
    assert_eq!(complaint(cidrs(7000), &number), "");
    assert!(!complaint(cidrs(30), &name).contains("terms"));
    assert_has(&complaint(cidrs(7000), &name), &["shop/p0000", "terms=25000"]);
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
