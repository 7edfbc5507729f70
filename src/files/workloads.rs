//! The pods that a workload would make.

use anyhow::Context;
use serde_json::{Value, json};

/// Ordinals beyond this are not made.
const MAX_ORDINALS: u64 = 1000;

/// Where a kind keeps its pod template.
pub fn template_path(group: &str, kind: &str) -> Option<&'static str> {
    match (group, kind) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some("/spec/template"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

/// One pod, named as the workload is. A StatefulSet's pods differ in their labels, so it gets each.
pub fn pods(workload: &Value, kind: &str, path: &str) -> anyhow::Result<Vec<Value>> {
    let field = path[1..].replace('/', ".");
    let is_template = |template: &&Value| {
        template.is_object()
            && ["/metadata", "/metadata/labels"].iter().all(|at| template.pointer(at).is_none_or(Value::is_object))
    };
    let template =
        workload.pointer(path).filter(is_template).with_context(|| format!("{field}: a pod template is required"))?;
    let name = workload["metadata"]["name"].as_str().unwrap_or_default();
    let pod = |pod_name: &str, labels: &[(&str, &str)]| {
        let mut pod = template.clone();
        let metadata = &mut pod["metadata"];
        metadata["name"] = pod_name.into();
        metadata["namespace"] = workload["metadata"]["namespace"].clone();
        metadata["ownerReferences"] = json!([{"kind": kind, "name": name, "controller": true}]);
        for (key, value) in labels {
            metadata["labels"][*key] = (*value).into();
        }
        pod
    };
    Ok(match kind {
        "StatefulSet" => {
            let first = workload["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
            let count = workload["spec"]["replicas"].as_u64().unwrap_or(1).clamp(1, MAX_ORDINALS);
            let ordinal = |index: u64| {
                let pod_name = format!("{name}-{index}");
                pod(
                    &pod_name,
                    &[
                        ("statefulset.kubernetes.io/pod-name", &pod_name),
                        ("apps.kubernetes.io/pod-index", &index.to_string()),
                    ],
                )
            };
            (first..first.saturating_add(count)).map(ordinal).collect()
        }
        "Job" | "CronJob" => {
            // A scheduled Job's name ends in its minute.
            let job = if kind == "Job" { name.to_owned() } else { format!("{name}-00000000") };
            vec![pod(name, &[("job-name", &job), ("batch.kubernetes.io/job-name", &job)])]
        }
        _ => vec![pod(name, &[])],
    })
}
