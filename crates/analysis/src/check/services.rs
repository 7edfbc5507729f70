//! The rules that miss calls to Services, since OVN does not translate those on their pods' switches.

use std::collections::BTreeMap;

use engine::index::{Endpoint, Index};
use model::cni::Remark;
use model::objects::{Direction, Name, Policy};

use super::{Finding, Topic};

pub fn finding(index: &Index) -> Option<Finding> {
    let cluster = index.cluster();
    let mut pods = BTreeMap::<&Name, Vec<&Endpoint>>::new();
    // No Service of the cluster can be called from another VPC.
    let calls_services = |endpoint: &&Endpoint| endpoint.pod.is_some() && !endpoint.id.network.is_separate();
    for pod in
        index.endpoints().iter().filter(calls_services).filter(|pod| pod.has_load_balancer(cluster) == Some(false))
    {
        pods.entry(&pod.id.namespace).or_default().push(pod);
    }
    let selects_pods = |policy: &Policy| {
        let mut selections = policy.rules(Direction::Egress).iter().flat_map(|rule| rule.selections());
        selections.any(|peer| peer.kind.includes_pods()) || policy.services().next().is_some()
    };
    let governs_one = |policy: &Policy| {
        let is_governed = |pod: &&Endpoint| index.policy_for(policy, pod).is_some();
        match policy.source.own_namespace() {
            Some(own) => pods.get(own).is_some_and(|pods| pods.iter().any(is_governed)),
            None => pods.values().flatten().any(is_governed),
        }
    };
    let remark = Remark::about(
        cluster.policies().filter(|(_, policy)| selects_pods(policy) && governs_one(policy)).map(|(id, _)| id),
        "These policies govern pods whose subnet has no OVN load balancer. Egress rules see the address of a Service \
         there, and not its backend. So a rule that selects pods neither allows nor denies a call to their Service, \
         DNS included.",
        "Turn on Kube-OVN's --enable-lb and the Subnet's enableLb. Or name the Service's ClusterIP and port in a rule; \
         this finding then stays for as long as a selector does.",
    );
    remark.map(|remark| Topic::NoLoadBalancer.finding(remark))
}
