//! `explain` for a Service, against OVN's own load balancer.

use serde_json::{Value, json};

use crate::packets::add_router;
use crate::support::*;

#[test]
fn a_verdict_through_a_service_is_that_of_ovn_trace() {
    let stack = Stack::new(Ovn::New);
    add_router(&stack.site, "n1");
    let api =
        with(pod("shop/api", "api", 11), "/spec/containers/0/ports", json!([{"name": "http", "containerPort": 8080}]));
    let egress = json!([{"to": [{"podSelector": app("api")}], "ports": [{"port": 8080}, {"port": 9090}]}]);
    let out = policy("shop/out", json!({"podSelector": app("web"), "policyTypes": ["Egress"], "egress": egress}));
    stack.create([
        &pod("shop/web", "web", 10),
        &api,
        &pod("shop/client", "client", 12),
        &allow("shop/in", "web", "api", 8080),
        &out,
    ]);
    let ports =
        json!([{"name": "web", "port": 80, "targetPort": "http"}, {"name": "admin", "port": 8080, "targetPort": 9090}]);
    let spec = json!({"selector": {"app": "api"}, "ports": ports});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": "front"}, "spec": spec});
    let service = stack.api.call("POST", "/api/v1/namespaces/shop/services", &service);
    let (address, backend) = (service["spec"]["clusterIP"].as_str().unwrap(), &ips(11)[0]);
    stack.controller(&[]).stop();
    stack.site.nbctl(&format!(
        "--wait=sb lb-add front {address}:80 {backend}:8080 tcp -- lb-add front {address}:8080 {backend}:9090 tcp -- ls-lb-add n1 front"
    ));

    for (from, to, port, allowed) in [
        ("shop/web", address, "80", true),
        ("shop/web", "shop/svc/front", "web", true),
        ("shop/web", "front.shop.svc.cluster.local", "8080", false),
        ("shop/client", address, "80", false),
        ("shop/web", "shop/api", "icmp", false),
        ("shop/api", "shop/web", "icmp", true),
    ] {
        let output = stack.cli(&["explain", "--from", from, "--to", to, "--port", port, "-o", "json"]);
        let answer: Value = serde_json::from_str(&stdout(&output)).unwrap_or_else(|_| panic!("{}", stderr(&output)));
        let command = answer["trace"].as_str().unwrap();
        assert_eq!(command.contains("--lb-dst"), port != "icmp", "{command}");
        let traced = stack.site.shell(command);
        let delivered =
            traced.contains(&format!("output(\"{}\")", answer["to"]["pod"].as_str().unwrap().replace('/', "_")));
        assert_eq!((output.status.success(), delivered), (allowed, allowed), "{command}\n{traced}");
    }
}
