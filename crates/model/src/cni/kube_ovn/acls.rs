//! The ACLs that Kube-OVN makes of Subnets and SecurityGroups, and what each of its rows is for.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::KubeOvn;
use super::survey::CLUSTER_KINDS;
use crate::acls::{
    AclList, Ends, ForeignAcl, MatchExpr, Origin, Phase, Subjects, USUAL_TIER, action_of, from_ports, parse_match,
};
use crate::cni::{ForeignRow, RowAuthor};
use crate::objects::{
    Action, Cluster, Direction, Family, GroupMembership, Id, Kind, Name, Network, Port, Ranges, SecurityGroup,
    SecurityPeer, Side, SubnetAcl,
};

/// The Subnet that has the nodes' ports.
pub const JOIN_SUBNET: &str = "join";
const USUAL_JOIN_RANGES: [&str; 2] = ["100.64.0.0/16", "fd00:100:64::/112"];

const PRIVATE_DROP: u16 = 1000;
const PRIVATE_ALLOW: u16 = 1001;
const OWN_PODS_ALLOW: u16 = 1900;
const GROUP_DROP: u16 = 2003;
const OWN_MEMBERS_ALLOW: u16 = 2004;
/// It lets through ARP, neighbour discovery, DHCP and VRRP.
const GROUP_ESSENTIALS: u16 = 2005;
const NODES_ALLOW: u16 = 3000;
/// A rule of a security group has this, less its own priority.
const ABOVE_GROUP_RULES: u16 = 18484;
/// The port group that has the drops of all security groups.
const DENY_ALL: &str = "kubeovn_deny_all";

impl RowAuthor for KubeOvn {
    fn acls_of_objects(&self, cluster: &Cluster) -> Vec<AclList> {
        let (groups, mut lists) = (Members::of(cluster), Vec::new());
        let usual = || USUAL_JOIN_RANGES.iter().filter_map(|text| text.parse().ok()).collect();
        let nodes = cluster.subnet(JOIN_SUBNET).map_or_else(usual, |join| join.nets.clone());
        for (name, subnet) in cluster.subnets() {
            let acls = [of_private_subnet(name, subnet, &nodes), of_subnet_spec(name, subnet)].concat();
            let is_its_pod =
                |side| MatchExpr::all([MatchExpr::nets(side, subnet.nets.iter().copied()), MatchExpr::any_pod(side)]);
            lists.push(if name == JOIN_SUBNET {
                let everyone = Subjects::Within(Network::DEFAULT, Family::BOTH.map(Family::every_address).into());
                AclList::new(everyone, acls.iter().flat_map(|acl| acl.on_join_switch(cluster)))
            } else {
                let pods = Subjects::Within(subnet.address_space.clone(), subnet.nets.clone());
                AclList::new(pods, acls.into_iter().flat_map(|acl| [acl.in_other_direction(is_its_pod), acl]))
            });
        }
        for membership in groups.addresses.keys() {
            let Some(group) = cluster.security_group(&Id::global(Kind::SecurityGroup, membership.group.clone())) else {
                continue;
            };
            let acls =
                Direction::BOTH.into_iter().flat_map(|direction| groups.acls(&membership.group, group, direction));
            lists.push(AclList::new(Subjects::Selected(membership.selection()), acls));
        }
        lists
    }

    fn missing_node_ports(&self, cluster: &Cluster) -> BTreeMap<Id, Port> {
        // One database has them all.
        let nodes = cluster.of_kind(Kind::Node).filter(|_| cluster.of_kind(Kind::NodeSwitchPort).next().is_none());
        let addresses =
            nodes.filter_map(|(id, node)| Some((id, &node.as_node()?.network.join))).filter(|(_, it)| !it.is_empty());
        let port = |(id, addresses): (&Id, &Vec<_>)| {
            (
                Id::global(Kind::NodeSwitchPort, id.name.clone()),
                Port { addresses: addresses[..].into(), ..Port::default() },
            )
        };
        addresses.map(port).collect()
    }

