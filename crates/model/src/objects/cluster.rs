//! All objects at one moment, and changes to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{
    Backends, DnsAnswer, DomainName, EgressFirewall, FirewallPeer, HostNetworkPod, Id, Kind, Labels, NAMESPACE_LABEL,
    Name, Namespace, Node, Object, Pod, Policy, Port, Ranges, Routing, SecurityGroup, ServiceName, Switch, Vpc,
};

/// An object's new version, or its deletion.
pub type Change = (Id, Option<Object>);

/// One version of every object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster(BTreeMap<Kind, BTreeMap<Id, Object>>);

macro_rules! getter {
    ($name:ident, $record:ident) => {
        pub fn $name(&self, id: &Id) -> Option<&Arc<$record>> {
            match self.get(id)? {
                Object::$record(record) => Some(record),
                _ => None,
            }
        }
    };
}

impl Cluster {
    getter!(node, Node);
    getter!(pod, Pod);
    getter!(host_network_pod, HostNetworkPod);
    getter!(policy, Policy);
    getter!(port, Port);
    getter!(switch, Switch);
    getter!(dns_answer, DnsAnswer);
    getter!(backends, Backends);
    getter!(ranges, Ranges);
    getter!(security_group, SecurityGroup);

    pub fn namespace(&self, name: &Name) -> Option<&Namespace> {
        self.get(&Id::global(Kind::Namespace, name.clone()))?.as_namespace()
    }

    pub fn switch_with(&self, uuid: uuid::Uuid) -> Option<&Arc<Switch>> {
        self.switch(&Id::global(Kind::Switch, uuid.to_string()))
    }

    /// Those of Kube-OVN, each with its name.
    pub fn subnets(&self) -> impl Iterator<Item = (&Name, &Ranges)> {
        self.of_kind(Kind::Subnet).filter_map(|(id, _)| Some((&id.name, &**self.ranges(id)?)))
    }

    pub fn subnet(&self, name: &str) -> Option<&Ranges> {
        self.ranges(&Id::global(Kind::Subnet, name)).map(Arc::as_ref)
    }

    pub fn vpcs(&self) -> impl Iterator<Item = &Vpc> {
        self.of_kind(Kind::Vpc).filter_map(|(_, it)| if let Object::Vpc(vpc) = it { Some(&**vpc) } else { None })
    }

    pub fn egress_firewalls(&self) -> impl Iterator<Item = (&Id, &EgressFirewall)> {
        self.of_kind(Kind::EgressFirewall).filter_map(|(id, it)| match it {
            Object::EgressFirewall(firewall) => Some((id, &**firewall)),
            _ => None,
        })
    }

    /// The domain names in EgressFirewalls, each with its namespace.
    pub fn firewall_names(&self) -> impl Iterator<Item = (&Name, &DomainName)> {
        let rules =
            self.egress_firewalls().flat_map(|(id, it)| it.rules.iter().map(move |rule| (&id.namespace, &rule.to)));
        rules.filter_map(
            |(namespace, to)| if let FirewallPeer::Name(name) = to { Some((namespace, name)) } else { None },
        )
    }

    pub fn routing(&self) -> Routing {
        let routers = self.of_kind(Kind::Router);
        routers
            .filter_map(|(_, it)| if let Object::Router(router) = it { Some(router.clone()) } else { None })
            .collect()
    }

    /// OpenShift gives each of its nodes this label, which no tenant can set.
    pub fn is_openshift(&self) -> bool {
        let first = self.of_kind(Kind::Node).find_map(|(_, node)| node.as_node());
        first.is_some_and(|node| node.labels.get("node.openshift.io/os_id").is_some())
    }

    pub fn get(&self, id: &Id) -> Option<&Object> {
        self.0.get(&id.kind)?.get(id)
    }

    /// Stores or removes an object, and returns the version it replaces.
    pub fn set(&mut self, id: Id, object: Option<Object>) -> Option<Object> {
        let kind = id.kind;
        let objects = self.0.entry(kind).or_default();
        let old = match object {
            Some(object) => objects.insert(id, object),
            None => objects.remove(&id),
        };
        if objects.is_empty() {
            self.0.remove(&kind);
        }
        old
    }

    /// Adds a namespace with these labels, unless there is one of that name.
    pub fn assume_namespace(&mut self, name: &Name, labels: &Labels) {
        if self.namespace(name).is_none() {
            let labels: BTreeMap<_, _> =
                labels.iter().cloned().chain([(NAMESPACE_LABEL.into(), name.clone())]).collect();
            let namespace = Namespace { labels: labels.into(), is_assumed: true, ..Namespace::default() };
            self.set(Id::global(Kind::Namespace, name.clone()), Some(Object::Namespace(Arc::new(namespace))));
        }
    }

