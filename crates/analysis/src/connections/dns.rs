//! Finds the cluster's DNS, and the pods that a change cuts off from it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use engine::index::{Endpoint, EndpointId};
use ipnet::IpNet;
use model::objects::{
    Cluster, Direction, Family, Id, Kind, L4Port, Name, NamedPort, Network, Operator, Pod, PortRef, Protocol,
    Requirement, Selector, Services,
};

use super::changes::Changes;
use super::end::{End, Holder};
use super::evaluate::{Flow, Judge};
use super::parties::{Class, Parties, PartyKind};
use super::possible::{PossiblePod, Sketch, name_label, usual_addresses};
use super::world::World;
use crate::Diagnostic;

const DNS_PORT: L4Port = L4Port { protocol: Protocol::Udp, port: 53 };

/// The usual addresses of NodeLocal DNSCache.
const NODE_LOCAL: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(169, 254, 20, 10)), IpAddr::V4(Ipv4Addr::new(169, 254, 25, 10))];

/// Where a kind of cluster has its DNS pods.
struct DnsSetup {
    namespace: &'static str,
    label: (&'static str, &'static str),
    port: u16,
}

const OPENSHIFT: DnsSetup =
    DnsSetup { namespace: "openshift-dns", label: ("dns.operator.openshift.io/daemonset-dns", "default"), port: 5353 };
const KUBERNETES: DnsSetup = DnsSetup { namespace: "kube-system", label: ("k8s-app", "kube-dns"), port: 53 };
const COREDNS: DnsSetup = DnsSetup { label: ("k8s-app", "coredns"), ..KUBERNETES };

/// Where a Service on port 53 is taken for the cluster's DNS.
pub const DNS_NAMESPACES: [&str; 2] = [OPENSHIFT.namespace, KUBERNETES.namespace];

pub struct DnsPods {
    namespace: Name,
    selector: Selector,
    /// The port on the pods, which is the one that policy sees.
    port: L4Port,
    /// For a cluster of which we see no DNS pod, as is usual with files.
    assumed_server: Option<PossiblePod>,
}

impl DnsPods {
    /// Goes by the Service, or else by the pods.
    pub fn find(worlds: [&World; 2], services: &Services) -> Self {
        let cluster = worlds[1].cluster();
        let by_pods =
            || [OPENSHIFT, KUBERNETES, COREDNS].iter().find_map(|setup| setup.dns().with_port_of_pods(cluster));
        Self::by_service(cluster, services).or_else(by_pods).unwrap_or_else(|| {
            let setup = if worlds.iter().any(|world| is_openshift(world.cluster())) { OPENSHIFT } else { KUBERNETES };
            Self { assumed_server: Some(setup.server(&worlds)), ..setup.dns() }
        })
    }

    fn by_service(cluster: &Cluster, services: &Services) -> Option<Self> {
        let mut candidates = services.iter().filter(|service| DNS_NAMESPACES.contains(&service.namespace.as_str()));
        candidates.find_map(|service| {
            let port = service.ports.iter().find(|port| port.l4_port == DNS_PORT)?;
            let dns =
                Self { namespace: service.namespace.clone(), selector: service.selector.clone()?, ..KUBERNETES.dns() };
            let port = dns.pods(cluster).find_map(|(_, pod)| port.target_on(pod))?;
            Some(Self { port, ..dns })
        })
    }

    /// `None` if the cluster has no such pod.
    fn with_port_of_pods(self, cluster: &Cluster) -> Option<Self> {
        let name = PortRef { name: "dns".into(), protocol: Some(Protocol::Udp) };
        let port = name.resolve(&self.pods(cluster).next()?.1.ports).next().unwrap_or(self.port);
        Some(Self { port, ..self })
    }

    fn pods<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = (&'a Id, &'a Arc<Pod>)> {
        cluster.pods_in(&self.namespace).filter(|(_, pod)| self.selector.matches(&pod.labels))
    }

    fn is_server(&self, pod: &Endpoint) -> bool {
        pod.id.namespace == self.namespace && self.selector.matches(&pod.labels)
    }

