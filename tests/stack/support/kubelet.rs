//! Plays the kubelet: a container's own arguments, environment and volumes, with its ServiceAccount's token.

use std::process::Command;

use serde_json::Value;

use super::{Controller, Stack, binary, text};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn pod_spec(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

/// Writes the Secrets that a workload mounts. A kubelet does so again whenever one changes.
pub fn project_secrets(stack: &Stack, workload: &Value) {
    for volume in items(&pod_spec(workload)["volumes"]) {
        for item in items(&volume["secret"]["items"]) {
            stack.site.shell(&format!(
                "mkdir -p {folder}; kubectl -n {} get secret {} -o go-template='{{{{index .data {} | base64decode}}}}' >{folder}/{}",
                text(workload, "namespace"),
                volume["secret"]["secretName"],
                item["key"],
                item["path"],
                folder = volume["name"],
            ));
        }
    }
}

/// A workload's container or init container, on the node n1. Its kubeconfig is the file `account`.
pub fn container(stack: &Stack, workload: &Value, name: &str) -> Command {
    let (site, namespace, spec) = (&stack.site, text(workload, "namespace"), pod_spec(workload));
    let container =
        items(&spec["initContainers"]).chain(items(&spec["containers"])).find(|it| it["name"] == name).unwrap();
    site.shell(&format!(
        "cp kubeconfig account; kubectl --kubeconfig account config set-context stack --namespace {namespace}
         kubectl --kubeconfig account config set-credentials stack --token $(kubectl -n {namespace} create token {})",
        spec["serviceAccountName"]
    ));
    project_secrets(stack, workload);

    // The test's own folder stands for any folder of the host.
    let place_of = |mount: &Value| {
        assert!(mount["subPath"].is_null(), "such a mount would not follow its Secret");
        let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
        let folder = if volume["hostPath"].is_object() { "." } else { string(&volume["name"]) };
        (string(&mount["mountPath"]).to_owned(), site.path(folder).display().to_string())
    };
    let mut replacements: Vec<_> = items(&container["volumeMounts"]).map(place_of).collect();
    let of_node = items(&container["env"]).filter(|it| it["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName");
    replacements.extend(of_node.map(|variable| (format!("$({})", string(&variable["name"])), "n1".to_owned())));
    let local =
        |text: &Value| replacements.iter().fold(string(text).to_owned(), |text, (from, to)| text.replace(from, to));

    let mut command = site.command(binary());
    command.args(items(&container["args"]).map(local)).env("KUBECONFIG", site.path("account")).env_remove("OVN_NB_DB");
    for source in items(&container["envFrom"]) {
        let name = string(&source["configMapRef"]["name"]);
        let config = stack.api.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}"));
        command.envs(config["data"].as_object().unwrap().iter().map(|(name, value)| (name, local(value))));
    }
    let given = items(&container["env"]).filter(|variable| variable["value"].is_string());
    command.envs(given.map(|variable| (string(&variable["name"]), local(&variable["value"]))));
    command
}

/// Starts the controller's container, and waits until it passes its probes.
pub fn start_controller(stack: &Stack, workload: &Value) -> Controller {
    let spec = &pod_spec(workload)["containers"][0];
    let port = spec["ports"][0]["containerPort"].as_u64().unwrap() as u16;
    let controller = Controller::from_command(&stack.site, &mut container(stack, workload, "ovn-netpol"), port).ready();
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(controller.status(string(&spec[probe]["httpGet"]["path"])), Some(200));
    }
    std::net::TcpStream::connect(("::1", port)).expect("a kubelet on an IPv6 node could not probe it");
    controller
}
