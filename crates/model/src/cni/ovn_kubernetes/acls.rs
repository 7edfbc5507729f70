//! The ACLs that ovn-kubernetes makes of EgressFirewalls, and what each of its rows is for.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::survey::ADMIN_KINDS;
use super::{OvnKubernetes, prefix};
use crate::acls::{AclList, ForeignAcl, MatchExpr, Origin, Phase, Subjects};
use crate::cni::{Cni, ForeignRow, RowAuthor};
use crate::objects::{
    Cluster, Direction, EndpointKind, FirewallPeer, FirewallRule, Id, Kind, Networks, Port, Selection, Selector, Side,
    nth_address,
};

/// The first rule of an EgressFirewall has the highest of these priorities. Rules for which none is left are ignored.
const FIREWALL_PRIORITIES: std::ops::RangeInclusive<u16> = 2000..=10000;

impl RowAuthor for OvnKubernetes {
    fn acls_of_objects(&self, cluster: &Cluster) -> Vec<AclList> {
        let nodes = cluster.of_kind(Kind::Node).filter_map(|(_, node)| node.as_node());
        let of_nodes: Vec<_> = nodes.flat_map(|node| &node.network.subnets).copied().collect();
        let side = Side::Destination;
        let lists = cluster.egress_firewalls().map(|(id, firewall)| {
            // A rule for a range leaves out the network of the namespace's own pods.
            let attachments = cluster.pods_in(&id.namespace).flat_map(|(_, pod)| &pod.attachments);
            let own: Vec<_> = attachments.flat_map(|it| &it.subnets).copied().collect();
            let pod_subnets = IpNet::aggregate(if own.is_empty() { &of_nodes } else { &own });
            let is_inside = MatchExpr::any([MatchExpr::any_pod(side), MatchExpr::nets(side, pod_subnets)]);
            let acl = |(index, (FirewallRule { action, to, ports }, priority)): (usize, (&FirewallRule, u16))| {
                let to = match to {
                    FirewallPeer::Range(net) => {
                        MatchExpr::all([MatchExpr::nets(side, [*net]), is_inside.clone().negated()])
                    }
                    FirewallPeer::Nodes(labels) => MatchExpr::selected(
                        side,
                        Selection { labels: labels.clone(), ..Selection::all(EndpointKind::Node) },
                    ),
                    FirewallPeer::Name(name) => MatchExpr::selected(side, name.selection()),
                    FirewallPeer::Invalid(why) => MatchExpr::Unknown((*why).to_owned()),
                };
                let when = MatchExpr::all([to, MatchExpr::Traffic(ports.clone())]);
                let acl =
                    ForeignAcl::new(Phase::ToPort, priority, *action, when, Origin::new(format!("{id}, rule {index}")));
                // It acts as the packet leaves the switch, and so after every egress rule.
                ForeignAcl { direction: Direction::Egress, ..acl }
            };
            let pods = Selection::pods(Selector::namespace(&id.namespace), Selector::default()).on(&Networks::All);
            AclList::new(
                Subjects::Selected(pods),
                firewall.rules.iter().zip(FIREWALL_PRIORITIES.rev()).enumerate().map(acl),
            )
        });
        lists.collect()
    }

    /// A node's annotations tell its port on the default network, so these are those of the user-defined ones.
    fn missing_node_ports(&self, cluster: &Cluster) -> BTreeMap<Id, Port> {
        let attachments = cluster.pods().flat_map(|(id, pod)| pod.attachments.iter().map(move |it| (id, pod, it)));
        let ports = attachments.filter_map(|(id, pod, attachment)| {
            let address_space = self.primary_network(cluster, &id.namespace).address_space();
            let id = Id::global(Kind::NodeSwitchPort, format!("{}{}", prefix(address_space.name()?), pod.node));
            Some((
                id,
                Port {
                    addresses: attachment.subnets.iter().filter_map(|net| nth_address(*net, 2)).collect(),
                    address_space,
                    ..Port::default()
                },
            ))
        });
        ports.filter(|(id, _)| cluster.get(id).is_none()).collect()
    }

    fn origin(&self, acl: &ForeignRow, _holder: &ForeignRow) -> Option<Origin> {
        let id = |key| acl.external_ids.get(key).map_or("", |value| value.as_str());
        let (owner, name) = (acl.external_ids.get("k8s.ovn.org/owner-type")?.as_str(), id("k8s.ovn.org/name"));
        let cause = match (owner, id("type")) {
            ("EgressFirewall", _) => format!("EgressFirewall {name}/default, rule {}", id("rule-index")),
            ("NetpolNode", _) => "the rule of ovn-kubernetes for a pod's own node".to_owned(),
            ("NetpolNamespace", "defaultDeny") => "the default deny of ovn-kubernetes".to_owned(),
            _ => format!("the rule of ovn-kubernetes for {owner} {}", name.replace(':', "/")),
        };
        let is_exemption =
            matches!(owner, "NetpolNode" | "NetpolDefault") || matches!(id("type"), "arpAllow" | "icmpAllow");
        Some(Origin {
            cause,
            is_built_in: true,
            is_exemption,
            policy_kind: ADMIN_KINDS.into_iter().find(|kind| *kind == owner),
        })
    }
}
