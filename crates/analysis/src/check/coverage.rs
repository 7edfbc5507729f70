//! Pods with a port that we do not govern, or with no port that we know.

use engine::index::{EndpointId, Index};
use engine::northbound::Replica;
use engine::reconcile::Coverage;
use model::cni::Remark;
use model::objects::{Id, Kind};

use super::{Finding, Topic};

pub fn findings(index: &Index, replica: &Replica) -> Vec<Finding> {
    let (cluster, cni) = (index.cluster(), &index.settings().cni);
    let Coverage { running_without_port, better_profile, .. } = Coverage::of(index, replica);
    let message = format!(
        "These running pods have no port under --cni {}, so no policy is enforced on them.",
        cni.profile().name
    );
    let (topic, fix) = match better_profile {
        Some(other) => (Topic::WrongFlag, format!("Pass --cni {other}, which their ports match.")),
        None => (Topic::UngovernedPort, "Make sure that --nb-db is the database of their nodes.".to_owned()),
    };
    let portless =
        Remark::about(running_without_port, &message, &fix).map(|remark| topic.finding(remark).with_own_warning());

    let ungoverned = index.ungoverned_pods();
    let on_unknown_network = Remark::about(
        ungoverned
            .iter()
            .flat_map(|(namespace, pods)| pods.iter().map(|pod| Id::new(Kind::Pod, namespace.clone(), pod.clone()))),
        "These pods are on a primary network whose NetworkAttachmentDefinition is missing or cannot be read. Only \
         the CNI governs them there.",
        "Restore the definition, or apply manifests/base/rbac.yaml of this version.",
    );
    let secondary_ports = cluster.of_kind(Kind::PodSwitchPort).filter_map(|(port, _)| {
        let (pod, attachment) = port.pod_and_attachment();
        let is_secondary = cni.network_of(cluster, &port.namespace, attachment?).is_none();
        let is_listed_above = ungoverned.get(&port.namespace).is_some_and(|pods| pods.contains(pod));
        let has_policy = cluster.within(Kind::MultiNetworkPolicy, &port.namespace).next().is_some();
        (is_secondary && !is_listed_above && !has_policy).then(|| format!("Pod {}", port.path()))
    });
    let on_secondary_network = Remark::about(
        secondary_ports,
        "These pods have a port on a secondary network, where neither NetworkPolicy nor a cluster policy applies. \
         Their namespace has no MultiNetworkPolicy.",
        "Govern those ports with a MultiNetworkPolicy, which the CNI enforces.",
    );
    let lacks_address = |id: &&Id| {
        let network = cni.primary_network(cluster, &id.namespace).address_space();
        let endpoint = index.endpoints().get(&EndpointId { network: network.clone(), ..EndpointId::pod(id) });
        network.is_separate() && endpoint.is_none_or(|endpoint| endpoint.claimed().next().is_none())
    };
    let without_address = Remark::about(
        cluster.pods().filter(|(_, pod)| pod.running).map(|(id, _)| id).filter(lacks_address),
        "The annotations of these running pods give them no address on their primary network, so no rule matches them \
         as a peer.",
        "Create the pods again, and keep tenants from editing k8s.ovn.org/pod-networks.",
    );
    let ungoverned = [on_unknown_network, without_address, on_secondary_network].into_iter().flatten();
    portless.into_iter().chain(ungoverned.map(|remark| Topic::UngovernedPort.finding(remark))).collect()
}
