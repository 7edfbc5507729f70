//! What each pod's own end does with each peer, now and after the move.
//!
//! A pod's ACLs tell only a few groups of peers apart, so one peer of each group is judged for all.

use std::rc::Rc;

use engine::compile::{Expr, Feed};
use fixedbitset::FixedBitSet;
use model::acls::{Ends, MatchExpr};
use model::objects::{Action, Direction, Name, Network, PortSet, Side};
use rustc_hash::{FxHashMap, FxHashSet};

use super::VerdictShift;
use super::participants::Participant;
use crate::connections::evaluate::{Flow, Judge};
use crate::connections::governing::{GoverningAcl, checkpoint_of_policies};
use crate::connections::reasons::reason;
use crate::connections::world::World;

/// Traffic whose verdict at one end changes, with what decides it now and after the move.
#[derive(PartialEq, Eq, Hash)]
pub struct Flip {
    pub change: VerdictShift,
    pub ports: PortSet,
    pub now: Name,
    pub after: Name,
}

/// Some peers that a pod treats alike.
struct PeerGroup {
    peers: FixedBitSet,
    /// By its index among the verdicts.
    verdicts: usize,
    flips: Vec<Flip>,
}

/// For one direction. Participants go by their index.
pub struct Outcomes {
    /// What is no pod has no group.
    groups: Vec<Vec<PeerGroup>>,
    /// The ports that are allowed now and after the move. The first pair allows all.
    verdicts: Vec<[PortSet; 2]>,
}

impl Outcomes {
    pub fn of(worlds: [&World; 2], everyone: &[Participant], direction: Direction) -> Self {
        let mut splitter =
            Splitter { everyone, direction, by_test: FxHashMap::default(), by_space: FxHashMap::default() };
        let mut verdicts = vec![[PortSet::all(), PortSet::all()]];
        let mut numbers = FxHashMap::from_iter([(verdicts[0].clone(), 0)]);
        let groups = everyone.iter().map(|subject| {
            let Some(pod) = subject.ends[0].pod else { return Vec::new() };
            // Another node's database decides for a pod that has no port here. It may allow anything now.
            let is_here = worlds[0].foreign.switch_of(pod).is_some();
            let acls = [0, 1]
                .map(|at| if is_here || at == 1 { worlds[at].acls(&subject.ends[at], direction) } else { Vec::new() });
            let mut merged = FxHashMap::<_, FixedBitSet>::default();
            for peers in splitter.groups(subject, worlds[0], &acls) {
                let Some(peer) = peers.minimum().map(|at| &everyone[at]) else { continue };
                let [from, to] = if direction == Direction::Egress { [subject, peer] } else { [peer, subject] };
                let judged = [0, 1].map(|at| Judged {
                    world: worlds[at],
                    acls: &acls[at],
                    flow: Flow::between(&from.ends[at], &to.ends[at]),
                    direction,
                });
                let ports = judged.each_ref().map(|it| it.flow.allowed(it.acls));
                let flips = if is_here { flips(&judged, &ports) } else { Vec::new() };
                let number = *numbers.entry(ports).or_insert_with_key(|ports| {
                    verdicts.push(ports.clone());
                    verdicts.len() - 1
                });
                merged.entry((number, flips)).or_default().union_with(&peers);
            }
            merged.into_iter().map(|((verdicts, flips), peers)| PeerGroup { peers, verdicts, flips }).collect()
        });
        Self { groups: groups.collect(), verdicts }
    }

    pub fn flips_of(&self, subject: usize) -> impl Iterator<Item = (&FixedBitSet, &[Flip])> {
        self.groups[subject].iter().filter(|it| !it.flips.is_empty()).map(|it| (&it.peers, &it.flips[..]))
    }

    /// The number to give to `ports_of`.
    pub fn verdicts_for(&self, subject: usize, peer: usize) -> usize {
        self.groups[subject].iter().find(|group| group.peers.contains(peer)).map_or(0, |group| group.verdicts)
    }

    pub fn ports_of(&self, verdicts: usize) -> &[PortSet; 2] {
        &self.verdicts[verdicts]
    }
}

/// A pod and one peer in one world.
struct Judged<'a> {
    world: &'a World,
    acls: &'a [GoverningAcl<'a>],
    flow: Flow<'a>,
    direction: Direction,
}

impl Judged<'_> {
    /// Splits traffic that all has this verdict by what gives it.
    fn causes(&self, mut traffic: PortSet, verdict: Action) -> Vec<(PortSet, Name)> {
        let mut hits = self.flow.trace(self.acls);
        hits.retain(|(acl, _)| acl.action() == verdict);
        // Only the checkpoint of policies changes.
        hits.sort_by_key(|(acl, _)| acl.checkpoint() != checkpoint_of_policies(self.direction));
        let mut causes = Vec::new();
        for (acl, ports) in hits {
            let part = ports.intersection(&traffic);
            traffic = traffic.difference(&part);
            causes.extend((!part.is_empty()).then(|| (part.clone(), reason(self.world, acl, self.flow, &part).into())));
        }
        causes.extend((!traffic.is_empty()).then(|| (traffic, "no rule decides".into())));
        causes
    }
}

