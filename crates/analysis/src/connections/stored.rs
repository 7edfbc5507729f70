//! Finds the ACLs of an explanation in the database, and makes the `ovn-trace` command that checks it.

use std::net::{IpAddr, SocketAddr};

use engine::northbound::Replica;
use engine::northbound::rows::{Acl, RowId};
use model::objects::Family;

use super::explanation::{Explanation, Place, ServiceCall, StoredAcl};

pub fn deciding_acls(explanation: &Explanation, replica: &Replica) -> Vec<StoredAcl> {
    let ends = [(&explanation.egress, &explanation.from), (&explanation.ingress, &explanation.to)];
    let acls = ends
        .into_iter()
        .flat_map(|(outcome, pod)| outcome.steps.iter().filter_map(move |step| Some((step.acl.as_ref()?, pod))));
    let row = |((group, acl), pod): (&(RowId, Acl), &Place)| {
        let mut stored = replica.row(group).into_iter().flat_map(|group| group.children.iter().copied());
        StoredAcl {
            port_group: group.name.clone(),
            uuid: stored.find(|uuid| replica.acl(*uuid).is_some_and(|found| found == acl)),
            acl: acl.clone(),
            is_local: pod.port.is_some_and(|port| replica.topology.has_port(port)),
        }
    };
    acls.map(row).collect()
}

pub fn trace_command(explanation: &Explanation, replica: &Replica) -> Option<String> {
    let Explanation { from, to, port, protocol, service, .. } = explanation;
    // `ovn-trace` does not replace the source of a pod's call to itself, as OVN does.
    if service.is_some() && from.pod == to.pod {
        return None;
    }
    let [from, to] =
        [from, to].map(|place| Some((place.address?, place.port.filter(|port| replica.topology.has_port(*port)))));
    let (from, mut to, mut port, mut backend) = (from?, to?, *port, String::new());
    // The load balancer is on the caller's switch, so it shows only if the caller is in this database.
    if let Some(ServiceCall { address: Some(address), port: service_port, .. }) =
        service.as_ref().filter(|_| from.1.is_some())
    {
        backend = format!(" --lb-dst={}", SocketAddr::new(to.0, port));
        (to, port) = ((*address, None), *service_port);
    }
    let entry = replica.topology.entry(from, to)?;
    let ip = format!("ip{}", Family::of(from.0).number());
    let transport = match (*protocol, from.0) {
        ("icmp", IpAddr::V4(_)) => "icmp4.type == 8".to_owned(),
        ("icmp", IpAddr::V6(_)) => "icmp6.type == 128".to_owned(),
        _ => format!("{protocol}.src == 49152 && {protocol}.dst == {port}"),
    };
    let flow = format!(
        "inport == {} && eth.src == {} && eth.dst == {} && {ip}.src == {} && {ip}.dst == {} && ip.ttl == 64 && {transport}",
        serde_json::Value::from(entry.port),
        entry.source_mac,
        entry.destination_mac,
        from.0,
        to.0
    );
    // Each switch on the way looks the connection up twice.
    Some(format!("ovn-trace --minimal{}{backend} '{}'", " --ct new".repeat(4), flow.replace('\'', r"'\''")))
}
