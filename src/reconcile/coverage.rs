//! Whether pods and ports find each other, which they do not under the wrong `--cni`.

use rustc_hash::FxHashSet;

use crate::cni::CniName;
use crate::index::Index;
use crate::northbound::Replica;
use crate::objects::{Id, Kind, Network};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub with_port: usize,
    /// Pods that should get a port in this database and have none yet.
    pub waiting: usize,
    /// Those of them that are already running.
    pub running_without_port: usize,
    /// The profile under which some of those would have one.
    pub better_profile: Option<CniName>,
}

impl Coverage {
    pub fn of(index: &Index, replica: &Replica) -> Self {
        let mut coverage = Self::default();
        let cni = &index.settings().cni;
        // A database that holds only some nodes has only their pods' ports.
        let nodes: FxHashSet<_> = index.cluster().of_kind(Kind::NodeSwitchPort).map(|(id, _)| &id.name).collect();
        let is_local = |node| !cni.has_per_node_databases() || nodes.is_empty() || nodes.contains(node);
        let mut running = FxHashSet::default();
        for (endpoint, pod) in index.endpoints().iter().filter_map(|endpoint| Some((endpoint, endpoint.pod.as_ref()?)))
        {
            if endpoint.ports().next().is_some() {
                coverage.with_port += 1;
            } else if endpoint.id.network == Network::DEFAULT && is_local(&pod.node) {
                coverage.waiting += 1;
                running
                    .extend(pod.running.then(|| {
                        Id::new(Kind::PodSwitchPort, endpoint.id.namespace.clone(), endpoint.id.name.clone())
                    }));
            }
        }
        coverage.running_without_port = running.len();
        let other = cni.name().other();
        coverage.better_profile = (!running.is_empty()
            && replica.topology.port_ids(&*other.bare()).any(|id| running.contains(&id)))
        .then_some(other);
        coverage
    }
}