fn flips([now, after]: &[Judged; 2], [allowed_now, allowed_after]: &[PortSet; 2]) -> Vec<Flip> {
    let changes = [
        (VerdictShift::Opens, allowed_after.difference(allowed_now), [Action::Deny, Action::Allow]),
        (VerdictShift::Closes, allowed_now.difference(allowed_after), [Action::Allow, Action::Deny]),
    ];
    let mut flips = Vec::new();
    for (change, traffic, [old, new]) in changes.into_iter().filter(|(_, traffic, _)| !traffic.is_empty()) {
        for (part, now) in now.causes(traffic, old) {
            flips.extend(after.causes(part, new).into_iter().map(|(ports, after)| Flip {
                change,
                ports,
                now: now.clone(),
                after,
            }));
        }
    }
    flips
}

/// One test of a match, in the world with this position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PeerTest<'a> {
    Ours(usize, &'a Expr<Feed>),
    Foreign(usize, &'a MatchExpr<Ends>),
}

/// Finds the groups of peers that some ACLs cannot tell apart.
struct Splitter<'a> {
    everyone: &'a [Participant<'a>],
    direction: Direction,
    /// Those that pass a test, with one set for each set of ports on which they do.
    by_test: FxHashMap<PeerTest<'a>, Rc<[FixedBitSet]>>,
    /// Those that a pod sees, by its address space and the others that see it.
    by_space: FxHashMap<(&'a Network, Vec<Network>), FixedBitSet>,
}

impl<'a> Splitter<'a> {
    fn groups(
        &mut self,
        subject: &'a Participant,
        world: &World,
        acls: &[Vec<GoverningAcl<'a>>; 2],
    ) -> Vec<FixedBitSet> {
        let (end, everyone) = (&subject.ends[0], self.everyone);
        let space = end.pod.map_or(&Network::DEFAULT, |pod| pod.endpoint.id.network.address_space());
        let seen = self.by_space.entry((space, end.exceptions(world.index.routing()))).or_insert_with(|| {
            let mut seen = FixedBitSet::with_capacity(everyone.len());
            seen.extend((0..everyone.len()).filter(|at| everyone[*at].is_seen_by(end, world)));
            seen
        });
        let (mut groups, mut done) = (vec![seen.clone()], FxHashSet::default());
        for (version, acl) in acls.iter().enumerate().flat_map(|(at, acls)| acls.iter().map(move |acl| (at, *acl))) {
            for test in
                peer_tests(version, acl, Side::of_peer(self.direction)).into_iter().filter(|test| done.insert(*test))
            {
                for passing in &*self.passing(test, acl) {
                    let cut =
                        groups.iter_mut().filter(|group| !group.is_disjoint(passing) && !group.is_subset(passing));
                    let split_off = cut.map(|group| {
                        let mut inside = group.clone();
                        inside.intersect_with(passing);
                        group.difference_with(passing);
                        inside
                    });
                    let split_off: Vec<_> = split_off.collect();
                    groups.extend(split_off);
                }
            }
        }
        groups
    }

    fn passing(&mut self, test: PeerTest<'a>, acl: GoverningAcl) -> Rc<[FixedBitSet]> {
        let everyone = self.everyone;
        let judge = || {
            let mut by_ports = FxHashMap::<_, FixedBitSet>::default();
            for (at, Participant { ends, .. }) in everyone.iter().enumerate() {
                let alone = |version: usize| Flow::between(&ends[version], &ends[version]);
                let ports = match test {
                    PeerTest::Ours(version, test) => {
                        acl.ours().map(|acl| alone(version).test(test, acl)).unwrap_or_default()
                    }
                    PeerTest::Foreign(version, test) => alone(version).test_foreign(test),
                };
                if !ports.is_empty() {
                    by_ports.entry(ports).or_insert_with(|| FixedBitSet::with_capacity(everyone.len())).insert(at);
                }
            }
            by_ports.into_values().collect()
        };
        self.by_test.entry(test).or_insert_with(judge).clone()
    }
}

fn peer_tests(version: usize, acl: GoverningAcl<'_>, peer: Side) -> Vec<PeerTest<'_>> {
    match acl {
        GoverningAcl::Ours(ours) => {
            let tests = ours.acl.when.tests().into_iter();
            let tests =
                tests.filter(|test| matches!(test, Expr::Among(side, _) | Expr::Nets(side, ..) if *side == peer));
            tests.map(|test| PeerTest::Ours(version, test)).collect()
        }
        GoverningAcl::Foreign(acl) => {
            let tests = acl.when.tests().into_iter().map(|(test, _)| test);
            let tests = tests
                .filter(|test| matches!(test, MatchExpr::Among(side, _) | MatchExpr::Nets(side, _) if *side == peer));
            tests.map(|test| PeerTest::Foreign(version, test)).collect()
        }
    }
}
