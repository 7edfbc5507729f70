//! The CNI's switches and ports, turned into records for the index.

mod route;
mod routers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use model::cni::{Cni, ROW_KEYS};
use model::objects::{Change, Id, Kind, Name, Network, Object, Port, Switch, Uid};
use rustc_hash::{FxHashMap, FxHashSet};
use uuid::Uuid;

use self::routers::{RouteRow, RouterRow, Vpcs};
use super::columns::toggle;
use crate::northbound::rows::Pairs;
use crate::ovsdb::{Columns, Datum};

/// The option by which a switch port names its router port.
const ROUTER_PORT: &str = "router-port";

/// Keeps those keys of a map column that mean something to us. No two of a row's columns share such a key.
fn note(notes: &mut Pairs, difference: Datum) {
    if let Datum::Map(mut pairs) = difference {
        pairs.retain(|(key, _)| ROW_KEYS.contains(&key.as_str()) || key == ROUTER_PORT);
        notes.patch(Datum::Map(pairs));
    }
}

#[derive(Default)]
struct PortRow {
    name: Name,
    on_router: bool,
    /// It is empty for the ports of pods and nodes.
    r#type: Name,
    /// The router port that this router port is joined to.
    peer: Name,
    /// Only a router's way to an external network has some.
    gateway_chassis: Vec<Uuid>,
    addresses: Vec<Name>,
    /// For a router port, its MAC.
    dynamic_addresses: Name,
    notes: Pairs,
}

impl PortRow {
    fn identify(&self, cni: &dyn Cni) -> Option<Id> {
        if self.on_router {
            return Some(Id::global(Kind::RouterPort, self.name.clone()));
        }
        cni.identify(&self.name, &|key| self.notes.get(key)).filter(|_| self.r#type.is_empty())
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.addresses.iter().chain([&self.dynamic_addresses]).flat_map(|entry| entry.split_whitespace())
    }

    fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.words().filter_map(|word| word.split('/').next()?.parse().ok())
    }

    fn record(&self, uuid: Uuid, switch: Option<Uuid>, address_space: Network) -> Object {
        let addresses: BTreeSet<_> = self.ips().collect();
        let pod = self.notes.get("iface-id-ver").filter(|uid| !uid.is_empty()).map(Uid::from);
        Object::Port(Arc::new(Port { uuid, addresses: addresses.into_iter().collect(), pod, address_space, switch }))
    }
}

#[derive(Default)]
struct SwitchRow {
    notes: Pairs,
    ports: FxHashSet<Uuid>,
    /// The ports that are not a pod's.
    others: BTreeSet<Uuid>,
    /// Its load balancers, and its groups of them.
    load_balancers: BTreeSet<Uuid>,
    /// Ports that came or went in the update under way.
    toggled: Vec<Uuid>,
}

/// Whether a port exists, and what it is for.
#[derive(PartialEq)]
enum PortState {
    Absent,
    Unidentified,
    Of(Id),
}

pub struct Topology {
    cni: Arc<dyn Cni>,
    ports: FxHashMap<Uuid, Box<PortRow>>,
    switches: FxHashMap<Uuid, SwitchRow>,
    /// Each port's switch. It stays empty where each node has a switch of its own.
    switch_of: FxHashMap<Uuid, Uuid>,
    /// These two stay empty under a CNI that has no VPCs.
    routers: FxHashMap<Uuid, RouterRow>,
    routes: FxHashMap<Uuid, RouteRow>,
    vpcs: Vpcs,
    /// Whether the update under way touches a router, a route, or a port that is not a pod's.
    touches_routing: bool,
    /// The ports that the update under way touches, and what each was before it.
    touched_ports: BTreeMap<Uuid, PortState>,
    touched_switches: BTreeSet<Uuid>,
}

impl Topology {
    pub(super) fn new(cni: Arc<dyn Cni>) -> Self {
        Self {
            cni,
            ports: FxHashMap::default(),
            switches: FxHashMap::default(),
            switch_of: FxHashMap::default(),
            routers: FxHashMap::default(),
            routes: FxHashMap::default(),
            vpcs: Vpcs::default(),
            touches_routing: false,
            touched_ports: BTreeMap::new(),
            touched_switches: BTreeSet::new(),
        }
    }

    pub fn has_port(&self, uuid: Uuid) -> bool {
        self.ports.contains_key(&uuid)
    }

    pub fn port_name(&self, uuid: Uuid) -> Option<&Name> {
        self.ports.get(&uuid).map(|port| &port.name)
    }

    /// Whom the ports would belong to under a CNI profile.
    pub fn port_ids(&self, cni: &dyn Cni) -> impl Iterator<Item = Id> {
        self.ports.values().filter_map(move |port| port.identify(cni))
    }

