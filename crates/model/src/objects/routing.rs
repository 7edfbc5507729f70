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
    /// Each prefix with the VPC that it leads to, or with `None` if it leads to a host.
    pub routes: BTreeSet<(IpNet, Option<Network>)>,
}

impl Router {
    fn has_subnet_with(&self, address: IpAddr) -> bool {
        self.subnets.iter().any(|net| net.contains(&address))
    }

    fn leads_to_others(&self) -> bool {
        !self.peers.is_empty() || self.routes.iter().any(|(_, next)| next.is_some())
    }
}

/// It is empty in a cluster that has only the default VPC.
#[derive(Default, PartialEq)]
pub struct Routing {
    routers: BTreeMap<Network, Arc<Router>>,
    /// The VPCs from which another can be reached.
    linked: Vec<Network>,
}

impl FromIterator<Arc<Router>> for Routing {
    fn from_iter<I: IntoIterator<Item = Arc<Router>>>(routers: I) -> Self {
        let routers: BTreeMap<_, _> = routers.into_iter().map(|router| (router.space.clone(), router)).collect();
        let linked = routers.values().filter(|router| router.leads_to_others());
        Self { linked: linked.map(|router| router.space.clone()).collect(), routers }
    }
}

impl Routing {
    pub fn has_vpc(&self, space: &Network) -> bool {
        self.routers.contains_key(space)
    }

    pub fn has_links(&self) -> bool {
        !self.linked.is_empty()
    }

    /// The other VPCs in which an address of this one still means its pod.
    pub fn spaces_that_see(&self, home: &Network, address: IpAddr) -> impl Iterator<Item = &Network> {
        let leads_home = move |space: &Network| self.destinations(space, address).iter().any(|it| it.space == *home);
        self.linked.iter().filter(move |space| *space != home && leads_home(space))
    }

    /// The VPCs in which an address belongs to a custom VPC's subnet, each with whether that is an underlay.
    pub fn spaces_that_use(&self, address: IpAddr) -> impl Iterator<Item = (&Network, bool)> {
        self.routers.keys().filter_map(move |space| {
            let owner = self.destinations(space, address).into_iter().find(|it| it.space.is_separate())?;
            Some((space, owner.underlay.iter().any(|net| net.contains(&address))))
        })
    }

    /// The routers whose subnet an address means in a VPC. Where the static routes lead to none, a routing policy
    /// still may, so then it is every peer that has the address.
    fn destinations(&self, from: &Network, address: IpAddr) -> Vec<&Router> {
        if let Some(router) = self.follow(from, address) {
            return vec![router];
        }
        let peers = self.routers.get(from).into_iter().flat_map(|router| &router.peers);
        peers
            .filter_map(|peer| self.routers.get(peer))
            .map(Arc::as_ref)
            .filter(|it| it.has_subnet_with(address))
            .collect()
    }

    /// The longest prefix wins, and of two that are equal the router's own subnet does.
    fn follow(&self, from: &Network, address: IpAddr) -> Option<&Router> {
        let mut router = self.routers.get(from)?;
        // Any longer path is a loop.
        for _ in 0..self.routers.len() {
            let own = router.subnets.iter().filter(|net| net.contains(&address)).map(IpNet::prefix_len).max();
            let routes = router.routes.iter().filter(|(net, _)| net.contains(&address));
            match routes.max_by_key(|(net, _)| net.prefix_len()).filter(|(net, _)| Some(net.prefix_len()) > own) {
                Some((_, next)) => router = self.routers.get(next.as_ref()?)?,
                None => return own.map(|_| &**router),
            }
        }
        None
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
            routes: routes.iter().map(|(net, next)| (net.parse().unwrap(), Some(Network::separate(next)))).collect(),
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
    fn a_peer_is_seen_without_a_static_route_and_a_loop_leads_nowhere() {
        let a = router("a", "10.1.0.0/24", &["b"], &[("10.3.0.0/16", "b")]);
        let b = router("b", "10.2.0.0/24", &["a"], &[("10.3.0.0/16", "a")]);
        let routing = Routing::from_iter([a, b, router("c", "10.3.0.0/24", &[], &[])]);
        assert_eq!(seers(&routing, "a", [10, 1, 0, 5]), ["b"]);
        assert_eq!(seers(&routing, "c", [10, 3, 0, 5]), [""; 0]);
    }
}
