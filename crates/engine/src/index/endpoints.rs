//! Finds the endpoints of a selection, at a cost that follows the size of the answer.

use std::collections::BTreeSet;
use std::net::IpAddr;

use model::objects::{Labels, Name, Network, Selection};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::address_claims::{AddressClaims, Claim};
use super::endpoint::{Endpoint, EndpointId};
use super::label_index::{
    ANY, LabelHash, LabelIndex, MAX_COUNTED, distinct, label_hash, label_hashes, rarest_requirement, slot_as_u32,
};
use crate::northbound::rows::Member;

/// Namespaces and the endpoints in them.
#[derive(Default)]
pub struct Endpoints {
    namespaces: FxHashMap<Name, Labels>,
    namespaces_by_label: BTreeSet<(LabelHash, Name)>,
    endpoints: Slab<Endpoint>,
    /// By id, label or member, then by namespace.
    label_index: LabelIndex,
    pub(super) address_claims: AddressClaims,
}

/// What lives in no namespace is treated as living in one that always exists.
static NO_LABELS: std::sync::LazyLock<Labels> = std::sync::LazyLock::new(Labels::default);

impl Endpoints {
    /// `None` while the namespace does not exist. Nothing in it is selected then.
    pub fn namespace_labels(&self, name: &Name) -> Option<&Labels> {
        if name.is_empty() { Some(&NO_LABELS) } else { self.namespaces.get(name) }
    }

