//! An API server that is overloaded, unwell or silent.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::api_proxy::{ApiProxy, Fault};
use crate::support::*;

const LIST: &str = "/networkpolicies HTTP";
const WATCH: &str = "/networkpolicies?watch";
const WATCH_UP: &str = "watch_up{kind=\"NetworkPolicy\"}";

#[test]
fn a_broken_watch_resumes_and_only_an_expired_one_lists_again() {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db, &allow("shop/in", "web", "db", 80)]);
    let proxy = ApiProxy::start(&stack.site);
    // This must not keep it from learning that there is no CRD, and so from starting.
    proxy.set(Some(("/readyz", Fault::Refuse(500, "", "[+]ping ok\n[-]etcd failed: reason withheld\n"))));
    let controller = stack.controller(&["--kubeconfig", &proxy.kubeconfig]);
    let assert_catches_up = |port: u16| {
        stack.settle();
        controller.wait_for_metric(WATCH_UP, 1);
        assert!(stack.allows(&web, &db, port));
    };

    proxy.set(Some((WATCH, Fault::Refuse(429, "retry-after: 2\r\n", ""))));
    controller.wait_for_metric(WATCH_UP, 0);
    stack.api.apply(&allow("shop/in", "web", "db", 81));
    let watches =
        wait_for("it has asked three times", || Some(proxy.requests(WATCH)).filter(|watches| watches.len() >= 3));
    assert!(watches.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(2)), "Retry-After was not honoured");
    assert_eq!(proxy.requests(LIST), []);
    proxy.set(None);
    assert_catches_up(81);
    assert_eq!(proxy.requests(LIST), []);

    proxy.set(Some((WATCH, Fault::Silence)));
    controller.wait_for_log("it was silent for 28s");
    stack.api.apply(&allow("shop/in", "web", "db", 82));
    proxy.set(None);
    assert_catches_up(82);
    assert_eq!(proxy.requests(LIST), []);

    let expired =
        r#"{"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}"#;
    proxy.set(Some((WATCH, Fault::Refuse(200, "", expired))));
    stack.api.apply(&allow("shop/in", "web", "db", 83));
    wait_until("it lists again", || !proxy.requests(LIST).is_empty());
    proxy.set(None);
    assert_catches_up(83);
}

fn condition_of(stack: &Stack, policy: &Value) -> Value {
    let stored = || stack.api.get(&api::path(policy))["status"]["conditions"][0].clone();
    wait_for("the policy has a status", || Some(stored()).filter(Value::is_object))
}

#[test]
fn a_status_that_is_refused_delays_no_other() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_staged_crd();
    let proxy = ApiProxy::start(&stack.site);
    let not_now = r#"{"kind": "Status", "status": "Failure", "code": 503, "details": {"retryAfterSeconds": 300}}"#;
    proxy.set(Some(("/refused/status", Fault::Refuse(503, "", not_now))));
    let controller = stack.controller(&["--kubeconfig", &proxy.kubeconfig]);
    stack.api.apply(&staged(&deny("shop/refused", &["Ingress"])));
    controller.wait_for_log("cannot patch stagednetworkpolicies/status");

    let other = staged(&deny("shop/other", &["Ingress"]));
    stack.api.apply(&other);
    assert_eq!(condition_of(&stack, &other)["status"], "True");
    assert_eq!(proxy.requests("/refused/status").len(), 1);
}

#[test]
fn a_status_quotes_only_the_start_of_a_long_text() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_staged_crd();
    let _controller = stack.controller(&[]);
    let selector = json!({"matchLabels": {"é".repeat(40_000): "x"}});
    let long =
        staged(&policy("shop/long", json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": selector}]}]})));
    stack.api.apply(&long);
    let condition = condition_of(&stack, &long);
    assert_eq!(condition["status"], "False");
    assert_has(condition["message"].as_str().unwrap(), &["éé…"]);
}
