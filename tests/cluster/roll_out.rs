//! The steps of docs/rollout.md, taken by a team that has the role `edit` in its own namespace and nothing else.

use std::process::Command;

use serde_json::{Value, json};

use crate::messages::Outcome::{Dropped, Echoed};
use crate::messages::Protocol::{self, Udp};
use crate::pods::{Prober, Watch, addresses, expect, pod};
use crate::shop::{OPEN, PUBLIC};
use crate::support::{app, assert_has, binary, deny, namespace, run, staged, try_run, wait_for, wait_until};
use crate::tools::{apply, get, kubectl, upgrade, wait_for_datapaths};

fn deployment(namespace: &str, name: &str, node: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod(name, name, node)["spec"]});
    let spec = json!({"selector": app(name), "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// `namespace/name` of a Deployment's one pod, once it is ready.
fn pod_of(namespace: &str, name: &str) -> String {
    kubectl(&format!("-n {namespace} wait deployment/{name} --for=condition=Available --timeout=400s"));
    let pods = get(&format!("-n {namespace} pods -l app={name}"));
    let pod = pods["items"][0]["metadata"]["name"].as_str().unwrap();
    kubectl(&format!("-n {namespace} wait pod/{pod} --for=condition=Ready --timeout=400s"));
    format!("{namespace}/{pod}")
}

/// Returns the number of verdicts.
pub fn a_team_loses_no_connection() -> usize {
    upgrade(&["agent.enabled=true", "agent.flags={--count-every=5}"]);
    apply(&["team", "partner"].map(|name| namespace(name, json!({}))));
    let callers = [("team", "client", "n1"), ("partner", "caller", "n2")];
    apply(&[callers[0], callers[1], ("team", "server", "n2")].map(|(home, name, node)| deployment(home, name, node)));
    kubectl("-n ovn-netpol rollout status daemonset/ovn-netpol-agent --timeout=400s");
    kubectl("-n team create serviceaccount member");
    kubectl("-n team create rolebinding member --clusterrole=edit --serviceaccount=team:member");
    let (kubeconfig, token) = (tempfile::NamedTempFile::new().unwrap(), kubectl("-n team create token member"));
    std::fs::write(&kubeconfig, kubectl("config view --raw")).unwrap();
    let shell = |script: &str| {
        let mut bash = Command::new("bash");
        bash.env("KUBECONFIG", kubeconfig.path()).env("NETPOL", binary()).args(["-euo", "pipefail", "-c", script]);
        bash
    };
    run(&mut shell(&format!(
        "kubectl config set-credentials stack --token {token}; kubectl config set-context stack --namespace team"
    )));

    apply([&staged(&deny("team/default-deny", &["Ingress", "Egress"]))]);
    run(&mut shell("$NETPOL wait --timeout 300"));
    let server = addresses(&pod_of("team", "server"));
    let calls = [OPEN, PUBLIC].map(|port| expect(&Echoed, &Protocol::ALL, &server, port));
    let call_all = || {
        callers
            .iter()
            .zip(&calls)
            .map(|((home, name, _), calls)| Prober::new(&pod_of(home, name)).assert(calls))
            .sum::<usize>()
    };
    let mut verdicts = call_all();
    // The client's three protocols are logged on both nodes, and the partner's on one.
    let flows = wait_for("every flow is recorded", || {
        Some(run(&mut shell("$NETPOL observe"))).filter(|it| it.matches("staged ").count() >= 9)
    });
    println!("{flows}");
    assert_has(&flows, &["team/deployment/client", "partner/deployment/caller", " n1 ", " n2 "]);

    // The pods that made those calls are gone before anybody looks, and their successors have made none.
    callers.iter().for_each(|(home, name, _)| drop(kubectl(&format!("-n {home} delete pods -l app={name}"))));
    let successors = callers.map(|(home, name, _)| pod_of(home, name));
    assert_eq!(try_run(&mut shell("$NETPOL promote")).status.code(), Some(1));
    run(&mut shell("$NETPOL observe --suggest --staged --fail-on-left-out | kubectl apply -f -"));
    wait_until("the policies count as tested", || try_run(&mut shell("$NETPOL promote --dry-run")).status.success());
    let watches = [0, 1].map(|at| Watch::start(&successors[at], expect(&Echoed, &[Udp], &server, [OPEN, PUBLIC][at])));
    println!("{}", run(&mut shell("$NETPOL promote && $NETPOL wait --timeout 300")));
    wait_for_datapaths();

    verdicts += watches.map(Watch::stop).iter().sum::<usize>() + call_all();
    verdicts += Prober::new(&successors[0]).assert(&expect(&Dropped, &Protocol::ALL, &server, PUBLIC));
    verdicts += Prober::new(&successors[1]).assert(&expect(&Dropped, &Protocol::ALL, &server, OPEN));
    let usage = wait_for("each rule has counted", || {
        Some(run(&mut shell("$NETPOL usage"))).filter(|usage| !usage.contains("never") && !usage.contains(" - "))
    });
    println!("{usage}");
    kubectl("delete namespace team partner --wait=false");
    upgrade(&["agent.enabled=false"]);
    verdicts
}