    fn origin(&self, acl: &ForeignRow, holder: &ForeignRow) -> Option<Origin> {
        let of_holder = |key| holder.external_ids.get(key);
        let built_in = |cause| Origin { is_built_in: true, ..Origin::new(cause) };
        let exemption = |cause: &str| Origin { is_exemption: true, ..built_in(cause.to_owned()) };
        if let Some(group) = of_holder("sg") {
            return Some(match acl.priority {
                _ if group == DENY_ALL => {
                    built_in("the pod is in a SecurityGroup, and no rule of it matches".to_owned())
                }
                GROUP_ESSENTIALS => exemption("Kube-OVN lets this through for every SecurityGroup"),
                _ => Origin::new(format!("SecurityGroup {group}")),
            });
        }
        if let Some((name, kind)) = CLUSTER_KINDS.into_iter().find_map(|(key, kind)| Some((of_holder(key)?, kind))) {
            return Some(Origin { policy_kind: Some(kind), ..built_in(format!("Kube-OVN's rule for {kind} {name}")) });
        }
        if let Some(policy) = of_holder("np") {
            let origin = match acl.r#match.as_str() {
                _ if of_holder("node").is_some() => exemption("Kube-OVN's rule for a pod and its own node"),
                "icmp6" => built_in("Kube-OVN's rule for all ICMPv6".to_owned()),
                _ if acl.action == "drop" => built_in("Kube-OVN's default deny".to_owned()),
                _ => built_in(format!("Kube-OVN's rule for NetworkPolicy {policy}")),
            };
            return Some(Origin { policy_kind: Some("NetworkPolicy"), ..origin });
        }
        match acl.external_ids.get("subnet") {
            Some(subnet) => Some(Origin::new(format!("an ACL of Subnet {subnet}"))),
            None if acl.external_ids.get("parent") != Some(&holder.name) => None,
            None if acl.priority == PRIVATE_DROP => Some(built_in(format!("Subnet {} is private", holder.name))),
            None => Some(built_in(format!("an exception of the private Subnet {}", holder.name))),
        }
    }
}

fn from_to(sources: &[IpNet], destinations: &[IpNet]) -> MatchExpr<Ends> {
    let ends = [(Side::Source, sources), (Side::Destination, destinations)];
    MatchExpr::all(ends.map(|(side, nets)| MatchExpr::nets(side, nets.iter().copied())))
}

/// Its drop sees the packets that leave for the router too, so it closes the Subnet in both directions.
fn of_private_subnet(name: &Name, Ranges { nets, access, .. }: &Ranges, nodes: &[IpNet]) -> Vec<ForeignAcl> {
    if !access.is_private {
        return Vec::new();
    }
    let acl = |priority, action, when, words: &str| {
        ForeignAcl::new(Phase::ToPort, priority, action, when, Origin::new(format!("Subnet {name} is private{words}")))
    };
    let with_allowed = MatchExpr::any([from_to(nets, &access.allowed), from_to(&access.allowed, nets)]);
    let from_nodes = MatchExpr::nets(Side::Source, nodes.iter().copied());
    vec![
        acl(NODES_ALLOW, Action::Allow, from_nodes, ", but open to the nodes"),
        acl(PRIVATE_ALLOW, Action::Allow, from_to(nets, nets), ", and both ends are in it"),
        acl(PRIVATE_ALLOW, Action::Allow, with_allowed, ", but its allowSubnets has the other end"),
        acl(PRIVATE_DROP, Action::Deny, MatchExpr::TRUE, ""),
    ]
}

