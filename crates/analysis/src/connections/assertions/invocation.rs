//! The arguments with which `explain` shows a counterexample.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use model::objects::{DomainName, Family, nth_address};

use super::pairs::ClassPairs;
use crate::connections::described::DescribedPod;
use crate::connections::end::End;
use crate::connections::explain::explain_direct;
use crate::connections::parties::{Party, PartyKind};
use crate::connections::possible::{Sketch, name_label};
use crate::connections::query::{PortQuery, Query, Target, Traffic};

/// Addresses for documentation, which nobody will take for a real host's.
const EXAMPLES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(203, 0, 113, 7)), IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 7))];

/// `None` unless they give this verdict.
pub fn explain_arguments(
    pairs: &ClassPairs,
    parties: [&Party; 2],
    ends: &[End; 2],
    traffic: Traffic,
    is_allowed: bool,
) -> Option<Vec<String>> {
    let is_to_itself = std::ptr::eq(parties[0], parties[1]);
    let (from, to) = (target(pairs, parties[0], &ends[0], is_to_itself)?, target(pairs, parties[1], &ends[1], false)?);
    let family = Family::of(ends[0].address);
    let mut networks = ends.iter().filter_map(|end| Some(&end.pod?.endpoint.id.network));
    let network = networks.find_map(|it| it.name()).map(str::to_owned);
    let mut query = Query {
        from: from.parse().ok()?,
        to: to.parse().ok()?,
        port: PortQuery::Traffic(traffic),
        family: Some(family),
        network: network.clone(),
    };
    let mut arguments = vec!["--from".into(), from, "--to".into(), to, "--port".into(), traffic.to_string()];
    match (&mut query.to, ends[1].pod) {
        (Target::Described(described), Some(pod)) => {
            let ports = pod.endpoint.named_ports().iter().filter(|port| Traffic::Port(port.l4_port) == traffic);
            described.ports = ports.cloned().collect();
            arguments.extend(described.ports.iter().flat_map(|port| ["--port-name".into(), port.name.to_string()]));
        }
        (Target::Host(name), _) => query.to = Target::Domain(DomainName::parse(name)?),
        _ => {}
    }
    arguments.extend((family == Family::V6).then(|| "--ipv6".into()));
    arguments.extend(network.into_iter().flat_map(|name| ["--network".into(), name]));
    let explanation = explain_direct(pairs.world, &query.placed_in(pairs.world).ok()?).ok()?;
    (explanation.allowed == is_allowed).then_some(arguments)
}

/// `is_another` asks for a pod like the party's first, and not for that one.
fn target(pairs: &ClassPairs, party: &Party, end: &End, is_another: bool) -> Option<String> {
    let Party { namespace, members, workload, .. } = party;
    match party.kind {
        PartyKind::Pods => Some(match workload.as_ref().or(members.get(usize::from(is_another))) {
            Some(name) => format!("{namespace}/{name}"),
            None => {
                let labels = end.pod?.endpoint.labels.iter().cloned().collect();
                DescribedPod::of(&Sketch { namespace: name_label(namespace), labels, ..Sketch::default() }).to_string()
            }
        }),
        PartyKind::Possible => {
            Some(DescribedPod::of(&pairs.parties.classes[party.class].possible()?.sketch).to_string())
        }
        PartyKind::Domain => Some(party.name.clone()),
        PartyKind::Nodes | PartyKind::Hosts => (!end.is_assumed).then(|| end.address.to_string()),
        PartyKind::Network => {
            let nets: Vec<IpNet> = members.iter().filter_map(|net| net.parse().ok()).collect();
            let example = EXAMPLES.into_iter().find(|address| nets.iter().any(|net| net.contains(address)));
            Some(example.or(nth_address(*nets.first()?, 1)).unwrap_or(end.address).to_string())
        }
    }
}
