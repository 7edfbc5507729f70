//! The Kustomize overlays, applied to the real API server and run as they say.

use serde_json::json;

use crate::availability::{make_pki, serve_tls};
use crate::support::kubelet::start_controller;
use crate::support::*;

#[test]
fn each_overlay_runs_with_its_own_arguments_and_rights() {
    let mut stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    stack.api.install_admin_crds();
    make_pki(&stack.site, "ca");
    for (overlay, kind) in
        [("per-node", "daemonsets"), ("base", "deployments"), ("kube-ovn", "deployments"), ("tls", "deployments")]
    {
        if overlay == "tls" {
            serve_tls(&mut stack, "ca", "server-cert", &[]);
            stack.site.shell(
                "kubectl -n ovn-netpol create secret generic ovn-netpol-tls --from-file=tls.key=ca/client-privkey.pem \
                 --from-file=tls.crt=ca/client-cert.pem --from-file=ca.crt=ca/cacert.pem",
            );
        } else {
            stack.restart_database(&["--remote=ptcp:6641:127.0.0.1"])
        }
        stack.site.shell(&format!(
            "kubectl apply --validate=strict --warnings-as-errors -k {}/manifests/{overlay}",
            root().display()
        ));
        let controller =
            start_controller(&stack, &stack.api.get(&format!("/apis/apps/v1/namespaces/ovn-netpol/{kind}/ovn-netpol")));
        use_each_right(&stack, &controller, overlay, if overlay == "per-node" { "Enforced-n1" } else { "Enforced" });
        controller.stop();
    }
    for denied in
        ["get secrets", "update pods", "patch networkpolicies", "update leases/other", "patch configmaps/other"]
    {
        assert_eq!(stack.site.shell(&format!("kubectl --kubeconfig account auth can-i {denied} || true")), "no");
    }
}

/// The watches, the Lease, the published flags, an Event and each status. `name` names the objects that it makes.
pub fn use_each_right(stack: &Stack, controller: &Controller, name: &str, condition: &str) {
    let policy =
        cluster_policy(name, "Admin", 1, json!({"ingress": [{"action": "Pass", "from": [{"namespaces": {}}]}]}));
    stack.create([&logging(namespace(name, json!({})), "bad"), &deny(&format!("{name}/deny"), &["Ingress"]), &policy]);
    stack.settle();
    wait_until("the status is written", || {
        stack.api.get(&api::path(&policy))["status"]["conditions"][0]["type"] == condition
    });
    let ingress = json!({"ingress": [{"action": "Allow", "from": [{"namespaces": {}}]}]});
    for older in [admin_policy(name, 1, ingress.clone()), baseline_policy(ingress)] {
        stack.api.apply(&older);
        wait_until("its status is written", || {
            stack.api.get(&api::path(&older))["status"]["conditions"][0]["type"] == condition
        });
        stack.api.delete(&older);
    }
    let trial = staged(&deny(&format!("{name}/trial"), &["Egress"]));
    wait_until("the CRD is served", || stack.api.try_call("POST", &api::collection(&trial), &trial).is_ok());
    wait_until("the staged policy's status is written", || {
        stack.api.get(&api::path(&trial))["status"]["conditions"][0]["type"] == condition.replace("Enforced", "Staged")
    });
    wait_until("the Event is written", || {
        stack.api.get(&format!("/api/v1/namespaces/{name}/events"))["items"] != json!([])
    });
    assert!(!controller.daemon.log().contains("retrying"), "{}", controller.daemon.log());
}
