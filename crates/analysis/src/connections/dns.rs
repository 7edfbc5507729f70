//! Finds the cluster's DNS, and the pods that a change cuts off from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use engine::index::Endpoint;
use model::objects::{
    Cluster, Direction, Family, Id, Kind, L4Port, Labels, Name, NamedPort, Network, Object, Operator, Pod, PortRef,
    Protocol, Requirement, Selector, Services, first_few,
};

use super::evaluate::allowed;
use super::parties::HIDDEN_POD;
use super::possible::PossiblePods;
use super::world::{End, World};

const DNS_PORT: L4Port = L4Port { protocol: Protocol::Udp, port: 53 };

/// Where a kind of cluster has its DNS pods.
struct Layout {
    namespace: &'static str,
    label: (&'static str, &'static str),
    port: u16,
}

const OPENSHIFT: Layout =
    Layout { namespace: "openshift-dns", label: ("dns.operator.openshift.io/daemonset-dns", "default"), port: 5353 };
const KUBERNETES: Layout = Layout { namespace: "kube-system", label: ("k8s-app", "kube-dns"), port: 53 };
const COREDNS: Layout = Layout { label: ("k8s-app", "coredns"), ..KUBERNETES };

/// Where a Service on port 53 is taken for the cluster's DNS.
pub const DNS_NAMESPACES: [&str; 2] = [OPENSHIFT.namespace, KUBERNETES.namespace];

pub struct Dns {
    namespace: Name,
    selector: Selector,
    /// The port on the pods, which is the one that policy sees.
    port: L4Port,
}

impl Dns {
    /// Goes by the Service, or else by the pods. Files seldom hold either, so then it adds a stand-in to both clusters.
    pub fn find(clusters: &mut [Cluster; 2], services: &Services) -> Self {
        let cluster = &clusters[1];
        let by_pods =
            || [OPENSHIFT, KUBERNETES, COREDNS].iter().find_map(|layout| layout.dns().with_port_of_pods(cluster));
        Self::by_service(cluster, services).or_else(by_pods).unwrap_or_else(|| {
            let layout = if clusters.iter().any(is_openshift) { OPENSHIFT } else { KUBERNETES };
            clusters.iter_mut().for_each(|cluster| layout.add_stand_in(cluster));
            layout.dns()
        })
    }

    fn by_service(cluster: &Cluster, services: &Services) -> Option<Self> {
        let mut candidates = services.iter().filter(|service| DNS_NAMESPACES.contains(&service.namespace.as_str()));
        candidates.find_map(|service| {
            let port = service.ports.iter().find(|port| port.l4_port == DNS_PORT)?;
            let dns =
                Self { namespace: service.namespace.clone(), selector: service.selector.clone()?, port: DNS_PORT };
            let port = dns.pods(cluster).find_map(|pod| port.target_on(pod))?;
            Some(Self { port, ..dns })
        })
    }

    /// `None` if the cluster has no such pod.
    fn with_port_of_pods(self, cluster: &Cluster) -> Option<Self> {
        let name = PortRef { name: "dns".into(), protocol: Some(Protocol::Udp) };
        let port = name.resolve(&self.pods(cluster).next()?.ports).next().unwrap_or(self.port);
        Some(Self { port, ..self })
    }

    fn pods<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Arc<Pod>> {
        cluster.pods_in(&self.namespace).map(|(_, pod)| pod).filter(|pod| self.selector.matches(&pod.labels))
    }

    fn is_server(&self, pod: &Endpoint) -> bool {
        pod.id.namespace == self.namespace && self.selector.matches(&pod.labels)
    }

