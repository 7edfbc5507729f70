//! Which classes reach which in one world, found without trying every pair.

use std::cell::{OnceCell, RefCell};
use std::net::IpAddr;
use std::sync::Arc;

use engine::compile::{Expr, Feed, Side};
use ipnet::IpNet;
use model::acls::{Ends, MatchExpr};
use model::objects::{Action, Direction, Family, L4Port, Network, PortRef, PortSet, Selection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::connection::Connection;
use super::end::End;
use super::evaluate::{Flow, Judge, Seen};
use super::fingerprint::{ALL_PODS, AddressPrint, Fingerprint, cidrs_around};
use super::governing::{GoverningAcl, checkpoint_of_policies};
use super::parties::{Class, Parties};
use super::reasons::Cause;
use super::world::World;

/// The peers that a match names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Audience {
    Everyone,
    /// By its number among the criteria.
    Selection(usize),
    /// A set of the database, by its number.
    Stored(usize),
    Cidr(IpNet),
}

/// An audience this small is tried whole.
const FEW: usize = 16;

/// For each audience and set of ports, the classes whose ACLs may allow that audience those ports.
type Granters = FxHashMap<Audience, FxHashMap<PortSet, Vec<usize>>>;

/// One world in one family. Classes go by their index.
pub struct Reach<'a> {
    world: &'a World,
    pub family: Family,
    parties: &'a Parties,
    /// `None` for a class that does not exist here.
    members: Vec<Option<ClassMember<'a>>>,
    by_audience: FxHashMap<Audience, Vec<usize>>,
    /// The same for the classes that are only peers of the selections that single them out.
    singled_out: FxHashMap<Audience, Vec<usize>>,
    /// Sorted by address, with the classes in the same order.
    by_address: (Vec<IpAddr>, Vec<usize>),
    /// By direction.
    granters: [OnceCell<Granters>; 2],
}

struct ClassMember<'a> {
    end: End<'a>,
    fingerprint: &'a Fingerprint,
    address: &'a AddressPrint,
    is_singled_out: bool,
    /// By direction.
    filters: [OnceCell<Filter<'a>>; 2],
}

/// How one class judges its peers in one direction.
struct Filter<'a> {
    acls: Vec<GoverningAcl<'a>>,
    /// Those that the ACLs name.
    audiences: FxHashSet<Audience>,
    /// A peer is allowed a port only if one of these has both.
    grants: Vec<(Audience, PortSet)>,
    verdicts: Memo<'a, PortSet>,
    /// The positions of the ACLs that allow something, each with what it takes.
    allows: Memo<'a, Arc<[(usize, PortSet)]>>,
}

type Memo<'a, T> = RefCell<FxHashMap<PeerKey<'a>, T>>;

/// All that a filter can tell about a pod: which of its audiences have it, its CIDR, its network and its named ports.
type PeerKey<'a> = (Vec<Audience>, Option<IpNet>, &'a Network, &'a [(PortRef, Vec<L4Port>, bool)]);

impl<'a> Reach<'a> {
    /// `position` is that of the world among those that the parties were made for.
    /// A class that `singles_out` picks is a candidate only where the other end selects it, and not just all pods.
    pub fn new(
        world: &'a World,
        position: usize,
        parties: &'a Parties,
        family: Family,
        singles_out: impl Fn(&Class) -> bool,
    ) -> Self {
        let members = parties.classes.iter().map(|class| {
            let fingerprint = class.fingerprints[position].as_ref()?;
            let address = fingerprint.addresses.iter().find(|address| address.family == family)?;
            let is_singled_out = address.selections != [ALL_PODS] && singles_out(class);
            Some(ClassMember {
                end: class.end(world, family)?,
                fingerprint,
                address,
                is_singled_out,
                filters: Default::default(),
            })
        });
        let members: Vec<_> = members.collect();
        let [mut by_audience, mut singled_out] = [(); 2].map(|()| FxHashMap::<_, Vec<_>>::default());
        let mut by_address = Vec::new();
        for (class, member) in members.iter().enumerate().filter_map(|(class, it)| Some((class, it.as_ref()?))) {
            let classes = if member.is_singled_out { &mut singled_out } else { &mut by_audience };
            member.audiences().for_each(|audience| classes.entry(audience).or_default().push(class));
            by_address.extend((!member.is_singled_out).then_some((member.end.address, class)));
        }
        by_address.sort_unstable();
        let by_address = by_address.into_iter().unzip();
        Self { world, family, parties, members, by_audience, singled_out, by_address, granters: Default::default() }
    }

