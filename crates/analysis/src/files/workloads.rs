//! Finds the pod templates of any kind, and makes the pods that stand in for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use model::cni::Cni;
use model::kinds::{POD, workload_name};
use model::objects::{HostNetworkPod, Labels, Name, NamedPort, NetworkRequest, Object, Pod};
use serde_json::{Value, json};

use super::provenance::Provenance;
use super::strict;

/// Ordinals beyond this are not made.
const MAX_ORDINALS: u64 = 1000;
/// They hold the name and the index of a StatefulSet's pod.
pub const ORDINAL_LABELS: [&str; 2] = ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"];

/// The labels in which a workload's controller repeats the name of the workload or of the pod.
pub const NAME_LABELS: [&str; 6] = [
    ORDINAL_LABELS[0],
    ORDINAL_LABELS[1],
    "job-name",
    "batch.kubernetes.io/job-name",
    "deploymentconfig",
    "vm.kubevirt.io/name",
];

/// A workload's namespace, and its `kind/name`.
pub type WorkloadId = (Name, Name);

#[derive(PartialEq)]
pub struct Workload {
    pub templates: Vec<Template>,
    /// Whether it is a StatefulSet that gives its replicas, and so says which pods it has.
    pub names_its_pods: bool,
    /// The labels that its `spec.selector` asks for.
    pub selector: Labels,
}

#[derive(PartialEq)]
pub struct Template {
    pub labels: Labels,
    pub provenance: Provenance,
    pub ports: Arc<[NamedPort]>,
    pub is_on_host_network: bool,
    pub placement: Option<Box<NetworkRequest>>,
    /// One pod, named as the workload is. A StatefulSet's pods differ in their labels, so it gets each.
    pub stand_ins: Vec<(Name, Object)>,
}

/// Where one of Kubernetes' own kinds keeps its pod template.
pub fn built_in_template(group: &str, kind: &str) -> Option<&'static str> {
    match (group, kind) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some("/spec/template"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

/// A quick look at the JSON text of a spec. A virtual machine has a `domain` where a pod has `containers`.
pub fn may_hold_template(spec: &str) -> bool {
    spec.contains(r#""containers":["#) || spec.contains(r#""domain":{"#)
}

/// Whether the workload's owner has the template, as a Deployment has that of its ReplicaSets.
pub fn is_made_from_a_template(document: &Value, kind: &str) -> bool {
    let owner = document["metadata"]["ownerReferences"][0]["kind"].as_str();
    matches!(
        (kind, owner),
        ("ReplicaSet" | "ReplicationController", Some(_))
            | ("Job", Some("CronJob"))
            | ("VirtualMachineInstance", Some("VirtualMachine"))
    )
}

impl Workload {
    pub fn read(document: &Value, group: &str, kind: &str, cni: &dyn Cni) -> anyhow::Result<Self> {
        let pointers = template_pointers(document, group, kind);
        let name = document["metadata"]["name"].as_str().unwrap_or_default();
        let read = |(index, pointer): (usize, &String)| {
            let pod_name = if pointers.len() > 1 { format!("{name}-{index}") } else { name.to_owned() };
            Template::read(document, kind, pointer, &pod_name, cni)
        };
        let templates = pointers.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        // The oldest kinds have the labels directly in `selector`.
        let selector = &document["spec"]["selector"];
        let labels = selector.get("matchLabels").unwrap_or(selector).as_object().into_iter().flatten();
        let labels: BTreeMap<_, _> =
            labels.filter_map(|(key, value)| Some((key.into(), value.as_str()?.into()))).collect();
        let names_its_pods = kind == "StatefulSet" && document["spec"]["replicas"].is_u64();
        Ok(Self { templates, names_its_pods, selector: labels.into() })
    }

    pub fn stand_ins(&self) -> impl Iterator<Item = &(Name, Object)> {
        self.templates.iter().flat_map(|template| &template.stand_ins)
    }
}

/// Where the document has pod templates, as JSON pointers.
pub fn template_pointers(document: &Value, group: &str, kind: &str) -> Vec<String> {
    let mut pointers = Vec::from_iter(built_in_template(group, kind).map(str::to_owned));
    if kind == "VirtualMachineInstance" {
        pointers.push(String::new());
    } else if pointers.is_empty() {
        find_templates(&document["spec"], "/spec", &mut pointers);
    }
    pointers
}

/// Adds the JSON pointer of each field like `template` or `workerTemplate` that describes a pod or a virtual machine.
fn find_templates(value: &Value, pointer: &str, found: &mut Vec<String>) {
    let is_named_so = pointer.ends_with("template") || pointer.ends_with("Template");
    match value {
        _ if is_named_so && (value["spec"]["containers"].is_array() || value["spec"]["domain"].is_object()) => {
            found.push(pointer.to_owned());
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                find_templates(value, &format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), found);
            }
        }
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| find_templates(item, &format!("{pointer}/{index}"), found));
        }
        _ => {}
    }
}

