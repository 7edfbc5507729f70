//! The one evaluator: it takes traffic through the checkpoints and tiers of ACLs as OVN would.

use engine::compile::{Expr, Feed, SpecialTraffic};
use ipnet::IpNet;
use model::acls::{Ends, MatchExpr};
use model::objects::{Action, Family, PortSet, Side};

use super::end::End;
use super::governing::{GoverningAcl, OurAcl};

/// Works with sets of new connections. For two known ends those are sets of ports, and for a search they are formulas.
pub trait Judge {
    type Set: Clone;

    fn all(&self, sets: impl Iterator<Item = Self::Set>) -> Self::Set;
    fn any(&self, sets: impl Iterator<Item = Self::Set>) -> Self::Set;
    fn not(&self, set: Self::Set) -> Self::Set;
    /// The connections that pass one test of this ACL's match.
    fn test(&self, test: &Expr<Feed>, acl: OurAcl) -> Self::Set;
    /// The same for an ACL that is not ours.
    fn test_foreign(&self, test: &MatchExpr<Ends>) -> Self::Set;

    fn matching(&self, acl: GoverningAcl) -> Self::Set {
        match acl {
            GoverningAcl::Ours(ours) if ours.feed.peers == Expr::TRUE => self.matching_ours(&ours.acl.when, ours),
            GoverningAcl::Ours(ours) => {
                self.all([&ours.feed.peers, &ours.acl.when].into_iter().map(|it| self.matching_ours(it, ours)))
            }
            GoverningAcl::Foreign(acl) => self.matching_foreign(&acl.when),
        }
    }

    fn matching_ours(&self, expr: &Expr<Feed>, acl: OurAcl) -> Self::Set {
        match expr {
            Expr::All(terms) => self.all(terms.iter().map(|term| self.matching_ours(term, acl))),
            Expr::Any(terms) => self.any(terms.iter().map(|term| self.matching_ours(term, acl))),
            test => self.test(test, acl),
        }
    }

    fn matching_foreign(&self, condition: &MatchExpr<Ends>) -> Self::Set {
        match condition {
            MatchExpr::All(terms) => self.all(terms.iter().map(|term| self.matching_foreign(term))),
            MatchExpr::Any(terms) => self.any(terms.iter().map(|term| self.matching_foreign(term))),
            MatchExpr::Not(term) => self.not(self.matching_foreign(term)),
            test => self.test_foreign(test),
        }
    }

    /// The connections that get through these ACLs, which are in OVN's order.
    fn allowed(&self, acls: &[GoverningAcl]) -> Self::Set {
        self.evaluate(acls, |_, _| {})
    }

    /// The same. `observe` gets each run of ACLs with one checkpoint, one tier and one action, and the connections that it takes.
    fn evaluate<'a>(
        &self,
        acls: &[GoverningAcl<'a>],
        mut observe: impl FnMut(&[GoverningAcl<'a>], &Self::Set),
    ) -> Self::Set {
        let mut undecided = self.all([].into_iter());
        for checkpoint in acls.chunk_by(|a, b| a.checkpoint() == b.checkpoint()) {
            let mut allowed = Vec::new();
            for tier in checkpoint.chunk_by(|a, b| a.tier() == b.tier()) {
                let mut passed = Vec::new();
                for run in tier.chunk_by(|a, b| a.action() == b.action()) {
                    let matched = self.any(run.iter().map(|acl| self.matching(*acl)));
                    let taken = self.all([undecided.clone(), matched.clone()].into_iter());
                    undecided = self.all([undecided, self.not(matched)].into_iter());
                    observe(run, &taken);
                    match run[0].action() {
                        Action::Allow => allowed.push(taken),
                        Action::Pass => passed.push(taken),
                        Action::Deny => {}
                    }
                }
                undecided = self.any(passed.into_iter().chain([undecided]));
            }
            undecided = self.any(allowed.into_iter().chain([undecided]));
        }
        undecided
    }
}

/// What an ACL sees at one end of a connection.
#[derive(Clone, Copy)]
pub enum Seen<'a> {
    End(&'a End<'a>),
    /// An end that no ACL names.
    Stranger,
    /// For each ACL of ours, the end that suits it best.
    Anyone,
}

/// The new connections between two ends.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    pub family: Family,
    /// The source, then the destination.
    pub ends: [Seen<'a>; 2],
}

impl<'a> Flow<'a> {
    pub fn between(from: &'a End<'a>, to: &'a End<'a>) -> Self {
        Self { family: Family::of(from.address), ends: [Seen::End(from), Seen::End(to)] }
    }

    /// Each ACL that takes some traffic, in order, with the traffic that it takes.
    pub fn trace<'w>(self, acls: &[GoverningAcl<'w>]) -> Vec<(GoverningAcl<'w>, PortSet)> {
        let mut hits = Vec::new();
        self.evaluate(acls, |run, taken| {
            let mut rest = taken.clone();
            for acl in run.iter().take_while(|_| !taken.is_empty()) {
                let own = self.matching(*acl).intersection(&rest);
                rest = rest.difference(&own);
                hits.extend((!own.is_empty()).then_some((*acl, own)));
            }
        });
        hits
    }

    fn at(&self, side: Side, traffic: impl Fn(&End) -> PortSet) -> PortSet {
        match self.ends[side as usize] {
            Seen::End(end) => traffic(end),
            seen => all_if(matches!(seen, Seen::Anyone)),
        }
    }

    fn within(&self, side: Side, nets: &[IpNet]) -> PortSet {
        self.at(side, |end| all_if(nets.iter().any(|net| net.contains(&end.address))))
    }
}

fn all_if(holds: bool) -> PortSet {
    if holds { PortSet::all() } else { PortSet::default() }
}

impl Judge for Flow<'_> {
    type Set = PortSet;

    fn all(&self, mut sets: impl Iterator<Item = PortSet>) -> PortSet {
        sets.try_fold(PortSet::all(), |all, set| (!set.is_empty()).then(|| all.intersection(&set))).unwrap_or_default()
    }

    fn any(&self, sets: impl Iterator<Item = PortSet>) -> PortSet {
        sets.collect()
    }

    fn not(&self, set: PortSet) -> PortSet {
        PortSet::all().difference(&set)
    }

    fn test(&self, test: &Expr<Feed>, _: OurAcl) -> PortSet {
        match test {
            Expr::Among(side, feed) => self.at(*side, |end| end.traffic_in(feed)),
            Expr::Nets(_, family, nets) if nets.iter().any(|net| net.prefix_len() == 0) => {
                all_if(*family == self.family)
            }
            Expr::Nets(side, _, nets) => self.within(*side, nets),
            Expr::Ports(_, ports) => ports.clone(),
            Expr::Special(SpecialTraffic::Icmp) => PortSet::ping(),
            Expr::Special(SpecialTraffic::EchoRequest(family)) if *family == self.family => PortSet::ping(),
            Expr::Special(_) => PortSet::default(),
            // The ACLs are those of the groups that the end is in.
            _ => PortSet::all(),
        }
    }

    fn test_foreign(&self, test: &MatchExpr<Ends>) -> PortSet {
        match test {
            MatchExpr::Among(side, ends) => self.at(*side, |end| all_if(end.is_among(ends))),
            MatchExpr::Nets(side, nets) => self.within(*side, nets),
            MatchExpr::Family(family) => all_if(*family == self.family),
            MatchExpr::Traffic(ports) => ports.clone(),
            _ => PortSet::default(),
        }
    }
}
