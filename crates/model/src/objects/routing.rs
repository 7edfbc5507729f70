//! The routers of Kube-OVN's VPCs, and whose pod an address means in each VPC.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::Network;

/// The router of one VPC.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Router {
    pub space: Network,
    pub subnets: BTreeSet<IpNet>,
    /// Those of the subnets that are on a physical network, where nodes can be too.
    pub underlay: BTreeSet<IpNet>,
    /// The VPCs that it is peered with.
    pub peers: BTreeSet<Network>,
    pub routes: BTreeSet<(IpNet, NextHop)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NextHop {
    Vpc(Network),
    /// Such as a NAT gateway.
    Host,
    /// The far end of a peering that the other VPC has not made.
    Nobody,
}

impl Router {
    /// Those of its subnets and its routes.
    pub fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        self.subnets.iter().chain(self.routes.iter().map(|(prefix, _)| prefix)).copied()
    }

    fn has_subnet_with(&self, address: IpAddr) -> bool {
        self.subnets.iter().any(|net| net.contains(&address))
    }

    fn is_underlay_at(&self, address: IpAddr) -> bool {
        self.underlay.iter().any(|net| net.contains(&address))
    }

    fn leads_to_others(&self) -> bool {
        !self.peers.is_empty() || self.routes.iter().any(|(_, next)| matches!(next, NextHop::Vpc(_)))
    }
}

/// Where the static routes take a packet.
#[derive(Clone, Copy)]
enum Destination<'a> {
    /// A subnet of this router.
    Subnet(&'a Router),
    /// A host that forwards it, such as a NAT gateway. In the default VPC, the nodes are such hosts for every address.
    Host,
    Nowhere,
}

/// It is empty in a cluster that has only the default VPC.
#[derive(Default, PartialEq)]
pub struct Routing {
    routers: BTreeMap<Network, Arc<Router>>,
    /// The VPCs whose pods may reach those of another.
    linked: Vec<Network>,
}

impl FromIterator<Arc<Router>> for Routing {
    fn from_iter<I: IntoIterator<Item = Arc<Router>>>(routers: I) -> Self {
        let routers: BTreeMap<_, _> = routers.into_iter().map(|router| (router.space.clone(), router)).collect();
        let mut routing = Self { routers, linked: Vec::new() };
        let has_underlay = routing.underlay_vpcs().next().is_some();
        let is_on_the_wire = |router: &Router| !router.underlay.is_empty() || !router.space.is_separate();
        let linked = routing.routers.values().filter(|it| it.leads_to_others() || (has_underlay && is_on_the_wire(it)));
        routing.linked = linked.map(|router| router.space.clone()).collect();
        routing
    }
}

impl Routing {
    pub fn routers(&self) -> impl Iterator<Item = &Router> {
        self.routers.values().map(Arc::as_ref)
    }

    pub fn has_vpc(&self, space: &Network) -> bool {
        self.routers.contains_key(space)
    }

    /// The VPCs whose pods may reach those of another.
    pub fn linked(&self) -> &[Network] {
        &self.linked
    }

    /// The custom VPCs that have a subnet on a physical network.
    pub fn underlay_vpcs(&self) -> impl Iterator<Item = &Network> {
        self.routers().filter(|it| it.space.is_separate() && !it.underlay.is_empty()).map(|it| &it.space)
    }

    /// The other VPCs in which an address of this one still means its pod.
    pub fn spaces_that_see(&self, home: &Network, address: IpAddr) -> impl Iterator<Item = &Network> {
        self.linked.iter().filter(move |space| *space != home && self.sees(space, home, address))
    }

    /// Where the static routes lead to no subnet, a routing policy or a physical router still may. So then the address
    /// means the pod of each peer that has it, and from a physical network the pod on any other or in the default VPC.
    pub fn sees(&self, viewer: &Network, home: &Network, address: IpAddr) -> bool {
        let Some((viewer, home)) = self.routers.get(viewer).zip(self.routers.get(home)) else { return false };
        if let Destination::Subnet(router) = self.follow(&viewer.space, address) {
            return router.space == home.space;
        }
        let is_on_the_wire = (!viewer.underlay.is_empty() || !viewer.space.is_separate())
            && (home.is_underlay_at(address) || !home.space.is_separate());
        home.has_subnet_with(address) && (viewer.peers.contains(&home.space) || is_on_the_wire)
    }

    /// Whether packets get there too. A peering carries none without a static route.
    pub fn reaches(&self, from: &Network, home: &Network, address: IpAddr) -> bool {
        let is_peer = || self.routers.get(from).is_some_and(|router| router.peers.contains(home));
        self.sees(from, home, address) && (matches!(self.follow(from, address), Destination::Subnet(_)) || !is_peer())
    }

    /// The VPCs in which an address belongs to a custom VPC's subnet, each with whether that is an underlay.
    pub fn spaces_that_use(&self, address: IpAddr) -> impl Iterator<Item = (&Network, bool)> {
        self.routers.keys().filter_map(move |space| match self.follow(space, address) {
            Destination::Subnet(owner) if owner.space.is_separate() => Some((space, owner.is_underlay_at(address))),
            _ => None,
        })
    }