impl Template {
    fn read(document: &Value, kind: &str, pointer: &str, pod_name: &str, cni: &dyn Cni) -> anyhow::Result<Self> {
        let field = pointer.trim_start_matches('/').replace('/', ".");
        let template = document.pointer(pointer).unwrap_or(&Value::Null);
        let is_mapping = |at: &str| template.pointer(at).is_none_or(Value::is_object);
        ensure!(
            ["", "/metadata", "/metadata/labels"].into_iter().all(is_mapping),
            "{field}: a pod template is required"
        );

        let is_on_host_network = template["spec"]["hostNetwork"] == true;
        let mut pod = json!({"metadata": template["metadata"], "spec": template.get("spec").unwrap_or(&json!({}))});
        pod["metadata"]["name"] = pod_name.into();
        pod["spec"].as_object_mut().map(|spec| spec.remove("hostNetwork"));
        let decoded = strict::decode(&POD, cni, &pod).map_err(|error| anyhow!("{field}.{error}"))?;
        let pod = decoded.object.as_ref().and_then(Object::as_pod).cloned().unwrap_or_default();

        let workload = Some(workload_name(kind, document["metadata"]["name"].as_str().unwrap_or_default()));
        let stand_in = |(name, added): (String, Vec<(&str, String)>)| {
            let added = added.into_iter().map(|(key, value)| (key.into(), value.into()));
            let labels = pod.labels.iter().cloned().chain(added).collect::<BTreeMap<_, _>>().into();
            let workload = workload.clone();
            let object = if is_on_host_network {
                Object::HostNetworkPod(Arc::new(HostNetworkPod { labels, workload, addresses: Box::default() }))
            } else {
                Object::Pod(Arc::new(Pod { labels, workload, ..Pod::clone(&pod) }))
            };
            (name.into(), object)
        };
        Ok(Self {
            stand_ins: pods_of(document, kind, pod_name).into_iter().map(stand_in).collect(),
            labels: pod.labels.clone(),
            provenance: Provenance::of(document, pointer),
            ports: pod.ports.clone(),
            is_on_host_network,
            placement: pod.placement.clone(),
        })
    }
}

/// The name of each pod, and the labels that the workload's controller adds to it.
fn pods_of(document: &Value, kind: &str, name: &str) -> Vec<(String, Vec<(&'static str, String)>)> {
    let labels = match kind {
        "StatefulSet" => {
            let first = document["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
            let count = document["spec"]["replicas"].as_u64().unwrap_or(1).clamp(1, MAX_ORDINALS);
            let ordinal = |index: u64| {
                let pod = format!("{name}-{index}");
                let labels = vec![(ORDINAL_LABELS[0], pod.clone()), (ORDINAL_LABELS[1], index.to_string())];
                (pod, labels)
            };
            return (first..first.saturating_add(count)).map(ordinal).collect();
        }
        "Job" | "CronJob" => {
            // A scheduled Job's name ends in its minute.
            let job = if kind == "Job" { name.to_owned() } else { format!("{name}-00000000") };
            vec![("job-name", job.clone()), ("batch.kubernetes.io/job-name", job)]
        }
        "DeploymentConfig" => vec![("deploymentconfig", name.to_owned())],
        "VirtualMachine" | "VirtualMachineInstance" => {
            vec![("kubevirt.io", "virt-launcher".to_owned()), ("vm.kubevirt.io/name", name.to_owned())]
        }
        _ => Vec::new(),
    };
    vec![(name.to_owned(), labels)]
}
