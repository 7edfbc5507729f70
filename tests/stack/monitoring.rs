//! The alerts, the runbook and the dashboard, under promtool and a real Prometheus.

use serde_json::{Value, json};

use crate::support::controller::http_get;
use crate::support::process::Daemon;
use crate::support::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

/// Writes the alerts as the rule file `rules.json`, and returns them.
fn write_rules(site: &Site) -> Vec<Value> {
    let object: Value = serde_saphyr::from_str(&read("manifests/monitoring/alerts.yaml")).unwrap();
    site.write("rules.json", object["spec"].to_string());
    object["spec"]["groups"][0]["rules"].as_array().unwrap().clone()
}

/// The series of each alert, a sample a minute: an hour of health, an hour of trouble, and an hour of health.
fn story(alert: &str) -> Vec<(&'static str, String)> {
    let gauge = |series, good, bad| vec![(series, format!("{good}x59 {bad}x59 {good}x59"))];
    match alert.strip_prefix("OvnNetpol").unwrap() {
        "NoWriter" => gauge("ovn_netpol_leader", 1, 0),
        "ReplicaDown" => gauge(r#"up{job="ovn-netpol"}"#, 1, 0),
        "NotReady" => gauge("ovn_netpol_ready", 1, 0),
        "WatchDown" => gauge(r#"ovn_netpol_watch_up{kind="Pod"}"#, 1, 0),
        "TransactionsRefused" => gauge("ovn_netpol_failing_keys", 0, 1),
        "WrongCni" => gauge("ovn_netpol_cni_mismatch", 0, 1),
        "PodsWithoutPort" => gauge("ovn_netpol_running_pods_without_port", 0, 2),
        "PolicyNotEnforced" => gauge("ovn_netpol_policies_not_enforced", 0, 1),
        "PodsOverBudget" => gauge(r#"ovn_netpol_over_budget{kind="Pod"}"#, 0, 1),
        "NodesLagging" => gauge("ovn_netpol_flows_lag_seconds", 0, 90),
        "RowsContested" => gauge("ovn_netpol_contested_rows", 0, 1),
        "NamesFailing" => gauge(r#"ovn_netpol_dns_names{state="failing"}"#, 0, 1),
        "Findings" => [
            gauge(r#"ovn_netpol_findings{topic="unsafe-release"}"#, 0, 1),
            gauge(r#"ovn_netpol_findings{topic="near-budget"}"#, 1, 1),
        ]
        .concat(),
        // A commit each minute, which takes over ten seconds in the second hour.
        "SlowCommits" => vec![
            (r#"ovn_netpol_event_to_commit_seconds_bucket{le="1"}"#, "0+1x59 59x59 60+1x59".to_owned()),
            (r#"ovn_netpol_event_to_commit_seconds_bucket{le="10"}"#, "0+1x59 59x59 60+1x59".to_owned()),
            (r#"ovn_netpol_event_to_commit_seconds_bucket{le="+Inf"}"#, "0+1x179".to_owned()),
        ],
        _ => panic!("{alert} has no test"),
    }
}

#[test]
fn each_alert_fires_and_clears_and_has_a_runbook_entry() {
    let (site, runbook) = (Site::new(Ovn::New), read("docs/runbook.md"));
    let case = |rule: &Value| {
        let alert = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbook.md#{}", alert.to_lowercase()));
        assert_has(&runbook, &[&format!("\n## {alert}\n")]);
        let expr = format!(r#"count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)"#);
        // It must not fire on the first bad sample.
        let checks = [(59, 0), (60, 0), (110, 1), (130, 0)].map(|(minute, firing)| {
            json!({"expr": expr, "eval_time": format!("{minute}m"), "exp_samples": [{"labels": "{}", "value": firing}]})
        });
        let series: Vec<_> =
            story(alert).iter().map(|(series, values)| json!({"series": series, "values": values})).collect();
        json!({"name": alert, "interval": "1m", "input_series": series, "promql_expr_test": checks})
    };
    let cases: Vec<_> = write_rules(&site).iter().map(case).collect();
    assert_eq!(cases.len(), runbook.matches("\n## ").count());
    site.write("cases.json", json!({"rule_files": ["rules.json"], "tests": cases}).to_string());
    site.shell("promtool check rules --lint-fatal rules.json; promtool test rules cases.json");
}

#[test]
fn prometheus_scrapes_the_controller_and_every_query_of_the_dashboard_has_data() {
    let stack = Stack::new(Ovn::New);
    let (site, controller) = (&stack.site, stack.controller(&[]));
    let rules = write_rules(site);
    let agent = Controller::from_command(site, site.command(binary()).args(["agent", "--node=n1"]), 9431).ready();
    let targets = [&controller, &agent].map(|process| format!("127.0.0.1:{}", process.port));
    let job = json!({"job_name": "ovn-netpol", "static_configs": [{"targets": targets}]});
    let config = json!({"global": {"scrape_interval": "500ms"}, "rule_files": ["rules.json"], "scrape_configs": [job]});
    site.write("prometheus.json", config.to_string());
    let flags = ["--config.file=prometheus.json", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:9090"];
    let _prometheus = Daemon::start(site.command("prometheus").args(flags), site.path("prometheus.log"));
    let query = |expr: &str| {
        let encoded: String = expr.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (_, body) =
            http_get(9090, &format!("/api/v1/query?query={encoded}")).filter(|(status, _)| *status == 200)?;
        Some(serde_json::from_str::<Value>(&body).unwrap()["data"]["result"].get(0)?.clone())
    };
    let build = wait_for("Prometheus has scraped", || query("ovn_netpol_build_info"));
    assert_eq!(build["metric"]["version"], env!("CARGO_PKG_VERSION"));
    stack.create([&pod("shop/web", "web", 10), &deny("shop/deny", &["Ingress"])]);

    let dashboard: Value = serde_json::from_str(&read("manifests/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for expr in targets.map(|target| target["expr"].as_str().unwrap()) {
        let expr = expr.replace("$instance", ".*").replace("$__rate_interval", "5m");
        wait_until(&format!("{expr} has a number"), || query(&expr).is_some_and(|sample| sample["value"][1] != "NaN"));
    }

    // The alerts name real metrics, and the manual has every metric.
    let words =
        rules.iter().flat_map(|rule| rule["expr"].as_str().unwrap().split(|c: char| !c.is_alphanumeric() && c != '_'));
    for name in words.filter(|word| word.starts_with("ovn_netpol_")) {
        assert!(query(name).is_some(), "{name}");
    }
    let (metrics, manual) = (controller.metrics() + &agent.metrics(), read("docs/monitoring.md"));
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ovn_netpol_")?.split(' ').next()) {
        assert_has(&manual, &[&format!("`{name}")]);
    }
}
