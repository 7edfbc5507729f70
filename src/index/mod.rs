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

mod budget;
mod endpoint;
mod feeds;
mod index;
mod owners;
mod tenants;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use rustc_hash::FxHashMap;

use crate::cni::RouterPortRole;
use crate::compile::Settings;
use crate::northbound::{DesiredRows, TouchedRows};
use crate::objects::{Change, Cluster, EndpointKind, Id, Kind, Name, Network, Object, Problem};

pub use endpoint::{Endpoint, EndpointId};
use feeds::{Context, Feeds};
pub use index::Endpoints;
use tenants::Tenant;
use units::{Compiled, GroupKey};

pub struct Index {
    settings: Settings,
    cluster: Cluster,
    endpoints: Endpoints,
    feeds: Feeds,
    desired: DesiredRows,
    compiled: FxHashMap<GroupKey, Compiled>,
    stale: BTreeSet<GroupKey>,
    /// The OVN priority of each cluster policy's first rule.
    first_priorities: FxHashMap<Id, u16>,
    priorities_are_stale: bool,
    /// The pods that may use a port named after their machine: (port, pod).
    machines: BTreeSet<(Id, Name)>,
    /// How many groups need the meter.
    logging_groups: usize,
    /// The namespaces that have pods.
    tenants: FxHashMap<Name, Tenant>,
    /// Namespaces whose policies must be charged again, and whose pods' named ports must be admitted again.
    stale_budgets: BTreeSet<Name>,
    stale_named_ports: BTreeSet<Name>,
    over_budget: BTreeMap<Id, Problem>,
    newly_over_budget: BTreeSet<Id>,
    /// `None` outside `apply`.
    claims: Option<TouchedClaims>,
}

/// The claims to addresses that some changes touched.
#[derive(Default)]
pub struct TouchedClaims {
    pub addresses: BTreeSet<IpAddr>,
    /// Whether a pod that did not itself change has gained or lost an address.
    pub changed_hands: bool,
}

pub struct Applied {
    pub touched: TouchedRows,
    pub claims: TouchedClaims,
    /// The changes that take these back.
    pub undo: Vec<Change>,
}

impl Index {
    pub fn new(settings: Settings, cluster: &Cluster) -> Self {
        let mut index = Self {
            settings,
            cluster: Cluster::default(),
            endpoints: Endpoints::default(),
            feeds: Feeds::default(),
            desired: DesiredRows::default(),
            compiled: FxHashMap::default(),
            stale: BTreeSet::from([GroupKey::Admission]),
            first_priorities: FxHashMap::default(),
            priorities_are_stale: false,
            machines: BTreeSet::new(),
            logging_groups: 0,
            tenants: FxHashMap::default(),
            stale_budgets: BTreeSet::new(),
            stale_named_ports: BTreeSet::new(),
            over_budget: BTreeMap::new(),
            newly_over_budget: BTreeSet::new(),
            claims: None,
        };
        index.load(cluster.iter().map(|(id, object)| (id.clone(), Some(object.clone()))));
        index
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

    pub fn desired(&self) -> &DesiredRows {
        &self.desired
    }

    /// Applies changes without noting what they touch.
    pub fn load(&mut self, changes: impl IntoIterator<Item = Change>) {
        for (id, object) in changes {
            self.set(id, object);
        }
        self.compile_stale();
    }

    /// Applies changes. Returns what they touched.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> Applied {
        self.claims = Some(TouchedClaims::default());
        self.desired.track();
        let undo = changes.into_iter().map(|(id, object)| (id.clone(), self.set(id, object))).collect();
        self.compile_stale();
        Applied { touched: self.desired.take_touched(), claims: self.claims.take().unwrap_or_default(), undo }
    }

