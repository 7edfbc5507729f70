//! Whether pods and ports find each other, which they do not under the wrong `--cni`.

use std::collections::BTreeSet;

use model::cni::CniName;
use model::objects::{Id, Kind, Network};

use crate::index::Index;
use crate::northbound::Replica;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub with_port: usize,
    /// Pods that should get a port in this database and have none yet.
    pub waiting: usize,
    /// Those of them that are already running.
    pub running_without_port: BTreeSet<Id>,
    /// The profile under which some of those would have one.
    pub better_profile: Option<CniName>,
}

impl Coverage {
    pub fn of(index: &Index, replica: &Replica) -> Self {
        let mut coverage = Self::default();
        let cni = &index.settings().cni;
        let is_local = |node| cni.profile().layout.has_ports_of(node, index.cluster());
        for (endpoint, pod) in index.endpoints().iter().filter_map(|endpoint| Some((endpoint, endpoint.pod.as_ref()?)))
        {
            if endpoint.ports().next().is_some() {
                coverage.with_port += 1;
            } else if is_local(&pod.node) {
                coverage.waiting += usize::from(endpoint.id.network == Network::DEFAULT);
                coverage.running_without_port.extend(pod.running.then(|| endpoint.id.pod_id()));
            }
        }
        let (running, other) = (&coverage.running_without_port, cni.profile().name.other());
        let is_of_one =
            |port: Id| port.kind == Kind::PodSwitchPort && running.contains(&Id { kind: Kind::Pod, ..port });
        coverage.better_profile =
            (!running.is_empty() && replica.topology.port_ids(&*other.bare()).any(is_of_one)).then_some(other);
        coverage
    }
}
