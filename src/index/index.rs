//! Finds the endpoints of a selection and the selections of an endpoint, at a
//! cost that follows the size of the answer.
//!
//! Both are filed under *terms*, hashes of a label. A lookup gives candidates
//! that are then checked in full, so a collision costs only time.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;

use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;

use super::endpoint::{Endpoint, EndpointId};
use super::owners::Owners;
use crate::northbound::rows::Member;
use crate::objects::{Labels, Name, Operator, Selection, Selector};

type Term = u32;

/// The term that every set of labels has.
const ANY: Term = 0;
/// How far to count when looking for a selector's rarest requirement.
const SAMPLE: usize = 64;

fn term(value: impl Hash) -> Term {
    FxBuildHasher.hash_one(value) as Term
}

fn terms(labels: &Labels) -> impl Iterator<Item = Term> {
    labels.iter().map(|(key, value)| term((key, value))).chain([ANY])
}

/// Terms of which any labels that match the selector have one: those of the
/// requirement with the smallest `count`.
fn anchor(selector: &Selector, count: impl Fn(Term) -> usize) -> Box<[Term]> {
    let mut choices: Vec<Box<[Term]>> = (selector.requirements().iter())
        .filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some(values.iter().map(|value| term((&requirement.key, value))).collect()),
            _ => None,
        })
        .collect();
    if choices.len() > 1 {
        choices.sort_by_cached_key(|terms| terms.iter().map(|term| count(*term)).sum::<usize>());
    }
    choices.into_iter().next().unwrap_or_else(|| [ANY].into())
}

/// Slots filed under two terms.
#[derive(Default)]
struct Postings(BTreeSet<(Term, Term, u32)>);

impl Postings {
    fn entry((first, second): (Term, Term), slot: usize) -> (Term, Term, u32) {
        (first, second, narrow(slot))
    }

    fn insert(&mut self, places: impl Iterator<Item = (Term, Term)>, slot: usize) {
        self.0.extend(places.map(|place| Self::entry(place, slot)));
    }

    fn remove(&mut self, places: impl Iterator<Item = (Term, Term)>, slot: usize) {
        for place in places {
            self.0.remove(&Self::entry(place, slot));
        }
    }

    fn under(&self, first: Term) -> impl Iterator<Item = usize> {
        self.0.range((first, 0, 0)..=(first, Term::MAX, u32::MAX)).map(|entry| entry.2 as usize)
    }

    fn under_both(&self, first: Term, second: Term) -> impl Iterator<Item = usize> {
        self.0.range((first, second, 0)..=(first, second, u32::MAX)).map(|entry| entry.2 as usize)
    }
}

fn narrow(slot: usize) -> u32 {
    slot.try_into().expect("no memory holds 2^32 slots")
}

fn distinct(slots: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut slots: Vec<_> = slots.collect();
    slots.sort_unstable();
    slots.dedup();
    slots
}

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
        endpoint.claimed().for_each(|(address, claim)| self.owners.insert(address, claim, narrow(slot)));
        self.endpoints.insert(endpoint);
    }

    pub fn remove(&mut self, id: &EndpointId) -> Option<Endpoint> {
        let slot = self.slot(id)?;
        let endpoint = self.endpoints.remove(slot);
        self.postings.remove(Self::places(&endpoint), slot);
        endpoint.claimed().for_each(|(address, claim)| self.owners.remove(address, claim, narrow(slot)));
        Some(endpoint)
    }

    /// The pods that have this address and should not, or should have it and do not.
    pub(super) fn misjudged(&self, address: IpAddr) -> Vec<EndpointId> {
        let claimants = self.owners.claimants(address).map(|(claim, slot)| {
            let pod = &self.endpoints[slot as usize];
            (pod, !pod.lost.contains(&address), self.owners.wins(address, claim))
        });
        // The pod that has just changed may be among the losers, but no owner comes after a second loser.
        let mut losers = 0;
        let contenders = claimants.take_while(|(_, owns, should_own)| {
            losers += usize::from(!owns && !should_own);
            losers < 2
        });
        contenders.filter(|(_, owns, should_own)| owns != should_own).map(|(pod, ..)| pod.id.clone()).collect()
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
            + self.postings.0.len()
            + self.owners.footprint()
    }
}

/// Where a selection is filed, which it needs to know in order to leave.
pub struct Placement(Box<[(Term, Term)]>);

/// The slots of selections, by a label of the namespace and one of the endpoint.
#[derive(Default)]
pub struct Selections(Postings);

impl Selections {
    pub fn insert(&mut self, selection: &Selection, slot: usize) -> Placement {
        let namespaces = anchor(&selection.namespaces, |term| self.0.under(term).take(SAMPLE).count());
        let count =
            |label| namespaces.iter().flat_map(|namespace| self.0.under_both(*namespace, label)).take(SAMPLE).count();
        let mut labels = anchor(&selection.labels, count);
        // Two long lists of values must not multiply.
        if namespaces.len() > 1 && namespaces.len() * labels.len() > SAMPLE {
            labels = [ANY].into();
        }
        let placement = Placement(namespaces.iter().flat_map(|n| labels.iter().map(|l| (*n, *l))).collect());
        self.0.insert(placement.0.iter().copied(), slot);
        placement
    }

    pub fn remove(&mut self, placement: &Placement, slot: usize) {
        self.0.remove(placement.0.iter().copied(), slot);
    }

    /// Every selection that could take an endpoint with these labels.
    pub fn for_endpoint(&self, namespace: &Labels, labels: &Labels) -> Vec<usize> {
        let used = terms(namespace).filter(|term| self.0.under(*term).next().is_some());
        distinct(used.flat_map(|namespace| terms(labels).flat_map(move |label| self.0.under_both(namespace, label))))
    }

    /// Every selection that could take a namespace with any of these labels.
    pub fn for_namespace<'a>(&self, versions: impl Iterator<Item = &'a Labels>) -> Vec<usize> {
        distinct(versions.flat_map(terms).flat_map(|term| self.0.under(term)))
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.0.0.len()
    }
}
