//! Says who has an address.

use derive_more::Display;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use engine::index::{ClusterRanges, EndpointId, Index};
use ipnet::IpNet;
use jiff::Timestamp;
use model::objects::{Created, DomainName, Kind, L4Port, Labels, Name, Network, is_private};
use rustc_hash::{FxHashMap, FxHashSet};

use super::shared_labels;
use crate::agent::SeenEnd;
use crate::connections::is_placeholder;
use crate::files::FinishedPod;
use crate::{Extent, NameFacts, Snapshot};

/// One end of a logged packet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum LoggedEnd {
    Workload(WorkloadPath),
    /// By its namespace and name.
    #[display("{_0}/svc/{_1}")]
    Service(Name, Name),
    #[display("node {_0} ({_1})")]
    Node(Name, IpAddr),
    /// An address whose pod is younger than the line, so that it was probably another's.
    #[display("{_0} (its pod, of {_1}, is younger than the line)")]
    Reused(IpAddr, WorkloadPath),
    /// An address of the pod network that no pod has now.
    #[display("{_0} (unknown: no pod has it now)")]
    Vacant(IpAddr),
    /// An address that may be a pod's in a namespace that the user may not read.
    #[display("{_0} (unknown: perhaps in a namespace that you may not read)")]
    Unseen(IpAddr),
    /// An address that pods of several VPCs or networks have, in a line that does not tell which is meant.
    #[display("{_0} (unknown: pods of several networks have it)")]
    Ambiguous(IpAddr),
    /// An outside address, by a name that has it.
    Domain(DomainName),
    #[display("{_0} (unknown: outside the cluster)")]
    Outside(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{namespace}/{name}")]
pub struct WorkloadPath {
    pub namespace: Name,
    /// `kind/name`, or the name of a pod that nothing owns.
    pub name: Name,
}

impl LoggedEnd {
    pub fn namespace(&self) -> Option<&Name> {
        match self {
            Self::Workload(WorkloadPath { namespace, .. }) | Self::Service(namespace, _) => Some(namespace),
            _ => None,
        }
    }

    /// Whether a newer view of the cluster might know it.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Vacant(_) | Self::Unseen(_) | Self::Outside(_))
    }
}

/// A pod on one network.
pub struct LoggedPod {
    pub endpoint: EndpointId,
    /// The other address spaces in which its addresses mean it.
    seen_in: Box<[(IpAddr, Network)]>,
    workload: WorkloadPath,
    created: Created,
    /// Without those that differ from replica to replica.
    labels: Labels,
    /// The Services that lead to it, by its own ports.
    services: Vec<(L4Port, Name)>,
}

impl LoggedPod {
    /// `namespace/svc/name` of the first Service that leads to this port.
    pub fn service_on(&self, port: L4Port) -> Option<&Name> {
        self.services.iter().find(|(target, _)| *target == port).map(|(_, service)| service)
    }
}

/// An end, and the pod by which to judge it.
pub type FoundEnd = (LoggedEnd, Option<Arc<LoggedPod>>);

pub struct Directory {
    /// One pod of each, on the network that it mainly uses.
    workloads: FxHashMap<WorkloadPath, Arc<LoggedPod>>,
    /// The same for each set of labels that a workload's pods have.
    by_labels: FxHashMap<(WorkloadPath, Labels), Arc<LoggedPod>>,
    /// Separate networks may overlap, so an address can have several.
    pods: FxHashMap<IpAddr, Vec<Arc<LoggedPod>>>,
    /// The pods that had an address and have finished, each with the time at which it did.
    former: FxHashMap<IpAddr, Vec<(Arc<LoggedPod>, Timestamp)>>,
    /// Those of each namespace's pods. The empty name has those of all.
    spaces: FxHashMap<Name, BTreeSet<Network>>,
    others: FxHashMap<IpAddr, LoggedEnd>,
    ranges: ClusterRanges,
    /// Not every CNI shows its subnets, so an address near a pod's counts as one of the pod network too.
    neighbourhoods: FxHashSet<IpNet>,
    is_of_a_tenant: bool,
}

