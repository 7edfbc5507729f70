//! Decides who owns an address when several objects name it.
//!
//! A pod keeps its status after the CNI has handed its address on, and anyone
//! may write an annotation. The address must not give a stranger that pod's
//! access, so only the best claim counts.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::net::IpAddr;

use model::objects::{Id, Network, Object, Pod};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// What says that an address is someone's, from the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum ClaimSource {
    PortOfPod,
    PortOfTerminatingPod,
    /// Any port, even that of a router or of a pod that we have not seen.
    Port,
    Status,
    StatusOfTerminatingPod,
    Node,
    Annotation,
    AnnotationOfTerminatingPod,
}

/// A pod's claim to its addresses. The lesser of two claims is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    evidence: ClaimSource,
    age: u32,
    /// A hash of the pod's name, so that every run breaks a tie alike.
    tie_breaker: u32,
}

impl Claim {
    const BEST: Self = Self::by(ClaimSource::PortOfPod);

    const fn by(evidence: ClaimSource) -> Self {
        Self { evidence, age: 0, tie_breaker: 0 }
    }

    /// Pods with ports tie, and then all own the address. The CNI gives it to
    /// both only if they share the port or are on separate networks.
    pub fn by_port(pod: &Pod) -> Self {
        Self::by(if pod.terminating { ClaimSource::PortOfTerminatingPod } else { ClaimSource::PortOfPod })
    }

    /// On a separate network, only an annotation tells the address of another node's pod. Such
    /// claims tie, or a tenant could take another's pod out of every set by naming its address.
    pub fn by_only_annotation(pod: &Pod) -> Self {
        Self::by(if pod.terminating { ClaimSource::AnnotationOfTerminatingPod } else { ClaimSource::Annotation })
    }

    /// Of two statuses the younger pod's wins, since an address is handed on.
    /// Of two annotations the older pod's wins, since the CNI refuses an address that is in use.
    pub fn by_record(id: &Id, pod: &Pod) -> Self {
        let (evidence, age) = match (pod.annotated, pod.terminating) {
            (false, false) => (ClaimSource::Status, u32::MAX - pod.created.0),
            (false, true) => (ClaimSource::StatusOfTerminatingPod, u32::MAX - pod.created.0),
            (true, false) => (ClaimSource::Annotation, pod.created.0),
            (true, true) => (ClaimSource::AnnotationOfTerminatingPod, pod.created.0),
        };
        Self { evidence, age, tie_breaker: FxBuildHasher.hash_one(id) as u32 }
    }
}

#[derive(Default)]
pub struct AddressClaims {
    /// Each pod's claims by address space, with the pod's slot among the endpoints.
    claims: BTreeSet<(Network, IpAddr, Claim, u32)>,
    /// How many ports or nodes have each address.
    in_use: FxHashMap<(Network, IpAddr, ClaimSource), u32>,
}

impl AddressClaims {
    pub fn insert(&mut self, space: &Network, address: IpAddr, claim: Claim, slot: u32) {
        self.claims.insert((space.clone(), address, claim, slot));
    }

    pub fn remove(&mut self, space: &Network, address: IpAddr, claim: Claim, slot: u32) {
        self.claims.remove(&(space.clone(), address, claim, slot));
    }

    pub fn compact(&mut self) {
        self.claims = std::mem::take(&mut self.claims).into_iter().collect();
    }

    /// Takes in the change of a port or a node. Returns the addresses whose owner may have changed.
    pub fn replace_object(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<(Network, IpAddr)> {
        let [old, new] = [old, new].map(addresses_in_use);
        if old == new {
            return Vec::new();
        }
        for key in &new {
            *self.in_use.entry(key.clone()).or_default() += 1;
        }
        for key in &old {
            match self.in_use.get_mut(key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.in_use.remove(key)),
            }
        }
        old.into_iter().chain(new).map(|(space, address, _)| (space, address)).collect()
    }

    /// The slots of the pods that claim an address, with the best claim first.
    pub fn claimants(&self, space: &Network, address: IpAddr) -> impl Iterator<Item = (Claim, u32)> {
        let claims = self.claims.range((space.clone(), address, Claim::BEST, 0)..);
        claims.take_while(move |entry| entry.0 == *space && entry.1 == address).map(|(.., claim, slot)| (*claim, *slot))
    }

    pub fn wins(&self, space: &Network, address: IpAddr, claim: Claim) -> bool {
        let is_in_use =
            |evidence| evidence < claim.evidence && self.in_use.contains_key(&(space.clone(), address, evidence));
        !is_in_use(ClaimSource::Port)
            && !is_in_use(ClaimSource::Node)
            && self.claimants(space, address).next().is_none_or(|(best, _)| claim <= best)
    }

    /// Whether a port, a node or a pod's status has the address. An annotation does not count, since a tenant may write it.
    pub fn is_in_use(&self, address: IpAddr) -> bool {
        !self.wins(&Network::DEFAULT, address, Claim::by(ClaimSource::Annotation))
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.claims.len() + self.in_use.len()
    }
}

fn addresses_in_use(object: Option<&Object>) -> Vec<(Network, IpAddr, ClaimSource)> {
    match object {
        Some(Object::Port(port)) => {
            port.addresses.iter().map(|address| (port.address_space.clone(), *address, ClaimSource::Port)).collect()
        }
        Some(Object::Node(node)) => {
            let addresses = node.internal.iter().chain(&node.external).copied().chain(node.network.addresses());
            addresses.map(|address| (Network::DEFAULT, address, ClaimSource::Node)).collect()
        }
        _ => Vec::new(),
    }
}