    pub fn objects(&self) -> impl Iterator<Item = (Id, Object)> {
        let ports = self.ports.keys().filter_map(|uuid| self.port(*uuid));
        let switches =
            self.switches.keys().map(|uuid| self.switch(*uuid)).filter_map(|(id, switch)| Some((id, switch?)));
        ports.chain(switches).chain(self.vpcs.routers.clone())
    }

    pub(super) fn update(&mut self, table: &str, uuid: Uuid, columns: Option<Columns>) {
        self.touches_routing |= table.starts_with("Logical_Router") || (table == "Logical_Switch" && columns.is_none());
        match table {
            "Logical_Switch" => self.update_switch(uuid, columns),
            "Logical_Router" => self.update_router(uuid, columns),
            "Logical_Router_Static_Route" => self.update_route(uuid, columns),
            _ => self.update_port(table, uuid, columns),
        }
    }

    fn update_port(&mut self, table: &str, uuid: Uuid, columns: Option<Columns>) {
        self.touched_ports.insert(uuid, self.port_state(uuid));
        let old = self.ports.remove(&uuid);
        let Some(Columns(columns)) = columns else {
            self.switch_of.remove(&uuid);
            return;
        };
        let mut port = old.unwrap_or_default();
        port.on_router = table == "Logical_Router_Port";
        for (column, datum) in columns {
            match column.as_str() {
                "name" => port.name = datum.text(),
                "type" => port.r#type = datum.text(),
                "peer" => port.peer = datum.text(),
                "gateway_chassis" => datum.uuids().for_each(|it| toggle(&mut port.gateway_chassis, it)),
                "addresses" | "networks" => datum.texts().for_each(|entry| toggle(&mut port.addresses, entry)),
                "dynamic_addresses" | "mac" => port.dynamic_addresses = datum.text(),
                "external_ids" | "options" => note(&mut port.notes, datum),
                _ => {}
            }
        }
        port.addresses.shrink_to_fit();
        self.touches_routing |= !port.r#type.is_empty();
        self.ports.insert(uuid, port);
    }

    fn port_state(&self, uuid: Uuid) -> PortState {
        let Some(port) = self.ports.get(&uuid) else { return PortState::Absent };
        port.identify(&*self.cni).map_or(PortState::Unidentified, PortState::Of)
    }

    fn update_switch(&mut self, uuid: Uuid, columns: Option<Columns>) {
        self.touched_switches.insert(uuid);
        let Some(Columns(columns)) = columns else {
            return drop(self.switches.remove(&uuid));
        };
        let switch = self.switches.entry(uuid).or_default();
        for (column, datum) in columns {
            match column.as_str() {
                "ports" => switch.toggled.extend(datum.uuids()),
                "load_balancer" | "load_balancer_group" => {
                    switch.load_balancers = &switch.load_balancers ^ &datum.uuids().collect()
                }
                "external_ids" | "other_config" => note(&mut switch.notes, datum),
                _ => {}
            }
        }
    }

    /// Ends an update, and lists the records that it may have changed.
    pub(super) fn finish_update(&mut self, changes: Option<&mut Vec<Change>>) {
        self.note_switches_of_ports();
        let reassigned: Vec<_> = (self.touched_ports.iter())
            .filter(|(uuid, before)| match (before, self.port_state(**uuid)) {
                (PortState::Absent, _) | (_, PortState::Absent) => false,
                (before, now) => **before != now,
            })
            .map(|(uuid, _)| *uuid)
            .collect();
        if !reassigned.is_empty() {
            self.touched_switches.extend(self.switches.keys());
        }
        for uuid in &self.touched_switches {
            let Some(switch) = self.switches.get_mut(uuid) else { continue };
            let toggled = std::mem::take(&mut switch.toggled);
            for port in &toggled {
                if !switch.ports.remove(port) {
                    switch.ports.insert(*port);
                }
            }
            for port in toggled.iter().chain(&reassigned) {
                let id = self.ports.get(port).and_then(|port| port.identify(&*self.cni));
                if switch.ports.contains(port) && id.is_none_or(|id| id.kind != Kind::PodSwitchPort) {
                    self.touches_routing |= switch.others.insert(*port);
                } else {
                    self.touches_routing |= switch.others.remove(port);
                }
            }
        }
        let routers = self.update_vpcs();
        let (touched, switches) = (std::mem::take(&mut self.touched_ports), std::mem::take(&mut self.touched_switches));
        let Some(changes) = changes else { return };
        changes.extend(routers);
        // Switches go first, so that the gate never reaches one before its router port is admitted.
        changes.extend(switches.into_iter().map(|uuid| self.switch(uuid)));
        let mut ports = BTreeMap::new();
        for before in touched.values() {
            if let PortState::Of(id) = before {
                ports.insert(id.clone(), None);
            }
        }
        ports.extend(touched.keys().filter_map(|uuid| self.port(*uuid)).map(|(id, port)| (id, Some(port))));
        changes.extend(ports);
    }

