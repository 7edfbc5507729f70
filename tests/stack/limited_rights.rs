//! The commands for a user who may read only a part of the cluster.

use std::process::Output;

use serde_json::{Value, json};

use crate::plugin::{netpol, shop};
use crate::support::*;

/// Makes the contexts' user one who has no right but to read the controller's flags.
fn become_tenant(stack: &Stack) {
    stack.api.install_crd();
    stack.api.install_admin_crds();
    stack.site.shell(&format!(
        "kubectl apply -k {}/manifests/base; kubectl wait --for condition=Established crd --all
         kubectl -n shop create serviceaccount tenant
         kubectl --kubeconfig contexts config set-credentials stack --token $(kubectl -n shop create token tenant)",
        root().display()
    ));
}

/// Lets the tenant get and list these resources in one namespace or, given none, in all.
fn grant(stack: &Stack, namespace: Option<&str>, resources: &str) {
    let (role, scope) = namespace.map_or(("clusterrole", String::new()), |it| ("role", format!("-n {it}")));
    let (first, ask) = (resources.split(',').next().unwrap(), if scope.is_empty() { "-A" } else { &scope });
    stack.site.shell(&format!(
        "kubectl {scope} create {role} {first} --verb get,list --resource {resources}
         kubectl {scope} create {role}binding {first} --{role} {first} --serviceaccount shop:tenant"
    ));
    let can_list = format!("kubectl --kubeconfig contexts --context shop auth can-i list {first} {ask} || true");
    wait_until("the right holds", || stack.site.shell(&can_list) == "yes");
}

fn ask(stack: &Stack, from: &str, to: &str, port: u16) -> Output {
    netpol(stack, &format!("explain --context shop --from {from} --to {to} --port {port}"))
}

fn explain(stack: &Stack, from: &str, to: &str, port: u16) -> String {
    let output = ask(stack, from, to, port);
    assert!(matches!(output.status.code(), Some(0 | 1)), "{}", stderr(&output));
    stdout(&output)
}

fn refusal(stack: &Stack, from: &str, to: &str, port: u16) -> String {
    let output = ask(stack, from, to, port);
    assert_eq!(output.status.code(), Some(2), "{}", stdout(&output));
    stderr(&output)
}

