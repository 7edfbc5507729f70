//! `plan` does to its base what `kubectl apply` and the workload controllers would.

use serde_json::{Value, json};

use crate::command::{assert_has, run};
use crate::*;

fn exported(object: Value) -> Value {
    with(object, "/metadata/uid", json!("1"))
}

fn stateful_set(labels: Value) -> Value {
    object("apps/v1", "StatefulSet", "shop/db", json!({"replicas": 2, "template": template(labels)}))
}

/// Two replicas to which an operator has given roles. Only the primary can be reached.
fn database() -> Vec<Value> {
    let owner = json!([{"kind": "StatefulSet", "name": "db", "controller": true}]);
    let replica =
        |path, role| with(pod(path, json!({"app": "db", "role": role})), "/metadata/ownerReferences", owner.clone());
    let primary = json!({"podSelector": {"matchLabels": {"role": "primary"}}, "ingress": [{}]});
    vec![
        replica("shop/db-0", "primary"),
        replica("shop/db-1", "standby"),
        policy("shop/deny", json!({"podSelector": app("db")})),
        policy("shop/primary", primary),
    ]
}

#[test]
fn a_template_leaves_the_labels_that_an_operator_set() {
    let base = [database(), vec![exported(stateful_set(json!({"app": "db"})))]].concat();
    for labels in [json!({"app": "db"}), json!({"app": "db", "version": "2"})] {
        let answer = plan(&base, &[stateful_set(labels)], "");
        assert_eq!((answer.status, answer.out.as_str(), answer.err.as_str()), (0, "No connection changes.\n", ""));
    }
    let unknown = plan(&database(), &[stateful_set(json!({"app": "db"}))], "");
    assert_has(&unknown.err, &["The current template of shop/statefulset/db is not known", "lacks: role."]);
}

#[test]
fn a_label_goes_only_if_a_manifest_gave_it() {
    let watcher = json!({"role": "watcher"});
    let written = namespace("lab", watcher.clone());
    let last_applied = json!({"kubectl.kubernetes.io/last-applied-configuration": written.to_string()});
    let managed_by = |manager| json!([{"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": {"f:role": {}}}}}]);
    for (current, status) in [
        (written.clone(), 1),
        (exported(written.clone()), 0),
        (with(exported(written.clone()), "/metadata/annotations", last_applied), 1),
        (with(exported(written.clone()), "/metadata/managedFields", managed_by("helm")), 1),
        (with(exported(written.clone()), "/metadata/managedFields", managed_by("kubectl-label")), 0),
    ] {
        let base = [current, db_accepts(json!({"namespaceSelector": {"matchLabels": watcher}}))];
        assert_eq!(plan(&base, &[namespace("lab", json!({}))], "").status, status, "{}", base[0]);
    }
}

#[test]
fn listed_pods_stay_beside_a_template_that_they_do_not_have() {
    let files = json!([database(), vec![stateful_set(json!({"app": "next"}))]].concat()).to_string();
    let answer = run("explain -f - --from 192.0.2.1 --to shop/db-1 --port 80", files);
    assert_has(&answer.out, &["DENIED", "The listed pods of shop/statefulset/db lack labels of its template"]);
}

#[test]
fn a_renamed_workload_goes_and_its_successor_comes() {
    let tree = |name: &str| {
        [deployment(&format!("shop/{name}")), deployment("shop/db"), db_accepts(json!({"podSelector": app(name)}))]
    };
    let answer = diff(&tree("api"), &tree("api2"), " --all-pairs");
    assert_has(
        &answer.out,
        &["+ shop/deployment/api2 -> shop/deployment/db all", "- shop/deployment/api -> shop/deployment/db all"],
    );
    for line in changes(&answer) {
        assert!(!line.contains(if line.starts_with('+') { "deployment/api " } else { "deployment/api2" }), "{line}");
    }
}

#[test]
fn the_namespace_flag_places_objects_and_bounds_pruning() {
    let base =
        [deployment("shop/db"), deployment("lab/db"), policy("shop/deny", json!({})), policy("lab/deny", json!({}))];
    let unplaced = [policy("deny", json!({}))];
    assert_eq!(plan(&base, &unplaced, " -n shop --prune").out, "No connection changes.\n");
    assert_has(
        &plan(&base, &unplaced, " --prune").out,
        &["default/deny is added", "lab/deny is removed", "shop/deny is removed"],
    );
    let outside = diff(&base[..3], &base, " -n shop");
    assert_eq!(changes(&outside), ["- shop/deployment/db -> lab/deployment/db all"]);
    assert_has(&outside.err, &["Only a part of the effect of NetworkPolicy lab/deny is shown"]);
}

#[test]
fn a_move_to_the_host_network_is_an_opening_and_is_named() {
    let deny = policy("shop/deny", json!({"podSelector": app("db"), "policyTypes": ["Ingress", "Egress"]}));
    let on_host = with(deployment("shop/db"), "/spec/template/spec/hostNetwork", json!(true));
    let (base, head) = ([deployment("shop/db"), deny.clone()], [on_host, deny]);
    for flags in [" --fail-on opened", " --fail-on opened --cni kube-ovn"] {
        for answer in [diff(&base, &head, flags), plan(&base, &head, flags)] {
            assert_has(&answer.out, &["shop/deployment/db moves to the host network"]);
            assert_eq!(answer.status, 1);
        }
    }
    assert_has(
        &diff(&head[..1], &head, "").err,
        &["only workloads on the host network, which no policy governs: shop/deployment/db"],
    );
    assert_has(
        &run("explain -f - --from 192.0.2.1 --to shop/db --port 80", json!(head).to_string()).err,
        &["shop/db is on the host network"],
    );
}

#[test]
fn a_workload_keeps_its_identity_whatever_else_the_files_do() {
    let unnamed = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "move-"}, "spec": {"template": {}}});
    let base = [
        stateful_set(json!({"app": "db"})),
        deployment("shop/api"),
        unnamed,
        db_accepts(json!({"podSelector": app("api")})),
    ];
    let mut head = base.clone();
    head[0]["spec"]["replicas"] = json!(3);
    head.reverse();
    assert_eq!(diff(&base, &head, "").out, "No connection changes.\n");

    let namesake = object("batch/v1", "CronJob", "shop/api", json!({"jobTemplate": {"spec": {"template": {}}}}));
    assert_eq!(diff(&[&base[..], &[namesake]].concat(), &base, " --fail-on opened").status, 0);
}

#[test]
fn a_changed_template_counts_though_both_trees_list_its_old_pods() {
    let tree = |app: &str| [database(), vec![stateful_set(json!({"app": app}))]].concat();
    let answer = diff(&tree("db"), &tree("next"), " --fail-on opened");
    assert_has(&answer.err, &["The listed pods of shop/statefulset/db are replaced"]);
    assert_eq!([answer.status, diff(&tree("next"), &tree("next"), "").status], [1, 0]);
}
