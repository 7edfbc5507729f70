//! The ACLs that a database holds, as they act on each of its ports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use engine::index::{Endpoint, Index};
use engine::northbound::rows::{MARK, Member};
use ipnet::IpNet;
use model::acls::{Ends, ForeignAcl, MatchExpr, Origin, Phase, RowName, USUAL_TIER, action_of, parse_match, parse_net};
use model::cni::{Cni, ForeignRow};
use model::objects::{Action, Direction, Family, Kind, Name, Side, address_bits, parse_addresses};
use rustc_hash::{FxHashMap, FxHashSet};
use uuid::Uuid;

/// The tables that decide what a switch does with a packet, whoever wrote their rows.
#[derive(Default)]
pub struct AclTables {
    pub acls: Vec<ForeignRow>,
    pub port_groups: Vec<ForeignRow>,
    pub address_sets: Vec<ForeignRow>,
    pub switches: Vec<ForeignRow>,
    pub ports: Vec<ForeignRow>,
}

/// An ACL of the database, with what its owner says that it is for.
pub struct AclWithOrigin<'a> {
    acl: &'a ForeignRow,
    holder: &'a ForeignRow,
    pub origin: Origin,
    pub is_ours: bool,
}

impl AclTables {
    /// Those of the port groups and the switches.
    pub fn rows<'a>(&'a self, cni: &'a dyn Cni) -> impl Iterator<Item = AclWithOrigin<'a>> {
        let by_uuid: FxHashMap<_, _> = self.acls.iter().map(|acl| (acl.uuid, acl)).collect();
        let held = self
            .port_groups
            .iter()
            .chain(&self.switches)
            .flat_map(|holder| holder.acls.iter().map(move |it| (holder, it)));
        held.filter_map(move |(holder, uuid)| {
            let acl = *by_uuid.get(uuid)?;
            let is_ours = acl.external_ids.get(MARK.0).is_some_and(|value| value == MARK.1);
            let origin = if is_ours {
                Origin { is_built_in: true, ..Origin::new(format!("our ACL {}", acl.name)) }
            } else {
                let unknown = || Origin::new(format!("an ACL on {}, with the match {:.200}", holder.name, acl.r#match));
                cni.origin(acl, holder).unwrap_or_else(unknown)
            };
            Some(AclWithOrigin { acl, holder, origin, is_ours })
        })
    }
}

/// A port is known here by its addresses, since no two ports of a switch share one.
#[derive(Default)]
pub struct StoredAcls {
    /// Switches go by their position in the table.
    switch_of: FxHashMap<Uuid, usize>,
    /// For each address, the numbers of the sets that hold it, sorted.
    sets_with: FxHashMap<IpAddr, Vec<usize>>,
    /// By switch, and by a set that the pod must be in, if the match asks for one.
    acls: BTreeMap<(usize, Option<usize>), Vec<ForeignAcl>>,
    /// Those of the switch that joins the nodes.
    on_join_switch: Vec<ForeignAcl>,
}

impl StoredAcls {
    pub fn new<'a>(tables: &'a AclTables, rows: impl Iterator<Item = AclWithOrigin<'a>>, index: &'a Index) -> Self {
        let mut names = RowNames::new(tables, index);
        let (mut acls, mut on_join_switch) = (BTreeMap::<_, Vec<ForeignAcl>>::new(), Vec::new());
        for row in rows {
            let (when, switches) = (parse_match(&row.acl.r#match), names.switches_of(row.holder));
            for switch in switches.into_iter().filter(|_| !when.is_false()) {
                if names.is_join_switch(switch) {
                    let [outward, _] = names.resolve(&row, &when, switch);
                    on_join_switch.extend(outward.on_join_switch(index.cluster()));
                    continue;
                }
                for acl in names.resolve(&row, &when, switch).into_iter().filter(|it| !it.when.is_false()) {
                    // Kube-OVN repeats one ACL for the whole switch on the group of each policy.
                    let known = acls.entry((switch, set_of_subjects(&acl))).or_default();
                    if !known
                        .iter()
                        .any(|other| other.origin == acl.origin && ForeignAcl { row: acl.row, ..other.clone() } == acl)
                    {
                        known.push(acl);
                    }
                }
            }
        }
        Self { switch_of: names.switch_of, sets_with: names.sets_with, acls, on_join_switch }
    }

    pub fn switch_of(&self, port: Uuid) -> Option<usize> {
        self.switch_of.get(&port).copied()
    }

    pub fn sets_with(&self, address: IpAddr) -> &[usize] {
        self.sets_with.get(&address).map_or(&[], Vec::as_slice)
    }

    /// Those that can match a packet of the port with this address.
    pub fn of_port(&self, switch: usize, address: IpAddr) -> impl Iterator<Item = &ForeignAcl> {
        let sets = self.sets_with(address).iter().copied().map(Some).chain([None]);
        sets.filter_map(move |set| self.acls.get(&(switch, set))).flatten()
    }

    pub fn on_join_switch(&self) -> &[ForeignAcl] {
        &self.on_join_switch
    }

    pub fn iter(&self) -> impl Iterator<Item = &ForeignAcl> {
        self.acls.values().flatten().chain(&self.on_join_switch)
    }
}

fn set_of_subjects(acl: &ForeignAcl) -> Option<usize> {
    acl.when.terms().iter().find_map(|term| match term {
        MatchExpr::Among(side, Ends::Stored(set)) if *side == Side::of_subject(acl.direction) => Some(*set),
        _ => None,
    })
}

/// What a set of addresses is made from.
#[derive(Clone, PartialEq, Eq, Hash)]
enum SetSource {
    AddressSet(Name),
    /// The ports of a switch that have this name or are in this group. With no name it is all of them.
    Ports(usize, Option<RowName>, PortUse),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PortUse {
    Any,
    OfPod,
    Other,
}

#[derive(Clone, Default)]
struct AddressSet {
    /// That of its single addresses, unless it has none.
    number: Option<usize>,
    /// What is no address of a port or an endpoint.
    nets: Vec<IpNet>,
    /// It stands for the entries that are neither.
    unread: Option<MatchExpr<Ends>>,
    /// Whether it has a port by which packets enter or leave the switch.
    has_uplink: bool,
}

impl AddressSet {
    fn holds(&self, side: Side) -> MatchExpr<Ends> {
        let stored = self.number.map(|number| MatchExpr::Among(side, Ends::Stored(number)));
        MatchExpr::any(
            stored.into_iter().chain([MatchExpr::nets(side, self.nets.iter().copied())]).chain(self.unread.clone()),
        )
    }
}

/// Turns the names in matches into sets of addresses.
struct RowNames<'a> {
    tables: &'a AclTables,
    index: &'a Index,
    ports: FxHashMap<Uuid, &'a ForeignRow>,
    pod_ports: FxHashSet<Uuid>,
    groups: FxHashMap<&'a str, &'a ForeignRow>,
    address_sets: FxHashMap<&'a str, &'a ForeignRow>,
    switch_of: FxHashMap<Uuid, usize>,
    /// `None` for a name that no row has.
    sets: FxHashMap<SetSource, Option<AddressSet>>,
    sets_with: FxHashMap<IpAddr, Vec<usize>>,
}

fn addresses_of(port: &ForeignRow) -> Box<[IpAddr]> {
    parse_addresses(port.addresses.iter().flat_map(|entry| entry.split_whitespace()))
}

impl<'a> RowNames<'a> {
    fn new(tables: &'a AclTables, index: &'a Index) -> Self {
        let by_name = |rows: &'a [ForeignRow]| rows.iter().map(|row| (row.name.as_str(), row)).collect();
        let on_switches =
            tables.switches.iter().enumerate().flat_map(|(at, it)| it.ports.iter().map(move |port| (*port, at)));
        Self {
            tables,
            index,
            ports: tables.ports.iter().map(|port| (port.uuid, port)).collect(),
            pod_ports: index.endpoints().iter().filter(|it| it.pod.is_some()).flat_map(Endpoint::ports).collect(),
            groups: by_name(&tables.port_groups),
            address_sets: by_name(&tables.address_sets),
            switch_of: on_switches.collect(),
            sets: FxHashMap::default(),
            sets_with: FxHashMap::default(),
        }
    }

    /// The ACLs of a port group are on every switch that has one of its ports.
    fn switches_of(&self, holder: &ForeignRow) -> BTreeSet<usize> {
        holder.ports.iter().filter_map(|port| self.switch_of.get(port)).copied().collect()
    }

    /// Whether it has a node's port, and is for no pods.
    fn is_join_switch(&self, switch: usize) -> bool {
        let cluster = self.index.cluster();
        let first_node = cluster.of_kind(Kind::NodeSwitchPort).find_map(|(_, port)| port.as_port());
        first_node.is_some_and(|port| self.switch_of.get(&port.uuid) == Some(&switch))
            && cluster.switch_with(self.tables.switches[switch].uuid).is_none()
    }

    /// What an ACL does on a switch: for the direction of its phase, and then for the other.
    fn resolve(&mut self, row: &AclWithOrigin, when: &MatchExpr<RowName>, switch: usize) -> [ForeignAcl; 2] {
        let ForeignRow { uuid, direction, tier, priority, action, options, .. } = row.acl;
        let phase = match options.get("apply-after-lb") {
            _ if direction == "to-lport" => Phase::ToPort,
            Some(value) if value == "true" => Phase::AfterLoadBalancer,
            _ => Phase::FromPort,
        };
        let own = phase.own_direction();
        let [local, pods] =
            [PortUse::Any, PortUse::OfPod].map(|it| self.set(SetSource::Ports(switch, None, it)).unwrap_or_default());
        let [acl, other] = [own, own.opposite()].map(|direction| {
            let mut missing = None;
            let when = when.resolve(&mut |side, name| {
                let source = match name {
                    RowName::AddressSet(name) => SetSource::AddressSet(name.clone()),
                    ports if direction != own && side == Side::of_peer(direction) => {
                        SetSource::Ports(switch, Some(ports.clone()), PortUse::Other)
                    }
                    ports => SetSource::Ports(switch, Some(ports.clone()), PortUse::Any),
                };
                let Some(set) = self.set(source) else {
                    missing = Some(name.clone());
                    return MatchExpr::FALSE;
                };
                match name {
                    RowName::AddressSet(_) => set.holds(side),
                    // The switch has not yet chosen the port to send it to.
                    _ if own == Direction::Egress && side == Side::Destination => MatchExpr::FALSE,
                    _ if side == Side::of_subject(direction) => set.holds(side),
                    _ if set.has_uplink => MatchExpr::any([set.holds(side), local.holds(side).negated()]),
                    _ => set.holds(side),
                }
            });
            let when = match missing {
                Some(RowName::AddressSet(name) | RowName::PortGroup(name) | RowName::Port(name)) => {
                    MatchExpr::Unknown(format!("it names {name:.80}, which the database lacks"))
                }
                None => when,
            };
            let acl =
                ForeignAcl::new(phase, *priority, action_of(action).unwrap_or(Action::Deny), when, row.origin.clone());
            ForeignAcl { tier: if self.index.database().tiers { *tier } else { USUAL_TIER }, row: Some(*uuid), ..acl }
        });
        [acl, other.in_other_direction(|side| pods.holds(side))]
    }

    fn set(&mut self, source: SetSource) -> Option<AddressSet> {
        if let Some(known) = self.sets.get(&source) {
            return known.clone();
        }
        let set = self.contents(&source).map(|(addresses, set)| {
            let number = self.sets.len();
            addresses.iter().for_each(|address| self.sets_with.entry(*address).or_default().push(number));
            AddressSet { number: (!addresses.is_empty()).then_some(number), ..set }
        });
        self.sets.insert(source, set.clone());
        set
    }

    /// Those of an address set. A mask with gaps, as our own sets of all pods have, is tried on each known address.
    fn entries_of(&self, row: &ForeignRow) -> (BTreeSet<IpAddr>, AddressSet) {
        let (endpoints, mut addresses, mut set) = (self.index.endpoints(), BTreeSet::new(), AddressSet::default());
        let is_held = |address| endpoints.holders(Member::Address(address)).next().is_some();
        for entry in &row.addresses {
            let masked = || entry.split_once('/').and_then(|(value, mask)| value.parse().ok().zip(mask.parse().ok()));
            match parse_net(entry) {
                Some(net) if net == net.addr().into() && is_held(net.addr()) => drop(addresses.insert(net.addr())),
                Some(net) => set.nets.push(net),
                None if let Some((value, mask)) = masked() => {
                    let differs =
                        |address: &IpAddr| (address_bits(*address) ^ address_bits(value)) & address_bits(mask) != 0;
                    let known = endpoints
                        .iter()
                        .flat_map(Endpoint::addresses)
                        .filter(|it| Family::of(*it) == Family::of(value));
                    addresses.extend(known.filter(|address| !differs(address)));
                    set.unread.get_or_insert(MatchExpr::Unusual("an address mask with gaps"));
                }
                None => {
                    set.unread =
                        Some(MatchExpr::Unknown(format!("the address set {:.80} holds {entry:.60?}", row.name)))
                }
            }
        }
        (addresses, set)
    }

    /// The single addresses, and the rest.
    fn contents(&self, source: &SetSource) -> Option<(BTreeSet<IpAddr>, AddressSet)> {
        let ports_of = |row: &'a ForeignRow| row.ports.iter().filter_map(|uuid| self.ports.get(uuid).copied());
        let (switch, name, wanted) = match source {
            SetSource::AddressSet(name) if let Some(row) = self.address_sets.get(name.as_str()) => {
                return Some(self.entries_of(row));
            }
            // OVN makes one for each port group and family.
            SetSource::AddressSet(name) => {
                let (group, ending) = name.rsplit_once("_ip")?;
                let addresses = ports_of(self.groups.get(group)?).flat_map(addresses_of);
                let of_family = addresses.filter(|address| ending == Family::of(*address).number().to_string());
                return Some((of_family.collect(), AddressSet::default()));
            }
            SetSource::Ports(switch, name, wanted) => (*switch, name, *wanted),
        };
        let row = &self.tables.switches[switch];
        let mut ports: Vec<_> = match name {
            Some(RowName::PortGroup(name)) => ports_of(self.groups.get(name.as_str())?).collect(),
            Some(RowName::Port(name)) => ports_of(row).filter(|port| port.name == *name).collect(),
            _ => ports_of(row).collect(),
        };
        let use_of =
            |port: &ForeignRow| if self.pod_ports.contains(&port.uuid) { PortUse::OfPod } else { PortUse::Other };
        ports.retain(|port| {
            self.switch_of.get(&port.uuid) == Some(&switch) && [PortUse::Any, use_of(port)].contains(&wanted)
        });
        let has_uplink = ports.iter().any(|port| port.r#type == "router" || port.r#type == "localnet");
        let set = AddressSet { has_uplink, ..AddressSet::default() };
        Some((ports.into_iter().filter(|port| port.r#type != "router").flat_map(addresses_of).collect(), set))
    }
}
