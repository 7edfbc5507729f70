//! Evaluates ACLs as OVN would, for all ports at once.

use engine::compile::{Expr, SetRef, Side, SpecialTraffic};
use model::objects::{Action, Direction, Family, L4Port, Name, PortSet, Tier};

use super::world::{End, Entry, World};

/// The new connections that get through. `None` stands for an end that no ACL names.
pub fn allowed(acls: &[Entry], family: Family, from: Option<End>, to: Option<End>) -> PortSet {
    let (mut allowed, mut undecided) = (PortSet::default(), PortSet::all());
    for tier in [Tier::Admin, Tier::Namespace, Tier::Baseline] {
        let mut passed = PortSet::default();
        for (group, acl) in acls.iter().filter(|(_, acl)| acl.tier == tier) {
            let matched = Flow { family, from, to, is_ping: false }.matching(&acl.when, &group.id.name);
            if matched.is_empty() {
                continue;
            }
            let decided = matched.intersection(&undecided);
            undecided = undecided.difference(&decided);
            match acl.action {
                Action::Allow => allowed = allowed.union(&decided),
                Action::Pass => passed = passed.union(&decided),
                Action::Deny => {}
            }
        }
        undecided = undecided.union(&passed);
    }
    allowed.union(&undecided)
}

/// The tier that allows or denies a new connection in one direction, if one does, and which it does.
pub fn decide(world: &World, [from, to]: [End; 2], direction: Direction, port: L4Port) -> Option<(Tier, Action)> {
    let acls = world.acls(if direction == Direction::Egress { from } else { to }, direction);
    let flow = Flow { family: Family::of(from.address), from: Some(from), to: Some(to), is_ping: false };
    acls.chunk_by(|a, b| a.1.tier == b.1.tier).find_map(|tier| {
        let (_, acl) = tier.iter().find(|(group, acl)| flow.matching(&acl.when, &group.id.name).contains(port))?;
        (acl.action != Action::Pass).then_some((acl.tier, acl.action))
    })
}

/// New connections between two ends.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    pub family: Family,
    pub from: Option<End<'a>>,
    pub to: Option<End<'a>>,
    /// Whether the only traffic asked about is an echo request.
    pub is_ping: bool,
}

impl Flow<'_> {
    /// The traffic that satisfies a match on this group.
    pub fn matching(&self, expr: &Expr<SetRef>, group: &Name) -> PortSet {
        let holds = |side: &Side, test: &dyn Fn(End) -> bool| {
            if *side == Side::Source { self.from } else { self.to }.is_some_and(test)
        };
        ports_of(expr, &|test| match test {
            Expr::InGroup(side) => holds(side, &|end| end.groups.binary_search(group).is_ok()),
            Expr::Among(side, set) => {
                holds(side, &|end| end.sets.binary_search(&set.name).is_ok() || end.masked_sets.contains(&set.name))
            }
            Expr::Nets(_, of, nets) if nets.iter().any(|net| net.prefix_len() == 0) => *of == self.family,
            Expr::Nets(side, _, nets) => holds(side, &|end| nets.iter().any(|net| net.contains(&end.address))),
            Expr::Special(traffic) => {
                self.is_ping && [SpecialTraffic::Icmp, SpecialTraffic::EchoRequest(self.family)].contains(traffic)
            }
            _ => true,
        })
    }
}

/// The traffic that a match takes between the two ends that suit it best.
pub fn most_ports(expr: &Expr<SetRef>) -> PortSet {
    ports_of(expr, &|test| !matches!(test, Expr::Special(_)))
}

/// `passes` decides each test that is not of a port.
fn ports_of(expr: &Expr<SetRef>, passes: &dyn Fn(&Expr<SetRef>) -> bool) -> PortSet {
    match expr {
        Expr::All(terms) => {
            let mut terms = terms.iter().map(|term| ports_of(term, passes));
            terms
                .try_fold(PortSet::all(), |all, term| (!term.is_empty()).then(|| all.intersection(&term)))
                .unwrap_or_default()
        }
        Expr::Any(terms) => terms.iter().map(|term| ports_of(term, passes)).collect(),
        Expr::Ports(_, ports) => ports.clone(),
        test if passes(test) => PortSet::all(),
        _ => PortSet::default(),
    }
}
