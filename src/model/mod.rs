//! One version of the cluster and the rows it compiles to, kept equal
//! incrementally.
//!
//! ```text
//! Pod, Port, Node ---> Endpoint ---+
//!                                  +--> Feeds --members--> Desired
//! Policy --compile--> Group -------+        \                 ^
//!                       \                    sets             |
//!                        +------------------ link --shapes----+
//! ```
//!
//! Like the compiler it has no I/O and no clock. The controller and the
//! offline commands use the same model.

mod desired;
mod endpoint;
mod feeds;
mod index;
mod units;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::cluster::{Class, Cluster, Id, Kind, Name, Object};
use crate::cni::Cni;
use crate::compile::Settings;
use crate::rows::Dirt;

pub use desired::Desired;
use endpoint::GATEWAY_ROUTER_PORT;
pub use endpoint::{Endpoint, EndpointId};
use feeds::{Context, Feeds};
pub use index::Endpoints;
use units::{Compiled, Unit};

/// An object's new version, or its deletion.
pub type Change = (Id, Option<Object>);

pub struct Model {
    settings: Settings,
    cluster: Cluster,
    endpoints: Endpoints,
    feeds: Feeds,
    desired: Desired,
    compiled: FxHashMap<Unit, Compiled>,
    stale: BTreeSet<Unit>,
    /// The OVN priority of each cluster policy's first rule.
    tops: FxHashMap<Name, u16>,
    tops_are_stale: bool,
    /// The pods that may use a port named after their machine: (port, pod).
    machines: BTreeSet<(Id, Name)>,
    /// How many groups need the meter.
    logging_groups: usize,
}

impl Model {
    pub fn new(settings: Settings, cluster: &Cluster) -> Self {
        let mut model = Self {
            settings,
            cluster: Cluster::default(),
            endpoints: Endpoints::default(),
            feeds: Feeds::default(),
            desired: Desired::default(),
            compiled: FxHashMap::default(),
            stale: BTreeSet::from([Unit::Admission]),
            tops: FxHashMap::default(),
            tops_are_stale: false,
            machines: BTreeSet::new(),
            logging_groups: 0,
        };
        model.load(cluster.iter().map(|(id, object)| (id.clone(), Some(object.clone()))));
        model
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn endpoints(&self) -> &Endpoints {
        &self.endpoints
    }

    pub fn desired(&self) -> &Desired {
        &self.desired
    }

    /// Applies changes without noting what they touch.
    pub fn load(&mut self, changes: impl IntoIterator<Item = Change>) {
        for (id, object) in changes {
            self.set(id, object);
        }
        self.settle();
    }

    /// Applies changes. Returns what they touched, and the changes that undo them.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> (Dirt, Vec<Change>) {
        self.desired.track();
        let undo = changes.into_iter().map(|(id, object)| (id.clone(), self.set(id, object))).collect();
        self.settle();
        (self.desired.take_dirt(), undo)
    }

    /// Applies one change, and returns the version that it replaces. The rows follow at the next `settle`.
    pub fn set(&mut self, id: Id, new: Option<Object>) -> Option<Object> {
        let old = self.cluster.set(id.clone(), new.clone());
        match id.kind {
            _ if old == new => {}
            Kind::Namespace => self.on_namespace(&id.name, old.as_ref()),
            Kind::Pod => self.on_pod(&id, old.as_ref(), new.as_ref()),
            Kind::PodPort => self.on_pod_port(&id),
            Kind::Node | Kind::NodePort => self.on_node(&id.name),
            Kind::RouterPort => match (self.settings.cni, id.name.strip_prefix(GATEWAY_ROUTER_PORT)) {
                (Cni::KubeOvn, _) => self.refresh_global(Class::Gateway, &id.name),
                (Cni::OvnKubernetes, Some(node)) => self.on_node(&node.into()),
                (Cni::OvnKubernetes, None) => {}
            },
            Kind::Switch => self.refresh_global(Class::Fabric, &id.name),
            Kind::NetworkPolicy | Kind::ClusterNetworkPolicy => {
                self.tops_are_stale |= id.kind == Kind::ClusterNetworkPolicy;
                self.stale.insert(Unit::Policy(id));
            }
        }
        old
    }

    fn on_namespace(&mut self, name: &Name, old: Option<&Object>) {
        let old = match old {
            Some(Object::Namespace(old)) => Some(&**old),
            _ => None,
        };
        let new = self.cluster.namespace(name);
        if old.map(|old| old.log) != new.map(|new| new.log) {
            self.stale.extend(self.cluster.within(Kind::NetworkPolicy, name).map(|(id, _)| Unit::Policy(id.clone())));
        }
        let labels = new.map(|new| new.labels.clone());
        self.endpoints.set_namespace(name, labels.clone());
        let (feeds, mut cx) = self.feeds();
        feeds.relabel_namespace(name, old.map(|old| &old.labels), labels.as_ref(), &mut cx);
    }

    fn on_pod(&mut self, id: &Id, old: Option<&Object>, new: Option<&Object>) {
        let claim = |object: Option<&Object>| match object? {
            Object::Pod(pod) => {
                Some((Id::new(Kind::PodPort, id.namespace.clone(), pod.machine.clone()?), id.name.clone()))
            }
            _ => None,
        };
        if let Some(claim) = claim(old) {
            self.machines.remove(&claim);
        }
        self.machines.extend(claim(new));
        self.refresh(EndpointId::pod(id));
    }

    fn on_pod_port(&mut self, id: &Id) {
        let claims = self.machines.range((id.clone(), Name::default())..).take_while(|(port, _)| port == id);
        let machine_pods: Vec<_> = claims.map(|(_, pod)| pod.clone()).collect();
        for name in machine_pods.into_iter().chain([id.name.clone()]) {
            self.refresh(EndpointId { name, ..EndpointId::pod(id) });
        }
    }

    fn on_node(&mut self, name: &Name) {
        self.stale.insert(Unit::Node(name.clone()));
        self.refresh_global(Class::Node, name);
        let namespace = self.settings.host_network_namespace.clone();
        if self.settings.cni == Cni::OvnKubernetes && !namespace.is_empty() {
            self.refresh(EndpointId { class: Class::Host, namespace, name: name.clone() });
        }
    }

    fn refresh_global(&mut self, class: Class, name: &Name) {
        self.refresh(EndpointId { class, namespace: Name::default(), name: name.clone() });
    }

    fn refresh(&mut self, id: EndpointId) {
        let new = Endpoint::derive(&id, &self.cluster, &self.settings);
        let old = self.endpoints.remove(&id);
        let (feeds, mut cx) = self.feeds();
        feeds.replace_endpoint(old.as_ref(), new.as_ref(), &mut cx);
        if let Some(new) = new {
            self.endpoints.insert(new);
        }
    }

    fn feeds(&mut self) -> (&mut Feeds, Context<'_>) {
        let Self { settings, endpoints, desired, stale, feeds, .. } = self;
        (feeds, Context { settings, endpoints, desired, stale })
    }

    /// The number of entries in every collection, to show that nothing outlives its object.
    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        let own = self.cluster.iter().count()
            + self.compiled.len()
            + self.stale.len()
            + self.tops.len()
            + self.machines.len();
        own + self.logging_groups + self.endpoints.footprint() + self.feeds.footprint() + self.desired.footprint()
    }
}