    pub fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) {
        for label_hash in self.namespaces.remove(name).iter().flat_map(label_hashes) {
            self.namespaces_by_label.remove(&(label_hash, name.clone()));
        }
        if let Some(labels) = labels {
            self.namespaces_by_label.extend(label_hashes(&labels).map(|label_hash| (label_hash, name.clone())));
            self.namespaces.insert(name.clone(), labels);
        }
    }

    pub fn get(&self, id: &EndpointId) -> Option<&Endpoint> {
        self.slot(id).map(|slot| &self.endpoints[slot])
    }

    /// The endpoints that differ from this one at most in their network.
    pub fn on_every_network(&self, id: &EndpointId) -> impl Iterator<Item = &Endpoint> + use<'_> {
        let (candidates, id) = (self.label_index.under(name_hash(id)), id.clone());
        candidates.map(|slot| &self.endpoints[slot]).filter(move |endpoint| endpoint.id.name_parts() == id.name_parts())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().map(|(_, endpoint)| endpoint)
    }

    pub fn insert(&mut self, endpoint: Endpoint) {
        let slot = self.endpoints.vacant_key();
        self.label_index.insert(Self::places(&endpoint), slot);
        endpoint.claimed().for_each(|(address, claim)| {
            self.address_claims.insert(endpoint.id.network.address_space(), address, claim, slot_as_u32(slot))
        });
        self.endpoints.insert(endpoint);
    }

    pub fn remove(&mut self, id: &EndpointId) -> Option<Endpoint> {
        let slot = self.slot(id)?;
        let endpoint = self.endpoints.remove(slot);
        self.label_index.remove(Self::places(&endpoint), slot);
        endpoint.claimed().for_each(|(address, claim)| {
            self.address_claims.remove(endpoint.id.network.address_space(), address, claim, slot_as_u32(slot))
        });
        Some(endpoint)
    }

    pub(super) fn compact(&mut self) {
        self.label_index.compact();
        self.address_claims.compact();
    }

    /// The pods that have this address and should not, or should have it and do not.
    pub(super) fn misjudged(&self, space: &Network, address: IpAddr) -> Vec<EndpointId> {
        let best = self.address_claims.claimants(space, address).next().map(|(claim, _)| claim);
        let winning = best.filter(|claim| self.address_claims.wins(space, address, *claim));
        let is_misjudged = |(claim, slot): &(Claim, u32)| {
            let holds = !self.endpoints[*slot as usize].lost.contains(&address);
            let should_hold = Some(*claim) == winning;
            holds != should_hold
        };
        let misjudged = self.address_claims.claimants(space, address).filter(is_misjudged);
        misjudged.map(|(_, slot)| self.endpoints[slot as usize].id.clone()).collect()
    }

    fn slot(&self, id: &EndpointId) -> Option<usize> {
        self.label_index.under(name_hash(id)).find(|slot| self.endpoints[*slot].id == *id)
    }

    fn places(endpoint: &Endpoint) -> impl Iterator<Item = (LabelHash, LabelHash)> {
        let namespace = label_hash(&endpoint.id.namespace);
        let members = endpoint.members.iter().map(label_hash);
        label_hashes(&endpoint.labels)
            .chain(members)
            .chain([name_hash(&endpoint.id)])
            .map(move |label_hash| (label_hash, namespace))
    }

    /// The endpoints that have this port or address.
    pub fn holders(&self, member: Member) -> impl Iterator<Item = &Endpoint> {
        let candidates = self.label_index.under(label_hash(member)).map(|slot| &self.endpoints[slot]);
        candidates.filter(move |endpoint| endpoint.members.contains(&member))
    }

    pub fn selects(&self, selection: &Selection, endpoint: &Endpoint) -> bool {
        self.namespace_labels(&endpoint.id.namespace).is_some_and(|labels| endpoint.is_in(selection, labels))
    }

    pub fn select(&self, selection: &Selection) -> impl Iterator<Item = &Endpoint> {
        let labels = self.label_anchor(selection);
        let named = |wanted| {
            self.namespaces_by_label
                .range((wanted, Name::default())..)
                .take_while(move |(label_hash, _)| *label_hash == wanted)
        };
        let namespaces =
            rarest_requirement(&selection.namespaces, |label_hash| named(label_hash).take(MAX_COUNTED).count());
        let slots = if *namespaces == [ANY] {
            distinct(labels.iter().flat_map(|label| self.label_index.under(*label)))
        } else {
            let namespaces =
                namespaces.iter().flat_map(|label_hash| named(*label_hash)).map(|(_, name)| label_hash(name));
            distinct(namespaces.flat_map(|namespace| {
                labels.iter().flat_map(move |label| self.label_index.under_both(*label, namespace))
            }))
        };
        slots.into_iter().map(|slot| &self.endpoints[slot]).filter(|endpoint| self.selects(selection, endpoint))
    }

    /// The endpoints of this namespace that match the selection, whatever its namespace selector says.
    pub fn select_within<'a>(
        &'a self,
        selection: &'a Selection,
        namespace: &'a Name,
    ) -> impl Iterator<Item = &'a Endpoint> {
        let labels = self.label_anchor(selection);
        let slots =
            distinct(labels.iter().flat_map(|label| self.label_index.under_both(*label, label_hash(namespace))));
        slots
            .into_iter()
            .map(|slot| &self.endpoints[slot])
            .filter(move |endpoint| endpoint.id.namespace == *namespace && endpoint.could_be_in(selection))
    }

    fn label_anchor(&self, selection: &Selection) -> Box<[LabelHash]> {
        rarest_requirement(&selection.labels, |label_hash| self.label_index.under(label_hash).take(MAX_COUNTED).count())
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.namespaces.len()
            + self.namespaces_by_label.len()
            + self.endpoints.len()
            + self.label_index.len()
            + self.address_claims.footprint()
    }
}

fn name_hash(id: &EndpointId) -> LabelHash {
    label_hash(id.name_parts())
}

#[cfg(test)]
mod tests {
    use model::objects::{EndpointKind, Networks, Pod};

    use super::*;

    #[test]
    fn a_pod_is_one_endpoint_on_each_network_and_networks_may_share_addresses() {
        let (address, blue) = (IpAddr::from([10, 0, 0, 1]), Network::separate("blue"));
        let mut endpoints = Endpoints::default();
        for (name, network) in [("web", &Network::DEFAULT), ("web", &blue), ("db", &Network::separate("red"))] {
            let id = EndpointId {
                kind: EndpointKind::Pod,
                network: network.clone(),
                namespace: "".into(),
                name: name.into(),
            };
            let claim = Some(Claim::by_record(&id.pod_id(), &Pod::default()));
            endpoints.insert(Endpoint { claim, ..Endpoint::new(id, Labels::default(), &[], &[address]) });
        }

        let on_blue = Selection::all(EndpointKind::Pod).on(&Networks::Within(blue.clone()));
        assert_eq!(endpoints.select(&on_blue).map(|endpoint| &endpoint.id.network).collect::<Vec<_>>(), [&blue]);
        assert!(endpoints.iter().all(|endpoint| endpoints.misjudged(&endpoint.id.network, address).is_empty()));
    }
}
