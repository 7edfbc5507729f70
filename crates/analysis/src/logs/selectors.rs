//! Chooses the labels by which a policy can name one workload and no other.

use std::collections::BTreeMap;

use model::objects::{Cluster, Kind, Labels, Name, Object, Operator, Requirement, Selector};

use super::directory::WorkloadPath;

/// The labels of each workload's own `spec.selector`, by its namespace and its `kind/name`.
pub type OwnSelectors = BTreeMap<(Name, Name), Labels>;

/// Controllers give these another value on each pod, each run or each revision.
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

type Label = (Name, Name);

/// An error says why no selector will do.
pub fn choose(workload: &WorkloadPath, cluster: &Cluster, own_selectors: &OwnSelectors) -> Result<Selector, String> {
    let pods = cluster.within(Kind::Pod, &workload.namespace);
    let pods = pods.filter_map(|(id, pod)| Some((pod.workload().unwrap_or(&id.name), pod.labels()?, pod)));
    let (members, mut others): (Vec<_>, Vec<_>) = pods.partition(|(name, ..)| **name == workload.name);
    let members: Vec<_> = members.into_iter().map(|(_, labels, _)| labels).collect();
    // Pods that nothing owns count as one workload if their labels are the same.
    let is_owned = workload.name.contains('/');
    others
        .retain(|(_, labels, pod): &(_, _, &Object)| is_owned || pod.workload().is_some() || !members.contains(labels));

    let own = own_selectors.get(&(workload.namespace.clone(), workload.name.clone()));
    let is_own = |(key, value): &&Label| own.is_some_and(|own| own.get(key) == Some(value));
    let stable: Vec<_> = (members.first().into_iter().flat_map(|labels| labels.iter()))
        .filter(|(key, value)| members.iter().all(|labels| labels.get(key) == Some(value)))
        .filter(|label| {
            !changes(&label.0, &workload.name) && (is_own(label) || !PER_RELEASE.contains(&label.0.as_str()))
        })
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
        let lacked = labels.iter().filter(|(key, _)| !changes(key, rival) && !PER_RELEASE.contains(&key.as_str()));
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

/// Whether a workload's controller changes the label with this key.
fn changes(key: &str, workload: &str) -> bool {
    PER_POD_OR_REVISION.contains(&key)
        || (workload.starts_with("cronjob/") && key.ends_with("job-name"))
        || (workload.starts_with("deploymentconfig/") && key == "deployment")
}