impl Directory {
    pub fn new(index: &Index, snapshot: &Snapshot) -> Self {
        let Snapshot { services, names: NameFacts { seen, .. }, extent, documents, .. } = snapshot;
        let finished: FxHashMap<_, _> = documents.finished_pods.iter().map(|pod| (&pod.id, pod)).collect();
        let (mut workloads, mut by_labels) = (FxHashMap::default(), FxHashMap::default());
        let mut former = FxHashMap::<_, Vec<_>>::default();
        let cluster = index.cluster();
        let (mut pods, mut spaces) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, BTreeSet<_>>::default());
        for (endpoint, pod) in index.endpoints().iter().filter_map(|it| Some((it, it.pod.as_ref()?))) {
            let EndpointId { namespace, name, .. } = &endpoint.id;
            for name in [namespace.clone(), Name::default()] {
                spaces.entry(name).or_default().insert(endpoint.id.network.address_space().clone());
            }
            let leading =
                services.within(namespace).filter(|it| it.selector.as_ref().is_some_and(|it| it.matches(&pod.labels)));
            let services = leading.flat_map(|service| {
                let ports = service.ports.iter().filter_map(|port| port.target_on(pod));
                ports.map(|port| (port, format!("{namespace}/svc/{}", service.name).into()))
            });
            let holder = Arc::new(LoggedPod {
                endpoint: endpoint.id.clone(),
                seen_in: endpoint.exceptions.clone(),
                workload: WorkloadPath {
                    namespace: namespace.clone(),
                    name: pod.workload.as_ref().unwrap_or(name).clone(),
                },
                created: pod.created,
                labels: shared_labels(&pod.labels, pod.workload.as_ref().unwrap_or(name)),
                services: services.collect(),
            });
            if endpoint.id.network.is_separate() || !workloads.contains_key(&holder.workload) {
                workloads.insert(holder.workload.clone(), holder.clone());
            }
            let key = (holder.workload.clone(), holder.labels.clone());
            if endpoint.id.network.is_separate() || !by_labels.contains_key(&key) {
                by_labels.insert(key, holder.clone());
            }
            for address in endpoint.addresses().filter(|address| !is_placeholder(*address)) {
                pods.entry(address).or_default().push(holder.clone());
            }
            // The status has the addresses on the pod's first network, which is the default one unless it is in a VPC.
            if let Some(FinishedPod { pod, ended, .. }) = finished.get(&endpoint.id.pod_id())
                && endpoint.id.network == pod.address_space
            {
                pod.addresses.iter().for_each(|it| former.entry(*it).or_default().push((holder.clone(), *ended)));
            }
        }
        // The later entries win, so the most exact name goes last.
        let answers = cluster
            .dns_answers()
            .flat_map(|(name, answer)| answer.addresses.iter().map(move |address| (name.clone(), *address)));
        let mut names: Vec<_> = answers.chain(seen.iter().cloned()).collect();
        names.sort_by_key(|(name, _)| !name.is_wildcard());
        let mut others: FxHashMap<_, _> =
            names.into_iter().map(|(name, address)| (address, LoggedEnd::Domain(name))).collect();
        for service in services.iter() {
            let party = LoggedEnd::Service(service.namespace.clone(), service.name.clone());
            let addresses = service.cluster_addresses.iter().chain(&service.external_addresses);
            others.extend(addresses.map(|address| (*address, party.clone())));
        }
        for (id, node) in cluster.of_kind(Kind::Node).filter_map(|(id, node)| Some((id, node.as_node()?))) {
            let of_port = index.settings().cni.probe_addresses(cluster, &id.name, &Network::DEFAULT);
            let addresses = node.host_addresses().into_iter().chain(node.network.addresses());
            others.extend(addresses.chain(of_port).map(|address| (address, LoggedEnd::Node(id.name.clone(), address))));
        }
        let neighbourhoods = pods.keys().copied().map(neighbourhood).collect();
        let is_of_a_tenant = matches!(extent, Extent::Namespaces(_));
        Self {
            workloads,
            by_labels,
            pods,
            former,
            spaces,
            others,
            is_of_a_tenant,
            ranges: ClusterRanges::of(cluster, index.settings()),
            neighbourhoods,
        }
    }

    /// The address spaces in which a namespace or, given none, the cluster has pods.
    pub fn spaces_of(&self, namespace: Option<&Name>) -> Vec<&Network> {
        self.spaces.get(namespace.map_or("", Name::as_str)).into_iter().flatten().collect()
    }

    /// The pods that have an address, in any address space.
    pub fn holders(&self, address: IpAddr) -> impl Iterator<Item = &Arc<LoggedPod>> {
        self.pods.get(&address).into_iter().flatten()
    }

    /// Who had an address at a time, and its pod. `spaces` are those that the line can be from, if anything tells.
    pub fn find(&self, address: IpAddr, time: Option<Timestamp>, spaces: &[&Network]) -> FoundEnd {
        let is_meant_in = |pod: &LoggedPod, space: &Network| {
            pod.endpoint.network.address_space() == space || pod.seen_in.contains(&(address, space.clone()))
        };
        let was_running = |(pod, ended): &&(Arc<LoggedPod>, Timestamp)| {
            time.is_some_and(|time| (pod.created.0.into()..=ended.as_second()).contains(&time.as_second()))
                && spaces.iter().all(|space| is_meant_in(pod, space))
        };
        match self.former.get(&address).into_iter().flatten().filter(was_running).collect::<Vec<_>>()[..] {
            [] => {}
            [(pod, _)] => return (LoggedEnd::Workload(pod.workload.clone()), Some(pod.clone())),
            // A pod gets its address some time after it is made, so either may have had it.
            _ => return (LoggedEnd::Vacant(address), None),
        }
        let mut holders =
            self.holders(address).filter(|pod| spaces.is_empty() || spaces.iter().any(|it| is_meant_in(pod, it)));
        let Some(holder) = holders.next() else { return (self.find_other(address), None) };
        let is_in_doubt = spaces.iter().any(|space| !is_meant_in(holder, space));
        if is_in_doubt
            || holders.any(|other| other.endpoint.network.address_space() != holder.endpoint.network.address_space())
        {
            return (LoggedEnd::Ambiguous(address), None);
        }
        let is_younger = |time: Timestamp| i64::from(holder.created.0) > time.as_second();
        if holder.created != Created::NOT_YET && time.is_some_and(is_younger) {
            return (LoggedEnd::Reused(address, holder.workload.clone()), None);
        }
        (LoggedEnd::Workload(holder.workload.clone()), Some(holder.clone()))
    }

    /// A pod that is gone is judged by another of its workload.
    pub fn find_seen(&self, end: &SeenEnd, address: IpAddr) -> FoundEnd {
        let known_or = |unknown| (self.others.get(&address).cloned().unwrap_or(unknown), None);
        match end {
            SeenEnd::Pod(pod) => {
                let workload = WorkloadPath { namespace: pod.namespace.clone(), name: pod.workload_or_name().clone() };
                let holder = self.holders(address).find(|holder| holder.workload == workload);
                let key = (workload.clone(), pod.shared_labels());
                let alike = self.by_labels.get(&key);
                let holder = holder.filter(|holder| alike.is_none_or(|alike| alike.labels == holder.labels));
                let pod = holder.or(alike).or(self.workloads.get(&workload)).cloned();
                (LoggedEnd::Workload(workload), pod)
            }
            SeenEnd::Node(name) => (LoggedEnd::Node(name.clone(), address), None),
            SeenEnd::Ambiguous => (LoggedEnd::Ambiguous(address), None),
            SeenEnd::Vacant => known_or(LoggedEnd::Vacant(address)),
            SeenEnd::Outside => known_or(LoggedEnd::Outside(address)),
        }
    }

    fn find_other(&self, address: IpAddr) -> LoggedEnd {
        let is_in_pod_network =
            || self.neighbourhoods.contains(&neighbourhood(address)) || self.ranges.contains(address);
        match self.others.get(&address) {
            Some(party) => party.clone(),
            None if self.is_of_a_tenant && (is_in_pod_network() || is_private(address)) => LoggedEnd::Unseen(address),
            None if is_in_pod_network() => LoggedEnd::Vacant(address),
            None => LoggedEnd::Outside(address),
        }
    }
}

pub fn neighbourhood(address: IpAddr) -> IpNet {
    IpNet::new_assert(address, if address.is_ipv4() { 24 } else { 64 }).trunc()
}
