//! Keeps the endpoints, and through the feeds the members of every row, equal to what the cluster says.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::cni::PrimaryNetwork;
use model::objects::{EndpointKind, Id, Labels, Name, Network};

use super::derive;
use super::endpoint::{Endpoint, EndpointId};
use super::endpoints::Endpoints;
use super::feeds::{FeedContext, Feeds};
use super::group_switches::GroupSwitches;
use super::ranges::is_local;
use super::state::{Stale, State};
use crate::northbound::DesiredRows;

#[derive(Default)]
pub struct Membership {
    pub endpoints: Endpoints,
    pub feeds: Feeds,
    pub desired: DesiredRows,
    pub switches: GroupSwitches,
    /// The pods that are on a primary network whose definition is missing, by namespace.
    pub ungoverned: BTreeMap<Name, BTreeSet<Name>>,
    /// `Some` only during `Index::apply`, which reports what it touched.
    pub claims: Option<TouchedClaims>,
}

/// The claims to addresses that some changes touched.
#[derive(Default)]
pub struct TouchedClaims {
    pub addresses: BTreeSet<IpAddr>,
    /// Whether a pod that did not itself change has gained or lost an address.
    pub changed_hands: bool,
}

impl Membership {
    /// The feeds, with what they read from and write to.
    pub fn feeds<'a>(&'a mut self, state: &'a State, stale: &'a mut Stale) -> (&'a mut Feeds, FeedContext<'a>) {
        let Self { endpoints, feeds, desired, switches, .. } = self;
        (
            feeds,
            FeedContext {
                compiler: &state.compiler,
                endpoints,
                desired,
                switches,
                stale: &mut stale.groups,
                group_names: Default::default(),
            },
        )
    }

    /// `labels` is `None` for a namespace that does not exist.
    pub fn relabel_namespace(&mut self, name: &Name, labels: Option<&Labels>, state: &State, stale: &mut Stale) {
        let old = self.endpoints.namespace_labels(name).cloned();
        self.endpoints.set_namespace(name, labels.cloned());
        let (feeds, mut context) = self.feeds(state, stale);
        feeds.relabel_namespace(name, old.as_ref(), labels, &mut context);
    }

    /// Brings the stale endpoints up to date, and with them any pod that gains or loses an address.
    pub fn refresh_stale(&mut self, state: &State, stale: &mut Stale) {
        let mut ids = std::mem::take(&mut stale.endpoints);
        ids.sort_unstable();
        ids.dedup();
        for id in ids {
            self.refresh(&id, state, stale);
        }
        // Only now that every claim is in can each address be given to its owner.
        let mut addresses = std::mem::take(&mut stale.addresses);
        addresses.sort_unstable();
        addresses.dedup();
        for (space, address) in addresses {
            self.reassign(&space, address, state, stale);
        }
        // `reassign` has queued these addresses again, but it changed no claim, so discard them.
        stale.addresses = Vec::new();
        let (feeds, mut context) = self.feeds(state, stale);
        feeds.update_stale_sets(&mut context);
    }

    /// Brings an endpoint up to date, and with it those of the same name on other networks.
    fn refresh(&mut self, id: &EndpointId, state: &State, stale: &mut Stale) {
        let new = derive::endpoints(id, state);
        let ids = self.endpoints.on_every_network(id).map(|endpoint| &endpoint.id);
        for gone in ids.filter(|id| new.iter().all(|endpoint| endpoint.id != **id)).cloned().collect::<Vec<_>>() {
            self.replace(&gone, None, state, stale);
        }
        for endpoint in new {
            self.replace(&endpoint.id.clone(), Some(endpoint), state, stale);
        }
        if id.kind == EndpointKind::Pod {
            self.note_ungoverned(&id.pod_id(), state);
        }
    }

    fn replace(&mut self, id: &EndpointId, mut new: Option<Endpoint>, state: &State, stale: &mut Stale) {
        let (old, space) = (self.endpoints.remove(id), id.network.address_space());
        if let Some(new) = &mut new
            && let Some(pod) = &new.pod
        {
            new.named_ports = state.budgets.named_ports(&id.namespace, pod);
            let lost =
                new.claimed().filter(|(address, claim)| !self.endpoints.address_claims.wins(space, *address, *claim));
            new.remove_lost_addresses(lost.map(|(address, _)| address).collect());
        }
        if let Some(new) = new.as_mut().filter(|_| id.kind == EndpointKind::DomainName) {
            new.remove_lost_addresses(
                new.addresses().filter(|address| self.is_closed_to_names(*address, state)).collect(),
            );
        }
        let claimed = old.iter().chain(&new).flat_map(Endpoint::claimed);
        stale.addresses.extend(claimed.map(|(address, _)| (space.clone(), address)));
        let (feeds, mut context) = self.feeds(state, stale);
        feeds.replace_endpoint(old.as_ref(), new.as_ref(), &mut context);
        if let Some(new) = new {
            self.endpoints.insert(new);
        }
    }

    /// Whoever controls a name must not be able to open the cluster by pointing the name at it.
    fn is_closed_to_names(&self, address: IpAddr, state: &State) -> bool {
        let is_inside =
            is_local(address) || state.ranges.contains(address) || self.endpoints.address_claims.is_in_use(address);
        is_inside && !state.settings.dns.allows(address)
    }

    fn note_ungoverned(&mut self, id: &Id, State { cluster, settings, .. }: &State) {
        let has_attachment = cluster.pod(id).is_some_and(|pod| !pod.attachments.is_empty());
        if has_attachment && matches!(settings.cni.primary_network(cluster, &id.namespace), PrimaryNetwork::Unknown) {
            self.ungoverned.entry(id.namespace.clone()).or_default().insert(id.name.clone());
        } else if let Some(pods) = self.ungoverned.get_mut(&id.namespace) {
            pods.remove(&id.name);
            if pods.is_empty() {
                self.ungoverned.remove(&id.namespace);
            }
        }
    }

    /// Gives an address to the pod with the best claim to it, and takes it from any domain name while it is in use.
    fn reassign(&mut self, space: &Network, address: IpAddr, state: &State, stale: &mut Stale) {
        let mut affected = self.endpoints.misjudged(space, address);
        let names = state.answered.range((address, Name::default())..).take_while(|(answered, _)| *answered == address);
        affected.extend(names.map(|(_, name)| EndpointId::new(EndpointKind::DomainName, "", name.clone())));
        if let Some(claims) = &mut self.claims {
            claims.addresses.insert(address);
            claims.changed_hands |= !affected.is_empty();
        }
        for id in affected {
            self.refresh(&id, state, stale);
        }
    }
}