    /// Those that decide the class's traffic in one direction, in order.
    pub fn acls(&self, class: usize, direction: Direction) -> &[GoverningAcl<'a>] {
        self.filter(class, direction).map_or(&[], |filter| &filter.acls)
    }

    pub fn end(&self, class: usize) -> Option<&End<'a>> {
        self.members[class].as_ref().map(|member| &member.end)
    }

    /// The ports to which the pods of a class give this name.
    pub fn named_port(&self, class: usize, name: &PortRef) -> PortSet {
        let pod = self.end(class).and_then(|end| end.pod);
        pod.iter().flat_map(|pod| name.resolve(pod.endpoint.named_ports())).map(PortSet::from).collect()
    }

    /// `None` if either class does not exist here.
    pub fn between(&self, from: usize, to: usize) -> Option<PortSet> {
        let (source, destination) = self.members[from].as_ref().zip(self.members[to].as_ref())?;
        if !source.end.is_connected_to(&destination.end, self.world.index.routing()) || self.has_vacant_end(from, to) {
            return Some(PortSet::default());
        }
        let flow = Flow::between(&source.end, &destination.end);
        let sent = self.filter(from, Direction::Egress)?.verdict(flow, destination);
        if sent.is_empty() {
            return Some(sent);
        }
        Some(sent.intersection(&self.filter(to, Direction::Ingress)?.verdict(flow, source)))
    }

    /// The positions, in `acls`, of those that let some of a connection through.
    pub fn allowing(&self, connection: &Connection, direction: Direction) -> Vec<usize> {
        let [subject, peer] = [Side::of_subject, Side::of_peer].map(|side| connection.end(side(direction)));
        let (Some(filter), Some(peer), Some(flow)) =
            (self.filter(subject, direction), &self.members[peer], self.flow(connection))
        else {
            return Vec::new();
        };
        let allows = filter.remember(&filter.allows, peer, || {
            let hits = flow.trace(&filter.acls).into_iter().filter(|(hit, _)| hit.action() == Action::Allow);
            hits.filter_map(|(hit, ports)| Some((filter.acls.iter().position(|acl| acl.is(hit))?, ports))).collect()
        });
        let used = allows.iter().filter(|(_, ports)| !ports.intersection(&connection.ports).is_empty());
        used.map(|(at, _)| *at).collect()
    }

    /// For one of the positions that `allowing` gives.
    pub fn cause(&self, connection: &Connection, direction: Direction, at: usize) -> Cause {
        let hit = self.acls(connection.end(Side::of_subject(direction)), direction)[at];
        let flow = self.flow(connection).unwrap_or(Flow { family: self.family, ends: [Seen::Stranger; 2] });
        Cause::of(self.world, hit, direction, flow, &connection.ports)
    }

    fn flow(&self, Connection { from, to, .. }: &Connection) -> Option<Flow<'_>> {
        Some(Flow::between(self.end(*from)?, self.end(*to)?))
    }

    pub fn has_vacant_end(&self, from: usize, to: usize) -> bool {
        let members = self.members[from].as_ref().zip(self.members[to].as_ref());
        members.is_some_and(|(source, destination)| self.world.has_vacant_end(&source.end, &destination.end))
    }

    /// Adds every class with which the subject has a connection in this direction, and perhaps some more.
    /// A connection needs a grant at each end, so the shorter of the two lists will do.
    fn add_candidates(&self, subject: usize, direction: Direction, candidates: &mut Vec<usize>) {
        let Some((member, filter)) = self.members[subject].as_ref().zip(self.filter(subject, direction)) else {
            return;
        };
        let offers = OnceCell::new();
        if member.is_singled_out {
            return candidates.extend(self.offers_to(member, direction.opposite()).into_iter().flat_map(|it| it.1));
        }
        candidates.extend(filter.audiences.iter().filter_map(|audience| self.singled_out.get(audience)).flatten());
        for (audience, ports) in &filter.grants {
            let named = self.classes_in(*audience);
            if named.len() > FEW {
                let offers = offers.get_or_init(|| self.offers_to(member, direction.opposite())).iter();
                let willing: Vec<_> = offers.filter(|(theirs, _)| !theirs.intersection(ports).is_empty()).collect();
                if willing.iter().map(|(_, classes)| classes.len()).sum::<usize>() < named.len() {
                    candidates.extend(willing.into_iter().flat_map(|(_, classes)| *classes));
                    continue;
                }
            }
            candidates.extend(named);
        }
    }

    fn classes_in(&self, audience: Audience) -> &[usize] {
        let (addresses, classes) = &self.by_address;
        match audience {
            Audience::Everyone => classes,
            Audience::Selection(_) | Audience::Stored(_) => self.by_audience.get(&audience).map_or(&[], Vec::as_slice),
            Audience::Cidr(net) => {
                let first = addresses.partition_point(|address| *address < net.network());
                &classes[first..addresses.partition_point(|address| *address <= net.broadcast())]
            }
        }
    }

    /// The ports that other classes may grant to this one in their own direction, each with those classes.
    fn offers_to(&self, member: &ClassMember, direction: Direction) -> Vec<(&PortSet, &Vec<usize>)> {
        let granters = self.granters[direction as usize].get_or_init(|| {
            let mut granters = Granters::default();
            for &class in &self.by_address.1 {
                for (audience, ports) in self.filter(class, direction).into_iter().flat_map(|filter| &filter.grants) {
                    granters.entry(*audience).or_default().entry(ports.clone()).or_default().push(class);
                }
            }
            granters
        });
        let wide = cidrs_around(member.end.address).map(Audience::Cidr).chain([Audience::Everyone]);
        let audiences = member.audiences().chain(wide.filter(|_| !member.is_singled_out));
        audiences.filter_map(|audience| granters.get(&audience)).flatten().collect()
    }

    fn filter(&self, class: usize, direction: Direction) -> Option<&Filter<'a>> {
        let member = self.members[class].as_ref()?;
        Some(member.filters[direction as usize].get_or_init(|| self.new_filter(&member.end, direction)))
    }

    fn new_filter(&self, subject: &End, direction: Direction) -> Filter<'a> {
        let mut acls = self.world.acls(subject, direction);
        acls.retain(|acl| !acl.is_exemption());
        let peer_side = Side::of_peer(direction);
        let flow_with = |peer| {
            let mut flow = Flow::between(subject, subject);
            flow.ends[peer_side as usize] = peer;
            flow
        };
        // The other checkpoints can only take away from what this one allows.
        let mut deciding = acls.clone();
        deciding.retain(|acl| acl.checkpoint() == checkpoint_of_policies(direction));
        let for_strangers = flow_with(Seen::Stranger).allowed(&deciding);
        let (mut audiences, mut grants) = (FxHashSet::default(), Vec::new());
        for acl in &acls {
            let most = if acl.ours().is_some() { flow_with(Seen::Anyone).matching(*acl) } else { PortSet::all() };
            // Ports that are open to strangers, whom no ACL names, are granted to everyone below.
            let most = most.difference(&for_strangers);
            let may_grant = acl.checkpoint() == checkpoint_of_policies(direction) && !most.is_empty();
            let mut take = |audience, is_negated: bool| {
                if matches!(audience, Audience::Selection(_) | Audience::Stored(_)) {
                    audiences.insert(audience);
                }
                // To be left out of a drop, or out of a pass that leads to one, is a grant too.
                if may_grant && (is_negated || acl.action() != Action::Deny) {
                    grants.push((audience, most.clone()));
                }
            };
            match acl {
                GoverningAcl::Ours(ours) => {
                    self.for_each_audience(&ours.acl.when, peer_side, &mut |it| take(it, false))
                }
                GoverningAcl::Foreign(acl) => {
                    for (test, is_negated) in acl.when.tests() {
                        self.audiences_of(test, peer_side).into_iter().for_each(|it| take(it, is_negated));
                    }
                }
            }
        }
        grants.extend((!for_strangers.is_empty()).then_some((Audience::Everyone, for_strangers)));
        Filter { acls, audiences, grants, verdicts: Memo::default(), allows: Memo::default() }
    }

    fn audience_of(&self, selection: &Selection) -> Audience {
        self.parties.criteria.number_of(selection).map_or(Audience::Everyone, Audience::Selection)
    }

    fn audiences_of(&self, test: &MatchExpr<Ends>, peer_side: Side) -> Vec<Audience> {
        match test {
            MatchExpr::Among(side, Ends::Selected(selection)) if *side == peer_side => {
                vec![self.audience_of(selection)]
            }
            MatchExpr::Among(side, Ends::Stored(number)) if *side == peer_side => vec![Audience::Stored(*number)],
            MatchExpr::Nets(side, nets) if *side == peer_side => nets.iter().copied().map(Audience::Cidr).collect(),
            _ => Vec::new(),
        }
    }

    fn for_each_audience(&self, expr: &Expr<Feed>, peer_side: Side, take: &mut impl FnMut(Audience)) {
        match expr {
            Expr::All(terms) | Expr::Any(terms) => {
                terms.iter().for_each(|term| self.for_each_audience(term, peer_side, take));
            }
            Expr::Among(side, feed) if *side == peer_side => take(self.audience_of(&feed.selection)),
            Expr::Nets(side, _, nets) if *side == peer_side => {
                nets.iter().filter(|net| net.prefix_len() > 0).copied().map(Audience::Cidr).for_each(take);
            }
            _ => {}
        }
    }
}

