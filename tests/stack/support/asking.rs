//! What a command needs in order to reach our processes through the API server's proxy, and users who are no admin.

use std::process::Output;

use serde_json::json;

use super::*;

/// The proxy refuses loopback addresses, so the processes listen on this one too.
pub const NODE_ADDRESS: &str = "192.0.2.11";

/// Applies the manifests, and makes the namespace of their pods that of the test's kubeconfig.
pub fn install_manifests(stack: &Stack) {
    stack.site.shell(&format!(
        "kubectl apply -k {}/manifests/base; kubectl wait --for condition=Established crd --all
         kubectl config set-context stack --namespace ovn-netpol; ip address add {NODE_ADDRESS}/32 dev lo",
        root().display()
    ));
}

/// Makes the pod of a process, as its workload's controller would. If a Service is named, it leads to that pod alone.
pub fn register(stack: &Stack, label: &str, node: &str, port: u16, service: Option<&str>) {
    let name = format!("{label}-{node}");
    let container = json!({"name": "main", "image": "none", "ports": [{"name": "metrics", "containerPort": port}]});
    stack.api.apply(&json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "ovn-netpol", "name": name, "labels": {"app.kubernetes.io/name": label}},
        "spec": {"nodeName": node, "hostNetwork": true, "containers": [container]},
        "status": {"phase": "Running", "podIP": NODE_ADDRESS, "podIPs": [{"ip": NODE_ADDRESS}]},
    }));
    let Some(service) = service else { return };
    let address = json!({"ip": NODE_ADDRESS, "targetRef": {"kind": "Pod", "namespace": "ovn-netpol", "name": name}});
    stack.api.apply(&json!({
        "apiVersion": "v1", "kind": "Endpoints", "metadata": {"namespace": "ovn-netpol", "name": service},
        "subsets": [{"addresses": [address], "ports": [{"name": "metrics", "port": port}]}],
    }));
}

/// Writes the kubeconfig of a user who has, in one namespace, what the built-in role `edit` gives of our needs.
pub fn add_team(stack: &Stack, namespace: &str) {
    stack.site.shell(&format!(
        "k='kubectl -n {namespace}'; $k create serviceaccount team
         $k create role team --verb '*' --resource pods,services,networkpolicies,deployments
         $k create rolebinding team --role team --serviceaccount {namespace}:team
         for role in ovn-netpol-view ovn-netpol-edit ovn-netpol-observe; do
           $k create rolebinding $role --clusterrole $role --serviceaccount {namespace}:team
         done
         cp kubeconfig {namespace}.kubeconfig; own='kubectl --kubeconfig {namespace}.kubeconfig'
         $own config set-context stack --namespace {namespace}
         $own config set-credentials stack --token $($k create token team)"
    ));
    let can_ask = format!("kubectl --kubeconfig {namespace}.kubeconfig auth can-i create tickets || true");
    wait_until("the rights hold", || stack.site.shell(&can_ask) == "yes");
}

/// Runs a command as the team of a namespace, who cannot reach any database.
pub fn as_team(stack: &Stack, namespace: &str, args: &str) -> Output {
    let mut command = stack.site.command(binary());
    command.env_remove("OVN_NB_DB").env("KUBECONFIG", stack.site.path(&format!("{namespace}.kubeconfig")));
    try_run(command.args(args.split(' ')))
}

/// The same for the cluster's admin.
pub fn as_admin(stack: &Stack, args: &str) -> Output {
    try_run(stack.site.command(binary()).env_remove("OVN_NB_DB").args(args.split(' ')))
}

/// What a command printed, on both streams. It must have this exit status.
#[track_caller]
pub fn exits(status: i32, output: Output) -> String {
    let text = stdout(&output) + &stderr(&output);
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}