fn service(namespace: &str, name: &str, app: &str) -> Value {
    let spec = json!({"selector": {"app": app}, "ports": [{"port": 5432}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

const DOUBT: &str = "(by what you may read)";
const CLUSTER_POLICIES: &str = "clusternetworkpolicies,adminnetworkpolicies,baselineadminnetworkpolicies";

#[test]
fn a_tenant_can_explain_their_own_pods_and_is_told_what_was_not_seen() {
    let stack = shop();
    become_tenant(&stack);
    grant(&stack, Some("shop"), "pods,services,networkpolicies,namespaces");
    let address = stack.api.apply(&service("shop", "sql", "db"))["spec"]["clusterIP"].as_str().unwrap().to_owned();
    let _controller = stack.controller(&["--acl-log-rate=7"]);
    wait_until("the tenant sees the flags", || stdout(&netpol(&stack, "version --context shop")).contains("rate=7"));

    let notes = [DOUBT, "sees only shop", "You may not read ClusterNetworkPolicy", "can overrule this verdict"];
    let answer = explain(&stack, "deploy/web", "sts/db", 5432);
    assert_has(&answer, &[&["ALLOWED", "NetworkPolicy shop/db"], &notes[..]].concat());
    for to in ["sql", "svc/sql", "shop/services/sql", "sql.shop", "sql.shop.svc", &address] {
        assert_has(&explain(&stack, "pod/debug", to, 5432), &[&["DENIED", "Service shop/sql"], &notes[..]].concat());
    }
    let answer: Value = serde_json::from_str(&explain(&stack, "deploy/web -o json", "sts/db", 5432)).unwrap();
    assert_eq!(answer["partial"], true);
    assert!(answer["unseen"].as_array().unwrap().contains(&json!("ClusterNetworkPolicy")));
    assert_has(
        &refusal(&stack, "other/debug", "sts/db", 5432),
        &["needs the pods and NetworkPolicies of other and shop"],
    );
    assert_has(&refusal(&stack, "deploy/web -A", "sts/db", 5432), &["name yours with -n"]);
}

#[test]
fn an_end_in_another_namespace_is_read_or_else_put_in_doubt() {
    let stack = shop();
    stack.create([&service("other", "tools", "debug"), &allow("other/closed", "nobody", "debug", 1)]);
    become_tenant(&stack);
    grant(&stack, None, CLUSTER_POLICIES);
    grant(&stack, Some("shop"), "pods,services,networkpolicies,extendednetworkpolicies.ovn-netpol.io,namespaces");
    grant(&stack, Some("other"), "services");
    assert!(!explain(&stack, "deploy/web", "sts/db", 5432).contains(DOUBT));
    assert_has(&explain(&stack, "deploy/web", &ips(13)[0], 5432), &[DOUBT]);
    assert_has(
        &refusal(&stack, "deploy/web", "tools.other", 5432),
        &["needs the pods and NetworkPolicies of shop and other"],
    );
    grant(&stack, Some("other"), "pods,networkpolicies,extendednetworkpolicies.ovn-netpol.io");
    assert_has(&explain(&stack, "deploy/web", "tools.other", 5432), &["DENIED", "Service other/tools"]);
}

#[test]
fn a_reader_of_the_whole_cluster_is_told_of_a_kind_that_they_may_not_list() {
    let stack = shop();
    become_tenant(&stack);
    grant(&stack, None, "pods,services,networkpolicies,namespaces,nodes,clusternetworkpolicies");
    assert_has(&explain(&stack, "deploy/web", "sts/db", 5432), &["ALLOWED", DOUBT, "leaves out AdminNetworkPolicy"]);
}

#[test]
fn a_tenant_gets_no_verdict_that_depends_on_labels_that_they_may_not_read() {
    let stack = shop();
    let by_labels = |name: &str, port: u16, operator: &str| {
        let selector = json!({"matchExpressions": [{"key": "tier", "operator": operator, "values": ["prod"]}]});
        with(allow(name, "debug", "db", port), "/spec/ingress/0/from/0/namespaceSelector", selector)
    };
    stack.create([
        &namespace("shop", json!({"tier": "prod"})),
        &by_labels("shop/from-prod", 80, "In"),
        &by_labels("shop/from-others", 81, "NotIn"),
    ]);
    become_tenant(&stack);
    for namespace in ["shop", "other"] {
        grant(&stack, Some(namespace), "pods,networkpolicies");
    }
    for port in [80, 81] {
        assert_has(&refusal(&stack, "pod/debug", "db", port), &["may depend on the labels of the namespace shop"]);
    }
    let notes = ["No selector for them changes this verdict"];
    assert_has(&explain(&stack, "deploy/web", "db", 5432), &[&["ALLOWED"], &notes[..]].concat());
    assert_has(&explain(&stack, "deploy/web", "db", 80), &["DENIED"]);

    // Only the labels of the source's namespace count for these rules.
    grant(&stack, Some("other"), "namespaces");
    assert_has(&explain(&stack, "other/debug", "shop/db", 80), &["DENIED"]);
    assert_has(&explain(&stack, "other/debug", "shop/db", 81), &["ALLOWED"]);
}

#[test]
fn a_tenant_can_use_matrix_plan_and_logs_and_is_told_what_was_not_seen() {
    let stack = shop();
    become_tenant(&stack);
    grant(&stack, Some("shop"), "pods,services,networkpolicies,namespaces");
    let unseen = ["sees only shop", "You may not read ClusterNetworkPolicy"];
    let run = |args: &str| {
        let output = netpol(&stack, &format!("{args} --context shop"));
        let text = stderr(&output) + &stdout(&output);
        assert_has(&text, &unseen);
        (output.status.code(), text.split_whitespace().collect::<Vec<_>>().join(" "))
    };

    let (_, matrix) = run("matrix");
    assert_has(&matrix, &["shop/deployment/web shop/statefulset/db 5432/tcp"]);
    assert!(!matrix.contains("other/debug"), "{matrix}");
    assert_has(
        &stderr(&netpol(&stack, "matrix --context shop -n other")),
        &["needs the pods and NetworkPolicies of other"],
    );

    let assertion =
        json!({"to": [{"podSelector": {"matchLabels": {"app": "db"}}}], "ports": [{"port": 1}], "expect": "Denied"});
    let test = json!({"apiVersion": "ovn-netpol.io/v1alpha1", "kind": "ConnectivityTest", "metadata": {"name": "db"},
        "spec": {"assertions": [assertion]}});
    let (status, proof) = run(&format!("test --tests {}", stack.site.write("test.json", test.to_string())));
    assert_has(&proof, &["UNDECIDED shop/db: assertions[0]"]);
    assert_eq!(status, Some(1));
    assert_has(&run("lint").1, &["not-isolated: shop/deployment/web"]);

    let wider = allow("shop/db", "debug", "db", 5432);
    let (status, plan) = run(&format!("plan -f {}", stack.site.write("wider.json", wider.to_string())));
    assert_has(&plan, &["+ any pod with app=debug in any other namespace -> shop/statefulset/db 5432/tcp"]);
    assert_eq!(status, Some(1));
    let same = stack.site.write("same.json", allow("shop/db", "web", "db", 5432).to_string());
    assert_eq!(run(&format!("plan -f {same}")).0, Some(1));
    assert_eq!(run(&format!("plan -f {same} --accept-incomplete")).0, Some(0));

    let line = |from: u8| {
        format!(
            "|00007|acl_log(ovn_pinctrl0)|INFO|name=\"x\", verdict=drop, severity=alert, direction=to-lport: \
             tcp,nw_src={},nw_dst={},tp_src=4000,tp_dst=5432,tcp_flags=syn\n",
            ips(from.into())[0],
            ips(11)[0]
        )
    };
    let (_, logs) = run(&format!("logs {}", stack.site.write("acl.log", line(12) + &line(13))));
    assert_has(&logs, &["shop/debug", "(unknown: perhaps in a namespace that you may not read)"]);
}
