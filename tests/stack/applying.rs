//! Files mean to us what they mean to kubectl and the API server.

use serde_json::{Value, json};

use crate::support::*;

const PODS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web, labels: {app: web, role: }}, spec: {containers: [{name: c, image: app}]}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: db, labels: {app: web, app: db}},
 spec: {containers: [{name: c, image: app, ports: [{name: sql, containerPort: 5432, protocol: ''}]}]}}
";

#[test]
fn loosely_written_files_are_taken_or_refused_as_the_server_does_and_mean_the_same() {
    let stack = Stack::bare(Ovn::New);
    stack.api.install_crd();
    stack.site.write("pods.yaml", PODS);
    stack.site.shell("kubectl create -f pods.yaml");
    let head = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {namespace: shop, name: p}\nspec:\n";
    let specs = [
        "ingress:\n-",
        "policyTypes: [Egress]\negress: [null]",
        "ingress: [{ports: [null]}]",
        "ingress: [{from: [null]}]",
        "ingress: [{from: null, ports: [{port: sql, protocol: null, endPort: null}]}]",
        "ingress: [{ports: [{port: 80, protocol: ''}]}]",
        "ingress: [{ports: [{port: ''}]}]",
        "ingress: [{ports: [{port: 80.0}, {port: 0x51}, {port: 0122}]}]",
        "ingress: [{from: [{podSelector: null, namespaceSelector: {matchLabels: null}}]}]",
        "ingress: [{from: [{podSelector: {matchLabels: {role: }}}]}]",
        "ingress: [{from: [{podSelector: {matchExpressions: [{key: role, operator: In, values: [null]}]}}]}]",
        "ingress: [{from: [{podSelector: {matchExpressions: [null]}}]}]",
        "ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [null]}}]}]",
        "podSelector:\n  matchLabels:\n    app: web\n    app: db",
        "podSelector:\n  matchLabels:\n    app: \"db\"# the database\ningress: []# none",
        "ingress: []\ningress: [{ports: [{port: 80}]}]",
        "policyTypes: ['']",
        "policyTypes: null\npodSelector:",
    ];
    let policies = specs.map(|spec| format!("{head}  {}\n", spec.replace('\n', "\n  ")));
    let cluster_head = "apiVersion: policy.networking.k8s.io/v1alpha2\nkind: ClusterNetworkPolicy\nmetadata: {name: c}\nspec:\n  tier: Admin\n  priority: 1\n  subject: {namespaces: {}}\n  ";
    let cluster_specs = [
        "ingress: [null]",
        "egress: null",
        "ingress: [{action: Deny, from: [{pods: {podSelector: {matchLabels: {role: }}}}]}]",
    ];
    let mut taken = 0;
    for document in policies.into_iter().chain(cluster_specs.map(|spec| format!("{cluster_head}{spec}\n"))) {
        stack.site.write("policy.yaml", &document);
        let created = try_run(stack.site.command("kubectl").args(["create", "-f", "policy.yaml"]));
        let ours = stack.cli(&["matrix", "--all-pairs", "-f", "pods.yaml", "policy.yaml"]);
        assert_eq!(ours.status.success(), created.status.success(), "{document}{}{}", stderr(&ours), stderr(&created));
        if created.status.success() {
            let live = try_run(stack.site.command(binary()).args(["matrix", "--all-pairs"]).env_remove("OVN_NB_DB"));
            assert_eq!(of_known_parties(&stdout(&ours)), closed_up(&stdout(&live)), "{document}");
            stack.site.shell("kubectl delete -f policy.yaml");
            taken += 1;
        }
    }
    assert_eq!(taken, 14);
}

#[test]
fn a_live_plan_places_objects_and_merges_labels_as_kubectl_apply_does() {
    let stack = Stack::new(Ovn::New);
    let shop = |labels| namespace("shop", labels);
    let web = |labels: Value| {
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "app"}]}});
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "web"}, "spec": {"selector": app("web"), "template": template}})
    };
    let file = |object: Value| stack.site.write("change.json", object.to_string());
    let apply = |object| stack.site.shell(&format!("kubectl apply -f {}", file(object)));
    stack.site.shell("kubectl config set-context --current --namespace shop");
    apply(shop(json!({"written": "yes"})));
    apply(web(json!({"app": "web", "written": "yes"})));
    stack.site.shell("kubectl label namespace shop added=yes");
    let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "web", "uid": "1", "controller": true}]);
    let mut replica = with(pod("shop/web-x", "web", 10), "/metadata/ownerReferences", owner);
    replica["metadata"]["labels"] = json!({"app": "web", "written": "yes", "added": "yes"});
    let rule = |key: &str, port| {
        let selector = json!({"matchLabels": {key: "yes"}});
        json!({"from": [{"namespaceSelector": selector, "podSelector": selector}], "ports": [{"port": port}]})
    };
    stack.api.apply(&replica);
    stack.api.apply(&pod("shop/db", "db", 11));
    stack.api.apply(&policy(
        "shop/in",
        json!({"podSelector": app("db"), "ingress": [rule("written", 1), rule("added", 2)]}),
    ));

    let plan = |object| {
        let output = stack.cli(&["plan", "-f", &file(object)]);
        closed_up(&stdout(&output)) + &stderr(&output)
    };
    assert_eq!(plan(web(json!({"app": "web", "written": "yes"}))), "No connection changes.\n");
    assert_eq!(plan(shop(json!({"written": "yes"}))), "No connection changes.\n");
    let of_web = "- shop/daemonset/web -> shop/db 1/tcp\n";
    assert_eq!(plan(web(json!({"app": "web"}))), format!("{of_web}\n0 opened, 1 closed.\n"));
    assert_eq!(
        plan(shop(json!({}))),
        format!("- any pod with written=yes in shop -> shop/db 1/tcp\n{of_web}\n0 opened, 2 closed.\n")
    );

    apply(shop(json!({})));
    let status = |port| stack.cli(&["explain", "--from", "shop/web", "--to", "shop/db", "--port", port]).status.code();
    assert_eq!(["1", "2"].map(status), [Some(1), Some(0)]);
}

#[test]
fn a_live_plan_counts_idle_workloads_and_pods_that_could_exist() {
    let stack = Stack::new(Ovn::New);
    let pods = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": "app"}]});
    let job = json!({"spec": {"template": {"metadata": {"labels": {"app": "backup"}}, "spec": pods}}});
    let (metadata, spec) =
        (json!({"namespace": "shop", "name": "backup"}), json!({"schedule": "0 3 * * *", "jobTemplate": job}));
    stack.create([&pod("shop/db", "db", 11), &policy("shop/deny", json!({"podSelector": app("db")}))]);
    let idle = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec});
    stack.site.shell(&format!("kubectl apply -f {}", stack.site.write("idle.json", idle.to_string())));
    for (client, source) in
        [("backup", "shop/cronjob/backup"), ("nobody", "any pod with app=nobody in any other namespace")]
    {
        let file = stack.site.write("open.json", allow("shop/open", client, "db", 5432).to_string());
        let output = stack.cli(&["plan", "-f", &file, "--fail-on", "opened"]);
        assert_has(&closed_up(&stdout(&output)), &[&format!("+ {source} -> shop/db 5432/tcp")]);
        assert_eq!(output.status.code(), Some(1));
    }
}
