//! The operator's commands against a live cluster.

use serde_json::{Value, json};

use crate::packets::add_router;
use crate::support::*;

#[test]
fn explain_verify_and_plan_answer_from_the_live_cluster_and_write_nothing() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    add_router(&stack.site, "n1");
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d4", "uid": "1", "controller": true}]);
    let mut web = with(pod("shop/web-5d4-x", "web", 10), "/metadata/ownerReferences", owner);
    web["metadata"]["labels"]["pod-template-hash"] = "5d4".into();
    let pass = cluster_policy(
        "first",
        "Admin",
        1,
        json!({"ingress": [{"name": "let-tenants-decide", "action": "Pass", "from": [{"namespaces": {}}]}]}),
    );
    stack.create([&web, &pod("shop/db", "db", 11), &allow("shop/in", "web", "db", 80), &pass]);
    let status = |args: &[&str]| {
        let output = stack.cli(args);
        (output.status.code().unwrap(), stdout(&output) + &stderr(&output))
    };

    let (code, text) = status(&["verify"]);
    assert_has(&text, &["NetworkPolicy shop/in\n  missing Port_Group np_shop_in_", "ClusterNetworkPolicy first"]);
    assert_eq!(code, 1);
    assert_has(
        &status(&["explain", "--from", "shop/web", "--to", "shop/db", "--port", "80"]).1,
        &["NOT IN THE DATABASE"],
    );
    stack.controller(&[]).stop();
    assert_eq!(status(&["verify"]).0, 0);
    let commits = stack.commits();

    stack.site.nbctl("--wait=sb sync");
    for (from, to, port, allowed) in [
        ("shop/web", "shop/db", "80/tcp", true),
        ("shop/web", "fd00:10::b", "80/tcp", true),
        ("shop/web", "shop/db", "80/udp", false),
        ("203.0.113.5", "shop/db", "80", false),
        ("10.128.0.2", "shop/db", "1/sctp", true),
    ] {
        let (code, text) = status(&["explain", "--from", from, "--to", to, "--port", port, "-o", "json"]);
        let answer: Value = serde_json::from_str(&text).unwrap();
        let traced = stack.site.shell(answer["trace"].as_str().unwrap());
        assert_eq!((code == 0, traced.contains("output(\"shop_db\")")), (allowed, allowed), "{text}");
        for acl in answer["acls"].as_array().unwrap() {
            assert_eq!(stack.site.nbctl(&format!("get ACL {} match", acl["uuid"])), acl["match"].to_string());
        }
    }
    let (_, text) = status(&["explain", "--from", "shop/web", "--to", "shop/db", "--port", "81"]);
    assert_has(
        &text,
        &[
            "pass: ClusterNetworkPolicy first, ingress[0] \"let-tenants-decide\"",
            "NetworkPolicy  deny",
            "Isolated by    shop/in",
            "port: allows 80/tcp, not 81/tcp",
        ],
    );

    // A Deployment's new template reaches the pods that it already has.
    let template = json!({"metadata": {"labels": {"app": "renamed"}}});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"}, "spec": {"template": template}});
    let (code, text) = status(&["plan", "-f", &stack.site.write("change.json", deployment.to_string())]);
    assert_has(&text, &["- shop/deployment/web -> shop/db  80/tcp", "0 opened, 1 closed"]);
    assert_eq!(code, 1);
    stack.site.shell("kubectl get pods,networkpolicies,namespaces,clusternetworkpolicies -A -o yaml --show-managed-fields > dump.yaml");
    let (code, text) = status(&["plan", "-f", "dump.yaml"]);
    assert_eq!(code, 0, "{text}");
    assert_eq!(
        of_known_parties(&status(&["matrix", "--all-pairs", "-f", "dump.yaml"]).1),
        closed_up(&status(&["matrix", "--all-pairs"]).1)
    );
    assert_eq!(stack.commits(), commits);

    stack.site.nbctl(
        "set ACL $(ovn-nbctl --bare --columns=_uuid find ACL external_ids:ovn-netpol/purpose=shared-rule) action=drop \
         -- clear Port_Group $(ovn-nbctl --bare --columns=name find Port_Group external_ids:ovn-netpol/purpose=shared external_ids:ovn-netpol/node=n1) ports",
    );
    stack.api.delete(&pass);
    let (_, text) = status(&["verify"]);
    assert_has(
        &text,
        &[
            "ClusterNetworkPolicy first\n  stale",
            "missing port shop_db of Pod shop/db",
            "Shared rule: ingress on 80/tcp from pods {app=web} in namespaces {}\n  changed",
            "action is \"drop\", not \"pass\"",
        ],
    );
    assert_eq!(status(&["verify", "--nb-db", "unix:nowhere"]).0, 2);
}
