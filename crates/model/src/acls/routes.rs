//! The addresses for which a custom VPC has no route, as ACLs that drop them.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{AclList, ForeignAcl, MatchExpr, Origin, Phase, Subjects};
use crate::objects::{Action, Block, Direction, Family, Network, Router, Routing};

/// These ACLs never match a peer that is a pod, since whether two pods are connected depends on both of their VPCs.
pub fn missing_routes(routing: &Routing, space: &Network) -> AclList {
    let is_on_the_way = |router: &&Router| router.space == *space || routing.linked().contains(space);
    let everything = Family::BOTH.map(Family::every_address);
    let cuts: BTreeSet<_> =
        routing.routers().filter(is_on_the_way).flat_map(Router::prefixes).chain(everything).collect();
    let regions = Block::regions(&cuts).into_iter().map(|region| region.nets().collect::<Vec<_>>());
    let routed = regions.filter(|nets| nets.first().is_some_and(|net| routing.has_route(space, net.addr())));
    let routed = IpNet::aggregate(&routed.flatten().collect());
    let origin = Origin::new(format!("VPC {space} has no route to this address"));
    let drop = ForeignAcl::new(Phase::Routing, 0, Action::Deny, MatchExpr::TRUE, origin);
    let is_unrouted =
        |side| MatchExpr::any([MatchExpr::any_pod(side), MatchExpr::nets(side, routed.clone())]).negated();
    AclList::new(
        Subjects::Within(space.clone(), everything.into()),
        Direction::BOTH.map(|it| drop.narrowed(it, is_unrouted)),
    )
}
