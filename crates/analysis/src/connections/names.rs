//! Gives domain names addresses to stand in for those that they will have.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::bail;
use engine::northbound::Replica;
use ipnet::IpNet;
use model::objects::{Block, Cluster, DnsAnswer, DomainName, Family, Object, Resolution, Services, Wildcards};

use super::placeholders::name_placeholders;
use super::query::{Query, Target};
use super::service::find_service;
use crate::Diagnostic;

/// Makes each name of any of the clusters a party in them all. Returns a warning for each that is judged inexactly.
pub fn stand_in_for_answers(clusters: &mut [Cluster], wildcards: Wildcards) -> Vec<Diagnostic> {
    let names: BTreeSet<_> = clusters.iter().flat_map(names_in_rules).collect();
    let wildcards = for_commands(clusters, wildcards);
    // A party is judged by its lowest address. So a wildcard gets its own before those of the names that it covers.
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|name| (name.as_str().split('.').count(), !name.is_wildcard()));
    let blocks = clusters.iter().flat_map(Cluster::policies).flat_map(|(_, policy)| policy.blocks());
    let cidrs = blocks.flat_map(Block::bounds).filter(|net| net.prefix_len() > 0);
    let cidrs: BTreeSet<_> = cidrs.collect();
    let (mut own, mut warnings) = (BTreeMap::new(), Vec::new());
    for (name, number) in names.iter().zip(1..) {
        let known: BTreeSet<_> = clusters.iter().flat_map(|cluster| addresses_of(cluster, name)).collect();
        // A real address is lower than any placeholder, so it would also decide for the wildcards that cover it.
        let is_nested = names.iter().any(|other| other != name && other.covers(name, wildcards));
        let judged =
            if known.is_empty() || is_nested { name_placeholders(number) } else { lowest_of_each_family(&known) };
        let is_missed = |net: &&IpNet| {
            let is_judged_inside = judged.iter().any(|address| net.contains(address));
            let mut of_family = known.iter().filter(|address| Family::of(**address) == Family::of(net.addr()));
            of_family.any(|address| net.contains(address) != is_judged_inside)
        };
        warnings.extend(cidrs.iter().find(is_missed).map(|net| Diagnostic::NameInBlock(name.clone(), *net)));
        own.insert(name, judged);
    }
    for name in &names {
        let covered = own.iter().filter(|(other, _)| **other == name || name.covers(other, wildcards));
        let answer = answer(name, covered.flat_map(|(_, addresses)| addresses).copied().collect(), wildcards);
        clusters.iter_mut().for_each(|cluster| drop(cluster.set(name.id(), Some(answer.clone()))));
    }
    warnings
}

/// Those of policies, and those of EgressFirewalls.
fn names_in_rules(cluster: &Cluster) -> Vec<DomainName> {
    cluster.domain_names().into_iter().chain(cluster.firewall_names().map(|(_, name)| name.clone())).collect()
}

/// The CNI serves the wildcards of an EgressFirewall even where we cannot serve those of policies. To show those
/// connections is safer than to hide them.
fn for_commands(clusters: &[Cluster], wildcards: Wildcards) -> Wildcards {
    let has_wildcard = clusters.iter().flat_map(Cluster::firewall_names).any(|(_, name)| name.is_wildcard());
    if has_wildcard && matches!(wildcards, Wildcards::Unsupported(_)) { Wildcards::OneLabel } else { wildcards }
}

fn addresses_of(cluster: &Cluster, name: &DomainName) -> BTreeSet<IpAddr> {
    cluster.dns_answer(&name.id()).into_iter().flat_map(|answer| &answer.addresses).copied().collect()
}

fn lowest_of_each_family(addresses: &BTreeSet<IpAddr>) -> Vec<IpAddr> {
    Family::BOTH
        .iter()
        .filter_map(|family| addresses.iter().find(|address| Family::of(**address) == *family))
        .copied()
        .collect()
}

/// The domain name that a question's destination is, unless it is a Service or no name at all.
pub fn asked_name(query: &Query, cluster: &Cluster, services: &Services) -> anyhow::Result<Option<DomainName>> {
    let Target::Host(host) = &query.to else { return Ok(None) };
    let Some(name) = DomainName::parse(host) else { return Ok(None) };
    let is_in_a_policy = names_in_rules(cluster).iter().any(|it| *it == name || it.covers(&name, Wildcards::AnyDepth));
    let is_internal = match host.split('.').collect::<Vec<_>>()[..] {
        [_, namespace] => cluster.namespace(&namespace.into()).is_some(),
        _ => host.ends_with(".cluster.local"),
    };
    match find_service(services, query) {
        Ok(Some(_)) => Ok(None),
        _ if is_in_a_policy => Ok(Some(name)),
        Ok(None) if is_internal => bail!("{name} is a name inside the cluster, but no Service has it"),
        outcome => outcome.map(|_| Some(name)),
    }
}

/// Gives a name addresses if it has none, and puts them under each wildcard that covers it, as a pod's lookup would.
pub fn look_up(name: &DomainName, cluster: &mut Cluster, wildcards: Wildcards) {
    let mut addresses = addresses_of(cluster, name);
    if addresses.is_empty() {
        addresses.extend(name_placeholders(1));
    }
    let wildcards = for_commands(std::slice::from_ref(cluster), wildcards);
    for wildcard in names_in_rules(cluster).into_iter().filter(|other| other.covers(name, wildcards)) {
        let all = &addresses_of(cluster, &wildcard) | &addresses;
        cluster.set(wildcard.id(), Some(answer(&wildcard, all, wildcards)));
    }
    cluster.set(name.id(), Some(answer(name, addresses, wildcards)));
}

/// Takes the answers from the database, which has those that the controller last got. No command asks a DNS server,
/// since its answers need not be the cluster's.
pub fn add_stored_answers(cluster: &mut Cluster, replica: Option<&Replica>, wildcards: Wildcards) {
    let mut stored = replica.map(Replica::domain_addresses).unwrap_or_default();
    for name in cluster.domain_names() {
        let addresses = stored.remove(&name).unwrap_or_default();
        // A wildcard's addresses outlast its CRD for a while.
        let wildcards = if addresses.is_empty() { wildcards } else { Wildcards::OneLabel };
        cluster.set(name.id(), Some(answer(&name, addresses, wildcards)));
    }
}

/// Fails if a rule has the name and the database has no address for it. Gives a note if that is so of its wildcard.
pub fn check_stored(name: &DomainName, replica: &Replica) -> anyhow::Result<Option<Diagnostic>> {
    let stored = replica.domain_addresses();
    if let Some(addresses) = stored.get(name) {
        let advice = "it does not resolve, or only to addresses inside the cluster; the policy's status tells which";
        anyhow::ensure!(!addresses.is_empty(), "the database has no address for {name}: {advice}");
        return Ok(None);
    }
    let empty =
        stored.into_iter().find(|(other, addresses)| addresses.is_empty() && other.covers(name, Wildcards::OneLabel));
    Ok(empty.map(|(wildcard, _)| Diagnostic::EmptyWildcard(wildcard)))
}

/// A wildcard that the cluster cannot serve has no address.
fn answer(name: &DomainName, addresses: BTreeSet<IpAddr>, wildcards: Wildcards) -> Object {
    Object::DnsAnswer(Arc::new(match wildcards {
        Wildcards::Unsupported(reason) if name.is_wildcard() => {
            DnsAnswer { addresses: Box::default(), resolution: Resolution::Unserved(reason.into()) }
        }
        _ => DnsAnswer { addresses: addresses.into_iter().collect(), resolution: Resolution::Resolved },
    }))
}
