//! Follows a call to a Service to its backends. Policy sees only those.

use std::net::IpAddr;

use anyhow::{Context, bail, ensure};
use model::objects::{Family, Kind, L4Port, NamedPort, Object, Service, ServicePort, Services, TargetPort};

use super::explain::explain_direct;
use super::explanation::{Backend, Explanation, Place, ServiceCall};
use super::locate::locate;
use super::near_matches::fewest_labels;
use super::placeholders::{ASSUMED_ADDRESSES, is_placeholder};
use super::possible::{PossiblePod, Sketch, name_label, usual_addresses};
use super::query::{PortQuery, Query, Target, Traffic, did_you_mean};
use super::world::World;
use crate::{Diagnostic, Extent, Snapshot};

pub fn explain(world: &World, snapshot: &Snapshot, query: &Query) -> anyhow::Result<Explanation> {
    let services = &snapshot.services;
    if let Some(service) = find_service(services, query)? {
        return explain_call(world, snapshot, service, query);
    }
    let mut explanation = explain_direct(world, query).map_err(|error| match &query.to {
        Target::Named { namespace, name } if services.get(namespace, name).is_some() && !has_pod(world, &query.to) => {
            anyhow::anyhow!("there is no pod or workload {namespace}/{name}; did you mean {namespace}/svc/{name}?")
        }
        _ => error,
    })?;
    if let Target::Address(address) = &query.to {
        let owners = services.iter().filter(|service| service.external_addresses.contains(address));
        let mismatches = owners.filter_map(|service| find_port(service, &query.port).err());
        explanation.notes.extend(mismatches.map(|error| Diagnostic::NotItsServicePort { reason: error.to_string() }));
    }
    Ok(explanation)
}

fn has_pod(world: &World, target: &Target) -> bool {
    locate(world, [target; 2], None).is_ok()
}

/// `None` if the destination is not a Service.
pub fn find_service<'a>(services: &'a Services, query: &Query) -> anyhow::Result<Option<&'a Service>> {
    let by_name = |namespace: &str, name: &str| {
        services.get(namespace, name).map(Some).with_context(|| {
            let known = services.iter().map(|it| format!("{}/svc/{}", it.namespace, it.name));
            let hint = did_you_mean(&format!("{namespace}/svc/{name}"), known).unwrap_or_default();
            format!("there is no Service {namespace}/{}{hint}", name.escape_debug())
        })
    };
    match &query.to {
        Target::Named { namespace, name } => match name.split_once('/') {
            Some(("svc", name)) => by_name(namespace, name),
            // Knative has a workload of this kind.
            Some(("service", name)) => Ok(services.get(namespace, name)),
            _ => Ok(None),
        },
        Target::Address(address) => {
            // Services may share an external address, with each other and with a node.
            let has_port = |service: &&Service| find_port(service, &query.port).is_ok();
            let external = || services.iter().filter(|it| it.external_addresses.contains(address)).find(has_port);
            Ok(services.iter().find(|it| it.cluster_addresses.contains(address)).or_else(external))
        }
        Target::Host(host) => match (&host.split('.').collect::<Vec<_>>()[..], &query.from) {
            _ if let Some(service) = services.iter().find(|it| it.external_names.contains(host)) => Ok(Some(service)),
            ([name], Target::Named { namespace, .. }) => by_name(namespace, name),
            ([name, namespace, "svc", ..], _) => by_name(namespace, name),
            ([name, namespace], _) if services.within(&(*namespace).into()).next().is_some() => {
                by_name(namespace, name)
            }
            _ => Ok(None),
        },
        Target::Domain(_) | Target::Pod(_) | Target::Described(_) | Target::Possible(_) => Ok(None),
    }
}

fn find_port<'a>(service: &'a Service, query: &PortQuery) -> anyhow::Result<&'a ServicePort> {
    let is_meant = |port: &&ServicePort| match query {
        PortQuery::Traffic(traffic) => *traffic == Traffic::Port(port.l4_port),
        PortQuery::Name(name) => port.name == name.name && name.protocol.is_none_or(|it| it == port.l4_port.protocol),
    };
    service.ports.iter().find(is_meant).with_context(|| {
        let describe = |port: &ServicePort| {
            if port.name.is_empty() {
                port.l4_port.to_string()
            } else {
                format!("{} ({})", port.l4_port, port.name.escape_debug())
            }
        };
        let ports: Vec<_> = service.ports.iter().map(describe).collect();
        let ports = if ports.is_empty() { "none".to_owned() } else { ports.join(", ") };
        format!("Service {} has no such port; its ports: {ports}", service.path())
    })
}

