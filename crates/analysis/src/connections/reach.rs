//! Which classes reach which in one world, found without trying every pair.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use engine::compile::{Expr, Purpose, SetRef, Side};
use ipnet::IpNet;
use model::objects::{Action, Direction, Family, Name, PortSet};
use rustc_hash::FxHashMap;

use super::evaluate::{allowed, most_ports};
use super::parties::Class;
use super::world::{End, Entry, World};

/// The index of an audience: the classes that are in one address set or one CIDR.
type Audience = u32;
const EVERYONE: Audience = 0;
/// An audience this small is tried whole.
const FEW: usize = 16;

/// For each audience and set of ports, the classes whose ACLs may allow that audience those ports.
type Granters = FxHashMap<Audience, FxHashMap<PortSet, Vec<usize>>>;

/// One world in one family. Classes go by their index.
pub struct Reach<'a> {
    family: Family,
    /// `None` for a class that does not exist here.
    pub ends: Vec<Option<End<'a>>>,
    views: Vec<[View<'a>; 2]>,
    members: Vec<Vec<usize>>,
    /// For each class, the audiences that it is in, sorted.
    audiences: Vec<Vec<Audience>>,
    /// By direction.
    granters: [OnceCell<Granters>; 2],
}

/// How one class judges its peers in one direction.
#[derive(Default)]
struct View<'a> {
    acls: Vec<Entry<'a>>,
    /// The audiences that the ACLs name, sorted. Peers that are in the same ones get the same verdict.
    audiences: Vec<Audience>,
    /// A peer is allowed a port only if one of these has both.
    grants: Vec<(Audience, PortSet)>,
    verdicts: RefCell<FxHashMap<Vec<Audience>, PortSet>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Named<'a> {
    Set(&'a Name),
    Net(IpNet),
}

impl<'a> Reach<'a> {
    pub fn new(world: &'a World, classes: &[Class], family: Family) -> Self {
        let ends: Vec<_> = classes.iter().map(|class| class.end(world, family)).collect();
        let mut named = FxHashMap::default();
        let mut view = |end: Option<End<'a>>, direction| {
            end.map(|end| View::new(world, end, direction, &mut named)).unwrap_or_default()
        };
        let views = ends.iter().map(|end| Direction::BOTH.map(|direction| view(*end, direction))).collect();