    /// Returns the routers that have changed. What has moved to another VPC counts as touched.
    fn update_vpcs(&mut self) -> Vec<Change> {
        if !std::mem::take(&mut self.touches_routing) || !self.cni.profile().has_vpcs {
            return Vec::new();
        }
        let new = self.find_vpcs();
        let old = std::mem::replace(&mut self.vpcs, new);
        for uuid in differing_keys(&old.spaces, &self.vpcs.spaces) {
            let switch = self.switches.get(uuid);
            self.touched_switches.extend(switch.map(|_| *uuid));
            for port in switch.map_or(vec![*uuid], |switch| switch.ports.iter().copied().collect()) {
                let state = self.port_state(port);
                self.touched_ports.entry(port).or_insert(state);
            }
        }
        differing_keys(&old.routers, &self.vpcs.routers)
            .into_iter()
            .map(|id| (id.clone(), self.vpcs.routers.get(id).cloned()))
            .collect()
    }

    /// That of a router port or a switch.
    fn address_space(&self, uuid: Uuid, notes: &Pairs) -> Network {
        let of_vpc = self.vpcs.spaces.get(&uuid).cloned();
        of_vpc.unwrap_or_else(|| self.cni.address_space(&|key| notes.get(key)))
    }

    fn others_of<'a>(&'a self, switch: &'a SwitchRow) -> impl Iterator<Item = &'a PortRow> {
        switch.others.iter().filter_map(|uuid| self.ports.get(uuid)).map(|port| &**port)
    }

    fn has_node_port(&self, switch: &SwitchRow) -> bool {
        self.others_of(switch).filter_map(|port| port.identify(&*self.cni)).any(|id| id.kind == Kind::NodeSwitchPort)
    }

    /// A port that has moved to another switch counts as touched.
    fn note_switches_of_ports(&mut self) {
        if !self.cni.profile().layout.tracks_switches() {
            return;
        }
        for (uuid, switch) in self.touched_switches.iter().filter_map(|uuid| self.switches.get_key_value(uuid)) {
            for port in switch.toggled.iter().filter(|port| !switch.ports.contains(port)) {
                if self.switch_of.insert(*port, *uuid).is_some() {
                    let state = self.port_state(*port);
                    self.touched_ports.entry(*port).or_insert(state);
                }
            }
        }
    }

    fn port(&self, uuid: Uuid) -> Option<(Id, Object)> {
        let port = self.ports.get(&uuid)?;
        let switch = self.switch_of.get(&uuid).copied();
        let address_space = self.address_space(switch.unwrap_or(uuid), &port.notes);
        Some((port.identify(&*self.cni)?, port.record(uuid, switch, address_space)))
    }

    fn switch(&self, uuid: Uuid) -> Change {
        let switch = self.switches.get(&uuid).filter(|switch| self.is_for_pods(switch));
        let record = switch.map(|switch| {
            let address_space = self.address_space(uuid, &switch.notes);
            let (other_ports, has_load_balancer) =
                (switch.others.iter().copied().collect(), !switch.load_balancers.is_empty());
            Object::Switch(Arc::new(Switch { other_ports, address_space, has_load_balancer }))
        });
        (Id::global(Kind::Switch, uuid.to_string()), record)
    }

    /// A switch counts before its first pod arrives, or that pod would find no gate.
    fn is_for_pods(&self, switch: &SwitchRow) -> bool {
        let identify = |port: &Uuid| self.ports.get(port)?.identify(&*self.cni);
        // An attachment alone does not count, since it may be of a network that we do not govern.
        let is_main_port = |id: Id| id.kind == Kind::PodSwitchPort && id.pod_and_attachment().1.is_none();
        self.cni.awaits_pods(&|key| switch.notes.get(key), self.has_node_port(switch))
            || switch.ports.iter().filter_map(identify).any(is_main_port)
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.ports.len()
            + self.switch_of.len()
            + self.routers.len()
            + self.routes.len()
            + self.switches.values().map(|switch| 1 + switch.ports.len() + switch.others.len()).sum::<usize>()
    }
}

fn differing_keys<'a, K: Ord, V: PartialEq>(old: &'a BTreeMap<K, V>, new: &'a BTreeMap<K, V>) -> BTreeSet<&'a K> {
    old.keys().chain(new.keys()).filter(|key| old.get(key) != new.get(key)).collect()
}