/// The pairs of classes, each as its source and its destination, that may have a connection in one of these worlds.
/// They have `subject` at the end that `direction` governs.
pub fn candidate_pairs<'a, 'b: 'a>(
    worlds: impl IntoIterator<Item = &'a Reach<'b>>,
    subject: usize,
    direction: Direction,
    is_wanted_peer: impl Fn(usize) -> bool,
) -> Vec<(usize, usize)> {
    let mut peers = Vec::new();
    worlds.into_iter().for_each(|reach| reach.add_candidates(subject, direction, &mut peers));
    peers.retain(|peer| is_wanted_peer(*peer));
    peers.sort();
    peers.dedup();
    let pair = |peer| if direction == Direction::Egress { (subject, peer) } else { (peer, subject) };
    peers.into_iter().map(pair).collect()
}

impl ClassMember<'_> {
    /// Those that have it by its labels or by its very address.
    fn audiences(&self) -> impl Iterator<Item = Audience> {
        let selections =
            self.address.selections.iter().copied().filter(|number| !self.is_singled_out || *number != ALL_PODS);
        selections.map(Audience::Selection).chain(self.end.stored_sets.iter().copied().map(Audience::Stored))
    }
}

impl<'a> Filter<'a> {
    fn verdict(&self, flow: Flow, peer: &ClassMember<'a>) -> PortSet {
        self.remember(&self.verdicts, peer, || flow.allowed(&self.acls))
    }

    /// Does the work once for all the pods that the filter cannot tell apart.
    fn remember<T: Clone>(&self, memo: &Memo<'a, T>, peer: &ClassMember<'a>, work: impl FnOnce() -> T) -> T {
        let Some(pod) = peer.end.pod.filter(|_| peer.end.holders.len() == 1 && !self.acls.is_empty()) else {
            return work();
        };
        let selections = peer.address.selections.iter().copied().map(Audience::Selection);
        let named = selections.chain(peer.end.stored_sets.iter().copied().map(Audience::Stored));
        let named = named.filter(|audience| self.audiences.contains(audience));
        let key = (named.collect(), peer.address.cidr, &pod.endpoint.id.network, &peer.fingerprint.named_ports[..]);
        memo.borrow_mut().entry(key).or_insert_with(work).clone()
    }
}