        let (mut members, mut by_address) = (vec![Vec::new(); named.len() + 1], BTreeMap::<_, Vec<_>>::new());
        for (class, end) in ends.iter().enumerate().filter_map(|(class, end)| Some((class, (*end)?))) {
            let sets = end.sets.iter().chain(end.masked_sets).filter_map(|set| named.get(&Named::Set(set)));
            sets.chain([&EVERYONE]).for_each(|audience| members[*audience as usize].push(class));
            by_address.entry(end.address).or_default().push(class);
        }
        for (name, audience) in &named {
            if let Named::Net(net) = name {
                members[*audience as usize]
                    .extend(by_address.range(net.network()..=net.broadcast()).flat_map(|(_, classes)| classes));
            }
        }
        let mut audiences = vec![Vec::new(); classes.len()];
        for (classes, audience) in members.iter().zip(0..) {
            classes.iter().for_each(|class| audiences[*class].push(audience));
        }
        Self { family, ends, views, members, audiences, granters: Default::default() }
    }

    /// Those that decide the class's traffic in one direction, in order.
    pub fn acls(&self, class: usize, direction: Direction) -> &[Entry<'a>] {
        &self.views[class][direction as usize].acls
    }

    /// `None` if either class does not exist here.
    pub fn between(&self, from: usize, to: usize) -> Option<PortSet> {
        self.ends[from].and(self.ends[to])?;
        let sent = self.verdict(from, Direction::Egress, to);
        Some(if sent.is_empty() { sent } else { sent.intersection(&self.verdict(to, Direction::Ingress, from)) })
    }

    fn verdict(&self, subject: usize, direction: Direction, peer: usize) -> PortSet {
        let view = &self.views[subject][direction as usize];
        let (mut short, mut long) = (&view.audiences, &self.audiences[peer]);
        if short.len() > long.len() {
            (short, long) = (long, short);
        }
        let shared = short.iter().copied().filter(|audience| long.binary_search(audience).is_ok()).collect();
        let (from, to) = if direction == Direction::Egress { (subject, peer) } else { (peer, subject) };
        let evaluate = || allowed(&view.acls, self.family, self.ends[from], self.ends[to]);
        view.verdicts.borrow_mut().entry(shared).or_insert_with(evaluate).clone()
    }

    /// Adds every class with which the subject has a connection in this direction, and perhaps some more.
    /// A connection needs a grant at each end, so the shorter of the two lists will do.
    pub fn add_candidates(&self, subject: usize, direction: Direction, candidates: &mut Vec<usize>) {
        for (audience, ports) in &self.views[subject][direction as usize].grants {
            let named = &self.members[*audience as usize];
            if named.len() > FEW {
                let granters =
                    self.granters(if direction == Direction::Egress { Direction::Ingress } else { Direction::Egress });
                let grants = self.audiences[subject].iter().filter_map(|audience| granters.get(audience)).flatten();
                let willing: Vec<_> = grants
                    .filter(|(theirs, _)| !theirs.intersection(ports).is_empty())
                    .map(|(_, classes)| classes)
                    .collect();
                if willing.iter().map(|classes| classes.len()).sum::<usize>() < named.len() {
                    candidates.extend(willing.into_iter().flatten());
                    continue;
                }
            }
            candidates.extend(named);
        }
    }

    fn granters(&self, direction: Direction) -> &Granters {
        self.granters[direction as usize].get_or_init(|| {
            let mut granters = FxHashMap::<_, FxHashMap<_, Vec<_>>>::default();
            for (class, views) in self.views.iter().enumerate() {
                for (audience, ports) in &views[direction as usize].grants {
                    granters.entry(*audience).or_default().entry(ports.clone()).or_default().push(class);
                }
            }
            granters
        })
    }
}

impl<'a> View<'a> {
    fn new(world: &'a World, subject: End, direction: Direction, numbers: &mut FxHashMap<Named<'a>, Audience>) -> Self {
        let mut acls = world.acls(subject, direction);
        acls.retain(|(_, acl)| !matches!(acl.purpose, Purpose::Essential | Purpose::OwnNode));
        let family = Family::of(subject.address);
        let (peer_side, for_strangers) = match direction {
            Direction::Ingress => (Side::Source, allowed(&acls, family, None, Some(subject))),
            Direction::Egress => (Side::Destination, allowed(&acls, family, Some(subject), None)),
        };
        let (mut audiences, mut grants) = (Vec::new(), Vec::new());
        for (_, acl) in &acls {
            let mut named = Vec::new();
            find_named(&acl.when, peer_side, &mut named);
            // Ports that are open to strangers, whom no ACL names, are granted to everyone below.
            let ports = if acl.action == Action::Deny {
                PortSet::default()
            } else {
                most_ports(&acl.when).difference(&for_strangers)
            };
            for name in named {
                let next = numbers.len() as Audience + 1;
                let audience = *numbers.entry(name).or_insert(next);
                audiences.push(audience);
                grants.extend((!ports.is_empty()).then(|| (audience, ports.clone())));
            }
        }
        grants.extend((!for_strangers.is_empty()).then_some((EVERYONE, for_strangers)));
        audiences.sort_unstable();
        audiences.dedup();
        Self { acls, audiences, grants, verdicts: RefCell::default() }
    }
}

fn find_named<'a>(expr: &'a Expr<SetRef>, peer_side: Side, found: &mut Vec<Named<'a>>) {
    match expr {
        Expr::All(terms) | Expr::Any(terms) => terms.iter().for_each(|term| find_named(term, peer_side, found)),
        Expr::Among(side, set) if *side == peer_side => found.push(Named::Set(&set.name)),
        Expr::Nets(side, _, nets) if *side == peer_side => {
            found.extend(nets.iter().filter(|net| net.prefix_len() > 0).copied().map(Named::Net));
        }
        _ => {}
    }
}
