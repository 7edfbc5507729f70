//! All that the policies can tell about an end. Ends with one fingerprint get the same verdicts.

use std::collections::BTreeSet;
use std::net::IpAddr;

use engine::index::Selections;
use ipnet::IpNet;
use model::acls::{Ends, MatchExpr};
use model::objects::{
    Block, Direction, EndpointKind, Family, L4Port, Network, Networks, Peer, Policy, PortRef, Router, Selection,
    address_bits,
};
use rustc_hash::FxHashMap;

use super::end::{End, Holder};
use super::world::World;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    pub addresses: Vec<AddressPrint>,
    /// The numbers of the port names that rules use on it, and whether the budget has taken some.
    pub named_ports: Vec<(PortRef, Vec<L4Port>, bool)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AddressPrint {
    pub family: Family,
    /// The numbers of the selections that take it, sorted.
    pub selections: Vec<usize>,
    /// The same for the database's sets, and its switch there.
    pub stored: (Vec<usize>, Option<usize>),
    /// The smallest CIDR of any ACL or route that holds it.
    pub cidr: Option<IpNet>,
    /// For a pod, the other VPCs that are routed to it.
    pub exceptions: Vec<Network>,
}

/// The selections and CIDRs in the policies of some worlds. Selections that take the same pods have one number.
#[derive(Default)]
pub struct Criteria {
    numbers: FxHashMap<Selection, usize>,
    uses: Vec<SelectionUse>,
    by_label: Selections,
    pub cidrs: BTreeSet<IpNet>,
    /// Those of the CIDRs that only a question names.
    pub asked_cidrs: BTreeSet<IpNet>,
}

/// What a question tells apart, though the policies may not.
#[derive(Default)]
pub struct Distinctions {
    pub peers: Vec<Peer>,
    /// More ranges in which a possible pod may have its address.
    pub pod_ranges: Vec<IpNet>,
    pub port_names: Vec<PortRef>,
}

struct SelectionUse {
    selection: Selection,
    /// Beside pods, it takes endpoints of these kinds.
    kinds: BTreeSet<EndpointKind>,
    port_names: BTreeSet<PortRef>,
}

/// The number of the selection of all pods.
pub const ALL_PODS: usize = 0;

impl Criteria {
    pub fn of(worlds: &[&World], asked: &Distinctions) -> Self {
        let mut criteria = Self::default();
        criteria.add(&Selection::all(EndpointKind::Pod), &asked.port_names);
        asked.peers.iter().filter_map(Peer::selection).for_each(|selection| criteria.add(selection, &[]));
        for (world, (_, policy)) in
            worlds.iter().flat_map(|world| world.cluster().policies().map(move |it| (world, it)))
        {
            mentions(world, policy).for_each(|(selection, ports)| criteria.add(&selection, &ports));
        }
        let blocks = worlds.iter().flat_map(|world| world.blocks());
        criteria.cidrs = blocks.flat_map(Block::bounds).chain(asked.pod_ranges.iter().copied()).collect();
        worlds.iter().for_each(|world| criteria.add_foreign(world));
        let asked_cidrs = asked.peers.iter().filter_map(Peer::block).flat_map(Block::bounds);
        criteria.asked_cidrs = asked_cidrs.filter(|cidr| criteria.cidrs.insert(*cidr)).collect();
        // A range is judged by its first address, and those of a Subnet are for pods only. So a Subnet cuts the ranges
        // that it touches.
        let subnets = worlds.iter().flat_map(|world| world.cluster().subnets()).flat_map(|(_, subnet)| &subnet.nets);
        let touches = |net: &&IpNet| {
            let follows =
                |cidr: &IpNet| address_bits(cidr.broadcast()).checked_add(1) == Some(address_bits(net.network()));
            let mut cidrs = criteria.cidrs.iter().filter(|cidr| cidr.prefix_len() > 0);
            cidrs.any(|cidr| cidr.contains(*net) || net.contains(cidr) || follows(cidr))
        };
        criteria.cidrs.extend(subnets.filter(touches).collect::<Vec<_>>());
        criteria
    }

    fn add_foreign(&mut self, world: &World) {
        for (test, _) in world.foreign.iter().filter(|acl| !acl.origin.is_exemption).flat_map(|acl| acl.when.tests()) {
            match test {
                MatchExpr::Nets(_, nets) => self.cidrs.extend(nets),
                MatchExpr::Among(_, Ends::Selected(selection)) => self.add(selection, &[]),
                _ => {}
            }
        }
        self.cidrs.extend(world.index.routing().routers().flat_map(Router::prefixes));
    }

