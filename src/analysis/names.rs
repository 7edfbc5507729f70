//! Gives domain names addresses to stand in for those that they will have.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::world::name_placeholders;
use crate::objects::{Cluster, DnsAnswer, DomainName, Object, Resolution, Wildcards};

pub const NAME_ASSUMPTION: &str =
    "A domain name is taken to have public addresses, in no block of any policy but the widest.";

/// Makes each name of any of the clusters a party in them all, whatever DNS says of it today.
pub fn stand_in_for_answers(clusters: &mut [Cluster], wildcards: Wildcards) {
    let names: BTreeSet<_> = clusters.iter().flat_map(Cluster::domain_names).collect();
    // A party is judged by its lowest address. So a wildcard gets its own before those of the names that it covers.
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|name| (name.as_str().split('.').count(), !name.is_wildcard()));
    let own: BTreeMap<_, _> = names.iter().zip(1..).map(|(name, number)| (name, name_placeholders(number))).collect();
    for name in &names {
        let covered = own.iter().filter(|(other, _)| **other == name || name.covers(other, wildcards));
        let answer = answer(name, covered.flat_map(|(_, addresses)| addresses).copied().collect(), wildcards);
        clusters.iter_mut().for_each(|cluster| drop(cluster.set(name.id(), Some(answer.clone()))));
    }
}

/// Gives a name addresses if it has none, and puts them under each wildcard that covers it, as a pod's lookup would.
pub fn look_up(name: &DomainName, cluster: &mut Cluster, wildcards: Wildcards) {
    let addresses_of = |cluster: &Cluster, name: &DomainName| -> BTreeSet<_> {
        cluster.dns_answer(&name.id()).into_iter().flat_map(|answer| &answer.addresses).copied().collect()
    };
    let mut addresses = addresses_of(cluster, name);
    if addresses.is_empty() {
        addresses.extend(name_placeholders(1));
    }
    for wildcard in cluster.domain_names().into_iter().filter(|other| other.covers(name, wildcards)) {
        let all = &addresses_of(cluster, &wildcard) | &addresses;
        cluster.set(wildcard.id(), Some(answer(&wildcard, all, wildcards)));
    }
    cluster.set(name.id(), Some(answer(name, addresses, wildcards)));
}

/// A wildcard that the cluster cannot serve has no address.
pub fn answer(name: &DomainName, addresses: BTreeSet<IpAddr>, wildcards: Wildcards) -> Object {
    Object::DnsAnswer(Arc::new(if name.is_wildcard() && wildcards == Wildcards::Unsupported {
        DnsAnswer { addresses: Box::default(), resolution: Resolution::without_resolver() }
    } else {
        DnsAnswer { addresses: addresses.into_iter().collect(), resolution: Resolution::Resolved }
    }))
}
