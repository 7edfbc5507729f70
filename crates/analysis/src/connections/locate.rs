//! Finds the two ends that a question names, and the network on which each is meant.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use engine::index::{Endpoint, EndpointId};
use engine::northbound::rows::Member;
use model::objects::{Cluster, EndpointKind, Id, Kind, Name, Network, Pod};

use super::end::End;
use super::query::{Target, did_you_mean};
use super::world::World;

#[derive(Clone)]
pub struct Located<'a> {
    pub endpoint: Option<&'a Endpoint>,
    pub end: End<'a>,
    /// Whether the pod is one replica, standing for its workload.
    pub is_sample: bool,
}

impl<'a> Located<'a> {
    /// `None` unless it is a pod.
    pub fn address_space(&self) -> Option<&'a Network> {
        self.end.pod.map(|pod| pod.endpoint.id.network.address_space())
    }
}

/// Each target once for each of its addresses. A pod that is not on `network` is taken on its primary network.
pub fn locate<'a>(
    world: &'a World,
    targets: [&'a Target; 2],
    network: Option<&str>,
) -> anyhow::Result<[Vec<Located<'a>>; 2]> {
    let vpc = network.filter(|_| world.has_vpcs()).map(|name| world.index.settings().cni.vpc(name));
    let is_asked_for = |Endpoint { id, .. }: &Endpoint| {
        network.is_some_and(|name| id.network.to_string() == name) || vpc.as_ref() == Some(id.network.address_space())
    };
    let mut ends = [Vec::new(), Vec::new()];
    for (end, target) in ends.iter_mut().zip(targets) {
        let (id, is_sample) = match target {
            Target::Domain(name) => {
                let endpoint =
                    world.index.endpoints().get(&EndpointId::new(EndpointKind::DomainName, "", name.as_str()));
                let endpoint = endpoint.with_context(|| format!("{name} is neither a Service nor a domain name"))?;
                let located = |address| Located {
                    endpoint: Some(endpoint),
                    end: world.end(Some(endpoint), address),
                    is_sample: false,
                };
                *end = endpoint.addresses().map(located).collect();
                ensure!(!end.is_empty(), "{name} has no address that a rule could match");
                continue;
            }
            Target::Possible(pod) => {
                let located = |end| Located { endpoint: Some(&pod.endpoint), end, is_sample: false };
                *end = pod.ends(world).map(located).collect();
                continue;
            }
            Target::Named { namespace, name } => find_pod(world, namespace, name)?,
            Target::Pod(id) => (id.clone(), world.cluster().pod(id).is_some_and(|pod| is_stand_in(id, pod))),
            Target::Host(name) => bail!("{name} is no NAMESPACE/POD, NAMESPACE/WORKLOAD or IP address"),
            Target::Described(pod) => bail!("{pod} has no place in this cluster"),
            Target::Address(_) => continue,
        };
        let endpoints = world.usable_endpoints(&EndpointId::pod(&id));
        let endpoint = endpoints.iter().copied().find(|endpoint| is_asked_for(endpoint)).or(endpoints.first().copied());
        let endpoint = endpoint.with_context(|| format!("{} is on no network that policy governs", id.path()))?;
        let located =
            |address| Located { endpoint: Some(endpoint), end: world.end(Some(endpoint), address), is_sample };
        *end = endpoint.addresses().map(located).collect();
    }
    // Networks may overlap, so an address is looked up on the network that is asked for, or on that of the named pod.
    let space = ends.iter().flatten().find_map(Located::address_space);
    let space = space.or(vpc.as_ref().filter(|vpc| world.index.routing().has_vpc(vpc))).unwrap_or(&Network::DEFAULT);
    for (end, target) in ends.iter_mut().zip(targets) {
        let Target::Address(address) = *target else { continue };
        let holders = world.index.endpoints().holders(Member::Address(address)).filter(|holder| match holder.id.kind {
            // Any number of them have their node's address, and it stands for them all.
            EndpointKind::HostNetworkPod => false,
            EndpointKind::Pod => is_asked_for(holder) || holder.is_meant_in(space, address),
            EndpointKind::Node | EndpointKind::DomainName => holder.is_meant_in(space, address),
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

/// Whether the pod was made from a template, and has its workload's name.
fn is_stand_in(id: &Id, pod: &Pod) -> bool {
    pod.workload.as_deref().is_some_and(|workload| workload == id.name || short_name(workload) == id.name)
}

fn short_name(workload: &str) -> &str {
    workload.split_once('/').map_or(workload, |(_, name)| name)
}

pub fn is_named(workload: &str, name: &str) -> bool {
    workload.eq_ignore_ascii_case(name) || short_name(workload) == name
}

pub fn has_pod_or_workload(cluster: &Cluster, namespace: &Name, name: &str) -> bool {
    let name = name.strip_prefix("pod/").unwrap_or(name);
    cluster
        .within(Kind::Pod, namespace)
        .any(|(id, pod)| id.name == name || pod.workload().is_some_and(|it| is_named(it, name)))
}

/// A pod or one replica of a workload, and whether it is such a replica.
fn find_pod(world: &World, namespace: &Name, name: &str) -> anyhow::Result<(Id, bool)> {
    let (cluster, name) = (world.cluster(), name.strip_prefix("pod/").unwrap_or(name));
    let mut workloads = BTreeMap::new();
    for (id, workload) in cluster.within(Kind::Pod, namespace).filter_map(|(id, pod)| Some((id, pod.workload()?))) {
        if is_named(workload, name) {
            workloads.entry(workload).or_insert(id);
        }
    }
    let full_names: Vec<_> =
        workloads.keys().map(|workload| format!("{namespace}/{}", workload.escape_debug())).collect();
    ensure!(workloads.len() < 2, "several workloads have this name; give one of {}", full_names.join(", "));

    let exact = Some(Id::new(Kind::Pod, namespace.clone(), name)).filter(|id| cluster.get(id).is_some());
    let path = format!("{namespace}/{}", name.escape_debug());
    let Some(id) = exact.clone().or_else(|| workloads.into_values().next().cloned()) else {
        let advice = if name.contains('/') {
            "; a workload is found only while it has a pod on the pod network"
        } else {
            "; for a host-network pod, give its node's address"
        };
        let hint = did_you_mean(&path, known_names(world)).unwrap_or(advice.to_owned());
        bail!("there is no pod or workload {path}{hint}");
    };
    let pod = cluster
        .pod(&id)
        .with_context(|| format!("{path} is on the host network, which no policy governs; give its node's address"))?;
    let is_sample = exact.is_none() || is_stand_in(&id, pod);
    Ok((id, is_sample))
}

/// Every way to name a pod or a workload.
fn known_names(world: &World) -> impl Iterator<Item = String> {
    world.cluster().of_kind(Kind::Pod).flat_map(|(id, pod)| {
        let workload = pod.workload().into_iter().flat_map(|workload| [short_name(workload), workload]);
        workload.chain([id.name.as_str()]).map(|name| format!("{}/{name}", id.namespace))
    })
}
