//! The ways in which `matrix` groups, filters and writes its connections.

use serde_json::{Value, json};

use crate::command::{assert_has, run};
use crate::{app, ask, ask_json, db_accepts, deployment, pod, pods, policy, with};

/// All of `shop` is isolated. Any pod can scrape it, `web` is public, and `api` also reaches `db`.
fn shop() -> Vec<Value> {
    let scrape = json!([{"from": [{"namespaceSelector": {}}], "ports": [{"port": 9090}]}]);
    let sql = json!([{"from": [pods("api")], "ports": [{"port": 5432}]}]);
    let policies = [
        policy("shop/scrape", json!({"podSelector": {}, "ingress": scrape})),
        policy("shop/web", json!({"podSelector": app("web"), "ingress": [{}]})),
        policy("shop/db", json!({"podSelector": app("db"), "ingress": sql})),
    ];
    let workloads = ["shop/web", "shop/api", "shop/db", "tools/a", "tools/b", "tools/c"].map(deployment);
    workloads.into_iter().chain(policies).collect()
}

fn lines(flags: &str) -> Vec<String> {
    let answer = ask(&format!("matrix {flags}"), &shop());
    assert_eq!(answer.status, 0, "{}", answer.err);
    answer.out.lines().skip(1).map(str::to_owned).collect()
}

#[test]
fn what_is_open_to_all_is_one_line_beside_those_who_get_more() {
    assert_eq!(lines("--to shop/web"), ["everything shop/deployment/web all"]);
    let to_db = ["any pod shop/deployment/db 9090/tcp", "shop/deployment/api shop/deployment/db 5432/tcp, 9090/tcp"];
    assert_eq!(lines("--to shop/deploy/db"), to_db);
    assert_eq!(lines("--to shop/db --all-pairs").len(), 7);
    let graph = ask("matrix --to shop/db -o mermaid", &shop()).out;
    assert_has(&graph, &["subgraph s1[\"shop\"]"]);
    assert_eq!(graph.matches("-->").count(), 2);
}

#[test]
fn a_peer_that_leaves_some_out_is_neither_hidden_nor_taken_for_any_pod() {
    let but =
        |key: &str, value: &str| json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [value]}]});
    let to_db =
        |peer| ask("matrix --to shop/db", &[deployment("shop/db"), deployment("shop/api"), db_accepts(peer)]).out;
    assert_has(
        &to_db(json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}})),
        &["any other pod in shop shop/deployment/db all"],
    );
    let of_others = to_db(json!({"namespaceSelector": but("kubernetes.io/metadata.name", "evil")}));
    assert_eq!(
        of_others,
        "FROM TO PORTS\nany pod in any other namespace shop/deployment/db all\nshop/* shop/deployment/db all\n"
    );
}

#[test]
fn a_filter_takes_one_of_several_workloads_that_policy_treats_alike() {
    assert_eq!(lines("--from tools/b --to shop/{app=db}"), ["tools/deployment/b shop/deployment/db 9090/tcp"]);
    assert_eq!(lines("--from tools --to shop/db --to shop/api").len(), 2);
    assert_eq!(lines("--from 203.0.113.7 --to shop"), ["0.0.0.0/0 shop/deployment/web all"]);
    let answer = ask("matrix --from shop/deployment/wbe", &shop());
    assert_has(&answer.err, &["nothing matches \"shop/deployment/wbe\"; did you mean shop/deployment/web?"]);
    assert_eq!(answer.status, 2);
}

#[test]
fn each_connection_can_name_its_rules() {
    let rules = |flags: &str| {
        let matrix = ask_json(&format!("matrix --rules {flags}"), &shop());
        matrix["connections"][0]["rules"].as_array().unwrap().iter().map(|it| it["policy"].clone()).collect::<Value>()
    };
    assert_eq!(rules("--from shop/api --to shop/db"), json!(["NetworkPolicy shop/db", "NetworkPolicy shop/scrape"]));
    assert_eq!(rules("--from shop/web --to shop/db"), json!(["NetworkPolicy shop/scrape"]));
    assert_eq!(rules("--from shop/web --to tools/a"), json!([]));
    assert_eq!(ask_json("matrix", &shop())["connections"][0].get("rules"), None);
}

#[test]
fn no_cell_of_a_csv_file_is_a_formula() {
    let owner = json!([{"kind": "Odd", "name": "x\",\n=1;=cmd|' /C calc'!A0", "controller": true}]);
    let odd = with(pod("shop/odd", json!({})), "/metadata/ownerReferences", owner);
    let csv = run("matrix -f - -o csv --to 0.0.0.0/0", odd.to_string()).out;
    assert_has(&csv, &["from,to,ports\n\"shop/odd/x\"\",\u{fffd}=1;'=cmd|' /C calc'!A0\",0.0.0.0/0,all\n"]);
}