    /// One for each namespace with pods that cannot reach DNS, and that could before or are `newly_governed`.
    pub fn warnings(
        &self,
        [before, after]: [&World; 2],
        possible: &PossiblePods,
        newly_governed: impl Fn(&Endpoint) -> bool,
    ) -> Vec<String> {
        let [old_servers, servers] = [before, after].map(|world| self.servers(world, possible));
        let mut cut_off = BTreeMap::<&Name, [BTreeSet<&str>; 2]>::new();
        for pod in pods(after).filter(|pod| !self.is_server(pod) && !self.is_reached(after, &servers, pod)) {
            let old = before.index.endpoints().get(&pod.id);
            if !newly_governed(pod) && old.is_some_and(|old| !self.is_reached(before, &old_servers, old)) {
                continue;
            }
            let [known, could_exist] = cut_off.entry(&pod.id.namespace).or_default();
            match possible.pods.get(&pod.id.pod_id()) {
                None => known.insert(pod.pod.as_ref().and_then(|it| it.workload.as_deref()).unwrap_or(&pod.id.name)),
                Some(pod) => !pod.is_combined && !pod.is_elsewhere && could_exist.insert(&pod.description),
            };
        }
        let Self { namespace: home, selector, port } = self;
        let warnings = cut_off.into_iter().filter_map(|(namespace, [known, could_exist])| {
            // The pods that could exist are named only where the files have none.
            let has_pods = after.cluster().pods_in(namespace).any(|(id, _)| !possible.pods.contains_key(id));
            let names = Vec::from_iter(if has_pods { known } else { could_exist });
            (!names.is_empty()).then(|| {
                let some = first_few(&names);
                format!("Namespace {namespace}: egress isolation cuts off DNS for {some}; allow {port} to {selector} in {home}")
            })
        });
        warnings.collect()
    }

    fn servers<'a>(&self, world: &'a World, possible: &PossiblePods) -> Vec<End<'a>> {
        let servers = pods(world).filter(|pod| self.is_server(pod) && !possible.pods.contains_key(&pod.id.pod_id()));
        servers.flat_map(|pod| pod.addresses().map(move |address| world.end(Some(pod), address))).collect()
    }

    /// Whether the pod's egress rules let it reach one of the servers.
    fn is_reached(&self, world: &World, servers: &[End], pod: &Endpoint) -> bool {
        pod.addresses().map(|address| world.end(Some(pod), address)).any(|from| {
            let (acls, family) = (world.acls(from, Direction::Egress), Family::of(from.address));
            let mut servers = servers.iter().filter(|to| Family::of(to.address) == family);
            acls.is_empty() || servers.any(|to| allowed(&acls, family, Some(from), Some(*to)).contains(self.port))
        })
    }
}

fn pods(world: &World) -> impl Iterator<Item = &Endpoint> {
    world.index.endpoints().iter().filter(|endpoint| endpoint.pod.is_some() && endpoint.id.network == Network::DEFAULT)
}

/// Whether a namespace, a workload or a selector is one of OpenShift's.
fn is_openshift(cluster: &Cluster) -> bool {
    let mut selectors =
        cluster.policies().flat_map(|(_, policy)| policy.selections()).flat_map(|it| [&it.namespaces, &it.labels]);
    cluster.of_kind(Kind::Namespace).any(|(id, _)| id.name.starts_with("openshift-"))
        || cluster.pods().any(|(_, pod)| pod.workload.as_ref().is_some_and(|it| it.starts_with("deploymentconfig/")))
        || selectors.any(|selector| {
            selector.only_namespace().is_some_and(|name| name.starts_with("openshift-"))
                || selector.requirements().iter().any(|requirement| requirement.key.contains("openshift.io/"))
        })
}

impl Layout {
    fn dns(&self) -> Dns {
        let requirement =
            Requirement { key: self.label.0.into(), operator: Operator::In([self.label.1.into()].into()) };
        Dns {
            namespace: self.namespace.into(),
            selector: Selector::new([requirement]),
            port: L4Port { port: self.port, ..DNS_PORT },
        }
    }

    fn add_stand_in(&self, cluster: &mut Cluster) {
        let ports = [("dns", Protocol::Udp), ("dns-tcp", Protocol::Tcp)]
            .map(|(name, protocol)| NamedPort { name: name.into(), l4_port: L4Port { protocol, port: self.port } });
        let labels = BTreeMap::from([(self.label.0.into(), self.label.1.into())]).into();
        let pod = Pod { labels, ports: ports.into(), ..Pod::default() };
        cluster.assume_namespace(&self.namespace.into(), &Labels::default());
        cluster.set(Id::new(Kind::Pod, self.namespace, HIDDEN_POD), Some(Object::Pod(Arc::new(pod))));
    }
}
