//! What counts as input, and as a workload.

use serde_json::json;

use crate::command::{assert_has, run, run_with_path};
use crate::*;

fn kustomized(folder: &Path, resources: &[&str]) -> String {
    write(folder, "db.yaml", deployment("db"));
    write(folder, "policy.yaml", policy("db", json!({})));
    write(folder, "kustomization.yaml", json!({"namespace": "shop", "resources": resources}));
    folder.display().to_string()
}

#[test]
fn a_kustomization_is_built_or_refused_and_never_read_as_plain_yaml() {
    let root = tempfile::tempdir().unwrap();
    let base = kustomized(&root.path().join("base"), &["db.yaml", "policy.yaml"]);
    let head = kustomized(&root.path().join("head"), &["db.yaml"]);
    let command = format!("plan --base {base} -f {head} --prune");

    let with_kubectl = format!("{}/.stack/bin:{}", env!("CARGO_MANIFEST_DIR"), std::env::var("PATH").unwrap());
    let built = run_with_path(&command, "", &with_kubectl);
    assert_has(&built.out, &["NetworkPolicy shop/db is removed.", "+ everything -> shop/deployment/db"]);
    assert_eq!(built.status, 1);

    let nested = format!("matrix -f {}", root.path().display());
    for command in [&command, &nested, &format!("matrix -f {head}/kustomization.yaml")] {
        let refused = run(command, "");
        assert_has(&refused.err, &["`kubectl kustomize /"]);
        assert_eq!(refused.status, 2);
    }

    let broken = kustomized(&root.path().join("broken"), &["missing.yaml"]);
    let failed = run_with_path(&format!("diff {base} {broken}"), "", &with_kubectl);
    assert_has(&failed.err, &["failed:", "missing.yaml"]);
    assert_eq!(failed.status, 2);
}

#[test]
fn a_chart_gets_the_command_that_renders_it() {
    let chart = tempfile::tempdir().unwrap();
    write(chart.path(), "Chart.yaml", "apiVersion: v2\nname: shop\n");
    let answer = run(&format!("diff examples/shop {}", chart.path().display()), "");
    assert_has(&answer.err, &["is a Helm chart", "`helm template RELEASE /"]);
    assert_eq!(answer.status, 2);
}

#[test]
fn empty_input_is_an_error_unless_it_is_meant() {
    for nothing in ["", "---\n# Source: chart/empty.yaml\n", "Error: the render failed", "{kind: List, items: []}"] {
        let answer = run("plan --base examples/shop -f -", nothing);
        assert_has(&answer.err, &["standard input holds no Kubernetes object", "--prune"]);
        assert_eq!(answer.status, 2);
        assert_eq!(run("plan --base examples/shop -f - --prune", nothing).status, 1);
    }
    assert_eq!(diff(&[], &[], "").status, 2);
    assert_eq!(diff(&[], &[deployment("shop/db")], "").status, 1);
}

#[test]
fn any_kind_with_a_pod_template_is_a_workload() {
    let pods = || json!({"template": template(json!({"app": "db"}))});
    let machine = with(pods(), "/template/spec", json!({"domain": {"devices": {}}}));
    for (api, kind, spec) in [
        ("argoproj.io/v1alpha1", "Rollout", pods()),
        ("apps.openshift.io/v1", "DeploymentConfig", pods()),
        ("kubevirt.io/v1", "VirtualMachine", machine),
        ("example.com/v9", "Fleet", json!({"groups": [{"workerTemplate": pods()["template"]}]})),
    ] {
        let base = [object(api, kind, "shop/db", spec), db_accepts(json!({"podSelector": app("api")}))];
        let answer = diff(&base, &base[..1], "");
        assert_has(&answer.out, &["is removed.\n", &format!("-> shop/{}/db all", kind.to_lowercase())]);
    }
}

#[test]
fn pods_are_grouped_under_the_owner_of_their_owner() {
    let owned = |name: &str, kind: &str, owner: &str, labels| {
        with(
            pod(&format!("shop/{name}"), labels),
            "/metadata/ownerReferences",
            json!([{"kind": kind, "name": owner, "controller": true}]),
        )
    };
    let pods = json!([
        owned("a", "ReplicaSet", "web-7f", json!({"rollouts-pod-template-hash": "7f"})),
        owned("b", "ReplicationController", "api-3", json!({"deploymentconfig": "api"})),
        owned("c", "VirtualMachineInstance", "db", json!({})),
    ]);
    assert_has(
        &run("matrix -f - --all-pairs", pods.to_string()).out,
        &["shop/rollout/web", "shop/deploymentconfig/api", "shop/virtualmachine/db"],
    );
}

#[test]
fn what_is_written_loosely_is_taken_with_a_warning() {
    let head = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {namespace: shop, name: p}\nspec:\n";
    for (spec, warning) in [
        (
            "  podSelector: {matchLabels: {app: web, app: db}}\n  ingress: [{}]",
            "spec.podSelector.matchLabels.app is repeated",
        ),
        ("  ingress:\n  -", "a rule that allows everything"),
        ("  podSelector: {matchLabels: {role: }}", "client-side apply drops the label"),
    ] {
        let answer = run("render -f -", format!("{head}{spec}"));
        assert_has(&answer.err, &[warning]);
        assert_eq!(answer.status, 0);
    }
    let missing_marker = run("render -f -", format!("{head}  ingress: []\n{head}  egress: []"));
    assert_has(&missing_marker.err, &["duplicate key \"apiVersion\", expected a --- between two objects", "line 6"]);
    assert_eq!(missing_marker.status, 2);
}
