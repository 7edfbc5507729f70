//! The routers of a CNI that has VPCs: which address space each switch is in, and where each route leads.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use model::objects::{Cidr, Id, Kind, Name, Network, NextHop, Object, Router};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::{PortRow, ROUTER_PORT, SwitchRow, Topology};
use crate::ovsdb::Columns;

#[derive(Default)]
pub struct RouterRow {
    name: Name,
    ports: BTreeSet<Uuid>,
    routes: BTreeSet<Uuid>,
}

#[derive(Default)]
pub struct RouteRow {
    prefix: Option<IpNet>,
    next_hop: Option<IpAddr>,
    is_by_source: bool,
    is_in_other_table: bool,
}

/// What follows from the routers. It is empty unless there is a custom VPC.
#[derive(Default)]
pub struct Vpcs {
    pub routers: BTreeMap<Id, Object>,
    /// The address space of each switch and router port that is in a custom VPC.
    pub spaces: BTreeMap<Uuid, Network>,
}

/// A port of a router, and the switch that it is on.
struct Link<'a> {
    router: &'a RouterRow,
    port: (Uuid, &'a PortRow),
    switch: Option<(Uuid, &'a SwitchRow)>,
}

impl Link<'_> {
    /// Whether it is the gateway of a subnet, and not the way to a peer or to an external network.
    fn subnet(&self) -> Option<(Uuid, &SwitchRow)> {
        self.switch.filter(|_| self.port.1.gateway_chassis.is_empty())
    }
}

impl Topology {
    pub(super) fn update_router(&mut self, uuid: Uuid, columns: Option<Columns>) {
        let Some(Columns(columns)) = columns else { return drop(self.routers.remove(&uuid)) };
        let router = self.routers.entry(uuid).or_default();
        for (column, datum) in columns {
            match column.as_str() {
                "name" => router.name = datum.text(),
                "ports" => router.ports = &router.ports ^ &datum.uuids().collect(),
                "static_routes" => router.routes = &router.routes ^ &datum.uuids().collect(),
                _ => {}
            }
        }
    }

    pub(super) fn update_route(&mut self, uuid: Uuid, columns: Option<Columns>) {
        let Some(Columns(columns)) = columns else {
            self.routes.remove(&uuid);
            return;
        };
        let route = self.routes.entry(uuid).or_default();
        for (column, datum) in columns {
            match column.as_str() {
                "ip_prefix" => route.prefix = Cidr::parse_prefix(&datum.text()),
                "nexthop" => route.next_hop = datum.text().parse().ok(),
                "policy" => route.is_by_source = datum.text() == "src-ip",
                "route_table" => route.is_in_other_table = !datum.text().is_empty(),
                _ => {}
            }
        }
    }

    pub(super) fn find_vpcs(&self) -> Vpcs {
        let links = self.links();
        // The default VPC is the one with the nodes' ports. Failing that, its name tells.
        let has_nodes = |link: &&Link| link.subnet().is_some_and(|(_, switch)| self.has_node_port(switch));
        let by_name = || self.routers.values().find(|router| !self.cni.vpc(&router.name).is_separate());
        // For a moment, a new way to an external network looks like a subnet. So the name also settles a tie.
        let with_nodes = links.iter().filter(has_nodes).map(|link| link.router);
        let default = with_nodes.min_by_key(|it| (self.cni.vpc(&it.name).is_separate(), &it.name)).or_else(by_name);
        let Some(default) = default.filter(|_| self.routers.len() > 1) else { return Vpcs::default() };
        let space_of =
            |it: &RouterRow| if it.name == default.name { Network::DEFAULT } else { Network::separate(&it.name) };

        let by_name: FxHashMap<_, _> = links.iter().map(|link| (&link.port.1.name, link)).collect();
        let mut by_switch = BTreeMap::<_, Vec<_>>::new();
        links.iter().for_each(|link| by_switch.entry(link.switch.map(|it| it.0)).or_default().push(link));
        let mut vpcs = Vpcs::default();
        for own in links.chunk_by(|a, b| a.router.name == b.router.name) {
            let row = own[0].router;
            let mut router = Router { space: space_of(row), ..Router::default() };
            let mut next_hops = BTreeMap::new();
            for link in own {
                let peer = by_name.get(&link.port.1.peer).copied();
                let on_switch = link.switch.iter().flat_map(|(switch, _)| &by_switch[&Some(*switch)]).copied();
                for other in peer.into_iter().chain(on_switch).filter(|other| other.router.name != row.name) {
                    next_hops.extend(other.port.1.ips().map(|address| (address, other.router)));
                }
                router.peers.extend(peer.map(|peer| space_of(peer.router)));
                let is_of_default = |other: &&Link| other.router.name == default.name && other.subnet().is_some();
                let is_its_own = |(switch, _): &(Uuid, _)| {
                    !router.space.is_separate() || !by_switch[&Some(*switch)].iter().any(is_of_default)
                };
                let subnet = link.subnet().filter(is_its_own);
                let nets = link.port.1.words().filter_map(|word| word.parse::<IpNet>().ok()).map(|net| net.trunc());
                let nets: Vec<_> = nets.filter(|_| subnet.is_some()).collect();
                router.underlay.extend(nets.iter().filter(|_| subnet.is_some_and(|(_, it)| self.is_physical(it))));
                router.subnets.extend(nets);
                if router.space.is_separate() {
                    let rows = subnet.map(|(switch, _)| switch).into_iter().chain([link.port.0]);
                    vpcs.spaces.extend(rows.map(|uuid| (uuid, router.space.clone())));
                }
            }
            for route in row.routes.iter().filter_map(|uuid| self.routes.get(uuid)) {
                let is_on_a_peering = |address: IpAddr| {
                    let peerings = own.iter().map(|link| link.port.1).filter(|port| !port.peer.is_empty());
                    peerings
                        .flat_map(PortRow::words)
                        .any(|word| word.parse().is_ok_and(|net: IpNet| net.contains(&address)))
                };
                let next = match route.next_hop {
                    Some(address) if let Some(router) = next_hops.get(&address) => NextHop::Vpc(space_of(router)),
                    Some(address) if !is_on_a_peering(address) => NextHop::Host,
                    _ => NextHop::Nobody,
                };
                let prefix = route.prefix.filter(|_| !route.is_by_source && !route.is_in_other_table);
                router.routes.extend(prefix.map(|prefix| (prefix, next)));
            }
            vpcs.routers.insert(Id::global(Kind::Router, row.name.clone()), Object::Router(Arc::new(router)));
        }
        vpcs
    }

    /// Sorted by the router's name.
    fn links(&self) -> Vec<Link<'_>> {
        let mut switches = FxHashMap::default();
        for (uuid, switch) in &self.switches {
            let to_routers = self.others_of(switch).filter_map(|port| port.notes.get(ROUTER_PORT));
            switches.extend(to_routers.map(|name| (name, (*uuid, switch))));
        }
        let mut links = Vec::new();
        for router in self.routers.values() {
            for (uuid, port) in router.ports.iter().filter_map(|uuid| self.ports.get_key_value(uuid)) {
                links.push(Link { router, port: (*uuid, port), switch: switches.get(port.name.as_str()).copied() });
            }
        }
        links.sort_by_key(|link| (&link.router.name, &link.port.1.name));
        links
    }

    fn is_physical(&self, switch: &SwitchRow) -> bool {
        self.others_of(switch).any(|port| port.r#type == "localnet")
    }
}
