//! Finds the two ends that a question names, and the network on which each is meant.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{bail, ensure};

use super::world::{End, World};
use crate::index::{Endpoint, EndpointId};
use crate::northbound::rows::Member;
use crate::objects::{EndpointKind, Id, Kind, Name, Network};

#[derive(Clone, Debug)]
pub enum Target {
    /// A pod's name, a workload's, or `kind/name`.
    Named {
        namespace: Name,
        name: Name,
    },
    Address(IpAddr),
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = text
            .split_once('/')
            .filter(|(namespace, name)| crate::objects::is_dns_label(namespace) && !name.is_empty());
        let named = named.map(|(namespace, name)| Self::Named { namespace: namespace.into(), name: name.into() });
        let address = text.parse().ok().map(|address: IpAddr| Self::Address(address.to_canonical()));
        address.or(named).ok_or("expected NAMESPACE/POD, NAMESPACE/WORKLOAD or an IP address")
    }
}

#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub endpoint: Option<&'a Endpoint>,
    pub end: End<'a>,
    /// Whether the pod is one replica, standing for its workload.
    pub is_sample: bool,
}

impl<'a> Located<'a> {
    /// `None` unless it is a pod.
    pub fn address_space(&self) -> Option<&'a Network> {
        self.endpoint.filter(|endpoint| endpoint.pod.is_some()).map(|endpoint| endpoint.id.network.address_space())
    }
}

/// Each target once for each of its addresses. A pod that is not on `network` is taken on its primary network.
pub fn locate<'a>(
    world: &'a World,
    targets: [&Target; 2],
    network: Option<&str>,
) -> anyhow::Result<[Vec<Located<'a>>; 2]> {
    let is_asked_for = |endpoint: &Endpoint| network.is_some_and(|name| endpoint.id.network.to_string() == name);
    let mut ends = [Vec::new(), Vec::new()];
    for (end, target) in ends.iter_mut().zip(targets) {
        if let Target::Named { namespace, name } = target {
            let (endpoints, is_sample) = find_pod(world, namespace, name)?;
            let endpoint = endpoints.iter().copied().find(|endpoint| is_asked_for(endpoint)).unwrap_or(endpoints[0]);
            let located =
                |address| Located { endpoint: Some(endpoint), end: world.end(Some(endpoint), address), is_sample };
            *end = endpoint.addresses().map(located).collect();
        }
    }
    // Networks may overlap, so an address is looked up on the network that is asked for, or on that of the named pod.
    let space = ends.iter().flatten().find_map(Located::address_space).unwrap_or(&Network::DEFAULT);
    for (end, target) in ends.iter_mut().zip(targets) {
        let Target::Address(address) = *target else { continue };
        let holders = world.index.endpoints().holders(Member::Address(address)).filter(|holder| match holder.id.kind {
            // Any number of them have their node's address, and it stands for them all.
            EndpointKind::HostNetworkPod => false,
            EndpointKind::Pod => is_asked_for(holder) || holder.id.network.address_space() == space,
            _ => true,
        });
        let endpoint = holders.min_by_key(|holder| (!is_asked_for(holder), holder.id.kind));
        *end = vec![Located { endpoint, end: world.end(endpoint, address), is_sample: false }];
    }
    let endpoints = || ends.iter().flatten().filter_map(|located| located.endpoint);
    if let Some(network) = network.filter(|_| !endpoints().any(is_asked_for)) {
        let known = endpoints().flat_map(|endpoint| world.usable_endpoints(&endpoint.id));
        let known: BTreeSet<_> = known.map(|endpoint| endpoint.id.network.to_string()).collect();
        let known = if known.is_empty() { "none".to_owned() } else { Vec::from_iter(known).join(", ") };
        bail!("neither end is a pod on network {network:?}; their networks: {known}");
    }
    Ok(ends)
}

/// The endpoints of a pod or of one replica of a workload, and whether it is such a replica.
fn find_pod<'a>(world: &'a World, namespace: &Name, name: &str) -> anyhow::Result<(Vec<&'a Endpoint>, bool)> {
    let name = name.strip_prefix("pod/").unwrap_or(name);
    let has_short_name = |workload: &str| workload.split_once('/').is_some_and(|(_, short)| short == name);
    let mut workloads = BTreeMap::new();
    for (id, pod) in world.cluster().pods_in(namespace) {
        if let Some(workload) = pod.workload.as_deref()
            && (workload.eq_ignore_ascii_case(name) || has_short_name(workload))
        {
            workloads.entry(workload).or_insert(id);
        }
    }
    ensure!(
        workloads.len() < 2,
        "several workloads have this name; give one of {}",
        workloads
            .keys()
            .map(|workload| format!("{namespace}/{}", workload.escape_debug()))
            .collect::<Vec<_>>()
            .join(", ")
    );
    let exact = Some(Id::new(Kind::Pod, namespace.clone(), name)).filter(|id| world.cluster().pod(id).is_some());
    let id = exact.as_ref().or(workloads.values().next().copied());
    let endpoints = id.map(|id| world.usable_endpoints(&EndpointId::pod(id))).unwrap_or_default();
    let Some(pod) = endpoints.first().and_then(|endpoint| endpoint.pod.as_ref()) else {
        bail!(
            "there is no pod or workload {namespace}/{} on the pod network; for a host-network pod, give its node's address",
            name.escape_debug()
        );
    };
    let is_sample = exact.is_none() || pod.workload.as_deref().is_some_and(has_short_name);
    Ok((endpoints, is_sample))
}