    /// Applies one change, and returns the version that it replaces. The rows follow at the next `compile_stale`.
    pub fn set(&mut self, id: Id, new: Option<Object>) -> Option<Object> {
        let old = self.cluster.set(id.clone(), new.clone());
        if old == new {
            return old;
        }
        let addresses = self.endpoints.owners.replace_object(old.as_ref(), new.as_ref());
        match id.kind {
            Kind::Namespace => self.on_namespace(&id.name, old.as_ref()),
            Kind::Pod => self.on_pod(&id, old.as_ref(), new.as_ref()),
            Kind::PodPort => self.on_pod_port(&id),
            Kind::Node | Kind::NodePort => self.on_node(&id.name),
            Kind::RouterPort => match self.settings.cni.router_port_role(&id.name) {
                RouterPortRole::Gateway => self.refresh_global(EndpointKind::Gateway, &id.name),
                RouterPortRole::Node(node) => self.on_node(&node),
                RouterPortRole::None => {}
            },
            Kind::Switch => self.refresh_global(EndpointKind::NonPodPorts, &id.name),
            Kind::Policy(_) if id.kind.is_namespaced() => {
                if new.as_ref().and_then(Object::uid) != old.as_ref().and_then(Object::uid) {
                    self.set_over_budget(id.clone(), None);
                }
                self.stale_budgets.insert(id.namespace.clone());
                self.stale.insert(GroupKey::Policy(id));
            }
            Kind::Policy(_) => {
                self.priorities_are_stale = true;
                self.stale.insert(GroupKey::Policy(id));
            }
        }
        self.reassign(addresses);
        old
    }

    fn on_namespace(&mut self, name: &Name, old: Option<&Object>) {
        let old = match old {
            Some(Object::Namespace(old)) => Some(&**old),
            _ => None,
        };
        let new = self.cluster.namespace(name);
        if old.map(|old| old.log) != new.map(|new| new.log) {
            self.stale.extend(self.cluster.policies_in(name).map(|(id, _)| GroupKey::Policy(id.clone())));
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
        self.count_pod(&id.namespace, old, new);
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
        self.stale.insert(GroupKey::Node(name.clone()));
        self.refresh_global(EndpointKind::Node, name);
        if let Some((namespace, _)) = self.settings.cni.host_network(&self.cluster, name) {
            self.refresh(EndpointId {
                kind: EndpointKind::Host,
                network: Network::DEFAULT,
                namespace,
                name: name.clone(),
            });
        }
    }

    fn refresh_global(&mut self, kind: EndpointKind, name: &Name) {
        self.refresh(EndpointId { kind, network: Network::DEFAULT, namespace: Name::default(), name: name.clone() });
    }

    /// Brings an endpoint up to date, and then any pod that gains or loses an address by that.
    fn refresh(&mut self, id: EndpointId) {
        let addresses = self.refresh_alone(&id);
        self.reassign(addresses);
    }

    /// Returns the addresses that the endpoint claimed before or claims now.
    fn refresh_alone(&mut self, id: &EndpointId) -> Vec<IpAddr> {
        let mut new = Endpoint::derive(id, &self.cluster, &self.settings);
        let old = self.endpoints.remove(id);
        if id.kind == EndpointKind::Pod {
            let named_ports = self.admit_named_ports(id, new.as_ref().and_then(|new| new.pod.as_deref()));
            if let Some(new) = &mut new {
                new.named_ports = named_ports;
                let lost = new.claimed().filter(|(address, claim)| !self.endpoints.owners.wins(*address, *claim));
                new.concede(lost.map(|(address, _)| address).collect());
            }
        }
        let claimed = old.iter().chain(&new).flat_map(Endpoint::claimed).map(|(address, _)| address).collect();
        let (feeds, mut cx) = self.feeds();
        feeds.replace_endpoint(old.as_ref(), new.as_ref(), &mut cx);
        if let Some(new) = new {
            self.endpoints.insert(new);
        }
        claimed
    }

    /// Gives each of these addresses to the pod with the best claim to it.
    fn reassign(&mut self, addresses: Vec<IpAddr>) {
        for address in addresses {
            let pods = self.endpoints.misjudged(address);
            if let Some(claims) = &mut self.claims {
                claims.addresses.insert(address);
                claims.changed_hands |= !pods.is_empty();
            }
            for pod in pods {
                self.refresh_alone(&pod);
            }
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
            + self.first_priorities.len()
            + self.machines.len()
            + self.tenants.len()
            + self.over_budget.len()
            + self.newly_over_budget.len();
        own + self.logging_groups + self.endpoints.footprint() + self.feeds.footprint() + self.desired.footprint()
    }
}