fn explain_call(world: &World, snapshot: &Snapshot, service: &Service, query: &Query) -> anyhow::Result<Explanation> {
    if let Some(host) = &service.alias_of {
        bail!("Service {} is only a name for {}; ask about that name", service.path(), host.escape_debug());
    }
    // Nothing translates the port of a headless Service.
    let untranslated;
    let port = match query.port {
        PortQuery::Traffic(Traffic::Port(l4_port)) if service.is_headless => {
            untranslated = ServicePort { name: Default::default(), l4_port, target: TargetPort::Number(l4_port.port) };
            &untranslated
        }
        _ => find_port(service, &query.port)?,
    };
    let family = query.family.or(service.cluster_addresses.first().copied().map(Family::of));
    let address = match query.to {
        Target::Address(address) => Some(address),
        _ => service.cluster_addresses.iter().copied().find(|address| Some(Family::of(*address)) == family),
    };
    ensure!(
        service.cluster_addresses.is_empty() || address.is_some_and(|address| Some(Family::of(address)) == family),
        "Service {} has no address of that family",
        service.path()
    );
    let (mut targets, mut notes) = backends(world, &snapshot.services, service, port, family);
    if targets.is_empty()
        && let Some(note) = notes.first()
    {
        bail!("{note}");
    }
    if snapshot.extent == Extent::Files && snapshot.services.slices_of(service).next().is_none() {
        targets.extend(assumed_backend(world, service, port, family, &mut notes));
    }
    let explain_one = |(to, l4_port)| {
        explain_direct(world, &Query { to, port: PortQuery::Traffic(Traffic::Port(l4_port)), family, ..query.clone() })
    };
    let mut explanations = targets.into_iter().map(explain_one).collect::<anyhow::Result<Vec<_>>>()?;
    if !service.is_headless {
        let called = address.map(|address| (Target::Address(address), port.l4_port));
        match (translation(world, query)?, called) {
            (Translation::ByOvn, _) => {}
            (Translation::ByNode, Some(called)) => {
                for explanation in &mut explanations {
                    explanation.egress = explain_one(called.clone())?.egress;
                    explanation.allowed = explanation.egress.allowed && explanation.ingress.allowed;
                }
                notes.push(Diagnostic::NoLoadBalancer);
            }
            _ => notes.push(Diagnostic::UnknownLoadBalancer),
        }
    }
    let backends: Vec<_> = explanations
        .iter()
        .map(|it| Backend { pod: it.to.pod.clone(), address: it.to.address, port: it.port, allowed: it.allowed })
        .collect();

    let allowed = backends.iter().filter(|backend| backend.allowed).count();
    if allowed > 0 && allowed < backends.len() {
        notes.push(Diagnostic::BackendsDiffer { allowed, all: backends.len() });
    }
    let gaps = explanations.iter().flat_map(|it| it.gaps.clone()).collect();
    // A denied backend goes first, since that is what needs explaining.
    let mut explanation = match explanations.into_iter().min_by_key(|explanation| explanation.allowed) {
        Some(explanation) => explanation,
        None => without_backends(world, service, port, query)?,
    };
    if explanation.from.pod.is_none() && !service.is_headless && !service.keeps_source {
        notes.push(Diagnostic::SourceMayBeReplaced);
    }
    explanation.notes.splice(..0, notes);
    explanation.gaps = gaps;
    explanation.service = Some(ServiceCall { name: service.path(), address, port: port.l4_port.port, backends });
    Ok(explanation)
}

/// Who turns the address of a Service into that of a backend.
enum Translation {
    /// OVN translates first, so egress rules see the backend.
    ByOvn,
    /// The node translates later, so egress rules see the Service.
    ByNode,
    /// Neither a database nor a Subnet tells which.
    Unknown,
}

fn translation(world: &World, query: &Query) -> anyhow::Result<Translation> {
    let [from, _] = locate(world, [&query.from; 2], query.network.as_deref())?;
    let pod = from.first().and_then(|from| from.endpoint).filter(|endpoint| endpoint.pod.is_some());
    let Some(pod) = pod.filter(|_| world.index.settings().cni.profile().may_lack_load_balancers) else {
        return Ok(Translation::ByOvn);
    };
    Ok(match pod.has_load_balancer(world.cluster()) {
        Some(true) => Translation::ByOvn,
        Some(false) => Translation::ByNode,
        None => Translation::Unknown,
    })
}