fn of_subnet_spec(name: &Name, Ranges { nets, access, .. }: &Ranges) -> Vec<ForeignAcl> {
    let convert = |(index, SubnetAcl { direction, priority, r#match, action }): (usize, &SubnetAcl)| {
        let phase =
            [("from-lport", Phase::FromPort), ("to-lport", Phase::ToPort)].into_iter().find(|it| it.0 == direction);
        let origin = Origin::new(format!("Subnet {name}, ACL {index}"));
        let (Some((_, phase)), Ok(priority @ ..=32767), Some(action)) =
            (phase, u16::try_from(*priority), action_of(action))
        else {
            let why = MatchExpr::Unknown("its direction, priority or action is not valid".to_owned());
            return ForeignAcl::new(Phase::ToPort, 0, Action::Deny, why, origin);
        };
        let of_database = &mut |_, _: &_| MatchExpr::Unknown("it names a row, which only the database has".to_owned());
        ForeignAcl::new(phase, priority, action, parse_match(r#match).resolve(of_database), origin)
    };
    let mut acls: Vec<_> = access.acls.iter().enumerate().map(convert).collect();
    if access.allows_own_pods && !acls.is_empty() {
        let origin = Origin::new(format!("Subnet {name} has allowEWTraffic"));
        let allow = |phase| ForeignAcl::new(phase, OWN_PODS_ALLOW, Action::Allow, from_to(nets, nets), origin.clone());
        acls.extend([Phase::FromPort, Phase::ToPort].map(allow));
    }
    acls
}

struct Members {
    /// Every way in which a pod is in a group, or could be on its main port. Each has those of its members' addresses
    /// that a pod of another VPC has too, since Kube-OVN takes that pod for a member.
    addresses: BTreeMap<GroupMembership, Vec<IpNet>>,
}

impl Members {
    fn of(cluster: &Cluster) -> Self {
        let on_main_port =
            |(id, _): (&Id, _)| (GroupMembership { group: id.name.clone(), network: Network::DEFAULT }, Vec::new());
        let mut addresses: BTreeMap<_, _> = cluster.of_kind(Kind::SecurityGroup).map(on_main_port).collect();
        let mut holders = BTreeMap::<_, usize>::new();
        cluster
            .pods()
            .flat_map(|(_, pod)| &pod.addresses)
            .for_each(|address| *holders.entry(address).or_default() += 1);
        for (_, pod) in cluster.pods() {
            for membership in pod.memberships() {
                let shared =
                    pod.addresses.iter().filter(|it| membership.network == Network::DEFAULT && holders[it] > 1);
                addresses.entry(membership.clone()).or_default().extend(shared.copied().map(IpNet::from));
            }
        }
        Self { addresses }
    }

    fn is_member(&self, side: Side, group: &Name) -> MatchExpr<Ends> {
        let memberships = self.addresses.iter().filter(|(membership, _)| membership.group == *group);
        MatchExpr::any(memberships.flat_map(|(membership, addresses)| {
            [MatchExpr::selected(side, membership.selection()), MatchExpr::nets(side, addresses.iter().copied())]
        }))
    }

    fn acls(&self, name: &Name, group: &SecurityGroup, direction: Direction) -> Vec<ForeignAcl> {
        let phase = if direction == Direction::Ingress { Phase::ToPort } else { Phase::FromPort };
        let acl = |tier, priority, action, when, words: &str| ForeignAcl {
            tier: USUAL_TIER + tier,
            ..ForeignAcl::new(phase, priority, action, when, Origin::new(format!("SecurityGroup {name}{words}")))
        };
        let drop = |tier| acl(tier, GROUP_DROP, Action::Deny, MatchExpr::TRUE, " has no rule that matches");
        let (mut acls, peer) = (vec![drop(0), drop(1)], Side::of_peer(direction));
        let rules = match &group.rules {
            Ok(rules) => &rules[direction as usize],
            Err(why) => {
                acls.push(acl(0, 0, Action::Deny, MatchExpr::Unknown(why.clone()), ""));
                return acls;
            }
        };
        if group.allows_own_members {
            let words = " has allowSameGroupTraffic";
            acls.push(acl(group.tier, OWN_MEMBERS_ALLOW, Action::Allow, self.is_member(peer, name), words));
        }
        for (index, rule) in rules.iter().enumerate() {
            let when = MatchExpr::all([
                MatchExpr::Family(rule.family),
                match &rule.remote {
                    SecurityPeer::Range(net) => MatchExpr::nets(peer, [*net]),
                    SecurityPeer::Group(other) if self.addresses.keys().any(|it| it.group == *other) => {
                        self.is_member(peer, other)
                    }
                    SecurityPeer::Group(other) => {
                        MatchExpr::Unknown(format!("the SecurityGroup {other:.60?} is not known"))
                    }
                },
                rule.local.map_or(MatchExpr::TRUE, |net| MatchExpr::nets(Side::of_subject(direction), [net])),
                MatchExpr::Traffic(rule.ports.clone()),
                from_ports(&rule.source_ports),
            ]);
            acls.push(acl(
                group.tier,
                ABOVE_GROUP_RULES - rule.priority,
                rule.action,
                when,
                &format!(", rule {index}"),
            ));
        }
        acls
    }
}
