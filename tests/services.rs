//! `explain` on files, for Services, port names and pings. `tests/stack/services.rs` checks it against OVN.

mod command;

use command::{Answer, assert_has, run};
use serde_json::{Value, json};

fn object(api: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api, "kind": kind, "metadata": {"namespace": "shop", "name": name}, "spec": spec})
}

/// Asks about `examples/shop`, in which only web may call api, on its port named `http`.
fn explain(question: &str, objects: &[Value]) -> Answer {
    run(&format!("explain -f examples/shop - {question}"), json!(objects).to_string())
}

fn front(target: Value) -> Value {
    let ports = json!([{"name": "web", "port": 80, "targetPort": target}]);
    let mut service = object(
        "v1",
        "Service",
        "front",
        json!({"clusterIP": "10.96.0.50", "selector": {"app": "api"}, "ports": ports}),
    );
    service["status"] = json!({"loadBalancer": {"ingress": [{"ip": "203.0.113.80"}, {"hostname": "lb.example.com"}]}});
    service
}

#[test]
fn every_name_of_a_service_leads_to_its_backend_and_target_port() {
    let names = [
        "shop/svc/front",
        "shop/service/front",
        "front.shop",
        "front.shop.svc.cluster.local.",
        "10.96.0.50",
        "203.0.113.80",
        "lb.example.com",
    ];
    for (to, (port, target)) in names.into_iter().zip([("80", json!(8080)), ("web", json!("http"))].into_iter().cycle())
    {
        let ask = |from| explain(&format!("--from {from} --to {to} --port {port}"), &[front(target.clone())]);
        assert_has(
            &ask("shop/web").out,
            &["ALLOWED  shop/web -> Service shop/front (", "Backend shop/api  8080/tcp  allowed"],
        );
        assert_eq!(ask("monitoring/prometheus").status, 1, "{to}");
    }
    assert_eq!(explain("--from shop/web --to front --port 80", &[front(json!(8080))]).status, 0);
    assert_has(
        &explain("--from 192.0.2.1 --to 203.0.113.80 --port 80", &[front(json!(8080))]).out,
        &["externalTrafficPolicy"],
    );
}

#[test]
fn backends_that_differ_or_are_missing_are_said_to() {
    let mut old = object("v1", "Pod", "old", json!({}));
    old["metadata"]["labels"] = json!({"app": "api"});
    let differing = explain("--from shop/web --to shop/svc/front --port 80", &[front(json!(8080)), old]);
    assert_has(&differing.out, &["The backends differ: 1 of 2 can be reached", "Backend shop/old  8080/tcp  denied"]);
    let none = explain("--from shop/web --to shop/svc/front --port 80", &[front(json!("admin"))]);
    assert_has(&none.out, &["no backends", "No ready pod has app=api and a port named admin"]);
    assert_eq!([differing.status, none.status], [1, 1]);
}

#[test]
fn endpoint_slices_give_the_backends_and_a_headless_service_keeps_the_port() {
    let mut slice = object("discovery.k8s.io/v1", "EndpointSlice", "front-1", Value::Null);
    slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": "front"});
    slice["ports"] = json!([{"name": "web", "port": 443}]);
    slice["endpoints"] =
        json!([{"addresses": ["198.51.100.1"]}, {"addresses": ["198.51.100.2"], "conditions": {"ready": false}}]);
    let answer = explain("--from shop/web --to shop/svc/front --port 80 -o json", &[front(json!(8080)), slice]);
    let backends = &serde_json::from_str::<Value>(&answer.out).unwrap()["service"]["backends"];
    assert_eq!(*backends, json!([{"pod": null, "address": "198.51.100.1", "port": 443, "allowed": true}]));

    let mut headless = [front(json!(8080))];
    headless[0]["spec"]["clusterIP"] = json!("None");
    assert_eq!(
        ["80", "8080"].map(|port| explain(&format!("--from shop/web --to front.shop --port {port}"), &headless).status),
        [1, 0]
    );
}

#[test]
fn a_port_may_be_a_name_or_a_ping() {
    let status = |rest| explain(&format!("--from shop/web --to {rest}"), &[]).status;
    assert_eq!(
        ["shop/api --port http", "shop/api --port icmp", "shop/api --port icmp --allow-icmp", "192.0.2.1 --port icmp"]
            .map(status),
        [0, 1, 0, 0]
    );
}

#[test]
fn an_unknown_name_gets_the_closest_known_one() {
    for (question, hint) in [
        ("shop/apu --port 80", "did you mean shop/api?"),
        ("shop/prometheus --port 80", "did you mean monitoring/prometheus?"),
        ("shop/front --port 80", "did you mean shop/svc/front?"),
        ("frnot.shop.svc --port 80", "did you mean shop/svc/front?"),
        ("shop/api --port htp", "did you mean http?"),
        ("10.96.0.50 --port 81", "its ports: 80/tcp (web)"),
    ] {
        let answer = explain(&format!("--from shop/web --to {question}"), &[front(json!(8080))]);
        assert_has(&answer.err, &[hint]);
        assert_eq!(answer.status, 2);
    }
}

#[test]
fn what_a_service_does_not_offer_is_not_answered_as_if_it_did() {
    let service = [front(json!(8080))];
    assert_has(
        &explain("--from shop/web --to 203.0.113.80 --port 81", &service).out,
        &["plain host's. Service shop/front has no such port"],
    );
    assert_has(
        &explain("--from shop/web --to shop/svc/front --port 80 -6", &service).err,
        &["no address of that family"],
    );

    let mut endpoints = object("v1", "Endpoints", "front", Value::Null);
    endpoints["subsets"] = json!([{"addresses": [{"ip": "198.51.100.1"}], "ports": [{"name": "web", "port": 443}]}]);
    let answer = explain("--from shop/web --to front.shop --port 80", &[front(json!(8080)), endpoints]);
    assert_has(&answer.out, &["Backend 198.51.100.1  443/tcp  allowed"]);
    assert_eq!(explain("--from shop/web --to api.front.shop.svc.cluster.local --port 8080", &[]).status, 0);
}

#[test]
fn a_service_whose_pods_the_files_lack_is_judged_by_its_selector() {
    let service = object(
        "v1",
        "Service",
        "made",
        json!({"selector": {"app": "made"}, "ports": [{"port": 80, "targetPort": 9090}]}),
    );
    // Every pod of `shop` accepts `monitoring` on that port.
    let answer = explain("--from monitoring/prometheus --to shop/svc/made --port 80", std::slice::from_ref(&service));
    assert_has(
        &answer.out,
        &["ALLOWED", "NetworkPolicy shop/monitoring", "The files hold no pod that the Service selects"],
    );
    assert_has(
        &explain("--from shop/web --to shop/svc/made --port 80", &[service]).out,
        &["DENIED", "the pod is isolated"],
    );
}

#[test]
fn a_bare_name_means_the_workload_though_a_service_has_it_too() {
    let mut service = front(json!(8080));
    service["metadata"]["name"] = "api".into();
    let status =
        |to| explain(&format!("-n shop --from web --to {to} --port 80"), std::slice::from_ref(&service)).status;
    assert_eq!(["api", "shop/api", "svc/api"].map(status), [1, 1, 0]);
}
