//! Chooses the labels by which a policy can name one workload and no other.
//!
//! A label is used only if there is a reason to think that the workload's next pod has it too.

use std::collections::BTreeMap;

use model::objects::{
    Cluster, Kind, Labels, Name, Object, Operator, Requirement, SERVICE_ACCOUNT_LABEL, Selector, Services,
};

use super::directory::WorkloadPath;
use crate::files::WrittenLabels;

/// What the workloads' own specs say, by their namespace and their `kind/name`.
pub type WorkloadLabels = BTreeMap<(Name, Name), WrittenLabels>;

/// Controllers give these another value on each pod, each run or each revision, even where a selector has them.
const PER_POD_OR_REVISION: [&str; 18] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "controller-revision-hash",
    "controller-uid",
    "kubevirt.io/created-by",
    "kubevirt.io/migrationJobUID",
    "kubevirt.io/migrationTargetNodeName",
    "kubevirt.io/nodeName",
    "pod-template-generation",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "service.istio.io/canonical-revision",
    "serving.knative.dev/configurationGeneration",
    "serving.knative.dev/revision",
    "serving.knative.dev/revisionUID",
    "statefulset.kubernetes.io/pod-name",
    "vmi.kubevirt.io/id",
];
/// These change with each release, unless the workload's own selector has them.
const PER_RELEASE: [&str; 4] = ["app.kubernetes.io/version", "chart", "helm.sh/chart", "version"];
/// These name a workload by convention. They stand in for its own selector where that is not known.
const CONVENTIONAL: [&str; 6] =
    ["app", "app.kubernetes.io/component", "app.kubernetes.io/instance", "app.kubernetes.io/name", "k8s-app", "name"];
/// The controllers of these workloads repeat in them the name of what every run is made from.
const OF_CONTROLLERS: [&str; 8] = [
    "deploymentconfig",
    "serving.knative.dev/service",
    "tekton.dev/pipeline",
    "tekton.dev/task",
    "vm.kubevirt.io/name",
    "workflows.argoproj.io/cluster-workflow-template",
    "workflows.argoproj.io/cron-workflow",
    "workflows.argoproj.io/workflow-template",
];

type Label = (Name, Name);

/// An error says why no selector will do.
pub fn choose(
    workload: &WorkloadPath,
    cluster: &Cluster,
    services: &Services,
    written: &WorkloadLabels,
) -> Result<Selector, String> {
    let pods = cluster.within(Kind::Pod, &workload.namespace);
    let pods = pods.filter_map(|(id, pod)| Some((pod.workload().unwrap_or(&id.name), pod.labels()?, pod)));
    let (members, mut others): (Vec<_>, Vec<_>) = pods.partition(|(name, ..)| **name == workload.name);
    let members: Vec<_> = members.into_iter().map(|(_, labels, _)| labels).collect();
    // Pods that nothing owns count as one workload if their labels are the same.
    let is_owned = workload.name.contains('/');
    others
        .retain(|(_, labels, pod): &(_, _, &Object)| is_owned || pod.workload().is_some() || !members.contains(labels));

    let of_services = services.within(&workload.namespace).filter_map(|service| service.selector.as_ref());
    let of_policies = cluster.policies_in(&workload.namespace).flat_map(|(_, policy)| policy.selections());
    let selectors = of_services.chain(of_policies.map(|selection| &selection.labels));
    let relied_on: Vec<_> = selectors.flat_map(Selector::requirements).collect();
    let written_for = |name: &Name| written.get(&(workload.namespace.clone(), name.clone()));
    let lasts = |name: &Name, label: &Label| is_lasting(label, name, written_for(name), &relied_on);
    let is_own =
        |(key, value): &&Label| written_for(&workload.name).is_some_and(|it| it.selector.get(key) == Some(value));
    let stable: Vec<_> = (members.first().into_iter().flat_map(|labels| labels.iter()))
        .filter(|(key, value)| members.iter().all(|labels| labels.get(key) == Some(value)))
        .filter(|label| lasts(&workload.name, label))
        .collect();
    let of_own: Vec<_> = stable.iter().copied().filter(is_own).collect();
    let conventional = stable.iter().copied().filter(|(key, _)| CONVENTIONAL.contains(&key.as_str())).collect();
    let start = [of_own, conventional, stable.clone()].into_iter().find(|labels| !labels.is_empty());
    let mut chosen: Vec<_> =
        start.ok_or_else(|| format!("{workload} has no lasting label"))?.into_iter().map(has).collect();

    // Narrow it, until it takes no pod of another workload.
    loop {
        others.retain(|(_, labels, _)| chosen.iter().all(|requirement| requirement.matches(labels)));
        let Some((rival, labels, _)) = others.first() else { return Ok(Selector::new(chosen)) };
        let lacked = labels.iter().filter(|label| lasts(rival, label));
        let lacked = lacked.filter(|(key, _)| members.iter().all(|labels| labels.get(key).is_none()));
        let absent = lacked.map(|(key, _)| Requirement { key: key.clone(), operator: Operator::Absent });
        let next = stable.iter().copied().map(has).chain(absent).find(|requirement| !requirement.matches(labels));
        chosen.push(
            next.ok_or_else(|| format!("no lasting label tells {workload} from {}/{rival}", workload.namespace))?,
        );
    }
}

fn has((key, value): &Label) -> Requirement {
    Requirement { key: key.clone(), operator: Operator::In([value.clone()].into()) }
}

/// `relied_on` has what the Services and the policies of the namespace ask for.
fn is_lasting(
    (key, value): &Label,
    workload: &str,
    written: Option<&WrittenLabels>,
    relied_on: &[&Requirement],
) -> bool {
    let is_in = |labels: &Labels| labels.get(key) == Some(value);
    let is_asked_for =
        |it: &&Requirement| it.key == *key && matches!(&it.operator, Operator::In(values) if values.contains(value));
    // A Job is one run, so whoever made it may have put that run's number into its template.
    let is_job = workload.starts_with("job/");
    let has_other_reason = [&CONVENTIONAL[..], &OF_CONTROLLERS].concat().contains(&key.as_str())
        || (is_job && key.ends_with("job-name"))
        || (!is_job && written.is_some_and(|it| it.templates.iter().any(is_in)))
        || relied_on.iter().any(is_asked_for);
    !changes(key, workload)
        && key != SERVICE_ACCOUNT_LABEL
        && (written.is_some_and(|it| is_in(&it.selector)) || (has_other_reason && !PER_RELEASE.contains(&key.as_str())))
}

/// The labels that a pod has in common with the pods that play the same part in its workload, such as its other replicas.
pub fn shared_labels(labels: &Labels, workload: &str) -> Labels {
    labels.iter().filter(|(key, _)| !changes(key, workload)).cloned().collect::<BTreeMap<_, _>>().into()
}

/// Whether a workload's controller changes the label with this key.
fn changes(key: &str, workload: &str) -> bool {
    PER_POD_OR_REVISION.contains(&key)
        || (workload.starts_with("cronjob/") && key.ends_with("job-name"))
        || (workload.starts_with("deploymentconfig/") && key == "deployment")
}