    /// Whether a node can reach pods of this custom VPC from its own address, which takes a physical network.
    pub fn lets_node_in(&self, space: &Network, address: IpAddr) -> bool {
        self.underlay_vpcs().any(|vpc| vpc == space)
            && !self.spaces_that_use(address).any(|(user, is_underlay)| user == space && !is_underlay)
    }

    /// Whether a packet for this address gets anywhere from a VPC.
    pub fn has_route(&self, from: &Network, address: IpAddr) -> bool {
        !matches!(self.follow(from, address), Destination::Nowhere)
    }

    /// The longest prefix wins, and of two that are equal the router's own subnet does.
    fn follow<'a>(&'a self, mut space: &'a Network, address: IpAddr) -> Destination<'a> {
        // Any longer path is a loop.
        for _ in 0..=self.routers.len() {
            let beyond = if space.is_separate() { Destination::Nowhere } else { Destination::Host };
            let Some(router) = self.routers.get(space) else { return beyond };
            let own = router.subnets.iter().filter(|net| net.contains(&address)).map(IpNet::prefix_len).max();
            let routes = router.routes.iter().filter(|(net, _)| net.contains(&address));
            match routes.max_by_key(|(net, _)| net.prefix_len()).filter(|(net, _)| Some(net.prefix_len()) > own) {
                Some((_, NextHop::Vpc(next))) => space = next,
                Some((_, NextHop::Host)) => return Destination::Host,
                Some((_, NextHop::Nobody)) => break,
                None => return own.map_or(beyond, |_| Destination::Subnet(router)),
            }
        }
        Destination::Nowhere
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn router(name: &str, subnet: &str, peers: &[&str], routes: &[(&str, &str)]) -> Arc<Router> {
        Arc::new(Router {
            space: Network::separate(name),
            subnets: [subnet.parse().unwrap()].into(),
            peers: peers.iter().copied().map(Network::separate).collect(),
            routes: routes
                .iter()
                .map(|(net, next)| (net.parse().unwrap(), NextHop::Vpc(Network::separate(next))))
                .collect(),
            ..Router::default()
        })
    }

    fn seers(routing: &Routing, home: &str, address: [u8; 4]) -> Vec<String> {
        routing.spaces_that_see(&Network::separate(home), address.into()).map(Network::to_string).collect()
    }

    #[test]
    fn of_two_peers_with_one_range_a_hub_sees_the_one_that_it_routes_to() {
        let spoke = |name| router(name, "10.0.0.0/24", &["hub"], &[("0.0.0.0/0", "hub")]);
        let hub = router("hub", "10.9.0.0/24", &["red", "blue"], &[("10.0.0.0/24", "red")]);
        let far = router("far", "10.7.0.0/24", &["hub"], &[("0.0.0.0/0", "hub")]);
        let routing = Routing::from_iter([spoke("red"), spoke("blue"), hub, far]);
        assert_eq!(seers(&routing, "red", [10, 0, 0, 5]), ["far", "hub"]);
        assert_eq!(seers(&routing, "blue", [10, 0, 0, 5]), [""; 0]);
        assert_eq!(seers(&routing, "hub", [10, 9, 0, 5]), ["blue", "far", "red"]);
    }

    #[test]
    fn a_pod_on_a_physical_network_is_seen_from_the_default_vpc_and_lets_its_node_in() {
        let net: IpNet = "192.168.0.0/24".parse().unwrap();
        let wired = Router { underlay: [net].into(), ..Router::clone(&router("wired", "192.168.0.0/24", &[], &[])) };
        let default = Router { space: Network::DEFAULT, ..Router::clone(&router("", "10.16.0.0/16", &[], &[])) };
        let routing = Routing::from_iter([wired.into(), default.into(), router("red", "10.0.0.0/24", &[], &[])]);
        assert_eq!(seers(&routing, "wired", [192, 168, 0, 5]), ["default"]);
        assert_eq!(seers(&routing, "red", [10, 0, 0, 5]), [""; 0]);
        let lets_in = |vpc| routing.lets_node_in(&Network::separate(vpc), [192, 168, 0, 2].into());
        assert_eq!(["wired", "red"].map(lets_in), [true, false]);
    }

    #[test]
    fn a_peer_without_a_route_hides_no_node() {
        let routers = [router("a", "10.1.0.0/24", &["b"], &[]), router("b", "10.2.0.0/24", &["a"], &[])];
        let routing = Routing::from_iter(routers);
        let users: Vec<_> = routing.spaces_that_use([10, 2, 0, 5].into()).map(|(it, _)| it.to_string()).collect();
        assert_eq!(users, ["b"]);
    }

    #[test]
    fn a_peer_is_seen_without_a_static_route_and_a_loop_leads_nowhere() {
        let a = router("a", "10.1.0.0/24", &["b"], &[("10.3.0.0/16", "b")]);
        let b = router("b", "10.2.0.0/24", &["a"], &[("10.3.0.0/16", "a")]);
        let routing = Routing::from_iter([a, b, router("c", "10.3.0.0/24", &[], &[])]);
        assert_eq!(seers(&routing, "a", [10, 1, 0, 5]), ["b"]);
        assert_eq!(seers(&routing, "c", [10, 3, 0, 5]), [""; 0]);
    }
}