/// From the EndpointSlices if there are any, and otherwise from the selector. Also returns notes.
fn backends(
    world: &World,
    services: &Services,
    service: &Service,
    port: &ServicePort,
    family: Option<Family>,
) -> (Vec<(Target, L4Port)>, Vec<Diagnostic>) {
    let family = family.or(world.families.first().copied());
    let is_of_family = |address: &&IpAddr| Some(Family::of(**address)) == family;
    let (mut addresses, mut notes) = (Vec::new(), Vec::new());
    for slice in services.slices_of(service) {
        let listed = slice.ports.iter().find(|it| it.name == port.name).map(|it| it.l4_port);
        let l4_port = if service.is_headless && port.name.is_empty() { Some(port.l4_port) } else { listed };
        addresses.extend(slice.ready.iter().filter(is_of_family).filter_map(|address| Some((*address, l4_port?))));
    }
    // An export lists each backend twice, in its Endpoints and in an EndpointSlice.
    addresses.sort();
    addresses.dedup();
    let mut backends: Vec<_> =
        addresses.into_iter().map(|(address, l4_port)| (Target::Address(address), l4_port)).collect();
    let Some(selector) = service.selector.as_ref().filter(|_| services.slices_of(service).next().is_none()) else {
        return (backends, notes);
    };
    for (id, pod) in world.cluster().within(Kind::Pod, &service.namespace) {
        match pod {
            _ if !pod.labels().is_some_and(|labels| selector.matches(labels)) => {}
            Object::Pod(pod) if !pod.terminating => {
                backends.extend(port.target_on(pod).map(|l4_port| (Target::Pod(id.clone()), l4_port)))
            }
            Object::HostNetworkPod(pod) => {
                match (pod.addresses.iter().filter(is_of_family).find(|it| !is_placeholder(**it)), &port.target) {
                    (Some(address), TargetPort::Number(number)) => {
                        backends.push((Target::Address(*address), L4Port { port: *number, ..port.l4_port }))
                    }
                    _ => notes.push(Diagnostic::HostNetworkBackend(id.clone())),
                }
            }
            _ => {}
        }
    }
    (backends, notes)
}

/// A pod for a Service that selects none of those in the files.
fn assumed_backend(
    world: &World,
    service: &Service,
    port: &ServicePort,
    family: Option<Family>,
    notes: &mut Vec<Diagnostic>,
) -> Option<(Target, L4Port)> {
    let mut pods = world.cluster().pods_in(&service.namespace);
    let selector = service.selector.as_ref().filter(|selector| !pods.any(|(_, pod)| selector.matches(&pod.labels)))?;
    let sketch = Sketch {
        namespace: name_label(&service.namespace),
        labels: fewest_labels(selector).pop()?,
        ..Sketch::default()
    };
    notes.push(Diagnostic::AssumedBackend);
    // A policy may know the port by the name that the Service gives it.
    let (name, l4_port) = match &port.target {
        TargetPort::Number(number) => (&port.name, L4Port { port: *number, ..port.l4_port }),
        TargetPort::Name(name) => {
            notes.push(Diagnostic::AssumedPortNumber(name.clone()));
            (name, port.l4_port)
        }
    };
    let ports = vec![NamedPort { name: name.clone(), l4_port }];
    let addresses = family.map_or_else(|| usual_addresses(&[world]), |it| vec![ASSUMED_ADDRESSES[it as usize]]);
    let mut pod = PossiblePod::new(&sketch, ports, &addresses, &[world]);
    pod.endpoint.id.name = format!("(a pod of {})", service.name).into();
    Some((Target::Possible(pod.into()), l4_port))
}

fn without_backends(
    world: &World,
    service: &Service,
    port: &ServicePort,
    query: &Query,
) -> anyhow::Result<Explanation> {
    let [from, _] = locate(world, [&query.from; 2], query.network.as_deref())?;
    let port_name = if let TargetPort::Name(name) = &port.target { Some(name.clone()) } else { None };
    Ok(Explanation {
        from: from.first().map(Place::of).unwrap_or_default(),
        port: port.l4_port.port,
        protocol: port.l4_port.protocol.as_str(),
        notes: vec![Diagnostic::NoBackends { selector: service.selector.clone(), port_name }],
        ..Explanation::default()
    })
}