    /// One for each namespace with pods that cannot reach DNS, and that could before or whose egress a changed policy governs.
    pub fn warnings(&self, worlds: [&World; 2], parties: &Parties, changes: &Changes) -> Vec<Diagnostic> {
        let ([before, after], servers) = (worlds, worlds.map(|world| self.servers(world)));
        let is_cut_off = |class: &Class| {
            let Some(pod) = class.ends(after).first().and_then(|end| end.pod) else { return false };
            let mut policies = after.cluster().policies_in(&class.namespace).filter(|(id, _)| changes.contains(id));
            let was_so = || class.fingerprints[0].is_some() && !self.is_reached(before, &servers[0], class);
            self.is_cut_off(after, &servers[1], class)
                && (policies.any(|(_, it)| it.governs(Direction::Egress) && pod.is_in(&it.subject)) || !was_so())
        };
        let may_differ = |class: &&Class| changes.touch(&class.namespace) || changes.touch(&self.namespace);
        let mut cut_off = BTreeMap::<&Name, BTreeSet<&str>>::new();
        for class in
            parties.classes.iter().filter(may_differ).filter(|class| !class.namespace.is_empty() && is_cut_off(class))
        {
            // The pods that could exist are named only where we see none.
            if class.kind == PartyKind::Pods || after.cluster().pods_in(&class.namespace).next().is_none() {
                let names = class.parties.iter().map(|party| parties.list[*party].name.as_str());
                let prefix = format!("{}/", class.namespace);
                cut_off
                    .entry(&class.namespace)
                    .or_default()
                    .extend(names.map(|it| it.strip_prefix(&prefix).unwrap_or(it)));
            }
        }
        let warnings = cut_off.into_iter().map(|(namespace, names)| Diagnostic::DnsCutOff {
            namespace: namespace.clone(),
            parties: names.into_iter().map(Name::from).collect(),
            needed: self.describe(),
        });
        warnings.collect()
    }

    pub fn is_cut_off(&self, world: &World, servers: &[End], class: &Class) -> bool {
        let is_client = |pod: Holder| pod.endpoint.id.network == Network::DEFAULT && !self.is_server(pod.endpoint);
        class.ends(world).first().and_then(|end| end.pod).is_some_and(is_client)
            && !self.is_reached(world, servers, class)
    }

    /// What a rule must allow, in words.
    pub fn describe(&self) -> String {
        format!("{} to {} in {}", self.port, self.selector, self.namespace)
    }

    pub fn servers<'a>(&'a self, world: &'a World) -> Vec<End<'a>> {
        let pods = self.pods(world.cluster()).filter_map(|(id, _)| world.index.endpoints().get(&EndpointId::pod(id)));
        let ends = pods.flat_map(|pod| pod.addresses().map(move |address| world.end(Some(pod), address)));
        // A cluster has NodeLocal DNSCache if some rule names its address.
        let caches =
            world.blocks().map(|block| block.cidr).filter(|net| NODE_LOCAL.iter().any(|it| *net == IpNet::from(*it)));
        let caches = caches.map(|net| End::outside(net.addr()));
        ends.chain(self.assumed_server.iter().flat_map(|server| server.ends(world))).chain(caches).collect()
    }

    /// Whether the class's egress rules let it reach one of the servers.
    fn is_reached(&self, world: &World, servers: &[End], class: &Class) -> bool {
        class.ends(world).iter().any(|from| {
            let mut acls = world.acls(from, Direction::Egress);
            acls.retain(|acl| acl.ours().is_some());
            let mut servers = servers.iter().filter(|to| Family::of(to.address) == Family::of(from.address));
            acls.is_empty() || servers.any(|to| Flow::between(from, to).allowed(&acls).contains(self.port))
        })
    }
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

impl DnsSetup {
    fn dns(&self) -> DnsPods {
        let requirement =
            Requirement { key: self.label.0.into(), operator: Operator::In([self.label.1.into()].into()) };
        DnsPods {
            namespace: self.namespace.into(),
            selector: Selector::new([requirement]),
            port: L4Port { port: self.port, ..DNS_PORT },
            assumed_server: None,
        }
    }

    fn server(&self, worlds: &[&World]) -> PossiblePod {
        let ports = [("dns", Protocol::Udp), ("dns-tcp", Protocol::Tcp)]
            .map(|(name, protocol)| NamedPort { name: name.into(), l4_port: L4Port { protocol, port: self.port } });
        let labels = [(self.label.0.into(), self.label.1.into())].into();
        // Many clusters give the namespace this label too. It counts only if the files lack that Namespace.
        let mut namespace = name_label(&self.namespace.into());
        namespace.insert("name".into(), self.namespace.into());
        let sketch = Sketch { namespace, labels, ..Sketch::default() };
        PossiblePod::new(&sketch, ports.into(), &usual_addresses(worlds), worlds)
    }
}
