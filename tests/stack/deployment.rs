//! The manifests, applied to the real API server and run as they say.

use serde_json::{Value, json};

use crate::availability::{make_pki, serve_tls};
use crate::support::*;

/// Plays the kubelet: the container's own arguments and environment, with its ServiceAccount's token.
fn start_container(stack: &Stack, workload: &Value) -> Controller {
    let (site, spec) = (&stack.site, &workload["spec"]["template"]["spec"]);
    let container = &spec["containers"][0];
    site.shell(&format!(
        "cp kubeconfig account; kubectl --kubeconfig account config set-context stack --namespace ovn-netpol
         kubectl --kubeconfig account config set-credentials stack --token $(kubectl -n ovn-netpol create token {})",
        spec["serviceAccountName"]
    ));
    let config = stack.api.get(&format!(
        "/api/v1/namespaces/ovn-netpol/configmaps/{}",
        container["envFrom"][0]["configMapRef"]["name"].as_str().unwrap()
    ));
    // Mounts lead into the test's own folder.
    let local = |text: &Value| {
        let folder = site.path("").display().to_string();
        let places = [("/etc/ovn-netpol/", folder.as_str()), ("/var/run/ovn/", &folder), ("$(NODE_NAME)", "n1")];
        places.into_iter().fold(text.as_str().unwrap().to_owned(), |text, (from, to)| text.replace(from, to))
    };
    let mut command = site.command(BINARY);
    command.args(container["args"].as_array().unwrap().iter().map(local)).env("KUBECONFIG", site.path("account"));
    command.envs(config["data"].as_object().unwrap().iter().map(|(name, value)| (name, local(value))));
    let port = container["ports"][0]["containerPort"].as_u64().unwrap() as u16;
    let controller = Controller::from_command(site, &mut command, port).ready();
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(controller.status(container[probe]["httpGet"]["path"].as_str().unwrap()), Some(200));
    }
    std::net::TcpStream::connect(("::1", port)).expect("a kubelet on an IPv6 node could not probe it");
    controller
}

#[test]
fn each_overlay_runs_with_its_own_arguments_and_rights() {
    let mut stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    stack.api.install_admin_crds();
    make_pki(&stack.site, "ca");
    stack.site.shell("cp ca/client-privkey.pem tls.key; cp ca/client-cert.pem tls.crt; cp ca/cacert.pem ca.crt");
    for (overlay, kind) in
        [("per-node", "daemonsets"), ("base", "deployments"), ("kube-ovn", "deployments"), ("tls", "deployments")]
    {
        stack.flags = if overlay == "kube-ovn" { vec!["--cni=kube-ovn"] } else { vec![] };
        if overlay == "tls" {
            serve_tls(&mut stack, "ca", "server-cert", &[])
        } else {
            stack.restart_database(&["--remote=ptcp:6641:127.0.0.1"])
        }
        stack.site.shell(&format!(
            "kubectl apply --validate=strict --warnings-as-errors -k {}/manifests/{overlay}",
            root().display()
        ));
        let controller =
            start_container(&stack, &stack.api.get(&format!("/apis/apps/v1/namespaces/ovn-netpol/{kind}/ovn-netpol")));

        // Each right is used: the watches, the Lease, an Event and a status.
        let policy =
            cluster_policy(overlay, "Admin", 1, json!({"ingress": [{"action": "Pass", "from": [{"namespaces": {}}]}]}));
        stack.create([
            &logging(namespace(overlay, json!({})), "bad"),
            &deny(&format!("{overlay}/deny"), &["Ingress"]),
            &policy,
        ]);
        stack.settle();
        let condition = if overlay == "per-node" { "Enforced-n1" } else { "Enforced" };
        wait_until("the status is written", || {
            stack.api.get(&api::path(&policy))["status"]["conditions"][0]["type"] == condition
        });
        let ingress = json!({"ingress": [{"action": "Allow", "from": [{"namespaces": {}}]}]});
        for older in [admin_policy(overlay, 1, ingress.clone()), baseline_policy(ingress)] {
            stack.api.apply(&older);
            wait_until("its status is written", || {
                stack.api.get(&api::path(&older))["status"]["conditions"][0]["type"] == condition
            });
            stack.api.delete(&older);
        }
        let trial = staged(&deny(&format!("{overlay}/trial"), &["Egress"]));
        wait_until("the overlay's CRD is served", || {
            stack.api.try_call("POST", &api::collection(&trial), &trial).is_ok()
        });
        wait_until("the staged policy's status is written", || {
            stack.api.get(&api::path(&trial))["status"]["conditions"][0]["type"]
                == condition.replace("Enforced", "Staged")
        });
        wait_until("the Event is written", || {
            stack.api.get(&format!("/api/v1/namespaces/{overlay}/events"))["items"] != json!([])
        });
        assert!(!controller.daemon.log().contains("retrying"), "{}", controller.daemon.log());
        check_monitoring(&stack, &controller.metrics());
        controller.stop();
    }
    for denied in ["get secrets", "update pods", "patch networkpolicies", "update leases/other"] {
        assert_eq!(stack.site.shell(&format!("kubectl --kubeconfig account auth can-i {denied} || true")), "no");
    }
}

/// The alerts are valid and name real metrics, and the manual has every metric.
fn check_monitoring(stack: &Stack, metrics: &str) {
    let read = |path| std::fs::read_to_string(root().join(path)).unwrap();
    let (alerts, manual) = (read("manifests/monitoring/alerts.yaml"), read("docs/monitoring.md"));
    let rules = serde_saphyr::from_str::<Value>(&alerts).unwrap()["spec"].to_string();
    stack.site.shell(&format!("promtool check rules --lint-fatal {}", stack.site.write("rules.yaml", rules)));
    let names = |text: &str| {
        text.split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("ovn_netpol_"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    assert!(names(&alerts).len() > 5);
    assert!(names(&alerts).iter().all(|name| names(metrics).contains(name)));
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ovn_netpol_")?.split(' ').next()) {
        assert_has(&manual, &[&format!("`{name}")]);
    }
}