    /// Objects that are added in order leave the tree's nodes half empty. This fills them.
    pub fn compact(&mut self, kind: Kind) {
        if let Some(objects) = self.0.get_mut(&kind) {
            *objects = std::mem::take(objects).into_iter().collect();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Id, &Object)> {
        self.0.values().flatten()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Id, &Object)> {
        self.0.get(&kind).into_iter().flatten()
    }

    pub fn pods(&self) -> impl Iterator<Item = (&Id, &Arc<Pod>)> {
        self.of_kind(Kind::Pod).filter_map(|(id, object)| Some((id, object.as_pod()?)))
    }

    /// Those that have a pod on the pod network.
    pub fn nodes_with_pods(&self) -> BTreeSet<Name> {
        let named: BTreeSet<_> = self.pods().map(|(_, pod)| &pod.node).collect();
        self.of_kind(Kind::Node).map(|(id, _)| &id.name).filter(|name| named.contains(name)).cloned().collect()
    }

    pub fn pods_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = (&'a Id, &'a Arc<Pod>)> {
        self.within(Kind::Pod, namespace).filter_map(|(id, object)| Some((id, object.as_pod()?)))
    }

    pub fn pod_ports_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Id> {
        self.within(Kind::PodSwitchPort, namespace).map(|(id, _)| id)
    }

    /// The ports that are named after this pod or VM, each with its attachment. The main port comes first.
    pub fn ports_of<'a>(
        &'a self,
        namespace: &Name,
        pod: &str,
    ) -> impl Iterator<Item = (Option<&'a str>, &'a Port)> + use<'a> {
        let ports = self.0.get(&Kind::PodSwitchPort);
        let main = ports.and_then(|ports| ports.get_key_value(&Id::pod_port(namespace, pod, None)));
        let prefix = Id::pod_port(namespace, pod, Some(""));
        let later = ports.map(|ports| ports.range(prefix.clone()..)).into_iter().flatten();
        let attached =
            later.take_while(move |(id, _)| id.namespace == prefix.namespace && id.name.starts_with(&*prefix.name));
        main.into_iter().chain(attached).filter_map(|(id, port)| Some((id.pod_and_attachment().1, port.as_port()?)))
    }

    /// The policies of every kind.
    pub fn policies(&self) -> impl Iterator<Item = (&Id, &Arc<Policy>)> {
        let objects = self.policy_kinds().flat_map(|kind| self.of_kind(kind));
        objects.filter_map(|(id, object)| Some((id, object.as_policy()?)))
    }

    pub fn cluster_policies(&self) -> impl Iterator<Item = (&Id, &Arc<Policy>)> {
        let objects = self.policy_kinds().filter(|kind| !kind.is_namespaced()).flat_map(|kind| self.of_kind(kind));
        objects.filter_map(|(id, object)| Some((id, object.as_policy()?)))
    }

    /// Those of the kinds that have a status.
    pub fn policies_with_status(&self) -> impl Iterator<Item = &Id> {
        let has_status = |(_, object): &(&Id, &Object)| object.as_policy().is_some_and(|it| it.status.is_some());
        self.policy_kinds().flat_map(move |kind| self.of_kind(kind).take_while(has_status)).map(|(id, _)| id)
    }

    pub fn policies_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = (&'a Id, &'a Arc<Policy>)> {
        let objects = self.policy_kinds().flat_map(|kind| self.within(kind, namespace));
        objects.filter_map(|(id, object)| Some((id, object.as_policy()?)))
    }

    pub fn domain_names(&self) -> Vec<DomainName> {
        self.domain_names_of(|_| true)
    }

    /// The names in the rules of these policies, each once. Those of cluster policies come first, and then the oldest.
    pub fn domain_names_of(&self, is_meant: impl Fn(&Id) -> bool) -> Vec<DomainName> {
        let with_names = self.policies().filter(|(id, policy)| policy.domain_names().next().is_some() && is_meant(id));
        let mut policies: Vec<_> = with_names.map(|(_, policy)| policy).collect();
        policies.sort_by_key(|policy| (policy.is_allow_list(), policy.is_staged(), policy.created));
        let mut seen = BTreeSet::new();
        policies.into_iter().flat_map(|policy| policy.domain_names()).filter(|name| seen.insert(name.clone())).collect()
    }

    /// The Services that are peers of some rule.
    pub fn named_services(&self) -> BTreeSet<ServiceName> {
        self.policies().flat_map(|(_, policy)| policy.services()).cloned().collect()
    }

    pub fn dns_answers(&self) -> impl Iterator<Item = (DomainName, &DnsAnswer)> {
        self.of_kind(Kind::DnsAnswer).filter_map(|(id, object)| Some((DomainName::of_id(id), object.as_dns_answer()?)))
    }

    /// A namespace's policies as they would be if the staged ones were enforced. Each of those takes
    /// the place of the enforced policy with its name.
    pub fn policies_after_staging<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Arc<Policy>> {
        let policies = || self.policies_in(namespace).map(|(_, policy)| policy);
        let staged: BTreeSet<_> = policies().filter(|it| it.is_staged()).map(|it| &it.source.name).collect();
        policies().filter(move |policy| policy.is_staged() || !staged.contains(&policy.source.name))
    }

    fn policy_kinds(&self) -> impl Iterator<Item = Kind> {
        self.0.keys().copied().filter(|kind| kind.is_policy())
    }

    pub fn within<'a>(&'a self, kind: Kind, namespace: &'a Name) -> impl Iterator<Item = (&'a Id, &'a Object)> {
        let objects =
            self.0.get(&kind).into_iter().flat_map(move |all| all.range(Id::new(kind, namespace.clone(), "")..));
        objects.take_while(move |(id, _)| id.namespace == *namespace)
    }
}

impl Extend<(Id, Object)> for Cluster {
    fn extend<I: IntoIterator<Item = (Id, Object)>>(&mut self, objects: I) {
        for (id, object) in objects {
            self.set(id, Some(object));
        }
    }
}