    fn add(&mut self, selection: &Selection, port_names: &[PortRef]) {
        let number = *self.numbers.entry(selection.on(&Networks::All)).or_insert_with_key(|selection| {
            self.by_label.insert(selection, self.uses.len());
            self.uses.push(SelectionUse { selection: selection.clone(), kinds: [].into(), port_names: [].into() });
            self.uses.len() - 1
        });
        self.uses[number].kinds.insert(selection.kind);
        self.uses[number].port_names.extend(port_names.iter().cloned());
    }

    pub fn number_of(&self, selection: &Selection) -> Option<usize> {
        self.numbers.get(&selection.on(&Networks::All)).copied()
    }

    /// For the ends of one endpoint, one for each of its addresses.
    pub fn fingerprint(&self, ends: &[End], world: &World) -> Fingerprint {
        let print = |end: &End| {
            let mut selections: Vec<_> = end.holders.iter().flat_map(|holder| self.taking(*holder)).collect();
            selections.sort_unstable();
            selections.dedup();
            AddressPrint {
                family: Family::of(end.address),
                selections,
                stored: (end.stored_sets.to_vec(), end.pod.and_then(|pod| world.foreign.switch_of(pod))),
                cidr: self.smallest_cidr(end.address),
                exceptions: end.exceptions(world.index.routing()),
            }
        };
        let addresses: Vec<_> = ends.iter().map(print).collect();
        let numbers = addresses.iter().flat_map(|address| &address.selections);
        let names: BTreeSet<_> = numbers.flat_map(|number| &self.uses[*number].port_names).collect();
        let resolve = |name: &PortRef| {
            let pod = ends.first()?.pod?.endpoint;
            let numbers: Vec<_> = name.resolve(pod.named_ports()).collect();
            let has_lost_some = pod.has_lost_numbers_of(name);
            (has_lost_some || !numbers.is_empty()).then(|| (name.clone(), numbers, has_lost_some))
        };
        Fingerprint { named_ports: names.into_iter().filter_map(resolve).collect(), addresses }
    }

    fn taking(&self, Holder { endpoint, namespace, .. }: Holder) -> impl Iterator<Item = usize> {
        self.by_label.for_endpoint(namespace, &endpoint.labels).into_iter().filter(move |number| {
            let SelectionUse { selection, kinds, .. } = &self.uses[*number];
            (selection.kind == endpoint.id.kind || kinds.contains(&endpoint.id.kind))
                && selection.labels.matches(&endpoint.labels)
                && selection.namespaces.matches(namespace)
        })
    }

    pub fn smallest_cidr(&self, address: IpAddr) -> Option<IpNet> {
        cidrs_around(address).take_while(|_| !self.cidrs.is_empty()).find(|net| self.cidrs.contains(net))
    }
}

/// The smallest comes first.
pub fn cidrs_around(address: IpAddr) -> impl Iterator<Item = IpNet> {
    std::iter::successors(Some(IpNet::from(address)), IpNet::supernet)
}

/// The endpoints that a policy names, each with the names of the ports that it lets them receive on.
/// The subject comes first. The rules of a policy that is past its budget name none.
pub fn mentions(world: &World, policy: &Policy) -> impl Iterator<Item = (Selection, Vec<PortRef>)> {
    let received = policy.rules(Direction::Ingress).iter().flat_map(|rule| &rule.named_ports).cloned().collect();
    let rules = Direction::BOTH.into_iter().flat_map(|it| policy.rules(it).iter().map(move |rule| (it, rule)));
    let is_within_budget = !world.index.over_budget().contains_key(&policy.source.id());
    let peers = rules.filter(move |_| is_within_budget).flat_map(|(direction, rule)| {
        let ports = if direction == Direction::Egress { &rule.named_ports[..] } else { &[] };
        let of_services = rule.targets().map(|target| (&target.peer, &target.named_ports[..]));
        rule.peers.iter().map(move |peer| (peer, ports)).chain(of_services).map(|(peer, ports)| {
            (peer.selection().cloned().unwrap_or_else(|| Selection::all(EndpointKind::Pod)), ports.to_vec())
        })
    });
    [(policy.subject.clone(), received)].into_iter().chain(peers)
}
