//! Finds the endpoints of a selection, at a cost that follows the size of the answer.

use std::collections::BTreeSet;
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::endpoint::{Endpoint, EndpointId};
use super::owners::{Claim, Owners};
use super::postings::{ANY, Postings, SAMPLE, Term, anchor, distinct, narrow, term, terms};
use crate::northbound::rows::Member;
use crate::objects::{Labels, Name, Network, Selection};

/// Namespaces and the endpoints in them.
#[derive(Default)]
pub struct Endpoints {
    namespaces: FxHashMap<Name, Labels>,
    namespaces_by_label: BTreeSet<(Term, Name)>,
    endpoints: Slab<Endpoint>,
    /// By id, label or member, then by namespace.
    postings: Postings,
    pub(super) owners: Owners,
}

/// What lives in no namespace is treated as living in one that always exists.
static NO_LABELS: std::sync::LazyLock<Labels> = std::sync::LazyLock::new(Labels::default);

impl Endpoints {
    /// `None` while the namespace does not exist. Nothing in it is selected then.
    pub fn namespace_labels(&self, name: &Name) -> Option<&Labels> {
        if name.is_empty() { Some(&NO_LABELS) } else { self.namespaces.get(name) }
    }

    pub fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) {
        for term in self.namespaces.remove(name).iter().flat_map(terms) {
            self.namespaces_by_label.remove(&(term, name.clone()));
        }
        if let Some(labels) = labels {
            self.namespaces_by_label.extend(terms(&labels).map(|term| (term, name.clone())));
            self.namespaces.insert(name.clone(), labels);
        }
    }

    pub fn get(&self, id: &EndpointId) -> Option<&Endpoint> {
        self.slot(id).map(|slot| &self.endpoints[slot])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().map(|(_, endpoint)| endpoint)
    }

    pub fn insert(&mut self, endpoint: Endpoint) {
        let slot = self.endpoints.vacant_key();
        self.postings.insert(Self::places(&endpoint), slot);
        endpoint
            .claimed()
            .for_each(|(address, claim)| self.owners.insert(&endpoint.id.network, address, claim, narrow(slot)));
        self.endpoints.insert(endpoint);
    }

    pub fn remove(&mut self, id: &EndpointId) -> Option<Endpoint> {
        let slot = self.slot(id)?;
        let endpoint = self.endpoints.remove(slot);
        self.postings.remove(Self::places(&endpoint), slot);
        endpoint
            .claimed()
            .for_each(|(address, claim)| self.owners.remove(&endpoint.id.network, address, claim, narrow(slot)));
        Some(endpoint)
    }

    /// The pods that have this address and should not, or should have it and do not.
    pub(super) fn misjudged(&self, network: &Network, address: IpAddr) -> Vec<EndpointId> {
        let best = self.owners.claimants(network, address).next().map(|(claim, _)| claim);
        let winning = best.filter(|claim| self.owners.wins(network, address, *claim));
        let is_misjudged = |(claim, slot): &(Claim, u32)| {
            self.endpoints[*slot as usize].lost.contains(&address) == (Some(*claim) == winning)
        };
        let misjudged = self.owners.claimants(network, address).filter(is_misjudged);
        misjudged.map(|(_, slot)| self.endpoints[slot as usize].id.clone()).collect()
    }

    fn slot(&self, id: &EndpointId) -> Option<usize> {
        self.postings.under(term(id)).find(|slot| self.endpoints[*slot].id == *id)
    }

    fn places(endpoint: &Endpoint) -> impl Iterator<Item = (Term, Term)> {
        let namespace = term(&endpoint.id.namespace);
        let members = endpoint.members.iter().map(term);
        terms(&endpoint.labels).chain(members).chain([term(&endpoint.id)]).map(move |term| (term, namespace))
    }

    /// The endpoints that have this port or address.
    pub fn holders(&self, member: Member) -> impl Iterator<Item = &Endpoint> {
        let candidates = self.postings.under(term(member)).map(|slot| &self.endpoints[slot]);
        candidates.filter(move |endpoint| endpoint.members.contains(&member))
    }

    pub fn selects(&self, selection: &Selection, endpoint: &Endpoint) -> bool {
        selection.takes(endpoint.id.kind, &endpoint.id.network)
            && selection.labels.matches(&endpoint.labels)
            && self.namespace_labels(&endpoint.id.namespace).is_some_and(|labels| selection.namespaces.matches(labels))
    }

    pub fn select(&self, selection: &Selection) -> impl Iterator<Item = &Endpoint> {
        let labels = self.label_anchor(selection);
        let named = |wanted| {
            self.namespaces_by_label.range((wanted, Name::default())..).take_while(move |(term, _)| *term == wanted)
        };
        let namespaces = anchor(&selection.namespaces, |term| named(term).take(SAMPLE).count());
        let slots =
            if *namespaces == [ANY] {
                distinct(labels.iter().flat_map(|label| self.postings.under(*label)))
            } else {
                let namespaces = namespaces.iter().flat_map(|term| named(*term)).map(|(_, name)| term(name));
                distinct(namespaces.flat_map(|namespace| {
                    labels.iter().flat_map(move |label| self.postings.under_both(*label, namespace))
                }))
            };
        slots.into_iter().map(|slot| &self.endpoints[slot]).filter(|endpoint| self.selects(selection, endpoint))
    }

    /// What the selection would take from this namespace if it took the namespace.
    pub fn select_within<'a>(
        &'a self,
        selection: &'a Selection,
        namespace: &'a Name,
    ) -> impl Iterator<Item = &'a Endpoint> {
        let labels = self.label_anchor(selection);
        let slots = distinct(labels.iter().flat_map(|label| self.postings.under_both(*label, term(namespace))));
        slots.into_iter().map(|slot| &self.endpoints[slot]).filter(move |endpoint| {
            endpoint.id.namespace == *namespace
                && selection.takes(endpoint.id.kind, &endpoint.id.network)
                && selection.labels.matches(&endpoint.labels)
        })
    }

    fn label_anchor(&self, selection: &Selection) -> Box<[Term]> {
        anchor(&selection.labels, |term| self.postings.under(term).take(SAMPLE).count())
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.namespaces.len()
            + self.namespaces_by_label.len()
            + self.endpoints.len()
            + self.postings.len()
            + self.owners.footprint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::{EndpointKind, Pod};

    #[test]
    fn a_pod_is_one_endpoint_on_each_network_and_networks_may_share_addresses() {
        let (address, blue) = (IpAddr::from([10, 0, 0, 1]), Network::named("blue"));
        let mut endpoints = Endpoints::default();
        for (name, network) in [("web", &Network::DEFAULT), ("web", &blue), ("db", &Network::named("red"))] {
            let id = EndpointId {
                kind: EndpointKind::Pod,
                network: network.clone(),
                namespace: "".into(),
                name: name.into(),
            };
            let claim = Some(Claim::by_record(&id, &Pod::default()));
            endpoints.insert(Endpoint { claim, ..Endpoint::new(id, Labels::default(), &[], &[address]) });
        }

        let on_blue = Selection { network: blue.clone(), ..Selection::all(EndpointKind::Pod) };
        assert_eq!(endpoints.select(&on_blue).map(|endpoint| &endpoint.id.network).collect::<Vec<_>>(), [&blue]);
        assert!(endpoints.iter().all(|endpoint| endpoints.misjudged(&endpoint.id.network, address).is_empty()));
    }
}
