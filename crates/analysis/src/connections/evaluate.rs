//! The one evaluator: it takes traffic through the tiers of ACLs as OVN would.

use engine::compile::{Expr, Feed, Side, SpecialTraffic};
use model::objects::{Action, Family, PortSet, Tier};

use super::end::End;
use super::query::Traffic;
use super::world::GoverningAcl;

/// Works with sets of new connections. For two known ends those are sets of ports, and for a search they are formulas.
pub trait Judge {
    type Set: Clone;

    fn all(&self, sets: impl Iterator<Item = Self::Set>) -> Self::Set;
    fn any(&self, sets: impl Iterator<Item = Self::Set>) -> Self::Set;
    fn not(&self, set: Self::Set) -> Self::Set;
    /// The connections that pass one test of this ACL's match.
    fn test(&self, test: &Expr<Feed>, acl: GoverningAcl) -> Self::Set;

    fn matching(&self, expr: &Expr<Feed>, acl: GoverningAcl) -> Self::Set {
        match expr {
            Expr::All(terms) => self.all(terms.iter().map(|term| self.matching(term, acl))),
            Expr::Any(terms) => self.any(terms.iter().map(|term| self.matching(term, acl))),
            test => self.test(test, acl),
        }
    }

    /// The connections that get through these ACLs, which are in OVN's order.
    fn allowed(&self, acls: &[GoverningAcl]) -> Self::Set {
        self.evaluate(acls, |_, _| {})
    }

    /// The same. `observe` gets each run of ACLs with one tier and one action, and the connections that it takes.
    fn evaluate<'a>(
        &self,
        acls: &[GoverningAcl<'a>],
        mut observe: impl FnMut(&[GoverningAcl<'a>], &Self::Set),
    ) -> Self::Set {
        let (mut allowed, mut undecided) = (Vec::new(), self.all([].into_iter()));
        for tier in acls.chunk_by(|a, b| a.acl.tier == b.acl.tier) {
            let mut passed = Vec::new();
            for run in tier.chunk_by(|a, b| a.acl.action == b.acl.action) {
                let matched = self.any(run.iter().map(|it| self.matching(&it.acl.when, *it)));
                let taken = self.all([undecided.clone(), matched.clone()].into_iter());
                undecided = self.all([undecided, self.not(matched)].into_iter());
                observe(run, &taken);
                match run[0].acl.action {
                    Action::Allow => allowed.push(taken),
                    Action::Pass => passed.push(taken),
                    Action::Deny => {}
                }
            }
            undecided = self.any(passed.into_iter().chain([undecided]));
        }
        self.any(allowed.into_iter().chain([undecided]))
    }
}

/// What an ACL sees at one end of a connection.
#[derive(Clone, Copy)]
pub enum Seen<'a> {
    End(&'a End<'a>),
    /// An end that no ACL names.
    Stranger,
    /// For each ACL, the end that suits it best.
    Anyone,
}

/// The new connections between two ends.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    pub family: Family,
    /// The source, then the destination.
    pub ends: [Seen<'a>; 2],
    /// Whether the only traffic asked about is an echo request.
    pub is_ping: bool,
}

impl<'a> Flow<'a> {
    pub fn between(from: &'a End<'a>, to: &'a End<'a>) -> Self {
        Self { family: Family::of(from.address), ends: [Seen::End(from), Seen::End(to)], is_ping: false }
    }

    /// Each tier that this traffic reaches, with the ACL that takes it there, if one does.
    pub fn trace<'w>(self, acls: &[GoverningAcl<'w>], traffic: Traffic) -> Vec<(Tier, Option<GoverningAcl<'w>>)> {
        let (flow, mut steps) = (Self { is_ping: traffic == Traffic::Ping, ..self }, Vec::new());
        flow.evaluate(acls, |run, taken| {
            let tier = run[0].acl.tier;
            if !traffic.is_in(taken) {
                return steps.push((tier, None));
            }
            steps.retain(|(earlier, _)| *earlier != tier);
            steps.push((tier, run.iter().copied().find(|it| traffic.is_in(&flow.matching(&it.acl.when, *it)))));
        });
        steps.dedup_by_key(|(tier, _)| *tier);
        let last = steps.iter().position(|(_, hit)| hit.is_some_and(|hit| hit.acl.action != Action::Pass));
        steps.truncate(last.map_or(steps.len(), |last| last + 1));
        steps
    }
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

    fn test(&self, test: &Expr<Feed>, _: GoverningAcl) -> PortSet {
        let all_if = |holds| if holds { PortSet::all() } else { PortSet::default() };
        let at = |side: &Side, traffic: &dyn Fn(&End) -> PortSet| match self.ends[*side as usize] {
            Seen::End(end) => traffic(end),
            seen => all_if(matches!(seen, Seen::Anyone)),
        };
        match test {
            Expr::Among(side, feed) => at(side, &|end| end.traffic_in(feed)),
            Expr::Nets(_, family, nets) if nets.iter().any(|net| net.prefix_len() == 0) => {
                all_if(*family == self.family)
            }
            Expr::Nets(side, _, nets) => at(side, &|end| all_if(nets.iter().any(|net| net.contains(&end.address)))),
            Expr::Ports(_, ports) => ports.clone(),
            Expr::Special(traffic) => all_if(
                self.is_ping && [SpecialTraffic::Icmp, SpecialTraffic::EchoRequest(self.family)].contains(traffic),
            ),
            // The ACLs are those of the groups that the end is in.
            _ => PortSet::all(),
        }
    }
}
